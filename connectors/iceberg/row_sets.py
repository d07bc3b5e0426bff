import array
from collections.abc import Iterator

import numpy as np
from pyroaring import BitMap

from connectors.types.arrays import Mask, Vector, grouped


class RowSet:
    """A compressed set of positions in one file, so below 2**32. It takes and gives whole vectors."""

    def __init__(self) -> None:
        self._bits = BitMap()

    def __len__(self) -> int:
        return len(self._bits)

    def add(self, rows: Vector) -> None:
        self._bits |= BitMap(array.array("I", rows.astype(np.uint32).tobytes()))

    def rows(self) -> Vector:
        return _vector(self._bits)

    def mask(self, start: int, length: int) -> Mask:
        """Which of the `length` rows from `start` are in the set."""
        marked = np.zeros(length, np.bool_)
        marked[_vector(self._bits & BitMap(range(start, start + length))) - start] = True
        return marked

    def holds(self, rows: Vector) -> Mask:
        """Which of these ascending rows are in the set."""
        start, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        return self.mask(start, stop - start).take(rows - start)


class PlaceSet:
    """Rows of numbered files. A place is `file << 32 | position`."""

    def __init__(self) -> None:
        self._files: dict[int, RowSet] = {}

    def __len__(self) -> int:
        return sum(map(len, self._files.values()))

    def add(self, places: Vector) -> None:
        for file, positions in split_places(places):
            self._files.setdefault(file, RowSet()).add(positions)

    def of(self, file: int) -> RowSet:
        return self._files.get(file, RowSet())

    def files(self) -> list[int]:
        return sorted(self._files)


def places_in(file: int, positions: Vector) -> Vector:
    return positions.astype(np.uint64) | np.uint64(file << 32)


def split_places(places: Vector) -> Iterator[tuple[int, Vector]]:
    """For each file, its positions in ascending order."""
    ordered = np.sort(places.astype(np.int64))
    return grouped(ordered >> 32, ordered & 0xFFFFFFFF)


def _vector(bits: BitMap) -> Vector:
    return np.frombuffer(bits.to_array(), np.uint32).astype(np.int64)
