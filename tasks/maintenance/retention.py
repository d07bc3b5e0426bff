"""`history_retention`: removing the versions that had ended before it began."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.failpoints import Failpoint
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.pending_commit import PendingCommit, Scanned
from connectors.iceberg.row_sets import PlaceSet, RowSet, places_in
from connectors.types.arrays import Vector, mask
from tasks.header_columns import DELETES, FROM, KEY, OPERATION, SEQUENCE
from tasks.maintenance.policy import FileStats, one_step
from tasks.tables.target_table import TRIMMED, TargetTable


def outlived(changes: PendingCommit, cutoff: int, scratch: Path) -> dict[str, RowSet]:
    """By data file: the rows that a later one had replaced by `cutoff`, and old markers that close nothing.

    A marker goes only once it is alone, so removing any part of these never reopens a version.
    """
    files = [file for file in changes.data_files if changes.bounds(file, FROM)[0] < cutoff]
    numbers, seed = {file.file_path: number for number, file in enumerate(files)}, os.urandom(16)

    def entries(batch: Scanned) -> Vector:
        rows = batch.rows
        is_marker = mask(pc.is_in(rows[OPERATION], pa.array(DELETES)))
        ranks = (rows[SEQUENCE].to_numpy() * 2 + is_marker).astype(np.uint64)
        all_ = np.column_stack([digest([rows[KEY]], seed), ranks, places_in(numbers[batch.path], batch.positions)])
        return all_.compress(mask(pc.less(rows[FROM].cast(pa.int64()), cutoff)), axis=0)

    found = PlaceSet()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        batches = changes.scan(changes.named([KEY, OPERATION, SEQUENCE, FROM]), files)
        for ordered in filter(len, runs.merged(runs.spill(Path(folder), map(entries, batches)))):
            starts = np.flatnonzero(~runs.repeats(ordered))
            sizes, ranks = np.diff(starts, append=len(ordered)), ordered[:, 2]
            is_replaced = ranks < np.repeat(np.maximum.reduceat(ranks, starts), sizes)
            is_lone_marker = (ranks % 2 == 1) & (np.repeat(sizes, sizes) == 1)
            found.add(ordered[is_replaced | is_lone_marker, 3])
    return {files[number].file_path: found.of(number) for number in found.files()}


def trim(changes: TargetTable, rows: dict[str, RowSet], cutoff: int) -> int:
    """Remove one step's worth of these rows from the table, and from `rows`. Returns how many."""
    pending = changes.pending
    files = {file.file_path: file for file in pending.data_files if file.file_path in rows}
    step = one_step([FileStats(path, file.file_size_in_bytes, file.record_count) for path, file in files.items()])
    removed = {file.path: rows.pop(file.path) for file in step}
    if not removed:
        rows.clear()
        return 0
    count = sum(map(len, removed.values()))
    for path, deleted in pending.deleted().items():
        removed.get(path, RowSet()).add(deleted.rows())
    changes.former.starts = max(changes.history_starts, cutoff)
    pending.rewrite([files[path] for path in removed], removed)
    changes.commit(changes.progress, properties={TRIMMED: str(changes.progress.sequence)})
    Failpoint.HISTORY_TRIMMED.reach()
    return count
