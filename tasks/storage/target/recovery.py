"""Bringing one of a dataset's tables level with the other."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.pending_commit import PendingCommit
from tasks.header_columns import DELETES, KEY, OPERATION, SEQUENCE, lake_columns
from tasks.storage.target.current import apply_versions
from tasks.tables.target_table import TRIMMED, TargetTable
from tasks.tables.versions import markers, numbered

_WINDOW_BYTES = 4 * parquet.BATCH_BYTES


def catch_up_current(current: TargetTable, changes: TargetTable, index: KeyIndex) -> None:
    """Apply the versions that only the changes table has: after a crash between their commits."""
    is_rewritten = changes.owes_erasure
    current.owes_erasure |= is_rewritten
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


def catch_up_changes(changes: TargetTable, current: TargetTable, scratch: Path) -> None:
    """Start or resume history from the current rows: it was off, or its table was lost."""
    progress = current.progress.model_copy(deep=True)
    changes.evolve(current.layout)
    if not changes.is_loaded:
        changes.former.starts = time.time_ns() // 1000
    if changes.is_loaded:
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
