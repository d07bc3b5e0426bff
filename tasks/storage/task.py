"""The storage task: give each dataset that has new steps to a worker. One's fault stops no other."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial

from connectors.lake.catalog import Lake
from tasks.control import Control, Goal
from tasks.landing_zone.log import Log
from tasks.landing_zone.records import START, Place
from tasks.onboarding import Task
from tasks.reports import DatasetReport, Report, read_report
from tasks.selection.selection import METHODS, Selected
from tasks.storage.dataset import StoredDataset
from tasks.storage.slot import Slot
from tasks.upkeep.rounds import Rounds

_WORKERS = 2
_LONGEST_POLL = 1.0
_REST = 4
"""A round looks at every dataset, and each batch's end asks for one. So it rests this many times what it took."""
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
        self._own_log = self._logs[METHODS.index(task.method)]
        self._slots: dict[str, Slot] = {}
        self._selected: dict[str, Selected] = {}
        self._rounds = Rounds(task, report, control.stop)
        self._round: Future[None] | None = None
        self._next_chores = 0.0
        self._landed_to: float | None = None

    def run(self) -> None:
        control = self._control
        poll = min(self._task.onboarding.settings.batch_interval / 4, _LONGEST_POLL)
        next_poll, is_last = 0.0, False
        while not control.stop.is_set():
            control.pair.wake.clear()
            if control.pair.landed.is_set() or time.monotonic() >= next_poll:
                control.pair.landed.clear()
                is_last = control.goal != Goal.FOLLOW and not control.pair.is_landing
                self._refresh()
                next_poll = time.monotonic() + poll
            began = time.thread_time()
            is_busy = self._tend()
            self._report.problem = None
            self._report.datasets = {name: self._report_of(name, slot) for name, slot in self._slots.items()}
            self._report.updated_to = self._landed_to
            if is_last and not is_busy:
                if self._rounds.is_due() and self._has_records:
                    self._rounds.make(self._lake)
                return
            if control.goal == Goal.FOLLOW:
                self._start_chores()
            control.stop.wait(_REST * (time.thread_time() - began))
            control.pair.wake.wait(poll)

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._task.onboarding.lake)

    @property
    def _has_records(self) -> bool:
        return self._own_log.state.number > 0

    def _refresh(self) -> None:
        # Read first, so that the logs have all that it speaks of.
        landed_to = self._control.pair.landed_to
        if not self._control.pair.is_landing and self._task.method == "cdc":
            landed_to = max(landed_to or 0, self._reported_landed_to() or 0)
        # A reload waits for the dataset's last changes, so in this order they are never missed.
        for log in reversed(self._logs):
            log.refresh()
        self._landed_to = landed_to or self._landed_to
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
            report = report.model_copy(update={"own_time": True, "updated_to": self._report.updated_to_of(name)})
            self._slots[name] = Slot(self._selected[name], report, self._zone, opening)
        # One worker is always free of upkeep.
        may_keep_up = not any(slot.is_keeping_up for slot in self._slots.values())
        must_end, is_busy = self._control.goal != Goal.FOLLOW, False
        for name, slot in sorted(self._slots.items(), key=lambda item: item[1].kept_up_at):
            if must_end and slot.failure and slot.failure.is_final:
                continue
            if not slot.is_working:
                heads = self._heads(name)
                if may_keep_up and slot.wants_upkeep(heads):
                    slot.start_upkeep(self._workers)
                    may_keep_up = False
                elif slot.has_steps(heads):
                    slot.start_batch(self._workers, heads)
                slot.on_done(self._control.pair.wake.set)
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

    def _heads(self, name: str) -> dict[Log, Place]:
        return {log: log.state.heads.get(name, START) for log in self._logs}

    def _reported_landed_to(self) -> float | None:
        return read_report(self._zone, Task(self._task.onboarding, self._task.method, "landing")).updated_to

    def _report_of(self, name: str, slot: Slot) -> DatasetReport:
        """A dataset that is level shares the task's time, so that its report changes only when it does."""
        state = self._own_log.state.states.get(name)
        is_cdc, taken = self._task.method == "cdc", slot.report.taken
        is_level = False
        if state and state.epoch == slot.selected.epoch and slot.has_taken(self._heads(name)):
            totals = [log.state.totals.get(name, (0, 0)) for log in self._logs]
            taken = sum(files for files, _ in totals), sum(size for _, size in totals)
            is_level = is_cdc and not state.due and self._landed_to is not None
            if is_level or not is_cdc:
                slot.updated_to = self._landed_to if is_cdc else state.read_at and state.read_at / 1e6
        shown = {"taken": taken, "own_time": not is_level, "updated_to": None if is_level else slot.updated_to}
        if any(getattr(slot.report, key) != value for key, value in shown.items()):
            slot.report = slot.report.model_copy(update=shown)
        problem = self._rounds.problems.get(name)
        return slot.report.model_copy(update={"upkeep_problem": problem}) if problem else slot.report
