"""Comparing a load with the current table, by digests that are sorted on disk."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyiceberg.manifest import DataFile

from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.pending_commit import PendingCommit, Scanned
from connectors.iceberg.row_sets import PlaceSet, places_in
from connectors.types.arrays import Mask, Vector, mask
from tasks.header_columns import KEY, ORIGINALS
from tasks.storage.target.load_rows import LoadRows

# An entry is the key's digest, the row's digest, and a place whose top two bits say whose it is.
_ROW, _PLACE = slice(2, 4), 4
_IGNORED, _SOURCE, _LAKE = 1, 2, 3
_SIDE_SHIFT = 62


@dataclass
class Differences:
    """How a load differs from a table, as sets of places in their files."""

    table: PendingCommit
    paths: list[str]
    """The table's data files, by the numbers that its places use."""
    new: PlaceSet = field(default_factory=PlaceSet)
    """Rows of the load that the table lacks, or has with other values."""
    changed: PlaceSet = field(default_factory=PlaceSet)
    """Those of `new` that it has with other values."""
    stale: PlaceSet = field(default_factory=PlaceSet)
    """Rows of the table that those replace."""
    missing: PlaceSet = field(default_factory=PlaceSet)
    """Rows of the table that the load lacks."""
    doubled: PlaceSet = field(default_factory=PlaceSet)
    """Rows of the table whose key an earlier row has too."""
    ignored: int = 0
    compared: int = 0
    """How many rows of the load were compared: all but those with an ignored key."""

    @classmethod
    def of(cls, table: PendingCommit) -> "Differences":
        return cls(table, [file.file_path for file in table.data_files])

    def leave_out(self, load: LoadRows, is_settled: Callable[[pa.ChunkedArray], Mask]) -> None:
        """Forget the differences in some keys, which changes have settled since they were found."""
        new, changed = PlaceSet(), PlaceSet()
        for file, positions, rows in load.chosen(self.new, [KEY]):
            kept = positions[~is_settled(rows[KEY])]
            new.add(places_in(file, kept))
            changed.add(places_in(file, kept[self.changed.of(file).holds(kept)]))
        self.new, self.changed = new, changed
        self.stale, self.missing = (self._unsettled(each, is_settled) for each in (self.stale, self.missing))

    def _unsettled(self, places: PlaceSet, is_settled: Callable[[pa.ChunkedArray], Mask]) -> PlaceSet:
        kept = PlaceSet()
        for file in places.files():
            positions = places.of(file).rows()
            keys = self.table.take(self.paths[file], positions, self.table.named([KEY]))
            kept.add(places_in(file, positions[~np.concatenate([is_settled(each[KEY]) for each in keys])]))
        return kept

    def in_table(self, *places: PlaceSet) -> Iterator[tuple[str, Vector]]:
        """Rows of the table, in order of path and position."""
        for file in sorted({file for each in places for file in each.files()}, key=self.paths.__getitem__):
            yield self.paths[file], np.sort(np.concatenate([each.of(file).rows() for each in places]))

    def rows(self, places: PlaceSet, fields: Sequence[IcebergField]) -> Iterator[pa.Table]:
        """These fields of some of the table's rows."""
        for path, positions in self.in_table(places):
            yield from self.table.take(path, positions, fields)


def compare(
    load: LoadRows,
    table: PendingCommit,
    names: Sequence[str],
    ignoring: Iterable[pa.ChunkedArray] = (),
    retyped: Sequence[IcebergField] = (),
    files: Sequence[DataFile] | None = None,
) -> Differences:
    """Compare these columns of every row, apart from the rows with the keys in `ignoring`.

    `retyped` are the old fields of columns that changed type. A row that has a value in one has changed, even if
    it is NULL now. With `files`, the table's other data files are passed over.
    """
    differences = Differences.of(table)
    deque(compare_in_slices(load, differences, names, ignoring, retyped, files), maxlen=0)
    return differences


def compare_in_slices(
    load: LoadRows,
    differences: Differences,
    names: Sequence[str],
    ignoring: Iterable[pa.ChunkedArray] = (),
    retyped: Sequence[IcebergField] = (),
    files: Sequence[DataFile] | None = None,
) -> Iterator[None]:
    """As `compare`, into `differences`. It yields after each batch, so that other work can go between."""
    seed = os.urandom(16)
    columns = [KEY, ORIGINALS, *names]
    table = differences.table
    numbers = {path: number for number, path in enumerate(differences.paths)}

    def entries(side: int, file: int, positions: Vector, rows: pa.Table) -> Vector:
        places = places_in(file, positions) | np.uint64(side << _SIDE_SHIFT)
        values = load.comparable(rows).columns[1:] or rows.columns
        return np.column_stack([digest([rows[KEY]], seed), digest(values, seed), places])

    def stored(each: Scanned) -> Vector:
        found = entries(_LAKE, numbers[each.path], each.positions, each.rows.select(columns))
        for old in each.rows.columns[len(columns) :]:
            found[mask(old.is_valid()), _ROW] += np.uint64(1)
        return found

    ignored = (entries(_IGNORED, 0, np.zeros(len(keys)), pa.table({KEY: keys})) for keys in ignoring)
    source = (
        entries(_SOURCE, file, start + np.arange(len(rows)), rows)
        for file in range(len(load.files))
        for start, rows in load.batches(file, columns)
    )
    old_fields = (replace(each, name=f"hdr__old_{each.id}") for each in retyped)
    lake = map(stored, table.scan([*table.named(columns), *old_fields], files, {} if files == [] else None))
    # Equal keys keep this order, so a key's first entry says what to do with the rest.
    spilled, held = list[runs.SortedRun](), list[Vector]()
    for some in itertools.chain(ignored, source, lake):
        held.append(some)
        if sum(map(len, held)) >= runs.ENTRIES_AT_ONCE:
            spilled, held = spilled + runs.spill(load.scratch, held), []
        yield
    spilled, held = spilled + runs.spill(load.scratch, held), []
    for ordered in runs.merged(spilled):
        _classify(ordered, differences)
        yield


def _classify(entries: Vector, differences: Differences) -> None:
    sides = entries[:, _PLACE] >> np.uint64(_SIDE_SHIFT)
    places = entries[:, _PLACE] & np.uint64((1 << _SIDE_SHIFT) - 1)
    follows = runs.repeats(entries)
    firsts = np.maximum.accumulate(np.where(follows, 0, np.arange(len(entries))))
    counted = sides[firsts] != _IGNORED
    in_lake = counted & (sides == _LAKE)
    matched = in_lake & follows & (np.roll(sides, 1) == _SOURCE)
    stale = matched & (entries[:, _ROW] != np.roll(entries[:, _ROW], 1, axis=0)).any(axis=1)
    changed = np.roll(stale, -1)
    differences.new.add(places[changed | (counted & (sides == _SOURCE) & ~np.roll(matched, -1))])
    differences.changed.add(places[changed])
    differences.stale.add(places[stale])
    differences.missing.add(places[in_lake & ~follows])
    differences.doubled.add(places[in_lake & follows & ~matched])
    differences.ignored += int(np.count_nonzero(~counted & ~follows))
    differences.compared += int(np.count_nonzero(counted & (sides == _SOURCE)))
