from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.iceberg.digests import digest
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sql.database import Name, parents_first
from connectors.sql.quoting import qualified_name
from connectors.targets.commit_markers import MARKER_TABLE, create_marker_table, has_marker, write_marker
from connectors.targets.database import TableWriter, create_table
from tasks.pipes.catalog import Resource
from tasks.pipes.databases import PipeDatabase
from tasks.pipes.targets.contract import OutputTable, Receipt, TargetContext, are_same_rows, require_distinct_places
from tasks.selection.rules import parse_pattern

_OWN_SCHEMA = {"postgresql": "SELECT current_schema()", "mysql": "SELECT DATABASE()", "sqlite": "SELECT 'main'"}


class DatabaseTarget:
    """Tables in PostgreSQL, MySQL or SQLite as a pipe's target. Missing ones are created; all commit together."""

    def __init__(self, context: TargetContext) -> None:
        assert context.settings.connection
        self._context = context
        self.database = PipeDatabase(context.pipe.env, context.settings.connection, writes=True)
        self._sql = self.database.sql
        self._replaces = context.settings.mode == "replace" and context.pipe.settings.action != "move"
        self.settings, self.appends = context.settings, not self._replaces
        self._default = self._sql.run(_OWN_SCHEMA[self._sql.kind], "name its schema").scalar()
        self._found = self._discover()
        self._created: list[Name] = []
        self._staged: dict[Name, tuple[OutputTable, int]] = {}

    def name_of(self, table: OutputTable) -> Name:
        """As the database spells it, if it has it."""
        settings = self.settings
        if settings.table:
            pattern = parse_pattern(settings.table)
            parts = [part.text for part in pattern.parts] if pattern.parts else [self._default, pattern.whole.text]
        else:
            assert table.name
            # A PostgreSQL database has schemas within it, which a copy keeps.
            keeps_schema = self._sql.kind == self._context.source_kind == "postgresql"
            parts = [settings.namespace or (table.name[0] if keeps_schema else self._default), table.name[1]]
        if parts[0] is None:
            raise LakehouseError(
                f"connections.{self._sql.name} names no database.", "Name one in its URL, or as schema."
            )
        wanted: Name = parts[0], str(parts[1])
        alike = [name for name in self._found if str(name).casefold() == str(wanted).casefold()]
        return alike[0] if len(alike) == 1 else wanted

    def expect(self, tables: Sequence[OutputTable]) -> Sequence[OutputTable]:
        sql, by_name = self._sql, {self.name_of(table): table for table in tables}
        require_distinct_places(tables, lambda table: qualified_name(*self.name_of(table)))
        self._require_no_source(by_name.keys() & self._found.keys())
        for name, table in by_name.items():
            if name not in self._found:
                self._ensure_schema(name[0])
                create_table(sql, name, table.schema, is_same_kind=sql.kind == self._context.source_kind)
                self._created.append(name)
        unmarked = {name[0] for name in by_name if self.appends and not self._has_marker_table(name)}
        for schema in unmarked:
            create_marker_table(sql, schema)
        sql.commit()
        self._found = self._discover() if self._created or unmarked else self._found
        references = sql.references()
        ordered = parents_first(list(by_name), references)
        for name in ordered:
            require_transactions(self._found[name])
            self._writer(by_name[name])
            if not self._replaces and self._has_rows(self._table(name)):
                self._context.require_same_privacy(f"{qualified_name(*name)} in {sql.name}")
        for each in references if self._replaces else ():
            refers = " AND ".join(f"{sql.quote(name)} IS NOT NULL" for name in each.columns)
            is_left_behind = each.parent in by_name and each.child not in by_name
            if is_left_behind and self._has_rows(f"{sql.quote(*each.child)} WHERE {refers}"):
                raise LakehouseError(
                    f"{each} in {sql.name} refers to rows of {qualified_name(*each.parent)}, which would be replaced.",
                    "Copy that table too, or use mode: append.",
                )
        for name in reversed(ordered) if self._replaces else ():
            sql.run(f"DELETE FROM {self._table(name)}", f"empty {qualified_name(*name)}")
        return [by_name[name] for name in ordered]

    def stage(self, table: OutputTable, batches: Iterable[pa.Table]) -> None:
        writer, count = self._writer(table), 0
        for rows in batches:
            writer.insert(writer.fitted(rows))
            count += len(rows)
        self._staged[self.name_of(table)] = table, count

    def marker(self, table: OutputTable) -> str:
        pipe = self._context.pipe
        return write_marker(self._sql, f"{pipe.env.lake.landing_location} {pipe.name}", self.name_of(table))

    def has_committed(self, table: OutputTable, marker: str) -> bool:
        """False too if the table has been dropped or emptied since."""
        name = self.name_of(table)
        is_there = name in self._found and self._has_marker_table(name) and has_marker(self._sql, name, marker)
        is_there = is_there and self._has_rows(self._table(name))
        self._sql.commit()
        return is_there

    def commit(self) -> list[Resource]:
        self._created = [name for name in self._created if name not in self._staged]
        self._sql.commit()
        Failpoint.TARGET_COMMITTED.reach()
        staged, self._staged = self._staged, {}
        return [
            self._context.resource(
                {"connection": self._sql.name, "table": qualified_name(*name)},
                kind="database",
                name=name[1],
                folder=f"{self._sql.name}.{name[0]}",
                columns=table.columns,
                rows=count if self._replaces else None,
            )
            for name, (table, count) in staged.items()
        ]

    def close(self) -> None:
        with suppress(Exception):
            self._sql.connection.rollback()
            for name in self._created:
                self._sql.run(f"DROP TABLE {self._sql.quote(*name)}", "drop a table")
            self._sql.commit()
        self.database.close()

    def stage_chunk(self, table: OutputTable, rows: pa.Table, chunk: str) -> Receipt:
        """A row that is there already must be just the same."""
        writer, name = self._writer(table), self.name_of(table)
        ours = writer.fitted(rows)
        # If this is the source's own table by another address, its locks stop us here.
        there = pa.concat_tables([ours[:0], *self._read(table, ours, self._sql.for_update)])
        is_there = np.isin(_digests(ours), _digests(there))
        if len(there) != is_there.sum():
            raise LakehouseError(
                f"{qualified_name(*name)} in {self._sql.name} has another row with the key of one that is to move.",
                "Nothing is overwritten. Remove that row, or leave the source's out with where.",
            )
        writer.insert(added := ours.filter(~is_there), is_exact=True)
        self._staged[name] = table, 0
        return Receipt.of([], rows.select(table.schema.key).filter(~is_there), added, table, self.marker(table))

    def holds(self, table: OutputTable, rows: pa.Table, receipt: Receipt) -> bool:
        ours = self._writer(table).fitted(rows)
        is_held = are_same_rows(ours, self._read(table, ours))
        self._sql.commit()
        return is_held

    def withdraw(self, table: OutputTable, receipt: Receipt) -> None:
        self._sql.connection.rollback()
        # Otherwise the rows that have those keys are another writer's.
        is_ours = not receipt.marker or self.has_committed(table, receipt.marker)
        if is_ours and (name := self.name_of(table)) in self._found:
            writer = self._writer(table)
            for keys in writer.among(writer.fitted(receipt.keys)):
                self._sql.run(f"DELETE FROM {self._table(name)} WHERE {keys}", "take back unfinished copies")
            self._sql.commit()

    def _has_marker_table(self, name: Name) -> bool:
        return self._sql.kind == "postgresql" or (name[0], MARKER_TABLE) in self._found

    def _require_no_source(self, names: Collection[Name]) -> None:
        """For a pipe of rows. A scope of tables is checked as a whole."""
        pipe = self._context.pipe
        for source in pipe.settings.sources.values() if names and pipe.settings.scope == "rows" else ():
            if source.connection and source.table:
                with closing(PipeDatabase(pipe.env, source.connection, writes=False)) as other:
                    if (name := other.name_of(source.table)) in names and other.is_also(self.database):
                        raise target_is_source(qualified_name(*name))

    def _read(self, table: OutputTable, ours: pa.Table, suffix: str = "") -> Iterator[pa.Table]:
        name, writer = self.name_of(table), self._writer(table)
        version = SchemaVersion(dataset=self._found[name], wanted=writer.schema)
        for keys in writer.among(ours):
            for batch in self.database.session.read(version, f"{self._table(name)} WHERE {keys}{suffix}"):
                yield batch.values

    def _writer(self, table: OutputTable) -> TableWriter:
        name = self.name_of(table)
        return TableWriter(self._sql, name, table.schema, self._found[name].layout)

    def _table(self, name: Name) -> str:
        return self.database.table(self._found[name])

    def _has_rows(self, rows: str) -> bool:
        return self._sql.run(f"SELECT 1 FROM {rows} LIMIT 1", "read a table").first() is not None

    def _ensure_schema(self, name: str) -> None:
        if self._sql.kind != "postgresql" or any(name == known for known, _ in (*self._found, *self._created)):
            return
        # IF NOT EXISTS needs the privilege even if it does exist.
        if not self._has_rows(f"pg_catalog.pg_namespace WHERE nspname = {self._sql.text(name)}"):
            self._sql.run(f"CREATE SCHEMA {self._sql.quote(name)}", f"create the schema {name}")

    def _discover(self) -> dict[Name, Dataset]:
        self._sql.commit()
        with closing(self._context.pipe.env.database(self._sql.name)) as source:
            return {(each.namespace, each.table): each for each in source.discover()}


def target_is_source(table: str) -> LakehouseError:
    return LakehouseError(
        f"The target of {table} is one of the pipe's own sources.", "Name another schema or database."
    )


def require_transactions(dataset: Dataset) -> None:
    if dataset.kind not in ("table", "partitioned table") or dataset.detail.get("engine", "InnoDB") != "InnoDB":
        kind = f"{dataset.detail['engine']} table" if dataset.kind == "table" else dataset.kind
        raise LakehouseError(f"{dataset.name} is a {kind}, whose changes could not be undone.", "Name a plain table.")


def _digests(rows: pa.Table) -> np.ndarray:
    return digest(rows.columns, b"rows").view("V16").ravel() if len(rows) else np.zeros(0, "V16")
