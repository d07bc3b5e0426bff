"""What a large first load costs its source when the table is being written to and the daemon keeps being killed."""

import os
import random
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import psycopg

from benchmarks import writes
from benchmarks.daemon import running
from benchmarks.report import Table, verdict
from benchmarks.rig import Bench, require
from benchmarks.usage import memory_of
from connectors.threads import thread_pool

_FULL_SIZE, _DEFAULT_CHUNK_BYTES = 50_000_000, 64 << 20
_KILLED_AT = (0.15, 0.3, 0.45, 0.6, 0.75)
_MOST_READ, _MOST_SNAPSHOT_SECONDS, _GB = 1.2, 60, 10**9
_SAMPLE_EVERY, _PATIENCE = 0.1, 900
_HELD = """SELECT
    (SELECT coalesce(max(date_part('epoch', clock_timestamp() - xact_start)), 0) FROM pg_stat_activity
     WHERE backend_xmin IS NOT NULL AND application_name LIKE 'lakehouse%'),
    (SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint FROM pg_replication_slots)"""


@dataclass
class _Peaks:
    pid: int | None = None
    """The daemon's, while it runs."""
    snapshot_seconds: float = 0
    wal_bytes: int = 0
    resident_bytes: int = 0
    unmapped_bytes: int = 0


def killed_load(bench: Bench) -> Table:
    scale, delays = min(bench.rows / _FULL_SIZE, 1), random.Random(0)
    with bench.postgres() as server:
        url = server.url()
        writes.fill(server, bench.rows)
        # A smaller table has as many chunks.
        lake = bench.lake_for(url, chunk_size=f"{max(int(scale * _DEFAULT_CHUNK_BYTES) >> 10, 8)}KiB")
        before, began, shares = _rows_scanned(url), time.perf_counter(), []
        with _watching(url) as peaks, writes.writing(url, bench.rows) as made:
            for share in _KILLED_AT:
                with running(lake) as daemon:
                    peaks.pid = daemon.pid
                    # A kill just after a chunk has gone on record would lose the least.
                    kill = partial(_kill_at, daemon.pid, share, delays.random() * scale)
                    shares.append(lake.read(kill))
            with running(lake) as daemon:
                peaks.pid = daemon.pid
                stored, _ = daemon.stored.get(timeout=_PATIENCE)
                peaks.pid = None
        rest = lake.run_once()
        read = (_rows_scanned(url) - before) / bench.rows
        writes.require_equal(lake, url)
    held, memory = peaks.snapshot_seconds, peaks.resident_bytes / _GB
    notes = {
        "time": f"{stored - began:7.2f} s   killed at {', '.join(f'{share:.0%}' for share in shares)}",
        "rows read": f"{read:7.2f} x   the table; target: at most {_MOST_READ} x, {verdict(read <= _MOST_READ)}",
        "peak memory": f"{memory:7.2f} GB  target: under 1 GB, {verdict(memory < 1)}; "
        f"{peaks.unmapped_bytes / _GB:.2f} GB without mapped files",
        "longest snapshot": f"{held:7.2f} s   target: under {_MOST_SNAPSHOT_SECONDS} s, "
        + verdict(held < _MOST_SNAPSHOT_SECONDS),
        "most WAL retained": f"{peaks.wal_bytes / 10**6:7.0f} MB",
        "the changes after it": f"{rest.seconds:7.2f} s   {rest.peak_bytes / _GB:.2f} GB; "
        f"{rest.unmapped_bytes / _GB:.2f} GB without mapped files",
        "checked": f"equal to the source, after {made.total():,} changes",
    }
    return Table((), (), notes)


def _kill_at(pid: int, share: float, delay: float, lake: Path) -> float:
    """Kill the daemon `delay` seconds after this share of the load is on record. Gives the share that it kept."""
    from lakehouse.config.project import load_project

    log = load_project(lake.parent / "lakehouse.yaml").onboardings[0].zone().log("cdc")

    def recorded() -> float:
        state = log.refresh().states.get("public.orders")
        require("The load ended before it could be killed", bool(state and not state.load_request), False)
        return state.read.share if state and state.read else 0

    deadline = time.monotonic() + _PATIENCE
    while recorded() < share:
        require("The load stands still", time.monotonic() > deadline, False)
        time.sleep(_SAMPLE_EVERY)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)
    return recorded()


@contextmanager
def _watching(url: str) -> Iterator[_Peaks]:
    peaks, ended = _Peaks(), threading.Event()

    def watch() -> None:
        with psycopg.connect(url, autocommit=True) as connection:
            while not ended.wait(_SAMPLE_EVERY):
                [(seconds, wal)] = connection.execute(_HELD).fetchall()
                peaks.snapshot_seconds = max(peaks.snapshot_seconds, seconds)
                peaks.wal_bytes = max(peaks.wal_bytes, wal)
                with suppress(psutil.Error):
                    resident, unmapped = memory_of([psutil.Process(pid)] if (pid := peaks.pid) else [])
                    peaks.resident_bytes = max(peaks.resident_bytes, resident)
                    peaks.unmapped_bytes = max(peaks.unmapped_bytes, unmapped)

    with thread_pool("watch", 1) as pool:
        watcher = pool.submit(watch)
        try:
            yield peaks
        finally:
            ended.set()
        watcher.result()


def _rows_scanned(url: str) -> int:
    """By the server's own count, to which a session has added all of its rows once it has ended."""
    others = "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    with psycopg.connect(url, autocommit=True) as connection:
        while connection.execute(others).rowcount:
            time.sleep(_SAMPLE_EVERY)
        [(rows,)] = connection.execute("SELECT pg_stat_get_tuples_returned('orders'::regclass)").fetchall()
    return int(rows)
