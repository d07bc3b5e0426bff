"""Giving the changes of a table with no key their hdr__key: a row's hash, and its number among equal rows.

The equal rows that a table has are numbered from 1 with no gap, as a load numbers them. So an insert takes the next
number, a delete takes the highest, and how many there are can be found by probing the key index.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, Vector, mask, whole
from connectors.types.batch import DELETE, INSERT
from tasks.header_columns import KEY, MOVED, OPERATION
from tasks.landing_zone.header_values import with_occurrences
from tasks.tables.versions import with_columns

IsLive = Callable[[pa.Array], Mask]
"""Tells which keys have a row in the current table."""


@dataclass(frozen=True)
class KeyedChanges:
    """Changes that each have a whole hdr__key."""

    rows: pa.Table
    lacks_rows: bool
    """Whether any was left out since its old row could not be found. The table is then unlike its source."""


def with_keys(changes: pa.Table, is_live: IsLive) -> KeyedChanges:
    """`changes` have only their hash as hdr__key. An update is a delete, and then an insert that is marked as moved."""
    changes = _without_idle_updates(changes)
    hashes = whole(changes[KEY]).dictionary_encode()
    codes = hashes.indices.to_numpy()
    inserts, deletes = (mask(pc.equal(changes[OPERATION], each)) for each in (INSERT, DELETE))
    before = _counts_before(codes, inserts.astype(np.int64) - deletes, count_equal_rows(hashes.dictionary, is_live))
    # What is neither is an update that came with no old row.
    kept = inserts | (deletes & (before > 0))
    headers = {
        KEY: with_occurrences(whole(changes[KEY]), before + inserts),
        MOVED: pa.array(mask(changes[MOVED]) & np.roll(kept, 1)),
    }
    return KeyedChanges(with_columns(changes, headers).filter(kept), lacks_rows=not kept.all())


def count_equal_rows(hashes: pa.Array, is_live: IsLive) -> Vector:
    """How many rows have each hash. It doubles a guess and then bisects, so a million take 40 probes."""
    present, absent = np.zeros(len(hashes), np.int64), np.zeros(len(hashes), np.int64)
    open_ = np.arange(len(hashes))
    while len(open_):
        low, high = present[open_], absent[open_]
        guesses = np.where(high == 0, np.maximum(2 * low, 1), (low + high) // 2)
        found = is_live(with_occurrences(hashes.take(open_), guesses))
        present[open_[found]], absent[open_[~found]] = guesses[found], guesses[~found]
        open_ = open_[absent[open_] != present[open_] + 1]
    return present


def _without_idle_updates(changes: pa.Table) -> pa.Table:
    """One that changes no column of ours would end a row's version only to begin the same again."""
    hashes = whole(changes[KEY])
    is_idle = mask(changes[MOVED]).copy()
    is_idle[:1] = False
    is_idle[1:] &= mask(pc.equal(hashes[1:], hashes[:-1]))
    return changes.filter(~(is_idle | np.roll(is_idle, -1))) if is_idle.any() else changes


def _counts_before(codes: Vector, steps: Vector, stored: Vector) -> Vector:
    """How many rows with its hash each change finds. A delete that finds none leaves none."""
    order = np.argsort(codes, kind="stable")
    groups, steps = codes[order].astype(np.int64), steps[order]
    earlier = np.cumsum(steps) - steps
    unbounded = stored[groups] + earlier - earlier[np.searchsorted(groups, groups)]
    # Each group is put below all before it, so that one running minimum starts afresh in each.
    offsets = groups * (len(codes) + 1)
    shortfall = np.minimum.accumulate(np.minimum(unbounded, 0) - offsets) + offsets
    before = np.empty(len(codes), np.int64)
    before[order] = unbounded - shortfall
    return before
