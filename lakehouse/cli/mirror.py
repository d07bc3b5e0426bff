"""`lakehouse mirror`: one pass of the mirrors, or the SQL that it would send."""

from connectors.errors import LakehouseError
from lakehouse.cli.foreground import Problems, run_tasks
from lakehouse.config.project import Project
from tasks.mirror.dry_run import script
from tasks.onboarding.mirror_pins import Notes
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import read_report
from tasks.runtime.control import Goal


def mirror_tasks(project: Project, names: list[str]) -> list[Task]:
    tasks = [task for task in project.tasks(names) if task.mirror]
    if not tasks:
        raise LakehouseError(
            f"There is no mirror{' among ' + ', '.join(names) if names else ''}.",
            "Add one under mirrors in the project file, with an onboarding and a snowflake:// target.",
        )
    return tasks


def print_scripts(tasks: list[Task]) -> Problems:
    problems: Problems = []
    for task in tasks:
        assert task.mirror
        for part in script(task.onboarding, task.mirror):
            if isinstance(part, str):
                print(part, end="\n\n")
            else:
                problems.append(part)
    return problems


def start_afresh(tasks: list[Task]) -> None:
    for task in tasks:
        zone = task.onboarding.zone()
        if read_report(zone, task).is_running:
            raise LakehouseError(f"{task.name} is running.", "Stop the daemon, and run this again.")
        Notes(zone, task.name).start_afresh(task.onboarding.prepared(zone).datasets)


def make_pass(project: Project, tasks: list[Task]) -> Problems:
    for task in tasks:
        # The runner would prepare it, which is not this command's business.
        task.onboarding.prepared(task.onboarding.zone())
    return run_tasks(project, tasks, Goal.ONCE)
