"""Reading only the rows from a cursor's floor on. We send queries as text, so the floor is bound to a variable."""

from connectors.sources.cursors import CursorFloor
from connectors.sources.mysql.connection import MysqlConnection, quoted

_VARIABLE = "@lakehouse_cursor_floor"


def from_floor(connection: MysqlConnection, floor: CursorFloor) -> str:
    """A condition that holds on this connection."""
    connection.run(f"SET {_VARIABLE} = %s", [floor.number if floor.kind == "integer" else floor.text])
    column, value = (
        quoted(floor.column.name),
        _VARIABLE if floor.kind == "integer" else f"CAST({_VARIABLE} AS DATETIME)",
    )
    return f"({column} >= {value} OR {column} IS NULL)"
