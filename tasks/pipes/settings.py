"""A pipe's section of the project file."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from connectors.connection import Connection
from connectors.settings import Duration, Folder, Location, Name, Settings, Tags, Type, as_list
from connectors.sources.files.settings import ReadOptions
from connectors.targets.exports.settings import CSV_ONLY, PARQUET_ONLY, CsvSettings, FieldSettings, ParquetSettings
from connectors.targets.notifications import Destinations
from tasks.privacy.rules import Rule
from tasks.runtime.schedule import PipeSchedule
from tasks.selection.settings import PrivacyRules, Rules
from tasks.validation.rules import Check

_Names = Annotated[list[str], BeforeValidator(as_list)]
_DESCRIBED = {"description", "tags"}
_SOURCE_KEYS = {
    "file": {"connection", *ReadOptions.model_fields},
    "files": {"connection", "older_than"},
    "table": {"connection", "project", "columns", "types", "where", "allow_triggers"},
    "tables": {"connection", "exclude", "columns", "types", "where", "allow_triggers"},
    "query": {"connection", "columns", "types"},
}
_STEP_KINDS = ("sql", "privacy", "checks", "python", "filter", "select", "rename")
_OTHER_FORMAT = re.compile(r"(?i)\.(xlsx?|ods|jsonl?|ndjson|xml|avro|orc|zst|bz2|xz|parquet(?=\.))(\.gz|\.zip)?$")
Faults = Iterator[tuple[tuple[str | int, ...], str]]

QUERY_LABEL = "a query"
"""What a run records of a source that is a query, since its SQL may quote values."""


def _function(text: str) -> str:
    place, _, name = text.rpartition(":")
    if not place or not name.isidentifier():
        raise ValueError("expected file.py:function or package.module:function")
    return text


class SourceSettings(ReadOptions):
    """What a pipe reads: a file's rows, a table, a query, or whole files or tables to copy, move or purge."""

    connection: str | None = Field(default=None, description="What to read through. By default this disk, or the lake.")
    file: str | None = Field(default=None, description="CSV, Parquet or JSON Lines to read: a path, or a glob.")
    table: str | None = Field(default=None, description="A table or view of the connection, or else of the lake.")
    query: str | None = Field(default=None, description="A SELECT in the connection's own SQL.")
    files: str | None = Field(default=None, description="A glob of files to duplicate, move or purge as they are.")
    tables: Rules = Field(default_factory=list, description="Rules with % for tables to duplicate, move or purge.")
    exclude: Rules = Field(default_factory=list, description="Rules that leave out some of those tables.")
    where: str | None = Field(default=None, description="A condition for the rows, in the source's own SQL.")
    allow_triggers: _Names = Field(
        default_factory=list, description="Triggers and rules that a move or purge may fire, whatever they remove."
    )
    older_than: Duration | None = Field(default=None, description="Takes only files that are unchanged for so long.")
    project: Folder | None = Field(default=None, description="Another project's file, whose lake has the table.")
    description: str = Field(default="", description="What the source holds, as the catalog shows it.")
    tags: Tags = Field(default_factory=list, description="Tags for the catalog, which lists a source that has any.")

    @property
    def kind(self) -> str:
        return next(kind for kind in _SOURCE_KEYS if getattr(self, kind))

    @property
    def lake_table(self) -> str | None:
        """Its name, if it is a table or history view of a lake."""
        return self.table.lower() if self.table and not self.connection else None

    @property
    def label(self) -> str:
        return self.file or self.files or self.table or ", ".join(self.tables) or QUERY_LABEL

    @model_validator(mode="after")
    def _is_one_source(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _SOURCE_KEYS) != 1:
            raise ValueError(f"expected one of {', '.join(_SOURCE_KEYS)}")
        if stray := sorted(self.model_fields_set - {self.kind, *_DESCRIBED, *_SOURCE_KEYS[self.kind]}):
            raise ValueError(f"expected no {stray[0]} with {self.kind}")
        if self.kind in ("tables", "query") and not self.connection:
            raise ValueError(f"expected connection, which {self.kind} needs")
        if not self.header and not self.columns:
            raise ValueError("expected columns, since there is no header")
        return self


class StepSettings(Settings):
    """One transformation of a pipe's rows. Exactly one key is given, beside `name` and `input`."""

    name: Name | None = Field(default=None, description="Its name in later steps. By default step_1, step_2, ...")
    input: str | None = Field(default=None, description="A source or earlier step to read. By default the one before.")
    sql: str | None = Field(default=None, description="A SELECT in DuckDB's SQL, over the sources and earlier steps.")
    privacy: Annotated[dict[str, Rule], Field(min_length=1)] | None = Field(
        default=None, description="How the values of each column are protected."
    )
    checks: Annotated[list[Check], BeforeValidator(as_list), Field(min_length=1)] | None = Field(
        default=None, alias="validate", description="Rules for the rows. Those that fail one go to invalid."
    )
    python: Annotated[str, AfterValidator(_function)] | None = Field(
        default=None, description="file.py:function, which takes an Arrow batch and gives one."
    )
    filter: str | None = Field(default=None, description="A condition in DuckDB's SQL for the rows to keep.")
    select: Annotated[_Names, Field(min_length=1)] | None = Field(default=None, description="The columns to keep.")
    rename: dict[str, str] | None = Field(default=None, description="New names for columns, by their old ones.")

    @property
    def kind(self) -> str:
        return next(kind for kind in _STEP_KINDS if getattr(self, kind) is not None).replace("checks", "validate")

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _STEP_KINDS) != 1:
            raise ValueError("expected one of sql, privacy, validate, python, filter, select and rename")
        return self


class FunctionSettings(Settings):
    """A Python function that a pipe's SQL may call."""

    short = "python"

    python: Annotated[str, AfterValidator(_function)] = Field(
        description="The function, as file.py:function or package.module:function."
    )
    returns: Type | None = Field(
        default=None, description="Its result's type, if it takes and gives Arrow arrays rather than single values."
    )


class TargetSettings(Settings):
    """Where a pipe writes: tables in the lake or a database, or files."""

    table: str | None = Field(default=None, description="layer.table in the lake, or a table of the connection.")
    layer: str | None = Field(default=None, description="The namespace in the lake that several tables go to.")
    connection: str | None = Field(default=None, description="A database or a folder that allows write.")
    namespace: str | None = Field(default=None, alias="schema", description="The database schema for several tables.")
    file: str | None = Field(default=None, description="A CSV or Parquet file to export.")
    folder: str | None = Field(default=None, description="The folder that files go to.")
    resource: str | None = Field(default=None, description="The id of an export or table in the catalog, to overwrite.")
    format: Literal["iceberg", "delta", "csv", "parquet"] | None = Field(
        default=None, description="What is written. By default iceberg for a table, and what a file's name says."
    )
    location: Location | None = Field(
        default=None, description="Where a Delta table is. By default under the lake's delta/."
    )
    mode: Literal["replace", "append", "merge"] = Field(default="replace", description="What happens to existing rows.")
    key: _Names = Field(default_factory=list, description="The columns that merge matches rows by.")
    if_exists: Literal["fail", "replace", "append", "timestamp"] = Field(
        default="fail", description="What happens if the file is there already."
    )
    csv: CsvSettings = Field(default=CsvSettings(), description="How a CSV is written.")
    parquet: ParquetSettings = Field(default=ParquetSettings(), description="How a Parquet file is written.")
    fields: list[FieldSettings] = Field(
        default_factory=list, description="A file's columns, and their formats. By default all."
    )
    description: str = Field(default="", description="What the output holds, for the catalog.")
    tags: Tags = Field(default_factory=list, description="Tags for the output, in the catalog.")

    @property
    def file_format(self) -> str:
        if self.format or not self.file:
            return self.format or ("csv" if "csv" in self.model_fields_set else "parquet")
        return "parquet" if self.file.lower().endswith((".parquet", ".pq")) else "csv"

    def kind(self, connections: Mapping[str, Connection]) -> str:
        """iceberg, delta, database or files."""
        connection = connections.get(self.connection or "")
        if self.file or self.folder or (connection and connection.is_folder):
            return "files"
        return "database" if self.connection else "delta" if self.format == "delta" else "iceberg"

    def __str__(self) -> str:
        places = self.connection, self.table or self.layer or self.namespace, self.folder, self.file, self.resource
        return " ".join(filter(None, places))

    def faults(self, connections: Mapping[str, Connection], *, is_one: bool) -> Iterator[str]:
        """`is_one` if it takes one table's worth of rows."""
        if self.resource:
            yield from (f"expected no {each} with resource" for each in ("table", "file") if getattr(self, each))
            return
        kind, given = self.kind(connections), self.model_fields_set - _DESCRIBED
        one, several, others = {
            "iceberg": ("table", "layer", {"format", "mode", "key"}),
            "delta": ("table", "layer", {"format", "mode", "key", *(["location"] if is_one else [])}),
            "database": ("table", "namespace", {"connection", "mode"}),
            "files": ("file", "folder", {"connection", "folder", "format", "if_exists", self.file_format, "fields"}),
        }[kind]
        if is_one and one not in given:
            yield f"expected {one}"
        elif not is_one and not given & {several, "connection"}:
            yield "expected layer, connection or folder, since there may be several tables or files"
        elif stray := sorted(given - {one if is_one else several, *others}):
            yield f"expected no {stray[0].replace('namespace', 'schema')} here"
        elif self.format and (kind == "files") != (self.format in ("csv", "parquet")):
            yield "expected format to be iceberg or delta for a table, and csv or parquet for a file"
        elif self.mode == "merge" and kind == "database":
            yield "expected mode to be replace or append for a database"
        elif bool(self.key) != (self.mode == "merge") and (is_one or self.key):
            yield "expected key with mode: merge, and only then"
        elif self.if_exists == "append" and self.file_format != "csv":
            yield "expected another if_exists: only a CSV can be appended to"
        elif not self.format and (other := _OTHER_FORMAT.search(self.file or "")):
            yield f"expected no {other[1]} file: only CSV and Parquet are written. To keep the name, set format"
        unfit = CSV_ONLY if self.file_format == "parquet" else PARQUET_ONLY
        for field in self.fields:
            yield from (f"expected no {key} for {field.name} in this format" for key in field.model_fields_set & unfit)


class NotifySettings(Settings):
    """Who is told when a pipe's run ends."""

    short = "to"

    to: Destinations = Field(repr=False, description="The Apprise URLs that are told.")
    only: Literal["failure", "success"] | None = Field(
        default=None, description="Tells of only one outcome. By default both."
    )

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"to": value}


class PipeSettings(Settings):
    """One entry under `pipes`: a batch task's sources, steps, target and schedule."""

    description: str = Field(default="", description="What this pipe is for.")
    action: Literal["duplicate", "move", "purge"] = Field(
        default="duplicate", description="Whether the source stays, is deleted once it is copied, or is only deleted."
    )
    sources: dict[Name, SourceSettings] = Field(min_length=1, description="What it reads, by the names that steps use.")
    steps: list[StepSettings] = Field(
        default_factory=list, max_length=100, description="What is done to the rows, in order."
    )
    privacy: PrivacyRules = Field(default_factory=dict, description="Rules for whole tables: by table, then by column.")
    target: TargetSettings | None = Field(default=None, description="Where the rows or files go.")
    invalid: TargetSettings | None = Field(
        default=None, description="Where rows that fail a rule go. Without it, such a row fails the run."
    )
    variables: dict[Name, str] = Field(default_factory=dict, description="Values for $name in SQL. --set overrides.")
    functions: dict[Name, FunctionSettings] = Field(default_factory=dict, description="Python functions for SQL.")
    schedule: PipeSchedule | None = Field(default=None, description="When the daemon runs it.")
    notify: NotifySettings | None = Field(default=None, description="Who is told when a run ends.")
    unattended: bool = Field(default=False, description="Lets the daemon move or purge without asking.")
    stubs: bool = Field(default=False, description="Leave a small file in the place of each that is moved or purged.")
    memory: ByteSize = Field(default=ByteSize(500 * 10**6), ge=10**8, description="The most that DuckDB may use.")

    @property
    def scope(self) -> Literal["rows", "files", "tables"]:
        kinds = {each.kind for each in self.sources.values()}
        # Tables of a database that go to no one table or file keep their own names.
        is_one = self.target is None or self.target.table or self.target.file or self.target.resource
        keep_names = not is_one and all(each.table and each.connection for each in self.sources.values())
        is_tables = "tables" in kinds or self.action != "duplicate" or keep_names
        return "files" if "files" in kinds else "tables" if is_tables else "rows"

    @property
    def named_steps(self) -> dict[str, StepSettings]:
        return {each.name or f"step_{number}": each for number, each in enumerate(self.steps, 1)}

    @property
    def key_names(self) -> set[str]:
        rules = (*self.privacy.values(), *(each.privacy or {} for each in self.steps))
        return {rule.key for some in rules for rule in some.values() if rule.is_keyed}

    def input_of(self, step: str) -> str | None:
        """None for a first step after several sources."""
        names = [*(self.sources if len(self.sources) == 1 else [None]), *self.named_steps]
        return self.named_steps[step].input or names[names.index(step) - 1]
