"""Running tasks in the foreground: signals, progress bars, and waiting for another process."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import structlog
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from connectors.errors import Problem
from lakehouse.config.project import Project
from lakehouse.daemon.daemon import Daemon
from lakehouse.daemon.monitor import Monitor
from lakehouse.daemon.task_runner import AlreadyRunningError
from lakehouse.status.store import StatusStore
from lakehouse.terminal import error_console, plain
from tasks.landing_zone.records import START
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.runtime.control import Goal
from tasks.selection.selection import SelectedDataset

_LINE_EVERY = 5.0
_logger = structlog.get_logger()

Problems = list[tuple[str, Problem]]
"""Each with the dataset that it is about, or an empty name."""


def serve(path: Path, task_names: Sequence[str], listen: str | None) -> Problems:
    """Follow the sources until a signal comes. Returns the faults that stopped every onboarding, if they did."""
    from lakehouse.api.server import serving
    from lakehouse.daemon.service import Service

    service = Service(path, task_names)
    daemon = service.daemon
    with _stopping_on_signals(daemon), serving(service, listen), service.attending():
        _run(daemon, service.monitor)
    return [("", problem) for problem in daemon.task_problems()] if daemon.has_halted else []


def run_tasks(project: Project, tasks: Sequence[Task], goal: Goal) -> Problems:
    """Returns what kept the tasks from their goal."""
    daemon = Daemon(tasks, goal, StatusStore(project.status_store))
    with _stopping_on_signals(daemon) as signalled:
        _run(daemon, Monitor(lambda: project, daemon))
    problems = [("", problem) for problem in daemon.task_problems()]
    if signalled.is_set() and not problems:
        return [("", Problem(cause="Stopped before catching up.", remedy="Run it again: nothing is lost."))]
    return problems + daemon.dataset_problems()


def _run(daemon: Daemon, monitor: Monitor) -> None:
    def landing() -> dict[str, Report]:
        return {name: each.report for name, each in daemon.runners.items() if each.task.role == "landing"}

    with _load_progress(landing) as tick:
        daemon.run(tick)
    monitor.record_last()


def reload_datasets(project: Project, datasets: Sequence[tuple[Onboarding, SelectedDataset]], reason: str) -> Problems:
    """Have datasets reloaded and compared, by their running tasks or else by us, and wait for it."""
    requests = [onboarding.zone().request(selected.name, reason) for onboarding, selected in datasets]
    pairs = {(onboarding.name, selected.method): onboarding for onboarding, selected in datasets}
    tasks = [task for (_, method), onboarding in pairs.items() for task in onboarding.tasks if task.method == method]
    idle = [task for task in tasks if not read_report(task.onboarding.zone(), task).is_running]
    # Storage that we ran would end before a landing task elsewhere had finished.
    idle = [task for task in idle if task.role == "landing" or Task(task.onboarding, task.method, "landing") in idle]
    try:
        problems = run_tasks(project, idle, Goal.CATCH_UP) if idle else []
    except AlreadyRunningError:
        problems = []
    if failures := [each for each in problems if each[0] in ("", *(selected.name for _, selected in datasets))]:
        return failures
    outcomes = ((each[1].name, _await_reload(*each, key)) for each, key in zip(datasets, requests, strict=True))
    return [(name, problem) for name, problem in outcomes if problem]


def _await_reload(onboarding: Onboarding, selected: SelectedDataset, request: str) -> Problem | None:
    zone, name = onboarding.zone(), selected.name
    log, goal, taken_at = zone.log(selected.method), None, None
    tasks = [task for task in onboarding.tasks if task.method == selected.method]
    while True:
        reports = [read_report(zone, task) for task in tasks]
        if zone.store.read(request) is None:
            taken_at = taken_at or time.monotonic()
            state = log.refresh().states.get(name)
            if state and state.gone:
                return Problem(cause="The source no longer has it.", remedy="Its tables stay as they are.")
            goal = goal or (None if state is None or state.due else log.state.heads.get(name, START))
        landing, storage = (report.datasets.get(name, DatasetReport()) for report in reports)
        if goal is not None and storage.passed >= goal:
            return None
        # A report can be a moment older than the request.
        is_fresh = taken_at is not None and time.monotonic() - taken_at > 3
        faults = [*(report.problem for report in reports), *((landing.problem, storage.problem) if is_fresh else ())]
        if problem := next(filter(None, faults), None):
            return problem
        if stopped := [task.name for task, report in zip(tasks, reports, strict=True) if not report.is_running]:
            return Problem(cause=f"The reload waits for {stopped[0]}, which is not running.", remedy="Start it.")
        time.sleep(0.2)


@contextmanager
def _stopping_on_signals(daemon: Daemon) -> Iterator[threading.Event]:
    """The first signal lands what is held and stops. A second one stops at once, which is safe too."""
    signalled = threading.Event()

    def stop(number: int, _: object) -> None:
        if signalled.is_set():
            os._exit(128 + number)
        signalled.set()
        daemon.stop()

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signalled
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _load_progress(latest: Callable[[], Mapping[str, Report]]) -> Iterator[Callable[[], None]]:
    """Bars on a terminal, and otherwise a log line now and then."""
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

    def tick() -> None:
        nonlocal next_line
        reports = latest()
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
                _logger.info(f"Waiting for {reason}.")
            for (task, name), each in loads.items() if progress.disable else ():
                if each.loaded_rows:
                    _logger.info("Loading.", task=task, dataset=name, rows=each.loaded_rows, of=each.estimated_rows)

    with progress:
        yield tick
