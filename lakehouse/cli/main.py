"""The command line. Each command imports what it needs, so that quick ones start quickly."""

import atexit
import gc
import itertools
import json
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from connectors.errors import LakehouseError, Problem, explain
from connectors.sql.dialects import Dialect
from lakehouse.cli.encoding import use_any_text
from lakehouse.cli.health import dismiss, status, teardown
from lakehouse.cli.options import Datasets, File, Json, any_project, exit_on, project_of
from lakehouse.cli.pipes import catalog, pipe_app, rehydrate

DEFAULT_FILE = Path("lakehouse.yaml")
DEMO_FOLDER = Path("lakehouse-demo")

app = typer.Typer(
    help="Keep Apache Iceberg tables in step with your databases, with history.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.callback()
def _options(context: typer.Context, file: File = None) -> None:
    context.obj = file or DEFAULT_FILE


@app.command()
def init(
    context: typer.Context,
    url: Annotated[str | None, typer.Argument(help="The source.", show_default=False)] = None,
    file: File = None,
) -> None:
    """Write a commented project file for a source. With no URL, be guided through it."""
    if url is None:
        from lakehouse.cli.interview import interview

        interview(file or context.obj)
        return
    from lakehouse.config.starter import starter_for
    from lakehouse.terminal import say

    path, starter = file or context.obj, starter_for(url)
    try:
        with path.open("x", encoding="utf-8") as output:
            output.write(starter.text)
    except OSError as error:
        raise LakehouseError(f"{path} was not written: {error.strerror}.", "Name another file with -p.") from None
    say(f"Wrote {path}.")
    for variable in starter.variables:
        say(f"The password is not in it. Set it with: export {variable}='...'")
    say("Next: lakehouse preview, then lakehouse run.")


@app.command()
def preview(context: typer.Context, as_json: Json = False, file: File = None) -> None:
    """Show the datasets selected, the method for each and why, and the tasks. Changes nothing."""
    from lakehouse.config.preview import preview_of
    from lakehouse.terminal import show_preview

    result = preview_of(project_of(context, file))
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        show_preview(result)
    exit_on([("", problem) for problem in result.errors])


@app.command()
def prepare(
    context: typer.Context,
    replace_source: Annotated[
        bool, typer.Option("--replace-source", help="Accept a different database, and reload from it.")
    ] = False,
    file: File = None,
) -> None:
    """Check the source and the lake, fix the selection, and create what is needed."""
    from lakehouse.terminal import say
    from tasks.prepare import prepare as preparing

    plans = [preparing.plan(each, replace_source=replace_source) for each in project_of(context, file).onboardings]
    preparing.prepare(plans)
    for plan in plans:
        by_log, total = len(plan.selection.served_by("cdc")), len(plan.selection.datasets)
        say(f"{plan.onboarding.name} is prepared: {by_log} by CDC, {total - by_log} by reload and compare.")


@app.command()
def run(
    context: typer.Context,
    tasks: Annotated[list[str] | None, typer.Argument(help="Tasks, onboardings or pipes.", show_default="all")] = None,
    once: Annotated[bool, typer.Option("--once", help="Catch up with the source as of now, and exit.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For the dashboard, or off.", show_default="127.0.0.1:8470")
    ] = None,
    file: File = None,
) -> None:
    """Follow the sources until stopped, run scheduled pipes, and serve the dashboard. Prepares first if that is due."""
    from lakehouse.cli.foreground import run_tasks, serve
    from lakehouse.logs import configure_logs
    from tasks.runtime.control import Goal

    if once:
        project = project_of(context, file)
        exit_on(run_tasks(project, project.tasks(tasks or []), Goal.ONCE))
    else:
        configure_logs()
        exit_on(serve(file or context.obj, tasks or [], listen))


app.command()(status)


@app.command()
def verify(
    context: typer.Context,
    datasets: Datasets = [],  # noqa: B006
    repair: Annotated[bool, typer.Option("--repair", help="Reload the datasets that differ.")] = False,
    wait: Annotated[float, typer.Option(help="Seconds that running tasks are given to catch up.")] = 120,
    as_json: Json = False,
    file: File = None,
) -> None:
    """Compare the lake with the source. Exits with 1 on a difference, or if nothing was proved."""
    from lakehouse.cli.verify import verify_datasets
    from tasks.verify.findings import proves_equal

    findings = verify_datasets(project_of(context, file), datasets, wait, repair=repair, quiet=as_json)
    if as_json:
        print(json.dumps([finding.model_dump(mode="json") for finding in findings], indent=2))
    if not proves_equal(findings, were_named=bool(datasets)):
        raise typer.Exit(1)


@app.command()
def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(help="A SELECT, in DuckDB's dialect.")],
    format_: Annotated[Format, typer.Option("--format", "-f")] = Format.TABLE,
    as_of: Annotated[
        str | None, typer.Option(metavar="TIME", help="See the source as it was, such as at '2026-06-01 12:00Z'.")
    ] = None,
    file: File = None,
) -> None:
    """Run SQL over the lake's tables and history views."""
    import duckdb

    from lakehouse.cli import query_output
    from lakehouse.query.engine import connect, query_error

    try:
        with connect(project_of(context, file, needs_onboardings=False), sql, as_of) as connection:
            query_output.print_result(connection, sql, format_)
    except duckdb.Error as error:
        raise query_error(error) from None


@app.command()
def views(context: typer.Context, dialect: Dialect = Dialect.DUCKDB, file: File = None) -> None:
    """Print the SQL that creates the history views in another engine."""
    from lakehouse.query.engine import history_views

    statements = list(history_views(project_of(context, file), dialect))
    if not statements:
        raise LakehouseError("The lake has no changes tables yet.", "Run lakehouse run first, with history on.")
    print("\n\n".join(statements))


@app.command()
def mirror(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(help="Mirrors or onboardings.", show_default="all")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the SQL, with the one-time setup.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Create every table and view again.")] = False,
    file: File = None,
) -> None:
    """Bring Snowflake's tables and views level with the lake, once. lakehouse run keeps them so."""
    from lakehouse.cli import mirror as mirroring
    from lakehouse.terminal import say

    if dry_run and rebuild:
        raise LakehouseError("--dry-run and --rebuild cannot be combined.", "Give one of them.")
    project = project_of(context, file)
    tasks = mirroring.mirror_tasks(project, names or [])
    if dry_run:
        exit_on(mirroring.print_scripts(tasks))
        return
    if rebuild:
        mirroring.start_afresh(tasks)
    exit_on(mirroring.make_pass(project, tasks))
    say(f"Mirrored: {', '.join(task.name for task in tasks)}.")


@app.command()
def reload(context: typer.Context, datasets: Datasets, file: File = None) -> None:
    """Read datasets again and store the differences, keeping their history."""
    from lakehouse.cli.foreground import reload_datasets
    from lakehouse.terminal import say

    project = project_of(context, file)
    chosen = project.datasets(datasets)
    exit_on(reload_datasets(project, chosen, "lakehouse reload"))
    say(f"Reloaded {', '.join(selected.name for _, selected in chosen)}.")


@app.command()
def resume(context: typer.Context, datasets: Datasets = [], file: File = None) -> None:  # noqa: B006
    """Let datasets that wait for a person go on. With no names, all of them."""
    from lakehouse.terminal import say
    from tasks.onboarding.resume import resume as resume_dataset

    resumed = [
        each.name
        for onboarding, each in project_of(context, file).datasets(datasets)
        if resume_dataset(onboarding, each, {})
    ]
    say(f"Resumed {', '.join(resumed)}." if resumed else "Nothing was waiting.")


app.command()(dismiss)


@app.command()
def forget(
    context: typer.Context,
    dataset: Annotated[str, typer.Argument(help="As schema.table, or by the table's name in the lake.")],
    key: Annotated[list[str], typer.Argument(help="A value for each column of the key, or the row's hdr__key.")],
    same: Annotated[list[str] | None, typer.Option(help="TABLE:KEY that it asked about, and is this row.")] = None,
    other: Annotated[list[str] | None, typer.Option(help="TABLE:KEY that it asked about, and is another.")] = None,
    rerun: Annotated[list[str] | None, typer.Option(help="A pipe to run again, erasing what it wrote before.")] = None,
    leave: Annotated[list[str] | None, typer.Option(help="A pipe whose outputs are to stay as they are.")] = None,
    file: File = None,
) -> None:
    """Erase every version of a row that the source has deleted, under every key and table name that it has had."""
    from lakehouse.cli.forget import forget_row
    from lakehouse.terminal import say

    project = any_project(context, file)
    count = forget_row(project, dataset, key, same or (), other or (), rerun=rerun or (), leave=leave or ())
    left = f" What {', '.join(leave)} wrote was left as it is." if leave else ""
    say(f"Erased the row, and {count:,} entries of its history.{left}")


@app.command()
def decrypt(
    context: typer.Context,
    values: Annotated[list[str] | None, typer.Argument(show_default="each line of standard input")] = None,
    file: File = None,
) -> None:
    """Print what encrypted values hide. It needs their key."""
    from lakehouse.query.decrypt import decrypted_lines

    sys.stdout.writelines(
        decrypted_lines(values or sys.stdin, project_of(context, file, needs_onboardings=False).keyring)
    )


@app.command()
def upkeep(
    context: typer.Context,
    datasets: Datasets = [],  # noqa: B006
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")] = False,
    file: File = None,
) -> None:
    """Compact the tables, expire snapshots, and delete files that nothing needs."""
    from lakehouse.terminal import say
    from tasks.maintenance.idle_tables import mend_idle_tables
    from tasks.maintenance.manual import keep_up

    problems, done = [], False
    project = project_of(context, file, needs_onboardings=False)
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


app.add_typer(pipe_app, name="pipe")
app.command()(catalog)
app.command()(rehydrate)
app.command()(teardown)


@app.command()
def schema() -> None:
    """Print the project file's JSON Schema, for editors."""
    from lakehouse.config.json_schema import schema_text

    print(schema_text(), end="")


@app.command()
def demo(
    keep_running: Annotated[bool, typer.Option("--keep-running", help="Go on until Ctrl-C.")] = False,
    folder: Annotated[Path, typer.Option(help="Where to leave the project file and the lake.")] = DEMO_FOLDER,
) -> None:
    """Show the whole thing on a throwaway PostgreSQL with a generated shop."""
    from lakehouse.demo.tour import run_demo

    run_demo(folder, keep_running=keep_running)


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
        from lakehouse.terminal import complain

        complain(explain(error))
        sys.exit(1)
