import fcntl
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from connectors.errors import FatalError, LakehouseError, explain
from connectors.logs import logger
from connectors.retry import Failure, failed
from connectors.threads import start_thread
from lakehouse.status.store import StatusStore
from tasks.landing.task import run_landing
from tasks.mirror.task import run_mirror
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Report, publishing, read_report
from tasks.runtime.control import Control, Goal, Pair
from tasks.storage.scheduler.task import run_storage
from tasks.verify.scheduled import Verifications

_LONGEST_RETRY_WAIT = 30.0
_RELAPSE = 2.0
"""A task that meets the same fault within so many seconds of starting has not recovered from it."""
_WORK = {"landing": run_landing, "storage": run_storage, "mirror": run_mirror}


class AlreadyRunningError(LakehouseError):
    """Another process on this machine holds a task's lock."""


class TaskRunner:
    """One task's thread and its lock. Until `close`, no other process on this machine can run it or use its cache."""

    def __init__(
        self, task: Task, pair: Pair, store: StatusStore, verifications: Verifications, on_fatal: Callable[[Task], None]
    ) -> None:
        self.task = task
        self.report = Report(stopped=True)
        self._control = Control(Goal.FOLLOW, pair)
        self._store = store
        self._verifications = verifications
        self._on_fatal = on_fatal
        self._thread: threading.Thread | None = None
        self._lock = (task.cache() / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise AlreadyRunningError(
                f"The task {task.name} is already running on this machine.", "Stop that lakehouse first."
            ) from None
        shutil.rmtree(task.cache("scratch"))

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, goal: Goal) -> None:
        if self._control.stop.is_set():
            self.join()
        if self.is_running:
            return
        self._control = control = Control(goal, self._control.pair)
        if self.task.role == "landing":
            control.pair.is_landing = True
        self.report = self._resumed_report(goal)
        self._thread = start_thread(self.task.name, self._run, control, daemon=False)
        if goal == Goal.FOLLOW and self.task.kind == "storage":
            start_thread("verify", self._verifications.follow_schedule, self.task.onboarding, control.stop)

    def stop(self) -> None:
        """It lands or commits what it holds first, so `join` to wait for that."""
        self._control.stop.set()
        self._control.pair.wake.set()

    def join(self, seconds: float | None = None) -> None:
        if self._thread:
            self._thread.join(seconds)

    def close(self) -> None:
        self.stop()
        self.join()
        self._lock.close()

    def _resumed_report(self, goal: Goal) -> Report:
        """What status can show until the task has found out for itself."""
        earlier = self.report
        if self._thread is None:
            with suppress(Exception):
                earlier = read_report(self.task.onboarding.zone(), self.task)
        datasets = {} if self.task.role == "landing" else earlier.datasets
        # A command that only catches up, such as reload, does not change how the project is run.
        runs_once = earlier.runs_once if goal == Goal.CATCH_UP else goal == Goal.ONCE
        return Report(time=time.time(), updated_to=earlier.updated_to, datasets=datasets, runs_once=runs_once)

    def _run(self, control: Control) -> None:
        structlog.contextvars.bind_contextvars(task=self.task.name)
        run = self._store.start_run(self.task.name)
        try:
            with publishing(self.task, self.report):
                self._run_with_retries(control)
        finally:
            if self.task.role == "landing":
                control.pair.is_landing = False
                control.pair.announce_record()
            self._store.end_run(run, self.report.problem.cause if self.report.problem else None)

    def _run_with_retries(self, control: Control) -> None:
        report, work = self.report, _WORK[self.task.role]
        failure: Failure | None = None
        while not control.stop.is_set():
            started = time.monotonic()
            try:
                work(self.task, control, report)
                return
            except Exception as error:
                # A task clears its problem once it is working, and the waits then start from the shortest again.
                is_relapse = failure and failure.problem == explain(error) and time.monotonic() - started < _RELAPSE
                failure = failed(error, failure if report.problem or is_relapse else None, _LONGEST_RETRY_WAIT)
                if control.stop.is_set():
                    return
                report.problem = failure.problem
                logger.error(failure.problem.cause, remedy=failure.problem.remedy)
                if isinstance(error, FatalError) and not self.task.mirror:
                    self._on_fatal(self.task)
                if control.goal != Goal.FOLLOW and failure.is_final:
                    return
                control.stop.wait(failure.seconds_left)
