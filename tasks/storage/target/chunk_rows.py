import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import places_in
from connectors.object_store.store import ObjectStore
from connectors.types.schema import Schema
from tasks.header_columns import KEY, lake_columns
from tasks.landing_zone.records import ChunkRead, Entry, Loaded, OlderFiles
from tasks.privacy.keys import Keyring
from tasks.storage.schema.forward import brought_forward, sliced_for_defaults
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.touched import TouchedKeys


class LandedChunk(NamedTuple):
    """A chunk, and the entries for what DDL has done to the table since."""

    entry: ChunkRead
    later: Sequence[Entry]


class ChunkRows(LoadRows):
    """A reader of a read's chunks as one load, in the schema that the read ended with."""

    def __init__(
        self, store: ObjectStore, schema: Schema, chunks: Sequence[LandedChunk], scratch: Path, keyring: Keyring
    ) -> None:
        super().__init__(store, schema, [file for chunk in chunks for file in chunk.entry.files], scratch, keyring)
        self._schema = schema
        self._keyring = keyring
        self._chunks = [chunk for chunk in chunks for _ in chunk.entry.files]

    def is_as_landed(self, file: int) -> bool:
        return self._chunks[file].entry.columns == self._schema and not self._chunks[file].later

    def position_of(self, file: int) -> int:
        return self._chunks[file].entry.position

    def batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        left_out, kept = self.left_out.of(file), 0
        for start, rows in self.all_batches(file, names):
            some = rows.filter(~left_out.mask(start, len(rows))) if len(left_out) else rows
            if len(some):
                yield kept, some
                kept += len(some)

    def all_batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        """With the rows that are left out."""
        if self.is_as_landed(file):
            yield from self.stored_batches(file, names)
            return
        # An edit may need any column to tell which rows stay.
        columns, later, start = self._chunks[file].entry.columns, self._chunks[file].later, 0
        landed = LoadRows(self.store, columns, [self.files[file]], self.scratch, self._keyring)
        batches = (rows for _, rows in landed.stored_batches(0, list(lake_columns(columns))))
        for rows in sliced_for_defaults(batches, later):
            some = brought_forward(rows, columns, later, self._schema).select(names)
            yield start, some
            start += len(some)

    def leave_out_superseded(self, touched: TouchedKeys) -> None:
        """Keep only the rows that are as they were at the read's start: their chunk cannot have seen any change."""
        for file, chunk in enumerate(self._chunks) if touched else ():
            for start, rows in self.all_batches(file, [KEY]):
                superseded = np.flatnonzero(touched.first_changes(rows[KEY]) < chunk.entry.position)
                self.left_out.add(places_in(file, start + superseded))

    def leave_out_repeats(self) -> None:
        """Keep only the last row with each key. A change outside the log can move a row from one range to another."""
        seed = os.urandom(16)
        entries = (
            np.column_stack([digest([rows[KEY]], seed), places_in(file, start + np.arange(len(rows)))])
            for file in range(len(self.files))
            for start, rows in self.all_batches(file, [KEY])
        )
        for ordered in runs.merged(runs.spill(self.scratch, entries)):
            self.left_out.add(ordered[np.roll(runs.repeats(ordered), -1), 2])


def rows_of(load: Loaded, store: ObjectStore, scratch: Path, keyring: Keyring) -> LoadRows:
    """A reader of a load, in the columns that it ended with."""
    if not load.older:
        return LoadRows(store, load.columns, load.files, scratch, keyring)
    chunks, start = [], 0
    for some in (*load.older, OlderFiles(count=len(load.files), columns=load.columns, later=())):
        files, start = load.files[start : start + some.count], start + some.count
        entry = ChunkRead(columns=some.columns, read_id="", files=files, position=0, time=load.time)
        chunks.append(LandedChunk(entry, some.later))
    return ChunkRows(store, load.columns, chunks, scratch, keyring)
