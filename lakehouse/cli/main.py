"""The `lakehouse` program: its commands, in the order and the panels that `--help` shows."""

import atexit
import gc
import os
import sys
from typing import Annotated, Any

import typer

from connectors.errors import explain
from lakehouse.cli.commands import maintain, pipes, read, run, setup
from lakehouse.cli.encoding import use_any_text
from lakehouse.cli.help import hide_types
from lakehouse.cli.options import DEFAULT_FILE, File
from lakehouse.terminal.output import complain

_PANELS: dict[str, list[Any]] = {
    "Set up": [setup.demo, setup.init, setup.preview, setup.prepare, setup.schema],
    "Run": [run.run, run.status, run.verify, run.mirror],
    "Read": [read.query, read.views, read.catalog, read.decrypt],
    "Maintain": [
        maintain.reload,
        maintain.resume,
        maintain.dismiss,
        maintain.upkeep,
        maintain.forget,
        maintain.teardown,
    ],
    "Pipes": [pipes.rehydrate],
}

hide_types()
app = typer.Typer(
    help="Keep Apache Iceberg tables in step with your databases, with history.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)

_pipe = typer.Typer(help="Run, preview and render pipes.", no_args_is_help=True)
for command in (pipes.run, pipes.preview, pipes.render, pipes.runs):
    _pipe.command()(command)
app.add_typer(_pipe, name="pipe", rich_help_panel="Pipes")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"lakehouse {version('lakehouse')}")
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version)]


@app.callback()
def _global_options(file: File = DEFAULT_FILE, version: _Version = False) -> None:
    """Their callbacks do the work."""


def main() -> None:
    use_any_text()
    # Importing makes millions of objects that all stay, and NumPy's BLAS would start threads that we never use.
    gc.set_threshold(50_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)
    try:
        app(prog_name="lakehouse")
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        complain(explain(error))
        sys.exit(1)
