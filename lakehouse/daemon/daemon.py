import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connectors.errors import LakehouseError
from connectors.logs import logger
from connectors.retry import Failure, failed
from connectors.threads import start_thread
from lakehouse.config.mistakes import read_file
from lakehouse.config.project import Project, parse_project
from lakehouse.daemon.monitor import StatusMonitor
from lakehouse.daemon.pipe_scheduler import PipeScheduler
from lakehouse.daemon.supervisor import LONGEST_START_WAIT, TaskSupervisor
from lakehouse.status.daemon_socket import keep_answering
from lakehouse.status.store import StatusStore
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.prepare import prepare
from tasks.runtime.control import Goal

_LOOK_EVERY = 0.5
_STOP_WAIT = 1.0


class Daemon:
    """A project that runs until it is stopped: its tasks, its scheduled pipes, its status and its alerts.

    The main thread runs `supervisor`, and `background_threads` runs the rest. The HTTP API acts on this object.
    """

    def __init__(self, path: Path, task_names: Sequence[str]) -> None:
        """With no `task_names`, it runs every task, including those of onboardings that are added later."""
        self.path = path
        self._content = read_file(path)
        self.project = parse_project(self._content, path)
        others = [name for name in task_names if name not in self.project.pipes]
        tasks = self.project.tasks(others) if others or not task_names else []
        self.supervisor = TaskSupervisor(tasks, Goal.FOLLOW, StatusStore(self.project.status_store))
        self.scheduler = PipeScheduler(lambda: self.project, lambda: self.supervisor.reports, task_names)
        self.monitor = StatusMonitor(lambda: self.project, self.supervisor, task_names)
        self.lock = threading.RLock()
        """Held while the project, or the set of tasks, changes."""
        # By kind, so that renaming a task doesn't take it from this process.
        self._own = {(task.onboarding.name, task.kind) for task in tasks} if task_names else None

    @contextmanager
    def background_threads(self) -> Iterator[None]:
        stop, monitor = threading.Event(), self.monitor
        threads = [
            start_thread("project file", self._keep_watching, stop),
            start_thread("status fetcher", monitor.keep_fetching, stop),
            start_thread("status recorder", monitor.keep_recording, stop),
            start_thread("pipe scheduler", self.scheduler.keep_running, stop),
            start_thread("status socket", keep_answering, self.project.lake.cache, monitor.daemon_state, stop),
        ]
        # It is not waited for, since a verification can take hours.
        start_thread("verifications", self.supervisor.verifications.keep_running, stop)
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(_STOP_WAIT)

    def adopt(self, content: bytes) -> None:
        """Start again the onboardings that differ, and no others. Raises, with the old ones running, if it is unfit."""
        with self.lock:
            if content == self._content:
                return
            old, new = self.project, parse_project(content, self.path)
            if old.onboardings and not content.strip():
                raise LakehouseError(f"{self.path} is empty.", "To stop every task, stop the daemon.")
            self.check(new)
            self.project, self._content, self.monitor.project_error = new, content, None
            logger.info("The project file was read again.")
            for name in {each.name for each in old.onboardings} - {each.name for each in new.onboardings}:
                logger.warning(f"{name} was removed.", remedy=f"If it has a slot, run lakehouse teardown {name}.")
            if (old.api, old.status_store) != (new.api, new.status_store):
                logger.warning("Changes to api and status_store take effect at the next start.")
            self._reconcile()

    def check(self, new: Project) -> None:
        """Raise unless the sources and the lake are ready for what a project would change."""
        arriving = [each for each in new.onboardings if each not in self.project.onboardings and self._tasks(each)]
        # Planning connects, and so also tries a connection that was edited.
        prepare.check([prepare.plan(each, newcomers=False) for each in arriving if self._needs_source(each)])

    def prepare_again(self, onboarding: Onboarding) -> None:
        """Let in later matches. The running tasks find the new selection by themselves."""
        plan = prepare.plan(onboarding)
        prepare.check([plan])
        prepare.store_selection(plan)
        self.monitor.fetch()

    def _keep_watching(self, stop: threading.Event) -> None:
        previous, refused = self._content, None
        refusal: Failure | None = None
        while not stop.wait(_LOOK_EVERY):
            if not self.supervisor.has_started:
                continue
            if any(failure.is_due for failure in self.supervisor.unfit.values()):
                self._reconcile()
            try:
                content = read_file(self.path)
                # An editor may be half way through writing, so the content must hold still.
                is_still, previous = content == previous, content
                if content == self._content:
                    self.monitor.project_error = refusal = refused = None
                elif is_still and (content != refused or refusal is None or refusal.is_due):
                    refused = content
                    self.adopt(content)
            except Exception as error:
                refusal = failed(error, refusal, LONGEST_START_WAIT)
                if (problem := refusal.problem) != self.monitor.project_error:
                    logger.error(f"The edited project file is not in use. {problem.cause}", remedy=problem.remedy)
                self.monitor.project_error = problem

    def _reconcile(self) -> None:
        """Make the running tasks those of the project, one onboarding at a time."""
        supervisor = self.supervisor
        with self.lock:
            wanted = {each.name: each for each in self.project.onboardings if self._tasks(each)}
            running = {runner.task.onboarding.name: runner.task.onboarding for runner in supervisor.runners.values()}
            supervisor.onboardings = set(wanted)
            for name in sorted({*running, *wanted, *supervisor.unfit}):
                if supervisor.is_stopped or (name in running and running[name] == wanted.get(name)):
                    continue
                supervisor.remove(name)
                try:
                    if name in wanted:
                        self._start(wanted[name])
                    supervisor.unfit = {each: failure for each, failure in supervisor.unfit.items() if each != name}
                except Exception as error:
                    supervisor.note_unfit(name, error)
        self.monitor.fetch()

    def _start(self, onboarding: Onboarding) -> None:
        tasks = self._tasks(onboarding)
        self.supervisor.add(tasks)
        if prepare.is_due(onboarding, tasks):
            plan = prepare.plan(onboarding, newcomers=False)
            # Any other has just been checked, with the edit that brought it.
            if onboarding.name in self.supervisor.unfit:
                prepare.check([plan])
            # The slot is left to the landing task, which can wait for it without holding up others.
            prepare.store_selection(plan)
        self.supervisor.start(task.name for task in tasks)

    def _tasks(self, onboarding: Onboarding) -> list[Task]:
        own = self._own
        return [task for task in onboarding.all_tasks if own is None or (onboarding.name, task.kind) in own]

    def _needs_source(self, onboarding: Onboarding) -> bool:
        before = next((each for each in self.project.onboardings if each.name == onboarding.name), None)
        lands = any(task.role == "landing" for task in self._tasks(onboarding))
        has_new_url = before is not None and before.url != onboarding.url
        return prepare.is_due(onboarding, self._tasks(onboarding)) or (lands and has_new_url)
