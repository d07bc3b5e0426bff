"""Which state of each table a pass gives Snowflake, so that they are all at one point when it ends."""

import copy

from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table

from connectors.iceberg.table import LakeTable
from tasks.landing_zone.points import Order, Points, read_points
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.mirror_settings import Mirror
from tasks.tables.snapshots import snapshots_by_order


def read_orders(zone: LandingZone, mirror: Mirror) -> dict[str, Order]:
    """None with a Glue or REST catalog, from which Snowflake takes only a table's latest snapshot."""
    points = read_points(zone) if mirror.access.catalog == "object_store" else None
    return orders_to_mirror(points) if points else {}


def orders_to_mirror(points: Points) -> dict[str, Order]:
    """The newest point of the datasets that keep up. Each of the others is at its own last one, and holds none back."""
    recent = [each for each in points.points if not points.is_late(each)]
    keeping_up = {name for each in recent for name in each.tables if points.held.get(name, "behind") == "behind"}
    common = max(reversed(recent), key=lambda each: len(keeping_up & each.tables.keys()), default=None)
    latest = {name: version.order for each in points.points for name, version in each.tables.items()}
    return latest | ({name: common.tables[name].order for name in keeping_up & common.tables.keys()} if common else {})


def as_committed(table: LakeTable, snapshot_id: int, known_file: str | None) -> Table | None:
    """By a metadata file in which that snapshot was current. None if none is known, nor among the last few."""
    metadata = table.iceberg.metadata
    snapshot = metadata.snapshot_by_id(snapshot_id)
    assert snapshot
    if snapshot_id == metadata.current_snapshot_id:
        return table.iceberg
    logged = (each.metadata_file for each in metadata.metadata_log if each.timestamp_ms >= snapshot.timestamp_ms)
    for path in [known_file] if known_file else logged:
        earlier = copy.copy(table.iceberg)
        earlier.metadata_location, earlier.metadata = path, FromInputFile.table_metadata(table.io.new_input(path))
        if earlier.metadata.current_snapshot_id == snapshot_id:
            return earlier
    return None


def snapshot_to_mirror(table: LakeTable, order: Order | None, seen: int | None) -> int | None:
    """None for the current one. Snowflake has `seen`, and cannot go back. What was erased must leave it at once."""
    wanted = snapshots_by_order(table).get(order) if order else None
    sequences = {each.snapshot_id: each.sequence_number or 0 for each in table.iceberg.metadata.snapshots}
    if wanted is None or seen not in sequences:
        return wanted
    return max(wanted, seen, key=sequences.__getitem__)
