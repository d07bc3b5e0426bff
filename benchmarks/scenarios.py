"""The scenarios. A new one is a function and a line in SCENARIOS."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import floors, live, memory, pipes
from benchmarks.api import api
from benchmarks.endurance import endurance
from benchmarks.kafka_messages import kafka_messages
from benchmarks.killed_load import killed_load
from benchmarks.many_tables import many_tables
from benchmarks.migrations import migrations
from benchmarks.mysql_changes import mysql_changes
from benchmarks.oracle import CURRENT, Written, rows_of
from benchmarks.peers.environments import peer
from benchmarks.repack import repack
from benchmarks.report import Peer, Result, Table, Targets
from benchmarks.rig import Bench, Rig, on_postgres, require
from benchmarks.shapes import SHAPES, on_disk_and_s3
from benchmarks.small_beside_large import small_beside_large
from benchmarks.trickle import CASES, trickle
from benchmarks.usage import Usage, measure

_ADBC, _DEBEZIUM = "ADBC and PyIceberg", "Debezium, as a log"


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Bench], Result | Table]
    targets: Targets
    scale: int = 1
    """Its rows, as a multiple of --rows."""
    repeats: int | None = None
    """In place of --repeats."""


def load(rig: Rig) -> Result:
    lakes, runs, floor_runs, url = rig.lakes(), [], [], rig.server.url()
    peers: dict[str, list[Usage]] = {_ADBC: [], "dlt": [], _DEBEZIUM: []} if rig.bench.has_peers else {}
    theirs = []
    for lake, slot in zip(lakes, floors.create_slots(rig.server, len(lakes)), strict=True):
        floor_runs.append(floors.copy_to_nowhere(rig.server))
        runs.append(lake.run_once())
        programs = (
            ("adbc_by_hand", url),
            ("dlt_pipeline", url),
            ("debezium_engine", url, slot, "initial", rig.orders.rows),
        )
        for taken, (program, *arguments) in zip(peers.values(), programs, strict=False):
            theirs.append(rig.bench.empty())
            taken.append(measure(peer(str(program), *arguments), theirs[-1].folder))
    rig.require_equal([*lakes, *theirs])
    for lake in lakes:
        require("The history is not complete", lake.history_rows(), rig.orders.rows)
    checked = "each is equal to the source, and ours has every row in its history"
    beside = [Peer(name, taken, 1 if name == _ADBC else None) for name, taken in peers.items()]
    return Result(runs, "COPY to nowhere", floor_runs, checked, beside)


def large_load(rig: Rig) -> Result:
    """Without the peers, which would take most of an hour."""
    return load(replace(rig, bench=replace(rig.bench, has_peers=False)))


def query(rig: Rig) -> Result:
    lake, key = rig.bench.lake_for(rig.server.url()), rig.orders.rows // 2
    lake.run_once()
    sql, runs, floor_runs = f"SELECT * FROM {CURRENT} WHERE id = {key}", [], []
    for _ in range(rig.bench.repeats):
        floor_runs.append(lake.command("--help"))
        runs.append(lake.command("query", "--format", "json", sql, keeps_output=True))
        require("The query gave other rows", [row["id"] for row in json.loads(runs[-1].output)], [key])
    return Result(runs, "lakehouse --help", floor_runs, "it gave the one row with that key", command="query")


def changes(rig: Rig) -> Result:
    lakes, runs, floor_runs, peer_runs = rig.lakes(), [], [], []
    for lake in lakes:
        lake.run_once()
    slots = iter(floors.create_slots(rig.server, 2 * len(lakes)))
    mix = rig.orders.change_in_transactions(rig.orders.rows // 2)
    end = floors.log_end(rig.server)
    for lake in lakes:
        floor_runs.append(floors.stream_to_nowhere(rig.server, next(slots), end))
        runs.append(lake.run_once())
        if rig.bench.has_peers:
            log, command = (
                rig.bench.empty(),
                peer("debezium_engine", rig.server.url(), next(slots), "no_data", mix.total),
            )
            peer_runs.append(measure(command, log.folder))
            require("Debezium's log is not complete", log.read(partial(rows_of, CURRENT)), mix.total)
    rig.require_equal(lakes)
    for lake in lakes:
        require("The history is not complete", lake.history_rows(), rig.orders.rows + mix.total)
    checked = f"equal to the source, with all {mix.total:,} changes in the history"
    return Result(
        runs, "pg_recvlogical to nowhere", floor_runs, checked, [Peer(_DEBEZIUM, peer_runs, 10)] if peer_runs else []
    )


def reload(rig: Rig) -> Result:
    lakes = rig.lakes(update_method="reload_and_compare")
    first_loads = [lake.run_once() for lake in lakes]
    before = [lake.written() for lake in lakes]
    mix = rig.orders.change_distinct_rows(rig.orders.rows // 100)
    runs = [lake.run_once() for lake in lakes]
    rig.require_equal(lakes)
    needed = Written(current=mix.updates + mix.inserts, position_deletes=mix.updates + mix.deletes, changes=mix.total)
    for lake, earlier in zip(lakes, before, strict=True):
        require("The tables took other rows than the differences", lake.written().since(earlier), needed)
    checked = (
        f"equal to the source; {mix.total:,} differences wrote {needed.current:,} current rows, "
        f"{needed.position_deletes:,} position deletes and {needed.changes:,} changes"
    )
    return Result(runs, "the first load", first_loads, checked)


SCENARIOS = {
    "load": Scenario(on_postgres(load), Targets(ratio=2.2, gigabytes=0.5)),
    "load-large": Scenario(on_postgres(large_load), Targets(ratio=1.5, gigabytes=0.5), scale=10),
    "query": Scenario(on_postgres(query), Targets(ratio=3), repeats=11),
    "changes": Scenario(on_postgres(changes), Targets(ratio=1, gigabytes=0.5)),
    **{name: Scenario(partial(on_disk_and_s3, shape), Targets()) for name, shape in SHAPES.items()},
    "batch": Scenario(live.batch, Targets(), repeats=1),
    "latency": Scenario(on_postgres(live.latency), Targets(), repeats=1),
    "small-beside-large": Scenario(on_postgres(small_beside_large), Targets(), scale=5, repeats=1),
    "requests": Scenario(on_postgres(live.requests), Targets(), repeats=1),
    "many-tables": Scenario(many_tables, Targets(), repeats=1),
    **{name: Scenario(partial(trickle, case), Targets(), repeats=1) for name, case in CASES.items()},
    "large-table": Scenario(on_postgres(memory.large_table), Targets(), scale=25, repeats=1),
    "killed-load": Scenario(killed_load, Targets(), scale=25, repeats=1),
    "migrations": Scenario(migrations, Targets(), repeats=1),
    "repack": Scenario(repack, Targets(), repeats=1),
    "reload": Scenario(on_postgres(reload), Targets(ratio=2)),
    "reload-large": Scenario(on_postgres(reload), Targets(ratio=2), scale=10, repeats=1),
    "mysql": Scenario(mysql_changes, Targets(ratio=1 / 3, gigabytes=0.5)),
    "kafka": Scenario(kafka_messages, Targets()),
    "one-transaction": Scenario(on_postgres(memory.one_transaction), Targets(), repeats=1),
    "large-values": Scenario(on_postgres(memory.large_values), Targets(), repeats=1),
    "backlog": Scenario(on_postgres(memory.backlog), Targets(), repeats=1),
    "api": Scenario(on_postgres(api), Targets(), repeats=1),
    "curate": Scenario(pipes.curate, Targets(ratio=2), scale=5),
    "masked-load": Scenario(on_postgres(pipes.masked_load), Targets(ratio=1.25)),
    "file-move": Scenario(pipes.file_move, Targets()),
    "table-export": Scenario(on_postgres(pipes.table_export), Targets(), scale=5),
    "endurance": Scenario(on_postgres(endurance), Targets(), repeats=1),
}
