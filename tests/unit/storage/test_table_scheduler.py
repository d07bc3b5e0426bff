"""Whose turn it is, and how long a dataset waits after a failure."""

import itertools
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from connectors.errors import FatalError, LakehouseError, TransientError
from tasks.landing_zone.records import START, Approval
from tasks.onboarding.reports import Counts, DatasetReport
from tasks.runtime.executors.lanes import Lane, most_at_once, open_lanes
from tasks.selection.selection import DatasetConfig, SelectedDataset
from tasks.storage.apply.plan import BatchTotals
from tasks.storage.apply.read_requests import Asked
from tasks.storage.apply.worker import BatchResult
from tasks.storage.scheduler.table_scheduler import Landed, TableScheduler, give_turns
from tasks.tables.target_table import Progress

SELECTED = SelectedDataset(namespace="public", table="t", rule="", config=DatasetConfig(), target="s.t")
DONE = BatchResult(
    passed=(1, 1),
    progress=Progress(),
    has_gap=False,
    is_waiting=False,
    applied=BatchTotals(),
    has_more=False,
    error=None,
    is_suspended=False,
    has_all=True,
    is_exact=True,
    asked=Asked(),
    versions={},
)
SUSPENDED = replace(DONE, error=LakehouseError("The schema changed.", "Resume."), is_suspended=True)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("connectors.retry.time", clock)
    monkeypatch.setattr("tasks.storage.scheduler.table_scheduler.time", clock)
    return clock


class Dataset:
    """A scheduler whose work is finished by the test."""

    def __init__(self):
        self.head, self.work, self._future = (1, 1), None, None
        self.awaits_relays = False
        bounds = Mock(heads_for=lambda *_: (self.head, START), awaits_relays=lambda _: self.awaits_relays)
        self.scheduler = TableScheduler(SELECTED, DatasetReport(), bounds, self._submit)

    @property
    def is_level(self):
        return self.scheduler.taken == (self.head, START)

    def turn(self, *, must_end=False):
        """The worker's method that it starts, or else whether it stays in the queue."""
        leaves = self.scheduler.take_turn(may_maintain=True, must_end=must_end)
        return self.work.func.__name__ if self.scheduler.is_working else "leaves" if leaves else "waits"

    def finish(self, outcome):
        (self._future.set_exception if isinstance(outcome, Exception) else self._future.set_result)(outcome)
        self.scheduler.collect()

    def _submit(self, work, lane):
        self.work, self._future = work, Future()
        return self._future


def after(outcome):
    dataset = Dataset()
    assert dataset.turn() == "advance"
    dataset.finish(outcome)
    return dataset


def test_a_batch_that_awaits_a_relay_stays_in_the_queue_without_holding_its_lane_back():
    dataset = Dataset()
    dataset.awaits_relays = True
    assert (dataset.turn(), dataset.scheduler.is_queued) == ("waits", False)
    dataset.awaits_relays = False
    assert dataset.turn() == "advance"


def test_a_batch_is_followed_by_maintenance_until_none_is_due_and_then_by_nothing_until_more_lands():
    dataset = after(DONE)
    for versions in ({}, None):
        assert dataset.turn() == "maintain"
        dataset.finish(versions)
    assert (dataset.turn(), dataset.is_level) == ("leaves", True)
    dataset.head = (1, 2)
    assert (dataset.turn(), dataset.is_level) == ("advance", False)


def test_under_a_backlog_maintenance_takes_at_most_a_third_of_the_time(clock):
    dataset = after(replace(DONE, has_more=True))
    assert dataset.turn() == "maintain"
    clock.now += 10
    dataset.finish({})
    for seconds, work in [(19, "advance"), (1, "maintain")]:
        clock.now += seconds
        assert dataset.turn() == work
        dataset.finish(replace(DONE, has_more=True) if work == "advance" else None)


def test_a_failed_batch_is_tried_again_after_a_wait_on_tables_that_are_read_again(clock):
    dataset = after(TransientError("The catalog is down."))
    handle = dataset.work.keywords["handle"]
    assert (dataset.turn(), dataset.scheduler.report.problem.cause) == ("waits", "The catalog is down.")
    clock.now += 1
    assert dataset.turn() == "advance"
    assert dataset.work.keywords["handle"].generation != handle.generation
    dataset.finish(DONE)
    assert dataset.scheduler.report.problem is None


def test_a_run_that_must_end_gives_up_a_dataset_that_needs_a_person():
    dataset = after(LakehouseError("The table is another's.", "Drop it."))
    assert (dataset.turn(), dataset.turn(must_end=True)) == ("waits", "leaves")


def test_a_fatal_error_stops_the_task():
    with pytest.raises(FatalError):
        after(FatalError("The lake was moved.", "Move it back."))


def test_a_suspended_dataset_waits_for_an_approval_however_long_that_takes(clock):
    dataset = after(SUSPENDED)
    clock.now += 86_400
    dataset.scheduler.notice_resume(Approval())
    assert dataset.turn() == "waits"
    dataset.scheduler.notice_resume(Approval(time=1, through=(1, 2)))
    assert dataset.turn() == "advance"


def test_a_suspended_dataset_still_forgets_rows(clock):
    dataset = after(SUSPENDED)
    clock.now += 60
    dataset.scheduler.forget_requests = ("request",)
    assert (dataset.turn(), dataset.work.keywords["forget_requests"]) == ("advance", ("request",))


def test_failed_maintenance_holds_up_no_batch_and_waits_longer_each_time(clock):
    dataset = after(DONE)
    for seconds in (5, 10):
        assert dataset.turn() == "maintain"
        dataset.finish(LakehouseError("No room.", "Make some."))
        assert dataset.turn() == "advance"
        dataset.finish(DONE)
        clock.now += seconds - 1
        assert (dataset.turn(), dataset.turn(must_end=True)) == ("waits", "leaves")
        assert dataset.scheduler.report.upkeep_problem.cause == "No room."
        clock.now += 1
    assert dataset.turn() == "maintain"
    dataset.finish(None)
    assert dataset.scheduler.report.upkeep_problem is None


def test_turns_go_in_order_past_a_dataset_that_waits_until_no_worker_is_free():
    failing, working, fresh = after(TransientError("Down.")), Dataset(), [Dataset().scheduler for _ in range(3)]
    working.turn()
    assert list(give_turns([failing.scheduler, *fresh], [working.scheduler], 3, must_end=False)) == fresh[:2]


def test_maintenance_takes_at_most_half_of_the_workers():
    waiting = [after(replace(DONE, has_more=True)).scheduler for _ in range(4)]
    assert [each.is_maintaining for each in give_turns(waiting, [], 4, must_end=False)] == [True, True, False, False]


def in_lane(lane, *, rows=10**9):
    dataset = Dataset()
    dataset.scheduler.report = DatasetReport(counts=Counts(rows=10 if lane is Lane.SMALL else rows))
    dataset.scheduler.choose_lane(Landed(10**9 if lane is Lane.LARGE else 1000))
    assert dataset.scheduler.lane is lane
    return dataset.scheduler


def test_however_much_large_work_is_ahead_a_small_table_and_a_trickle_of_changes_get_their_turns():
    large, light = [in_lane(Lane.LARGE, rows=0) for _ in range(5)], [in_lane(Lane.LIGHT) for _ in range(5)]
    small = [in_lane(Lane.SMALL) for _ in range(5)]
    assert list(give_turns([*large, *light, *small], [], 2, must_end=False)) == [*large[:2], light[0], *small[:2]]


@pytest.mark.parametrize("width", [1, 2, 3, 16])
@pytest.mark.parametrize("order", list(itertools.permutations(Lane)))
def test_lanes_bound_the_work_under_way_and_nothing_takes_the_room_of_small_tables(width, order):
    running = []
    for lane in order:
        while lane in open_lanes(running, width):
            running.append(lane)
    assert len(running) == most_at_once(width)
    assert running.count(Lane.SMALL) == running.count(order[0]) == width
    assert max(map(running.count, Lane)) == width


def test_a_large_tables_maintenance_does_not_hold_up_that_of_a_small_one():
    large, other, small = (after(DONE).scheduler for _ in range(3))
    large.lane = other.lane = Lane.LIGHT
    assert list(give_turns([large, other, small], [], 2, must_end=False)) == [large, small]
    assert small.is_maintaining


def test_the_batch_that_ends_a_load_is_large_even_if_its_files_were_taken_before_and_the_next_is_not():
    dataset, size = Dataset(), 10**9
    taken = replace(DONE, applied=BatchTotals(size=size))
    for landed, lane, result in [
        (Landed(size, is_loading=True), Lane.LARGE, taken),
        (Landed(size + 10, is_loading=True), Lane.SMALL, DONE),
        (Landed(size + 10), Lane.LARGE, DONE),
        (Landed(size + 20), Lane.SMALL, DONE),
    ]:
        dataset.head = (1, dataset.head[1] + 1)
        dataset.scheduler.choose_lane(landed)
        assert dataset.scheduler.take_turn(may_maintain=False, must_end=False)
        assert dataset.scheduler.lane is lane
        dataset.finish(result)
