"""The real process is killed at each durable step, and started again.

Invariants: the current table equals the source, and each change is in the history exactly once.
"""

import signal

import pytest

from connectors.failpoints import Failpoint
from tests.support.failpoints import ELSEWHERE
from tests.support.servers import wait_until

WITH_A_FIRST_LOAD = ["selection_written", "tables_published", "slot_created", "slot_dropped", "load_file_written"]
WITH_A_FIRST_LOAD += ["table_created", "table_created:2", "record_written", "changes_committed", "manifests_written:2"]
WITH_CHANGES = ["change_file_written", "record_written", "position_acknowledged", "table_files_written"]
WITH_CHANGES += ["manifests_written", "manifests_written:2", "changes_committed", "current_committed"]
WITH_CHANGES += ["index_run_written", "index_run_written:2"]
WITH_A_RELOAD = ["reload_requested", "load_file_written", "changes_committed", "current_committed"]
WITH_UPKEEP = ["checkpoint_written", "compaction_written", "compaction_committed", "snapshots_expired", "passed_noted"]
WITH_UPKEEP += ["files_swept", "landing_files_pruned", "records_pruned", "history_trimmed"]

TABLE = "CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
LOADED = [("L", 1, "a"), ("L", 2, "b")]


def killed_at(pipeline, failpoint, *command):
    pipeline.cli(*(command or ("run", "--once")), env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)


def test_every_failpoint_is_tried():
    tried = {name.partition(":")[0] for name in (*WITH_A_FIRST_LOAD, *WITH_CHANGES, *WITH_A_RELOAD, *WITH_UPKEEP)}
    assert tried | ELSEWHERE == set(Failpoint)


@pytest.mark.parametrize("failpoint", WITH_A_FIRST_LOAD)
def test_a_kill_during_the_first_load(pipeline, failpoint):
    pipeline.db(TABLE)
    killed_at(pipeline, failpoint)
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 'B' WHERE id = 2")
    pipeline.sync()
    pipeline.assert_equal()
    assert pipeline.changes() == [*LOADED, ("U", 2, "B")]
    assert len(pipeline.db.slots()) == 1


@pytest.mark.parametrize(
    ("failpoint", "history"),
    [*((name, True) for name in WITH_CHANGES), ("table_files_written", False), ("current_committed", False)],
)
def test_a_kill_while_changes_flow(pipeline, failpoint, history):
    pipeline.configure(history=history)
    pipeline.db(TABLE)
    pipeline.sync()
    # COPY's rows share log positions.
    with pipeline.db.connect() as connection, connection.cursor().copy("COPY t(id) FROM STDIN") as copy:
        copy.write("".join(f"{id_}\n" for id_ in range(3, 1003)))
    pipeline.db("ALTER TABLE t RENAME v TO w; UPDATE t SET id = 0 WHERE id = 1; DELETE FROM t WHERE id = 2")
    killed_at(pipeline, failpoint)
    pipeline.db("UPDATE t SET w = 'c' WHERE id = 3")
    pipeline.sync()
    pipeline.assert_equal()
    status = pipeline.dataset()
    assert (status.rows, status.inserts, status.updates, status.deletes) == (1001, 1001, 1, 2)
    if history:
        copied = [("I", id_, None) for id_ in range(3, 1003)]
        assert pipeline.changes() == [*LOADED, *copied, ("D", 1, None), ("I", 0, "a"), ("D", 2, None), ("U", 3, "c")]


@pytest.mark.parametrize("failpoint", WITH_A_RELOAD)
def test_a_kill_during_a_reload_that_changes_the_schema(pipeline, failpoint):
    pipeline.db(TABLE)
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE id = 2; ALTER TABLE t ALTER v TYPE int USING 7; INSERT INTO t VALUES (3, 8)")
    killed_at(pipeline, failpoint, "reload", "public.t")
    pipeline.sync()
    pipeline.assert_equal()
    assert pipeline.changes("t", "id", "v__v1", "v")[2:] == [("D", 2, None, None), ("I", 3, None, 8), ("u", 1, None, 7)]


@pytest.mark.parametrize("failpoint", WITH_UPKEEP)
def test_a_kill_during_upkeep(pipeline, failpoint):
    is_trimming = failpoint == "history_trimmed"
    pipeline.lake["upkeep"] = {"keep_snapshots": 1, "keep_files": "400ms"}
    pipeline.configure(batch_interval="5ms", history_retention="300ms" if is_trimming else None)
    pipeline.db(TABLE)
    pipeline.sync()
    daemon, updates = pipeline.start("run", env={"LAKEHOUSE_FAILPOINT": failpoint}), []

    def write():
        updates.append(("U", 1, str(len(updates))))
        pipeline.db("UPDATE t SET v = %s WHERE id = 1", [updates[-1][2]])
        return daemon.poll()

    assert wait_until(write, seconds=120, pause=0.01) == -signal.SIGKILL
    pipeline.configure(history_retention=None)
    pipeline.sync()
    pipeline.upkeep()
    pipeline.assert_equal()
    changes = pipeline.changes()
    if is_trimming:
        assert changes == [LOADED[1], *updates[-(len(changes) - 1) :]]
    else:
        assert changes == [*LOADED, *updates]


def test_an_interrupted_first_load_redoes_only_the_unfinished_tables(pipeline):
    pipeline.configure(load_workers=1)
    pipeline.db("CREATE TABLE quick(id int PRIMARY KEY); CREATE TABLE slow(id int PRIMARY KEY)")
    pipeline.db("INSERT INTO quick VALUES (1); INSERT INTO slow SELECT generate_series(1, 1000000); ANALYZE")
    killed_at(pipeline, "load_file_written:2")
    before = pipeline.events()
    pipeline.sync()
    assert before == ["Read 1 rows: first load."]
    assert pipeline.events() == [*before, "Read 1,000,000 rows: first load."]
    assert [(each.loaded, each.inserts) for each in pipeline.status().datasets] == [(1, 0), (1_000_000, 0)]


def test_sigterm_lands_what_it_holds(t):
    t.configure(batch_interval="1h")
    with t.daemon("shop_landing"):
        t.db("INSERT INTO t VALUES (1, 'a')")
        sent = """SELECT 1 FROM pg_stat_replication r JOIN pg_stat_activity USING (pid)
                  WHERE datname = %s AND sent_lsn >= %s"""
        position = t.db("SELECT pg_current_wal_lsn()")[0][0]
        wait_until(lambda: t.db(sent, [t.db.name, position]))
    t.sync("shop_storage")
    assert t.rows() == [(1, "a")]
