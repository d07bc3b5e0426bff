import pytest

from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.pipeline import Pipeline


@pytest.fixture
def db(mysql):
    with MysqlDatabase(mysql) as database:
        yield database


@pytest.fixture
def own(tmp_path):
    """A pipeline that follows t(id, v) on a server that the test may reconfigure or break."""
    with mysql_server() as server, MysqlDatabase(server) as database, Pipeline(database, tmp_path) as pipeline:
        database("CREATE TABLE t(id int PRIMARY KEY, v text)")
        pipeline.sync()
        yield pipeline
