"""No SQL Server or Oracle is run. These are the statements that their drivers would be given."""

from datetime import datetime

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, oracle

from connectors.sources.cursors import CursorFloor, cursor_kind
from connectors.sources.sql.snapshot import select_from_floor
from connectors.sources.sql.vendors import Oracle, SqlServer
from connectors.types.schema import Column

TEXT = "1970-01-02 00:00:01"
FROM_TZ = "FROM_TZ(TO_TIMESTAMP(:floor, 'YYYY-MM-DD HH24:MI:SS'), '+00:00')"


@pytest.mark.parametrize(
    ("type_", "sql", "bound"),
    [
        (mssql.DATETIME(), "CAST(? AS datetime2)", TEXT),
        (mssql.DATETIMEOFFSET(), "CAST(? AS datetimeoffset)", TEXT),
        (mssql.DATE(), "CAST(? AS date)", "1970-01-02"),
        (mssql.TIMESTAMP(), "?", b"\0\0\0\0\0\x01\x51\x81"),
        (mssql.BIGINT(), "?", 86_401),
        (oracle.DATE(), ":floor", datetime.fromisoformat(TEXT)),
        (oracle.TIMESTAMP(local_timezone=True), FROM_TZ, TEXT),
        (oracle.NUMBER(12, 0), ":floor", 86_401),
    ],
)
def test_the_floor_is_the_one_bound_value(type_, sql, bound):
    is_oracle = ":floor" in sql
    dialect = oracle.dialect() if is_oracle else mssql.dialect(paramstyle="qmark")
    backend = (Oracle if is_oracle else SqlServer)("db", sa.make_url(f"{dialect.name}://"))
    column = Column(id="1", name="a :b", type=backend.held_as(type_), source_type=type_.compile(dialect))
    floor, name = CursorFloor(column=column, kind=cursor_kind(column), number=86_401), 't."a :b"'
    query = f"SELECT {backend.expression(name, type_)} FROM orders t"
    statement, value = select_from_floor(backend, query, name, floor)
    compiled = statement.compile(dialect=dialect)
    assert (str(compiled), list(compiled.params)) == (f"{query} WHERE {name} >= {sql} OR {name} IS NULL", ["floor"])
    assert value == bound
