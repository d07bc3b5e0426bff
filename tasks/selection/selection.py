"""The selection, as it is fixed in the landing zone."""

from typing import Literal

from pydantic import BaseModel, Field

from connectors.errors import Problem
from connectors.schema import qualified_name
from tasks.validation.rules import Check

Method = Literal["cdc", "reload_and_compare"]
WriteMode = Literal["merge_on_read", "copy_on_write"]
METHODS: tuple[Method, ...] = ("cdc", "reload_and_compare")
REJECTS = "rejects"
"""The rule that selects the dataset which holds a log's undecodable messages."""


class Handling(BaseModel, frozen=True):
    """A dataset's settings, with the onboarding's filled in."""

    update_method: Method = "cdc"
    history: bool = True
    history_retention: float | None = None
    reload_schedule: str = "1h"
    missing_rows: Literal["delete", "keep"] = "delete"
    on_schema_change: Literal["apply", "suspend"] = "apply"
    key: tuple[str, ...] | None = None
    """None for the source's own, and empty for none at all."""
    exclude_columns: tuple[str, ...] = ()
    types: dict[str, str] = Field(default_factory=dict)
    table: str | None = None
    write_mode: WriteMode = "merge_on_read"
    partition_by: tuple[str, ...] = ()
    sort_by: tuple[str, ...] = ()
    description: str = ""
    tags: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()


class Guard(BaseModel, frozen=True):
    """A privacy rule, with the patterns that it is written under."""

    tables: str
    columns: str
    protection: str
    """Empty if the column is kept as it is."""

    def __str__(self) -> str:
        return f"{self.columns} of {self.tables}" if self.tables else self.columns


class Privacy(BaseModel, frozen=True):
    """A dataset's rules, and what makes them outlive a rename."""

    guards: tuple[Guard, ...] = ()
    names: tuple[tuple[str, str], ...] = ()
    """Those that its table has had."""
    origin: str = ""
    columns: dict[str, str] = Field(default_factory=dict)
    """Their names by id, when they were last beyond doubt."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """By id, the name under which each column is protected."""
    relatives: tuple[str, ...] = ()
    """The origins that its table and partitions have had."""
    hold: Problem | None = None
    """Why it must not be loaded."""
    has_clear_copy: bool = False
    """Whether the hold is for a column that has protected values and no rule, so that no change may land either."""


class Selected(BaseModel, frozen=True):
    namespace: str
    table: str
    rule: str
    """The rule that selected it."""
    handling: Handling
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
    renamed_from: tuple[str, str] | None = None
    """The name that it had at the source when it was first selected."""
    comment: str = ""
    """The source's, on the table."""
    comments: dict[str, str] = Field(default_factory=dict)
    """The source's, by column id."""
    privacy: Privacy = Privacy()

    @property
    def name(self) -> str:
        return qualified_name(self.namespace, self.table)


class Selection(BaseModel, frozen=True):
    format: int = 1
    number: int
    id: str
    """Random, and for ever. It keeps this onboarding's slot apart from any other's."""
    source: str
    """The identity of the source database."""
    lake: str
    """The lake's location."""
    settings_digest: str
    rules_digest: str
    datasets: dict[str, Selected]
    retired: dict[str, str] = Field(default_factory=dict)
    """The tables of datasets that were removed, which stay theirs."""
    guards: tuple[Guard, ...] = ()

    def served_by(self, method: Method) -> dict[str, Selected]:
        return {name: each for name, each in self.datasets.items() if each.method == method}
