"""What only some databases do."""

import sqlite3

import pytest
import sqlalchemy as sa

from connectors.errors import LakehouseError
from connectors.sources.sql.vendors import SqlServer
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline

pytestmark = pytest.mark.once


@pytest.mark.parametrize("left", [None, "SELECT (id)"])
def test_what_we_may_no_longer_read_is_an_error_and_not_a_drop(mysql, tmp_path, left):
    with MysqlDatabase(mysql) as db:
        for name in ("t", "gone"):
            db(f"CREATE TABLE {name}(id int PRIMARY KEY, v int)")
            db(f"INSERT INTO {name} VALUES (1, 2)")
        url = db.user("SELECT ON t", "SELECT ON gone")
        user = sa.make_url(url).username
        with Pipeline(db, tmp_path, url=url.replace("mysql:", "mariadb+pymysql:")) as pipeline:
            pipeline.configure(include=[f"{db.name}.%"])
            pipeline.sync()
            db("DROP TABLE gone")
            db(f"REVOKE SELECT ON t FROM {user}")
            if left:
                db(f"GRANT {left} ON t TO {user}")
            problems = pipeline.try_sync()
            assert list(problems) == [f"{db.name}.t"]
            assert "Grant SELECT" in problems[f"{db.name}.t"]
            assert (pipeline.rows(), pipeline.dataset(f"{db.name}.gone").state) == ([(1, 2)], "dropped")
            db(f"GRANT SELECT ON t TO {user}")
            pipeline.sync()
            assert pipeline.changes() == [("L", 1, 2)]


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
