"""The source is not harmed, and the slot never passes what is not yet durable."""

import threading
import time

import pytest

from connectors.object_store.local import LocalStore
from connectors.sources.postgres import connection
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.proxy import SilencingProxy
from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres

SLOT = "FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"


def now(db):
    return db("SELECT pg_current_wal_lsn()::text")[0][0]


def slot_is_past(db, position, column="confirmed_flush_lsn"):
    return db(f"SELECT {column} >= %s::pg_lsn {SLOT}", [position])[0][0]


def test_an_idle_slot_follows_other_databases_writes_and_that_is_no_gap(own_postgres, tmp_path, monkeypatch):
    monkeypatch.setattr("tasks.landing.task.IDLE_RECORD_INTERVAL", 0.3)
    with Database(own_postgres) as db, Database(own_postgres) as other, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY)")
        pipeline.sync()
        other("CREATE TABLE noise AS SELECT generate_series(1, 200000)")
        position, commit = now(db), pipeline.table().metadata_location
        assert pipeline.status().tasks[0].retained_log_bytes > 5_000_000
        with pipeline.daemon_in_a_thread():
            wait_until(lambda: slot_is_past(db, position))
            wait_until(lambda: db("CHECKPOINT") or slot_is_past(db, position, "restart_lsn"), pause=0.3)
        pipeline.sync()
        assert pipeline.status().tasks[0].retained_log_bytes < 5_000_000
        assert (pipeline.table().metadata_location, len(pipeline.events())) == (commit, 1)


def test_a_slow_upload_neither_times_out_the_stream_nor_lets_the_slot_pass(t, monkeypatch):
    t.db(f"ALTER DATABASE {t.db.name} SET wal_sender_timeout = '1s'")
    create, is_held, release = LocalStore.create, threading.Event(), threading.Event()

    def held(store, key, content):
        if b'"changed"' in content:
            is_held.set()
            release.wait(60)
        return create(store, key, content)

    monkeypatch.setattr(LocalStore, "create", held)
    with t.daemon_in_a_thread():
        t.db("INSERT INTO t VALUES (1, 'a')")
        position = now(t.db)
        assert is_held.wait(60)
        [reader] = t.db(f"SELECT active_pid {SLOT}")
        t.db("INSERT INTO t SELECT g, repeat('x', 200) FROM generate_series(2, 100000) g")
        time.sleep(3)
        held_back = (slot_is_past(t.db, position), t.db(f"SELECT active_pid {SLOT}"))
        release.set()
        wait_until(lambda: t.dataset().rows == 100_000)
    assert held_back == (False, [reader])


def test_landing_goes_on_while_the_catalog_is_down(t):
    catalog = t.folder / "lake" / "catalog.db"
    content = catalog.read_bytes()
    catalog.write_bytes(b"not a database" * 100)
    with t.daemon():
        t.db("INSERT INTO t VALUES (1, 'a')")
        position = now(t.db)
        wait_until(lambda: slot_is_past(t.db, position))
        assert "cannot be used" in wait_until(lambda: t.status().tasks[1].error).cause
        catalog.write_bytes(content)
        wait_until(t.is_equal)


@pytest.mark.parametrize("which", [b"", b"replication"], ids=["all", "the stream"])
def test_a_connection_that_dies_silently_is_noticed(db, tmp_path, monkeypatch, which):
    for module in ("connection", "replication"):
        monkeypatch.setattr(f"connectors.sources.postgres.{module}.SILENCE_LIMIT", 1.5)
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with SilencingProxy(db.server.port) as proxy:
        url = db.url.replace(f":{db.server.port}/", f":{proxy.port}/")
        with Pipeline(db, tmp_path, url=url) as pipeline, pipeline.daemon_in_a_thread():
            wait_until(lambda: pipeline.status().datasets and pipeline.dataset().state == "current")
            proxy.silence(which)
            db("INSERT INTO t VALUES (1)")
            wait_until(pipeline.is_equal)
            assert pipeline.changes() == [("I", 1)]


def test_a_slow_read_is_not_taken_for_a_dead_connection(pipeline, monkeypatch):
    monkeypatch.setattr("connectors.sources.postgres.connection.SILENCE_LIMIT", 0.9)
    pipeline.db("CREATE VIEW t AS SELECT 1 AS n FROM pg_sleep(3.5)")
    pipeline.sync()
    assert pipeline.rows() == [(1,)]


def test_a_locked_table_holds_up_neither_its_writers_nor_the_other_datasets(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int); CREATE TABLE u(id int); INSERT INTO u VALUES (1)")
    with db.connect(autocommit=False) as holder, pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection._PINNED, "lock_timeout", "100ms")
        holder.execute("LOCK TABLE t")
        assert "held a lock" in pipeline.try_sync()["public.t"]
        assert pipeline.rows("u") == [(1,)]
        assert db("SELECT count(*) FROM pg_locks WHERE NOT granted") == [(0,)]
    pipeline.sync()


def test_a_table_that_loses_its_identity_takes_updates_again_without_a_person(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    with t.daemon_in_a_thread():
        t.db("ALTER TABLE t REPLICA IDENTITY NOTHING")
        wait_until(lambda: not t.db.published())
        t.db("UPDATE t SET v = 'b'")
        assert "it has no replica identity" in wait_until(
            lambda: " ".join(t.events()).partition("reload and compare")[2]
        )


@pytest.mark.parametrize(("encoding", "byte"), [("WIN1252", "81"), ("EUC_KR", "c9a1")])
def test_a_value_with_no_unicode_equivalent_blocks_no_other_dataset(postgres, tmp_path, encoding, byte):
    with Database(postgres, f"ENCODING '{encoding}'") as db, Pipeline(db, tmp_path) as pipeline:
        db('CREATE TABLE t(id int PRIMARY KEY, "±" text); CREATE TABLE u(id int PRIMARY KEY)')
        db("INSERT INTO t VALUES (0, '±1'), (1, NULL)")
        pipeline.sync()
        db(f"INSERT INTO t VALUES (2, '±' || convert_from('\\x{byte}', '{encoding}')), (3, '±3')")
        db("INSERT INTO u VALUES (1)")
        problems = pipeline.try_sync()
        assert pipeline.rows("u") == [(1,)]
        if encoding == "WIN1252":
            assert (problems, pipeline.rows("t", "hdr__originals")[-1]) == ({}, ('{"±":"±\\\\x81"}',))
        else:
            assert list(problems) == ["public.t"]
        db("DELETE FROM t WHERE id = 2")
        pipeline.sync()
        assert pipeline.rows() == [(0, "±1"), (1, None), (3, "±3")]
