"""`lakehouse pipe ...`, `catalog` and `rehydrate`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.errors import LakehouseError, Problem, explain
from lakehouse.cli.options import File, Json, exit_on, project_of

if TYPE_CHECKING:
    from tasks.pipes.job import Sample

pipe_app = typer.Typer(help="Run, preview and render pipes.", no_args_is_help=True)

_Name = Annotated[str, typer.Argument(help="A pipe, or an instance of a template.")]
_Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A variable, or a template's parameter.")
]


@pipe_app.command()
def run(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(help="Pipes or instances. % is a wildcard.")],
    settings: _Settings = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Move or purge without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    file: File = None,
) -> None:
    """Run pipes, one after another. One's failure stops no other."""
    from lakehouse.cli.pipe_display import show_run, show_sample
    from lakehouse.pipes.instances import pipes_named, pipes_to_run
    from tasks.pipes.run import preview_pipe, run_pipe

    def confirm(plan: "Sample") -> bool:
        show_sample(plan)
        try:
            return yes or typer.confirm("They will be deleted at the source. Go on?")
        except typer.Abort:
            print("\nTo answer in advance, give --yes.", file=sys.stderr)
            return False

    project, is_ok = project_of(context, file, needs_onboardings=False), True
    for given in names:
        values = _parsed(settings)
        pipes = pipes_named(project, [given], values) if dry_run else pipes_to_run(project, given, values, "command")
        if not pipes:
            print(f"The for_each of {given} has no rows, so nothing runs.", file=sys.stderr)
        for name, pipe in pipes.items():
            try:
                if isinstance(pipe, Problem):
                    raise LakehouseError(pipe.cause, pipe.remedy)
                if dry_run:
                    show_sample(
                        preview_pipe(pipe, None, sys.maxsize if pipe.settings.scope == "files" else 10, hides=False)
                    )
                else:
                    show_run(result := run_pipe(pipe, "command", confirm))
                    is_ok &= result.state == "done"
            except LakehouseError as error:
                is_ok = _complain(error, name)
    if not is_ok:
        raise typer.Exit(1)


@pipe_app.command()
def preview(
    context: typer.Context,
    name: _Name,
    step: Annotated[
        str | None, typer.Option(help="A source, or a step's name or number.", show_default="the last")
    ] = None,
    rows: Annotated[int, typer.Option(min=1, max=1000, help="How many to show.")] = 10,
    read_all: Annotated[bool, typer.Option("--all", help="Read every row, to find one that a step fails on.")] = False,
    settings: _Settings = None,
    as_json: Json = False,
    file: File = None,
) -> None:
    """Show some of the rows that a step gives. It writes nothing."""
    from lakehouse.cli.pipe_display import show_sample
    from lakehouse.pipes.instances import pipes_named
    from lakehouse.terminal import say
    from tasks.pipes.run import preview_pipe

    pipes, is_ok = pipes_named(project_of(context, file, needs_onboardings=False), [name], _parsed(settings)), True
    for each, pipe in pipes.items():
        try:
            if isinstance(pipe, Problem):
                raise LakehouseError(pipe.cause, pipe.remedy)
            sample = preview_pipe(pipe, step, rows, hides=False, reads_all=read_all)
        except LakehouseError as error:
            is_ok = _complain(error, each)
            continue
        if as_json:
            print(json.dumps([dict(zip(sample.columns, row, strict=True)) for row in sample.rows], ensure_ascii=False))
        else:
            say(each, "bold") if len(pipes) > 1 else None
            show_sample(sample)
    if not is_ok:
        raise typer.Exit(1)


@pipe_app.command()
def render(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A pipe or an onboarding that has a template.")],
    settings: _Settings = None,
    file: File = None,
) -> None:
    """Print the project file with a template's instances written out. Saved beside it, that runs as it is."""
    from lakehouse.config.rendering import rendered

    project = project_of(context, file, needs_onboardings=False)
    text, faults = rendered(project, file or context.obj, name, _parsed(settings))
    print(text, end="")
    exit_on(list(faults.items()))


@pipe_app.command()
def runs(
    context: typer.Context,
    name: _Name,
    count: Annotated[int, typer.Option("--last", min=1, help="How many to show.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each file that was acted on.")] = False,
    file: File = None,
) -> None:
    """Show the audit record of a pipe's runs, newest first."""
    from lakehouse.cli.pipe_display import show_runs
    from lakehouse.pipes.instances import recent_runs
    from tasks.pipes.runs import RunLog

    project = project_of(context, file, needs_onboardings=False)
    if not (found := recent_runs(project, name, count) if name.replace("-", "_").isidentifier() else []):
        raise LakehouseError(f"No run of {name} is on record.", "lakehouse status lists the pipes.")
    if as_json:
        details = ({"details": RunLog(project.store(), each.pipe).details(each.number)} for each in found)
        print(json.dumps([each.model_dump(mode="json") | next(details) for each in found], indent=2))
    else:
        show_runs(found, name)


def catalog(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(help="Parts of a name, a description or a tag.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="Only those that have it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each one's columns.")] = False,
    file: File = None,
) -> None:
    """List and search the lake's tables and the pipes' exports."""
    from lakehouse.cli.pipe_display import show_resources
    from lakehouse.pipes.catalog import search_catalog

    found = search_catalog(project_of(context, file, needs_onboardings=False), words or [], tags or [])
    if as_json:
        print(json.dumps([each.model_dump(mode="json", exclude={"format", "target"}) for each in found], indent=2))
    else:
        show_resources(found)


def rehydrate(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The pipe that moved them, or one file or stub on this disk.")],
    paths: Annotated[list[str] | None, typer.Argument(help="Globs in the pipe's source.", show_default="all")] = None,
    settings: _Settings = None,
    file: File = None,
) -> None:
    """Bring moved files back to where their stubs are, checked by their checksums."""
    from lakehouse.pipes.instances import pipes_named
    from lakehouse.terminal import say
    from tasks.pipes.transfers.stubs import rehydrate_files, stub_at

    project = project_of(context, file, needs_onboardings=False)
    stub, path = None if name in project.pipes else stub_at(Path(name)), Path(name)
    outcomes = []
    for pipe in pipes_named(project, [stub.pipe if stub else name], _parsed(settings)).values():
        if isinstance(pipe, Problem):
            raise LakehouseError(pipe.cause, pipe.remedy)
        for place, problem in rehydrate_files(pipe, [str(path.absolute())] if stub else paths or ["**"]):
            outcomes.append((place, problem))
            say(f"Brought back {place}.") if problem is None else None
    if not outcomes:
        raise LakehouseError("No stub matches.", "Give a path from the source's folder. Stubs need stubs: true.")
    exit_on([(place, problem) for place, problem in outcomes if problem])


def _parsed(settings: list[str] | None) -> dict[str, str]:
    if any("=" not in each for each in settings or ()):
        raise LakehouseError("--set needs a name and a value.", "Write it as --set NAME=VALUE.")
    return dict(each.split("=", 1) for each in settings or ())


def _complain(error: Exception, subject: str) -> bool:
    from lakehouse.terminal import complain

    complain(explain(error), subject)
    return False
