"""Reading only the rows from a cursor's floor on. COPY takes no parameters, so the floor is bound to a setting."""

from connectors.sources.cursors import CursorFloor
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sql.quoting import quoted

_SETTING = "'lakehouse.cursor_floor'"


def bind_floor(connection: PostgresConnection, floor: CursorFloor) -> None:
    """Until the transaction ends."""
    connection.execute(f"SELECT pg_catalog.set_config({_SETTING}, %s, true)", [floor.text])


def from_floor(floor: CursorFloor) -> str:
    """The condition. The floor has a type that the column's index can compare with."""
    column, integer = quoted(floor.column.name), "numeric" if floor.column.type.startswith("decimal") else "int8"
    type_ = integer if floor.kind == "integer" else floor.kind
    return f"({column} >= pg_catalog.current_setting({_SETTING})::pg_catalog.{type_} OR {column} IS NULL)"
