"""The storage task: give each dataset that has new steps to a worker. One's fault stops no other."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial

from connectors.lake.catalog import Lake
from tasks.control import Control, Goal
from tasks.landing_zone.records import START
from tasks.onboarding import Task
from tasks.reports import DatasetReport, Report
from tasks.selection.selection import METHODS, Selected
from tasks.storage.dataset import StoredDataset
from tasks.storage.slot import Slot
from tasks.upkeep.rounds import Rounds

_WORKERS = 2
_LONGEST_POLL = 1.0
_REOPEN_AFTER = 15.0
"""Each second, the idle dataset that was opened longest ago is opened again, if that is this long."""


def run_storage(task: Task, control: Control, report: Report) -> None:
    with ThreadPoolExecutor(_WORKERS, "storage") as workers, ThreadPoolExecutor(1, "janitor") as janitor:
        try:
            _Storage(task, control, report, workers, janitor).run()
        finally:
            workers.shutdown(cancel_futures=True)


class _Storage:
    def __init__(
        self, task: Task, control: Control, report: Report, workers: ThreadPoolExecutor, janitor: ThreadPoolExecutor
    ) -> None:
        self._task = task
        self._control = control
        self._report = report
        self._workers = workers
        self._janitor = janitor
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._slots: dict[str, Slot] = {}
        self._selected: dict[str, Selected] = {}
        self._rounds = Rounds(task, report, control.stop)
        self._round: Future[None] | None = None
        self._next_chores = 0.0

    def run(self) -> None:
        control = self._control
        poll = min(self._task.onboarding.settings.batch_interval / 4, _LONGEST_POLL)
        next_poll, is_last = 0.0, False
        while not control.stop.is_set():
            control.wake.clear()
            if control.landed.is_set() or time.monotonic() >= next_poll:
                control.landed.clear()
                is_last = control.goal != Goal.FOLLOW and control.landing_ended.is_set()
                self._refresh()
                next_poll = time.monotonic() + poll
            is_busy = self._tend()
            self._report.problem = None
            self._report.datasets = {name: self._report_of(name, slot) for name, slot in self._slots.items()}
            if is_last and not is_busy:
                if self._rounds.is_due() and self._has_records:
                    self._rounds.make(self._lake)
                return
            if control.goal == Goal.FOLLOW:
                self._start_chores()
            control.wake.wait(poll)

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._task.onboarding.lake)

    @property
    def _has_records(self) -> bool:
        return self._logs[METHODS.index(self._task.method)].state.number > 0

    def _refresh(self) -> None:
        for log in self._logs:
            log.refresh()
        # Read last, so that it is never older than a step.
        self._selected = self._task.onboarding.prepared(self._zone).served_by(self._task.method)
        for slot in self._slots.values():
            slot.notice_resume()

    def _tend(self) -> bool:
        """Collect finished work, and start what is due. True while there is any."""
        for name, slot in list(self._slots.items()):
            slot.collect()
            selected = self._selected.get(name)
            if not slot.is_working and selected is not slot.selected and selected != slot.selected:
                del self._slots[name]
        for name in self._selected.keys() - self._slots.keys():
            opening = partial(StoredDataset, self._lake, self._zone, self._logs, self._task, self._selected[name])
            report = self._report.datasets.get(name, DatasetReport())
            self._slots[name] = Slot(self._selected[name], report, self._zone, opening)
        # One worker is always free of upkeep.
        may_keep_up = not any(slot.is_keeping_up for slot in self._slots.values())
        must_end, is_busy = self._control.goal != Goal.FOLLOW, False
        for name, slot in sorted(self._slots.items(), key=lambda item: item[1].kept_up_at):
            if must_end and slot.failure and slot.failure.is_final:
                continue
            if not slot.is_working:
                heads = {log: log.state.heads.get(name, START) for log in self._logs}
                if may_keep_up and slot.wants_upkeep(heads):
                    slot.start_upkeep(self._workers)
                    may_keep_up = False
                elif slot.has_steps(heads):
                    slot.start_batch(self._workers, heads)
                slot.on_done(self._control.wake.set)
            is_busy |= slot.is_working or slot.failure is not None
        return is_busy

    def _start_chores(self) -> None:
        now = time.monotonic()
        if now < self._next_chores:
            return
        self._next_chores = now + 1
        idle = [slot for slot in self._slots.values() if not slot.is_working and not slot.failure]
        if idle and now - (stalest := min(idle, key=lambda slot: slot.opened_at)).opened_at > _REOPEN_AFTER:
            stalest.reopen()
        if (self._round is None or self._round.done()) and self._has_records and self._rounds.is_due():
            self._round = self._janitor.submit(self._rounds.make, self._lake)

    def _report_of(self, name: str, slot: Slot) -> DatasetReport:
        problem = self._rounds.problems.get(name)
        return slot.report.model_copy(update={"upkeep_problem": problem}) if problem else slot.report
