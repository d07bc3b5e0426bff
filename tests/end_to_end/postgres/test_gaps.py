"""When the log or the lake loses its place, one reload mends it, history is kept, and it is on record."""

import shutil
import signal
import subprocess

import pytest

from connectors.iceberg.catalog import Lake
from lakehouse.demo.postgres import ThrowawayPostgres
from tasks.maintenance.file_cleanup import FileCleanup
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import QUICK, wait_until

pytestmark = pytest.mark.every_postgres

MENDED = [("I", 1, "a"), ("i", 2, "gap"), ("I", 3, "after")]


def start(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (1, 'a')")
    pipeline.sync()
    pipeline.db.await_idle_slots()
    return pipeline


@pytest.fixture
def started(pipeline):
    return start(pipeline)


@pytest.fixture
def on_own_server(own_postgres, tmp_path):
    with Database(own_postgres) as db, Pipeline(db, tmp_path) as pipeline:
        yield start(pipeline)


def reloads(pipeline):
    return [event for event in pipeline.events() if event.startswith("Read") and "first load" not in event]


def assert_mended(pipeline, cause, expected=MENDED):
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (3, 'after')")
    pipeline.sync()
    assert pipeline.changes() == expected
    [reload] = reloads(pipeline)
    assert cause in " ".join([reload, *(event.text for event in pipeline.status().events)])
    pipeline.assert_equal()


@pytest.mark.parametrize(
    ("afterwards", "cause"),
    [("SELECT %s::text", "slot was gone"), ("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", "moved past")],
)
def test_a_slot_that_was_dropped_or_created_again(started, afterwards, cause):
    slots = started.db.slots()
    started.db("SELECT pg_drop_replication_slot(%s)", slots)
    started.db("INSERT INTO t VALUES (2, 'gap')")
    started.db(afterwards, slots)
    assert_mended(started, cause)


def test_a_slot_that_was_invalidated(on_own_server):
    db = on_own_server.db
    db("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'")
    db("SELECT pg_reload_conf(); INSERT INTO t VALUES (2, 'gap')")
    while db("SELECT wal_status FROM pg_replication_slots") != [("lost",)]:
        db("SELECT pg_logical_emit_message(true, 'noise', ''), pg_switch_wal()")
        db("CHECKPOINT")
    assert_mended(on_own_server, "had removed log")


@pytest.mark.parametrize("created_again", [False, True])
def test_a_publication_that_was_replaced(started, created_again):
    [name] = started.db.slots()
    started.db(f"DROP PUBLICATION {name}")
    started.db("INSERT INTO t VALUES (2, 'gap')")
    if created_again:
        started.db(f"CREATE PUBLICATION {name} FOR TABLE t")
    assert_mended(started, "publication was replaced")


def test_a_publication_that_is_dropped_under_a_running_daemon(started):
    with started.daemon():
        wait_until(
            lambda: started.db("SELECT 1 FROM pg_replication_slots WHERE active AND database = current_database()")
        )
        started.db(f"DROP PUBLICATION {started.db.slots()[0]}; INSERT INTO t VALUES (2, 'gap')")
        wait_until(started.is_equal)
    assert_mended(started, "publication was replaced")


def test_a_table_that_left_the_publication_for_a_while(started):
    [name] = started.db.slots()
    started.db(f"ALTER PUBLICATION {name} DROP TABLE t")
    started.db("INSERT INTO t VALUES (2, 'gap')")
    started.db(f"ALTER PUBLICATION {name} ADD TABLE t")
    assert_mended(started, "publication changed")


@pytest.mark.parametrize("busy_since", [False, True])
def test_a_source_that_was_restored_with_its_slot(on_own_server, busy_since):
    pipeline, db, server = on_own_server, on_own_server.db, on_own_server.db.server

    def while_stopped(*command):
        server.stop()
        subprocess.run(command, check=True, cwd=server.folder)
        server.start()
        db.reconnect()

    while_stopped("cp", "-a", "data", "backup")
    db("INSERT INTO t VALUES (9, 'lost')")
    pipeline.sync()
    while_stopped("sh", "-c", "rm -r data && mv backup data")
    db("INSERT INTO t VALUES (2, 'gap')")
    if busy_since:
        db("CREATE TEMP TABLE noise(); SELECT pg_logical_emit_message(true, 'noise', repeat('x', 1000000))")
    expected = [("I", 1, "a"), ("I", 9, "lost"), ("d", 9, None), *MENDED[1:]]
    assert_mended(pipeline, "restored", expected)


def test_a_failover_to_a_standby_that_was_behind(on_own_server):
    pipeline, primary = on_own_server, on_own_server.db.server
    with ThrowawayPostgres(primary.binaries, QUICK) as standby:
        standby.stop()
        shutil.rmtree(standby.data)
        backup = [primary.binaries / "pg_basebackup", "-d", primary.url(), "-D", standby.data, "-c", "fast", "-N"]
        subprocess.run(backup, check=True, **standby.as_owner)
        pipeline.db("INSERT INTO t VALUES (9, 'lost')")
        pipeline.sync()
        primary.stop(signal.SIGQUIT)
        (standby.data / "standby.signal").touch()
        standby.port, standby.password = primary.port, primary.password
        standby.start()
        pipeline.db.reconnect()
        pipeline.db("SELECT pg_promote()")
        pipeline.db("INSERT INTO t VALUES (2, 'gap')")
        assert_mended(pipeline, "slot was gone", [("I", 1, "a"), ("I", 9, "lost"), ("d", 9, None), *MENDED[1:]])
        failover = pipeline.db("SELECT to_jsonb(s) -> 'failover' FROM pg_replication_slots s WHERE NOT temporary")
        assert failover == [(True if pipeline.db("SHOW server_version_num")[0][0] >= "17" else None,)]
    primary.start()


def test_a_restart_of_the_source_is_no_gap(on_own_server):
    pipeline, server = on_own_server, on_own_server.db.server
    with pipeline.daemon():
        for id_, how in ((2, signal.SIGINT), (3, signal.SIGQUIT)):
            server.stop(how)
            wait_until(lambda: pipeline.status().tasks[0].state == "retrying")
            server.start()
            pipeline.db.reconnect()
            pipeline.db("INSERT INTO t VALUES (%s, 'b')", [id_])
            wait_until(pipeline.is_equal)
            wait_until(lambda: pipeline.status().tasks[0].state == "running")
    assert (pipeline.changes(), reloads(pipeline)) == ([("I", 1, "a"), ("I", 2, "b"), ("I", 3, "b")], [])


def roll_back(pipeline, name):
    table = pipeline.table(name)
    table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("names", [["t"], ["t__changes"], ["t", "t__changes"]], ids="+".join)
@pytest.mark.parametrize("damage", ["roll back", "drop"])
def test_tables_that_were_rolled_back_or_dropped(started, damage, names, pruned):
    started.db("UPDATE t SET v = 'b'; INSERT INTO t VALUES (2, 'x')")
    started.sync()
    if pruned:
        [shop] = started.project.onboardings
        [selected] = shop.prepared(shop.zone()).datasets.values()
        assert list(FileCleanup(shop, Lake(shop.lake), shop.lake.upkeep, landing_delay=0).tidy_dataset(selected))
    for name in names:
        roll_back(started, name) if damage == "roll back" else started.catalog.drop_table(f"shop_public.{name}")
    started.db("DELETE FROM t WHERE id = 2")
    started.sync()
    started.db("UPDATE t SET v = 'c'")
    started.sync()
    assert started.rows() == [(1, "c")]
    history = [v for _, id_, v in started.changes() if id_ == 1]
    lost_its_past = damage == "drop" and "t__changes" in names and (pruned or len(names) == 1)
    assert history == ["a", "b", "c"][lost_its_past:]
    assert [operation for operation, id_, _ in started.changes() if id_ == 2][-1:] in ([], ["D"])
    # With both gone and nothing pruned, the landing zone still has all that they held.
    assert len(reloads(started)) == (
        0 if damage == "drop" and "t__changes" in names and not (pruned and "t" in names) else 1
    )


def test_a_running_daemon_notices_a_dropped_table_on_an_idle_source(started, monkeypatch):
    monkeypatch.setattr("tasks.storage.scheduler.task._REOPEN_AFTER", 0.1)
    with started.daemon_in_a_thread():
        wait_until(lambda: started.status().tasks[1].state == "running")
        started.catalog.drop_table("shop_public.t")
        wait_until(started.is_equal)
    assert started.changes() == [("I", 1, "a")]


@pytest.mark.parametrize("lost", ["data/*/*.parquet", "everything"])
def test_landing_files_that_were_lost(started, lost):
    started.db("INSERT INTO t VALUES (2, 'gap')")
    started.sync("shop_landing")
    landing = started.folder / "lake" / "landing"
    if lost == "everything":
        shutil.rmtree(landing)
    for path in landing.glob(f"shop/cdc/{lost}"):
        path.unlink()
    started.sync()
    started.db("INSERT INTO t VALUES (3, 'after')")
    started.sync()
    assert started.changes() == MENDED


def test_a_project_that_is_moved_off_its_cache_goes_on(started):
    shutil.rmtree(started.folder / ".lakehouse")
    started.db("UPDATE t SET v = 'b'")
    started.sync()
    for run in started.folder.glob(".lakehouse/**/*.run"):
        run.write_bytes(b"")
    started.db("UPDATE t SET v = 'c'")
    started.sync()
    assert (started.rows(), reloads(started)) == ([(1, "c")], [])
