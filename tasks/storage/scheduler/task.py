"""The storage task: give each dataset that has new steps to a worker. One's fault stops no other.

A round looks only at the datasets that have news, so its cost does not grow with the others.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from connectors.errors import Problem, TransientError
from connectors.iceberg.catalog import Lake
from connectors.threads import thread_pool
from tasks.landing_zone.log import folder_name
from tasks.landing_zone.records import START
from tasks.maintenance.cleanup_schedule import CleanupSchedule
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.runtime.control import Control, Goal
from tasks.runtime.executors.lanes import Lane, most_at_once
from tasks.selection.selection import METHODS, SelectedDataset, Selection
from tasks.storage.apply.worker import ApplyWorker, Heads
from tasks.storage.departed import Departures
from tasks.storage.scheduler.pace import Pace
from tasks.storage.scheduler.polls import Polls
from tasks.storage.scheduler.table_scheduler import Landed, TableScheduler, give_turns

_MOST_IN_A_LANE = 512
_REOPEN_AFTER = 15.0
"""Seconds after which an idle dataset's tables are read again, to notice a rollback or a drop."""
_DATASETS_PER_REOPEN_SECOND = 100
"""One is reopened each second, or less often among many datasets, so that an idle daemon stays idle."""


def run_storage(task: Task, control: Control, report: Report) -> None:
    with ExitStack() as stack:
        _Storage(task, control, report, stack).run()


class _Storage:
    """The loop that finds the datasets with new steps, queues them for workers, and reports on them."""

    def __init__(self, task: Task, control: Control, report: Report, stack: ExitStack) -> None:
        self._task = task
        self._control = control
        self._report = report
        self._executor = task.onboarding.executor.open()
        # Other projects may share the cluster.
        name = hashlib.sha256(f"{task.onboarding.lake.landing_location} {task.name}".encode()).hexdigest()[:16]
        self._workers = self._executor.residents(partial(ApplyWorker, task), name, self._raise_if_stopped)
        stack.callback(self._workers.close)
        self._threads = stack.enter_context(thread_pool("storage", most_at_once(_MOST_IN_A_LANE)))
        self._background = stack.enter_context(thread_pool("file-cleanup", 1))
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._own_log = self._logs[METHODS.index(task.method)]
        self._pace = Pace(task, control.goal, self._zone, self._logs)
        self._polls = Polls(self._zone.notice, task.onboarding.settings.record_interval, control.goal)
        self._selection: Selection | None = None
        self._selected: Mapping[str, SelectedDataset] = {}
        self._schedulers: dict[str, TableScheduler] = {}
        self._reports: dict[str, DatasetReport] = {}
        self._news: set[str] = set()
        """The datasets to look at in the next round."""
        self._behind: set[str] = set()
        """Those whose tables lack something that has landed."""
        self._working: set[str] = set()
        self._waiting: dict[str, TableScheduler] = {}
        """Those that may have something to start, in the order in which they get their turns."""
        self._cleanup_schedule = CleanupSchedule(task, report, control.stop)
        self._departures = Departures(task, self._logs, self._background)
        self._cleanup: Future[None] | None = None
        self._cleanup_problems: Mapping[str, Problem] = {}
        self._next_idle_work = 0.0
        self._has_forget_requests = False
        self._landed_to: float | None = None
        self._level_to: float | None = None
        """How far the datasets that were level at the last round had come."""

    def run(self) -> None:
        control, is_last = self._control, False
        while not control.stop.is_set():
            control.pair.wake.clear()
            # A landing task in this process tells us of each record, before it says how far it has come.
            landed_to, is_told = control.pair.landed_to, control.pair.is_landing
            has_failure, awaits = any(each.failure for each in self._waiting.values()), self._pace.awaits_requests
            is_due = self._polls.is_due(is_told=is_told, has_failure=has_failure, awaits_requests=awaits)
            if is_due or control.pair.landed.is_set():
                control.pair.landed.clear()
                is_last = control.goal != Goal.FOLLOW and not control.pair.is_landing
                self._refresh()
            elif is_told:
                self._reach(landed_to)
            if control.goal == Goal.FOLLOW:
                self._start_idle_work()
            self._dispatch()
            if self._schedulers and self._polls.is_forget_due(some_wait=self._has_forget_requests):
                self._poll_forget_requests()
            if self._selection:
                self._departures.tend(self._selection, busy=self._schedulers)
            is_idle = not self._working and not any(each.is_queued for each in self._waiting.values())
            self._level_to = self._landed_to
            # Whoever has read in the report that a change is stored must find it in a point.
            if self._pace.publish(is_idle=is_idle):
                self._report.problem, self._report.datasets = self._departures.problem, dict(self._reports)
                self._report.updated_to, self._report.commit_interval = self._landed_to, self._pace.interval
                self._report.revision = self._pace.publications
            if is_last and not self._working and not self._waiting:
                self._departures.finish()
                if self._cleanup_schedule.is_due() and self._has_records:
                    self._cleanup_schedule.make(self._lake)
                return
            control.pair.wake.wait(self._polls.tick)
        for name in self._working:
            self._schedulers[name].collect()
        self._pace.publish(is_idle=True)

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._task.onboarding.lake)

    @property
    def _has_records(self) -> bool:
        return self._own_log.state.number > 0

    def _refresh(self) -> None:
        # Read before the logs, so that they have every record up to that time.
        landed_to = self._control.pair.landed_to
        if not self._control.pair.is_landing and self._task.method == "cdc":
            landing = read_report(self._zone, Task(self._task.onboarding, "cdc", "landing"))
            landed_to = max(landed_to or 0, landing.updated_to or 0)
        self._pace.read_requests()
        news = set[str]()
        # A reload waits for the dataset's last changes, so in this order they are never missed.
        for log in reversed(self._logs):
            log.refresh(news)
        self._news |= news
        self._polls.note_poll(had_news=bool(news))
        # Read last, so that it is never older than a step.
        if (selection := self._task.onboarding.prepared(self._zone)) is not self._selection:
            self._selection, self._selected = selection, selection.served_by(self._task.method)
            self._news.update(self._selected, self._schedulers)
        self._pace.note_news(news, selection)
        self._reach(landed_to)
        if self._selected:
            # A catalog that cannot be opened is the task's fault, not that of each dataset.
            _ = self._lake
        for name, scheduler in self._waiting.items():
            if scheduler.failure:
                scheduler.notice_resume(self._zone.approval(name))

    def _reach(self, landed_to: float | None) -> None:
        if landed_to and not self._landed_to:
            self._news.update(self._schedulers)
        self._landed_to = landed_to or self._landed_to
        self._pace.note_time(landed_to)

    def _dispatch(self) -> None:
        """Collect finished work, and start what is due."""
        if (problems := self._cleanup_schedule.problems) is not self._cleanup_problems:
            self._news.update(problems, self._cleanup_problems)
            self._cleanup_problems = problems
        self._pace.cut_if_due(self._landed_to)
        news, self._news = self._news | self._working, set()
        for name in sorted(news):
            self._look_at(name)
        if self._pace.begin_rounds(self._queued):
            self._waiting |= {name: self._schedulers[name] for name in sorted(self._behind - self._working)}
        width = min(self._executor.width(), _MOST_IN_A_LANE) if self._waiting else 0
        waiting, working = list(self._waiting.values()), [self._schedulers[name] for name in self._working]
        for scheduler in give_turns(waiting, working, width, must_end=self._control.goal != Goal.FOLLOW):
            del self._waiting[scheduler.selected.name]
            if scheduler.is_working:
                self._working.add(scheduler.selected.name)

    def _queued(self, lane: Lane) -> Iterator[str]:
        return (name for name, each in self._waiting.items() if each.lane is lane and each.is_queued)

    def _look_at(self, name: str) -> None:
        scheduler, selected = self._schedulers.get(name), self._selected.get(name)
        if scheduler:
            scheduler.collect()
        if not (scheduler and scheduler.is_working):
            self._working.discard(name)
            if selected is None:
                for known in (self._schedulers, self._reports, self._waiting):
                    known.pop(name, None)
                self._behind.discard(name)
                self._pace.drop(name)
                return
            if scheduler is None or scheduler.selected != selected:
                earlier = self._report.datasets.get(name, DatasetReport())
                earlier = earlier.model_copy(update={"own_time": True, "updated_to": self._report.updated_to_of(name)})
                scheduler = TableScheduler(selected, earlier, self._pace, partial(self._submit, name))
            self._schedulers[name] = self._waiting[name] = scheduler
            state = self._own_log.state.states.get(name)
            scheduler.choose_lane(Landed(self._totals(name)[1], bool(state and state.load_request)))
        (self._behind.discard if scheduler.taken == self._heads(name) else self._behind.add)(name)
        self._reports[name] = self._report_of(name, scheduler)

    def _poll_forget_requests(self) -> None:
        asked = self._zone.forget_requests()
        self._has_forget_requests = bool(asked)
        for name, scheduler in self._schedulers.items() if asked else ():
            if requests := asked.get(folder_name(name)):
                scheduler.forget_requests = requests
                self._waiting |= {} if scheduler.is_working else {name: scheduler}

    def _submit(self, name: str, work: Callable[[ApplyWorker], Any], lane: Lane) -> Future[Any]:
        future = self._threads.submit(self._workers.call, name, work, lane)
        future.add_done_callback(lambda _: self._control.pair.wake.set())
        return future

    def _raise_if_stopped(self) -> None:
        if self._control.stop.is_set():
            raise TransientError("Stopped while a worker had a batch.")

    def _start_idle_work(self) -> None:
        now = time.monotonic()
        if now < self._next_idle_work:
            return
        self._next_idle_work = now + max(1, len(self._schedulers) / _DATASETS_PER_REOPEN_SECOND)
        # One that is behind has a commit coming, which finds out what others did.
        level = (each for name, each in self._schedulers.items() if name not in self._behind)
        idle = [each for each in level if not each.is_working and not each.failure]
        if idle and now - (stalest := min(idle, key=lambda each: each.opened_at)).opened_at > _REOPEN_AFTER:
            # Opening is a dozen requests on S3, and asking the catalog is none.
            (stalest.reopen if self._task.onboarding.lake.is_local else stalest.reopen_if_changed)()
            self._news.add(stalest.selected.name)
        if (self._cleanup is None or self._cleanup.done()) and self._has_records and self._cleanup_schedule.is_due():
            self._cleanup = self._background.submit(self._cleanup_schedule.make, self._lake)

    def _heads(self, name: str) -> Heads:
        return tuple(log.state.heads.get(name, START) for log in self._logs)

    def _totals(self, name: str) -> tuple[int, int]:
        """The files that it has ever landed, and their size."""
        totals = [log.state.totals.get(name, (0, 0)) for log in self._logs]
        return sum(files for files, _ in totals), sum(size for _, size in totals)

    def _report_of(self, name: str, scheduler: TableScheduler) -> DatasetReport:
        """A dataset that is level shares the task's time, so that its report changes only when it does."""
        state = self._own_log.state.states.get(name)
        is_cdc, taken = self._task.method == "cdc", scheduler.report.taken
        own_time = True
        if not scheduler.report.own_time:
            scheduler.updated_to = self._level_to
        # Its last change may be a whole commit interval older than its cut.
        if (reached := self._pace.reached.pop(name, 0)) > (scheduler.updated_to or 0):
            scheduler.updated_to = reached
        if state and state.epoch == scheduler.selected.epoch and name not in self._behind:
            taken = self._totals(name)
            own_time = not is_cdc or state.load_request is not None or self._landed_to is None
            if not is_cdc:
                scheduler.updated_to = state.read_at and state.read_at / 1e6
        shown = {"taken": taken, "own_time": own_time, "updated_to": scheduler.updated_to if own_time else None}
        if any(getattr(scheduler.report, key) != value for key, value in shown.items()):
            scheduler.report = scheduler.report.model_copy(update=shown)
        problem = self._cleanup_problems.get(name)
        return scheduler.report.model_copy(update={"upkeep_problem": problem}) if problem else scheduler.report
