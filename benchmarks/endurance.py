"""Whether thousands of mini-batches leave the daemon and its tables as they were after the first few."""

import time
from contextlib import suppress
from statistics import mean

import psutil
import psycopg

from benchmarks.daemon import Daemon, running
from benchmarks.report import Table, verdict
from benchmarks.rig import Lake, Rig, require
from benchmarks.scans import readers
from benchmarks.usage import memory_of

_FULL_SIZE = 2_000_000
_BATCHES, _UPDATES, _SAMPLES, _WINDOW = 5000, 100, 5, 100
# The default hour is 720 batches of 5 seconds. These come many times faster, so the hour shrinks too.
_LAKE = {"upkeep": {"keep_files": "60s"}}
_HEADER = (
    "batches",
    "ms a batch",
    "live files",
    "snapshots",
    "metadata KB",
    "files on disk",
    "MB on disk",
    "memory MB",
    "without mapped files",
    *(f"scan ms, {reader}" for reader in readers()),
)


def endurance(rig: Rig) -> Table:
    batches = max(_BATCHES * rig.orders.rows // _FULL_SIZE, _SAMPLES * _WINDOW)
    [lake] = rig.lakes(batch_interval="1ms", lake=_LAKE)
    lake.run_once()
    rows, times, samples = [], [], []
    with running(lake) as daemon, psycopg.connect(rig.server.url(), autocommit=True) as connection:
        # Batch 0 builds the key index, and would flatter the rest.
        for batch in range(batches + 1):
            connection.execute(rig.orders.update(batch, _UPDATES).encode())
            began = time.perf_counter()
            daemon.await_rows(_UPDATES)
            times += [time.perf_counter() - began] if batch else []
            if batch and batch % _WINDOW == 0:
                samples.append(_sample(lake, daemon))
            if batch == _WINDOW or (batch and batch % (batches // _SAMPLES) == 0):
                # Compaction makes these rise and fall, so one sample would show no trend.
                peaks = map(max, zip(*samples, strict=True)) if samples else _sample(lake, daemon)
                scans = [round(1000 * lake.scan_seconds(reader)) for reader in readers()]
                rows.append((batch, round(1000 * mean(times[-_WINDOW:])), *peaks, *scans))
                samples = []
    rig.require_equal([lake])
    require("The history is not complete", lake.history_rows(), rig.orders.rows + (batches + 1) * _UPDATES)
    [fresh] = rig.lakes()
    fresh.run_once()
    slower = mean(times[-_WINDOW:]) / mean(times[:_WINDOW])
    notes = {
        "batch": f"{slower:7.2f} x   the last {_WINDOW} to the first; target: at most 1.5 x, {verdict(slower <= 1.5)}"
    }
    last_scans = zip(readers(), rows[-1][-len(readers()) :], strict=True)
    times_by_reader = {reader: (worn / 1000, fresh.scan_seconds(reader)) for reader, worn in last_scans}
    # One batch leaves a deleted row in every data file, which is the least that a live table can have.
    rig.orders.run(rig.orders.update(0, _UPDATES))
    fresh.run_once()
    for reader, (worn, new) in times_by_reader.items():
        notes[f"scan, {reader}"] = (
            f"{worn / new:7.2f} x   {worn:.2f} s, to {new:.2f} s freshly written; "
            f"target: at most 2 x, {verdict(worn <= 2 * new)}; {fresh.scan_seconds(reader):.2f} s after one batch"
        )
    return Table(_HEADER, rows, notes | {"checked": "equal to the source, with every change in the history"})


def _sample(lake: Lake, daemon: Daemon) -> tuple[int, ...]:
    shape = lake.shape()
    sizes = []
    for path in (lake.folder / "lake").rglob("*.*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    on_disk = len(sizes), sum(sizes) // 10**6
    memory = (each // 10**6 for each in memory_of([psutil.Process(daemon.pid)]))
    return shape.files, shape.snapshots, shape.metadata_bytes // 1000, *on_disk, *memory
