"""What the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.errors import LakehouseError, Problem

if TYPE_CHECKING:
    from lakehouse.config.project import Project

File = Annotated[Path | None, typer.Option("--project", "-p", help="The project file.", show_default="lakehouse.yaml")]
Datasets = Annotated[list[str], typer.Argument(help="As schema.table, or by the table's name in the lake.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def any_project(context: typer.Context, file: Path | None) -> "Project":
    """Even one with nothing in it."""
    from lakehouse.config.project import load_project
    from lakehouse.logs import configure_logs

    configure_logs()
    return load_project(file or context.obj)


def project_of(context: typer.Context, file: Path | None, *, needs_onboardings: bool = True) -> "Project":
    project = any_project(context, file)
    if not project.onboardings and (needs_onboardings or not project.pipes):
        remedy = "Its pipes are run by lakehouse pipe run NAME." if project.pipes else "Add one with lakehouse init."
        raise LakehouseError(f"{file or context.obj} has no onboardings.", remedy)
    return project


def exit_on(problems: list[tuple[str, Problem]]) -> None:
    from lakehouse.terminal import complain

    for subject, problem in problems:
        complain(problem, subject)
    if problems:
        raise typer.Exit(1)
