"""The storage task: give each dataset that has new steps to a worker. One's fault stops no other."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import structlog

from connectors.errors import FatalError
from connectors.lake.catalog import Lake
from tasks.control import Control, Goal
from tasks.landing_zone.log import Log
from tasks.landing_zone.records import START, Place
from tasks.onboarding import Task
from tasks.reports import DatasetReport, Report
from tasks.retry import Failure, failed
from tasks.selection.selection import METHODS, Selected
from tasks.storage.dataset import StoredDataset
from tasks.storage.holds import SuspendedError

_WORKERS = 2
_LONGEST_POLL = 1.0
_logger = structlog.get_logger()


@dataclass
class _Slot:
    selected: Selected
    stored: StoredDataset | None = None
    work: Future[bool] | None = None
    heads: dict[Log, Place] | None = None
    """The heads that it has been given all the steps of. None if it has work regardless."""
    failure: Failure | None = None
    report: DatasetReport = field(default_factory=DatasetReport)


def run_storage(task: Task, control: Control, report: Report) -> None:
    with ThreadPoolExecutor(_WORKERS, "storage") as pool:
        try:
            _Storage(task, control, report, pool).run()
        finally:
            pool.shutdown(cancel_futures=True)


class _Storage:
    def __init__(self, task: Task, control: Control, report: Report, pool: ThreadPoolExecutor) -> None:
        self._task = task
        self._control = control
        self._report = report
        self._pool = pool
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._slots: dict[str, _Slot] = {}
        self._lake: Lake | None = None

    def run(self) -> None:
        control = self._control
        poll = min(self._task.onboarding.settings.batch_interval / 4, _LONGEST_POLL)
        next_poll, is_last = 0.0, False
        while not control.stop.is_set():
            woken = control.landed.is_set()
            control.landed.clear()
            if woken or time.monotonic() >= next_poll:
                is_last = control.goal != Goal.FOLLOW and control.landing_ended.is_set()
                self._refresh()
                next_poll = time.monotonic() + poll
            busy = [self._tend(slot) for slot in self._slots.values()]
            self._report.problem = None
            self._report.datasets = {name: slot.report for name, slot in self._slots.items()}
            if is_last and not any(busy):
                return
            control.landed.wait(0.02 if any(busy) else poll)

    def _refresh(self) -> None:
        for log in self._logs:
            log.refresh()
        # Read last, so that it is never older than a step.
        selected = self._task.onboarding.prepared(self._zone).served_by(self._task.method)
        for name, slot in list(self._slots.items()):
            if selected.get(name) != slot.selected and (slot.work is None or slot.work.done()):
                del self._slots[name]
        for name in selected.keys() - self._slots.keys():
            self._slots[name] = _Slot(selected[name])

    def _tend(self, slot: _Slot) -> bool:
        """Start or collect a dataset's work. True while it has some."""
        if slot.work is not None:
            if not slot.work.done():
                return True
            self._collect(slot, slot.work)
        if slot.failure and self._control.goal != Goal.FOLLOW and slot.failure.is_final:
            return False
        if slot.failure and not slot.failure.is_due and not slot.report.suspended:
            return self._control.goal != Goal.FOLLOW
        heads = {log: log.state.heads.get(slot.selected.name, START) for log in self._logs}
        if heads == slot.heads or (slot.report.suspended and not self._is_resumed(slot)):
            return False
        self._lake = self._lake or Lake(self._task.onboarding.lake)
        slot.heads, slot.work = heads, self._pool.submit(self._advance, slot, self._lake, heads)
        return True

    def _advance(self, slot: _Slot, lake: Lake, heads: dict[Log, Place]) -> bool:
        slot.stored = slot.stored or StoredDataset(lake, self._zone, self._task, slot.selected)
        return slot.stored.advance(heads)

    def _collect(self, slot: _Slot, work: Future[bool]) -> None:
        slot.work, error = None, work.exception()
        if isinstance(error, FatalError):
            raise error
        report = slot.report
        if slot.stored is not None:
            progress = slot.stored.tables.progress
            report = DatasetReport(passed=slot.stored.passed, counts=progress.counts, has_gap=slot.stored.has_gap)
        if not isinstance(error, Exception):
            slot.failure, slot.heads = None, None if work.result() else slot.heads
            slot.report = report
            return
        slot.failure, slot.heads = failed(error, slot.failure), None
        problem, is_suspended = slot.failure.problem, isinstance(error, SuspendedError)
        _logger.warning(problem.cause, dataset=slot.selected.name, remedy=problem.remedy)
        slot.stored = slot.stored if is_suspended else None
        slot.report = report.model_copy(update={"problem": problem, "suspended": is_suspended})

    def _is_resumed(self, slot: _Slot) -> bool:
        return self._zone.approval(slot.selected.name).through > slot.report.passed
