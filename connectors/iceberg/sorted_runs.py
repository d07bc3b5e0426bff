"""Sorted runs of digests on local disk: an external sort whose memory doesn't grow with its input.

An entry is a row of 64-bit numbers, of which the first two are a digest. Digests are spread evenly,
so equal slices of their range hold about equal numbers of entries.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from connectors.local_faults import writing_to
from connectors.types.arrays import Mask, Vector

ENTRIES_AT_ONCE = 1 << 19
_NEAR = 32


@dataclass(frozen=True)
class SortedRun:
    """A file of `length` entries in order of digest, each of `width` 64-bit numbers."""

    path: Path
    width: int
    length: int

    @property
    def size(self) -> int:
        """In bytes."""
        return self.length * self.width * 8

    def mapped(self) -> Vector:
        """Unlike NumPy's own mapping, this holds no file descriptor."""
        with pa.memory_map(str(self.path)) as file:
            return np.frombuffer(file.read_buffer(), np.uint64).reshape(self.length, self.width)

    def read(self, start: int, stop: int) -> Vector:
        numbers = np.fromfile(self.path, np.uint64, (stop - start) * self.width, offset=start * self.width * 8)
        return numbers.reshape(-1, self.width)


def write_run(folder: Path, width: int, slices: Iterable[Vector]) -> SortedRun:
    """Write entries that are already in order."""
    path, length = folder / f"{uuid.uuid4().hex}.run", 0
    with writing_to(path), path.open("wb") as file:
        for entries in slices:
            file.write(np.ascontiguousarray(entries).data)
            length += len(entries)
    return SortedRun(path, width, length)


def spill(folder: Path, batches: Iterable[Vector]) -> list[SortedRun]:
    """Sort entries into runs of bounded size."""
    runs: list[SortedRun] = []
    held: list[Vector] = []

    def write() -> None:
        runs.append(write_run(folder, held[0].shape[1], [in_order(np.concatenate(held))]))
        held.clear()

    for entries in filter(len, batches):
        held.append(entries)
        if sum(map(len, held)) >= ENTRIES_AT_ONCE:
            write()
    if held:
        write()
    return runs


def merged(runs: Sequence[SortedRun]) -> Iterator[Vector]:
    """All entries in order, in slices that never part equal digests. Those keep the runs' order."""
    runs = [run for run in runs if run.length]
    count = -(-sum(run.length for run in runs) // ENTRIES_AT_ONCE)
    edges = np.array([2**64 * index // count for index in range(1, count)], np.uint64)
    cuts = [[0, *np.searchsorted(run.mapped()[:, 0], edges).tolist(), run.length] for run in runs]
    for index in range(count):
        parts = [run.read(cut[index], cut[index + 1]) for run, cut in zip(runs, cuts, strict=True)]
        yield _finish_sorting(np.concatenate(parts))


def in_order(entries: Vector) -> Vector:
    """Sorted by digest, and otherwise as they were."""
    # NumPy sorts numbers several times as fast as it finds their order, so each one's place stands in for its low bits.
    low = np.uint64((1 << len(entries).bit_length()) - 1)
    numbered = entries[:, 0] & ~low | np.arange(len(entries), dtype=np.uint64)
    numbered.sort()
    return _finish_sorting(entries.take((numbered & low).view(np.int64), axis=0))


def _finish_sorting(ordered: Vector) -> Vector:
    """As `in_order`, and quicker for entries that are a few sorted stretches."""
    if np.any(ordered[1:, 0] < ordered[:-1, 0]):
        ordered = ordered.take(np.argsort(ordered[:, 0], kind="stable"), axis=0)
    first, second = ordered[:, 0], ordered[:, 1]
    if np.any((first[1:] == first[:-1]) & (second[1:] < second[:-1])):
        return ordered.take(np.lexsort((second, first)), axis=0)
    return ordered


def repeats(entries: Vector) -> Mask:
    """Which sorted entries have the same digest as the one before."""
    same = np.zeros(len(entries), np.bool_)
    same[1:] = (entries[1:, 0] == entries[:-1, 0]) & (entries[1:, 1] == entries[:-1, 1])
    return same


def find(entries: Vector, digests: Vector) -> Vector:
    """Where each digest is among sorted entries, or -1."""
    found = np.full(len(digests), -1, np.int64)
    open_ = np.arange(len(digests))
    at = _lower_bounds(entries[:, 0], digests[:, 0])
    while len(open_):
        inside = at < len(entries)
        open_, at = open_[inside], at[inside]
        near = entries[at, 0] == digests[open_, 0]
        open_, at = open_[near], at[near]
        same = entries[at, 1] == digests[open_, 1]
        found[open_[same]] = at[same]
        open_, at = open_[~same], at[~same] + 1
    return found


def _lower_bounds(numbers: Vector, wanted: Vector) -> Vector:
    """As `searchsorted`. The numbers are spread evenly, so three guesses end a few places from each answer."""
    last, density = len(numbers) - 1, len(numbers) / 2**64
    at = (wanted * density).astype(np.int64).clip(0, last)
    for _ in range(3):
        at = (at + ((wanted - numbers[at]).view(np.int64) * density).astype(np.int64)).clip(0, last)
    low, high = (at - _NEAR).clip(0), (at + _NEAR).clip(max=last)
    is_far = (numbers[low] >= wanted) | (numbers[high] < wanted)
    while np.any(high - low > 1):
        middle = (low + high) // 2
        is_below = numbers[middle] < wanted
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    high[is_far] = np.searchsorted(numbers, wanted[is_far])
    return np.asarray(high)
