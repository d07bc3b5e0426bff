"""Running tasks from a command's main thread, with progress bars, until they are done or a signal comes."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from connectors.errors import Problem
from lakehouse.config.project import Project
from lakehouse.daemon.monitor import StatusMonitor
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.store import StatusStore
from lakehouse.terminal.progress import load_progress
from tasks.onboarding.onboarding import Task
from tasks.runtime.control import Goal

Problems = list[tuple[str, Problem]]
"""Each with the dataset that it is about, or an empty name."""


def run_tasks(project: Project, tasks: Sequence[Task], goal: Goal) -> Problems:
    """Run tasks with no daemon round them, as `run --once` does. Returns what kept them from their goal."""
    supervisor = TaskSupervisor(tasks, goal, StatusStore(project.status_store))
    with stopping_on_signals(supervisor) as signalled:
        run_with_progress(supervisor, StatusMonitor(lambda: project, supervisor))
    problems = [("", problem) for problem in supervisor.task_problems()]
    if signalled.is_set() and not problems:
        return [("", Problem(cause="Stopped before catching up.", remedy="Run it again: nothing is lost."))]
    return problems + supervisor.dataset_problems()


def run_with_progress(supervisor: TaskSupervisor, monitor: StatusMonitor) -> None:
    with load_progress() as show:
        supervisor.run(show)
    monitor.record_last()


@contextmanager
def stopping_on_signals(supervisor: TaskSupervisor) -> Iterator[threading.Event]:
    """The first signal lands what is held and stops. A second one stops at once, which is safe too."""
    signalled = threading.Event()

    def stop(number: int, _: object) -> None:
        if signalled.is_set():
            os._exit(128 + number)
        signalled.set()
        supervisor.stop()

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signalled
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
