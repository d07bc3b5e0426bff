"""Repairing datasets, tidying the lake, erasing rows and removing onboardings."""

import itertools
from typing import Annotated

import typer

from connectors.errors import LakehouseError, Problem, explain
from lakehouse.cli.options import DEFAULT_FILE, Datasets, File, any_project, exit_on, project_of
from lakehouse.terminal.output import say


def reload(datasets: Datasets, file: File = DEFAULT_FILE) -> None:
    """Read datasets again and store the differences, keeping their history."""
    from lakehouse.operations.reload import reload_datasets

    project = project_of(file)
    chosen = project.datasets(datasets)
    exit_on(reload_datasets(project, chosen, "lakehouse reload"))
    say(f"Reloaded {', '.join(selected.source_name for _, selected in chosen)}.")


def resume(datasets: Datasets = [], file: File = DEFAULT_FILE) -> None:
    """Let datasets that wait for a person go on. With no names, all of them."""
    from tasks.onboarding import answers

    chosen = project_of(file).datasets(datasets)
    resumed = [each.source_name for onboarding, each in chosen if answers.resume(onboarding, each, {})]
    say(f"Resumed {', '.join(resumed)}." if resumed else "Nothing was waiting.")


def dismiss(datasets: Datasets = [], file: File = DEFAULT_FILE) -> None:
    """Say that a dropped table, or undecodable messages, have been seen. With no names, all of them."""
    from lakehouse.status.collect import read_status
    from tasks.onboarding import answers

    project = project_of(file)
    chosen, shown = project.datasets(datasets), read_status(project)
    unsettled = {each.table for each in shown.problems if each.kind in ("dropped", "rejected")}
    rejected = {each.table: each.rejected for each in shown.datasets}
    dismissed = [
        each.source_name
        for onboarding, each in chosen
        if each.target in unsettled and answers.dismiss(onboarding.zone(), each, rejected[each.target])
    ]
    say(f"Dismissed {', '.join(dismissed)}." if dismissed else "There was no dropped table or new reject to dismiss.")


def upkeep(
    datasets: Datasets = [],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Compact the tables, expire snapshots, and delete files that nothing needs."""
    from tasks.maintenance.manual import keep_up, mend_idle_tables

    problems, done = [], False
    project = project_of(file, needs_onboardings=False)
    idle = () if datasets else mend_idle_tables(project.lake, project.onboardings, dry_run=dry_run)
    for subject, outcome in itertools.chain(keep_up(project.datasets(datasets), dry_run=dry_run), idle):
        if isinstance(outcome, Problem):
            problems.append((subject, outcome))
        else:
            say(f"{subject}: {'would ' if dry_run else ''}{outcome}")
            done = True
    exit_on(problems)
    if not done:
        say("Nothing needs doing.")


def forget(
    dataset: Annotated[str, typer.Argument(help="As schema.table, or by the table's name in the lake.")],
    key: Annotated[list[str], typer.Argument(help="A value for each column of the key, or the row's hdr__key.")],
    same: Annotated[list[str], typer.Option(metavar="TABLE:KEY", help="A key it asked about, which is this row.")] = [],
    other: Annotated[list[str], typer.Option(metavar="TABLE:KEY", help="A key it asked about, which is another.")] = [],
    rerun: Annotated[list[str], typer.Option(metavar="PIPE", help="Run it again, erasing what it wrote before.")] = [],
    leave: Annotated[list[str], typer.Option(metavar="PIPE", help="Let its outputs stay as they are.")] = [],
    file: File = DEFAULT_FILE,
) -> None:
    """Erase every version of a row that the source has deleted, under every key and table name that it has had."""
    from lakehouse.operations.forget import forget_row

    count = forget_row(any_project(file), dataset, key, same, other, rerun=rerun, leave=leave)
    left = f" What {', '.join(leave)} wrote was left as it is." if leave else ""
    say(f"Erased the row, and {count:,} entries of its history.{left}")


def teardown(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Onboardings, also ones that were removed.", show_default="all in the project file"),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A removed onboarding's database, if no connection leads there."),
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Only stop reporting a removed onboarding.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also one that another project file last ran.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Remove our replication slots and publications from the sources. The lake stays."""
    from lakehouse.operations import teardown as tearing_down

    if url and forget:
        raise LakehouseError("--url and --forget cannot be combined.", "Give one of them.")
    project = any_project(file)
    chosen = tearing_down.choose(project, names or [])
    removed = tearing_down.only_removed(chosen, "--forget" if forget else "--url") if url or forget else []
    if not force:
        tearing_down.require_own(project, chosen)
    risk = "Any slot will stay, unwatched." if forget else "Changes from now on will be missing from the history."
    if not yes:
        typer.confirm(f"{risk} {'Forget' if forget else 'Tear down'} {', '.join(chosen)}?", abort=True)
    if forget:
        for each in removed:
            each.forget()
            say(f"{each.name}: forgotten. If its database lives on, drop the slot and the publication {each.slot}.")
        return
    failures = []
    for name, onboarding in chosen.items():
        try:
            dropped = tearing_down.tear_down(onboarding, {"url": url} if url else project.connections)
        except Exception as error:
            failures.append((name, explain(error)))
        else:
            say(f"{name}: removed {', '.join(dropped) or 'nothing, as nothing was there'}.")
    exit_on(failures)
