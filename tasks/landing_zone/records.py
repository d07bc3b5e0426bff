"""Records, and the state that they add up to. Times are microseconds since 1970."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from connectors.sources.bounds import Region
from connectors.sources.dataset_facts import OnwardCascade
from connectors.stored import stored_as
from connectors.types.batch import CascadeEffect
from connectors.types.schema import Column, Schema
from tasks.documents import FORMAT, Document
from tasks.landing_zone.dataset_state import DatasetState, ReadProgress
from tasks.landing_zone.edits import Edit

_EVENTS_KEPT = 200

ApplyPosition = tuple[int, int]
"""How far a dataset has come: an epoch, and a record in the log of that epoch's method."""
START: ApplyPosition = (0, 0)


class LandedFile(BaseModel, frozen=True):
    """A Parquet file in the landing zone, or a slice of a pack."""

    key: str
    rows: int
    size: int
    originals: int = 0
    """How many rows have a value in hdr__originals."""
    offset: int | None = None
    """Where it begins, if `key` is a pack's."""


class Changed(BaseModel, frozen=True):
    """An entry for a file of inserts, updates and deletes, in the log's order."""

    kind: Literal["changed"] = "changed"
    columns: Schema
    file: LandedFile
    first: int
    """The position of the first change in the file."""
    last: int
    irreplaceable: bool = False
    """Whether no reload could make up for a change that was left out."""
    has_unsent: bool = False
    doubted: bool = False
    """Whether the lake's rows may be stale in a column that these changes lack, so that it must not fill them in."""


class Cascaded(BaseModel, frozen=True):
    """An entry for a cascade: any row with one of the file's combinations of values has changed, outside the log."""

    kind: Literal["doubted"] = "doubted"
    columns: Schema
    file: LandedFile
    """Its columns are named by their ids. Or it has only hdr__key, of the rows themselves."""
    position: int
    by_key: bool = False
    """Whether a read of the rows' keys is enough. In format 1 it is not."""
    sets: tuple[str, ...] = ()
    """The file's columns, if the rows were given other values. Its hdr__position then says where."""
    stale_since: int | None = None
    """For one that was relayed: from when the history may lack it."""
    handover: str | None = None
    """As in the request that relayed it."""
    is_timed: bool = False
    """Whether its values compare exactly, and each has the hdr__position and hdr__from_timestamp of its delete."""
    effect: CascadeEffect | None = None
    """With `is_timed`: what certainly happened to every row that had the values then."""


class Truncated(BaseModel, frozen=True):
    """An entry for a table that was emptied at the source."""

    kind: Literal["truncated"] = "truncated"
    columns: Schema
    position: int
    time: int


class SchemaChanged(BaseModel, frozen=True):
    """An entry for a change of schema that left the rows as they were."""

    kind: Literal["reshaped"] = "reshaped"
    columns: Schema
    irreplaceable: bool = False
    """Whether no reload will bring the values of a column that changed type."""


class Altered(BaseModel, frozen=True):
    """An entry for a change that the source made to its rows outside the log, and that the lake can repeat.

    It applies to the rows of the entries before it, and to none of those after it.
    """

    kind: Literal["altered"] = "altered"
    columns: Schema
    edits: tuple[Edit, ...] = ()
    """In order. A column that was renamed, dropped or widened needs none."""
    position: int
    time: int
    """That of the versions that it makes."""
    ambiguous_since: int | None = None
    """A row that was written from this time on may be from before the change or after it, and must be read."""


class OlderFiles(BaseModel, frozen=True):
    """Consecutive files of a load in ranges, which were read before a change of columns."""

    count: int
    columns: Schema
    later: tuple[Altered, ...]


class Loaded(BaseModel, frozen=True):
    """An entry for a read that was proved complete. It is the last of its step."""

    kind: Literal["loaded"] = "loaded"
    columns: Schema
    files: tuple[LandedFile, ...]
    time: int
    position: int | None
    since: int
    """The first record that can hold changes from `position` on."""
    first: bool = False
    """Whether it begins its epoch. The changes before it may then be in the tables already."""
    partial: bool = False
    """Whether it covers only some partitions, and so says nothing of rows that it lacks."""
    by_cursor: bool = False
    """Whether it is partial because it has only the rows from a cursor's floor on."""
    replays: bool = False
    """Whether it has no rows, since the log is about to bring all that there are."""
    began: int | None = None
    """If it was read in ranges: before the first. `time` is then that of the last, and each row has its own."""
    older: tuple[OlderFiles, ...] = ()
    """Its first files, if they must be brought forward to its columns."""

    @property
    def read_at(self) -> int:
        """It has all that the source committed before this."""
        return self.time if self.began is None else self.began


class ChunkRead(BaseModel, frozen=True):
    """An entry for one chunk of a read. It does nothing until that read ends."""

    kind: Literal["chunk"] = "chunk"
    columns: Schema
    read_id: str
    files: tuple[LandedFile, ...]
    position: int
    """Its high watermark: it has no change from this position on."""
    time: int
    altered: tuple[Altered, ...] = ()
    """With no files, in a read that has no log: what DDL did to the rows of the chunks before it."""


class ReadEnded(BaseModel, frozen=True):
    """An entry for a read in chunks that is complete. All the changes that any of them can have seen come before it."""

    kind: Literal["read"] = "read"
    columns: Schema
    read_id: str
    position: int
    """Its low watermark: every chunk has all the changes before this."""
    time: int
    since: int
    """The first record that can hold its chunks, or changes from `position` on."""
    record: int
    """The one that holds this entry."""
    first: bool = False
    """Whether it begins its epoch. The changes before its position may then be in the tables already."""
    was_live: bool = False
    """Whether changes went on reaching the tables meanwhile."""
    doubted: bool = False
    """Whether the lake's rows may be stale until it is stored, so that they must fill in no later change."""
    is_precaution: bool = False
    """Whether nothing was known to be wrong with the lake's rows."""
    may_repeat: bool = False
    """Whether rows changed outside the log meanwhile, so that two chunks may have one key with no change between."""
    parts: tuple[str, ...] | None = None
    """The partitions that it read, if not all."""
    regions: tuple[Region, ...] = ()
    """With `parts`: where it saw every row that the source has."""
    keys_only: bool = False
    """Whether its chunks have only the key's columns, so that it can only delete."""
    keys: LandedFile | None = None
    """The values of hdr__key that it read, if not all."""
    stale_since: int | None = None
    """From when the history may lack those keys' changes."""
    trusted: bool = False
    """Whether all the requests that it answers were trusted."""
    is_last: bool = False
    """Whether landing knew of no other keys that needed a read."""

    @property
    def is_whole(self) -> bool:
        return self.parts is None and self.keys is None


Entry = Annotated[
    Changed | Cascaded | Truncated | SchemaChanged | Altered | Loaded | ChunkRead | ReadEnded,
    Field(discriminator="kind"),
]


def ends_a_load(entry: Entry) -> bool:
    """Whether it answers a load request. A read of some keys does not."""
    return isinstance(entry, Loaded) or (isinstance(entry, ReadEnded) and entry.keys is None)


class Step(BaseModel, frozen=True):
    """What one record has for one dataset."""

    epoch: int
    previous: int
    """The record with the dataset's step before this one, or 0."""
    held: bool
    """Whether it must wait for a load in a later step."""
    entries: tuple[Entry, ...]
    outdated: bool = False
    """Whether a load was still needed after it, so that taking it proves nothing of how recent the rows are."""
    cascades_to: tuple[OnwardCascade, ...] = ()
    """Where storage must relay the loss of a row that the log did not delete."""
    steady: bool = False
    """Whether nothing was outstanding or changed in its record, so that its foreign keys held all through it."""
    relayed: bool = False
    """Whether a cascade in its record may be handed over to it."""

    @property
    def files(self) -> list[LandedFile]:
        changed = [entry.file for entry in self.entries if isinstance(entry, Changed | Cascaded)]
        return changed + [file for each in self.entries if isinstance(each, Loaded | ChunkRead) for file in each.files]

    @property
    def may_cascade(self) -> bool:
        """Whether applying it may show that a cascade took some rows, and so must go on to other datasets."""
        kinds = (isinstance(each, Cascaded | Loaded | ReadEnded) for each in self.entries)
        return bool(self.cascades_to) and (self.relayed or any(kinds))

    @property
    def load(self) -> Loaded | None:
        last = self.entries[-1] if self.entries else None
        return last if isinstance(last, Loaded) else None


class Event(BaseModel, frozen=True):
    """A line for people to read, about one dataset or, with None, the whole onboarding."""

    time: int
    dataset: str | None
    text: str


class Record(Document, frozen=True):
    """One immutable, numbered unit of landing's output. The source is acknowledged only once it is durable."""

    number: int
    writer: str
    """Random for each run of a task, so that a writer knows its own retry."""
    time: int
    position: int | None
    """Every transaction that committed before this is in this record or an earlier one."""
    lineage: str | None
    """Which of the source's logs the position belongs to."""
    resume_token: str | None = stored_as("bookmark")
    """What else the source needs, to resume at the position."""
    read_to: int | None
    """Every transaction that committed before this time is before the position."""
    states: dict[str, DatasetState | None] = Field(default_factory=dict)
    """The states that changed. None for a dataset that left."""
    reads: dict[str, ReadProgress | None] = Field(default_factory=dict)
    """For the states in which nothing else changed. A state can be long, and a large load has many thousand chunks."""
    steps: dict[str, Step] = Field(default_factory=dict)
    events: tuple[Event, ...] = ()


class Checkpoint(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """The sum of the records up to `number`."""

    format: int = FORMAT
    number: int = 0
    time: int = 0
    position: int | None = None
    read_to: int | None = None
    lineage: str | None = None
    resume_token: str | None = stored_as("bookmark", default=None)
    states: dict[str, DatasetState] = Field(default_factory=dict)
    heads: dict[str, ApplyPosition] = Field(default_factory=dict)
    """Each dataset's latest step."""
    cascaded: dict[str, ApplyPosition] = Field(default_factory=dict)
    """Each dataset's latest step that `may_cascade`."""
    totals: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """How many files, and bytes, each dataset's steps have ever had."""
    events: tuple[Event, ...] = ()
    """The latest ones, which so outlive their records."""

    def add(self, record: Record) -> None:
        for name, state in record.states.items():
            if state is None:
                self.states.pop(name, None)
            else:
                self.states[name] = state
        self.states.update({name: replace(self.states[name], read=read) for name, read in record.reads.items()})
        self.heads.update({name: (step.epoch, record.number) for name, step in record.steps.items()})
        for name, step in record.steps.items():
            if step.may_cascade:
                self.cascaded[name] = step.epoch, record.number
            files, size = self.totals.get(name, (0, 0))
            self.totals[name] = files + len(step.files), size + sum(file.size for file in step.files)
        self.events = (*self.events, *record.events)[-_EVENTS_KEPT:]
        self.number, self.time, self.read_to = record.number, record.time, record.read_to or self.read_to
        self.position, self.lineage, self.resume_token = record.position, record.lineage, record.resume_token


LoadUnderWay = Literal["follow", "accept", "restart"]
"""Whether a requested reload comes after a load that has already begun, is answered by it, or takes its place."""


class RelayedCascade(BaseModel, frozen=True):
    """The values that other rows referred to, in the rows that a cascade took from a dataset."""

    columns: tuple[Column, ...]
    """With the types and privacy rules that the values have, under the names of the columns that referred to them."""
    texts: tuple[list[str], ...] = Field(repr=False)
    """For each column."""


class ReloadRequest(Document, frozen=True):
    """A file that asks landing to read a dataset again. One for some keys stays until they have been read."""

    dataset: str
    reason: str
    resumes: bool = False
    """Whether a dataset that has only a log goes on from where it is instead."""
    keys: tuple[str, ...] = Field(default=(), repr=False)
    """The values of hdr__key to read. With none, it is for the whole dataset."""
    after: ApplyPosition = START
    """How far storage had come. The steps from there on are kept for the read of these keys."""
    stale_since: int | None = None
    """From when the history may lack these keys' changes."""
    trusted: bool = False
    """Whether these keys' rows have had all their changes, so that they may fill in later ones meanwhile."""
    load_under_way: LoadUnderWay = "follow"
    is_precaution: bool = False
    """Whether a person asked for it, and not storage on finding that the lake may be wrong."""
    cascade: RelayedCascade | None = None
    """It is answered by a cascade check, or by a reload if the dataset's columns cannot be compared with these."""
    handover: str | None = None
    """The id under which storage also gives the cascade straight to the dataset's batch. This is then a fallback."""

    @property
    def is_unlocated(self) -> bool:
        """Whether it concerns rows that `keys_being_read` does not give."""
        return self.trusted or not self.keys

    @property
    def is_whole(self) -> bool:
        """Whether it is sure to be answered by a read of all the dataset that begins after it."""
        return not (self.keys or self.cascade or self.resumes) and self.load_under_way != "accept"


class Span(NamedTuple):
    """The versions of one hdr__key, from one hdr__change_seq through another."""

    key: str
    first: int
    last: int


class ForgetRequest(Document, frozen=True):
    """A file that asks storage to erase some versions, with every older file that may have them."""

    keys: tuple[str, ...] = ()
    """All the versions of each, unless it is live again."""
    spans: tuple[Span, ...] = ()


class ProgressNote(Document, frozen=True):
    """Storage's note that a dataset's steps are done with, though its tables may not say so."""

    through: ApplyPosition = START
    tables_at: ApplyPosition | None = None
    """The tables' own progress, if the steps since then changed nothing. None if they were lost."""


class Approval(Document, frozen=True):
    """A person's word to try a dataset again, and to apply its schema changes up to a step."""

    time: float = 0.0
    through: ApplyPosition = START
