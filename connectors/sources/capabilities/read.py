"""The capability to read whole datasets, for loads, reloads and `verify`."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from connectors.errors import TransientError
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.batch import Position, Rows

Chunk = Callable[[], Iterator[Rows]]
"""Reads part of a dataset. It raises unless it has read that part whole."""
Waiting = Callable[[str], None]
"""Told, about once a second, what a slow call waits for. It may raise to give up."""
CANCELLED = "The load was cancelled."


@contextmanager
def opened(chunk: Chunk) -> Iterator[Iterator[Rows]]:
    """Its rows. A read that is given up must end at once: its transaction has locks, and an error can keep it alive."""
    rows = chunk()
    try:
        yield rows
    finally:
        if isinstance(rows, Generator):
            rows.close()


@dataclass(frozen=True)
class Read:
    """One dataset's rows at one moment."""

    chunks: Sequence[Chunk]
    """At least one. Threads may read them at once."""
    time: int
    """By the source's clock, in microseconds since 1970."""
    position: Position | None
    """It holds exactly the transactions that committed before this. None if not tied to the log."""
    close: Callable[[], None] = lambda: None
    is_portable: bool = False
    """Whether its chunks can be pickled, and read in another process while the snapshot is open."""


class Snapshot(Protocol):
    """A view of the source in which each dataset holds still while it is read."""

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        """Begin to read a dataset, or some partitions of it. Each dataset may have a moment of its own."""

    def cancel(self) -> None:
        """Make reads in other threads end soon, with an error."""

    def close(self) -> None: ...


class Cancellable:
    """A base for snapshots, whose `cancel` interrupts the queries that are under way and refuses new ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._interrupters: list[Callable[[], object]] = []

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for interrupt in self._interrupters:
                # If it fails, the read still ends at its next check.
                with suppress(Exception):
                    interrupt()

    def _require_not_cancelled(self) -> None:
        if self._is_cancelled:
            raise TransientError(CANCELLED) from None

    @contextmanager
    def _interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._require_not_cancelled()
            self._interrupters.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupters.remove(interrupt)


@runtime_checkable
class Readable(Protocol):
    """A source whose datasets can be read whole."""

    def check_readable(self, datasets: Sequence[Dataset]) -> None:
        """Raise, with the remedy, unless we are allowed to read these datasets."""

    def snapshot(self) -> Snapshot: ...


@runtime_checkable
class ReplicaReading(Protocol):
    """A source that sends its reads of rows to `SourceContext.replica`, if it is given one."""

    def check_replica(self) -> None:
        """Raise, with the remedy, unless there is none or it is a replica of this source. It may be behind."""


@runtime_checkable
class SnapshotLog(Protocol):
    """A change log that can tie a read to a position. A log needs this to serve `loadable` datasets."""

    def consistent_snapshot(self, waiting: Waiting) -> Snapshot:
        """A snapshot whose reads have a position, which the stream is sure to reach."""
