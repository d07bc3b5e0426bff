"""The mirror task: each pass syncs the datasets that storage has changed. One dataset's fault stops no other."""

import heapq
import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property

from connectors.iceberg.catalog import Lake
from connectors.logs import logger
from connectors.retry import Failure, failed
from connectors.targets.snowflake.session import SignInError, SnowflakeSession
from connectors.threads import thread_pool
from tasks.landing_zone.points import Order
from tasks.landing_zone.records import START, ApplyPosition
from tasks.mirror.points import read_orders
from tasks.mirror.sync import DatasetSync, SyncContext, SyncPosition
from tasks.onboarding.mirror_pins import MirrorStateStore
from tasks.onboarding.mirror_settings import Mirror
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.runtime.control import Control, Goal
from tasks.selection.selection import METHODS, Method, SelectedDataset

_AT_ONCE = 4
_IDLE_CHECK_EVERY = 6.0
"""Seconds. Idle datasets take turns to be checked in the catalog, for commits that no batch made."""
_PASS_TIMEOUT = 30.0
"""How long a slow table can put off the next pass. It is longer than a sign-in, so a pass sees that fail."""
_PUBLISH_EVERY = 2.0
_CAUGHT_UP, _NO_REPORT = DatasetReport(own_time=False), DatasetReport()

_Positions = list[SyncPosition] | None


def run_mirror(task: Task, control: Control, report: Report) -> None:
    assert task.mirror
    with closing(_MirrorTask(task, task.mirror, control, report)) as mirror:
        mirror.run(follows=control.goal == Goal.FOLLOW)


@dataclass
class DatasetFreshness:
    """What the mirror task remembers of a dataset between passes. `passed` is always storage's apply position."""

    selected: SelectedDataset
    updated_to: float | None
    failure: Failure | None = None
    synced_at: float = 0.0
    order: Order | None = None
    """Its state in the point that its last sync was for."""
    _caught_up_at: ApplyPosition | None = None
    """Storage's position just before the last sync, if that sync left Snowflake with the latest snapshots."""
    is_settled: bool = False
    """Whether it was synced twice at that position. The second picks up the compaction that follows a batch."""
    _goal: tuple[Sequence[SyncPosition], float | None] | None = None
    """Snapshots that auto-refresh has yet to reach, and the time that they were updated to."""

    def is_caught_up(self, passed: ApplyPosition) -> bool:
        return self._caught_up_at == passed and self.failure is None

    def is_due(self, passed: ApplyPosition, order: Order | None = None) -> bool:
        """A point can have a batch that storage has yet to report."""
        is_done = self.is_caught_up(passed) and self.is_settled and order == self.order
        return self.failure.is_due if self.failure else not is_done

    def record_sync(
        self, positions: Sequence[SyncPosition] | None, passed: ApplyPosition, updated_to: float | None
    ) -> None:
        """`passed` and `updated_to` are what storage had said before the sync."""
        is_caught_up = passed == START if positions is None else _has_reached(positions, positions)
        self.is_settled = self._caught_up_at == passed
        self.failure, self._caught_up_at = None, passed if is_caught_up else None
        if is_caught_up or positions is None:
            self._goal = None
        elif self._goal is None:
            self._goal = positions, updated_to
        elif _has_reached(positions, self._goal[0]):
            # Under steady writes Snowflake is never caught up, and yet it keeps up.
            self.updated_to, self._goal = self._goal[1] or self.updated_to, (positions, updated_to)


def _has_reached(now: Sequence[SyncPosition], goal: Sequence[SyncPosition]) -> bool:
    return all((each.snowflake or 0) >= (then.lake or 0) for each, then in zip(now, goal, strict=True))


class _MirrorTask:
    def __init__(self, task: Task, mirror: Mirror, control: Control, report: Report) -> None:
        self._onboarding = task.onboarding
        self._mirror = mirror
        self._stop = control.stop
        self._report = report
        self._zone = task.onboarding.zone()
        self._states = MirrorStateStore(self._zone, mirror.name)
        self._datasets: dict[str, DatasetFreshness] = {}
        self._storage: dict[Method, Report] = {}
        self._orders: Mapping[str, Order] = {}
        self._pool = thread_pool("mirror", _AT_ONCE)
        self._session: SnowflakeSession | None = None
        self._syncs: dict[Future[_Positions], tuple[DatasetFreshness, ApplyPosition, float | None]] = {}
        """The syncs under way, each with what storage had reported of its dataset before it began."""
        self._next_idle_check = time.monotonic() + _IDLE_CHECK_EVERY

    def run(self, *, follows: bool) -> None:
        """Unless it `follows`, it ends once no failure is worth another try."""
        failure: Failure | None = None
        while not self._stop.is_set():
            next_pass = time.monotonic() + self._mirror.settings.interval
            try:
                self._make_pass(_PASS_TIMEOUT if follows else None)
                failure = self._report.problem = None
            except SignInError as error:
                # Not left to the runner, which would have every table loaded again at each attempt.
                failure = failed(error, failure)
                self._report.problem = failure.problem
                logger.error(failure.problem.cause, remedy=failure.problem.remedy)
            failures = [failure] if failure else [each.failure for each in self._datasets.values() if each.failure]
            if follows:
                self._stop.wait((failure.retry_at if failure else next_pass) - time.monotonic())
            elif retries := [each.retry_at for each in failures if not each.is_final]:
                self._stop.wait(min(retries) - time.monotonic())
            else:
                return

    def _make_pass(self, timeout: float | None) -> None:
        """Syncs that outlast `timeout` go on, and a later pass collects them."""
        # Read before any table, so that the tables have all that it speaks of.
        self._storage = {each: read_report(self._zone, Task(self._onboarding, each, "storage")) for each in METHODS}
        self._orders = read_orders(self._zone, self._mirror)
        self._track(self._onboarding.prepared(self._zone).datasets)
        for done in [each for each in self._syncs if each.done()]:
            self._collect(done)
        if due := self._due():
            self._await(self._start(due), timeout)
        self._publish()
        if (session := self._session) and (session.fault or not self._syncs):
            self._session = None
            session.close()
            if session.fault:
                raise session.fault

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._session:
            self._session.close()

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._onboarding.lake)

    def _track(self, datasets: Mapping[str, SelectedDataset]) -> None:
        known, self._datasets = self._datasets, {}
        for name, selected in datasets.items():
            freshness = known.get(name)
            if freshness is None or (freshness.selected is not selected and freshness.selected != selected):
                freshness = DatasetFreshness(selected, self._report.updated_to_of(name))
            self._datasets[name] = freshness

    def _due(self) -> list[str]:
        due, idle, now = [], [], time.monotonic()
        busy = {freshness.selected.name for freshness, _, _ in self._syncs.values()}
        for name, freshness in self._datasets.items():
            if name in busy:
                continue
            if freshness.is_due(self._stored(name).passed, self._orders.get(name)):
                due.append(name)
            elif freshness.failure is None:
                idle.append(name)
        turns = max(0, math.ceil((now - self._next_idle_check) / _IDLE_CHECK_EVERY))
        self._next_idle_check += turns * _IDLE_CHECK_EVERY
        return due + heapq.nsmallest(turns, idle, key=lambda name: self._datasets[name].synced_at)

    def _start(self, due: list[str]) -> list[Future[_Positions]]:
        self._session = session = self._session or SnowflakeSession(self._mirror.account, self._stop)
        taken = [each.selected.target for each in self._datasets.values()]
        context = SyncContext(self._mirror, self._lake, session, self._states.write, taken, set(), self._orders)

        def sync_dataset(selected: SelectedDataset) -> _Positions:
            if session.fault or self._stop.is_set():
                raise session.fault or InterruptedError
            return DatasetSync(context, selected, self._states.read(selected.name)).run()

        started = {}
        for name in due:
            freshness = self._datasets[name]
            freshness.order = self._orders.get(name)
            updated_to = self._storage[freshness.selected.method].updated_to_of(name)
            sync = self._pool.submit(sync_dataset, freshness.selected)
            started[sync] = freshness, self._stored(name).passed, updated_to
        self._syncs |= started
        return list(started)

    def _await(self, syncs: list[Future[_Positions]], timeout: float | None) -> None:
        published_at = time.monotonic()
        with suppress(TimeoutError):
            for done in as_completed(syncs, timeout):
                self._collect(done)
                if time.monotonic() - published_at > _PUBLISH_EVERY:
                    published_at = time.monotonic()
                    self._publish()

    def _collect(self, done: Future[_Positions]) -> None:
        freshness, passed, updated_to = self._syncs.pop(done)
        try:
            freshness.record_sync(done.result(), passed, updated_to)
            freshness.synced_at = time.monotonic()
        except SignInError:
            freshness.is_settled = False
        except Exception as error:
            if not self._stop.is_set():
                freshness.failure = failed(error, freshness.failure)
                problem = freshness.failure.problem
                logger.warning(problem.cause, dataset=freshness.selected.name, remedy=problem.remedy)

    def _stored(self, name: str) -> DatasetReport:
        return self._storage[self._datasets[name].selected.method].datasets.get(name, _NO_REPORT)

    def _publish(self) -> None:
        """A dataset that has caught up with the log shares the task's time, so that its report seldom changes."""
        datasets = {}
        for name, freshness in self._datasets.items():
            stored, storage = self._stored(name), self._storage[freshness.selected.method]
            if is_caught_up := freshness.is_caught_up(stored.passed):
                freshness.updated_to = storage.updated_to_of(name) or freshness.updated_to
            if is_caught_up and not stored.own_time and freshness.selected.method == "cdc":
                datasets[name] = _CAUGHT_UP
            else:
                problem = freshness.failure.problem if freshness.failure else None
                datasets[name] = DatasetReport(problem=problem, updated_to=freshness.updated_to)
        self._report.datasets = datasets
        self._report.updated_to = self._storage["cdc"].updated_to
