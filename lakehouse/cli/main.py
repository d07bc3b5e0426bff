"""The `lakehouse` program: its commands, in the order and the panels that `--help` shows."""

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperOption

from connectors.errors import explain
from lakehouse.cli.commands import maintain, pipes, read, run, setup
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

# Help shows an option's `metavar`, such as FILE, and no Python type, such as `<bool>`. Typer has no setting for it.
TyperOption.display_type_rich = lambda self, ctx: self.metavar  # type: ignore[method-assign]
TyperArgument.display_type_rich = lambda self, ctx: None  # type: ignore[method-assign]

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
        print(f"lakehouse {metadata.version('lakehouse')}")
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version)]


@app.callback()
def _global_options(file: File = DEFAULT_FILE, version: _Version = False) -> None:
    """Their callbacks do the work."""


def _use_any_text() -> None:
    """Let any text be typed and printed, whatever the locale. Call it first: it may start the process again."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Python fixes the encoding of arguments and file names as it starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe must get every character. A terminal shows escapes for those that it lacks.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _use_any_text()
    # Importing makes millions of objects that all stay, and NumPy's BLAS would start threads that we never use.
    gc.set_threshold(50_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = 1
    # It is registered first, so it runs after the libraries' own handlers.
    atexit.register(lambda: _leave(status))
    try:
        app(prog_name="lakehouse")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        complain(explain(error))
        sys.exit(1)


def _leave(status: int) -> None:
    gc.freeze()
    # A thread that we gave up waiting for, as when Snowflake hangs, can crash an interpreter that is being torn down.
    if threading.active_count() > 1:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
