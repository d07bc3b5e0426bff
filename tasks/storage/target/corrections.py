"""Making single rows of the current table equal to the source's, at a cost that follows those rows."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.digests import digest
from connectors.types.arrays import Vector, mask, whole
from tasks.header_columns import DELETES, KEY, MOVED, OPERATION, ORIGINALS
from tasks.storage.target.unsent import Filled, Lookup, last_rows
from tasks.tables.versions import markers, with_columns

Fill = Callable[[pa.Table, Lookup], Iterator[Filled]]
"""Makes changes whole, given a way to find their rows' earlier versions."""


def corrections(
    rows: pa.Table, names: Sequence[str], stored: Lookup, comparable: Callable[[pa.Table], pa.Table]
) -> pa.Table:
    """As changes: those of the rows that the table lacks, or has with other values. Each key comes once."""
    seed, keys, columns = os.urandom(16), whole(rows[KEY]), [KEY, ORIGINALS, *names]

    def digests(some: pa.Table) -> Vector:
        return digest(comparable(some.select(columns)).columns, seed)

    wanted, is_there, is_same = digests(rows), np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.bool_)
    for some in parquet.gathered(stored(keys, columns)):
        at = pc.index_in(some[KEY], keys).to_numpy()
        is_there[at], is_same[at] = True, (digests(some) == wanted[at]).all(axis=1)
    headers = {OPERATION: pc.if_else(is_there, "u", "i"), MOVED: pa.repeat(False, len(rows))}
    return with_columns(rows, headers).filter(~is_same)


def removals(
    keys: pa.Array, identity: Sequence[str], schema: pa.Schema, stored: Lookup, time: int
) -> Iterator[pa.Table]:
    """As changes with this schema: the deletion of whichever of these keys the table has."""
    for some in parquet.gathered(list(stored(keys, [*identity, KEY]))):
        closing = with_columns(markers(some, "d", time), {MOVED: pa.repeat(False, len(some))})
        yield pa.concat_tables([schema.empty_table(), closing], promote_options="default")


def last_versions(rows: pa.Table) -> pa.Table:
    """The last row with each key."""
    return rows.take(last_rows(whole(rows[KEY])))


def rolled_forward(seen: pa.Table, changes: Iterable[pa.Table], fill: Fill) -> tuple[pa.Table, pa.Array]:
    """Rows that a chunk saw at some point among these changes, as the last of them left each. Deleted ones are gone.

    Whichever version the chunk saw, it has the right value in a column that no change sent, and the changes have it
    for any other. That fails for a row that came from another key, so the keys of such rows are given instead.
    So are those whose last change has a value that could not be computed. If all of a row's changes have one, the
    table has none of them, and the row is also given as it was seen: otherwise a busy row would never be updated.
    """
    latest, unknown = last_versions(seen), [pa.array([], pa.string())]
    keys = whole(latest[KEY])
    as_seen, is_lost, has_whole_change = latest, np.zeros(len(keys), np.bool_), np.zeros(len(keys), np.bool_)

    def lookup(wanted: pa.Array, names: Sequence[str]) -> Iterator[pa.Table]:
        yield latest.filter(pc.is_in(latest[KEY], wanted)).select(names)

    for some in parquet.gathered(each.filter(pc.is_in(each[KEY], keys)) for each in changes):
        unknown.append(whole(some[KEY]).filter(mask(some[MOVED])))
        for filled in fill(with_columns(some, {MOVED: pa.repeat(False, len(some))}), lookup):
            versions = pa.concat_tables([latest, filled.rows.select(latest.column_names)], promote_options="default")
            latest = last_versions(versions)
            at = pc.index_in(filled.rows[KEY], keys).to_numpy()
            lost, last = filled.is_lost, last_rows(whole(filled.rows[KEY]))
            is_lost[at[last]], has_whole_change[at[~lost]] = lost[last], True
    moved = pa.concat_arrays(unknown).unique()
    live = latest.filter(pc.invert(pc.is_in(latest[OPERATION], pa.array(DELETES))))
    is_unknown = pc.is_in(live[KEY], pa.concat_arrays([moved, keys.filter(is_lost)]))
    known = [
        live.filter(pc.invert(is_unknown)),
        as_seen.filter(is_lost & ~has_whole_change & ~mask(pc.is_in(keys, moved))),
    ]
    return pa.concat_tables(known, promote_options="default"), whole(live[KEY].filter(is_unknown))
