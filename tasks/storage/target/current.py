"""Bringing the current table up to date: the last version of each key replaces the one it has."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import split_places
from connectors.types.arrays import Vector, mask
from tasks.header_columns import DELETES, KEY, OPERATION


def apply_versions(table: PendingCommit, index: KeyIndex, versions: pa.Table) -> int:
    """Apply versions and delete markers, given in order. Returns the change in the number of rows."""
    index.follow(table)
    digests, latest = last_of_each_key(index.digests(versions[KEY]))
    replaced = index.locate(digests)
    replaced = replaced[replaced != NOWHERE]
    survives = np.zeros(len(versions), np.bool_)
    survives[latest] = True
    survives &= ~mask(pc.is_in(versions[OPERATION], pa.array(DELETES)))
    surviving = versions.filter(survives)
    data = table.place(surviving) if len(surviving) else []
    table.delete(sorted(_by_path(index, replaced), key=lambda each: each[0]))
    digest_of = np.zeros(len(versions), np.int64)
    digest_of[latest] = np.arange(len(latest))
    digest_of = digest_of[survives]
    index.record(digests, [(file, digest_of[rows]) for file, rows in data], table)
    return len(surviving) - len(replaced)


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


def _by_path(index: KeyIndex, places: Vector) -> Iterator[tuple[str, Vector]]:
    paths = index.paths()
    return ((paths[file], positions) for file, positions in split_places(places))
