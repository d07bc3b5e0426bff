"""Bringing the current table up to date: the last version of each key replaces the one it has."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile

from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import split_places
from connectors.threads import thread_pool
from connectors.types.arrays import Mask, Vector, arrow_type, mask
from tasks.header_columns import DELETES, KEY, OPERATION

_TINY_ROWS, _TINY_BYTES = 10_000, 256 << 10
_SHARED_BYTES = 4 << 20
"""From this size, encoding a batch once for both tables is worth a second file in the history, for its other rows."""


def apply_versions(
    table: PendingCommit,
    index: KeyIndex,
    versions: pa.Table,
    on_written: Callable[[list[DataFile], Mask], object] = lambda *_: None,
) -> int:
    """Apply versions and delete markers, given in order. Returns the change in the number of rows.

    `on_written` is given the new data files, and which of the versions they hold.
    """
    index.follow(table)
    digests, latest = last_of_each_key(index.digests(versions[KEY]))
    survives = _surviving(versions, latest)
    data = table.place(versions if survives.all() else versions.filter(survives)) if survives.any() else []
    on_written([file for file, _ in data], survives)
    replaced = index.locate(digests)
    replaced = replaced[replaced != NOWHERE]
    table.delete(sorted(_by_path(index, replaced), key=lambda each: each[0]))
    digest_of = np.zeros(len(versions), np.int64)
    digest_of[latest] = np.arange(len(latest))
    digest_of = digest_of[survives]
    index.record(digests, [(file, digest_of[rows]) for file, rows in data], table)
    return len(digest_of) - len(replaced)


def apply_with_history(
    current: PendingCommit, changes: PendingCommit, index: KeyIndex, versions: pa.Table, history: pa.Table
) -> int:
    """As `apply_versions`, and append `history`: the same rows, but for what it notes in delete markers."""
    names, work = versions.column_names, list[Future[object]]()

    def share(files: list[DataFile], held: Mask) -> None:
        for file in files:
            changes.copy_from(current, file)
        changes.append([history.filter(~held)], names)

    # Encoding releases the interpreter, so the two tables' files are written at once.
    with thread_pool("history", 1) as beside:
        if versions.nbytes >= _SHARED_BYTES and changes.can_copy_from(current, names):
            added = apply_versions(current, index, versions, lambda *new: work.append(beside.submit(share, *new)))
        else:
            work.append(beside.submit(changes.append, [history], names))
            added = apply_versions(current, index, versions)
        work[0].result()
    return added


def is_worth_rewriting(table: PendingCommit, versions: pa.Table) -> bool:
    """Whether the table is so tiny that writing it whole costs less than a delete file and its compaction would.

    Inserts alone need no delete file, and stay an append for those who read the table incrementally.
    """
    files = table.data_files
    rows, size = sum(file.record_count for file in files), sum(file.file_size_in_bytes for file in files)
    if rows + len(versions) > _TINY_ROWS or size > _TINY_BYTES or not table.partitioning.is_plain:
        return False
    # Several row groups mean long values, however well they compress.
    is_short = all(len(file.split_offsets or ()) == 1 for file in files)
    is_same = table.fields == table.table.fields and {each.name for each in table.fields} == {*versions.column_names}
    return is_short and is_same and not pc.all(pc.equal(versions[OPERATION], "I")).as_py()


def rewrite_with_versions(table: PendingCommit, versions: pa.Table) -> int:
    """As `apply_versions`, but into one new file. It needs no index, which is built again if anything else does."""
    _, latest = last_of_each_key(digest([versions[KEY]], os.urandom(16)))
    files, rows_before = [*table.data_files, *table.delete_files], 0

    def rows() -> Iterator[pa.Table]:
        nonlocal rows_before
        for each in table.scan(table.fields):
            rows_before += len(each.rows)
            yield each.rows.filter(pc.invert(pc.is_in(each.rows[KEY], versions[KEY])))
        yield versions.filter(_surviving(versions, latest)).select(schema.names).cast(schema)

    schema = pa.schema((field.name, arrow_type(field.type)) for field in table.fields)
    written = table.append(rows(), schema.names)
    table.remove(files)
    return sum(file.record_count for file in written) - rows_before


def delete_indexed(table: PendingCommit, index: KeyIndex, places: Callable[[], Iterable[tuple[str, Vector]]]) -> None:
    """Delete some rows, and take them out of the index, which would otherwise be built again whole.

    No row that stays may have one of their keys.
    """
    if is_indexed := index.is_built and index.reflects(table):
        index.follow(table)
        keys = (rows for path, positions in places() for rows in table.take(path, positions, table.named([KEY])))
        for rows in parquet.gathered(keys):
            index.record(index.digests(rows[KEY]), [], table)
    table.delete(places())
    if is_indexed:
        index.note_rewrites(table)


def stored_rows(table: PendingCommit, index: KeyIndex, keys: pa.Array, names: Sequence[str]) -> Iterator[pa.Table]:
    """These columns of the live rows that have these keys, in any order."""
    index.follow(table)
    places = index.locate(index.digests(keys))
    for path, positions in _by_path(index, places[places != NOWHERE]):
        yield from table.fetch(path, positions, table.named(names))


def last_of_each_key(digests: Vector) -> tuple[Vector, Vector]:
    """The distinct digests in order, and the last row with each."""
    entries = runs.in_order(np.column_stack([digests, np.arange(len(digests), dtype=np.uint64)]))
    last = entries.compress(~np.roll(runs.repeats(entries), -1), axis=0)
    return last[:, :2], last[:, 2].astype(np.int64)


def _surviving(versions: pa.Table, latest: Vector) -> Mask:
    """Which are the last of their key, and no delete marker."""
    is_latest = np.zeros(len(versions), np.bool_)
    is_latest[latest] = True
    return is_latest & ~mask(pc.is_in(versions[OPERATION], pa.array(DELETES)))


def _by_path(index: KeyIndex, places: Vector) -> Iterator[tuple[str, Vector]]:
    paths = index.paths()
    return ((paths[file], positions) for file, positions in split_places(places))
