import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.pending_commit import PendingCommit
from connectors.types.arrays import arrow_type
from tasks.header_columns import DELETES, FROM, KEY, MOVED, OPERATION, ORIGINALS, lake_columns
from tasks.landing_zone.edits import Relabeled
from tasks.landing_zone.records import Altered, Loaded
from tasks.selection.names import CHANGES
from tasks.storage.schema.retyping import retyped
from tasks.storage.target.altered_rows import altered_rows
from tasks.storage.target.compare import Differences, compare
from tasks.storage.target.current import (
    apply_versions,
    apply_with_history,
    delete_indexed,
    is_worth_rewriting,
    rewrite_with_versions,
    stored_rows,
)
from tasks.storage.target.first_load import store_load
from tasks.storage.target.former_rows import FormerRows
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.lost_keys import AwaitedKeys, LostKeys
from tasks.storage.target.occurrences import with_keys
from tasks.storage.target.pair import TablePair
from tasks.storage.target.regions import Scope, compare_within
from tasks.storage.target.uncomputed import Compute, completed
from tasks.storage.target.unsent import Filled, Lookup
from tasks.tables.former_columns import Reshaping
from tasks.tables.layout import Retypes, TableLayout, retyped_columns
from tasks.tables.target_table import TargetTable
from tasks.tables.versions import markers, numbered, with_columns, with_moves_marked


@dataclass(frozen=True)
class Feed:
    """What the writer needs to know of the dataset whose rows it is given."""

    is_streamed: bool
    """Whether its changes come from a log, so that whatever a reload finds is a change that the history missed."""
    keeps_missing_rows: bool
    reported_time: Callable[[], int]
    """The time up to which storage last said that it had all of its changes, or 0."""
    compute: Compute
    awaited: AwaitedKeys


@dataclass(frozen=True)
class Overlap:
    """How a load overlapped with changes, if it was read in chunks."""

    applied_keys: Iterable[pa.ChunkedArray] = ()
    """The keys that have had a change since the load's start, which the tables already have."""
    until: int | None = None
    """The time from which the history has every row, if that is after the load's start."""
    was_live: bool = False
    """Whether changes were committed while the load was needed."""
    found: Differences | None = None
    """How it differs from the current table, if that has been found beforehand."""
    scope: Scope = field(default_factory=Scope)
    """Of a load of only some partitions."""


class PairWriter:
    """One batch on its way into a pair of tables' pending commits, with its progress. Nothing here commits."""

    def __init__(self, tables: TablePair, feed: Feed) -> None:
        self.tables = tables
        self.progress = tables.progress.model_copy(deep=True)
        self.is_loaded = tables.is_loaded
        self.lost_keys = LostKeys()
        """Those with a change that was left out for want of an unsent value, so that they must be read."""
        self.moved_keys = LostKeys()
        """Those whose rows have had all their changes, but came from other keys, so that no chunk can check them."""
        self.ambiguous_keys = LostKeys()
        """Those whose last change may be from before an alteration or after it, so that they must be read."""
        self.lacks_rows = False
        """Whether a table with no key lacked a row that a change ended, so that a reload is needed."""
        self.former_rows: FormerRows | None = None
        """To be set where a foreign key may cascade to the dataset."""
        self.may_rewrite = False
        """Whether changes to a tiny current table may write it whole, which moves its rows."""
        self.awaited = feed.awaited
        self._feed = feed
        self._old_fields: list[tuple[str, IcebergField]] = []
        """For each column that has changed type since the last whole reload: its name, and its old field."""
        self._reshapings: list[Reshaping] = []
        """Those of the changes table since then."""
        self._has_moved_gap = False
        """Whether a gap in the history began or ended. `--as-of` needs that committed, even if no row has changed."""

    @property
    def needs_commit(self) -> bool:
        is_changed = self._has_moved_gap or any(table.is_changed for table in self.tables.both)
        return self.is_loaded and (is_changed or not self.tables.is_loaded)

    @property
    def rows_written(self) -> int:
        before, after = self.tables.progress, self.progress
        return after.sequence - before.sequence + after.counts.loaded - before.counts.loaded

    def change(
        self,
        layout: TableLayout,
        changes: Iterable[pa.Table],
        *,
        is_irreplaceable: bool = False,
        is_doubted: bool = False,
    ) -> None:
        """Append changes to the history, and put the last version of each key in the current table.

        With `is_doubted`, no unsent value is taken from the current table, which may be stale.
        """
        self.evolve(layout)
        names = list(lake_columns(layout.columns))
        if self.progress.moves_marked_after is None:
            self.progress.moves_marked_after = self.progress.sequence
        batches = parquet.gathered(changes)
        for some in batches if layout.columns.key else filter(len, map(self._with_keys, batches)):
            for whole in self.fill(layout, some, (lambda *_: iter(())) if is_doubted else self._trusted_rows):
                if whole.lost and not is_irreplaceable:
                    self.lost_keys.add(whole.lost_keys)
                if len(rows := whole.with_losses_noted() if is_irreplaceable else whole.without_losses()):
                    self.awaited.note_written(rows[KEY])
                    if self.former_rows:
                        self.former_rows.note_changes(layout.columns, rows, self.stored_rows)
                    versions = self._number(rows).select(names)
                    self._apply(versions, with_moves_marked(versions, rows[MOVED]))
                if whole.lost and not is_irreplaceable:
                    self.awaited.add(whole.keys_left_lost)

    def fill(self, layout: TableLayout, changes: pa.Table, earlier: Lookup) -> Iterator[Filled]:
        """The changes with the values that the source did not send, as far as they can be had."""
        return completed(changes, layout.columns, earlier, self._feed.compute)

    def stored_rows(self, keys: pa.Array, names: Sequence[str]) -> Iterator[pa.Table]:
        assert self.tables.current
        return stored_rows(self.tables.current.pending, self.tables.index, keys, names)

    def load(self, layout: TableLayout, load: Loaded, rows: LoadRows, overlap: Overlap | None = None) -> None:
        """Make the tables equal to a read of the source."""
        earlier = self.tables.layout
        if self.is_loaded and earlier and earlier.identity != layout.identity:
            self.delete_all(earlier, "d", load.time)
        current = self.evolve(layout)
        if not self.is_loaded:
            self._first_load(load, rows, overlap or Overlap())
        elif not load.replays:
            self._reload(current, load, rows, retyped_columns(earlier, layout) if earlier else {}, overlap or Overlap())
        self.is_loaded = True
        if not (load.partial or overlap):
            self.lost_keys = LostKeys()
            self.awaited.keep_only(lambda keys: np.zeros(len(keys), np.bool_))
        self.lacks_rows &= load.partial

    def delete_all(self, layout: TableLayout, operation: str, time: int) -> None:
        current = self.evolve(layout).pending
        identity = current.named([*layout.identity_names, KEY])
        self._add_markers((each.rows for each in current.scan(identity)), operation, time)
        current.remove([*current.data_files, *current.delete_files])
        self.progress.counts.rows = 0

    def convert(self, layout: TableLayout, changes: Retypes) -> None:
        """Give every row a new version, with the values that it has converted to their columns' new types."""
        assert self.tables.current
        old, current = self.tables.current.layout, self.tables.current.pending
        files = [*current.data_files, *current.delete_files]
        types = lake_columns(layout.columns)
        names = [name for name in lake_columns(old.columns) if name in types]
        rows = current.scan(current.named(names), current.data_files, current.deleted())
        self.evolve(layout)
        new = {name: arrow_type(type_) for name, type_ in types.items() if name not in names}
        versions = (
            with_columns(retyped(each.rows, changes), {name: pa.nulls(len(each.rows), new[name]) for name in new})
            for each in rows
        )
        self._add_versions(current, versions, list(types))
        current.remove(files)

    def alter(self, layout: TableLayout, entry: Altered) -> None:
        """Give a new version to each row in which a reload would find a difference."""
        assert self.tables.current
        old, current = self.tables.current.layout.columns, self.tables.current.pending
        fields, files = current.named(lake_columns(old)), [*current.data_files, *current.delete_files]
        has_originals = self.progress.counts.originals > 0
        found = altered_rows(current, old, entry, self.ambiguous_keys.add, has_originals=has_originals)
        # No reload has to make up for these fields.
        kept = list(self._old_fields), list(self._reshapings)
        self.evolve(layout)
        self._old_fields, self._reshapings = kept
        if changes := self.tables.changes:
            changes.former.note_reload(entry.time)
            is_relabeled = len(found.places) and any(isinstance(edit, Relabeled) for edit in entry.edits)
            # The log does not show when a label was renamed.
            if is_relabeled and (start := self._history_whole_to(changes, entry.time)) < entry.time:
                self.note_gap(start, entry.time)
        if found.are_all:
            current.remove(files)
        elif len(found.places):
            delete_indexed(current, self.tables.index, found.in_table)
        self._add_versions(current, found.versions(fields, old, entry), list(lake_columns(layout.columns)))

    def evolve(self, layout: TableLayout) -> TargetTable:
        """Give both tables this layout, creating them empty if need be. Returns the current table."""
        tables = self.tables
        is_reshaped = tables.layout not in (None, layout)
        if tables.target.keeps_history:
            changes = tables.changes = tables.changes or tables.create(CHANGES, layout)
            known = len(changes.former.reshapings)
            olds = changes.evolve(layout)
            for each in changes.former.reshapings[known:]:
                each.retyped = {new.id: olds[new.name].id for new in changes.pending.named(olds)}
                self._reshapings.append(each)
        current = tables.current = tables.current or tables.create("", layout)
        self._old_fields += current.evolve(layout).items()
        if is_reshaped:
            # A column that has just been dropped may have been given a rule at the same time.
            tables.protect(layout.columns)
        return current

    def note_stale(self, since: int | None = None) -> int | None:
        """At some point in this batch the tables ceased to be like the source, until a read. Returns since when."""
        if (changes := self.tables.changes) and changes.former.stale_since is None:
            changes.former.stale_since = self._history_whole_to(changes, time.time_ns() // 1000)
            self._has_moved_gap = True
        if changes and since and since < (changes.former.stale_since or 0):
            changes.former.stale_since, self._has_moved_gap = since, True
        return changes.former.stale_since if changes else since

    def end_staleness(self, time: int) -> None:
        if (changes := self.tables.changes) and changes.former.stale_since is not None:
            changes.former.end_staleness(time)
            self._has_moved_gap = True

    def note_gap(self, start: int, end: int) -> None:
        """The history lacks some changes between these times."""
        if (changes := self.tables.changes) and changes.former.stale_since is None:
            changes.former.note_gap(start, end)
            self._has_moved_gap = True

    def _apply(self, versions: pa.Table, history: pa.Table) -> None:
        assert self.tables.current
        current, counts = self.tables.current.pending, self.progress.counts
        if self.may_rewrite and is_worth_rewriting(current, versions):
            self._keep_history([history], versions.column_names)
            counts.rows += rewrite_with_versions(current, versions)
        elif changes := self.tables.changes:
            counts.rows += apply_with_history(current, changes.pending, self.tables.index, versions, history)
        else:
            counts.rows += apply_versions(current, self.tables.index, versions)

    def _trusted_rows(self, keys: pa.Array, names: Sequence[str]) -> Iterator[pa.Table]:
        return self.stored_rows(self.awaited.others(keys), names)

    def _with_keys(self, changes: pa.Table) -> pa.Table:
        """For a table with no key. All earlier changes must have been applied."""
        keyed = with_keys(changes, self.tables.is_live)
        self.lacks_rows |= keyed.lacks_rows
        return keyed.rows

    def _first_load(self, load: Loaded, rows: LoadRows, overlap: Overlap) -> None:
        names, counts = list(lake_columns(load.columns)), self.progress.counts
        if self.tables.changes and not load.replays:
            self.tables.changes.former.starts = overlap.until or load.time
        # The changes table only appends, so that a reader of it need not know of delete files.
        deleting = None if self.tables.target.copies_on_write else self.tables.current
        stored = [store_load(t.pending, load.columns, rows, may_delete=t is deleting) for t in self.tables.both]
        batches = (batch for at in range(len(load.files)) for _, batch in rows.batches(at, names))
        self.progress.count_failures(batches, self.tables.target.checks)
        counts.rows += stored[-1]
        counts.loaded += stored[-1]
        counts.originals += sum(file.originals for file in load.files)

    def _reload(self, current: TargetTable, load: Loaded, rows: LoadRows, changes: Retypes, overlap: Overlap) -> None:
        layout, pending = current.layout, current.pending
        names = list(lake_columns(load.columns))
        if load.partial:
            found = compare_within(
                overlap.scope, rows, current, self.tables.index, overlap.applied_keys, self.lost_keys
            )
        else:
            found = overlap.found or compare(
                rows, pending, layout.names, overlap.applied_keys, [old for _, old in self._old_fields]
            )
        if self.tables.changes:
            self._note_reload(self.tables.changes, load, found, overlap)
        replaced = [found.stale, found.doubled]
        if not self._feed.keeps_missing_rows:
            replaced.append(found.missing)
            identity = pending.named([*layout.identity_names, KEY])
            if self.former_rows:
                self.former_rows.note_missing(
                    layout.columns, lambda some: found.rows(found.missing, pending.named(some))
                )
            self._add_markers(found.rows(found.missing, identity), "d", load.time)
        converted: Iterable[pa.Table] = ()
        if changes and self._feed.keeps_missing_rows:
            # No read will give the kept rows their values in the new fields.
            replaced.append(found.missing)
            self.progress.counts.rows += len(found.missing)
            stand_ins = {name: replace(field, name=name) for name, field in self._old_fields if name in changes}
            kept = found.rows(found.missing, [stand_ins.get(each.name, each) for each in pending.named(names)])
            converted = (_dated(retyped(some, changes), load.time) for some in kept)
        removed = sum(map(len, replaced))
        if len(found.doubled):
            pending.delete(found.in_table(*replaced))
        elif removed:
            delete_indexed(pending, self.tables.index, partial(found.in_table, *replaced))
        versions = (
            with_columns(batch, {OPERATION: pc.if_else(found.changed.of(file).holds(positions), "u", "i")})
            for file, positions, batch in rows.chosen(found.new, names)
        )
        # All at the end of a read in ranges, so that the history shows no part of it without the rest.
        dated = versions if load.began is None else (_dated(each, load.time) for each in versions)
        self._add_versions(pending, dated, names)
        self._add_versions(pending, converted, names)
        self.progress.counts.rows += len(found.new) - removed
        if not load.partial:
            self._old_fields, self._reshapings = [], []

    def _note_reload(self, changes: TargetTable, load: Loaded, found: Differences, overlap: Overlap) -> None:
        """Keep what `--as-of` must know of a reload: what it found in a streamed table happened at unknown times."""
        former, until = changes.former, overlap.until or load.time
        former.note_reload(until)
        if not load.partial:
            self.end_staleness(until)
        rows_came_or_went = len(found.missing) or len(found.new) > len(found.changed)
        if not self._feed.is_streamed or not (rows_came_or_went or len(found.new)):
            return
        # Until this reload, the rows that no change had touched lacked their values in a new column.
        starts = [each.time - 1 for each in self._reshapings if each.adds_a_column and each.time < load.time]
        # A field that was only widened gives no row a new version, unless the source's values changed too.
        if rows_came_or_went or load.first or not self._reshapings:
            starts.append(self._history_whole_to(changes, load.time, was_live=overlap.was_live))
        if (start := min(starts, default=until)) < until:
            former.note_gap(start, until)

    def _history_whole_to(self, changes: TargetTable, before: int, *, was_live: bool = False) -> int:
        """A time up to which the history was whole before this batch. A live reload's versions prove nothing."""
        reported, last = self._feed.reported_time(), 0 if was_live else changes.last_version_time()
        return max(last, changes.former.starts or 0, reported if reported < before else 0)

    def _add_versions(self, current: PendingCommit, versions: Iterable[pa.Table], names: Sequence[str]) -> None:
        files = current.append(map(self._number, parquet.gathered(versions)), names)
        self._keep_history((each.rows for each in current.scan(current.named(names), files, {})), names)

    def _add_markers(self, keys: Iterable[pa.Table], operation: str, time: int) -> None:
        for some in parquet.gathered(keys):
            closing = self._number(markers(some, operation, time))
            self._keep_history([closing], closing.column_names)

    def _keep_history(self, versions: Iterable[pa.Table], names: Sequence[str]) -> None:
        if changes := self.tables.changes:
            changes.pending.append(versions, names)

    def _number(self, rows: pa.Table) -> pa.Table:
        """Give rows their sequence numbers, and count them."""
        counts = self.progress.counts
        tally = {each["values"].upper(): each["counts"] for each in pc.value_counts(rows[OPERATION]).to_pylist()}
        counts.inserts += tally.get("I", 0)
        counts.updates += tally.get("U", 0)
        counts.deletes += tally.get("D", 0)
        counts.originals += len(rows) - rows[ORIGINALS].null_count if ORIGINALS in rows.column_names else 0
        if self.tables.target.checks and tally.get("D", 0) < len(rows):
            surviving = rows.filter(pc.invert(pc.is_in(rows[OPERATION], pa.array(DELETES))))
            self.progress.count_failures([surviving], self.tables.target.checks)
        self.progress.sequence += len(rows)
        if (changes := self.tables.changes) and changes.former.awaits_a_version:
            changes.former.date(pc.min(rows[FROM]).value)
        return numbered(rows, self.progress.sequence - len(rows))


def _dated(versions: pa.Table, time: int) -> pa.Table:
    return with_columns(versions, {FROM: pa.repeat(pa.scalar(time, arrow_type("timestamptz")), len(versions))})
