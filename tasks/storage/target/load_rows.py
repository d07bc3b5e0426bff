import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import PlaceSet
from connectors.object_store.store import ObjectStore
from connectors.types.arrays import Vector
from connectors.types.schema import Schema
from tasks.header_columns import KEY, lake_columns
from tasks.landing_zone.header_values import with_occurrences
from tasks.landing_zone.landed_files import LandedFiles
from tasks.landing_zone.records import LandedFile
from tasks.privacy.keys import Keyring
from tasks.privacy.methods import comparable


class LoadRows:
    """A reader of one load's files, as rows that each have their own hdr__key, even equal ones of a keyless table."""

    def __init__(
        self, store: ObjectStore, schema: Schema, files: Sequence[LandedFile], scratch: Path, keyring: Keyring
    ) -> None:
        self.files = files
        self.comparable = partial(comparable, schema=schema, keyring=keyring)
        self.store = store
        self.left_out = PlaceSet()
        """The rows of its files that do not count."""
        self.scratch = scratch
        self._landed = LandedFiles(store, files)
        self._fields = {field.name: field for field in parquet.numbered(lake_columns(schema).items())}
        self._firsts = np.cumsum([0, *(file.rows for file in files)])
        self._has_key = bool(schema.key)

    def is_as_landed(self, file: int) -> bool:
        """Whether a file's rows need no conversion."""
        return True

    def batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """Columns of one file, each batch with the position of its first row."""
        for start, rows in self.stored_batches(file, names):
            yield start, self._numbered(rows, self._firsts[file] + start)

    def stored_batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """As `batches`, but a keyless row has only its hash as hdr__key."""
        start = 0
        with parquet.GroupedFile(self._landed.open(file)) as opened:
            for group in range(opened.num_row_groups):
                for rows in parquet.read_group(opened, group, [self._fields[name] for name in names]):
                    yield start, rows
                    start += len(rows)

    def chosen(self, places: PlaceSet, names: Sequence[str]) -> Iterator[tuple[int, Vector, pa.Table]]:
        """The rows at these places, with their file and positions."""
        for file in places.files():
            for start, rows in self.batches(file, names):
                at = np.flatnonzero(places.of(file).mask(start, len(rows)))
                yield file, start + at, rows.take(at)

    def _numbered(self, rows: pa.Table, first: int) -> pa.Table:
        if self._has_key or KEY not in rows.column_names:
            return rows
        keys = with_occurrences(rows[KEY], self._earlier[first : first + len(rows)] + 1)
        return rows.set_column(rows.column_names.index(KEY), KEY, keys)

    @cached_property
    def _earlier(self) -> Vector:
        """Keyless rows land with only their hash. Equal ones are told apart by counting them."""
        seed = os.urandom(16)
        entries = (
            np.column_stack([digest([rows[KEY]], seed), np.arange(len(rows), dtype=np.uint64) + int(first + start)])
            for file, first in enumerate(self._firsts[:-1])
            for start, rows in self.stored_batches(file, [KEY])
        )
        earlier = np.memmap(self.scratch / "occurrences", np.int64, "w+", shape=int(self._firsts[-1]))
        for ordered in runs.merged(runs.spill(self.scratch, entries)):
            at, repeated = np.arange(len(ordered)), runs.repeats(ordered)
            rank = at - np.maximum.accumulate(np.where(repeated, 0, at))
            earlier[ordered[repeated, 2]] = rank[repeated]
        return earlier
