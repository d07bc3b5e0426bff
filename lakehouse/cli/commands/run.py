"""Running the tasks, and seeing how they do."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer

from connectors.errors import LakehouseError
from lakehouse.cli.heap import share_one_heap
from lakehouse.cli.imports import long_lived, without_pandas
from lakehouse.cli.options import DEFAULT_FILE, Datasets, File, Json, any_project, exit_on, project_of
from lakehouse.terminal.output import say


def run(
    tasks: Annotated[list[str] | None, typer.Argument(help="Tasks, onboardings or pipes.", show_default="all")] = None,
    once: Annotated[bool, typer.Option("--once", help="Catch up with the source as of now, and exit.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For the dashboard, or off.", show_default="127.0.0.1:8470")
    ] = None,
    file: File = DEFAULT_FILE,
) -> None:
    """Follow the sources until stopped, run scheduled pipes, and serve the dashboard. Prepares first if that is due."""
    if once:
        _run_once(file, tasks or [])
        return
    with long_lived():
        share_one_heap()
        from connectors.logs import configure_logs
        from lakehouse.api.server import serving
        from lakehouse.daemon.daemon import Daemon
        from lakehouse.daemon.foreground import run_with_progress, stopping_on_signals

    configure_logs()
    daemon = Daemon(file, tasks or [])
    # It runs until a signal comes, or until faults that must not be retried have stopped every onboarding.
    with stopping_on_signals(daemon.supervisor), serving(daemon, listen), daemon.background_threads():
        run_with_progress(daemon.supervisor, daemon.monitor)
    if daemon.supervisor.has_halted:
        exit_on([("", problem) for problem in daemon.supervisor.task_problems()])


@without_pandas()
def _run_once(file: Path, tasks: list[str]) -> None:
    with long_lived():
        share_one_heap()
        from lakehouse.daemon.foreground import run_tasks
        from tasks.runtime.control import Goal

    project = project_of(file)
    exit_on(run_tasks(project, project.tasks(tasks), Goal.ONCE))


def status(
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing it, until Ctrl-C.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Show the tasks, the datasets and every problem."""
    from lakehouse.cli.display.status import keep_showing_status, show_status
    from lakehouse.status.collect import watch_status

    project = any_project(file)
    statuses = watch_status(project)
    result = next(statuses)
    if not (project.onboardings or project.pipes or result.problems):
        raise LakehouseError(f"{file} has no onboardings.", "Add one with lakehouse init.")
    if watch:
        keep_showing_status(itertools.chain([result], statuses), as_json=as_json)
        return
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show_status(result)
    exit_on(list(result.faults.items()))


def verify(
    datasets: Datasets = [],
    repair: Annotated[bool, typer.Option("--repair", help="Reload the datasets that differ.")] = False,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long running tasks get to catch up.")] = 120,
    as_json: Json = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Compare the lake with the source. Exits with 1 on a difference, or if nothing was proved."""
    from lakehouse.cli.verify import verify_datasets
    from tasks.verify.findings import proves_equal

    findings = verify_datasets(project_of(file), datasets, wait, repair=repair, quiet=as_json)
    if as_json:
        print(json.dumps([finding.model_dump(mode="json") for finding in findings], indent=2))
    if not proves_equal(findings, were_named=bool(datasets)):
        raise typer.Exit(1)


def mirror(
    names: Annotated[list[str] | None, typer.Argument(help="Mirrors or onboardings.", show_default="all")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the SQL, with the one-time setup.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Create every table and view again.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Bring Snowflake's tables and views level with the lake, once. lakehouse run keeps them so."""
    from lakehouse.operations.mirror import make_pass
    from tasks.mirror.dry_run import script

    if dry_run and rebuild:
        raise LakehouseError("--dry-run and --rebuild cannot be combined.", "Give one of them.")
    project = project_of(file)
    tasks = [task for task in project.tasks(names or []) if task.mirror]
    if not tasks:
        raise LakehouseError(
            f"There is no mirror{' among ' + ', '.join(names) if names else ''}.",
            "Add one under mirrors in the project file, with an onboarding and a snowflake:// target.",
        )
    if dry_run:
        problems = []
        for part in (part for task in tasks if task.mirror for part in script(task.onboarding, task.mirror)):
            if isinstance(part, str):
                print(part, end="\n\n")
            else:
                problems.append(part)
        exit_on(problems)
    else:
        exit_on(make_pass(project, tasks, rebuild=rebuild))
        say(f"Mirrored: {', '.join(task.name for task in tasks)}.")
