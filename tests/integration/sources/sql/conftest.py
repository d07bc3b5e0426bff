from contextlib import ExitStack, closing

import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.pg8000 import PGDialect_pg8000

from connectors.sources.contract import SourceContext
from connectors.sources.registry import open_source
from tests.support.pipeline import Pipeline
from tests.support.sqlite import SqliteFile


@pytest.fixture
def lite(tmp_path):
    """A pipeline on shop.db, named by a relative path. The table t is shop_main.t in the lake."""
    folder = tmp_path / "project"
    with Pipeline(SqliteFile(folder / "shop.db"), folder, url="sqlite:///shop.db") as made:
        yield made


@pytest.fixture
def pg8000(db, tmp_path):
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql:", "postgresql+pg8000:")) as made:
        yield made


@pytest.fixture
def unknown(db, tmp_path):
    """PostgreSQL under a name that we don't know, so it is read as any other database would be."""
    registry.impls["otherdb"] = lambda: PGDialect_pg8000
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql:", "otherdb:")) as made:
        yield made
    del registry.impls["otherdb"]


@pytest.fixture
def source():
    """Opens the source for a URL."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(open_source(SourceContext("shop_db", url, "lakehouse_shop"))))
