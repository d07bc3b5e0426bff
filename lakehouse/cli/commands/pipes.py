"""Running pipes, looking into them, and bringing back the files that they moved."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from connectors.errors import LakehouseError, explain
from lakehouse.cli.display.pipes import show_run, show_runs, show_sample
from lakehouse.cli.options import DEFAULT_FILE, File, Json, exit_on, project_of
from lakehouse.terminal.output import complain, say

_Name = Annotated[str, typer.Argument(help="A pipe, or an instance of a template.")]
_Settings = Annotated[
    list[str], typer.Option("--set", metavar="NAME=VALUE", help="A variable, or a template's parameter.")
]


def run(
    names: Annotated[list[str], typer.Argument(help="Pipes or instances. % is a wildcard.")],
    settings: _Settings = [],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Move or purge without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Run pipes, one after another. One's failure stops no other."""
    from lakehouse.pipes.instances import made, pipes_named, pipes_to_run
    from tasks.pipes.job import Sample
    from tasks.pipes.run import preview_pipe, run_pipe

    def confirm(plan: Sample) -> bool:
        show_sample(plan)
        try:
            return yes or typer.confirm("They will be deleted at the source. Go on?")
        except typer.Abort:
            print("\nTo answer in advance, give --yes.", file=sys.stderr)
            return False

    project, is_ok = project_of(file, needs_onboardings=False), True
    for given in names:
        values = _parsed(settings)
        pipes = pipes_named(project, given, values) if dry_run else pipes_to_run(project, given, values, "command")
        if not pipes:
            print(f"The for_each of {given} has no rows, so nothing runs.", file=sys.stderr)
        for name, pipe in pipes.items():
            try:
                if dry_run:
                    limit = sys.maxsize if made(pipe).settings.scope == "files" else 10
                    show_sample(preview_pipe(made(pipe), None, limit, hides=False))
                else:
                    show_run(result := run_pipe(made(pipe), "command", confirm))
                    is_ok &= result.state == "done"
            except LakehouseError as error:
                complain(explain(error), name)
                is_ok = False
    if not is_ok:
        raise typer.Exit(1)


def preview(
    name: _Name,
    step: Annotated[
        str | None, typer.Option(metavar="NAME", help="A source, or a step's name or number.", show_default="the last")
    ] = None,
    rows: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many to show.")] = 10,
    read_all: Annotated[bool, typer.Option("--all", help="Read every row, to find one that a step fails on.")] = False,
    settings: _Settings = [],
    as_json: Json = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Show some of the rows that a step gives. It writes nothing."""
    from lakehouse.pipes.instances import made, pipes_named
    from tasks.pipes.run import preview_pipe

    pipes, is_ok = pipes_named(project_of(file, needs_onboardings=False), name, _parsed(settings)), True
    for each, pipe in pipes.items():
        try:
            sample = preview_pipe(made(pipe), step, rows, hides=False, reads_all=read_all)
        except LakehouseError as error:
            complain(explain(error), each)
            is_ok = False
            continue
        if as_json:
            print(json.dumps([dict(zip(sample.columns, row, strict=True)) for row in sample.rows], ensure_ascii=False))
        else:
            if len(pipes) > 1:
                say(each, "bold")
            show_sample(sample)
    if not is_ok:
        raise typer.Exit(1)


def render(
    name: Annotated[str, typer.Argument(help="A pipe or an onboarding that has a template.")],
    settings: _Settings = [],
    file: File = DEFAULT_FILE,
) -> None:
    """Print the project file with a template's instances written out. Saved beside it, that runs as it is."""
    from lakehouse.config.rendering import rendered

    project = project_of(file, needs_onboardings=False)
    text, faults = rendered(project, file, name, _parsed(settings))
    print(text, end="")
    exit_on(list(faults.items()))


def runs(
    name: _Name,
    count: Annotated[int, typer.Option("--last", metavar="N", min=1, help="How many to show.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each file that was acted on.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Show the audit record of a pipe's runs, newest first."""
    from lakehouse.pipes.instances import recent_runs
    from tasks.pipes.runs import RunLog

    project = project_of(file, needs_onboardings=False)
    if not (found := recent_runs(project, name, count) if name.replace("-", "_").isidentifier() else []):
        raise LakehouseError(f"No run of {name} is on record.", "lakehouse status lists the pipes.")
    if as_json:
        details = ({"details": RunLog(project.store(), each.pipe).details(each.number)} for each in found)
        print(json.dumps([each.model_dump(mode="json") | next(details) for each in found], indent=2))
    else:
        show_runs(found, name)


def rehydrate(
    name: Annotated[str, typer.Argument(help="The pipe that moved them, or one file or stub on this disk.")],
    paths: Annotated[list[str] | None, typer.Argument(help="Globs in the pipe's source.", show_default="all")] = None,
    settings: _Settings = [],
    file: File = DEFAULT_FILE,
) -> None:
    """Bring moved files back to where their stubs are, checked by their checksums."""
    from lakehouse.pipes.instances import made, pipes_named
    from tasks.pipes.transfers.stubs import rehydrate_files, stub_at

    project = project_of(file, needs_onboardings=False)
    stub, path = None if name in project.pipes else stub_at(Path(name)), Path(name)
    outcomes = []
    for pipe in pipes_named(project, stub.pipe if stub else name, _parsed(settings)).values():
        for place, problem in rehydrate_files(made(pipe), [str(path.absolute())] if stub else paths or ["**"]):
            outcomes.append((place, problem))
            if problem is None:
                say(f"Brought back {place}.")
    if not outcomes:
        raise LakehouseError("No stub matches.", "Give a path from the source's folder. Stubs need stubs: true.")
    exit_on([(place, problem) for place, problem in outcomes if problem])


def _parsed(settings: list[str]) -> dict[str, str]:
    if any("=" not in each for each in settings):
        raise LakehouseError("--set needs a name and a value.", "Write it as --set NAME=VALUE.")
    return dict(each.split("=", 1) for each in settings)
