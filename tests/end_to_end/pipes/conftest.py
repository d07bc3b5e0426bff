import pytest

from tests.support.mysql import MysqlDatabase
from tests.support.pipes import Pipes
from tests.support.sqlite import SqliteFile, rows_of


@pytest.fixture
def pipes(tmp_path):
    return Pipes(tmp_path)


@pytest.fixture
def maria(mysql):
    with MysqlDatabase(mysql) as database:
        yield database


@pytest.fixture
def database(pipes, request):
    """Connects one of a kind by a name, and gives a function that runs SQL in it."""

    def connect(kind, name, *allow):
        if kind == "sqlite":
            file = SqliteFile(pipes.folder / f"{name}.db")
            file("VACUUM")
            pipes.connect(name, file.url, *allow)
            return lambda sql: rows_of(file, sql) if sql.startswith("SELECT") else file(sql)
        found = request.getfixturevalue("db" if kind == "postgresql" else "maria")
        pipes.connect(name, found.url, *allow)
        return found

    return connect
