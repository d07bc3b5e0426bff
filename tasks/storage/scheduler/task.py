"""The storage task: give each dataset that has new steps to a worker. One's fault stops no other.

A round looks only at the datasets that have news, so its cost does not grow with the others.
"""

import hashlib
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from connectors.errors import Problem, TransientError
from connectors.iceberg.catalog import Lake
from tasks.landing_zone.log import folder_name
from tasks.landing_zone.records import START
from tasks.maintenance.cleanup_schedule import CleanupSchedule
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.runtime.control import Control, Goal
from tasks.runtime.executors.registry import open_executor
from tasks.selection.selection import METHODS, SelectedDataset, Selection
from tasks.storage.apply.worker import ApplyWorker, Heads
from tasks.storage.departed import Departures
from tasks.storage.scheduler.table_scheduler import TableScheduler

_MOST_AT_ONCE = 512
_POLL_RANGE = (0.05, 1.0)
_SLOW_POLL = 10.0
"""For when no record is expected that we would not be told of. On S3, each poll is five requests."""
_REOPEN_AFTER = 15.0
"""The idle dataset that was opened longest ago is opened again, if that is this long."""
_DATASETS_PER_REOPEN_SECOND = 100
"""That is done once a second, or less often among many datasets, so that an idle daemon stays idle."""


def run_storage(task: Task, control: Control, report: Report) -> None:
    with ExitStack() as stack:
        _Storage(task, control, report, stack).run()


class _Storage:
    def __init__(self, task: Task, control: Control, report: Report, stack: ExitStack) -> None:
        self._task = task
        self._control = control
        self._report = report
        self._executor = open_executor(task.onboarding.executor)
        self._storers = self._executor.residents(partial(ApplyWorker, task), _name_on_workers(task), self._check)
        stack.callback(self._storers.close)
        self._threads = stack.enter_context(ThreadPoolExecutor(_MOST_AT_ONCE, "storage"))
        self._janitor = stack.enter_context(ThreadPoolExecutor(1, "janitor"))
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._own_log = self._logs[METHODS.index(task.method)]
        self._selection: Selection | None = None
        self._selected: Mapping[str, SelectedDataset] = {}
        self._slots: dict[str, TableScheduler] = {}
        self._reports: dict[str, DatasetReport] = {}
        self._news: set[str] = set()
        """The datasets to look at in the next round."""
        self._working: set[str] = set()
        self._waiting: dict[str, None] = {}
        """Those that may have something to start, in the order in which they get their turns."""
        self._rounds = CleanupSchedule(task, report, control.stop)
        self._departures = Departures(task, self._logs, self._janitor)
        self._round: Future[None] | None = None
        self._round_problems: Mapping[str, Problem] = {}
        self._next_chores = self._next_forgettings = 0.0
        self._landed_to: float | None = None
        self._level_to: float | None = None
        """How far the datasets that were level at the last round had come."""

    def run(self) -> None:
        control = self._control
        poll = min(max(self._task.onboarding.settings.batch_interval / 4, _POLL_RANGE[0]), _POLL_RANGE[1])
        polled_at, is_last = -math.inf, False
        while not control.stop.is_set():
            control.pair.wake.clear()
            # A landing task in this process tells us of each record, before it says how far it has come.
            landed_to = control.pair.landed_to
            is_told = control.pair.is_landing and not any(self._slots[name].failure for name in self._waiting)
            pause = _SLOW_POLL if is_told else poll
            if control.pair.landed.is_set() or time.monotonic() >= polled_at + pause:
                control.pair.landed.clear()
                is_last = control.goal != Goal.FOLLOW and not control.pair.is_landing
                self._refresh()
                polled_at = time.monotonic()
            elif is_told:
                self._reach(landed_to)
            if control.goal == Goal.FOLLOW:
                self._start_chores()
            self._tend()
            if time.monotonic() >= self._next_forgettings:
                self._hand_out_forgettings()
            if self._selection:
                self._departures.tend(self._selection, busy=self._slots)
            self._report.problem, self._report.datasets = self._departures.problem, dict(self._reports)
            self._report.updated_to = self._level_to = self._landed_to
            if is_last and not self._working and not self._waiting:
                self._departures.finish()
                if self._rounds.is_due() and self._has_records:
                    self._rounds.make(self._lake)
                return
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
            log.refresh(self._news)
        self._reach(landed_to)
        # Read last, so that it is never older than a step.
        if (selection := self._task.onboarding.prepared(self._zone)) is not self._selection:
            self._selection, self._selected = selection, selection.served_by(self._task.method)
            self._news.update(self._selected, self._slots)
        if self._selected:
            # A catalog that cannot be opened is the task's fault, not that of each dataset.
            _ = self._lake
        for name in self._waiting:
            self._slots[name].notice_resume()

    def _reach(self, landed_to: float | None) -> None:
        if landed_to and not self._landed_to:
            self._news.update(self._slots)
        self._landed_to = landed_to or self._landed_to

    def _tend(self) -> None:
        """Collect finished work, and start what is due."""
        if (problems := self._rounds.problems) is not self._round_problems:
            self._news.update(problems, self._round_problems)
            self._round_problems = problems
        news, self._news = self._news | self._working, set()
        for name in sorted(news):
            self._look_at(name)
        width = min(self._executor.width(), _MOST_AT_ONCE) if self._waiting else 0
        # Half of the workers are always free of upkeep.
        upkeep_room = width // 2 - sum(self._slots[name].is_keeping_up for name in self._working)
        must_end = self._control.goal != Goal.FOLLOW
        for name in list(self._waiting):
            if len(self._working) >= width:
                break
            slot, heads = self._slots[name], self._heads(name)
            is_given_up = must_end and slot.failure is not None and slot.failure.is_final
            if upkeep_room > 0 and slot.wants_upkeep(heads) and not is_given_up:
                slot.start_upkeep()
                upkeep_room -= 1
            elif slot.has_steps(heads) and not is_given_up:
                slot.start_batch(heads)
            elif not is_given_up and (slot.failure or (slot.wants_upkeep(heads) if must_end else slot.may_need_upkeep)):
                continue
            del self._waiting[name]
            self._working |= {name} if slot.is_working else set()

    def _look_at(self, name: str) -> None:
        slot, selected = self._slots.get(name), self._selected.get(name)
        if slot:
            slot.collect()
        if not (slot and slot.is_working):
            self._working.discard(name)
            if selected is None:
                for known in (self._slots, self._reports, self._waiting):
                    known.pop(name, None)
                return
            if slot is None or slot.selected != selected:
                earlier = self._report.datasets.get(name, DatasetReport())
                earlier = earlier.model_copy(update={"own_time": True, "updated_to": self._report.updated_to_of(name)})
                self._slots[name] = TableScheduler(selected, earlier, self._zone, self._submit)
            self._waiting[name] = None
        self._reports[name] = self._report_of(name, self._slots[name])

    def _hand_out_forgettings(self) -> None:
        is_local = not self._task.onboarding.lake.landing_location.startswith("s3://")
        self._next_forgettings = time.monotonic() + (_POLL_RANGE[1] if is_local else _SLOW_POLL)
        asked = self._zone.forgettings() if self._slots else {}
        for name, slot in self._slots.items() if asked else ():
            if requests := asked.get(folder_name(name)):
                slot.ask_to_forget(requests)
                self._waiting |= {} if slot.is_working else {name: None}

    def _submit(self, name: str, work: Callable[[ApplyWorker], Any]) -> Future[Any]:
        future = self._threads.submit(self._storers.call, name, work)
        future.add_done_callback(lambda _: self._control.pair.wake.set())
        return future

    def _check(self) -> None:
        if self._control.stop.is_set():
            raise TransientError("Stopped while a worker had a batch.")

    def _start_chores(self) -> None:
        now = time.monotonic()
        if now < self._next_chores:
            return
        self._next_chores = now + max(1, len(self._slots) / _DATASETS_PER_REOPEN_SECOND)
        idle = [slot for slot in self._slots.values() if not slot.is_working and not slot.failure]
        if idle and now - (stalest := min(idle, key=lambda slot: slot.opened_at)).opened_at > _REOPEN_AFTER:
            stalest.reopen()
            self._news.add(stalest.selected.name)
        if (self._round is None or self._round.done()) and self._has_records and self._rounds.is_due():
            self._round = self._janitor.submit(self._rounds.make, self._lake)

    def _heads(self, name: str) -> Heads:
        return tuple(log.state.heads.get(name, START) for log in self._logs)

    def _reported_landed_to(self) -> float | None:
        return read_report(self._zone, Task(self._task.onboarding, self._task.method, "landing")).updated_to

    def _report_of(self, name: str, slot: TableScheduler) -> DatasetReport:
        """A dataset that is level shares the task's time, so that its report changes only when it does."""
        state = self._own_log.state.states.get(name)
        is_cdc, taken = self._task.method == "cdc", slot.report.taken
        is_level = False
        if not slot.report.own_time:
            slot.updated_to = self._level_to
        if state and state.epoch == slot.selected.epoch and slot.has_taken(self._heads(name)):
            totals = [log.state.totals.get(name, (0, 0)) for log in self._logs]
            taken = sum(files for files, _ in totals), sum(size for _, size in totals)
            is_level = is_cdc and not state.due and self._landed_to is not None
            if not is_cdc:
                slot.updated_to = state.read_at and state.read_at / 1e6
        shown = {"taken": taken, "own_time": not is_level, "updated_to": None if is_level else slot.updated_to}
        if any(getattr(slot.report, key) != value for key, value in shown.items()):
            slot.report = slot.report.model_copy(update=shown)
        problem = self._round_problems.get(name)
        return slot.report.model_copy(update={"upkeep_problem": problem}) if problem else slot.report


def _name_on_workers(task: Task) -> str:
    """Other projects may share the cluster."""
    return hashlib.sha256(f"{task.onboarding.lake.landing_location} {task.name}".encode()).hexdigest()[:16]
