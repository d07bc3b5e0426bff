"""Where a dataset is in its life. Only tasks/landing/transitions.py changes that, and it lists the moves."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated

from pydantic import BaseModel, with_config

from connectors.sources.bounds import Region
from connectors.sources.contract import SchemaVersion
from connectors.stored import StoredModel, stored_as
from connectors.types.schema import Schema
from tasks.landing_zone.cursor_state import CursorState
from tasks.landing_zone.edits import Edit


class Phase(Enum):
    """A stage of a dataset's life in landing. Where several would fit, it is in the first of them."""

    DROPPED = auto()
    """The source no longer has a table of this name. Its tables in the lake stay as they were."""
    LEAVING = auto()
    """It is reloaded from now on, and CDC keeps it only until the stream has brought its last changes."""
    AWAITING_COLUMNS = auto()
    """It has only a log, which must show some columns before it can be loaded."""
    FIRST_LOAD = auto()
    """It has never been loaded. The load may be waiting, under way or failing."""
    RELOAD = auto()
    """It must be read again. Its changes go on reaching its tables, unless the request holds them."""
    SETTLING = auto()
    """Its schema has changed, and the stream may still bring rows in an older version."""
    STEADY = auto()
    """Nothing is outstanding: its changes are landed as they come, or it waits for its next scheduled reload."""


class LoadRequest(BaseModel, frozen=True):
    """The need to read a dataset from the source, whole or in part."""

    reason: str
    parts: tuple[str, ...] | None = None
    """The partitions to read. None is the whole dataset."""
    regions: tuple[Region, ...] = ()
    """With `parts`: where the source may have lost rows."""
    keys_only: bool = False
    """Of a read under way: whether it only finds out which rows those regions still have."""
    holds: bool = True
    """Whether storage holds back the dataset's changes until the read has ended."""
    doubted: tuple[str, ...] | None = None
    """The ids of the columns whose stored values may be wrong meanwhile. None stands for all."""
    is_routine: bool = False
    """Whether only the passing of time asked for it, so that a dataset's cursor may answer it."""
    has_all_rows: bool = False
    """Whether the lake lacks no row meanwhile, so that it can still relay a cascade."""
    is_precaution: bool = False
    """Whether only a person asked for it, so that the dataset goes on reaching points meanwhile."""

    def including(self, other: "LoadRequest | None") -> "LoadRequest":
        if other is None:
            return self
        if self.is_routine and not other.is_routine:
            return other.including(self)
        wider = other if other.parts is None and self.parts is not None else self
        parts, doubted = _union(self.parts, other.parts), _union(self.doubted, other.doubted)
        wider = wider.model_copy(update={"has_all_rows": self.has_all_rows and other.has_all_rows})
        regions = () if parts is None else tuple(dict.fromkeys(self.regions + other.regions))
        merged = {"parts": parts, "regions": regions, "holds": self.holds or other.holds, "doubted": doubted}
        return wider.model_copy(update=merged | {"is_precaution": self.is_precaution and other.is_precaution})


def _union(some: tuple[str, ...] | None, others: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return None if some is None or others is None else tuple(dict.fromkeys(some + others))


class Alteration(BaseModel, frozen=True):
    """Schema changes that need no read, while the log may still bring rows from before them."""

    columns: Schema
    """Those of the last entry that has landed."""
    edits: tuple[Edit, ...] = ()
    ambiguous_since: int | None = None
    """The commit time of the first row that may be from before an edit or after it."""


class ReadProgress(BaseModel, frozen=True):
    """How far a load in chunks has come. Its start is known from its first chunk on."""

    id: str
    since: int
    """The first record that can hold its chunks, or changes from its start on."""
    request: LoadRequest
    position: int = 0
    time: int = 0
    last_time: int = 0
    """The latest of its chunks' times."""
    counter: tuple[str, int] | None = None
    """As in `ReadStart`."""
    chunks: int = 0
    rows: int = 0
    share: float = 0.0
    has_unsent: bool = False
    """Whether any change since it began has lacked a value."""
    resume_token: str | None = None
    """Where the next range begins."""
    later_request: LoadRequest | None = None
    """All that have been made since it began."""
    later_cause: int | None = None
    """The position of the last of their causes, if all are known."""

    @property
    def parts(self) -> tuple[str, ...] | None:
        return self.request.parts

    @property
    def has_all_ranges(self) -> bool:
        return self.chunks > 0 and self.resume_token is None

    @property
    def unanswered(self) -> LoadRequest | None:
        """What must still be read afterwards. Only a whole load from after a request's cause answers that request."""
        saw_cause = self.later_cause is not None and self.later_cause < self.position
        return None if saw_cause and self.request.parts is None else self.later_request


@with_config(StoredModel.model_config)
@dataclass(frozen=True)
class DatasetState:
    """What records store of one dataset. It is a dataclass so that mypy checks each `replace` of its fields."""

    epoch: int
    schema_versions: Annotated[tuple[SchemaVersion, ...], stored_as("shapes")] = ()
    """Those that changes still in the log may have, oldest first. The last is the table's own."""
    settles_at: int | None = None
    """The position from which all changes have the last schema version."""
    alteration: Alteration | None = None
    """What must yet be placed among those changes. None if a reload is to make up for the older versions."""
    load_request: Annotated[LoadRequest | None, stored_as("due")] = None
    read: ReadProgress | None = None
    """The load in chunks that is answering that request."""
    loaded_at: int | None = None
    """When the last load landed. Like the other times, in microseconds since 1970."""
    read_at: int | None = None
    """The time of the last load's snapshot, or its start if it had several."""
    cursor: CursorState | None = None
    resumed_at: int | None = None
    """When a person last let it go on past a gap that no reload can fill."""
    has_unfit_version: bool = False
    """Whether the table has changed into one that its settings don't fit, so that the effect on its rows is unknown."""
    leaving: bool = False
    gone: bool = False
    gone_at: int | None = None
    """When we first saw that the source no longer has it."""

    @property
    def phase(self) -> Phase:
        if self.gone:
            return Phase.DROPPED
        if self.leaving:
            return Phase.LEAVING
        if self.load_request is None:
            return Phase.STEADY if self.settles_at is None else Phase.SETTLING
        if self.is_blank:
            return Phase.AWAITING_COLUMNS
        return Phase.FIRST_LOAD if self.loaded_at is None else Phase.RELOAD

    @property
    def is_held(self) -> bool:
        return self.load_request is not None and self.load_request.holds

    @property
    def schema_version(self) -> SchemaVersion | None:
        """The latest. None until the table's settings have fitted it."""
        return self.schema_versions[-1] if self.schema_versions else None

    @property
    def is_loadable(self) -> bool:
        """False if it has only a log, as a topic does."""
        return not self.schema_versions or self.schema_versions[-1].dataset.loadable

    @property
    def is_blank(self) -> bool:
        """Whether it has only a log, which has shown no columns yet."""
        return not self.is_loadable and not self.schema_versions[-1].wanted.columns
