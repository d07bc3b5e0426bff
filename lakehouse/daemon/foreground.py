"""Running tasks from a command's main thread, with progress bars, until they are done or a signal comes."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from connectors.errors import Problem
from connectors.logs import logger
from lakehouse.config.project import Project
from lakehouse.daemon.monitor import StatusMonitor
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.store import StatusStore
from lakehouse.terminal.output import error_console, plain
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Report
from tasks.runtime.control import Goal

_LINE_EVERY = 5.0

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
    datasets = (each for report in supervisor.reports.values() for each in report.datasets.items())
    return problems + [(name, report.problem) for name, report in datasets if report.problem]


def run_with_progress(supervisor: TaskSupervisor, monitor: StatusMonitor) -> None:
    """Loads are shown as bars on a terminal, and otherwise as a log line now and then."""
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeElapsedColumn(),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
    )
    bars: dict[tuple[str, str], TaskID] = {}
    next_line = time.monotonic() + _LINE_EVERY

    def show(reports: Mapping[str, Report]) -> None:
        nonlocal next_line
        loads = {
            (task, name): each
            for task, report in reports.items()
            for name, each in report.datasets.items()
            if each.loaded_rows or each.waiting_for
        }
        for key in bars.keys() - loads.keys():
            progress.remove_task(bars.pop(key))
        for key, each in loads.items():
            if key not in bars and each.loaded_rows:
                bars[key] = progress.add_task(plain(key[1]).plain)
            if key in bars:
                total = max(each.estimated_rows or 0, (each.loaded_rows or 0) + 1) if each.estimated_rows else None
                progress.update(bars[key], completed=each.loaded_rows, total=total)
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _LINE_EVERY
            waits = [each.waiting_for for each in reports.values()] + [each.waiting_for for each in loads.values()]
            for reason in set(filter(None, waits)):
                logger.info(f"Waiting for {reason}.")
            for (task, name), each in loads.items() if progress.disable else ():
                if each.loaded_rows:
                    logger.info("Loading.", task=task, dataset=name, rows=each.loaded_rows, of=each.estimated_rows)

    with progress:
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
