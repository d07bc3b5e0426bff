"""Running tasks, each in a thread that is started again after a fault."""

import fcntl
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import structlog

from connectors.errors import FatalError, LakehouseError, Problem
from tasks.control import Control, Goal
from tasks.landing.task import run_landing
from tasks.onboarding import Onboarding, Task
from tasks.prepare import is_due, plan, prepare
from tasks.reports import DatasetReport, Report, publishing, read_report
from tasks.retry import Failure, failed
from tasks.scheduled_verify import verify_on_schedule
from tasks.storage.task import run_storage

_ROUNDS = 4
_LONGEST_RETRY_WAIT = 30.0
_logger = structlog.get_logger()


class AlreadyRunningError(LakehouseError):
    pass


@dataclass
class Daemon:
    tasks: Sequence[Task]
    goal: Goal
    reports: dict[str, Report] = field(init=False)
    """By task name. They change while the tasks run."""
    has_halted: bool = False
    """Whether an onboarding was stopped by a fault that must not be retried."""

    def __post_init__(self) -> None:
        self.reports = {task.name: Report() for task in self.tasks}
        self._onboardings = list({task.onboarding.name: task.onboarding for task in self.tasks}.values())
        self._stops = {onboarding.name: threading.Event() for onboarding in self._onboardings}

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """Until the goal is met or `stop` is called. `tick` is called a few times a second."""
        # The stream's reader is a tight loop. Others need the interpreter only between long calls.
        sys.setswitchinterval(0.0005)
        with ExitStack() as stack:
            for task in self.tasks:
                stack.enter_context(_exclusive(task))
            prepare([plan(each, newcomers=False) for each in self._onboardings if self._is_due(each)])
            for task in self.tasks:
                self.reports[task.name].datasets = _last_progress(task)
                stack.enter_context(publishing(task, self.reports[task.name]))
            self._round(self.goal, tick)
            for _ in range(_ROUNDS):
                if self.goal == Goal.FOLLOW or self.is_stopped or not any(map(self._is_owed, self.tasks)):
                    break
                self._round(Goal.CATCH_UP, tick)

    def stop(self) -> None:
        for stop in self._stops.values():
            stop.set()

    @property
    def is_stopped(self) -> bool:
        return all(stop.is_set() for stop in self._stops.values())

    def task_problems(self) -> list[Problem]:
        return list(dict.fromkeys(report.problem for report in self.reports.values() if report.problem))

    def dataset_problems(self) -> list[tuple[str, Problem]]:
        reports = (each for report in self.reports.values() for each in report.datasets.items())
        return [(name, report.problem) for name, report in reports if report.problem]

    def _is_due(self, onboarding: Onboarding) -> bool:
        """Whether it must be prepared. A daemon waits out a lake that is down at its start, as at any other time."""
        failure: Failure | None = None
        while not self._stops[onboarding.name].is_set():
            try:
                return is_due(onboarding)
            except Exception as error:
                failure = failed(error, failure)
                if self.goal != Goal.FOLLOW or not failure.passing:
                    raise
                _logger.error(failure.problem.cause, remedy=failure.problem.remedy)
                self._stops[onboarding.name].wait(failure.retry_at - time.monotonic())
        return False

    def _round(self, goal: Goal, tick: Callable[[], None]) -> None:
        controls = {(t.onboarding.name, t.method): Control(goal, self._stops[t.onboarding.name]) for t in self.tasks}
        for key in controls.keys() - {(t.onboarding.name, t.method) for t in self.tasks if t.role == "landing"}:
            controls[key].landing_ended.set()
        threads = [
            threading.Thread(target=self._supervise, args=(task, controls[task.onboarding.name, task.method]))
            for task in self.tasks
        ]
        for onboarding in filter(self._verifies, self._onboardings) if goal == Goal.FOLLOW else ():
            stop = self._stops[onboarding.name]
            threading.Thread(target=verify_on_schedule, args=(onboarding, stop), daemon=True).start()
        for thread in threads:
            thread.start()
        try:
            for thread in threads:
                while thread.is_alive():
                    tick()
                    thread.join(0.25)
        except BaseException:
            self.stop()
            for thread in threads:
                thread.join()
            raise

    def _supervise(self, task: Task, control: Control) -> None:
        structlog.contextvars.bind_contextvars(task=task.name)
        report, work = self.reports[task.name], run_landing if task.role == "landing" else run_storage
        failure: Failure | None = None
        while not control.stop.is_set():
            try:
                work(task, control, report)
                break
            except Exception as error:
                # A task clears its problem once it is working, which starts the backoff afresh.
                failure = failed(error, failure if report.problem else None)
                if control.stop.is_set():
                    break
                report.problem = failure.problem
                _logger.error(failure.problem.cause, remedy=failure.problem.remedy)
                if isinstance(error, FatalError):
                    self._halt(task.onboarding)
                if control.goal != Goal.FOLLOW and failure.is_final:
                    break
                control.stop.wait(min(failure.retry_at - time.monotonic(), _LONGEST_RETRY_WAIT))
        if task.role == "landing":
            control.landing_ended.set()
            control.announce_record()

    def _halt(self, onboarding: Onboarding) -> None:
        self.has_halted = True
        self._stops[onboarding.name].set()

    def _verifies(self, onboarding: Onboarding) -> bool:
        runs_storage = any(t.onboarding is onboarding and t.kind == "storage" for t in self.tasks)
        return runs_storage and onboarding.settings.verify_schedule is not None

    def _is_owed(self, task: Task) -> bool:
        """Whether storage asked for a reload, or a dataset changed method, after landing had ended."""
        if task.role != "landing" or self.reports[task.name].problem:
            return False
        zone = task.onboarding.zone()
        selected = task.onboarding.prepared(zone).served_by(task.method)
        states = zone.log(task.method).refresh().states
        moved = any(name not in states or states[name].epoch != each.epoch for name, each in selected.items())
        return moved or any(request.dataset in selected for request in zone.requests().values())


def _last_progress(task: Task) -> dict[str, DatasetReport]:
    """What status can show until the tables have been opened."""
    with suppress(Exception):
        return read_report(task.onboarding.zone(), task).datasets if task.role == "storage" else {}
    return {}


@contextmanager
def _exclusive(task: Task) -> Iterator[None]:
    """Only one process on this machine runs a task, so its cache is that one's alone."""
    with (task.cache() / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunningError(
                f"The task {task.name} is already running on this machine.", "Stop that lakehouse first."
            ) from None
        shutil.rmtree(task.cache("scratch"))
        yield
