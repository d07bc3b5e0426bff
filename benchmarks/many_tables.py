"""A thousand small tables: their load, the idle daemon, a batch of one, and the commands."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import psycopg

from benchmarks import oracle
from benchmarks.daemon import running
from benchmarks.report import Table, verdict
from benchmarks.rig import Bench, Lake, require
from benchmarks.usage import Usage, measure, memory_of

_ROWS_PER_TABLE, _ROWS_IN_EACH = 2000, 100
_SETTLING, _WATCHED, _BATCHES = 5, 30, 5
_RELEASE, _RELEASE_COMMIT = "0.1.0", "ed08f3a"


def many_tables(bench: Bench) -> Table:
    count, notes = max(2, bench.rows // _ROWS_PER_TABLE), {}
    with replace(bench, repeats=1).postgres() as server, psycopg.connect(server.url(), autocommit=True) as connection:
        for n in range(count):
            rows = f"SELECT n, md5(n::text), n / 7.0, now() FROM generate_series(1, {_ROWS_IN_EACH}) n"
            columns = "id int PRIMARY KEY, note text, amount numeric(12,2), at timestamptz"
            connection.execute(f"CREATE TABLE t{n}({columns}); INSERT INTO t{n} {rows}".encode())
        released = _load_by_release(bench, server.url(), connection)
        lakes = {"one": bench.lake_for(server.url(), include=["public.t0"]), "all": bench.lake_for(server.url())}
        load, _ = lakes["all"].run_once(), lakes["one"].run_once()
        notes["load"] = f"{_usage(load)}; {count:,} tables"
        notes[f"load by {_RELEASE}"] = _usage(released) if released else "skipped: this checkout lacks its commit"
        if released:
            ratio = load.seconds / released.seconds
            notes["load, as a ratio"] = f"{ratio:7.2f}     target: a third, {verdict(ratio <= 1 / 3)}"
        notes["--help"] = _command(lakes["one"], "--help")
        for label, lake in lakes.items():
            notes[f"status, stopped, {label}"] = _command(lake, "status")
            notes |= {f"{figure}, {label}": text for figure, text in _while_running(lake, connection).items()}
    tables = [f"bench_public.t{n}" for n in range(count)]
    require("Rows are missing", lakes["all"].read(partial(oracle.rows_of_all, tables)), count * _ROWS_IN_EACH)
    return Table((), (), notes | {"checked": "every table has all its rows"})


def _load_by_release(bench: Bench, url: str, connection: psycopg.Connection[Any]) -> Usage | None:
    """With the released source from git's history, and today's libraries."""
    command = ["git", "archive", _RELEASE_COMMIT, "connectors", "lakehouse", "tasks"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=False)
    if archive.returncode:
        return None
    source = bench.empty().folder
    subprocess.run(["tar", "x"], cwd=source, input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
    run_once = ["env", f"PYTHONPATH={source}", sys.executable, "-m", "lakehouse", "run", "--once"]
    usage = measure(run_once, bench.lake_for(url).folder)
    # The next load must publish its tables too.
    connection.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    for (name,) in connection.execute("SELECT quote_ident(pubname) FROM pg_publication").fetchall():
        connection.execute(f"DROP PUBLICATION {name}".encode())
    return usage


def _usage(used: Usage) -> str:
    return f"{used.seconds:7.1f} s   CPU {used.cpu_seconds:.1f} s; {used.peak_bytes / 1e9:.2f} GB"


def _while_running(lake: Lake, connection: psycopg.Connection[Any]) -> dict[str, str]:
    def batches() -> None:
        for _ in range(_BATCHES):
            connection.execute("UPDATE t0 SET amount = amount + 1")
            daemon.await_rows(_ROWS_IN_EACH)

    # The other lake's batches changed this one's source too.
    lake.run_once()
    with running(lake) as daemon:
        process = psutil.Process(daemon.pid)
        _await_rest(process)
        while not daemon.stored.empty():
            daemon.stored.get()
        idle = _cpu_seconds(process, partial(time.sleep, _WATCHED)) / _WATCHED
        began = time.perf_counter()
        each = (_cpu_seconds(process, batches) - idle * (time.perf_counter() - began)) / _BATCHES
        return {
            "idle": f"{idle:7.1%} of a core; target: 2%, {verdict(idle < 0.02)}; "
            f"{memory_of([process])[0] / 1e9:.2f} GB",
            "a batch": f"{1000 * each:7.0f} ms of CPU, for a change to one table",
            "status": _command(lake, "status"),
        }


def _command(lake: Lake, argument: str) -> str:
    seconds = median(lake.command(argument).seconds for _ in range(5))
    return f"{seconds:7.2f} s   target: 0.5 s, {verdict(seconds < 0.5)}"


def _cpu_seconds(process: psutil.Process, work: Callable[[], object]) -> float:
    before = sum(process.cpu_times()[:2])
    work()
    return float(sum(process.cpu_times()[:2]) - before)


def _await_rest(process: psutil.Process) -> None:
    """At its start, it opens every table."""
    time.sleep(_SETTLING)
    while _cpu_seconds(process, partial(time.sleep, 2)) > 0.5:
        pass
