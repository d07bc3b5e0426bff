"""A project, from Python. It only reads, so it can be used beside the daemon."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
from pyiceberg.table import Table

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import file_schema
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.table import LakeTable
from lakehouse.config.project import Project, load_project
from lakehouse.status.collect import read_status
from lakehouse.status.model import Status
from tasks.selection.names import CHANGES


@dataclass(frozen=True)
class Dataset:
    """A selected dataset, through which its tables in the lake are read."""

    name: str
    """At the source."""
    table: str
    """In the lake."""
    _lake: Lake

    def iceberg(self) -> Table:
        """The current table, as it is now."""
        return self._open(self.table).iceberg

    def changes(self) -> Table:
        return self._open(self.table + CHANGES).iceberg

    def batches(self, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        """The current rows, in bounded memory."""
        table = PendingCommit(self._open(self.table))
        if unknown := set(columns or ()) - {field.name for field in table.fields}:
            names = ", ".join(field.name for field in table.fields)
            raise LakehouseError(f"{self.table} has no column {min(unknown)}.", f"It has {names}.")
        fields = table.named(columns) if columns else table.fields
        schema = file_schema(fields)
        batches = (batch for each in table.scan(fields) for batch in each.rows.cast(schema).to_batches())
        return pa.RecordBatchReader.from_batches(schema, batches)

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.batches(columns).read_all()

    def _open(self, name: str) -> LakeTable:
        if table := self._lake.table(name):
            return table
        raise LakehouseError(f"The lake has no {name}.", "Run lakehouse run, with history on for a changes table.")


@dataclass(frozen=True)
class Lakehouse:
    """An open project: its status, its datasets, and SQL over its lake."""

    _project: Project

    def status(self) -> Status:
        return read_status(self._project)

    def datasets(self) -> list[Dataset]:
        lake = Lake(self._project.lake)
        return [Dataset(each.source_name, each.target, lake) for _, each in self._project.datasets([])]

    def dataset(self, name: str) -> Dataset:
        """By its name at the source, or its table's in the lake."""
        (_, found), *others = self._project.datasets([name])
        if others:
            raise LakehouseError(f"Several onboardings have {name}.", f"Name its table, such as {found.target}.")
        return Dataset(found.source_name, found.target, Lake(self._project.lake))

    def query(self, sql: str, *, as_of: datetime | str | None = None) -> pa.Table:
        """As `lakehouse query` does."""
        from lakehouse.query import engine, memory

        with engine.connect(self._project, sql, as_of) as (connection, _):
            return memory.in_bounded_memory(connection, lambda: connection.sql(sql).to_arrow_table())


def open_project(path: str | os.PathLike[str] = "lakehouse.yaml") -> Lakehouse:
    return Lakehouse(load_project(Path(path)))
