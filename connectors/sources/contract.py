"""What every source provides. A source knows nothing of Iceberg or of landing files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel, Field

from connectors.errors import LakehouseError, Problem
from connectors.schema import Schema, qualified_name

if TYPE_CHECKING:
    from connectors.batch import Changes, Position, Rows


class Dataset(BaseModel, frozen=True):
    """A table or view, as the source's catalog describes it."""

    namespace: str
    table: str
    kind: str
    layout: Schema
    """Every column, with its default type, and the key that the source enforces."""
    key_enforced: bool = True
    """False if the text of the layout's key might repeat, so that each load must prove it."""
    no_cdc: str | None = None
    """Why the log cannot serve this dataset. None if it can."""
    problem: Problem | None = None
    """Why it cannot be read at all."""
    marks: dict[str, str] = Field(default_factory=dict)
    """Facts whose change or loss means that rows changed outside the log. A new mark is harmless."""
    parts: dict[str, str] = Field(default_factory=dict)
    """Partitions, each with a mark. A new one may have brought rows with it."""
    backfilled: tuple[str, ...] = ()
    """The ids of columns that gave a value to the rows that were there when they were added."""
    relatives: tuple[str, ...] = ()
    """The origins that it, or a partition, would have as a dataset under another name."""
    detail: dict[str, Any] = Field(default_factory=dict)
    """Whatever else the source needs to read the dataset. Opaque to tasks."""
    estimated_rows: int = Field(default=0, exclude=True)

    @property
    def name(self) -> str:
        return qualified_name(self.namespace, self.table)


class Shape(BaseModel, frozen=True):
    """A dataset at one time, and the columns, types and key that we want of it."""

    dataset: Dataset
    wanted: Schema


@dataclass(frozen=True)
class Binding:
    """What ties a source to one onboarding."""

    connection: str
    """The connection's name in the project file, for messages."""
    url: str = field(repr=False)
    name: str
    """A name that is the onboarding's alone, for what we create on the source."""
    publication: str | None = None


@dataclass(frozen=True)
class Piece:
    """A stretch of the log."""

    changes: Sequence[Changes] = ()
    unreadable: Mapping[str, Position] = field(default_factory=dict)
    """Datasets with changes that fit no known shape, and where the last of those committed."""
    position: Position | None = None
    """Every transaction that committed before this has been delivered. None inside a transaction."""
    marked: bool = False
    """Whether a marker from `ChangeLog.mark` was passed."""
    full: bool = False
    """Whether it ended because of its size, with more to come."""
    time: int | None = None
    """When its last transaction committed, by the source's clock."""
    bookmark: str | None = None
    """What the source needs, beside the position, to resume here. None if that has not changed."""


class Stream(Protocol):
    start: Position
    """Where the source really began, which may be later than we asked."""

    def follow(self, shapes: Mapping[str, Sequence[Shape]]) -> None:
        """Decode these datasets, each of which may be in any of its shapes (oldest first)."""

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> Piece:
        """Receive until `done()`, a marker or a size limit.

        Calls `refresh`, which may call `follow`, before it gives up on a shape that it doesn't know.
        """

    @property
    def holds_changes(self) -> bool:
        """Whether the read that is under way has received more than signs of life."""

    def acknowledge(self, position: Position) -> None:
        """Let the source forget what came before `position`."""

    def close(self) -> None: ...


Chunk = Callable[[], Iterator["Rows"]]
"""Reads part of a dataset. It raises unless it has read that part whole."""


class Snapshot(Protocol):
    position: Position | None
    """It holds exactly the transactions that committed before this. None if not tied to the log."""
    time: int
    """The source's clock when it was taken, in microseconds since 1970."""

    def chunks(self, shape: Shape, parts: Sequence[str] | None = None) -> Sequence[Chunk]:
        """Split a dataset, or some partitions of it, into chunks that threads may read at once."""

    def cancel(self) -> None:
        """Make reads in other threads end soon, with an error."""

    def close(self) -> None: ...


Waiting = Callable[[str], None]
"""Told, about once a second, what a slow call waits for. It may raise to give up."""


class ChangeLog(Protocol):
    def check(self, datasets: Sequence[Dataset]) -> None:
        """Raise, with the remedy, unless these datasets' changes can be captured."""

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        """Capture these datasets and no others. Returns those that could not be captured."""

    def reserve(self, waiting: Waiting) -> bool:
        """Have the source keep its log for us from now on. False if it already did."""

    def release(self) -> list[str]:
        """Remove what we created on the source, and name it."""

    def lineage(self, earlier: str | None, position: Position | None, bookmark: str | None) -> tuple[str, str | None]:
        """A token for the log as it is, and why it doesn't continue `earlier` at `position`.

        After a gap, or with no position, the log must be reserved again.
        """

    def open(self, position: Position | None) -> Stream: ...

    def snapshot(self, waiting: Waiting) -> Snapshot:
        """A snapshot with a position."""

    def position(self) -> Position:
        """Where the log ends now. A stream that is up to date gets there by itself."""

    def mark(self) -> Position:
        """A position after every commit so far, with a marker so that a stream is sure to pass it."""

    def strays(self) -> list[Problem]:
        """What looks like ours on the source, and is in use by nobody."""

    def retained_bytes(self) -> int | None:
        """How much log the source keeps for us."""


class Source(Protocol):
    @property
    def log(self) -> ChangeLog | None:
        """None if this kind of source has no log that we can read."""

    def identity(self) -> str:
        """Tells this database from any other. Empty if the source cannot."""

    def discover(self) -> Sequence[Dataset]:
        """Every table and view outside the system's own schemas."""

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Raise, with the remedy, unless we are allowed to read these datasets."""

    def snapshot(self) -> Snapshot: ...

    def close(self) -> None: ...
