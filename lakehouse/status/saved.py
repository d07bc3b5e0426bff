"""The last status that a daemon saved, aged to the present."""

from contextlib import suppress

from lakehouse.config.project import Project
from lakehouse.status.model import DatasetStatus, MirrorStatus, Status, TaskStatus

_SAVED_WITHIN = 60.0
"""A daemon that is running has saved its status within this many seconds."""


def add_stored(status: Status, project: Project, onboardings: set[str]) -> None:
    """With the landing zone out of reach, what a daemon last saw is all there is."""
    from lakehouse.status.store import StatusStore

    row = StatusStore(project.status_store).last_status()
    with suppress(ValueError):
        stored = Status.model_validate_json(row["content"] if row else "")
        age = (status.time - stored.time).total_seconds()
        is_live = stored.daemon == "running" and age < _SAVED_WITHIN
        status.daemon = "running" if is_live else status.daemon
        tasks = [each for each in stored.tasks if each.onboarding in onboardings]
        datasets = [each for each in stored.datasets if each.onboarding in onboardings]
        mirrors = [each for each in stored.mirrors if each.onboarding in onboardings]
        runners: list[TaskStatus | MirrorStatus] = [*tasks, *mirrors]
        aging: list[TaskStatus | MirrorStatus | DatasetStatus] = [*runners, *datasets]
        for runner in runners:
            runner.state = runner.state if is_live else "stopped"
        for each in aging:
            each.lag_seconds = None if each.lag_seconds is None else each.lag_seconds + age
            each.age_seconds = (status.time - each.updated_to).total_seconds() if each.updated_to else None
        for task in tasks if not is_live else ():
            task.retained_log_bytes = task.unread_bytes = None
        for dataset in datasets:
            dataset.state = "stale" if dataset.state == "current" else dataset.state
        status.tasks += tasks
        status.datasets += datasets
        status.mirrors += mirrors
