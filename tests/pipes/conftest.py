import pytest

from tests.support.mysql import MysqlDatabase
from tests.support.pipes import Pipes


@pytest.fixture
def pipes(tmp_path):
    return Pipes(tmp_path)


@pytest.fixture
def maria(mysql):
    with MysqlDatabase(mysql) as database:
        yield database
