"""The commands that show a project's problems, and those that settle the ones which no task can."""

from itertools import chain
from typing import Annotated

import typer

from connectors.errors import LakehouseError
from lakehouse.cli.options import Datasets, File, Json, any_project, exit_on, project_of


def status(
    context: typer.Context,
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing it, until Ctrl-C.")] = False,
    file: File = None,
) -> None:
    """Show the tasks, the datasets and every problem."""
    from lakehouse.status.collect import watch_status
    from lakehouse.terminal import keep_showing_status, show_status

    project = any_project(context, file)
    statuses = watch_status(project)
    result = next(statuses)
    if not (project.onboardings or project.pipes or result.problems):
        raise LakehouseError(f"{file or context.obj} has no onboardings.", "Add one with lakehouse init.")
    if watch:
        keep_showing_status(chain([result], statuses), as_json=as_json)
        return
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show_status(result)
    exit_on(list(result.faults.items()))


def dismiss(context: typer.Context, datasets: Datasets = [], file: File = None) -> None:  # noqa: B006
    """Say that a dropped table, or undecodable messages, have been seen. With no names, all of them."""
    from lakehouse.status.collect import read_status
    from lakehouse.terminal import say
    from tasks.onboarding import dismissals

    project = project_of(context, file)
    chosen, shown = project.datasets(datasets), read_status(project)
    unsettled = {each.table for each in shown.problems if each.kind in ("dropped", "rejected")}
    rejected = {each.table: each.rejected for each in shown.datasets}
    dismissed = [
        each.name
        for onboarding, each in chosen
        if each.target in unsettled and dismissals.dismiss(onboarding.zone(), each, rejected[each.target])
    ]
    say(f"Dismissed {', '.join(dismissed)}." if dismissed else "There was no dropped table or new reject to dismiss.")


def teardown(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Onboardings, also ones that were removed.", show_default="all in the project file"),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    url: Annotated[
        str | None, typer.Option(help="A removed onboarding's database, if no connection leads there.")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Only stop reporting a removed onboarding.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also one that another project file last ran.")] = False,
    file: File = None,
) -> None:
    """Remove our replication slots and publications from the sources. The lake stays."""
    from lakehouse.cli import teardown as tearing_down

    if url and forget:
        raise LakehouseError("--url and --forget cannot be combined.", "Give one of them.")
    project = any_project(context, file)
    chosen = tearing_down.choose(project, names or [])
    removed = tearing_down.only_removed(chosen, "--forget" if forget else "--url") if url or forget else []
    if not force:
        tearing_down.require_own(project, chosen)
    risk = (
        "Any slot will stay, unwatched. Forget"
        if forget
        else "Changes from now on will be missing from the history. Tear down"
    )
    if not yes:
        typer.confirm(f"{risk} {', '.join(chosen)}?", abort=True)
    if forget:
        tearing_down.forget(removed)
    else:
        exit_on(tearing_down.tear_down(project, chosen, url))
