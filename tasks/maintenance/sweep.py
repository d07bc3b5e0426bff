"""Deleting orphan files: those under a table's location that no snapshot needs."""

import time
from collections.abc import Iterable

from rich.filesize import decimal

from connectors.errors import Problem
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.location import TableLocation, file_name, names_of_expired, own_tag, referenced_names
from connectors.iceberg.snapshot_log import past_snapshots
from connectors.object_store.store import Stored
from tasks.maintenance.policy import anchor_time

ORPHAN_AGE = 3 * 86_400
"""Another writer's file may be part of a commit that is still to come, for this many seconds."""
_FOLDERS = ("data/", "metadata/")
_METADATA = (".metadata.json", ".metadata.json.gz")
_SUFFIXES = (".parquet", ".avro", ".puffin", ".stats", *_METADATA)
_CLOCK_SLACK = 2.0
"""S3 gives times in whole seconds."""


def sweep(lake: Lake, name: str, window: float, pinned: Iterable[str], *, dry_run: bool) -> list[str | Problem]:
    """Safe beside a writer: a file of ours that is older than a snapshot can never be committed.

    `pinned` are the metadata files that mirrors have given out. Returns what was done, and what stood in the way.
    """
    table = lake.table(name)
    if table is None or not table.may_delete:
        return []
    iceberg, now = table.iceberg, time.time()
    location = TableLocation(iceberg)
    anchor = anchor_time([each.time for each in past_snapshots(iceberg.metadata)], window, now)
    live = referenced_names(iceberg) | names_of_expired(iceberg, anchor or 0) | set(map(file_name, pinned))
    orphans = [file for file in location.files() if file.name not in live]
    metadata_files = [file for file in orphans if file.name.endswith(_METADATA)]
    owners = dict(zip(metadata_files, location.table_uuids(metadata_files), strict=True))
    own_uuid = str(iceberg.metadata.table_uuid)
    is_shared = any(owner not in (None, own_uuid) for owner in owners.values())
    anyones_before = now - max(ORPHAN_AGE, window)
    ours_before = anchor - _CLOCK_SLACK if anchor else 0

    def is_needless(file: Stored) -> bool:
        if not (file.key.startswith(_FOLDERS) and file.name.endswith(_SUFFIXES)):
            return False
        if own_tag(iceberg) in file.name or owners.get(file) == own_uuid:
            return file.modified < max(ours_before, anyones_before)
        return not is_shared and file.modified < anyones_before

    needless = list(filter(is_needless, orphans))
    if needless and not dry_run:
        location.delete(needless)
        Failpoint.FILES_SWEPT.reach()
    outcomes: list[str | Problem] = []
    if needless:
        outcomes.append(f"delete {len(needless):,} files ({decimal(sum(file.size for file in needless))})")
    if is_shared:
        cause = f"{name} shares its location with another table, so only files that we wrote are removed from it."
        remedy = f"Move that table out of {iceberg.location()}, or delete its files if it was dropped."
        outcomes.append(Problem(cause=cause, remedy=remedy))
    return outcomes
