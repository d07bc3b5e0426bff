"""Workloads that would not fit in memory if they were held whole."""

import time

import psycopg

from benchmarks import floors
from benchmarks.daemon import running
from benchmarks.report import Result, Table, beside_floor, verdict
from benchmarks.rig import Rig, require

_DAY_OF_BATCHES = 86_400 // 5
_FULL_SIZE = 2_000_000


def one_transaction(rig: Rig) -> Result:
    """Five times the table's rows are inserted in one transaction."""
    return _drain(rig, rig.orders.insert(5 * rig.orders.rows), 5 * rig.orders.rows)


def large_values(rig: Rig) -> Table:
    """Rows get a note of 1 MB, then an update that doesn't send it, and then the table is reloaded."""
    count = rig.orders.rows // 1000
    megabyte = "(SELECT string_agg(md5(n || '-' || id % 64), '') FROM generate_series(1, 32768) n)"
    sent = f"""
        CREATE TEMP TABLE notes AS SELECT id, {megabyte} AS note FROM generate_series(0, 63) id;
        UPDATE orders SET note = orders.id || notes.note FROM notes
        WHERE orders.id <= {count} AND notes.id = orders.id % 64"""
    unsent = f"UPDATE orders SET amount = amount + 1 WHERE id <= {count}"
    [lake] = rig.lakes()
    lake.run_once()
    phases = {}
    for name, statements in (("values sent", sent), ("values unsent", unsent)):
        [slot] = floors.create_slots(rig.server, 1)
        rig.orders.run(statements)
        floor = floors.stream_to_nowhere(rig.server, slot, floors.log_end(rig.server))
        # Without it, the lake's slot would decode this phase again in the next.
        rig.orders.run("CHECKPOINT")
        floors.drop_slots(rig.server, [slot])
        phases[name] = lake.run_once(), floor
    ours, least = (sum(each.seconds for each in side) for side in zip(*phases.values(), strict=True))
    notes = {
        name: beside_floor([run], [floor], 3 if name == "values sent" else None)
        for name, (run, floor) in phases.items()
    }
    notes["both"] = f"{ours:7.2f} s   {ours / least:.2f} x the floors' {least:.2f} s"
    notes["reload"] = beside_floor([lake.command("reload", "public.orders")], [floors.copy_to_nowhere(rig.server)])
    rig.require_equal([lake])
    require("The history is not complete", lake.history_rows(), rig.orders.rows + 2 * count)
    return Table((), (), notes | {"checked": f"equal to the source, with all {2 * count:,} changes in the history"})


def large_table(rig: Rig) -> Table:
    """A first load, and then changes, for which the key index is built."""
    [lake] = rig.lakes()
    floor, runs = floors.copy_to_nowhere(rig.server), {"load": lake.run_once()}
    rig.orders.change_in_transactions(rig.orders.rows // 500)
    runs["changes"] = lake.run_once()
    rig.require_equal([lake])
    notes = {
        name: f"{run.seconds:7.1f} s   CPU {run.cpu_seconds:.1f} s; {run.peak_bytes / 1e9:.2f} GB, and without mapped "
        f"files {run.unmapped_bytes / 1e9:.2f} GB; target: 1 GB, {verdict(run.unmapped_bytes < 1e9)}"
        for name, run in runs.items()
    }
    index = sum(path.stat().st_size for path in (lake.folder / ".lakehouse").rglob("*.run"))
    notes |= {"floor": f"{floor.seconds:7.1f} s   COPY binary to nowhere", "key index": f"{index / 1e9:7.2f} GB"}
    return Table((), (), notes | {"checked": "equal to the source"})


def backlog(rig: Rig) -> Result:
    """Storage is down for as many records as a day of 5-second batches makes, each of 100 updates."""
    records = _DAY_OF_BATCHES * rig.orders.rows // _FULL_SIZE
    [lake] = rig.lakes(batch_interval="1ms")
    first_load = lake.run_once()
    folder = lake.folder / "lake/landing/bench/cdc/records"
    with running(lake, "bench_landing"), psycopg.connect(rig.server.url(), autocommit=True) as connection:
        number = len(list(folder.glob("*.json")))
        for batch in range(records):
            connection.execute(rig.orders.update(batch, 100).encode())
            number += 1
            while not (folder / f"{number:020}.json").exists():
                time.sleep(0.001)
    run = lake.run_once()
    rig.require_equal([lake])
    require("The history is not complete", lake.history_rows(), rig.orders.rows + records * 100)
    checked = f"equal to the source, with all {records * 100:,} changes of {records:,} records in the history"
    return Result([run], "the first load", [first_load], checked)


def _drain(rig: Rig, statements: str, changes: int) -> Result:
    [lake] = rig.lakes()
    lake.run_once()
    [slot] = floors.create_slots(rig.server, 1)
    rig.orders.run(statements)
    floor = floors.stream_to_nowhere(rig.server, slot, floors.log_end(rig.server))
    run = lake.run_once()
    rig.require_equal([lake])
    require("The history is not complete", lake.history_rows(), rig.orders.rows + changes)
    checked = f"equal to the source, with all {changes:,} changes in the history"
    return Result([run], "pg_recvlogical to nowhere", [floor], checked)
