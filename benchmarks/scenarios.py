"""The scenarios. A new one is a function and a line in SCENARIOS."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import floors, memory
from benchmarks.api import api
from benchmarks.endurance import endurance
from benchmarks.kafka_messages import kafka_messages
from benchmarks.mysql_changes import mysql_changes
from benchmarks.oracle import Written
from benchmarks.report import Result, Table, Targets
from benchmarks.rig import Bench, Rig, on_postgres, require


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Bench], Result | Table]
    targets: Targets
    scale: int = 1
    """Its rows, as a multiple of --rows."""
    repeats: int | None = None
    """In place of --repeats."""


def load(rig: Rig) -> Result:
    lakes, runs, floor_runs = rig.lakes(), [], []
    for lake in lakes:
        floor_runs.append(floors.copy_to_nowhere(rig.server))
        runs.append(lake.run_once())
    rig.require_equal(lakes)
    for lake in lakes:
        require("The history is not complete", lake.history_rows(), rig.orders.rows)
    return Result(runs, "COPY binary to nowhere", floor_runs, "equal to the source, with every row in the history")


def changes(rig: Rig) -> Result:
    lakes, runs, floor_runs = rig.lakes(), [], []
    for lake in lakes:
        lake.run_once()
    slots = floors.create_slots(rig.server, len(lakes))
    mix = rig.orders.change_in_transactions(rig.orders.rows // 2)
    end = floors.log_end(rig.server)
    for lake, slot in zip(lakes, slots, strict=True):
        floor_runs.append(floors.stream_to_nowhere(rig.server, slot, end))
        runs.append(lake.run_once())
    rig.require_equal(lakes)
    for lake in lakes:
        require("The history is not complete", lake.history_rows(), rig.orders.rows + mix.total)
    checked = f"equal to the source, with all {mix.total:,} changes in the history"
    return Result(runs, "pg_recvlogical to nowhere", floor_runs, checked)


def reload(rig: Rig) -> Result:
    lakes = rig.lakes("reload_and_compare")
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
    "load": Scenario(on_postgres(load), Targets(ratio=6)),
    "changes": Scenario(on_postgres(changes), Targets(ratio=3)),
    "reload": Scenario(on_postgres(reload), Targets(ratio=2)),
    "reload-large": Scenario(on_postgres(reload), Targets(ratio=2), scale=10, repeats=1),
    "mysql": Scenario(mysql_changes, Targets(ratio=1 / 3)),
    "kafka": Scenario(kafka_messages, Targets()),
    "one-transaction": Scenario(on_postgres(memory.one_transaction), Targets(), repeats=1),
    "large-values": Scenario(on_postgres(memory.large_values), Targets(), repeats=1),
    "backlog": Scenario(on_postgres(memory.backlog), Targets(), repeats=1),
    "api": Scenario(on_postgres(api), Targets(), repeats=1),
    "endurance": Scenario(on_postgres(endurance), Targets(), repeats=1),
}
