"""The selection as it is stored in the landing zone: which datasets an onboarding has, and how each is served."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from connectors.errors import Problem
from connectors.sources.contract import Dataset
from connectors.sql.quoting import qualified_name
from connectors.stored import StoredModel, stored_as
from tasks.documents import Document
from tasks.selection.dataset_settings import DatasetSettings

TableName = tuple[str, str]
"""A namespace and a table, at the source."""
Method = Literal["cdc", "reload_and_compare"]
METHODS: tuple[Method, ...] = ("cdc", "reload_and_compare")
REJECTS = "rejects"
"""The rule that selects the dataset which holds a log's undecodable messages."""
_STORED_LAST = ("write_mode", "partition_by", "sort_by", "description", "tags", "checks")
"""A stored selection has its keys in another order than the one that the settings' digest is made in."""
_STORED_IF_SET = ("cursor", "cursor_overlap", "full_reload_schedule")


class DatasetConfig(DatasetSettings, extra="ignore", validate_by_name=True):
    """A dataset's settings with the onboarding's filled in, as the selection stores them."""

    @field_validator("reload_schedule", "full_reload_schedule", mode="wrap")
    @classmethod
    def _as_stored(cls, text: str, _check: object) -> str:
        """The project file's was checked. Checking again is slow, and fails on a machine with no time zone database."""
        return text

    @model_serializer(mode="wrap")
    def _in_stored_order(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        fields: dict[str, object] = dump(self)
        for name in _STORED_IF_SET:
            if fields.get(name) == DatasetSettings.model_fields[name].default:
                fields.pop(name, None)
        last = {name: fields.pop(name) for name in _STORED_LAST if name in fields}
        return fields | last


class ColumnPolicy(BaseModel, frozen=True):
    """A privacy rule, with the patterns that it is written under."""

    tables: str
    columns: str
    protection: str
    """Empty if the column is kept as it is."""
    follower: str = ""
    """Set if the rule came through a foreign key: the one column that it is for."""
    leader: tuple[str, str] | None = None
    """With `follower`: the dataset and column that the rule is written for."""

    def __str__(self) -> str:
        return f"{self.columns} of {self.tables}" if self.tables else self.columns


class Privacy(StoredModel, frozen=True):
    """A dataset's rules, and what makes them outlive a rename."""

    policies: tuple[ColumnPolicy, ...] = stored_as("guards", default=())
    names: tuple[tuple[str, str], ...] = ()
    """The names that its table has had, each with its namespace."""
    origin: str = ""
    columns: dict[str, str] = Field(default_factory=dict)
    """Its columns' names by id, as of the last time that no rename was ambiguous."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """By id, the name under which each column is protected."""
    relatives: tuple[str, ...] = ()
    """The origins that its table and partitions have had."""
    hold: Problem | None = None
    """Why it must not be loaded."""
    has_clear_copy: bool = False
    """Whether the hold is for a column that has protected values and no rule, so that no change may land either."""

    def may_have_become(self, columns: Iterable[str]) -> bool:
        """Whether a table with these columns has all of its protected ones."""
        protected = {name for id_, name in self.columns.items() if id_ in self.aliases}
        return bool(protected) and protected <= set(columns)


class KeptOut(BaseModel, frozen=True):
    """Columns that stay left out of a table, though it now has a name whose settings may not say so."""

    columns: tuple[str, ...]
    despite: tuple[str, ...] | None
    """What `exclude_columns` said under that name when the table took it. None if it was not set."""


class SelectedDataset(StoredModel, frozen=True):
    """One table, view or topic of the selection: its settings, its method and the name of its tables."""

    namespace: str
    table: str
    rule: str
    """The rule that selected it."""
    config: DatasetConfig = stored_as("handling")
    target: str
    """The current table's name in the catalog."""
    former_targets: tuple[str, ...] = ()
    """Names that its tables may still have."""
    method: Method = "cdc"
    reason: str = ""
    epoch: int = 0
    """Grows each time the dataset is added or changes method, which starts with a load."""
    origin: str = ""
    column_ids: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The columns that each name in the settings has meant, so that settings outlive a rename."""
    left_out_of: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By origin: the columns left out of its table and partitions, which stay so if those become datasets."""
    relatives: tuple[str, ...] = ()
    """The origins that its table and partitions have had."""
    renamed_from: tuple[str, str] | None = None
    """The name that it had at the source when it was first selected."""
    former_names: tuple[TableName, ...] = ()
    """The other names that it has had at the source, the latest last."""
    known_as: str = ""
    """Its `name`, if that is not its table's."""
    kept_out: KeptOut | None = None
    is_superseded: bool = False
    """Whether its table has gone on as another dataset."""
    comment: str = ""
    """The source's, on the table."""
    comments: dict[str, str] = Field(default_factory=dict)
    """The source's, by column id."""
    privacy: Privacy = Privacy()
    onboarding: str = ""
    """Of a departed dataset: the onboarding that made its tables, if that is another."""

    @property
    def name(self) -> str:
        """What records, files and its tables' owner call it. A rename at the source leaves this as it is."""
        return self.known_as or self.source_name

    @property
    def source_name(self) -> str:
        """Its table's name now, which is the one that people are shown."""
        return qualified_name(self.namespace, self.table)

    @property
    def names(self) -> list[TableName]:
        """Every name that its table has had, the present one last."""
        present, formers = (self.namespace, self.table), self.former_names or filter(None, [self.renamed_from])
        return [*(each for each in formers if each != present), present]

    @property
    def is_traced(self) -> bool:
        """Whether its table is sure to keep its origin when it is renamed. Some origins are made from the name."""
        return bool(self.origin) and not any(self.origin.startswith(f"{qualified_name(*n)}/") for n in self.names)

    def with_privacy(self, **changes: object) -> "SelectedDataset":
        return self.model_copy(update={"privacy": self.privacy.model_copy(update=changes)})


class Selection(Document, frozen=True):
    """One numbered version of the datasets that an onboarding has. `prepare` and landing store the next."""

    number: int
    id: str
    """Random, and for ever. It keeps this onboarding's slot apart from any other's."""
    source: str
    """The identity of the source database."""
    lake: str
    """The lake's location."""
    settings_digest: str
    rules_digest: str
    datasets: dict[str, SelectedDataset]
    retired: dict[str, str] = Field(default_factory=dict)
    """The tables of datasets that were removed, which stay theirs."""
    departed: dict[str, SelectedDataset] = Field(default_factory=dict)
    """Those datasets as they last were, with the privacy rules that hold now.

    The datasets of an onboarding that this one replaced are here too, as `onboarding/dataset`.
    """
    policies: tuple[ColumnPolicy, ...] = stored_as("guards", default=())
    lake_policies: tuple[ColumnPolicy, ...] | None = stored_as("lake_guards", default=None)
    """The rules that match only columns which the lake has, and the source no longer. None until `prepare` looks."""

    @property
    def with_departed(self) -> dict[str, SelectedDataset]:
        return self.departed | self.datasets

    def with_datasets(self, revised: Mapping[str, SelectedDataset]) -> "Selection":
        """With these in the place of its datasets, selected or departed, of the same names."""
        parts = {"datasets": self.datasets, "departed": self.departed}
        update = {part: {name: revised.get(name, each) for name, each in own.items()} for part, own in parts.items()}
        return self.model_copy(update=update)

    @property
    def by_source_name(self) -> dict[str, SelectedDataset]:
        return {each.source_name: each for each in self.datasets.values()}

    def tables_in(self, found: Iterable[Dataset]) -> dict[str, Dataset]:
        """The table of each dataset that the source still has, by the dataset's name. So are its `dependants`."""
        names = {each.source_name: name for name, each in self.datasets.items()}
        tables = {names[each.name]: each for each in found if each.name in names}
        for name, table in tables.items():
            if (dependants := tuple(names.get(each, each) for each in table.dependants)) != table.dependants:
                tables[name] = table.model_copy(update={"dependants": dependants})
        return tables

    def served_by(self, method: Method) -> dict[str, SelectedDataset]:
        return {name: each for name, each in self.datasets.items() if each.method == method}
