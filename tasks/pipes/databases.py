"""A pipe's reads of a database, with the types that an onboarding would give."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from difflib import get_close_matches

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sources.capabilities.query import Queryable
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.registry import kind_of
from connectors.sql.database import DatabaseSql, Name
from connectors.targets.commit_markers import MARKER_TABLE
from connectors.types.batch import Rows
from connectors.types.schema import Schema, column_named
from tasks.pipes.pipe import PipeEnvironment
from tasks.pipes.settings import SourceSettings
from tasks.selection.rules import first_match, parse_pattern

_TRY_LOCK = {"postgresql": "SELECT pg_try_advisory_xact_lock({})", "mysql": "SELECT GET_LOCK('lakehouse {}', 0)"}


@dataclass(frozen=True)
class Part:
    """The rows and columns that a source takes from one table or query."""

    schema_version: SchemaVersion
    table: str
    """What follows FROM."""
    where: str
    allowed_triggers: tuple[str, ...] = ()

    @property
    def dataset(self) -> Dataset:
        return self.schema_version.dataset

    @property
    def schema(self) -> Schema:
        return self.schema_version.wanted

    @property
    def name(self) -> Name:
        return self.dataset.namespace, self.dataset.table

    @property
    def rows(self) -> str:
        return f"{self.table} WHERE {self.where}"

    def __str__(self) -> str:
        return self.dataset.name

    def with_schema(self, schema: Schema) -> "Part":
        return replace(self, schema_version=self.schema_version.model_copy(update={"wanted": schema}))


class PipeDatabase:
    """One session with a database that a pipe reads or writes."""

    def __init__(self, env: PipeEnvironment, name: str, *, writes: bool) -> None:
        with ExitStack() as stack:
            self.source = stack.enter_context(closing(env.database(name)))
            if not isinstance(self.source, Queryable):
                cause = f"A pipe cannot read or write a {kind_of(env.connections[name].url).dataset_noun}."
                raise LakehouseError(cause, "Onboard it, and read its table in the lake.")
            self.session = stack.enter_context(closing(self.source.session(writes=writes)))
            self.close = stack.pop_all().close
        self.sql = DatabaseSql(name, self.session.connection)

    def parts(self, settings: SourceSettings, variables: Mapping[str, str]) -> list[Part]:
        where = f"(\n{self.sql.with_variables(settings.where, variables)}\n)" if settings.where else "1 = 1"
        if settings.query:
            query = self.sql.with_variables(settings.query, variables)
            described = self.session.describe(query)
            if len(set(names := described.layout.names)) < len(names):
                raise LakehouseError("The query has two columns of one name.", "Name them apart, with AS.")
            self._require_one_meaning(settings.query, variables)
            return [Part(_schema_version(described, settings, is_strict=True), f"(\n{query}\n) t", where)]
        datasets = self.source.discover()
        chosen = [self._named(settings.table, datasets)] if settings.table else self._matching(settings, datasets)
        for name in settings.named:
            column_named(name, {each: None for dataset in chosen for each in dataset.layout.names}, "The source")
        versions = (_schema_version(each, settings, is_strict=len(chosen) == 1) for each in chosen)
        parts = [Part(each, self.table(each.dataset), where, tuple(settings.allow_triggers)) for each in versions]
        for part in parts:
            self._require_one_meaning(settings.where or "", variables, part.table)
        return parts

    def table(self, dataset: Dataset) -> str:
        """As it follows FROM. In PostgreSQL, a table that inherits from it is another dataset."""
        only = "ONLY " if self.sql.kind == "postgresql" and dataset.kind == "table" else ""
        return only + self.sql.quote(dataset.namespace, dataset.table)

    def read(self, part: Part, rows: str | None = None) -> Iterator[Rows]:
        """Raises for a value that its column's type cannot hold, unless a privacy rule is to replace it."""
        protected = {column.name for column in part.schema.columns if column.protection}
        for batch in self.session.read(part.schema_version, rows or part.rows):
            if odd := sorted(batch.originals.keys() - protected):
                type_ = next(each.type for each in part.schema.columns if each.name == odd[0])
                raise LakehouseError(
                    f"{odd[0]} of {part} has a value that {type_} cannot hold, such as infinity or a zero date.",
                    f"Read it as text, with types: {{{odd[0]}: string}}, or leave those rows out with where.",
                )
            yield batch

    def name_of(self, table: str) -> Name:
        dataset = self._named(table, self.source.discover())
        return dataset.namespace, dataset.table

    def count(self, rows: str) -> int:
        return int(self.sql.run(f"SELECT count(*) FROM {rows}", "count the rows").scalar_one())

    def is_also(self, other: "PipeDatabase") -> bool:
        """Whether two connections lead to one database, whatever their addresses."""
        if self.sql.kind != other.sql.kind:
            return False
        if self.sql.kind == "sqlite":
            files = (each.sql.run("PRAGMA database_list", "name its file").all()[0].file for each in (self, other))
            return os.path.samefile(*files)
        if self.sql.kind not in _TRY_LOCK:
            return False
        # One's lock is seen by the other. An identifier would not do: a restored copy has it too.
        try_lock = _TRY_LOCK[self.sql.kind].format(secrets.randbits(62))
        self.sql.run(try_lock, "take a lock").close()
        return not other.sql.run(try_lock, "take a lock").scalar()

    def _require_one_meaning(self, sql: str, variables: Mapping[str, str], table: str | None = None) -> None:
        """Refuse a condition on `table`, or else a query, whose rows depend on whether a variable is text or a number.

        SQLite takes every number for less than any text, so length(a) < '5' holds for every row.
        """
        for name, value in variables.items() if self.sql.kind == "sqlite" else ():
            if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}|-?[0-9]+\.[0-9]+", value) or f"${name}" not in sql:
                continue
            stand_in = secrets.token_hex()
            one = f"(\n{self.sql.with_variables(sql, variables)}\n)"
            marked = f"(\n{self.sql.with_variables(sql, {**variables, name: stand_in})}\n)"
            other = marked.replace(f"'{stand_in}'", value)
            differences = [f"SELECT 1 FROM {table} WHERE ({one} IS TRUE) <> ({other} IS TRUE)"]
            if table is None:
                differences = [f"SELECT * FROM {a} EXCEPT SELECT * FROM {b}" for a, b in ((one, other), (other, one))]
            if any(self.sql.run(f"{each} LIMIT 1", "read the source").first() for each in differences):
                raise LakehouseError(
                    f"The source has other rows if ${name} is a number than if it is text.",
                    f"Write CAST(${name} AS NUMERIC) or CAST(${name} AS TEXT).",
                )

    def _named(self, text: str, datasets: Sequence[Dataset]) -> Dataset:
        by_name = {(each.namespace, each.table): each for each in datasets}
        pattern = parse_pattern(text)
        picked = pattern.pick(by_name) or [name for name in by_name if pattern.pick([("", name[1])])]
        if len(picked) != 1:
            close = [by_name[each].name for each in picked] or get_close_matches(text, [d.name for d in datasets], 1)
            hint = f"Did you mean {' or '.join(close)}?" if close else "Name it as schema.table."
            raise LakehouseError(f"{self.sql.name} has {'several' if picked else 'no'} table {text}.", hint)
        return by_name[picked[0]]

    def _matching(self, settings: SourceSettings, datasets: Sequence[Dataset]) -> list[Dataset]:
        """Never views, which may show what a privacy rule hides in their tables."""
        kinds = ("table", "partitioned table")
        tables = [each for each in datasets if each.kind in kinds and each.table != MARKER_TABLE]
        for rule in settings.tables:
            if not any(first_match([rule], each.namespace, each.table) for each in tables):
                raise LakehouseError(f"The rule {rule} matches no table of {self.sql.name}.", "Correct it.")
        return [
            each
            for each in tables
            if first_match(settings.tables, each.namespace, each.table)
            and not first_match(settings.exclude, each.namespace, each.table)
        ]


def tables_of(env: PipeEnvironment, connection: str, part: Part) -> Iterator[pa.Table]:
    """The part's rows, read in a session of their own."""
    with closing(PipeDatabase(env, connection, writes=False)) as database:
        yield from (rows.values for rows in database.read(part))


def _schema_version(dataset: Dataset, settings: SourceSettings, *, is_strict: bool) -> SchemaVersion:
    if dataset.problem:
        raise LakehouseError(dataset.problem.cause, dataset.problem.remedy)
    layout = dataset.layout
    by_name = {each.name.casefold(): each for each in layout.columns} | {each.name: each for each in layout.columns}
    found = {name: by_name.get(name) or by_name.get(name.casefold()) for name in settings.named}
    declared = settings.declared
    types = {column.name: declared[name] for name, column in found.items() if column and name in declared}
    if is_strict:
        for name in found:
            column_named(name, dict.fromkeys(layout.names), "The source")
    taken = list(filter(None, map(found.get, settings.columns))) if settings.columns else list(layout.columns)
    if not taken:
        raise LakehouseError(f"{dataset.name} has none of the columns.", "Exclude it.")
    columns = tuple(each.model_copy(update={"type": types.get(each.name, each.type)}) for each in taken)
    key = layout.key if set(layout.key) <= {each.name for each in columns} else ()
    return SchemaVersion(dataset=dataset, wanted=Schema(columns=columns, key=key))
