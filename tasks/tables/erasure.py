"""Removing, at once, every file of a table that its current snapshot does not need. They have values that must go."""

from collections.abc import Callable

from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.update import RemovePropertiesUpdate, RemoveSnapshotRefUpdate, RemoveSnapshotsUpdate

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.iceberg.location import TableLocation, file_name, names_of_expired, own_tag, referenced_names
from connectors.iceberg.table import LakeTable, model

ERASING = "lakehouse.erasing"
"""A table's property, from the commit that takes values out until its older snapshots and files are gone."""


def erase_past(table: LakeTable, commit: Callable[[], None]) -> None:
    """`commit` adds a snapshot with fresh manifests: old ones name removed files, with their least and greatest values.

    It can be cut off anywhere and done again.
    """
    if not table.may_delete:
        raise LakehouseError(
            f"Old files of {table.name} have values that must be erased, but it has gc.enabled = false.",
            "Remove that table property.",
        )
    iceberg = table.iceberg
    location = TableLocation(iceberg)
    # No file of ours that is there before a commit, and not in it, can be committed later.
    listed = location.files()
    commit()
    used = referenced_names(iceberg) | names_of_expired(iceberg, 0)
    live = {file_name(file.file_path) for file in table.files()}
    # Once the snapshots are gone, nothing would tell another writer's old files from its next commit's.
    location.delete(file for file in listed if file.name in used - live and file.name.endswith(".parquet"))
    metadata = iceberg.metadata
    old = [each.snapshot_id for each in metadata.snapshots if each.snapshot_id != metadata.current_snapshot_id]
    tags = [model(RemoveSnapshotRefUpdate, ref_name=name) for name in metadata.refs if name != MAIN_BRANCH]
    table.update(*tags, model(RemoveSnapshotsUpdate, snapshot_ids=old))
    Failpoint.PAST_EXPIRED.reach()
    needed = referenced_names(iceberg)
    ours = (file for file in listed if file.name in used or own_tag(iceberg) in file.name)
    location.delete(file for file in ours if file.name not in needed and ".metadata.json" not in file.name)
    table.update(RemovePropertiesUpdate(removals=[ERASING]))
