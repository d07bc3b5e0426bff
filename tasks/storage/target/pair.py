from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.parquet import IcebergField
from connectors.types.arrays import Mask
from connectors.types.schema import Schema
from tasks.landing_zone.points import Order, TableVersion
from tasks.landing_zone.records import START, ApplyPosition
from tasks.tables.history import register_history
from tasks.tables.layout import TableLayout
from tasks.tables.snapshots import versions_of
from tasks.tables.target_spec import TargetSpec
from tasks.tables.target_table import Progress, TargetTable

PrivacyRewrite = Callable[[Sequence[TargetTable], Schema, Callable[[pa.Array], Mask]], None]
"""Brings tables' values under the privacy rules of a schema. Its last argument tells which keys have a live row."""


@dataclass
class TablePair:
    """A target's open current and changes tables, which commit at one point. Either is None until it is created."""

    lake: Lake
    target: TargetSpec
    index: KeyIndex
    scratch: Path
    privacy_rewrite: PrivacyRewrite
    current: TargetTable | None
    changes: TargetTable | None
    dormant: TargetTable | None = None
    """A changes table that is not written to, since history is off."""
    was_damaged: bool = False
    """Whether a table had been rolled back, or the current one dropped, when they were opened."""
    _view_fields: list[IcebergField] | None = None

    @property
    def both(self) -> list[TargetTable]:
        """Those that exist, in the order in which they commit."""
        return [table for table in (self.changes, self.current) if table]

    @property
    def is_loaded(self) -> bool:
        return self.current is not None and self.current.is_loaded

    @property
    def progress(self) -> Progress:
        return self.current.progress if self.current else Progress()

    @property
    def declared(self) -> ApplyPosition:
        """How far they had come before any rollback."""
        return max((table.declared.place for table in self.both), default=START)

    @property
    def layout(self) -> TableLayout | None:
        return self.both[-1].layout if self.both else None

    @property
    def awaiting_erasure(self) -> list[TargetTable]:
        return [table for table in (self.current, self.changes, self.dormant) if table and table.needs_erasure]

    def versions(self) -> dict[Order, TableVersion]:
        """The states in which they can still be read."""
        return versions_of(*(each.table if each else None for each in (self.current, self.changes)))

    def are_as_in_catalog(self) -> bool:
        """Whether nobody else has committed to them, dropped or renamed them since they were opened."""
        tables = [each.table for each in (self.current, self.changes, self.dormant) if each]
        return all(self.lake.metadata_file(each.name) == each.iceberg.metadata_location for each in tables)

    def have_moved(self) -> bool:
        """Whether the catalog has later progress than ours."""
        current = TargetTable.find(self.lake, self.target.name, self.target.owner)
        return current is not None and current.progress.order > self.progress.order

    def create(self, suffix: str, layout: TableLayout) -> TargetTable:
        table = TargetTable.create(self.lake, self.target.name + suffix, self.target.owner, layout)
        table.conform(self.target)
        return table

    def commit(self, progress: Progress) -> None:
        """The changes table goes first, since the current table can be caught up from it after a crash."""
        Failpoint.TABLE_FILES_WRITTEN.reach()
        if self.changes:
            self.changes.commit(progress)
            Failpoint.CHANGES_COMMITTED.reach()
        if self.current:
            self.current.commit(progress)
            Failpoint.CURRENT_COMMITTED.reach()
        self.index.save()
        self.register_view()
        self.protect_history(self.dormant)

    def register_view(self) -> None:
        if self.changes and self.changes.is_loaded and self.changes.pending.fields != self._view_fields:
            self._view_fields = self.changes.pending.fields
            register_history(self.lake, self.changes)

    def protect(self, schema: Schema) -> None:
        """Bring the tables' values under the privacy rules of this schema, in their pending commits."""
        self.privacy_rewrite(self.both[::-1], schema, self.is_live)

    def protect_history(self, changes: TargetTable | None) -> None:
        """Commit the current table's privacy rules to a changes table that is behind, or has columns of its own."""
        if changes and self.current:
            self.privacy_rewrite([changes], self.current.layout.columns, self.is_live)
            if changes.needs_erasure and changes.is_changed:
                changes.commit(changes.progress)

    def is_live(self, keys: pa.Array) -> Mask:
        assert self.current
        self.index.follow(self.current.pending)
        return np.asarray(self.index.locate(self.index.digests(keys)) != NOWHERE)
