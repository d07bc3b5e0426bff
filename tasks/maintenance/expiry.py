"""Expiring snapshots, so that those which stay follow one another and time travel finds no hole."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pyiceberg.table.update import RemoveSnapshotsUpdate, SetPropertiesUpdate

from connectors.errors import explain
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.pointers import owner_in
from connectors.iceberg.settings import UpkeepSettings
from connectors.iceberg.snapshot_log import past_snapshots, remembering
from connectors.iceberg.table import LakeTable, model
from tasks.landing_zone.points import Points, read_points
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.file_cleanup import Outcome
from tasks.maintenance.policy import THOROUGH, Thresholds, held_by, spanning, to_expire
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Onboarding
from tasks.tables.snapshots import snapshots_by_order
from tasks.tables.target_table import OWNER

Pins = Callable[[LakeTable], Collection[int]]
"""Reads which of a table's snapshots must not expire."""


@dataclass(frozen=True)
class MaintenanceJob:
    """One commit that a table is due, with words for it that a dry run can show."""

    description: str
    do: Callable[[], object]


def mend_holes(
    lake: Lake, names: Iterable[str], settings: UpkeepSettings, onboardings: Sequence[Onboarding], *, dry_run: bool
) -> Iterator[Outcome]:
    """For tables that get no other upkeep. Only the snapshots before a hole expire."""
    for name in names:
        try:
            table = lake.table(name)
            if table is None or not owner_in(table.properties):
                continue
            keeping_all = settings.model_copy(update={"keep_snapshots": len(table.iceberg.metadata.snapshots)})
            pins = partial(_pins, onboardings)
            job = expiry(table, keeping_all, THOROUGH, pins) if settings.enabled else log_repair(table)
            if job:
                if not dry_run:
                    job.do()
                yield name, job.description
        except Exception as error:
            yield name, explain(error)


def log_repair(table: LakeTable) -> MaintenanceJob | None:
    """Any commit of ours mends the log, so an empty one does."""
    commit = partial(table.update, SetPropertiesUpdate(updates={}))
    return MaintenanceJob("mend the snapshot log", commit) if table.has_gap_in_snapshot_log else None


def expiry(table: LakeTable, settings: UpkeepSettings, thresholds: Thresholds, pins: Pins) -> MaintenanceJob | None:
    """A snapshot that is followed by a hole is always worth a commit. With none to expire, it is `log_repair`."""
    metadata = table.iceberg.metadata
    sequences = {snapshot.snapshot_id: snapshot.sequence_number or 0 for snapshot in metadata.snapshots}
    numbers = {*sequences.values(), metadata.next_sequence_number()}

    def is_due(expired: Sequence[int]) -> bool:
        return len(expired) >= thresholds.expire_at or any(sequences[each] + 1 not in numbers for each in expired)

    expired = to_expire(sequences, {ref.snapshot_id for ref in metadata.refs.values()}, settings.keep_snapshots)
    if not table.may_delete or not is_due(expired):
        return log_repair(table)
    held = held_by(pins(table), sequences)
    expired = [each for each in expired if each not in held]

    def expire() -> None:
        past = past_snapshots(metadata)
        staying = {each.manifest_list for each in metadata.snapshots if each.snapshot_id not in expired}
        times = spanning([each.time for each in past], settings.keep_files, time.time())
        remembered = (each for each in past if each.time in times and each.manifest_list not in staying)
        removal = model(RemoveSnapshotsUpdate, snapshot_ids=expired)
        table.update(removal, SetPropertiesUpdate(updates=dict(remembering(remembered))))
        Failpoint.SNAPSHOTS_EXPIRED.reach()

    return MaintenanceJob(f"expire {len(expired)} snapshots", expire) if is_due(expired) else log_repair(table)


def pinned_snapshots(onboarding: Onboarding, zone: LandingZone, table: LakeTable) -> set[int]:
    """Of a dataset's table: those that a point needs, and those that the mirrors have given out."""
    dataset, points = table.properties[OWNER].partition("/")[2], read_points(zone) or Points()
    orders = points.orders_of(dataset, time.time())
    at_points = {id_ for order, id_ in snapshots_by_order(table).items() if order in orders}
    return at_points | {pin.snapshot for pin in pins_of(onboarding, zone, dataset)}


def no_pins(_: LakeTable) -> Collection[int]:
    return ()


def _pins(onboardings: Sequence[Onboarding], table: LakeTable) -> Collection[int]:
    name = table.properties.get(OWNER, "").partition("/")[0]
    return next((pinned_snapshots(each, each.zone(), table) for each in onboardings if each.name == name), ())
