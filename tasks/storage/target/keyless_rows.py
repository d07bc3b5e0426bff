"""Joining the chunks of a table that has no key to the log, which gives its rows as they are at the read's end.

Equal rows are all in one chunk, which counted them at an exact position, so only the changes from there on count. Rows
that no chunk has were absent at some position, and it does not matter which: replay their changes from none, and let
a delete that finds none leave none. That count is never above the true one, so it is right from that position on.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import PlaceSet, places_in
from connectors.local_faults import writing_to
from connectors.types.arrays import Mask, Vector, arrow_type, mask
from connectors.types.batch import DELETE, INSERT
from connectors.types.schema import Schema
from tasks.header_columns import FROM, KEY, LOADED, OPERATION, ORIGINALS, POSITION, SEQUENCE, lake_columns
from tasks.landing_zone.records import LandedFile
from tasks.landing_zone.window import has_unsent
from tasks.privacy.keys import Keyring
from tasks.storage.target.chunk_rows import ChunkRows
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.touched import TouchedKeys
from tasks.tables.versions import with_columns

# An entry is a row's digest, its kind, the position of its chunk or its change, and its place.
_KIND, _POSITION, _PLACE = 2, 3, 4
READ, INSERTED, DELETED = range(3)


class KeylessRows(LoadRows):
    """A reader of chunks and later inserts as one load at `time`, without the rows that were deleted by then."""

    def __init__(
        self,
        schema: Schema,
        chunks: ChunkRows,
        touched: TouchedKeys,
        changes: Iterable[pa.Table],
        time: int,
        keyring: Keyring,
    ) -> None:
        """`changes` are all those from before the first chunk's position to after the last one's, in order."""
        self.lacks_rows = False
        """Whether any change did not have its whole row, so that the result may be wrong."""
        self._chunks = chunks
        self._types = {name: arrow_type(type_) for name, type_ in lake_columns(schema).items()}
        self._headers = {OPERATION: LOADED, SEQUENCE: 0, FROM: time}
        self._files = list(chunks.files)
        self._seed = os.urandom(16)
        self._gone = PlaceSet()
        spilled = runs.spill(chunks.scratch, self._read_entries(touched))
        spilled += runs.spill(chunks.scratch, map(self._change_entries, parquet.gathered(changes)))
        for ordered in filter(len, runs.merged(spilled)):
            kept = surviving(runs.repeats(ordered), ordered[:, _KIND], ordered[:, _POSITION])
            self._gone.add(ordered[~kept & (ordered[:, _KIND] != DELETED), _PLACE])
        super().__init__(chunks.store, schema, self._files, chunks.scratch, keyring)

    def stored_batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        gone, start, kept = self._gone.of(file), 0, 0
        for rows in self._all_rows(file, names):
            some = rows.filter(~gone.mask(start, len(rows))) if len(gone) else rows
            start += len(rows)
            if len(some):
                yield kept, self._as_loaded(some, names)
                kept += len(some)

    def _all_rows(self, file: int, names: Sequence[str]) -> Iterator[pa.Table]:
        if file < len(self._chunks.files):
            yield from (rows for _, rows in self._chunks.all_batches(file, names))
        else:
            with pq.ParquetFile(self._files[file].key) as spooled:
                rows = spooled.read(use_threads=False)
            yield rows.select(names).cast(pa.schema((name, self._types[name]) for name in names))

    def _as_loaded(self, rows: pa.Table, names: Sequence[str]) -> pa.Table:
        headers = ((name, pa.scalar(value, self._types[name])) for name, value in self._headers.items())
        return with_columns(rows, {name: pa.repeat(each, len(rows)) for name, each in headers if name in names})

    def _read_entries(self, touched: TouchedKeys) -> Iterator[Vector]:
        for file in range(len(self._chunks.files)) if touched else ():
            for start, rows in self._chunks.all_batches(file, [KEY]):
                at = np.flatnonzero(touched.holds(rows[KEY]))
                kinds, positions = np.full(len(at), READ), np.full(len(at), self._chunks.position_of(file))
                if len(at):
                    yield self._entries(rows[KEY].take(at), kinds, positions, places_in(file, start + at))

    def _change_entries(self, changes: pa.Table) -> Vector:
        """It also keeps the inserts, as one more file. A long load has many thousand files of changes."""
        is_whole = mask(pc.is_in(changes[OPERATION], pa.array([INSERT, DELETE]))) & ~has_unsent(changes)
        self.lacks_rows |= not is_whole.all()
        changes = changes.filter(is_whole)
        inserts = mask(pc.equal(changes[OPERATION], INSERT))
        places = places_in(len(self._files), (np.cumsum(inserts) - 1).clip(0))
        if inserts.any():
            self._spool(changes.filter(inserts))
        return self._entries(changes[KEY], np.where(inserts, INSERTED, DELETED), changes[POSITION].to_numpy(), places)

    def _spool(self, inserts: pa.Table) -> None:
        path = Path(self._chunks.scratch, f"{uuid.uuid4().hex}.parquet")
        rows = self._as_loaded(inserts, list(self._types)).select(list(self._types))
        with writing_to(path):
            pq.write_table(rows, path, compression="lz4", use_dictionary=False, write_statistics=False)
        originals = len(rows) - rows[ORIGINALS].null_count
        self._files.append(LandedFile(key=str(path), rows=len(rows), size=path.stat().st_size, originals=originals))

    def _entries(self, keys: pa.ChunkedArray, *fields: Vector) -> Vector:
        return np.column_stack([digest([keys], self._seed), *(each.astype(np.uint64) for each in fields)])


def surviving(repeats: Mask, kinds: Vector, positions: Vector) -> Mask:
    """Which rows are there at the end. Equal ones are together: those of their chunk, and then their changes in order.

    `repeats` is true for all but the first of each such group.
    """
    starts, groups = np.flatnonzero(~repeats), np.cumsum(~repeats) - 1
    read_at = np.where(kinds[starts] == READ, positions[starts], 0)
    steps = np.where(positions >= read_at[groups], np.where(kinds == DELETED, -1, 1), 0)

    def running(numbers: Vector) -> Vector:
        sums = np.cumsum(numbers)
        return np.asarray(sums - (sums - numbers)[starts][groups])

    left = np.add.reduceat(steps, starts) - np.minimum(np.minimum.reduceat(running(steps), starts), 0)
    return np.asarray((steps > 0) & (running((steps > 0).astype(np.int64)) <= left[groups]))
