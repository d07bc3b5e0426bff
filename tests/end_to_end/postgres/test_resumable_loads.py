"""Loads and reloads in tiny chunks, with things happening between the chunks."""

import json
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pyarrow.compute as pc
import pytest

from connectors.object_store.local import LocalStore
from tasks.landing.chunks import run
from tasks.landing_zone.records import ChunkRead
from tasks.landing_zone.window import steps_since
from tasks.privacy.ciphers import tokens
from tasks.storage.apply.read_end import ReadEnding
from tasks.tables.former_columns import FORMER
from tests.support.chunks import BetweenChunks
from tests.support.leaks import leaks
from tests.support.servers import wait_until
from tests.support.traffic import metered

ROWS = 2000
TABLE = f"""CREATE TABLE t(id int PRIMARY KEY, n int, v text, big text);
ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
INSERT INTO t SELECT g, 0, 'word' || repeat('.', 100), CASE WHEN g IN (1, 2, 3, {ROWS - 1}, {ROWS})
    THEN repeat(g::text, 3000) END FROM generate_series(1, {ROWS}) g; ANALYZE t"""


@pytest.fixture
def chunks(pipeline, monkeypatch):
    """The table takes about twenty."""
    pipeline.db(TABLE)
    pipeline.configure(chunk_size="20kB", load_workers=1)
    return BetweenChunks(monkeypatch)


def versions(pipeline, id_, *columns):
    return [(each[0], *each[2:]) for each in pipeline.changes("t", "id", *columns) if each[1] == id_]


def reloads(pipeline):
    return [each for each in pipeline.events() if each.startswith("Read ")]


def ask_for_a_reload(pipeline):
    pipeline.project.onboardings[0].zone().request("public.t", "a test asked")


@contextmanager
def paused_reload(pipeline, chunks):
    paused, resumed = chunks.pause_after(5)
    ask_for_a_reload(pipeline)
    with pipeline.daemon_in_a_thread():
        try:
            assert paused.wait(60)
            yield
        finally:
            resumed.set()


def test_a_killed_load_reads_only_what_it_lacks(pipeline, chunks):
    with metered(pipeline) as traffic:
        for visit in (6, 6):
            failpoint = {"LAKEHOUSE_FAILPOINT": f"load_file_written:{visit}"}
            pipeline.cli("run", "--once", env=failpoint, status=-signal.SIGKILL)
        assert pipeline.catalog.list_tables("shop_public") == []
        pipeline.sync()
        assert ROWS <= traffic.take().count("word") <= ROWS * 1.3
    assert chunks.count < 15
    pipeline.assert_equal()
    assert [each[0] for each in pipeline.changes()] == ["L"] * ROWS


@pytest.mark.parametrize("kind", ["walsender", "client backend"])
def test_a_lost_connection_costs_only_the_chunks_in_flight(pipeline, chunks, kind):
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type = %s AND pid <> pg_backend_pid()"""
    chunks.after(12, lambda: pipeline.db(cut, [kind]))
    with metered(pipeline) as traffic:
        assert traffic.of(pipeline.sync).count("word") <= ROWS * 1.2
    assert chunks.all_ran
    pipeline.assert_equal()


def test_harmless_ddl_costs_only_the_chunks_in_flight(pipeline, chunks):
    pipeline.db("ALTER TABLE t ADD gone int, ADD s varchar(5)")
    chunks.after(4, lambda: pipeline.db("UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t ADD c int"))
    chunks.after(9, lambda: pipeline.db("ALTER TABLE t RENAME v TO w; UPDATE t SET c = 7 WHERE id = 2"))
    chunks.after(14, lambda: pipeline.db("ALTER TABLE t ADD d int DEFAULT 9, DROP gone, ALTER s TYPE text"))
    with metered(pipeline) as traffic:
        assert traffic.of(pipeline.sync).count("word") <= ROWS * 1.4
    assert chunks.all_ran
    pipeline.assert_equal()
    assert versions(pipeline, 2, "c") == [("L", None), ("U", 7)]


def test_a_rewrite_begins_the_load_again(pipeline, chunks):
    chunks.after(8, lambda: pipeline.db("DELETE FROM t WHERE id % 3 = 0") or pipeline.db("VACUUM FULL t"))
    pipeline.sync()
    pipeline.assert_equal()


@pytest.mark.parametrize("write_mode", ["merge_on_read", "copy_on_write"])
def test_rows_that_change_during_a_first_load_are_stored_once(pipeline, chunks, write_mode, monkeypatch):
    # As large chunks are, these are copied into the tables whole.
    monkeypatch.setattr("tasks.storage.target.first_load._TINY_BYTES", 0)
    pipeline.configure(write_mode=write_mode)
    # The first rows have been read by then, and the last ones not.
    writes = f"""UPDATE t SET n = 1 WHERE id IN (1, {ROWS}, {ROWS - 2}); UPDATE t SET n = 2 WHERE id = {ROWS};
        DELETE FROM t WHERE id IN (4, {ROWS - 4}); UPDATE t SET id = -id WHERE id IN (2, {ROWS - 1})"""
    chunks.after(5, lambda: pipeline.db(writes))
    pipeline.sync()
    pipeline.assert_equal()
    assert versions(pipeline, 1, "n", "big") == [("L", 0, "1" * 3000), ("U", 1, "1" * 3000)]
    assert versions(pipeline, ROWS - 2, "n") == [("U", 1)]
    assert versions(pipeline, ROWS, "n", "big") == [("i", 2, str(ROWS) * 3000)]
    assert [each[0] for each in versions(pipeline, 4)] == ["L", "D"]
    assert len(reloads(pipeline)) == 1
    assert pipeline.dataset().rows == ROWS - 2
    assert len(pipeline.table("t__changes").inspect.all_delete_files()) == 0


def test_storage_fetches_each_tiny_chunk_once_and_joins_them(pipeline, chunks, monkeypatch):
    fetched, read = Counter(), LocalStore.read
    for what in ("first load", "reload"):
        chunks.after(5, lambda: pipeline.db("UPDATE t SET n = n + 1 WHERE id = 1"))
        pipeline.sync("shop_landing")
        with monkeypatch.context() as patch:
            patch.setattr(LocalStore, "read", lambda store, key: fetched.update([key]) or read(store, key))
            pipeline.sync("shop_storage")
        ask_for_a_reload(pipeline) if what == "first load" else pipeline.assert_equal()
    log = pipeline.project.onboardings[0].zone().log("cdc")
    steps = steps_since(log, "public.t", 0, log.refresh().heads["public.t"][1])
    entries = [entry for each in steps for entry in each.step.entries]
    counts = [fetched[file.key] for each in entries if isinstance(each, ChunkRead) for file in each.files]
    assert (len(counts) > 30, set(counts)) == (True, {1})
    assert int(pipeline.table().snapshots()[-1].summary["total-data-files"]) <= 3


def test_a_row_that_never_rests_gets_its_unsent_value(pipeline, chunks):
    chunks.before_each = lambda: pipeline.db(f"UPDATE t SET n = n + 1 WHERE id = {ROWS}")
    pipeline.sync()
    pipeline.assert_equal()
    # In the first commit, and so never missing.
    assert len(pipeline.table().scan(snapshot_id=pipeline.table().snapshots()[0].snapshot_id).to_arrow()) == ROWS


def test_a_load_waits_only_for_its_own_tables_writers(pipeline, chunks):
    pipeline.db("CREATE TABLE other(id int PRIMARY KEY)")
    pipeline.configure(include=["public.other"], chunk_size=None)
    pipeline.sync()
    pipeline.configure(include=["public.%"])
    with pipeline.db.connect(autocommit=False) as stranger, pipeline.db.connect(autocommit=False) as writer:
        stranger.execute("INSERT INTO other VALUES (1)")
        writer.execute("UPDATE t SET n = 5 WHERE id = 7")
        with pipeline.daemon_in_a_thread():
            wait_until(lambda: any(each.name == "public.t" and each.waiting_for for each in pipeline.status().datasets))
            writer.commit()
            wait_until(lambda: pipeline.is_equal("public.t"))


def test_changes_reach_a_table_while_it_is_reloaded_and_upkeep_keeps_its_chunks(pipeline, chunks):
    pipeline.sync()
    with paused_reload(pipeline, chunks):
        pipeline.db(f"UPDATE t SET n = 1 WHERE id IN (1, {ROWS}); DELETE FROM t WHERE id = 4")
        wait_until(pipeline.is_equal)
        assert 0 < wait_until(lambda: pipeline.dataset().load_share) < 0.5
    pipeline.upkeep()
    before = chunks.count
    pipeline.sync()
    assert chunks.count - before < 18
    pipeline.assert_equal()
    assert pipeline.changes("t", "id")[ROWS:] == [("U", 1), ("U", ROWS), ("D", 4)]
    assert len(reloads(pipeline)) == 2


def test_after_a_gap_no_version_takes_an_unsent_value_from_a_stale_row(pipeline, chunks):
    pipeline.sync()
    pipeline.db.await_idle_slots()
    pipeline.db("SELECT pg_drop_replication_slot(%s)", pipeline.db.slots())
    pipeline.db(f"UPDATE t SET big = repeat('x', 3000) WHERE id IN (1, {ROWS}); DELETE FROM t WHERE id = 9")
    chunks.after(5, lambda: pipeline.db(f"UPDATE t SET n = 1 WHERE id IN (1, {ROWS})"))
    pipeline.sync()
    pipeline.assert_equal()
    assert versions(pipeline, 1, "n", "big") == [("L", 0, "1" * 3000), ("u", 1, "x" * 3000)]


def test_a_reload_mends_a_stale_value_in_a_row_that_changes_meanwhile(pipeline, chunks):
    pipeline.sync()
    pipeline.db("ALTER TABLE t ALTER big TYPE text USING 'new' || big; ALTER TABLE t ALTER big SET STORAGE EXTERNAL")
    pipeline.db("UPDATE t SET big = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 200) g) WHERE id = 3")
    chunks.before_each = lambda: pipeline.db("UPDATE t SET n = n + 1 WHERE id IN (1, 3)")
    pipeline.sync()
    pipeline.assert_equal()


def test_a_table_that_is_rolled_back_during_its_reload_needs_no_second_one(pipeline, chunks):
    pipeline.configure(history=False)
    pipeline.sync()
    loaded = pipeline.table().current_snapshot().snapshot_id
    with paused_reload(pipeline, chunks):
        pipeline.db("UPDATE t SET n = 1 WHERE id IN (1, 5); DELETE FROM t WHERE id = 4")
        wait_until(pipeline.is_equal)
    pipeline.table().manage_snapshots().rollback_to_snapshot(loaded).commit()
    pipeline.sync()
    pipeline.assert_equal()


def test_a_row_that_is_forgotten_during_a_reload_is_in_none_of_its_chunks(pipeline, chunks):
    pipeline.db("UPDATE t SET v = 'a secret' WHERE id = 4; CLUSTER t USING t_pkey")
    pipeline.sync()
    with paused_reload(pipeline, chunks):
        pipeline.db("DELETE FROM t WHERE id = 4")
        wait_until(pipeline.is_equal)
    pipeline.cli("forget", "public.t", "4")
    assert not leaks(pipeline.folder, "a secret")
    pipeline.sync()
    pipeline.assert_equal()
    assert not leaks(pipeline.folder, "a secret")


def test_status_shows_the_share_done(pipeline, chunks):
    paused, resumed = chunks.pause_after(10)
    with pipeline.daemon_in_a_thread():
        assert paused.wait(60)
        wait_until(lambda: (each := pipeline.dataset()).state == "loading" and (each.load_share or 0) > 0.3)
        [shown] = json.loads(pipeline.cli("status", "--json", status=None).stdout)["datasets"]
        assert (shown["state"], 0.3 < shown["load_share"] < 0.8) == ("loading", True)
        assert "%" in pipeline.cli("status", status=None).stdout
        resumed.set()


@pytest.fixture
def slices(monkeypatch):
    """Every reload is compared a batch at a time, and that ends only once this event is set."""
    may_end, compare = threading.Event(), ReadEnding.compare_in_slices
    may_end.has_compared = threading.Event()

    def held(self):
        comparison = yield from compare(self)
        may_end.has_compared.set()
        while not may_end.wait(0.01):
            yield
        return comparison

    monkeypatch.setattr("tasks.storage.apply.deferred_read.LARGE_ROWS", 0)
    monkeypatch.setattr("tasks.storage.apply.deferred_read.SLICE_SECONDS", 0.02)
    monkeypatch.setattr(ReadEnding, "compare_in_slices", held)
    return may_end


@pytest.mark.parametrize("is_stopped", [False, True])
def test_changes_reach_a_large_table_while_its_reload_is_compared(pipeline, chunks, slices, is_stopped):
    pipeline.sync()
    unlogged = """UPDATE t SET v = 'unlogged' WHERE id IN (10, 11, 12); DELETE FROM t WHERE id IN (20, 21);
                  UPDATE t SET big = repeat('x', 3000) WHERE id = 1"""
    pipeline.db.await_idle_slots()
    pipeline.db(unlogged)
    pipeline.db("SELECT pg_drop_replication_slot(%s)", pipeline.db.slots())
    with pipeline.daemon_in_a_thread():
        assert slices.has_compared.wait(60)
        pipeline.db("UPDATE t SET n = 1 WHERE id IN (1, 10); DELETE FROM t WHERE id = 11; INSERT INTO t VALUES (20, 5)")
        wait_until(lambda: (20, 5) in pipeline.rows("t", "id", "n"))
        assert pipeline.dataset().state != "current"
        if not is_stopped:
            slices.set()
            wait_until(pipeline.is_equal)
    slices.set()
    pipeline.upkeep()
    pipeline.sync()
    pipeline.assert_equal()
    later = [each for each in pipeline.changes("t", "id")[ROWS:] if each[1] != 1]
    assert later == [("U", 10), ("D", 11), ("I", 20), ("d", 21), ("u", 12)]
    assert len(reloads(pipeline)) == 2


def test_a_large_reload_lends_no_stale_value_while_it_is_compared(pipeline, chunks, slices):
    pipeline.sync()
    pipeline.db.await_idle_slots()
    pipeline.db("UPDATE t SET big = repeat('x', 3000) WHERE id IN (1, 2)")
    pipeline.db("SELECT pg_drop_replication_slot(%s)", pipeline.db.slots())
    with pipeline.daemon_in_a_thread():
        assert slices.has_compared.wait(60)
        pipeline.db("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET id = -2 WHERE id = 2; INSERT INTO t VALUES (0, 5)")
        wait_until(lambda: (0, 5) in pipeline.rows("t", "id", "n"))
        slices.set()
    pipeline.sync()
    pipeline.assert_equal()
    assert versions(pipeline, 1, "n", "big") == [("L", 0, "1" * 3000), ("u", 1, "x" * 3000)]


def test_a_rollback_during_a_reload_loses_no_default_of_a_row_that_changed_before_it(pipeline, chunks):
    pipeline.configure(history=False)
    pipeline.sync()
    with paused_reload(pipeline, chunks):
        pipeline.db("UPDATE t SET n = 1 WHERE id = 5")
        wait_until(pipeline.is_equal)
        changed = pipeline.table().current_snapshot().snapshot_id
        pipeline.db("ALTER TABLE t ADD d int DEFAULT 9")
        wait_until(pipeline.is_equal)
    pipeline.table().manage_snapshots().rollback_to_snapshot(changed).commit()
    pipeline.sync()
    pipeline.assert_equal()


def test_labels_that_trade_names_between_chunks_are_renamed_once_on_a_busy_server(pipeline, chunks, monkeypatch):
    pipeline.db("CREATE TYPE e AS ENUM ('a', 'b'); ALTER TABLE t ADD e e DEFAULT 'a'")
    pipeline.db("CREATE TABLE busy(id serial PRIMARY KEY)")
    pipeline.configure(batch_interval="5s", chunk_size="60kB")
    swap = "; ".join(f"ALTER TYPE e RENAME VALUE '{old}' TO '{new}'" for old, new in ("ax", "ba", "xb"))
    read_chunk = run._read_chunk

    def passed_by_the_stream(*arguments):
        chunk = read_chunk(*arguments)
        pipeline.db("INSERT INTO busy DEFAULT VALUES")
        time.sleep(0.1)
        return chunk

    monkeypatch.setattr(run, "_read_chunk", passed_by_the_stream)
    chunks.after(3, lambda: pipeline.db(swap))
    pipeline.sync()
    pipeline.sync()
    assert chunks.all_ran
    pipeline.assert_equal()


@pytest.mark.parametrize("write_mode", ["merge_on_read", "copy_on_write"])
def test_the_key_index_outlasts_a_reload_and_an_alteration_of_few_rows(pipeline, write_mode):
    def seeds():
        return [json.loads(each.read_text())["seed"] for each in pipeline.folder.rglob("index-1.json")]

    pipeline.db("CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t(id int PRIMARY KEY, n int, e e)")
    pipeline.db("INSERT INTO t SELECT g, 0, CASE WHEN g = 4 THEN 'b' ELSE 'a' END::e FROM generate_series(1, 20) g")
    pipeline.configure(write_mode=write_mode)
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 1 WHERE id = 1")
    pipeline.sync()
    [seed] = seeds()
    pipeline.db.await_idle_slots()
    pipeline.db("UPDATE t SET n = 1 WHERE id = 2; DELETE FROM t WHERE id = 3")
    pipeline.db("SELECT pg_drop_replication_slot(%s)", pipeline.db.slots())
    pipeline.sync()
    pipeline.db("ALTER TYPE e RENAME VALUE 'b' TO 'c'")
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 2 WHERE id <= 5; INSERT INTO t VALUES (3, 3, 'a')")
    pipeline.sync()
    pipeline.assert_equal()
    assert (seeds(), pipeline.dataset().rows) == ([seed], 20)


def test_only_keys_that_short_tokens_have_merged_count_as_repeats(pipeline, chunks, monkeypatch):
    def colliding(text, key, length):
        return tokens(pc.replace_substring_regex(text, "^1500$", "10"), key, length)

    monkeypatch.setattr("tasks.privacy.methods.tokens", colliding)
    pipeline.configure(privacy={"public.t": {"id": {"method": "tokenize", "length": 16}}}, chunk_size="100kB")
    chunks.after(1, lambda: pipeline.db("UPDATE t SET n = 1 WHERE id < 5"))
    assert "is not unique: 1 rows" in pipeline.try_sync()["public.t"]
    assert pipeline.catalog.list_tables("shop_public") == []


def test_a_read_of_keys_ends_staleness_while_a_partition_is_still_being_read(pipeline, chunks):
    pipeline.db("CREATE TABLE p(LIKE t INCLUDING ALL) PARTITION BY RANGE (id)")
    pipeline.configure(include=["public.p"], chunk_size=None, load_workers=2)
    pipeline.sync()
    paused, resumed = chunks.pause_after(0)
    pipeline.db("ALTER TABLE p ATTACH PARTITION t DEFAULT")
    with pipeline.daemon_in_a_thread():
        assert paused.wait(60)
        pipeline.db("UPDATE p SET n = 1 WHERE id = 1")
        wait_until(lambda: pipeline.rows("p", "id", "n") == [(1, 1)])
        resumed.set()
    pipeline.sync()
    pipeline.assert_equal()
    assert json.loads(pipeline.table("p__changes").properties[FORMER]).get("stale_since") is None


@pytest.mark.parametrize("settings", [{}, {"update_method": "reload_and_compare", "load_rate": "1GB/s"}])
def test_a_read_whose_rows_cannot_be_written_leaves_no_transaction_open(pipeline, monkeypatch, settings):
    pipeline.db(TABLE)
    pipeline.configure(**settings)
    kept = []

    def full_disk(*_):
        # An error keeps its frames, and so the read that they were in the middle of.
        kept.append(OSError("No space left on device"))
        raise kept[-1]

    monkeypatch.setattr("connectors.iceberg.parquet.Writer.write", full_disk)
    assert list(pipeline.try_sync()) == ["public.t"]
    pipeline.db("SET lock_timeout = '5s'; ALTER TABLE t ADD c int")
