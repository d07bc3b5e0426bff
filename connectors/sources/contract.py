"""What every source provides: discovery. The rest is in `capabilities`. A source knows nothing of the lake."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel, Field

from connectors.errors import Problem
from connectors.sources.bounds import Region
from connectors.sources.cursors import CursorFloor
from connectors.sources.dataset_facts import DisplayFacts, LogOnlyFacts, ProvenanceFacts, UnloggedChangeFacts
from connectors.sql.quoting import qualified_name
from connectors.types.schema import Column, Schema


class Dataset(DisplayFacts, ProvenanceFacts, LogOnlyFacts, UnloggedChangeFacts, frozen=True):
    """A table, view or topic, as the source's catalog describes it. Only the first four fields must be given."""

    namespace: str
    """Empty for a source that has none."""
    table: str
    kind: str
    """A word for people, such as "table". One that ends in "view" may show other datasets' rows."""
    layout: Schema
    """Every column, with its default type, and the key that the source enforces."""
    key_enforced: bool = True
    """False if the text of the layout's key might repeat, so that each load must prove it."""
    no_cdc: str | None = None
    """Why the log cannot serve this dataset, which is then reloaded and compared. None if it can."""
    problem: Problem | None = None
    """Why it cannot be read at all."""
    detail: dict[str, Any] = Field(default_factory=dict)
    """Whatever else the source needs to read the dataset, as JSON. Opaque to tasks."""
    traced: "Dataset | None" = Field(default=None, exclude=True)
    """If DDL has just given it new ids, and the source can tell what that did: the same table, with the old ones."""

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
    within: tuple[Region, ...] = Field(default=((),), exclude=True)
    """A range of a read need give only the rows that are in one of these. By default, that is all."""
    floor: CursorFloor | None = Field(default=None, exclude=True)
    """A read from `Readable.snapshot` need give only these rows. If it gives all, that only costs more."""
    counter: Column | None = Field(default=None, exclude=True)
    """A cursor that is an integer. A `KeyRangeReader` notes how far it has come when a read begins."""


@dataclass(frozen=True)
class RecordedState:
    """What landing has on record, for a source whose catalog does not remember it."""

    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    """Those that the log serves."""
    resume_token: str | None = None


@dataclass(frozen=True)
class SourceContext:
    """What a source is opened with: its connection, and the settings and records of one onboarding."""

    connection: str
    """The connection's name in the project file, for messages."""
    url: str = field(repr=False)
    name: str
    """A name that is the onboarding's alone, for what we create on the source."""
    publication: str | None = None
    recall: Callable[[], RecordedState] = RecordedState
    recall_selected: Callable[[], Mapping[tuple[str, str], SchemaVersion | None]] = dict
    """By namespace and table: the selected datasets that are not known to be dropped, each as it last was.

    A catalog that hides what we may not read needs these to tell a revoked table from a dropped one.
    """
    replica: "SourceContext | None" = None
    """The connection that `read_from` names. Only a source that is `ReplicaReading` is given one."""


class Source(Protocol):
    """A system that has datasets. It is made from a `SourceContext`, and connects only when it is first used."""

    def identity(self) -> str:
        """Tells this database from any other. Empty if the source cannot."""

    def recognises(self, identity: str) -> bool:
        """Whether this is the database that once had this identity, or has taken over from it."""
        return identity == self.identity()

    def discover(self) -> Sequence[Dataset]:
        """Every dataset but the system's own. Giving the same object while nothing has changed saves work."""

    def close(self) -> None: ...
