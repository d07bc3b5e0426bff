"""Which tables a real Django project's migrations make lakehouse read again, beside those that PostgreSQL rewrote."""

import logging
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from benchmarks.oracle import rows_of_all
from benchmarks.peers.environments import peer
from benchmarks.report import Table, verdict
from benchmarks.rig import Bench, require

_FULL_SIZE, _MOST_AT_ONCE = 2_000_000, 20
_TABLES = """SELECT oid, relname, relfilenode FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'"""
_REQUIRED = """SELECT attname, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped AND attnotnull AND attidentity = '' AND NOT atthasdef"""
_VALUES = {"timestamptz": "now()", "date": "now()", "jsonb": "'{}'", "text": "'{}'", "uuid": "gen_random_uuid()"}
_FILLED_BY_DJANGO = {"django_content_type", "auth_permission", "wagtailcore_page", "wagtailcore_collection"}

_Connection = psycopg.Connection[tuple[Any, ...]]


class _Outcome(NamedTuple):
    migrations: int
    rewrites: int
    reads: int
    needless: list[str]
    """The reads of tables that were not rewritten, each with its migration and its reason."""


def migrations(bench: Bench) -> Table:
    at_once = min(max(_FULL_SIZE // bench.rows, 1), _MOST_AT_ONCE)
    with bench.postgres() as server, psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("CREATE TABLE seed(id int PRIMARY KEY)")
        lake = bench.lake_for(server.url(), new_tables="add")
        outcome = lake.read(partial(_follow, peer("django_migrations", server.url()), server.url(), at_once))
        counts = {name: _count(connection, name) for _, name, _ in connection.execute(_TABLES).fetchall()}
        found = lake.read(partial(rows_of_all, [f"bench_public.{name}" for name in counts]))
        require("The lake has another number of rows than the source", found, sum(counts.values()))
        lake.command("verify", *(f"public.{name}" for name in counts))
    notes = {
        "migrations": f"{outcome.migrations:4}   {at_once} before each sync",
        "tables": f"{len(counts):4}   {sum(map(bool, counts.values()))} of them with rows",
        "rewritten": f"{outcome.rewrites:4}",
        "read again": f"{outcome.reads:4}",
        "of those, not rewritten": f"{len(outcome.needless):4}   target: none, {verdict(not outcome.needless)}",
        **{f"  {number}": text for number, text in enumerate(outcome.needless, 1)},
        "checked": "verify finds every table equal to the source, and PyIceberg as many rows",
    }
    return Table((), (), notes)


def _follow(command: list[str], url: str, at_once: int, lake: Path) -> _Outcome:
    """Each sync is `run --once` within this process, since starting hundreds would take most of the time."""
    from connectors.logs import configure_logs
    from lakehouse.config.project import load_project
    from lakehouse.daemon.foreground import run_tasks
    from tasks.runtime.control import Goal

    configure_logs(logging.WARNING)
    project = load_project(lake.parent / "lakehouse.yaml")
    log = project.onboardings[0].zone().log("cdc")

    def sync() -> list[tuple[str | None, str]]:
        """The datasets that it read again, each with the event that says why."""
        last = log.state.number
        problems = [f"{name}: {each}" for name, each in run_tasks(project, project.tasks([]), Goal.ONCE)]
        require("A sync met a problem", problems, [])
        records = filter(None, map(log.find, range(last + 1, log.refresh().number + 1)))
        events = [(event.dataset, event.text) for record in records for event in record.events]
        return [(name, text) for name, text in events if text.startswith("Read") and "first load" not in text]

    count = rewrites = reads = 0
    needless: list[str] = []
    names: defaultdict[int, set[str]] = defaultdict(set)
    with psycopg.connect(url, autocommit=True) as connection:
        sync()
        files: dict[int, int] = {}
        for applied in _migrated(command, connection, at_once):
            earlier, files = files, {}
            for oid, name, file in connection.execute(_TABLES).fetchall():
                files[oid] = file
                names[oid].add(f"public.{name}")
            rewritten = [oid for oid, file in files.items() if earlier.get(oid, file) != file]
            again = sync()
            excused = {name for oid in rewritten for name in names[oid]}
            needless += [f"{applied[-1]}: {name}: {text}" for name, text in again if name not in excused]
            count, rewrites, reads = count + len(applied), rewrites + len(rewritten), reads + len(again)
    return _Outcome(count, rewrites, reads, needless)


def _migrated(command: list[str], connection: _Connection, at_once: int) -> Iterator[list[str]]:
    """Apply the migrations, and give the names of each `at_once` of them. Empty tables are given a row in between."""
    filled: set[int] = set()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as django:

        def step() -> str:
            assert django.stdin
            assert django.stdout
            with suppress(BrokenPipeError):
                django.stdin.write(b"\n")
            return django.stdout.readline().decode().strip()

        applied: list[str] = []
        while answer := step():
            if answer.startswith("failed"):
                # A data migration has met one of the made-up rows.
                _empty(connection, filled)
                answer = step()
            require("A migration failed", None if answer.startswith("applied") else answer, None)
            applied.append(answer.removeprefix("applied "))
            if len(applied) == at_once:
                filled.update(_fill(connection))
                yield applied
                applied = []
    require("Django failed", django.returncode, 0)
    if applied:
        yield applied


def _fill(connection: _Connection) -> Iterator[int]:
    """Give each empty table a row, if its constraints let it. Gives the oids of those."""
    for oid, name, _ in connection.execute(_TABLES).fetchall():
        if name not in _FILLED_BY_DJANGO and not _count(connection, name):
            required = connection.execute(_REQUIRED, [oid]).fetchall()
            row = {f'"{column}"': _VALUES.get(type_, "'1'") for column, type_ in required}
            with suppress(psycopg.Error):
                connection.execute(f'INSERT INTO "{name}"({", ".join(row)}) VALUES ({", ".join(row.values())})')
                yield oid


def _empty(connection: _Connection, oids: set[int]) -> None:
    with connection.transaction():
        # So that foreign keys are not checked.
        connection.execute("SET LOCAL session_replication_role = replica")
        for oid, name, _ in connection.execute(_TABLES).fetchall():
            if oid in oids:
                connection.execute(f'DELETE FROM "{name}"')


def _count(connection: _Connection, table: str) -> int:
    [(count,)] = connection.execute(f'SELECT count(*) FROM "{table}"').fetchall()
    return int(count)
