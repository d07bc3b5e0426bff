"""The options that many commands have, and how a command begins and ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.errors import LakehouseError, Problem
from lakehouse.terminal.output import complain

if TYPE_CHECKING:
    from lakehouse.config.project import Project

DEFAULT_FILE = Path("lakehouse.yaml")


def _nearest_file(context: typer.Context, file: Path) -> Path:
    """-p may come before a command's name or after it. A command's context inherits `obj` from its parent's."""
    source = context.get_parameter_source("file")
    if context.obj is None or (source and source.name == "COMMANDLINE"):
        context.obj = file
    return Path(context.obj)


File = Annotated[
    Path, typer.Option("--project", "-p", metavar="FILE", help="The project file.", callback=_nearest_file)
]
Datasets = Annotated[list[str], typer.Argument(help="As schema.table, or by the table's name in the lake.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def any_project(file: Path) -> "Project":
    """Even one with nothing in it."""
    from connectors.logs import configure_logs
    from lakehouse.config.project import load_project

    configure_logs()
    return load_project(file)


def project_of(file: Path, *, needs_onboardings: bool = True) -> "Project":
    project = any_project(file)
    if not project.onboardings and (needs_onboardings or not project.pipes):
        remedy = "Its pipes are run by lakehouse pipe run NAME." if project.pipes else "Add one with lakehouse init."
        raise LakehouseError(f"{file} has no onboardings.", remedy)
    return project


def exit_on(problems: Sequence[tuple[str, Problem]]) -> None:
    """Print each problem after its subject, and exit with 1 if there is any."""
    for subject, problem in problems:
        complain(problem, subject)
    if problems:
        raise typer.Exit(1)
