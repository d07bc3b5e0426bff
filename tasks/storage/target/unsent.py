"""Filling in values that the source left out because they had not changed."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.parquet import BATCH_BYTES
from connectors.types.arrays import Mask, Vector, mask, whole
from connectors.types.sizes import value_sizes
from tasks.header_columns import KEY, MOVED, ORIGINALS, UNSENT
from tasks.landing_zone.header_values import joined, members_of

_FILL_BYTES = 2 * BATCH_BYTES
"""A small message can stand for a huge value, so what filling adds has a limit of its own."""

Lookup = Callable[[pa.Array, Sequence[str]], Iterator[pa.Table]]
"""Gives columns of the current table's rows that have some keys."""


@dataclass(frozen=True)
class Filled:
    """Changes with their unsent values filled in, as far as earlier versions had them."""

    rows: pa.Table
    lost: Mapping[str, Mask]
    """By column: the changes whose value no earlier version has."""

    @property
    def is_lost(self) -> Mask:
        """The changes that lack a value in any column."""
        return np.asarray(np.logical_or.reduce([np.zeros(len(self.rows), np.bool_), *self.lost.values()]))

    @property
    def lost_keys(self) -> pa.Array:
        return whole(self.rows[KEY]).filter(self.is_lost)

    @property
    def keys_left_lost(self) -> pa.Array:
        """Those of `lost_keys` whose last change here is a lost one."""
        last = last_rows(keys := whole(self.rows[KEY]))
        return keys.take(last[self.is_lost[last]])

    def without_losses(self) -> pa.Table:
        return self.rows.filter(~self.is_lost) if self.lost else self.rows

    def with_losses_noted(self) -> pa.Table:
        members = members_of(whole(self.rows[ORIGINALS]))
        for name, where in self.lost.items():
            members[name] = pc.if_else(where, "(not sent)", members.get(name, pa.scalar(None, pa.string())))
        originals = joined(members, len(self.rows))
        return self.rows.set_column(self.rows.column_names.index(ORIGINALS), ORIGINALS, originals)


def filled(changes: pa.Table, names: Sequence[str], lookup: Lookup) -> Iterator[Filled]:
    """The changes, whole, in slices. Each must be applied before the next is asked for."""
    unsent = {
        names[int(column.removeprefix(UNSENT))]: mask(changes[column])
        for column in changes.column_names
        if column.startswith(UNSENT) and pc.any(changes[column]).as_py()
    }
    if not unsent:
        yield Filled(changes, {})
        return
    moved = mask(changes[MOVED])
    can_split = len(_edges(moved, 2)) > 2
    outcome = _fill(changes, unsent, moved, lookup, _FILL_BYTES if can_split else None)
    if isinstance(outcome, Filled):
        yield outcome
    else:
        # Each try that fails has read its values for nothing, so the slices aim at half of the limit.
        for start, stop in itertools.pairwise(_edges(moved, 2 * math.ceil(outcome / _FILL_BYTES))):
            yield from filled(changes[start:stop], names, lookup)


def _edges(moved: Mask, slices: int) -> list[int]:
    """Where about so many equal slices begin and end. A key change is two rows, which must stay together."""
    starts = np.arange(slices) * len(moved) // slices
    return sorted({0, *(starts + moved[starts]).tolist(), len(moved)})


def _fill(
    changes: pa.Table, unsent: Mapping[str, Mask], moved: Mask, lookup: Lookup, limit: int | None
) -> Filled | int:
    """If that would take more than `limit` bytes, it gives only an estimate of how many."""
    count, keys = len(changes), whole(changes[KEY])
    own = np.arange(count)
    # A row under a new key continues from where the delete just before it does.
    asks_as = own - moved
    previous = _previous_versions(keys)[asks_as]
    wanting = np.logical_or.reduce(list(unsent.values())) & (previous < 0)
    wanted_keys = keys.take(asks_as[wanting])
    columns = [KEY, ORIGINALS, *unsent]
    stored, size, distinct = [changes.select(columns)[:0]], 0, wanted_keys.unique()
    for rows in lookup(distinct, columns):
        stored.append(rows)
        size += rows.nbytes
        if limit is not None and size > limit:
            return int(max(size, size * len(distinct) // sum(map(len, stored))))
    # Stored rows follow the batch's own. A row with no earlier version points at its own NULL.
    versions = pa.concat_tables([changes.select(columns), *stored])
    at = pc.index_in(wanted_keys, whole(versions[KEY][count:])).fill_null(-1).to_numpy()
    previous[wanting] = np.where(at < 0, own[wanting], at + count)
    sources = {name: _resolve(np.where(rows, previous, own), len(versions)) for name, rows in unsent.items()}
    size = sum(int(value_sizes(versions[name])[rows].sum()) for name, rows in sources.items())
    if limit is not None and size > limit:
        return size
    # A value that its type cannot hold is in hdr__originals, and is carried over from there.
    members = members_of(whole(versions[ORIGINALS]))
    originals = {name: text.take(sources[name]) if name in sources else text[:count] for name, text in members.items()}
    lost = {}
    for name, rows in sources.items():
        values = versions[name].take(rows)
        changes = changes.set_column(changes.column_names.index(name), name, values)
        lost[name] = unsent[name] & mask(values.is_null()) & mask(originals.get(name, values).is_null())
    changes = changes.set_column(changes.column_names.index(ORIGINALS), ORIGINALS, joined(originals, count))
    return Filled(changes, {name: where for name, where in lost.items() if where.any()})


def last_rows(keys: pa.Array) -> Vector:
    """For each distinct key, in order of first appearance: the last row that has it."""
    from_end = pc.index_in(keys.unique(), keys.take(np.arange(len(keys) - 1, -1, -1))).to_numpy()
    return np.asarray(len(keys) - 1 - from_end)


def _previous_versions(keys: pa.Array) -> Vector:
    """For each row, the last one before it with the same key, or -1."""
    codes = keys.dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    previous = np.full(len(keys), -1)
    follows = codes[order][1:] == codes[order][:-1]
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def _resolve(links: Vector, length: int) -> Vector:
    """Follow each row's chain of links to its end, doubling the stride each time."""
    ends = np.concatenate([links, np.arange(len(links), length)])
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return ends[: len(links)]
