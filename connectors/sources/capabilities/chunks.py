"""The capability to read a streamed dataset in chunks, each in a short snapshot of its own, so that a read can resume.

A read has one start, and each chunk has a high watermark. A chunk's row is as it was at the start, unless the log has a
change to its key between those two positions. So a source need not know which transactions a snapshot can see.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.batch import Position, Rows

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ReadStart:
    """The low watermark that all of a read's chunks share. It is stored, and given back after a restart."""

    position: Position
    """Every chunk sees all the changes to the dataset that committed before this, and the log brings all the others."""
    time: int
    """By the source's clock, in microseconds since 1970."""
    counter: tuple[str, int] | None = None
    """If the schema version names a counter: its id, and the lowest of the `HIGHEST_KEPT` highest values it has now."""


@dataclass(frozen=True)
class Range:
    """The part of a dataset that one chunk reads. A row that does not change is in exactly one of a read's ranges."""

    scope: str
    """Opaque to tasks."""
    resume_token: str | None
    """Where the next range begins. None if this is the last."""
    share: float
    """About how much of the read is done once this range is, from 0 to 1."""
    has_values: bool = False
    """Whether the token quotes values of the key, so that it must be kept like a row."""


@dataclass(frozen=True)
class OpenChunk:
    """A chunk whose snapshot has been taken."""

    rows: Iterator[Rows]
    """It raises unless it has given every row."""
    position: Position
    """The high watermark: the chunk sees no transaction that committed at or after this."""
    time: int
    received: Callable[[], int]
    """How many bytes the source has sent for it so far."""


class ChunkSource(Protocol):
    """A reader of chunks, which threads share. Unless it says so, it holds no snapshot or lock between them.

    Each method raises `AlteredError` if the table no longer fits the schema version. The read then goes on, from the
    same resume token, in a later one.
    """

    is_portable: bool = False
    """Whether it can be pickled, to read ranges in another process."""

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        """It may wait for the transactions that are writing to this dataset, and for no others."""

    def prepare(self, version: SchemaVersion, waiting: Waiting) -> None:
        """Called before each range, for a wait that must not keep a worker from other tables. Most need none."""
        return

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        """A range of about `size` bytes, of the whole dataset or of some partitions. With no token, the first."""

    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> AbstractContextManager[OpenChunk]:
        """`version` may want fewer columns than the dataset has."""

    def cancel(self) -> None:
        """Make calls in other threads end soon, with an error."""

    def close(self) -> None: ...


@runtime_checkable
class ChunkReader(ChunkSource, Protocol):
    """A reader whose chunks are joined to a log."""

    def read_keys(
        self, version: SchemaVersion, start: ReadStart, keys: Sequence[pa.Array]
    ) -> AbstractContextManager[OpenChunk]:
        """The rows that have these keys, given as `Rows.identity` gives them. A collation may match others too."""


class KeyRangeReader(ChunkSource, Protocol):
    """A reader that needs no log, and so gives 0 for each position. Each key is in exactly one of a read's ranges.

    `next_range` raises `ReorderedError` if the key no longer has the order that the resume token was made in.
    """

    def larger_than(self, size: int, datasets: Sequence[Dataset]) -> list[Dataset]:
        """Those that it reads well, and that have more than this many bytes by the source's estimate."""


@runtime_checkable
class RangeReadable(Protocol):
    """A source that can read a table in ranges of its key, so that a reload with no log can resume."""

    def range_reader(self) -> KeyRangeReader:
        """It connects only when it is first used."""


@runtime_checkable
class ChunkedLog(Protocol):
    """A change log whose datasets can be read in chunks. Any that cannot need `SnapshotLog`."""

    def reads_in_chunks(self, dataset: Dataset) -> bool:
        """Never one that has no key, since the log cannot say which of two equal rows it changed. See `RangedLog`."""

    def chunk_reader(self) -> ChunkReader:
        """It connects only when it is first used."""


@runtime_checkable
class MarkedLog(Protocol):
    """A change log whose stream, in another process, may not pass a chunk's watermark until more is written."""

    def mark(self) -> Position:
        """A position after every commit so far, which a running stream soon passes."""
