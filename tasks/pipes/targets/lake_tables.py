"""What the Iceberg and Delta targets share: checks on rows that are added to a table, and the keys of a merge."""

import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import PlaceSet
from connectors.types.arrays import Vector
from connectors.types.schema import CODE, NUMBER_TYPES

_RESPELT = ("boolean", "float", "double", "date", "timestamp", "timestamptz")
_NEW = np.uint64(2**64 - 1)


def require_same_spelling(values: pa.ChunkedArray, type_: str, held: str, column: str, table: str) -> None:
    """A file's types are inferred anew at each run. But 00501 is not 501, and the text 1.50 is not the text 1.5."""
    if type_ == "string" and held.startswith(NUMBER_TYPES) and pc.any(pc.match_substring_regex(values, CODE)).as_py():
        raise LakehouseError(
            f"{column} is {held} in {table}, and a value like 007 does not fit that.",
            f"Set types: {{{column}: string}} and run once with mode: replace, or cast it in a sql step.",
        )
    if held == "string" and type_ in _RESPELT and values.null_count < len(values):
        raise LakehouseError(
            f"{column} is string in {table} but {type_} now, and would not keep its spelling.",
            f"Set types: {{{column}: string}} on its source, or cast it in a sql step.",
        )


def require_whole_rows(columns: Collection[str], held: Collection[str], table: str) -> None:
    given = {name.casefold() for name in columns}
    if missing := [name for name in held if name.casefold() not in given]:
        raise LakehouseError(
            f"A merge replaces whole rows of {table}, and these have no column {missing[0]}.",
            f"Add it in a sql step, if need be as NULL AS {missing[0]}, or run once with mode: replace.",
        )


def replaced_places(
    new: Iterable[pa.Table], old: Iterable[tuple[Vector, pa.Table]], key: Sequence[str], scratch: Path
) -> PlaceSet:
    """The places of the `old` rows that have the key of a `new` one, found by sorting digests of the keys on disk.

    Both have only the key's columns. Raises if a new key is NULL or repeats.
    """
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
