"""What the deletes of parents did to a child's rows, where that is certain. Nothing here does any I/O.

A delete reaches each version that had the parent's values when it committed. The log does not order it among the
child's changes of the same transaction, so a row that was written there is left to a read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, Vector, mask, null_where, whole
from connectors.types.batch import DELETE, INSERT, UPDATE, CascadeEffect
from tasks.header_columns import DELETES, FROM, KEY, OPERATION, POSITION
from tasks.tables.versions import with_columns

_NEVER = np.iinfo(np.int64).max


class ParentDeletes(NamedTuple):
    """The deletes that cascade along one foreign key."""

    values: pa.Table
    """Under the names of the child's columns, and with each one's hdr__position and hdr__from_timestamp."""
    effect: CascadeEffect | None
    """None if they only may have reached the rows that have these values."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.values.column_names if name not in (POSITION, FROM)]


class Effects(NamedTuple):
    """The changes that the log lacks, each with its position and time, and the rows for which they are not known."""

    deleted: pa.Table
    """With the values that they had."""
    nulled: pa.Table
    unsure_keys: pa.Array


class _Hits(NamedTuple):
    """For each version: the first of one foreign key's deletes that found it."""

    of: ParentDeletes
    positions: Vector
    times: Vector


def effects_of(deletes: Sequence[ParentDeletes], versions: pa.Table, is_stale: Mask) -> Effects:
    """`versions` has some stored rows, at position 0, and then all the changes of their keys and of others, in order.

    `is_stale` marks those that the source may have changed in some other way.
    """
    codes = whole(versions[KEY]).dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    versions, codes, is_stale = versions.take(order), codes[order], is_stale[order]
    starts, has_next = versions[POSITION].to_numpy(), np.append(codes[1:] == codes[:-1], False)
    ends = np.where(has_next, np.roll(starts, -1), _NEVER)
    is_reinserted = has_next & np.roll(mask(pc.equal(versions[OPERATION], INSERT)), -1)
    is_live = ~mask(pc.is_in(versions[OPERATION], pa.array(DELETES)))
    # An insert shows that its key had gone by then. Any other change comes first, or else overwrites what was done.
    hits = [_first_hits(each, versions, starts, np.where(is_live, ends - ~is_reinserted, -1)) for each in deletes]
    gone_at, gone_time = np.full(len(versions), _NEVER), np.zeros(len(versions), np.int64)
    for each in (each for each in hits if each.of.effect == "delete"):
        gone_at, gone_time = (
            np.minimum(gone_at, each.positions),
            np.where(each.positions < gone_at, each.times, gone_time),
        )
    first = np.minimum.reduce([each.positions for each in hits])
    is_gone = gone_at < _NEVER
    is_unsure = is_stale | (first == starts) | ((first < _NEVER) & has_next & (is_gone != is_reinserted))
    for each in hits:
        # Setting a column to NULL also ends what another foreign key with that column referred to.
        overlaps = (o.positions < _NEVER for o in hits if o is not each and {*o.of.names} & {*each.of.names})
        is_unsure |= (each.positions < gone_at) & (each.of.effect is None or np.logical_or.reduce([*overlaps]))
    is_unsure, is_hit = np.isin(codes, codes[is_unsure]), first < _NEVER
    nulls = [each for each in hits if each.of.effect == "null"]
    nulled = [_nulled(versions, nulls, at, ~is_unsure & (each.positions < gone_at)) for at, each in enumerate(nulls)]
    return Effects(
        _changes(versions, is_gone & ~is_unsure, DELETE, gone_at, gone_time),
        pa.concat_tables(nulled or [_changes(versions, np.zeros_like(is_hit), UPDATE, gone_at, gone_time)]),
        whole(versions[KEY]).filter(is_hit & is_unsure).unique(),
    )


def _first_hits(deletes: ParentDeletes, versions: pa.Table, starts: Vector, lasts: Vector) -> _Hits:
    """Each version lives from its start through its last position."""
    count, values = len(versions), deletes.values
    columns = (pa.concat_arrays([whole(versions[name]), whole(values[name])]) for name in deletes.names)
    coded = np.column_stack([each.dictionary_encode().indices.fill_null(-1).to_numpy() for each in columns])
    codes = np.unique(coded, axis=0, return_inverse=True)[1].reshape(-1)
    positions, times = values[POSITION].to_numpy(), values[FROM].cast(pa.int64()).to_numpy()
    ranks = np.unique(np.concatenate([starts, positions]), return_inverse=True)[1]
    places = codes * len(ranks) + ranks
    order = np.argsort(places[count:])
    following = np.searchsorted(places[count:][order], places[:count])
    at = order[np.minimum(following, len(order) - 1)]
    is_hit = (following < len(order)) & (codes[count:][at] == codes[:count]) & (positions[at] <= lasts)
    # A foreign key with a NULL in it refers to nothing.
    return _Hits(deletes, np.where(is_hit & (coded[:count] >= 0).all(axis=1), positions[at], _NEVER), times[at])


def _nulled(versions: pa.Table, nulls: Sequence[_Hits], at: int, is_set: Mask) -> pa.Table:
    """What one of the foreign keys made. Several that were set in one transaction make one version."""
    positions = nulls[at].positions
    for other in nulls[:at]:
        is_set = is_set & (other.positions != positions)
    rows = _changes(versions, is_set, UPDATE, positions, nulls[at].times)
    for each in nulls:
        is_null = (each.positions <= positions)[is_set]
        rows = with_columns(rows, {name: null_where(whole(rows[name]), is_null) for name in each.of.names})
    return rows


def _changes(versions: pa.Table, chosen: Mask, operation: str, positions: Vector, times: Vector) -> pa.Table:
    rows = versions.filter(chosen)
    headers = {OPERATION: pa.repeat(operation, len(rows)), POSITION: pa.array(positions[chosen])}
    return with_columns(rows, headers | {FROM: pa.array(times[chosen], pa.timestamp("us", "UTC"))})
