"""A pipe's connection to PostgreSQL."""

from contextlib import closing

import pytest

from connectors.errors import TransientError
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.registry import open_source

pytestmark = pytest.mark.every_postgres


def test_a_table_that_is_rewritten_after_the_sessions_snapshot_is_not_read_as_empty(db):
    db("CREATE TABLE t AS SELECT 1 AS n")
    with (
        closing(open_source(SourceContext("shop_db", db.url, "lakehouse_shop"))) as source,
        closing(source.session(writes=False)) as session,
    ):
        [dataset] = source.discover()
        session.connection.exec_driver_sql("SELECT 1")
        db("TRUNCATE t; INSERT INTO t VALUES (2)")
        with pytest.raises(TransientError, match="rewritten"):
            list(session.read(SchemaVersion(dataset=dataset, wanted=dataset.layout), "t"))
