"""The running daemon: what a batch costs, how soon a change can be read, and what it asks of S3."""

import time
from dataclasses import replace
from statistics import median, quantiles
from typing import NamedTuple

import psycopg

from benchmarks import floors
from benchmarks.daemon import Daemon, running
from benchmarks.peers.environments import peer
from benchmarks.report import Table, verdict
from benchmarks.rig import Bench, Rig, on_postgres, require
from benchmarks.usage import measure
from lakehouse.config.project import load_project
from lakehouse.status.collect import read_status

_UPDATES, _BATCHES = 10_000, 11
_RATE, _IN_A_TRANSACTION, _SECONDS = 5000, 100, 40
_SETTLING, _WATCHED = 45, 300
"""Seconds. Reports are frequent for a while after a start, and an idle daemon writes a record every five minutes."""


class _Batch(NamedTuple):
    seconds: float
    """From the source's commit to Iceberg's."""
    storing_seconds: float
    wal_bytes: float


def batch(bench: Bench) -> Table:
    small, upserts = on_postgres(lambda rig: (_batches(rig), _upserts(rig)))(replace(bench, repeats=1))
    large = on_postgres(_batches)(replace(bench, rows=10 * bench.rows, repeats=1))
    ours, theirs, larger = _median(small).seconds, median(upserts), _median(large).seconds
    notes = {
        "a batch": _told(small),
        "ten times the rows": _told(large),
        "growth": f"{larger / ours:7.2f} x   target: at most 1.3 x, {verdict(larger <= 1.3 * ours)}",
        "upsert": f"{theirs:7.3f} s   {theirs / ours:.1f} x ours; target: 20 x, {verdict(theirs >= 20 * ours)}",
    }
    return Table((), (), notes | {"checked": "each lake is equal to its source"})


def _median(batches: list[_Batch]) -> _Batch:
    """Without the first, which builds the key index."""
    return _Batch(*map(median, zip(*batches[1:], strict=True)))


def _told(batches: list[_Batch]) -> str:
    seconds, storing, wal = _median(batches)
    parts = f"{seconds - storing:.3f} s to land {wal / 1e6:.0f} MB of WAL, {storing:.3f} s to store"
    return f"{seconds:7.3f} s   {parts}; the first {batches[0].seconds:.2f} s"


def _batches(rig: Rig) -> list[_Batch]:
    # By default it would first wait for up to 5 seconds.
    [lake], batches = rig.lakes(batch_interval="1ms"), []
    lake.run_once()
    with running(lake) as daemon, psycopg.connect(rig.server.url(), autocommit=True) as connection:
        for number in range(1 + _BATCHES):
            time.sleep(0.5 if number else 3)
            start = floors.log_end(rig.server)
            connection.execute(rig.orders.update(number, _size(rig)).encode())
            began, began_at = time.perf_counter(), time.time()
            seconds = daemon.await_rows(_size(rig)) - began
            landed_at = max(lake.folder.glob("lake/landing/bench/cdc/records/*.json")).stat().st_mtime
            [(wal,)] = connection.execute("SELECT pg_current_wal_lsn() - %s::pg_lsn", [start])
            batches.append(_Batch(seconds, seconds - (landed_at - began_at), float(wal)))
    rig.require_equal([lake])
    return batches


def _upserts(rig: Rig) -> list[float]:
    lake, url, times = rig.bench.empty(), rig.server.url(), []
    measure(peer("adbc_by_hand", url), lake.folder)
    for number in range(3):
        rig.orders.run(rig.orders.update(number, _size(rig)))
        changed = f"id IN ({rig.orders.updated(number, _size(rig))})"
        times.append(float(measure(peer("adbc_by_hand", url, changed), lake.folder, keeps_output=True).output))
    rig.require_equal([lake])
    return times


def _size(rig: Rig) -> int:
    return min(_UPDATES, rig.orders.rows // 20)


def latency(rig: Rig) -> Table:
    [lake], commits = rig.lakes(batch_interval="1s"), []
    lake.run_once()
    with running(lake) as daemon, psycopg.connect(rig.server.url(), autocommit=True) as connection:
        connection.execute(rig.orders.update(0, _IN_A_TRANSACTION).encode())
        began = daemon.await_rows(_IN_A_TRANSACTION)
        for number in range(_SECONDS * _RATE // _IN_A_TRANSACTION):
            time.sleep(max(0, began + number * _IN_A_TRANSACTION / _RATE - time.perf_counter()))
            connection.execute(rig.orders.update(1 + number, _IN_A_TRANSACTION).encode())
            commits.append(time.perf_counter())
        readable: list[float] = []
        while len(readable) < len(commits):
            at, rows = daemon.stored.get(timeout=300)
            readable += [at] * (rows // _IN_A_TRANSACTION)
    rig.require_equal([lake])
    waits = [end - start for start, end in zip(commits, readable, strict=True)]
    rate, slow = len(commits) * _IN_A_TRANSACTION / (commits[-1] - began), quantiles(waits, n=100)[98]
    notes = {
        "commit to readable": f"median {median(waits):.2f} s, p99 {slow:.2f} s, longest {max(waits):.2f} s; "
        f"target: p99 under 3 s, {verdict(slow < 3)}",
        "checked": f"equal to the source, after {rate:,.0f} changes a second for {_SECONDS} s",
    }
    return Table((), (), notes)


def requests(rig: Rig) -> Table:
    with rig.bench.s3() as s3, psycopg.connect(rig.server.url(), autocommit=True) as connection:
        lake, counts = rig.bench.lake_for(rig.server.url(), s3=s3), [s3.requests()]
        lake.run_once()
        counts.append(s3.requests())
        with running(lake) as daemon:

            def change(number: int, daemon: Daemon) -> float:
                connection.execute(rig.orders.update(number, _IN_A_TRANSACTION).encode())
                return daemon.await_rows(_IN_A_TRANSACTION)

            began = change(0, daemon)
            counts.append(s3.requests())
            busy = [change(number, daemon) for number in range(1, 1 + _BATCHES)][-1] - began
            counts.append(s3.requests())
            time.sleep(_SETTLING)
            counts.append(s3.requests())
            # The log moves, though for no table that is followed.
            for _ in range(_WATCHED):
                connection.execute("SELECT pg_logical_emit_message(true, 'another application', '')")
                time.sleep(1)
            counts.append(s3.requests())
            shown = read_status(load_project(lake.folder / "lakehouse.yaml")).rates["bench"].requests_per_second
        rig.require_equal([lake])
    notes = {}
    for kind, label in enumerate(("writes and lists", "reads")):
        load, _, batches, _, rest = (counts[at + 1][kind] - counts[at][kind] for at in range(5))
        each = (batches - rest / _WATCHED * busy) / _BATCHES
        notes[label] = f"the load {load}; idle {rest / _WATCHED:.2f} a second; a batch {each:.0f} more"
    idle = (sum(counts[-1]) - sum(counts[-2])) / _WATCHED
    notes["idle"] = f"{idle:.2f} a second, and status shows {shown:.2f}; target: under 0.5, {verdict(idle < 0.5)}"
    require("SeaweedFS counted no request", counts[-1] > counts[0], True)
    return Table((), (), notes)
