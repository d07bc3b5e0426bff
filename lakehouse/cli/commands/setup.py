"""Writing a project file, and preparing its sources and its lake."""

from pathlib import Path
from typing import Annotated

import typer

from connectors.errors import LakehouseError
from lakehouse.cli.options import DEFAULT_FILE, File, Json, exit_on, project_of
from lakehouse.terminal.output import say

DEMO_FOLDER = Path("lakehouse-demo")


def init(
    url: Annotated[str | None, typer.Argument(help="The source's URL.")] = None, file: File = DEFAULT_FILE
) -> None:
    """Write a commented project file for a source. With no URL, be guided through it."""
    if url is None:
        from lakehouse.cli.interview import interview

        interview(file)
        return
    from lakehouse.config.starter import starter_for

    text, variables = starter_for(url)
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except OSError as error:
        raise LakehouseError(f"{file} was not written: {error.strerror}.", "Name another file with -p.") from None
    say(f"Wrote {file}.")
    for variable in variables:
        say(f"The password is not in it. Set it with: export {variable}='...'")
    say("Next: lakehouse preview, then lakehouse run.")


def preview(as_json: Json = False, file: File = DEFAULT_FILE) -> None:
    """Show the datasets selected, the method for each and why, and the tasks. Changes nothing."""
    from lakehouse.cli.display.preview import show_preview
    from lakehouse.config.preview import preview_of

    result = preview_of(project_of(file))
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show_preview(result)
    exit_on([("", problem) for problem in result.errors])


def prepare(
    replace_source: Annotated[
        bool, typer.Option("--replace-source", help="Accept a different database, and reload from it.")
    ] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Check the source and the lake, store the selection, and create what is needed."""
    from tasks.prepare import prepare as preparing

    plans = [preparing.plan(each, replace_source=replace_source) for each in project_of(file).onboardings]
    preparing.prepare(plans)
    for plan in plans:
        by_log, total = len(plan.selection.served_by("cdc")), len(plan.selection.datasets)
        say(f"{plan.onboarding.name} is prepared: {by_log} by CDC, {total - by_log} by reload and compare.")


def schema() -> None:
    """Print the project file's JSON Schema, for editors."""
    from lakehouse.config.json_schema import schema_text

    print(schema_text(), end="")


def demo(
    keep_running: Annotated[bool, typer.Option("--keep-running", help="Go on until Ctrl-C.")] = False,
    folder: Annotated[Path, typer.Option(metavar="PATH", help="Where to leave the project and lake.")] = DEMO_FOLDER,
) -> None:
    """Show the whole thing on a throwaway PostgreSQL with a generated shop."""
    from lakehouse.demo.tour import run_demo

    run_demo(folder, keep_running=keep_running)
