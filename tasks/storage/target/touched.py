"""The keys that the log changed while a dataset was read in chunks. For those, the log decides, and not the chunks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.types.arrays import Mask, Vector

NEVER = np.uint64(2**64 - 1)
"""The first change of a key that has had none."""
# An entry is a key's digest, the position of its first change, and whether any of its changes lacked a value.
_FIRST, _LACKS, _WIDTH = 2, 3, 4


class Touches(NamedTuple):
    """Some changes, in the log's order."""

    keys: pa.ChunkedArray
    positions: Vector
    has_unsent: Mask


class TouchedKeys:
    """A set of keys on local disk, each with the position of its first change."""

    def __init__(self, touches: Iterable[Touches], scratch: Path) -> None:
        self._seed = os.urandom(16)
        self.has_unsent = False
        spilled = runs.spill(scratch, map(self._entries, touches))
        run = runs.write_run(scratch, _WIDTH, map(_one_for_each_key, filter(len, runs.merged(spilled))))
        self._sorted = run.mapped() if run.length else None

    def __bool__(self) -> bool:
        return self._sorted is not None

    def first_changes(self, keys: pa.Array | pa.ChunkedArray) -> Vector:
        return self._field(keys, _FIRST, NEVER)

    def holds(self, keys: pa.Array | pa.ChunkedArray) -> Mask:
        return np.asarray(self.first_changes(keys) != NEVER)

    def had_unsent(self, keys: pa.Array | pa.ChunkedArray) -> Mask:
        return self._field(keys, _LACKS, np.uint64(0)).astype(np.bool_)

    def _field(self, keys: pa.Array | pa.ChunkedArray, field: int, default: np.uint64) -> Vector:
        if self._sorted is None or not len(keys):
            return np.full(len(keys), default)
        at = runs.find(self._sorted, digest([keys], self._seed))
        return np.where(at < 0, default, self._sorted[at, field])

    def _entries(self, some: Touches) -> Vector:
        self.has_unsent |= bool(some.has_unsent.any())
        fields = (some.positions.astype(np.uint64), some.has_unsent.astype(np.uint64))
        return np.column_stack([digest([some.keys], self._seed), *fields])


def _one_for_each_key(ordered: Vector) -> Vector:
    starts = np.flatnonzero(~runs.repeats(ordered))
    distinct = ordered[starts]
    distinct[:, _FIRST] = np.minimum.reduceat(ordered[:, _FIRST], starts)
    distinct[:, _LACKS] = np.maximum.reduceat(ordered[:, _LACKS], starts)
    return distinct
