"""A dataset's current and changes tables, kept at one point."""

import os
import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.discovery import DISPLACED
from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.parquet import IcebergField
from connectors.types.arrays import Mask
from connectors.types.schema import Schema
from tasks.header_columns import KEY
from tasks.landing_zone.log import folder_name
from tasks.landing_zone.records import START, ApplyPosition, Loaded
from tasks.maintenance.forget_rewrite import forget
from tasks.maintenance.privacy_rewrite import Reprotection
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import read_report
from tasks.privacy.keys import Key
from tasks.selection.names import CHANGES
from tasks.selection.selection import SelectedDataset
from tasks.storage.target.checking import counted
from tasks.storage.target.compare import Differences
from tasks.storage.target.recovery import catch_up_changes, catch_up_current
from tasks.tables.former_columns import Reshaping, retyped_names
from tasks.tables.layout import TableLayout, reprotected
from tasks.tables.registered_view import register_history, unregister_history
from tasks.tables.target_table import OWNER, Progress, TargetTable, owner_of


class TablePair:
    """After any error, open them again: that reads what was really committed."""

    def __init__(self, lake: Lake, task: Task, selected: SelectedDataset) -> None:
        self.selected = selected
        self.scratch = task.cache("scratch")
        self.index = KeyIndex(task.cache("index") / folder_name(selected.name), KEY)
        self.keyring = task.onboarding.keyring
        self._lake = lake
        self._task = task
        self._owner = owner_of(task.onboarding.name, selected.name)
        self.current = self._find("")
        self.changes = self._find(CHANGES)
        expected = (self.current, self.changes) if selected.config.history else (self.current,)
        self.was_damaged = any(table.is_rolled_back for table in filter(None, expected)) or (
            self.current is None and self.changes is not None and self.changes.is_loaded
        )
        """Whether a table had been rolled back, or the current one dropped."""
        for table in self.both:
            table.conform(selected)
        self.dormant: TargetTable | None = None
        """A changes table that is not kept up, since history is off."""
        self.retyped: list[tuple[str, IcebergField]] = []
        """For each column that has changed type in this batch: its name, and the current table's old field."""
        self._reshapings: list[Reshaping] = []
        """Those of the changes table in this batch."""
        self._has_news = False
        """Whether `--as-of` needs a commit, even if no row has changed."""
        self._recover()
        self._count_new_checks()
        for table in self.both:
            # A commit would hide a rollback that is still to be repaired.
            if table.is_loaded and table.is_changed and not table.is_rolled_back:
                table.commit(table.progress, rewrite=True)
        self._registered: list[IcebergField] | None = None
        self._register_view()
        for target in {*selected.former_targets, selected.target} - (set() if self.dormant else {selected.target}):
            unregister_history(lake, target, self._owner)

    @property
    def both(self) -> list[TargetTable]:
        """Those that exist, in the order in which they commit."""
        return [table for table in (self.changes, self.current) if table]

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

    def have_moved(self) -> bool:
        """Whether the catalog has later progress than ours."""
        current = TargetTable.find(self._lake, self.selected.target, self._owner)
        return current is not None and current.progress.order > self.progress.order

    def evolve(self, layout: TableLayout) -> TargetTable:
        """Give both tables this layout, creating them if need be. Returns the current table."""
        is_reshaped = self.layout not in (None, layout)
        if self.selected.config.history:
            self.changes = self.changes or self._create(CHANGES, layout)
        self.current = self.current or self._create("", layout)
        for table in self.both:
            self._evolve(table, layout)
        if is_reshaped:
            # A column that has just been dropped may have been given a rule at the same time.
            self.protect(layout.columns)
        return self.current

    def protect(self, schema: Schema) -> None:
        """Bring the tables' values under the privacy rules of this schema."""
        reprotection = Reprotection(self.selected.privacy, self.keyring, Key(os.urandom(32)), self._is_live)
        for table in reversed(self.both):
            reprotection.apply(table, reprotected(table.layout, schema))

    def note_reload(self, load: Loaded, found: Differences) -> None:
        """Keep what `--as-of` must know of a reload: what it found in a followed table happened at unknown times."""
        reshapings = self._reshapings
        if not load.partial:
            self.retyped, self._reshapings = [], []
        if (changes := self.changes) is None:
            return
        former = changes.former
        former.note_reload(load.time)
        if former.stale_since is not None and not load.partial:
            former.end_staleness(load.time)
            self._has_news = True
        rows_came_or_went = len(found.missing) or len(found.new) > len(found.changed)
        if self.selected.method != "cdc" or not (rows_came_or_went or len(found.new)):
            return
        # Until this reload, the rows that no change had touched lacked their values in a new column.
        starts = [each.time - 1 for each in reshapings if each.adds_a_column and each.time < load.time]
        # A field that was only widened gives no row a new version, unless the source's values changed too.
        if rows_came_or_went or load.first or not reshapings:
            starts.append(self._known_to(changes, load.time))
        if (start := min(starts, default=load.time)) < load.time:
            former.note_gap(start, load.time)

    def note_stale(self) -> None:
        """At some point in this batch the tables ceased to be like the source, until a reload."""
        if (changes := self.changes) and changes.former.stale_since is None:
            changes.former.stale_since = self._known_to(changes, time.time_ns() // 1000)
            self._has_news = True

    @property
    def is_changed(self) -> bool:
        return self._has_news or any(table.is_changed for table in self.both)

    def commit(self, progress: Progress) -> None:
        Failpoint.TABLE_FILES_WRITTEN.reach()
        if self.changes:
            self.changes.commit(progress)
            Failpoint.CHANGES_COMMITTED.reach()
        if self.current:
            self.current.commit(progress)
            Failpoint.CURRENT_COMMITTED.reach()
        self.retyped, self._reshapings, self._has_news = [], [], False
        self.index.save()
        self._register_view()
        self._protect_history(self.dormant)

    def forget(self, keys: Sequence[str]) -> None:
        forget(keys, self.current, self.changes or self.dormant)

    @property
    def owing_erasure(self) -> list[TargetTable]:
        return [table for table in (self.current, self.changes, self.dormant) if table and table.owes_erasure]

    def _evolve(self, table: TargetTable, layout: TableLayout) -> None:
        if layout == table.layout:
            return
        names, earlier = retyped_names(table.layout, layout), len(table.former.reshapings)
        olds = table.pending.named(names)
        table.evolve(layout)
        if table is self.current:
            self.retyped += zip(names.values(), olds, strict=True)
        for each in table.former.reshapings[earlier:]:
            each.retyped = {new.id: old.id for new, old in zip(table.pending.named(names.values()), olds, strict=True)}
            self._reshapings.append(each)

    def _known_to(self, changes: TargetTable, before: int) -> int:
        """A time up to which the history was whole before this batch."""
        seconds = read_report(self._task.onboarding.zone(), self._task).updated_to_of(self.selected.name) or 0
        reported = round(seconds * 1e6)
        return max(changes.last_version_time(), changes.former.starts or 0, reported if reported < before else 0)

    def _protect_history(self, changes: TargetTable | None) -> None:
        """For a changes table that is behind, and for columns that only it has."""
        if changes and self.current:
            layout = reprotected(changes.layout, self.current.layout.columns)
            Reprotection(self.selected.privacy, self.keyring, Key(os.urandom(32)), self._is_live).apply(changes, layout)
            if changes.owes_erasure and changes.is_changed:
                changes.commit(changes.progress)

    def _is_live(self, keys: pa.Array) -> Mask:
        assert self.current
        self.index.follow(self.current.pending)
        return np.asarray(self.index.locate(self.index.digests(keys)) != NOWHERE)

    def _count_new_checks(self) -> None:
        """A validation rule starts with the rows that are there."""
        current, checks = self.current, self.selected.config.checks
        if current and current.is_loaded and not current.is_rolled_back:
            known = current.progress.failures
            if known.keys() != set(map(str, checks)):
                kept = {name: count for name, count in known.items() if name in map(str, checks)}
                rows = (each.rows for each in current.pending.scan(current.pending.fields))
                failures = counted(kept, rows, [check for check in checks if str(check) not in known])
                current.commit(current.progress.model_copy(update={"failures": failures}), rewrite=True)

    def _register_view(self) -> None:
        if self.changes and self.changes.is_loaded and self.changes.pending.fields != self._registered:
            self._registered = self.changes.pending.fields
            register_history(self._lake, self.changes)

    def _recover(self) -> None:
        changes, current = self.changes, self.current
        if changes and changes.progress.order > self.progress.order:
            self.current = current = current or self._create("", changes.layout)
            catch_up_current(current, changes, self.index)
        self._protect_history(changes)
        if not self.selected.config.history:
            self.changes, self.dormant = None, changes
        elif current and current.is_loaded and (not changes or changes.progress.order < current.progress.order):
            self.changes = changes = changes or self._create(CHANGES, current.layout)
            catch_up_changes(changes, current, self.scratch)
            # Its delete markers took sequence numbers, which the current table must not give again.
            if changes.progress.order > current.progress.order:
                current.commit(changes.progress)

    def _find(self, suffix: str) -> TargetTable | None:
        name = self.selected.target + suffix
        table = TargetTable.find(self._lake, name, self._owner)
        formers = (each + suffix + end for each in self.selected.former_targets for end in ("", DISPLACED))
        for former in formers if table is None else ():
            if (found := self._lake.table(former)) and found.properties.get(OWNER) == self._owner:
                self._lake.rename(former, name)
                return TargetTable.find(self._lake, name, self._owner)
        return table

    def _create(self, suffix: str, layout: TableLayout) -> TargetTable:
        table = TargetTable.create(self._lake, self.selected.target + suffix, self._owner, layout)
        table.conform(self.selected)
        return table
