"""What a table's metadata keeps of its past, so that time travel gives the right snapshot or none."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel, TypeAdapter
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import SnapshotLogEntry

EXPIRED = "lakehouse.expired-snapshots"
"""A table property: a few expired snapshots whose files a running query may still be reading."""


class PastSnapshot(BaseModel, frozen=True):
    """When a snapshot was committed, and where its files are listed."""

    time: float
    manifest_list: str


_PAST_SNAPSHOTS = TypeAdapter(list[PastSnapshot])


def past_snapshots(metadata: TableMetadata) -> list[PastSnapshot]:
    """Those that the table has, and the expired ones that it remembers."""
    live = (PastSnapshot(time=s.timestamp_ms / 1000, manifest_list=s.manifest_list) for s in metadata.snapshots)
    return [*_PAST_SNAPSHOTS.validate_json(metadata.properties.get(EXPIRED, "[]")), *live]


def remembering(snapshots: Iterable[PastSnapshot]) -> Mapping[str, str]:
    return {EXPIRED: _PAST_SNAPSHOTS.dump_json(list(snapshots)).decode()}


def unbroken_log(metadata: TableMetadata) -> list[SnapshotLogEntry]:
    """The end of `snapshot-log`, from the last place where an expired snapshot's entry may have been taken out.

    An entry says that its snapshot was current until the next entry. So Iceberg's specification has every entry
    before an expired snapshot go with it, but PyIceberg removes only that snapshot's own.
    """
    snapshots, log = {each.snapshot_id: each for each in metadata.snapshots}, metadata.snapshot_log

    def is_unbroken(earlier: SnapshotLogEntry, later: SnapshotLogEntry) -> bool:
        before, after = snapshots.get(earlier.snapshot_id), snapshots.get(later.snapshot_id)
        if before is None or after is None:
            return False
        if after.parent_snapshot_id == before.snapshot_id:
            return True
        # After a rollback, only the sequence numbers can show that nothing came between.
        first = before.sequence_number or 0
        since = sum((each.sequence_number or 0) > first for each in snapshots.values())
        return (after.sequence_number or 0) < first and first + since + 1 == metadata.next_sequence_number()

    return log[next((at for at in range(len(log) - 1, 0, -1) if not is_unbroken(log[at - 1], log[at])), 0) :]
