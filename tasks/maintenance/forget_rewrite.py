"""Erasing versions of some keys from a dataset's tables, and the old files that may still have erased values."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import RowSet
from connectors.types.arrays import Vector, mask
from tasks.header_columns import KEY, SEQUENCE
from tasks.landing_zone.log import apply_position_of_file, folder_name
from tasks.landing_zone.packs import erase_packed
from tasks.landing_zone.records import START, ForgetRequest, Span
from tasks.selection.selection import DatasetConfig
from tasks.tables.copies import Copy
from tasks.tables.target_table import TRIMMED, TargetTable

_EVER = 2**63 - 1


def places_of(
    table: PendingCommit, spans: Sequence[Span], *, with_deleted: bool = False
) -> Iterator[tuple[str, Vector]]:
    """The versions in these spans, as a data file and positions in it."""
    keys = pa.array([each.key for each in spans], pa.string())
    for each in table.scan(table.named([KEY, SEQUENCE]), deleted={} if with_deleted else None) if spans else ():
        if not (is_near := mask(pc.is_in(each.rows[KEY], keys))).any():
            continue
        near = each.rows.filter(is_near)
        sequences, is_within = near[SEQUENCE].to_numpy(), np.zeros(len(near), np.bool_)
        for key, first, last in spans:
            is_within |= mask(pc.equal(near[KEY], key)) & (sequences >= first) & (sequences <= last)
        if is_within.any():
            yield each.path, each.positions[is_near][is_within]


def answer_forget_requests(
    requests: Collection[ForgetRequest], current: TargetTable | None, changes: TargetTable | None, config: DatasetConfig
) -> int:
    """Erase what they name, and commit. Returns how many of the current table's live rows went."""
    if whole := [Span(key, 0, _EVER) for request in requests for key in request.keys]:
        # A key that has come back since it was asked for is left alone.
        gone = [each for each in whole if not (current and any(places_of(current.pending, [each])))]
        erase(gone, current, changes, DatasetConfig())
    return erase([span for request in requests for span in request.spans], current, changes, config)


def erase(
    spans: Sequence[Span], current: TargetTable | None, changes: TargetTable | None, config: DatasetConfig
) -> int:
    """Returns how many of the current table's live rows went. The tables' old files must then be erased."""
    live = sum(len(positions) for _, positions in places_of(current.pending, spans)) if current else 0
    has_every_version = changes and config.history and not config.history_retention and not changes.former.gaps
    for table in filter(None, (changes, current)):
        pending = table.pending
        deleted = pending.deleted()
        # A deleted row stays in its data file until that is rewritten. With no history to tell which of them were this
        # row under an earlier key, they all go.
        holding = set() if has_every_version else set(deleted)
        for path, positions in places_of(pending, spans, with_deleted=True):
            deleted.setdefault(path, RowSet()).add(positions)
            holding.add(path)
        pending.rewrite([file for file in pending.data_files if file.file_path in holding], deleted)
        stale = [file for file in pending.delete_files if holding & pending.deleted([file]).keys()]
        kept = pending.deleted(stale)
        pending.remove(stale)
        staying = kept.keys() & {file.file_path for file in pending.data_files}
        pending.delete((path, kept[path].rows()) for path in sorted(staying))
        # Older snapshots may have it even if this one does not.
        table.needs_erasure = True
        progress = table.progress.model_copy(deep=True)
        progress.counts.rows = max(progress.counts.rows - live, 0)
        table.commit(progress, properties={TRIMMED: str(progress.sequence)} if table is changes else {})
    return live


def erase_leftovers(copy: Copy, cache: Path) -> None:
    """For a dataset that no task stores: delete its landing files, and any caches and old files that must be erased.

    Should it be stored again, a step whose file is gone is a gap, which a reload mends.
    """
    name, epoch = copy.selected.name, copy.selected.epoch
    files = (file for log in copy.logs.values() for file in log.store.list(log.files_of(name)))
    # It has files of a later epoch if it was selected again just now.
    copy.zone.store.delete([file.key for file in files if (apply_position_of_file(file.key) or START)[0] <= epoch])
    erase_packed(copy.logs["cdc"], name, lambda place: place[0] <= epoch)
    if tables := [each for each in copy.tables if each.needs_erasure]:
        own = cache / copy.zone.folder
        for folder in (own / "verify", *own.glob(f"*/index/{folder_name(name)}")):
            shutil.rmtree(folder, ignore_errors=True)
        for table in tables:
            table.erase_past()
