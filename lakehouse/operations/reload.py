"""`lakehouse reload`: requesting that datasets are read again, and waiting until they are stored."""

import time
from collections.abc import Sequence

from connectors.errors import Problem
from lakehouse.config.project import Project
from lakehouse.daemon.foreground import Problems, run_tasks
from lakehouse.daemon.task_runner import AlreadyRunningError
from tasks.landing_zone.records import START
from tasks.landing_zone.waiting import Waiter
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import DatasetReport, read_report
from tasks.runtime.control import Goal
from tasks.selection.selection import SelectedDataset


def reload_datasets(project: Project, datasets: Sequence[tuple[Onboarding, SelectedDataset]], reason: str) -> Problems:
    """Have datasets reloaded and compared, by their running tasks or else by us, and wait for it."""
    requests = [owner.zone().request(selected.name, reason, is_precaution=True) for owner, selected in datasets]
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
    waiter = Waiter(zone)
    while True:
        reports = [read_report(zone, task) for task in tasks]
        if zone.store.read(request) is None:
            taken_at = taken_at or time.monotonic()
            state = log.refresh().states.get(name)
            if state and state.gone:
                return Problem(cause="The source no longer has it.", remedy="Its tables stay as they are.")
            goal = goal or (None if state is None or state.load_request else log.state.heads.get(name, START))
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
        waiter.remind(goal[1] if goal and selected.method == "cdc" else 0)
        time.sleep(0.2)
