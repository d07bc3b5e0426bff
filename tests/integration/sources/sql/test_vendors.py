"""What only some databases do."""

import pytest
import sqlalchemy as sa

from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline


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
