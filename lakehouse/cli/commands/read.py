"""Reading the lake."""

import json
import sys
from typing import Annotated, Literal

import typer

from connectors.errors import LakehouseError
from connectors.sql.dialects import Dialect
from lakehouse.cli.imports import long_lived, without_pandas
from lakehouse.cli.options import DEFAULT_FILE, File, project_of

_Format = Literal["table", "csv", "json"]
_Dialect = Annotated[Dialect, typer.Option(metavar="ENGINE", help=f"One of {', '.join(Dialect)}.")]


def query(
    sql: Annotated[str, typer.Argument(help="A SELECT, in DuckDB's dialect.")],
    format_: Annotated[_Format, typer.Option("--format", "-f", metavar="FORMAT", help="table, csv or json.")] = "table",
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="See the source as it was, such as at '2026-06-01 12:00Z'.")
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Read each table's latest commit, even if the others lack it.")
    ] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """Run SQL over the lake's tables and history views."""
    if latest and as_of:
        raise LakehouseError("--latest and --as-of each say when to read.", "Give only one of them.")
    with without_pandas():
        with long_lived():
            from lakehouse.cli.display.query import print_result
            from lakehouse.query.engine import connect
            from lakehouse.terminal.output import error_console, plain

        with connect(project_of(file, needs_onboardings=False), sql, as_of, is_latest=latest) as (connection, read):
            print_result(connection, sql, format_)
    for note in read.notes:
        error_console.print(plain(note, "yellow"))


def views(dialect: _Dialect = Dialect.DUCKDB, file: File = DEFAULT_FILE) -> None:
    """Print the SQL that creates the history views in another engine."""
    from lakehouse.query.engine import history_views

    statements = list(history_views(project_of(file), dialect))
    if not statements:
        raise LakehouseError("The lake has no changes tables yet.", "Run lakehouse run first, with history on.")
    print("\n\n".join(statements))


def catalog(
    words: Annotated[list[str] | None, typer.Argument(help="Parts of a name, a description or a tag.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Only those that have it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each one's columns.")] = False,
    file: File = DEFAULT_FILE,
) -> None:
    """List and search the lake's tables and the pipes' exports."""
    from lakehouse.cli.display.pipes import show_resources
    from lakehouse.pipes.catalog import search_catalog

    found = search_catalog(project_of(file, needs_onboardings=False), words or [], tags or [])
    if as_json:
        print(json.dumps([each.model_dump(mode="json", exclude={"format", "target"}) for each in found], indent=2))
    else:
        show_resources(found)


def decrypt(
    values: Annotated[list[str] | None, typer.Argument(help="By default, each line of standard input.")] = None,
    file: File = DEFAULT_FILE,
) -> None:
    """Print what encrypted values hide. It needs their key."""
    from lakehouse.query.decrypt import decrypted_lines

    sys.stdout.writelines(decrypted_lines(values or sys.stdin, project_of(file, needs_onboardings=False).keyring))
