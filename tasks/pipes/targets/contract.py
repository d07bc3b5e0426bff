"""What every kind of target does."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.sql.database import Name
from connectors.sql.duck import Columns
from connectors.sql.quoting import qualified_name
from connectors.types.arrays import Vector
from connectors.types.schema import Column, Schema, column_named
from tasks.pipes.catalog import Resource
from tasks.pipes.checksums import row_digests
from tasks.pipes.pipe import Pipe
from tasks.pipes.settings import TargetSettings
from tasks.selection.names import CHANGES, HISTORY, check_target, safe_name

_REPLACE_ONCE = "Name another target, or run it once with mode or if_exists set to replace."


@dataclass(frozen=True)
class OutputTable:
    """The schema and name of one table's worth of rows that a run writes."""

    schema: Schema
    name: Name | None = None
    """Its name at the source, if the pipe writes several tables."""

    @classmethod
    def of(cls, columns: Columns) -> "OutputTable":
        return cls(Schema(columns=tuple(Column(id=n, name=n, type=t, source_type="") for n, t in columns.items())))

    @property
    def columns(self) -> dict[str, str]:
        return {column.name: column.type for column in self.schema.columns}


@dataclass(frozen=True)
class TargetContext:
    """What a target is told about the run that writes to it."""

    pipe: Pipe
    settings: TargetSettings
    scratch: Path
    has_new_privacy: bool = False
    """Whether what the target has was written under other rules."""
    follows_interruption: bool = False
    source_kind: str = ""
    """The kind of database that the rows come from, if they come straight from one."""
    erases: bool = False
    """Whether a table that is replaced must lose its older files, even under the same rules."""

    def require_same_privacy(self, place: str, remedy: str = _REPLACE_ONCE) -> None:
        """Called by a target that would keep its earlier rows beside the new ones."""
        if self.has_new_privacy:
            raise LakehouseError(
                f"The privacy rules or keys of {self.pipe.name}, or of a table that it reads, have changed, "
                f"and {place} has rows from before that.",
                remedy,
            )

    def lake_name(self, table: OutputTable) -> str:
        """For an Iceberg or Delta target: layer.table."""
        name = self.settings.table or f"{self.settings.layer}.{safe_name(table.name[1] if table.name else '')}"
        with suppress(ValueError):
            if "." in check_target(name.lower()):
                return name.lower()
        raise LakehouseError(
            f"{name} is not a name that the lake takes.",
            f"Write layer.table in letters, digits and _, not ending in {CHANGES} or {HISTORY}.",
        )

    def merge_key(self, table: OutputTable) -> list[str]:
        if not (key := self.settings.key or table.schema.key):
            raise LakehouseError(f"{self.lake_name(table)} has no key to merge on.", "Name one with key.")
        return [column_named(name, table.columns, "key") for name in key]

    def resource(self, place: dict[str, Any], **facts: Any) -> Resource:
        """A catalog entry. `place` has the target settings that would write it again."""
        settings = self.settings
        options = settings.model_dump(mode="json", exclude_unset=True, include={"csv", "parquet", "fields", "format"})
        return Resource(description=settings.description, tags=settings.tags, target=place | options, **facts)


class Target(Protocol):
    """Where a run writes. Staged rows show only after `commit`, and `close` discards any that were not committed."""

    settings: TargetSettings
    appends: bool
    """Whether the same rows, committed again, would be there twice."""

    def expect(self, tables: Sequence[OutputTable]) -> Sequence[OutputTable]:
        """Raise unless they can be written. Gives them in the order to stage them in."""

    def stage(self, table: OutputTable, batches: Iterable[pa.Table]) -> None: ...

    def marker(self, table: OutputTable) -> str:
        """The commit marker of a staged append: a text that its commit will carry, and no other commit will."""

    def has_committed(self, table: OutputTable, marker: str) -> bool | None:
        """Whether the pipe's latest commit to the table of that name has the marker. None if that cannot be told."""

    def commit(self) -> list[Resource]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Receipt:
    """What it takes to find a chunk of rows at a target, or to withdraw it."""

    places: list[str]
    keys: pa.Table
    """The keys of the rows that the target did not have before."""
    digests: Vector
    """A digest of each of those rows as written, to find it by if another engine has moved it to other files."""
    digested: list[str]
    """The columns that the digests cover."""
    marker: str = ""

    @classmethod
    def of(cls, places: list[str], keys: pa.Table, written: pa.Table, table: OutputTable, marker: str = "") -> Self:
        return cls(places, keys, row_digests(written), table.schema.names, marker)

    def only(self, keys: pa.Table) -> "Receipt":
        is_wanted = np.isin(row_digests(self.keys), row_digests(keys))
        return replace(self, keys=self.keys.filter(is_wanted), digests=self.digests[is_wanted])


class MoveTarget(Target, Protocol):
    """A target that a move adds to, a chunk at a time."""

    def stage_chunk(self, table: OutputTable, rows: pa.Table, chunk: str) -> Receipt: ...

    def holds(self, table: OutputTable, rows: pa.Table, receipt: Receipt) -> bool:
        """After the commit: whether just these rows are read back."""

    def withdraw(self, table: OutputTable, receipt: Receipt) -> None:
        """Remove the rows with the receipt's keys, if they were committed. It may be called again."""


def require_distinct_places(tables: Iterable[OutputTable], place_of: Callable[[OutputTable], str]) -> None:
    taken: dict[str, OutputTable] = {}
    for table in tables:
        place = place_of(table)
        if (other := taken.setdefault(place.casefold(), table)) is not table:
            names = " and ".join(qualified_name(*each.name) for each in (other, table) if each.name)
            raise LakehouseError(
                f"{names} would both go to {place}.", "Give each schema a pipe and a target of its own."
            )


def are_same_rows(ours: pa.Table, theirs: Iterable[pa.Table]) -> bool:
    """In any order."""
    seed = os.urandom(16)
    expected, found = (
        runs.in_order(np.concatenate([np.zeros((0, 2), np.uint64), *(digest(t.columns, seed) for t in some if len(t))]))
        for some in ([ours], theirs)
    )
    return bool(np.array_equal(expected, found))


def counted(batches: Iterable[pa.Table], counts: list[int]) -> Iterator[pa.Table]:
    for rows in batches:
        counts.append(len(rows))
        yield rows
