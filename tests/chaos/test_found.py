"""Orders of events that chaos meets only now and then, made to happen every time."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from connectors.errors import FatalError, TransientError
from connectors.iceberg.catalog import Lake
from connectors.object_store.local import LocalStore
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.store import StatusStore
from tasks.landing.record_builder import RecordBuilder
from tasks.onboarding.onboarding import Task
from tasks.runtime.control import Goal
from tasks.selection.selection import METHODS
from tasks.storage.apply.dataset import DatasetApplier
from tests.support.chunks import BetweenChunks
from tests.support.servers import wait_until


def stalled_storage(pipeline, method):
    """Opens the dataset now, and gives a function that takes its next batch."""
    [shop] = pipeline.project.onboardings
    zone = shop.zone()
    logs, selected = [zone.log(each) for each in METHODS], shop.prepared(zone).datasets["public.t"]
    stored = DatasetApplier.open(Lake(shop.lake), zone, logs, Task(shop, method, "storage"), selected)

    def wake():
        with suppress(TransientError):
            stored.advance({log: log.refresh().heads.get("public.t", (0, 0)) for log in logs})

    return wake


@pytest.mark.parametrize("records_pruned", [False, True])
def test_a_storage_task_that_was_overtaken_takes_pruned_files_for_no_gap(t, monkeypatch, records_pruned):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 1 if records_pruned else 100)
    wake = stalled_storage(t, "cdc")
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    t.upkeep()
    t.db("UPDATE t SET v = 'b'; UPDATE t SET v = 'c'")
    t.sync("shop_landing")
    wake()
    assert t.project.onboardings[0].zone().requests() == {}
    t.sync()
    assert t.changes() == [("I", 1, "a"), ("U", 1, "b"), ("U", 1, "c")]


def test_a_daemon_that_starts_while_the_lake_is_down_waits_for_it(t, monkeypatch):
    outage, listing = [OSError("down")] * 3, LocalStore.list

    def list_(*arguments):
        if outage:
            raise outage.pop()
        return listing(*arguments)

    t.db("INSERT INTO t VALUES (1, 'a')")
    daemon = TaskSupervisor(t.project.tasks([]), Goal.FOLLOW, StatusStore(t.project.status_store))
    monkeypatch.setattr(LocalStore, "list", list_)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(daemon.run)
        try:
            wait_until(lambda: running.done() or t.rows())
        finally:
            daemon.stop()
        running.result()
    assert (t.rows(), outage) == ([(1, "a")], [])


def test_of_two_landing_tasks_only_the_earlier_stands_down(t):
    zone = t.project.onboardings[0].zone()
    earlier, later = RecordBuilder(zone.log("cdc")), RecordBuilder(zone.log("cdc"))
    earlier.write()
    with pytest.raises(TransientError):
        later.write()
    RecordBuilder(zone.log("cdc")).write()
    with pytest.raises(FatalError):
        earlier.write()


def test_a_backlog_of_reloads_is_committed_a_few_at_a_time(pipeline):
    pipeline.configure(update_method="reload_and_compare")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.sync()
    for id_ in range(9):
        pipeline.db("INSERT INTO t VALUES (%s)", [id_])
        pipeline.sync("shop_reload_landing")
    stalled_storage(pipeline, "reload_and_compare")()
    assert 0 < len(pipeline.rows()) < 9
    pipeline.sync("shop_reload_storage")
    assert pipeline.changes() == [("i", id_) for id_ in range(9)]


def test_a_row_that_moved_during_a_reload_loses_no_change_after_a_restart(pipeline, monkeypatch):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, n int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        INSERT INTO t SELECT g, 0, CASE g WHEN 1 THEN repeat('x', 3000) END FROM generate_series(1, 500) g""")
    pipeline.sync()
    pipeline.configure(chunk_size="8kB", load_workers=1)
    zone = pipeline.project.onboardings[0].zone()
    zone.request("public.t", "a test asked")
    BetweenChunks(monkeypatch).after(1, lambda: pipeline.db("UPDATE t SET id = 0 WHERE id = 1"))
    pipeline.sync("shop_landing")
    pipeline.try_sync("shop_storage")
    assert [each.keys for each in zone.requests().values()] == [("0",)]
    pipeline.db("UPDATE t SET n = 1 WHERE id = 0")
    pipeline.db("UPDATE t SET n = 2 WHERE id = 0")
    pipeline.sync()
    pipeline.assert_equal()
    assert pipeline.changes("t", "id", "n")[500:] == [("D", 1, None), ("I", 0, 0), ("U", 0, 1), ("U", 0, 2)]
