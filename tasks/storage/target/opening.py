"""Opening a target's tables, and repairing what a crash, a rollback or changed settings left unfinished."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.catalog import Lake
from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.pending_commit import PendingCommit
from tasks.header_columns import DELETES, KEY, OPERATION, SEQUENCE, lake_columns
from tasks.selection.names import CHANGES
from tasks.storage.target.current import apply_versions
from tasks.storage.target.pair import PrivacyRewrite, TablePair
from tasks.storage.target.renaming import find_renaming
from tasks.tables.history import unregister_history
from tasks.tables.target_spec import TargetSpec
from tasks.tables.target_table import TRIMMED, TargetTable
from tasks.tables.versions import markers, numbered

_WINDOW_BYTES = 4 * parquet.BATCH_BYTES


def open_pair(
    lake: Lake, target: TargetSpec, index: KeyIndex, scratch: Path, privacy_rewrite: PrivacyRewrite
) -> TablePair:
    """The tables as they were really committed, made level with each other and given the target's settings."""
    current, changes = find_renaming(lake, target)
    written = (current, changes) if target.keeps_history else (current,)
    was_dropped = current is None and changes is not None and changes.is_loaded
    was_damaged = was_dropped or any(table.is_rolled_back for table in written if table)
    pair = TablePair(lake, target, index, scratch, privacy_rewrite, current, changes, was_damaged=was_damaged)
    for table in pair.both:
        table.conform(target)
    _level(pair)
    if pair.current:
        _count_new_checks(pair.current, target)
    for table in pair.both:
        if table.may_commit and table.is_changed:
            table.commit(table.progress, rewrite=True)
    pair.register_view()
    if pair.dormant:
        unregister_history(lake, target.name, target.owner)
    return pair


def _level(pair: TablePair) -> None:
    """Bring whichever table is behind level with the other."""
    changes, current = pair.changes, pair.current
    if changes and changes.progress.order > pair.progress.order:
        pair.current = current = current or pair.create("", changes.layout)
        _catch_up_current(current, changes, pair.index)
    pair.protect_history(changes)
    if not pair.target.keeps_history:
        pair.changes, pair.dormant = None, changes
    elif current and current.is_loaded and (not changes or changes.progress.order < current.progress.order):
        pair.changes = changes = changes or pair.create(CHANGES, current.layout)
        _catch_up_changes(changes, current, pair.scratch)
        # Its delete markers took sequence numbers, which the current table must not give again.
        if changes.progress.order > current.progress.order:
            current.commit(changes.progress)


def _count_new_checks(current: TargetTable, target: TargetSpec) -> None:
    """A validation rule starts with the rows that are there."""
    known, wanted = current.progress.failures, set(map(str, target.checks))
    if current.may_commit and known.keys() != wanted:
        kept = {name: count for name, count in known.items() if name in wanted}
        rows = (each.rows for each in current.pending.scan(current.pending.fields))
        progress = current.progress.model_copy(update={"failures": kept})
        progress.count_failures(rows, [check for check in target.checks if str(check) not in known])
        current.commit(progress, rewrite=True)


def _catch_up_current(current: TargetTable, changes: TargetTable, index: KeyIndex) -> None:
    """Apply the versions that only the changes table has: after a crash between their commits."""
    is_rewritten = changes.needs_erasure
    current.needs_erasure |= is_rewritten
    if is_rewritten:
        # A protected column may have changed type in place. No old file will stay, so any field can be replaced.
        types = dict(zip(changes.layout.lineages, changes.layout.columns.columns, strict=True))
        fields = zip(current.pending.named(current.layout.names), current.layout.lineages, strict=True)
        current.retype({each: types[id_].type for each, id_ in fields if id_ in types}, current.layout)
    current.evolve(changes.layout)
    names = list(lake_columns(changes.layout.columns))
    # A delete marker that we never applied may have been trimmed away.
    is_trimmed = current.progress.sequence < int(changes.table.properties.get(TRIMMED, 0))
    from_start = not current.is_loaded or is_trimmed or is_rewritten
    if from_start:
        current.pending.remove([*current.pending.data_files, *current.pending.delete_files])
        current.pending.append(_between(changes.pending, names, 0, 0), names)
    done, window = 0 if from_start else current.progress.sequence, 1 << 18
    while done < changes.progress.sequence:
        versions = _gather(_between(changes.pending, names, done + 1, done + window), bounded=window > 1)
        if versions is None:
            window //= 2
            continue
        if versions:
            apply_versions(current.pending, index, pa.concat_tables(versions).sort_by(SEQUENCE))
        done += window
    current.commit(changes.progress)
    index.save()


def _catch_up_changes(changes: TargetTable, current: TargetTable, scratch: Path) -> None:
    """Start or resume history from the current rows: it was off, or its table was lost."""
    progress = current.progress.model_copy(deep=True)
    changes.evolve(current.layout)
    if not changes.is_loaded:
        changes.former.starts = time.time_ns() // 1000
    else:
        changes.former.end_staleness(time.time_ns() // 1000)
        changes.former.note_gap(changes.last_version_time(), time.time_ns() // 1000)
        for keys in _vanished(changes.pending, current.pending, scratch):
            closing = numbered(markers(keys, "d", time.time_ns() // 1000), progress.sequence)
            changes.pending.append([closing], closing.column_names)
            progress.sequence += len(closing)
    names = list(lake_columns(current.layout.columns))
    first = changes.progress.sequence + 1 if changes.is_loaded else 0
    changes.pending.append(_between(current.pending, names, first, current.progress.sequence), names)
    changes.commit(progress)


def _between(table: PendingCommit, names: list[str], first: int, last: int) -> Iterator[pa.Table]:
    ranges = ((file, table.bounds(file, SEQUENCE)) for file in table.data_files)
    files = [file for file, (least, greatest) in ranges if least <= last and greatest >= first]
    for batch in table.scan(table.named(names), files):
        sequences = batch.rows[SEQUENCE]
        if len(rows := batch.rows.filter(pc.and_(pc.greater_equal(sequences, first), pc.less_equal(sequences, last)))):
            yield rows


def _gather(batches: Iterator[pa.Table], *, bounded: bool) -> list[pa.Table] | None:
    """All the batches, or None if they take too much memory."""
    held, size = [], 0
    for rows in batches:
        held.append(rows)
        size += rows.nbytes
        if bounded and size > _WINDOW_BYTES:
            return None
    return held


def _vanished(changes: PendingCommit, current: PendingCommit, scratch: Path) -> Iterator[pa.Table]:
    """The keys that have an open version, but no row in the current table."""
    import duckdb

    names = [KEY, OPERATION, SEQUENCE]
    schema = pa.schema([(KEY, pa.string()), (OPERATION, pa.string()), (SEQUENCE, pa.int64()), ("live", pa.bool_())])
    batches = (
        batch
        for table in (changes, current)
        for each in table.scan(table.named(names))
        for batch in each.rows.append_column("live", pa.repeat(table is current, len(each.rows))).to_batches()
    )
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        duckdb.connect(config={"memory_limit": "256MB", "temp_directory": folder, "threads": 1}) as connection,
    ):
        connection.register("versions", pa.RecordBatchReader.from_batches(schema, batches))
        vanished = connection.sql(
            f"SELECT {KEY} FROM versions GROUP BY ALL "
            f"HAVING NOT bool_or(live) AND arg_max({OPERATION}, {SEQUENCE}) NOT IN {DELETES}"
        )
        for batch in vanished.to_arrow_reader(1 << 18):
            yield pa.table(batch)
