"""Many small tables that each change every few seconds, at default settings: what the daemon costs, and its lag."""

import json
import operator
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
import psycopg

from benchmarks import oracle
from benchmarks.daemon import Batch, Daemon, running
from benchmarks.report import Table, verdict
from benchmarks.rig import Bench, Lake, require
from benchmarks.usage import memory_of
from benchmarks.written_files import WrittenFiles
from connectors.errors import LakehouseError
from tasks.maintenance.policy import ROUTINE, SPARING

if TYPE_CHECKING:
    from benchmarks.s3_server import S3

_DEFAULT_ROWS, _ROWS_IN_EACH, _CHANGE_EVERY = 2_000_000, 100, 4.0
_COMPACTED_EVERY = SPARING.merge_tiny_at - 1
_AGEING = 2 * (ROUTINE.merge_at - 1)
"""So many quick commits end in a compaction, and leave a table with about as many snapshots as are kept."""
_MOST_AGED = 100
"""Tables. Ageing more would take longer than measuring them."""
_WARM_UP = 30.0
"""Seconds in which the commit budget spends what it starts with."""
_PATIENCE = 900


@dataclass(frozen=True)
class Case:
    tables: int
    """With the default --rows."""
    rounds: int
    """How many of each table's commits are measured."""
    most_lag: float
    most_cores: float
    most_files: int | None = None
    is_on_s3: bool = False


CASES = {
    "trickle": Case(100, 3, most_lag=75, most_cores=0.15, most_files=70_000),
    "trickle-s3": Case(100, 1, most_lag=75, most_cores=0.15, most_files=70_000, is_on_s3=True),
    "trickle-1000": Case(1000, 1, most_lag=300, most_cores=1),
}


class Meter(NamedTuple):
    """Running totals."""

    seconds: float
    cpu_seconds: float
    files: int
    writes: int
    reads: int


def trickle(case: Case, bench: Bench) -> Table:
    names = [f"t{n}" for n in range(max(2, case.tables * bench.rows // _DEFAULT_ROWS))]
    with ExitStack() as stack:
        server = stack.enter_context(bench.postgres())
        s3 = stack.enter_context(bench.s3()) if case.is_on_s3 else None
        connection = stack.enter_context(psycopg.connect(server.url(), autocommit=True))
        for name in names:
            rows = f"SELECT n, md5(n::text), n / 7.0, now() FROM generate_series(1, {_ROWS_IN_EACH}) n"
            columns = "id int PRIMARY KEY, note text, amount numeric(12,2), at timestamptz"
            connection.execute(f"CREATE TABLE {name}({columns}); INSERT INTO {name} {rows}".encode())
        lake = bench.lake_for(server.url(), s3=s3)
        lake.run_once()
        _stagger(lake, connection, names)
        # The catalog's own files, at the top, are not the lake's.
        files = stack.enter_context(closing(WrittenFiles(filter(Path.is_dir, (lake.folder / "lake").iterdir()))))
        with running(lake) as daemon, _changing(connection, names) as changed_at:
            began, ended, peak = _watch(daemon, names, case.rounds, files, s3)
        lag = worst_lag(daemon.batches, changed_at, began.seconds)
        lake.run_once()
        in_source = [connection.execute(f"SELECT * FROM {name} ORDER BY id".encode()).fetchall() for name in names]
        differing = lake.read(partial(_differing, dict(zip(names, in_source, strict=True))))
        require("The lake differs from the source", differing, [])
    return Table((), (), _figures(case, len(names), Meter._make(map(operator.sub, ended, began)), peak, lag))


def worst_lag(batches: Sequence[Batch], changed_at: dict[str, list[float]], since: float) -> float:
    """The longest that a change waited, among the batches from then on. Each change is one row of a batch."""
    stored, worst = Counter[str](), 0.0
    for batch in batches:
        table = batch.dataset.rpartition(".")[2]
        if batch.at >= since and batch.rows:
            worst = max(worst, batch.at - changed_at[table][stored[table]])
        stored[table] += batch.rows
    return worst


def _change(connection: psycopg.Connection[Any], table: str, turn: int) -> None:
    connection.execute(
        f"UPDATE {table} SET amount = amount + 1, at = now() WHERE id = {turn % _ROWS_IN_EACH + 1}".encode()
    )


def _stagger(lake: Lake, connection: psycopg.Connection[Any], names: Sequence[str]) -> None:
    """Commit to the tables unequally often, so that every later round has its share of compaction and expiry."""
    project = lake.folder / "lakehouse.yaml"
    defaults = project.read_text()
    hurried = json.loads(defaults)
    hurried["onboardings"]["bench"]["batch_interval"] = "200ms"
    ageing = [names[:_MOST_AGED]] * _AGEING
    uneven = [[n for at, n in enumerate(names) if at % _COMPACTED_EVERY >= turn] for turn in range(1, _COMPACTED_EVERY)]
    # At this pace upkeep would compact sooner than at the default one, and so undo the unevenness.
    for has_upkeep, rounds in ((True, ageing), (False, uneven)):
        hurried["lake"]["upkeep"] = has_upkeep
        project.write_text(json.dumps(hurried))
        with running(lake) as daemon:
            for turn, some in enumerate(rounds):
                for name in some:
                    _change(connection, name, -turn)
                for _ in some:
                    daemon.await_rows(1)
    project.write_text(defaults)


@contextmanager
def _changing(connection: psycopg.Connection[Any], names: Sequence[str]) -> Iterator[dict[str, list[float]]]:
    """Gives the times of each table's changes, which are spread evenly."""
    times: dict[str, list[float]] = {name: [] for name in names}
    stop, start = threading.Event(), time.perf_counter()

    def change() -> None:
        count = 0
        while not stop.wait(max(0, start + count * _CHANGE_EVERY / len(names) - time.perf_counter())):
            turn, at = divmod(count, len(names))
            times[names[at]].append(time.perf_counter())
            _change(connection, names[at], turn)
            count += 1

    writer = threading.Thread(target=change)
    writer.start()
    try:
        yield times
    finally:
        stop.set()
        writer.join()


def _watch(
    daemon: Daemon, names: Sequence[str], rounds: int, files: WrittenFiles, s3: "S3 | None"
) -> tuple[Meter, Meter, int]:
    """The totals at two commits of the first table, so many rounds apart, and the peak memory.

    It returns once every table has had its commit of the round after, which shows how long its changes waited.
    """
    process, start = psutil.Process(daemon.pid), time.perf_counter()
    marks, peak, seen, lacking = list[Meter](), 0, 0, set(names)
    while lacking:
        time.sleep(0.05)
        peak, written, new = max(peak, memory_of([process])[0]), files.count(), daemon.batches[seen:]
        if time.perf_counter() > (marks[-1].seconds if marks else start) + _PATIENCE:
            raise LakehouseError(f"No round of commits has ended in {_PATIENCE} seconds.")
        seen += len(new)
        for batch in new:
            table = batch.dataset.rpartition(".")[2]
            if table == names[0] and batch.at > start + _WARM_UP and len(marks) <= rounds:
                counts = (s3.objects_written(), *s3.requests()) if s3 else (written, 0, 0)
                marks.append(Meter(time.perf_counter(), sum(process.cpu_times()[:4]), *counts))
            lacking -= {table} if len(marks) > rounds else set()
    return marks[0], marks[-1], peak


def _differing(in_source: dict[str, list[tuple[Any, ...]]], lake: Path) -> list[str]:
    with closing(oracle.open_catalog(lake)) as catalog:

        def rows_of(name: str) -> list[tuple[Any, ...]]:
            scan = catalog.load_table(f"bench_public.{name}").scan(selected_fields=("id", "note", "amount", "at"))
            return sorted(tuple(row.values()) for row in scan.to_arrow().to_pylist())

        return [name for name, rows in in_source.items() if rows_of(name) != rows]


def _figures(case: Case, tables: int, used: Meter, peak: int, lag: float) -> dict[str, str]:
    hours, cores = used.seconds / 3600, used.cpu_seconds / used.seconds
    files, most = used.files / hours, case.most_files
    requests = f"{used.writes / hours:7,.0f} that write or list, and {used.reads / hours:,.0f} that read"
    return {
        "measured": f"{used.seconds:7.0f} s   {case.rounds} of the commits of each of {tables:,} tables",
        "files an hour": f"{files:7,.0f}" + (f"     target: {most:,}, {verdict(files <= most)}" if most else ""),
        **({"requests an hour": requests} if case.is_on_s3 else {}),
        "CPU": f"{cores:7.1%} of a core; target: {case.most_cores:.0%}, {verdict(cores <= case.most_cores)}",
        "peak memory": f"{peak / 1e9:7.2f} GB  target: under 1 GB, {verdict(peak < 1e9)}",
        "worst lag": f"{lag:7.0f} s   target: {case.most_lag:g} s, {verdict(lag <= case.most_lag)}",
        "checked": "every table's rows are equal to the source's",
    }
