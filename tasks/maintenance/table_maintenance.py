"""The upkeep that commits to a table, and so goes through the table's one writer."""

import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.failpoints import Failpoint
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.pending_commit import PendingCommit, Scanned
from connectors.iceberg.row_sets import PlaceSet, RowSet, places_in
from connectors.iceberg.settings import UpkeepSettings
from connectors.types.arrays import Vector, mask
from tasks.header_columns import DELETES, FROM, KEY, OPERATION, SEQUENCE
from tasks.maintenance.compaction import CompactionPlan, Compactor, carry_out
from tasks.maintenance.expiry import MaintenanceJob, Pins, expiry, log_repair
from tasks.maintenance.policy import FileStats, Thresholds, one_step
from tasks.tables.target_table import TRIMMED, TargetTable

_FEW_DELETES = 10_000
_TRIMS_PER_RETENTION = 10
"""Finding old versions reads every old key, so it is not done often."""


@dataclass
class TableMaintenance:
    """The jobs that one table is due. It caches what is costly to find out, and can be made afresh at any time."""

    settings: UpkeepSettings
    thresholds: Thresholds
    retention: float | None
    stamp: Path
    """A local file whose time says when old versions were last looked for."""
    pins: Pins

    def __post_init__(self) -> None:
        self._compactor = Compactor()
        self._outlived: dict[str, RowSet] = {}
        self._cutoff = 0

    def next_job(self, table: TargetTable, index: KeyIndex | None) -> MaintenanceJob | None:
        return next(filter(None, self.jobs(table, index)), None)

    def may_have_job(self, table: TargetTable) -> bool:
        """A quick look, which says yes if it would take long to tell."""
        is_costly = self.retention is not None or sum(f.record_count for f in table.pending.delete_files) > _FEW_DELETES
        return is_costly or self.next_job(table, None) is not None

    def jobs(self, table: TargetTable, index: KeyIndex | None) -> Iterator[MaintenanceJob | None]:
        """What the table needs as it is now. Doing one makes the rest out of date."""
        if not table.may_commit:
            return
        yield self._trimming(table)
        if self.settings.enabled:
            yield expiry(table.table, self.settings, self.thresholds, self.pins)
            plan = self._compactor.plan(table.pending, self.thresholds)
            yield MaintenanceJob(str(plan), partial(self._compact, table, plan, index)) if plan else None
        else:
            yield log_repair(table.table)

    def _compact(self, table: TargetTable, plan: CompactionPlan, index: KeyIndex | None) -> None:
        pending = table.pending
        index = index if index and index.reflects(pending) else None
        carry_out(plan, pending)
        Failpoint.COMPACTION_WRITTEN.reach()
        table.commit(table.progress, rewrite=True)
        Failpoint.COMPACTION_COMMITTED.reach()
        if index:
            index.note_rewrites(table.pending)
            index.follow(table.pending)
            index.save()

    def _trimming(self, table: TargetTable) -> MaintenanceJob | None:
        """`history_retention`: removing the versions that had ended before it began."""
        if self.retention is None:
            return None
        looked = self.stamp.stat().st_mtime if self.stamp.exists() else 0
        if not self._outlived and time.time() - looked > self.retention / _TRIMS_PER_RETENTION:
            self._cutoff = int((time.time() - self.retention) * 1e6)
            self._outlived = _outlived(table.pending, self._cutoff, self.stamp.parent)
            if not self._outlived:
                self.stamp.touch()
        count = sum(map(len, self._outlived.values()))
        return MaintenanceJob(f"remove {count:,} old versions", partial(self._trim, table)) if count else None

    def _trim(self, changes: TargetTable) -> None:
        """Remove one step's worth of the outlived rows."""
        pending = changes.pending
        files = {file.file_path: file for file in pending.data_files if file.file_path in self._outlived}
        step = one_step([FileStats(path, file.file_size_in_bytes, file.record_count) for path, file in files.items()])
        removed = {file.path: self._outlived.pop(file.path) for file in step}
        if not removed:
            self._outlived.clear()
            return
        for path, deleted in pending.deleted().items():
            removed.get(path, RowSet()).add(deleted.rows())
        changes.former.starts = max(changes.history_starts, self._cutoff)
        pending.rewrite([files[path] for path in removed], removed)
        changes.commit(changes.progress, properties={TRIMMED: str(changes.progress.sequence)})
        Failpoint.HISTORY_TRIMMED.reach()


def _outlived(changes: PendingCommit, cutoff: int, scratch: Path) -> dict[str, RowSet]:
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
