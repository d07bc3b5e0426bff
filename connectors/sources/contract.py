"""What every source provides. A source knows nothing of Iceberg or of landing files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel, Field

from connectors.errors import LakehouseError, Problem
from connectors.sql.quoting import qualified_name
from connectors.stored import StoredModel, stored_as
from connectors.types.schema import Schema

if TYPE_CHECKING:
    import sqlalchemy

    from connectors.types.batch import CascadeCheck, Changes, Position, Rows


class ForeignKey(BaseModel, frozen=True):
    """Names are as the source declares them, which may be in another letter case than the tables' own."""

    columns: tuple[str, ...]
    parent: tuple[str, str]
    """The namespace and name of the table that it references."""
    parent_columns: tuple[str, ...]
    """Empty stands for the parent's primary key."""


class Dataset(StoredModel, frozen=True):
    """A table, view or topic, as the source's catalog describes it."""

    namespace: str
    """Empty for a source that has none."""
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
    fingerprints: dict[str, str] = stored_as("marks", default_factory=dict)
    """Facts whose change or loss means that rows changed outside the log. A new mark is harmless."""
    parts: dict[str, str] = Field(default_factory=dict)
    """Partitions, each with a mark. A new one may have brought rows with it."""
    backfilled: tuple[str, ...] = ()
    """The ids of columns that gave a value to the rows that were there when they were added."""
    relatives: tuple[str, ...] = ()
    """The origins that it, or a partition, would have as a dataset under another name."""
    dependants: tuple[str, ...] = ()
    """The datasets that may change outside the log whenever this one does."""
    loadable: bool = True
    """False if its log is all there is. It has no columns until the log has shown some."""
    untyped: tuple[str, ...] = ()
    """The columns whose values cannot be read unless the user names their type."""
    holds_rejects: bool = False
    """Whether it is where the log's undecodable messages go, and so is part of any selection."""
    derived: dict[str, str] = Field(default_factory=dict)
    """The columns that are made from its others, each with text that names those. Empty text stands for any."""
    variants: tuple[tuple[str, ...], ...] = ()
    """Of a log that shows no renames: sets of columns seen together. Two that share none may be one, renamed."""
    detail: dict[str, Any] = Field(default_factory=dict)
    """Whatever else the source needs to read the dataset. Opaque to tasks."""
    estimated_rows: int = Field(default=0, exclude=True)
    comment: str = Field(default="", exclude=True)
    comments: dict[str, str] = Field(default_factory=dict, exclude=True)
    """By column id."""
    reads: dict[str, tuple[str, ...] | None] | None = Field(default=None, exclude=True)
    """Of a view, if the source knows: the columns that it reads of each dataset. None stands for all."""
    definition: str = Field(default="", exclude=True)
    """Of a view or virtual table, failing that: SQL that names all that it reads. With neither, it may be anything."""
    parents: tuple[str, ...] = Field(default=(), exclude=True)
    """The datasets whose columns it inherits."""
    dialect: str = Field(default="", exclude=True)
    """Of `definition`, as sqlglot names it."""
    foreign_keys: tuple[ForeignKey, ...] | None = Field(default=(), exclude=True)
    """None if we are not allowed to see them."""
    is_foreign: bool = Field(default=False, exclude=True)
    """Whether some of its rows are kept elsewhere, which may be in another of the source's tables."""

    @property
    def is_view(self) -> bool:
        """Whether it may show the rows of other datasets."""
        return self.kind.endswith("view") or bool(self.definition) or self.is_foreign

    @property
    def name(self) -> str:
        return qualified_name(self.namespace, self.table)


class SchemaVersion(BaseModel, frozen=True):
    """A dataset at one time, and the columns, types and key that we want of it."""

    dataset: Dataset
    wanted: Schema
    withholds: bool = False
    """Whether some of a log's values must not be landed, so that its rejects cannot have their bytes."""


class Pass(BaseModel, frozen=True):
    """One reading of a dataset that has only a log."""

    number: int | None = None
    """When it changes, the log is read from its start. None until the log has shown some columns."""
    resumed: int | None = None
    """When it changes, a person has accepted any gap that there is."""


@dataclass(frozen=True)
class Memory:
    """What landing has on record, for a source whose catalog does not remember it."""

    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    """Those that the log serves."""
    resume_token: str | None = None


@dataclass(frozen=True)
class Binding:
    """What ties a source to one onboarding."""

    connection: str
    """The connection's name in the project file, for messages."""
    url: str = field(repr=False)
    name: str
    """A name that is the onboarding's alone, for what we create on the source."""
    publication: str | None = None
    readers: int = 1
    """How many chunks are read at once."""
    recall: Callable[[], Memory] = Memory
    recall_selected: Callable[[], Mapping[tuple[str, str], SchemaVersion | None]] = dict
    """By namespace and table: the selected datasets that are not known to be dropped, each with its last shape.

    A catalog that hides what we may not read needs these to tell a revoked table from a dropped one.
    """


@dataclass(frozen=True)
class Missed:
    """Changes that the log cannot give as rows, so that their dataset must be reloaded."""

    position: Position
    """Where the last of them committed."""
    reason: str = "the log has changes in a shape that we never saw"


@dataclass(frozen=True)
class LogBatch:
    """A stretch of the log."""

    changes: Sequence[Changes] = ()
    missed: Mapping[str, Missed] = field(default_factory=dict)
    position: Position | None = None
    """Every transaction that committed before this has been delivered. None inside a transaction."""
    marked: bool = False
    """Whether a marker from `ChangeLog.mark` was passed."""
    full: bool = False
    """Whether it ended because of its size, with more to come."""
    time: int | None = None
    """When its last transaction committed, by the source's clock."""
    resume_token: str | None = None
    """What the source needs, beside the position, to resume here. None if that has not changed."""
    doubts: Sequence[CascadeCheck] = ()
    notes: Sequence[tuple[str, str]] = ()
    """Datasets, each with an event to put on record."""


class Stream(Protocol):
    start: Position
    """Where the source really began, which may be later than we asked."""

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]], passes: Mapping[str, Pass]) -> None:
        """Decode these datasets, each of which may be in any of its shapes (oldest first)."""

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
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


@dataclass(frozen=True)
class Read:
    """One dataset at one moment."""

    chunks: Sequence[Chunk]
    """Threads may read them at once."""
    time: int
    """By the source's clock, in microseconds since 1970."""
    position: Position | None
    """It holds exactly the transactions that committed before this. None if not tied to the log."""
    close: Callable[[], None] = lambda: None
    is_portable: bool = False
    """Whether its chunks can be pickled, and read in another process while the snapshot is open."""


class Snapshot(Protocol):
    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        """Begin to read a dataset, or some partitions of it. Each dataset may have a moment of its own."""

    def cancel(self) -> None:
        """Make reads in other threads end soon, with an error."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Continuity:
    lineage: str
    """A token for the log as it is."""
    position: Position | None
    """Where to go on from. Another server may number the same place differently."""
    gap: str | None = None
    """Why the log does not go on from our record."""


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

    def lineage(self, earlier: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        """Whether the log continues `earlier` at `position`.

        After a gap, or with no position, the log must be reserved again.
        """

    def open(self, position: Position | None) -> Stream: ...

    def snapshot(self, waiting: Waiting) -> Snapshot:
        """A snapshot whose reads have a position."""

    def position(self) -> Position:
        """Where the log ends now. A stream that is up to date gets there by itself."""

    def bytes_between(self, start: Position, end: Position) -> int: ...

    def mark(self) -> Position:
        """A position after every commit so far, with a marker so that a stream is sure to pass it."""

    def retained_bytes(self) -> int | None:
        """How much log the source keeps for us."""


class Session(Protocol):
    """One connection, for a pipe. SQL is in the database's own dialect."""

    @property
    def connection(self) -> sqlalchemy.Connection:
        """Reads are part of its transaction."""

    def describe(self, query: str) -> Dataset:
        """Its rows, as if they were a view's."""

    def read(self, schema_version: SchemaVersion, rows: str) -> Iterator[Rows]:
        """`rows` is what follows FROM.  Nothing else may use the session meanwhile."""

    def close(self) -> None: ...


class Source(Protocol):
    @property
    def log(self) -> ChangeLog | None:
        """None if this kind of source has no log that we can read."""

    def identity(self) -> str:
        """Tells this database from any other. Empty if the source cannot."""

    def recognises(self, identity: str) -> bool:
        """Whether this is the database that once had this identity, or has taken over from it."""

    def discover(self) -> Sequence[Dataset]:
        """Every table and view outside the system's own schemas."""

    def check(self, datasets: Sequence[Dataset]) -> None:
        """Raise, with the remedy, unless we are allowed to read these datasets."""

    def snapshot(self) -> Snapshot: ...

    def session(self, *, writes: bool) -> Session:
        """One that only reads sees one state of the database, where it can."""

    def close(self) -> None: ...
