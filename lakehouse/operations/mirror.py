"""`lakehouse mirror`: one pass of the mirrors."""

from connectors.errors import LakehouseError
from lakehouse.config.project import Project
from lakehouse.daemon.foreground import Problems, run_tasks
from tasks.onboarding.mirror_pins import MirrorStateStore
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import read_report
from tasks.runtime.control import Goal


def make_pass(project: Project, tasks: list[Task], *, rebuild: bool) -> Problems:
    """With `rebuild`, every table and view is created again."""
    for task in tasks:
        zone = task.onboarding.zone()
        if rebuild and read_report(zone, task).is_running:
            raise LakehouseError(f"{task.name} is running.", "Stop the daemon, and run this again.")
        # It raises if the onboarding is not prepared. Running the task would prepare it, which is not our business.
        selection = task.onboarding.prepared(zone)
        if rebuild:
            MirrorStateStore(zone, task.name).start_afresh(selection.datasets)
    return run_tasks(project, tasks, Goal.ONCE)
