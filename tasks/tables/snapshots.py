"""Finding the snapshots in which a dataset's tables had a given progress."""

import json

from connectors.iceberg.table import LakeTable
from tasks.landing_zone.points import Order, TableVersion
from tasks.tables.erasure import ERASING
from tasks.tables.target_table import PROGRESS


def snapshots_by_order(table: LakeTable) -> dict[Order, int]:
    """The id of the latest snapshot with each progress. While values are being erased, only the current one counts."""
    metadata = table.iceberg.metadata
    latest = next(table.notes(PROGRESS), table.properties.get(PROGRESS))
    if latest is None or metadata.current_snapshot_id is None:
        return {}
    older = (
        () if ERASING in table.properties else sorted(metadata.snapshots, key=lambda each: each.sequence_number or 0)
    )
    notes = ((each.summary[PROGRESS], each.snapshot_id) for each in older if each.summary)
    # The current one may be another engine's compaction, which has no note.
    return {_order(note): id_ for note, id_ in (*notes, (latest, metadata.current_snapshot_id)) if note}


def versions_of(current: LakeTable | None, changes: LakeTable | None) -> dict[Order, TableVersion]:
    """Every state in which a dataset's tables can still be read."""
    history = snapshots_by_order(changes) if changes else {}
    snapshots = snapshots_by_order(current) if current else {}
    return {order: TableVersion(order, id_, history.get(order)) for order, id_ in snapshots.items()}


def _order(progress: str) -> Order:
    """As `Progress.order`. Each batch asks this of dozens of snapshots, which the model would take too long for."""
    fields = json.loads(progress)
    epoch, record = fields["place"]
    return (epoch, record), fields["sequence"]
