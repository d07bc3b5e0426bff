"""The mirror task: in each pass, visit the datasets that storage says have moved. One's fault stops no other."""

import heapq
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from functools import cached_property

import structlog

from connectors.iceberg.catalog import Lake
from connectors.retry import Failure, failed
from connectors.targets.snowflake.session import Session, SignInError
from tasks.landing_zone.records import ApplyPosition
from tasks.mirror.standing import Standing
from tasks.mirror.visit import Reach, Setting, Visit
from tasks.onboarding.mirror_pins import Notes
from tasks.onboarding.mirror_settings import Mirror
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.runtime.control import Control, Goal
from tasks.selection.selection import METHODS, Method, SelectedDataset

_AT_ONCE = 4
_QUIET_VISIT_EVERY = 6.0
"""Seconds. Quiet datasets take turns to be looked at in the catalog, for commits that no batch made."""
_PATIENCE = 30.0
"""How long a slow table can put off the next pass. It is longer than a sign-in, so a pass sees that fail."""
_PUBLISH_EVERY = 2.0
_LEVEL, _NO_REPORT = DatasetReport(own_time=False), DatasetReport()
_logger = structlog.get_logger()

_Reaches = list[Reach] | None


def run_mirror(task: Task, control: Control, report: Report) -> None:
    assert task.mirror
    with closing(_Follower(task, task.mirror, control, report)) as follower:
        _keep_passing(follower, task.mirror.settings.interval, control, report)


def _keep_passing(follower: "_Follower", interval: float, control: Control, report: Report) -> None:
    failure: Failure | None = None
    while not control.stop.is_set():
        next_pass = time.monotonic() + interval
        try:
            follower.make_pass(_PATIENCE if control.goal == Goal.FOLLOW else None)
            failure = report.problem = None
        except SignInError as error:
            # Not left to the runner, which would have every table loaded again at each attempt.
            failure = failed(error, failure)
            report.problem = failure.problem
            _logger.error(failure.problem.cause, remedy=failure.problem.remedy)
        if control.goal == Goal.FOLLOW:
            control.stop.wait((failure.retry_at if failure else next_pass) - time.monotonic())
        elif retries := [each.retry_at for each in ([failure] if failure else follower.failures) if not each.is_final]:
            control.stop.wait(min(retries) - time.monotonic())
        else:
            return


class _Follower:
    def __init__(self, task: Task, mirror: Mirror, control: Control, report: Report) -> None:
        self._onboarding = task.onboarding
        self._mirror = mirror
        self._stop = control.stop
        self._report = report
        self._zone = task.onboarding.zone()
        self._notes = Notes(self._zone, mirror.name)
        self._standings: dict[str, Standing] = {}
        self._storage: dict[Method, Report] = {}
        self._pool = ThreadPoolExecutor(_AT_ONCE, "mirror")
        self._session: Session | None = None
        self._visits: dict[Future[_Reaches], tuple[Standing, ApplyPosition, float | None]] = {}
        """Those under way, each with what storage had said of its dataset before it."""
        self._next_quiet_visit = time.monotonic() + _QUIET_VISIT_EVERY

    @property
    def failures(self) -> list[Failure]:
        return [each.failure for each in self._standings.values() if each.failure]

    def make_pass(self, patience: float | None) -> None:
        """Visits that outlast `patience` go on, and a later pass collects them."""
        # Read before any table, so that the tables have all that it speaks of.
        self._storage = {each: read_report(self._zone, Task(self._onboarding, each, "storage")) for each in METHODS}
        self._follow(self._onboarding.prepared(self._zone).datasets)
        for done in [each for each in self._visits if each.done()]:
            self._collect(done)
        if due := self._due():
            self._await(self._start(due), patience)
        self._publish()
        if (session := self._session) and (session.fault or not self._visits):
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

    def _follow(self, datasets: Mapping[str, SelectedDataset]) -> None:
        known, self._standings = self._standings, {}
        for name, selected in datasets.items():
            standing = known.get(name)
            if standing is None or (standing.selected is not selected and standing.selected != selected):
                standing = Standing(selected, self._report.updated_to_of(name))
            self._standings[name] = standing

    def _due(self) -> list[str]:
        due, quiet, now = [], [], time.monotonic()
        busy = {standing.selected.name for standing, _, _ in self._visits.values()}
        for name, standing in self._standings.items():
            if name in busy:
                continue
            if standing.is_due(self._stored(name).passed):
                due.append(name)
            elif standing.failure is None:
                quiet.append(name)
        turns = max(0, math.ceil((now - self._next_quiet_visit) / _QUIET_VISIT_EVERY))
        self._next_quiet_visit += turns * _QUIET_VISIT_EVERY
        return due + heapq.nsmallest(turns, quiet, key=lambda name: self._standings[name].visited_at)

    def _start(self, due: list[str]) -> list[Future[_Reaches]]:
        self._session = session = self._session or Session(self._mirror.account, self._stop)
        taken = [each.selected.target for each in self._standings.values()]
        setting = Setting(self._mirror, self._lake, session, self._notes.write, taken, set())

        def visit(selected: SelectedDataset) -> _Reaches:
            if session.fault or self._stop.is_set():
                raise session.fault or InterruptedError
            return Visit(setting, selected, self._notes.read(selected.name)).make()

        started = {}
        for name in due:
            standing = self._standings[name]
            updated_to = self._storage[standing.selected.method].updated_to_of(name)
            started[self._pool.submit(visit, standing.selected)] = standing, self._stored(name).passed, updated_to
        self._visits |= started
        return list(started)

    def _await(self, visits: list[Future[_Reaches]], patience: float | None) -> None:
        published_at = time.monotonic()
        with suppress(TimeoutError):
            for done in as_completed(visits, patience):
                self._collect(done)
                if time.monotonic() - published_at > _PUBLISH_EVERY:
                    published_at = time.monotonic()
                    self._publish()

    def _collect(self, done: Future[_Reaches]) -> None:
        standing, passed, updated_to = self._visits.pop(done)
        try:
            standing.note_visit(done.result(), passed, updated_to)
            standing.visited_at = time.monotonic()
        except SignInError:
            standing.put_off()
        except Exception as error:
            if not self._stop.is_set():
                problem = standing.note_fault(error).problem
                _logger.warning(problem.cause, dataset=standing.selected.name, remedy=problem.remedy)

    def _stored(self, name: str) -> DatasetReport:
        return self._storage[self._standings[name].selected.method].datasets.get(name, _NO_REPORT)

    def _publish(self) -> None:
        """A dataset that is level with the log shares the task's time, so that its report seldom changes."""
        datasets = {}
        for name, standing in self._standings.items():
            stored, storage = self._stored(name), self._storage[standing.selected.method]
            if is_level := standing.is_level(stored.passed):
                standing.updated_to = storage.updated_to_of(name) or standing.updated_to
            if is_level and not stored.own_time and standing.selected.method == "cdc":
                datasets[name] = _LEVEL
            else:
                problem = standing.failure.problem if standing.failure else None
                datasets[name] = DatasetReport(problem=problem, updated_to=standing.updated_to)
        self._report.datasets = datasets
        self._report.updated_to = self._storage["cdc"].updated_to
