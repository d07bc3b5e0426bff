"""The optional fields of a `Dataset`, grouped by who needs them. A source sets only those that it knows."""

from pydantic import BaseModel, Field

from connectors.sources.bounds import Region
from connectors.stored import StoredModel, stored_as
from connectors.types.batch import CascadeEffect


class ForeignKey(BaseModel, frozen=True):
    """A reference to another table. Names are as declared, which may be in another letter case than the tables'."""

    columns: tuple[str, ...]
    parent: tuple[str, str]
    """The namespace and name of the table that it references."""
    parent_columns: tuple[str, ...]
    """Empty stands for the parent's primary key."""


class Label(BaseModel, frozen=True):
    """One of an enum's labels."""

    text: str
    version: str = ""
    """Changes whenever it is renamed, and is the same for labels that were renamed together."""


class StoredDefault(BaseModel, frozen=True):
    """The value of a column in the rows that are older than the column."""

    text: str
    """As `parse_text` reads it."""
    items: tuple[str | None, ...] | None = None
    """Of an array: the text of each element."""


class OnwardCascade(BaseModel, frozen=True):
    """Where the delete of a row cascades to. It has no columns if their values cannot tell to which rows."""

    dataset: str
    columns: tuple[str, ...] = ()
    """The names, in lower case, of that dataset's columns in which its rows have the deleted row's values."""
    parent_ids: tuple[str, ...] = ()
    """The ids of the columns that have those values here."""
    is_exact: bool = False
    """Whether the source takes two of the values for equal only if they are the same."""
    effect: CascadeEffect | None = None
    """What is sure to happen to all the rows that have them."""


class UnloggedChangeFacts(StoredModel, frozen=True):
    """What landing compares from poll to poll, to notice rows that changed outside the log."""

    fingerprints: dict[str, str] = stored_as("marks", default_factory=dict)
    """Facts whose change or loss calls for a reload, such as the table's file. A new fingerprint is harmless."""
    parts: dict[str, str] = Field(default_factory=dict)
    """Partitions, each with a fingerprint. A new one may have brought rows with it."""
    bounds: dict[str, Region] = Field(default_factory=dict)
    """For each partition that can be read by itself, a region that has all its rows."""
    backfilled: tuple[str, ...] = ()
    """The ids of columns that gave a value to the rows that were there when they were added."""
    defaults: dict[str, dict[str, StoredDefault]] = Field(default_factory=dict, exclude=True)
    """That value if it is known: by partition, or "" for a table with none, and by column id.

    Records omit it, since the column may be protected or left out.
    """
    value_forms: dict[str, str] = Field(default_factory=dict)
    """By column id. While this and the fingerprints stay, so do the column's values, whatever its type is called.

    A timestamp that gains or loses its zone is in UTC. A column with no form is reloaded if it is retyped or dropped.
    """
    column_versions: dict[str, str] = Field(default_factory=dict)
    """By column id: what changes with any DDL on the column."""
    storage_fingerprint: str = ""
    """The fingerprint that a rewrite changes. A rewrite keeps the values of the columns that no DDL touched."""
    toast_tables: dict[str, int] = Field(default_factory=dict)
    """For the table, or each partition: what holds the large values that the log may leave unsent.

    A rewrite by DDL replaces it. One that only copies rows, as VACUUM FULL does, keeps it.
    """
    can_be_unlogged: bool = Field(default=False, exclude=True)
    """Whether DDL that rewrites it can also keep its changes out of the log for a while."""
    labels: dict[str, dict[str, Label]] = Field(default_factory=dict)
    """Of each column whose values or elements are labels: the labels, by an id that a rename leaves alone."""
    is_being_written: bool = Field(default=False, exclude=True)
    """Whether an open transaction may have written labels, which the log will bring as they were named then."""
    former_fingerprints: dict[str, str] = Field(default_factory=dict, exclude=True)
    """What format 1 recorded in place of forms and labels, to compare with a dataset that was recorded so."""
    fingerprint_reasons: dict[str, str] = Field(default_factory=dict, exclude=True)
    """What to tell people when a fingerprint changes, if its name does not say. Also for a form, by column id."""
    dependants: tuple[str, ...] = ()
    """The datasets that may change outside the log whenever this one does."""
    cascades_to: tuple[OnwardCascade, ...] = ()
    """If a cascade can delete its rows, with nothing in the log: where it then goes on to."""


class LogOnlyFacts(StoredModel, frozen=True):
    """What describes a dataset that cannot be read whole, such as a topic."""

    loadable: bool = True
    """False if its log is all there is. It may have no columns until the log has shown some."""
    untyped: tuple[str, ...] = ()
    """The columns whose values cannot be read unless the user names their type."""
    holds_rejects: bool = False
    """Whether it is where the log's undecodable messages go, and so is part of any selection."""
    variants: tuple[tuple[str, ...], ...] = ()
    """Of a log that shows no renames: sets of columns seen together. Two that share none may be one, renamed."""


class ProvenanceFacts(StoredModel, frozen=True):
    """Where else a dataset's values appear, so that a privacy rule can follow them."""

    relatives: tuple[str, ...] = ()
    """The origins that it, or a partition, would have as a dataset under another name."""
    derived: dict[str, str] = Field(default_factory=dict)
    """The columns that are made from its others, each with text that names those. Empty text stands for any."""
    reads: dict[str, tuple[str, ...] | None] | None = Field(default=None, exclude=True)
    """Of a view, if the source knows: the columns that it reads of each dataset. None stands for all."""
    definition: str = Field(default="", exclude=True)
    """Of a view or virtual table, failing that: SQL that names all that it reads. With neither, it may be anything."""
    dialect: str = Field(default="", exclude=True)
    """Of `definition`, as sqlglot names it."""
    parents: tuple[str, ...] = Field(default=(), exclude=True)
    """The datasets whose columns it inherits."""
    foreign_keys: tuple[ForeignKey, ...] | None = Field(default=(), exclude=True)
    """None if we are not allowed to see them."""
    is_foreign: bool = Field(default=False, exclude=True)
    """Whether some of its rows are kept elsewhere, which may be in another of the source's tables."""


class DisplayFacts(StoredModel, frozen=True):
    """What is shown to people. None of it is stored in records."""

    estimated_rows: int = Field(default=0, exclude=True)
    comment: str = Field(default="", exclude=True)
    comments: dict[str, str] = Field(default_factory=dict, exclude=True)
    """By column id."""
