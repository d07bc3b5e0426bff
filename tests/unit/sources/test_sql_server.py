import sqlite3

import pytest
import sqlalchemy as sa

from connectors.errors import LakehouseError
from connectors.sources.sql.vendors import SqlServer


def test_sql_server_is_refused_where_a_read_could_miss_rows():
    """SQLite stands in for it, with the documented columns of sys.databases."""
    driver = sqlite3.connect(":memory:")
    driver.create_function("DB_NAME", 0, lambda: "shop")
    driver.executescript("""
        ATTACH ':memory:' AS sys; CREATE TABLE sys.databases(name, is_read_committed_snapshot_on, is_read_only);
        INSERT INTO sys.databases VALUES ('shop', 1, 0), ('other', 1, 0)""")
    backend = SqlServer("shop_db", sa.make_url("mssql://"))
    backend.settings = ()
    with sa.create_engine("sqlite://", creator=lambda: driver, poolclass=sa.NullPool).connect() as connection:
        backend.begin(connection)
        connection.exec_driver_sql("UPDATE sys.databases SET is_read_committed_snapshot_on = 0 WHERE name = 'shop'")
        with pytest.raises(LakehouseError, match="SET READ_COMMITTED_SNAPSHOT ON"):
            backend.begin(connection)
