"""What the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.errors import LakehouseError, Problem

if TYPE_CHECKING:
    from lakehouse.project import Project

File = Annotated[Path | None, typer.Option("--project", "-p", help="The project file.", show_default="lakehouse.yaml")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def project_of(context: typer.Context, file: Path | None, *, needs_onboardings: bool = True) -> "Project":
    from lakehouse.logs import configure_logs
    from lakehouse.project import load_project

    configure_logs()
    project = load_project(file or context.obj)
    if not project.onboardings and (needs_onboardings or not project.pipes):
        remedy = "Its pipes are run by lakehouse pipe run NAME." if project.pipes else "Add one with lakehouse init."
        raise LakehouseError(f"{file or context.obj} has no onboardings.", remedy)
    return project


def exit_on(problems: list[tuple[str, Problem]]) -> None:
    from lakehouse.display import complain

    for subject, problem in problems:
        complain(problem, subject)
    if problems:
        raise typer.Exit(1)
