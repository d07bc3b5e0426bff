"""The running daemon and its project file: taking in edits, and acting on requests."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import structlog

from connectors.errors import LakehouseError, PassingError, Problem, explain
from lakehouse.daemon import Daemon
from lakehouse.monitor import Monitor
from lakehouse.project import Project, parse_project, read_file
from lakehouse.status_store import StatusStore
from tasks import prepare
from tasks.control import Goal
from tasks.onboarding import Onboarding, Task
from tasks.scheduled_verify import Verifications

_LOOK_EVERY = 0.5
_RETRY_EVERY = 10.0
_STOP_WAIT = 1.0
_logger = structlog.get_logger()


class Service:
    def __init__(self, path: Path, task_names: Sequence[str]) -> None:
        """With no `task_names`, it runs every task, including those of onboardings that are added later."""
        self.path = path
        self._content = read_file(path)
        self.project = parse_project(self._content, path)
        self.problem: Problem | None = None
        """Why the project file, as it is now, is not the one in use."""
        self.daemon = Daemon(self.project.tasks(list(task_names)), Goal.FOLLOW, StatusStore(self.project.status_store))
        self.monitor = Monitor(lambda: self.project, self.daemon)
        self.verifications = Verifications()
        self.lock = threading.RLock()
        """Held while the project, or the set of tasks, changes."""
        # By kind, so that renaming a task doesn't take it from this process.
        self._own = (
            {(task.onboarding.name, task.kind) for task in self.project.tasks(list(task_names))} if task_names else None
        )

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Run, beside the tasks, all that watches over them."""
        stop = threading.Event()
        duties = (self._keep_watching, self.monitor.keep_fetching, self.monitor.keep_recording)
        threads = [threading.Thread(target=duty, args=(stop,), daemon=True) for duty in duties]
        threading.Thread(target=self.verifications.keep_running, args=(stop,), daemon=True).start()
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(_STOP_WAIT)

    def _keep_watching(self, stop: threading.Event) -> None:
        previous, refused, retry_at = self._content, None, 0.0
        while not stop.wait(_LOOK_EVERY):
            try:
                content = read_file(self.path)
                # An editor may be half way through writing, so the content must hold still.
                is_still, previous = content == previous, content
                if content == self._content:
                    self.problem = refused = None
                elif is_still and self.daemon.has_started and (content != refused or time.monotonic() > retry_at):
                    refused, retry_at = content, time.monotonic() + _RETRY_EVERY
                    self.adopt(content)
            except Exception as error:
                problem = explain(error)
                if problem != self.problem:
                    _logger.error(f"The edited project file is not in use. {problem.cause}", remedy=problem.remedy)
                self.problem = problem

    def adopt(self, content: bytes) -> None:
        """Start again the onboardings that differ, and no others. Raises, with the old ones running, if it is unfit."""
        with self.lock:
            if content == self._content:
                return
            old, new = self.project, parse_project(content, self.path)
            if old.onboardings and not content.strip():
                raise LakehouseError(f"{self.path} is empty.", "To stop every task, stop the daemon.")
            plans = self.checked(new)
            self._replace(old, new, plans)
            self._content, self.problem = content, None
            _logger.info("The project file was read again.")
            if (old.api, old.status_store) != (new.api, new.status_store):
                _logger.warning("Changes to api and status_store take effect at the next start.")
        self.monitor.fetch()

    def checked(self, new: Project) -> list[prepare.Plan]:
        """What adopting a project would prepare. Raises if the sources or the lake are not ready for it."""
        arriving = [each for each in new.onboardings if each not in self.project.onboardings and self._tasks(each)]
        # Planning connects, and so also tries a connection that was edited.
        plans = [prepare.plan(each, newcomers=False) for each in arriving if self._needs_source(each)]
        prepare.check(plans)
        return plans

    def prepare_again(self, onboarding: Onboarding) -> None:
        """As `lakehouse prepare` does, which lets in later matches."""
        with self.lock:
            plans = [prepare.plan(onboarding)]
            prepare.check(plans)
            running = [task.name for task in self._tasks(onboarding) if self.daemon.runners[task.name].is_running]
            self.daemon.dismiss(onboarding.name)
            try:
                prepare.carry_out([prepare.plan(onboarding)])
            finally:
                self.daemon.admit(self._tasks(onboarding))
                self.daemon.start(running)
        self.monitor.fetch()

    def _replace(self, old: Project, new: Project, plans: Sequence[prepare.Plan]) -> None:
        if self.daemon.is_stopped:
            raise PassingError("The daemon is stopping.")
        leaving = [each for each in old.onboardings if each not in new.onboardings]
        arriving = [each for each in new.onboardings if each not in old.onboardings]
        for each in leaving:
            self.daemon.dismiss(each.name)
        try:
            # Planned again, since the tasks may have moved the selection on before they stopped.
            prepare.carry_out([prepare.plan(each.onboarding, newcomers=False) for each in plans])
        except Exception:
            self._start(leaving)
            raise
        self.project = new
        self._start(arriving)
        for name in {each.name for each in leaving} - {each.name for each in arriving}:
            _logger.warning(f"{name} was removed. Unless it was torn down first, its source still keeps its log.")

    def _start(self, onboardings: Sequence[Onboarding]) -> None:
        tasks = [task for each in onboardings for task in self._tasks(each)]
        self.daemon.admit(tasks)
        self.daemon.start(task.name for task in tasks)

    def _tasks(self, onboarding: Onboarding) -> list[Task]:
        return [task for task in onboarding.tasks if self._own is None or (onboarding.name, task.kind) in self._own]

    def _needs_source(self, onboarding: Onboarding) -> bool:
        before = next((each for each in self.project.onboardings if each.name == onboarding.name), None)
        lands = any(task.role == "landing" for task in self._tasks(onboarding))
        return prepare.is_due(onboarding, self._tasks(onboarding)) or (
            lands and before is not None and before.url != onboarding.url
        )
