"""A project, from Python. It only reads, so it can be used beside the daemon."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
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
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.selection import SelectedDataset
from tasks.tables.consistent import ConsistentRead, read_consistently


class PointWarning(UserWarning):
    """A read was held back at an earlier point, or some of its tables have no point in common."""


@dataclass(frozen=True)
class Dataset:
    """A selected dataset, through which its tables in the lake are read."""

    name: str
    """At the source."""
    table: str
    """In the lake."""
    _lake: Lake = field(repr=False)
    _project: Project = field(repr=False)
    _pinned: ConsistentRead | None = field(default=None, repr=False)

    def iceberg(self) -> Table:
        """The current table as it is now, or at the point that this dataset was taken from."""
        return self._table(self.table, self._pinned).iceberg

    def changes(self) -> Table:
        return self._table(self.table + CHANGES, self._pinned).iceberg

    def batches(self, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        """The current rows, in bounded memory. Unless it was taken from a point, they are at its own newest."""
        read = self._pinned or read_consistently(self._lake, self._project.lake, [self.table])
        _warn(() if self._pinned else read.notes)
        table = PendingCommit(self._table(self.table, read))
        if unknown := set(columns or ()) - {field.name for field in table.fields}:
            names = ", ".join(field.name for field in table.fields)
            raise LakehouseError(f"{self.table} has no column {min(unknown)}.", f"It has {names}.")
        fields = table.named(columns) if columns else table.fields
        schema = file_schema(fields)
        batches = (batch for each in table.scan(fields) for batch in each.rows.cast(schema).to_batches())
        return pa.RecordBatchReader.from_batches(schema, batches)

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.batches(columns).read_all()

    def _table(self, name: str, read: ConsistentRead | None) -> LakeTable:
        if table := read.tables.get(name) if read else self._lake.table(name):
            return table
        raise LakehouseError(f"The lake has no {name}.", "Run lakehouse run, with history on for a changes table.")


@dataclass(frozen=True)
class Point:
    """Some datasets in one state that their source really had. Every read through it finds the same rows."""

    time: datetime | None
    """They have all that the source committed before this. None if none of them can be at a point."""
    notes: tuple[str, ...]
    """Which dataset holds it back, and which are not at the point but as they were when it was taken."""
    snapshots: dict[str, int]
    """The id of each current and changes table's snapshot, by the table's name."""
    datasets: tuple[Dataset, ...]
    _project: Project = field(repr=False)
    _read: ConsistentRead = field(repr=False)

    def dataset(self, name: str) -> Dataset:
        """By its name at the source, or its table's in the lake."""
        table = _one_dataset(self._project, name).target
        if found := next((each for each in self.datasets if each.table == table), None):
            return found
        raise LakehouseError(f"This point has no {name}.", "Take a point that names it.")

    def query(self, sql: str) -> pa.Table:
        """SQL over these datasets' tables and history views."""
        return _query(self._project, sql, pinned=self._read)[0]


@dataclass(frozen=True)
class Lakehouse:
    """An open project: its status, its datasets, and SQL over its lake."""

    _project: Project

    def status(self) -> Status:
        return read_status(self._project)

    def datasets(self) -> list[Dataset]:
        lake = Lake(self._project.lake)
        return [Dataset(each.source_name, each.target, lake, self._project) for _, each in self._project.datasets([])]

    def dataset(self, name: str) -> Dataset:
        """By its name at the source, or its table's in the lake."""
        found = _one_dataset(self._project, name)
        return Dataset(found.source_name, found.target, Lake(self._project.lake), self._project)

    def point(self, *names: str) -> Point:
        """The newest point that these datasets have all reached. With no names, it is of every dataset."""
        project, lake = self._project, Lake(self._project.lake)
        selected = {each.target: each for _, each in project.datasets(list(names))}
        with_history = [target for target, each in selected.items() if each.config.history]
        read = read_consistently(lake, project.lake, [*selected, *(target + CHANGES for target in with_history)])
        if missing := [target for target in selected if target not in read.tables]:
            raise LakehouseError(f"The lake has no {missing[0]} yet.", "Run lakehouse run, or name the other datasets.")
        ids = {name: table.iceberg.metadata.current_snapshot_id for name, table in read.tables.items()}
        read.tables |= {each + HISTORY: read.tables[each + CHANGES] for each in with_history if each + CHANGES in ids}
        return Point(
            time=None if read.time is None else datetime.fromtimestamp(read.time, UTC),
            notes=tuple(read.notes),
            snapshots={name: id_ for name, id_ in ids.items() if id_ is not None},
            datasets=tuple(Dataset(each.source_name, each.target, lake, project, read) for each in selected.values()),
            _project=project,
            _read=read,
        )

    def query(self, sql: str, *, as_of: datetime | str | None = None, latest: bool = False) -> pa.Table:
        """As `lakehouse query` does. Each of its notes is a `PointWarning`."""
        if latest and as_of is not None:
            raise LakehouseError("latest and as_of each say when to read.", "Give only one of them.")
        rows, notes = _query(self._project, sql, as_of, is_latest=latest)
        _warn(notes)
        return rows


def _one_dataset(project: Project, name: str) -> SelectedDataset:
    (_, found), *others = project.datasets([name])
    if others:
        raise LakehouseError(f"Several onboardings have {name}.", f"Name its table, such as {found.target}.")
    return found


def _query(
    project: Project,
    sql: str,
    as_of: datetime | str | None = None,
    *,
    is_latest: bool = False,
    pinned: ConsistentRead | None = None,
) -> tuple[pa.Table, list[str]]:
    from lakehouse.query import engine, memory

    with engine.connect(project, sql, as_of, is_latest=is_latest, pinned=pinned) as (connection, read):
        return memory.in_bounded_memory(connection, lambda: connection.sql(sql).to_arrow_table()), read.notes


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, PointWarning, stacklevel=3)


def open_project(path: str | os.PathLike[str] = "lakehouse.yaml") -> Lakehouse:
    return Lakehouse(load_project(Path(path)))
