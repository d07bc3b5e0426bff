"""Which of a table's rows a merge replaces, by digests of their keys that are sorted on disk."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import PlaceSet
from connectors.types.arrays import Vector

_NEW = np.uint64(2**64 - 1)


def replaced_places(
    new: Iterable[pa.Table], old: Iterable[tuple[Vector, pa.Table]], key: Sequence[str], scratch: Path
) -> PlaceSet:
    """Both are given by their key's columns, and old rows with their places. Raises unless the new keys are keys."""
    seed, found, repeated = os.urandom(16), PlaceSet(), 0
    subject, remedy = f"The key ({', '.join(key)})", "Name another, or set those rows aside with a validate step."

    def entries() -> Iterable[Vector]:
        for keys in filter(len, new):
            if any(column.null_count for column in keys.columns):
                raise LakehouseError(f"{subject} is NULL in some rows, so they cannot be merged.", remedy)
            yield np.column_stack([digest(keys.columns, seed), np.full(len(keys), _NEW)])
        yield from (np.column_stack([digest(keys.columns, seed), places]) for places, keys in old)

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for ordered in runs.merged(runs.spill(Path(folder), entries())):
            follows, is_new = runs.repeats(ordered), ordered[:, 2] == _NEW
            firsts = np.maximum.accumulate(np.where(follows, 0, np.arange(len(ordered))))
            repeated += int(np.count_nonzero(follows & is_new))
            found.add(ordered[is_new[firsts] & ~is_new, 2])
    if repeated:
        raise LakehouseError(f"{subject} is not unique: {repeated:,} rows repeat another's.", remedy)
    return found
