import pytest

from tests.support.broker import Broker
from tests.support.pipeline import Pipeline
from tests.support.topics import Topics


@pytest.fixture
def broker():
    with Broker() as started:
        yield started


@pytest.fixture
def db(broker):
    return Topics(broker)


@pytest.fixture
def pipeline(db, tmp_path):
    with Pipeline(db, tmp_path) as made:
        yield made
