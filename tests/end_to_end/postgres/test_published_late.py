"""A table that joins the publication while a transaction is writing to it loses no change."""

import pytest

from connectors.sources.postgres import log
from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres


@pytest.mark.parametrize("piece_bytes", [40, 1 << 20])
def test_a_table_that_is_published_under_an_open_write_keeps_getting_its_changes(t, monkeypatch, piece_bytes):
    """Only old minor releases, such as 16.8, lose them. On the others, this proves that our remedy does no harm."""
    monkeypatch.setattr(log, "_FIRST_SOUND_VERSIONS", dict.fromkeys(range(14, 100), 10**7))
    monkeypatch.setattr("connectors.sources.postgres.stream.BATCH_BYTES", piece_bytes)
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    with t.db.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO u VALUES (1)")
        t.cli("prepare")
    written = []

    def loaded_while_writing():
        written.append(("I", len(written), "a"))
        t.db("INSERT INTO t VALUES (%s, %s)", written[-1][1:])
        return t.is_equal("public.u")

    with t.daemon_in_a_thread():
        wait_until(loaded_while_writing)
        t.db("INSERT INTO u VALUES (2); INSERT INTO t VALUES (-1, 'last')")
        wait_until(lambda: (-1, "last") in t.rows())
    t.sync()
    assert (t.changes("u"), t.changes()) == ([("L", 1), ("I", 2)], [*written, ("I", -1, "last")])
