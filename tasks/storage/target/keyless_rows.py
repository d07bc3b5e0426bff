"""Working out the rows that a table with no key had at a read's start, from its chunks and the changes since.

Equal rows are all in one chunk, which counted them at an exact position, so the changes before that are undone. Rows
that no chunk has were absent at some position, and it does not matter which: their count was never below zero, and
reached it, so it began as high as their changes ever took it down.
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
from tasks.privacy.keys import Keyring
from tasks.storage.target.chunk_rows import ChunkRows
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.touched import TouchedKeys
from tasks.tables.versions import with_columns

# An entry is a row's digest, its kind, the position of its chunk or its change, and its place.
_KIND, _POSITION, _PLACE = 2, 3, 4
READ, INSERTED, DELETED = range(3)


class KeylessRows(LoadRows):
    """A reader of chunks and deleted rows as one load, as of the read's start at `time`."""

    def __init__(
        self,
        schema: Schema,
        chunks: ChunkRows,
        touched: TouchedKeys,
        changes: Iterable[pa.Table],
        time: int,
        keyring: Keyring,
    ) -> None:
        """`changes` are all those from the start to after every chunk's position, in order."""
        self._chunks = chunks
        self._types = {name: arrow_type(type_) for name, type_ in lake_columns(schema).items()}
        self._headers = {OPERATION: LOADED, SEQUENCE: 0, FROM: time}
        self._files = list(chunks.files)
        self._seed = os.urandom(16)
        self._gone = PlaceSet()
        spilled = runs.spill(chunks.scratch, self._read_entries(touched))
        spilled += runs.spill(chunks.scratch, map(self._change_entries, parquet.gathered(changes)))
        for ordered in filter(len, runs.merged(spilled)):
            kept = at_start(runs.repeats(ordered), ordered[:, _KIND], ordered[:, _POSITION])
            self._gone.add(ordered[~kept & (ordered[:, _KIND] != INSERTED), _PLACE])
        super().__init__(chunks.store, schema, self._files, chunks.scratch, keyring)

    def stored_batches(self, file: int, names: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        gone, start, kept = self._gone.of(file), 0, 0
        for rows in self._all_rows(file, names):
            some = rows.filter(~gone.mask(start, len(rows))) if len(gone) else rows
            start += len(rows)
            if len(some):
                yield kept, some
                kept += len(some)

    def _all_rows(self, file: int, names: Sequence[str]) -> Iterator[pa.Table]:
        if file < len(self._chunks.files):
            yield from (rows for _, rows in self._chunks.all_batches(file, names))
        else:
            with pq.ParquetFile(self._files[file].key) as spooled:
                rows = spooled.read(use_threads=False)
            yield rows.select(names).cast(pa.schema((name, self._types[name]) for name in names))

    def _read_entries(self, touched: TouchedKeys) -> Iterator[Vector]:
        for file in range(len(self._chunks.files)) if touched else ():
            for start, rows in self._chunks.all_batches(file, [KEY]):
                at = np.flatnonzero(touched.holds(rows[KEY]))
                kinds, positions = np.full(len(at), READ), np.full(len(at), self._chunks.position_of(file))
                if len(at):
                    yield self._entries(rows[KEY].take(at), kinds, positions, places_in(file, start + at))

    def _change_entries(self, changes: pa.Table) -> Vector:
        """It also keeps the deleted rows, as one more file. A long load has many thousand files of changes."""
        # Any other is an update that came with no old row, which asks for a reload when it is applied.
        changes = changes.filter(pc.is_in(changes[OPERATION], pa.array([INSERT, DELETE])))
        deletes = mask(pc.equal(changes[OPERATION], DELETE))
        places = places_in(len(self._files), (np.cumsum(deletes) - 1).clip(0))
        if deletes.any():
            self._spool(changes.filter(deletes))
        return self._entries(changes[KEY], np.where(deletes, DELETED, INSERTED), changes[POSITION].to_numpy(), places)

    def _spool(self, deleted: pa.Table) -> None:
        path = Path(self._chunks.scratch, f"{uuid.uuid4().hex}.parquet")
        headers = {name: pa.scalar(value, self._types[name]) for name, value in self._headers.items()}
        rows = with_columns(deleted, {name: pa.repeat(each, len(deleted)) for name, each in headers.items()})
        rows = rows.select(list(self._types))
        with writing_to(path):
            pq.write_table(rows, path, compression="lz4", use_dictionary=False, write_statistics=False)
        originals = len(rows) - rows[ORIGINALS].null_count
        self._files.append(LandedFile(key=str(path), rows=len(rows), size=path.stat().st_size, originals=originals))

    def _entries(self, keys: pa.ChunkedArray, *fields: Vector) -> Vector:
        return np.column_stack([digest([keys], self._seed), *(each.astype(np.uint64) for each in fields)])


def at_start(repeats: Mask, kinds: Vector, positions: Vector) -> Mask:
    """Which read or deleted rows stand for those that were there at the start.

    Equal ones are together: those of their chunk, and then their changes in order. `repeats` marks all but the first.
    """
    starts, groups = np.flatnonzero(~repeats), np.cumsum(~repeats) - 1
    steps = (kinds == INSERTED).astype(np.int64) - (kinds == DELETED)

    def running(numbers: Vector) -> Vector:
        sums = np.cumsum(numbers)
        return np.asarray(sums - (sums - numbers)[starts][groups])

    undone = np.add.reduceat((kinds == READ) - steps * (positions < positions[starts][groups]), starts)
    counts = np.where(kinds[starts] == READ, undone, -np.minimum.reduceat(running(steps), starts))
    is_candidate = kinds != INSERTED
    return np.asarray(is_candidate & (running(is_candidate.astype(np.int64)) <= counts[groups]))
