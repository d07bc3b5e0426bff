"""One mini-batch: entries from the landing zone become one commit to each of a dataset's tables."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.pending_commit import PendingCommit
from connectors.object_store.store import ObjectStore
from connectors.types.arrays import arrow_type
from connectors.types.schema import Schema
from tasks.header_columns import DELETES, FROM, KEY, MOVED, OPERATION, ORIGINALS, POSITION, lake_columns
from tasks.landing_zone.backlog import Action
from tasks.landing_zone.records import ApplyPosition, Cascaded, Changed, Entry, Loaded, SchemaChanged, Truncated
from tasks.storage.schema.retyping import Retypes, retyped, retypes
from tasks.storage.target.cascade_checks import any_row_matches
from tasks.storage.target.checking import counted
from tasks.storage.target.compare import compare
from tasks.storage.target.current import apply_versions, stored_rows
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.pair import TablePair
from tasks.storage.target.read_ahead import read_ahead
from tasks.storage.target.unsent import filled
from tasks.tables.key_changes import with_moves_marked
from tasks.tables.layout import TableLayout, advance
from tasks.tables.target_table import TargetTable
from tasks.tables.versions import markers, numbered, with_columns


class Batch:
    def __init__(self, tables: TablePair, landing: ObjectStore) -> None:
        self.progress = tables.progress.model_copy(deep=True)
        self.is_loaded = tables.current is not None and tables.current.is_loaded
        self.lacks_values = False
        """Whether a change was left out for want of an unsent value, so that a reload is owed."""
        self._tables = tables
        self._landing = landing
        self._doubts: list[Cascaded] = []

    def has_stale_rows(self) -> bool:
        """Whether any row is one that the source changed outside its log, so that a reload is owed."""
        current = self._tables.current
        if not self._doubts or not self.is_loaded or current is None:
            return False
        # An insert that found its key in use has overwritten the evidence.
        is_short = self.progress.counts.overwritten != self._tables.progress.counts.overwritten
        return is_short or any_row_matches(self._doubts, self._landing, current)

    def apply(self, actions: Sequence[Action]) -> None:
        for entry in (each.entry for each in actions):
            if isinstance(entry, Cascaded):
                self._doubts.append(entry)
            elif isinstance(entry, Loaded) and not entry.partial:
                self._doubts.clear()
        actions = [each for each in actions if not isinstance(each.entry, Cascaded)]
        for (kind, schema), group in itertools.groupby(actions, lambda a: (type(a.entry), a.entry.columns)):
            self._tables.protect(schema)
            layout, alike = advance(self._tables.layout, schema), list(group)
            if _is_irreplaceable(alike[0].entry):
                self._keep_retyped(layout)
            if kind is not Loaded and not self._can_change(layout):
                continue
            if kind is Changed:
                self._change(layout, alike)
                continue
            for action in alike:
                if isinstance(action.entry, Loaded):
                    self._load(advance(self._tables.layout, schema), action.entry)
                elif isinstance(action.entry, Truncated):
                    self._close_all(self._tables.evolve(layout), "D", action.entry.time)
                else:
                    self._tables.evolve(layout)

    def commit(self, place: ApplyPosition) -> bool:
        """False if there was nothing to commit."""
        current = self._tables.current
        if not self.is_loaded or current is None or (current.is_loaded and not self._tables.is_changed):
            return False
        self.progress.place = place
        self._tables.commit(self.progress)
        return True

    def _can_change(self, layout: TableLayout) -> bool:
        """Changes mean nothing before a first load, or under a key that the rows don't have yet."""
        return self.is_loaded and self._tables.layout is not None and self._tables.layout.identity == layout.identity

    def _keep_retyped(self, layout: TableLayout) -> None:
        """Where a reload would have brought the values of a column that changed type, convert those that we have."""
        old, current = self._tables.layout, self._tables.current
        if not (self.is_loaded and old and current and old.columns.key_ids == layout.columns.key_ids):
            return
        if old.has_stale_keys or not (changes := retypes(old, layout)):
            return
        pending, files = current.pending, [*current.pending.data_files, *current.pending.delete_files]
        types = lake_columns(layout.columns)
        names = [name for name in lake_columns(old.columns) if name in types]
        rows = pending.scan(pending.named(names), pending.data_files, pending.deleted())
        self._tables.evolve(layout)
        new = {name: arrow_type(type_) for name, type_ in types.items() if name not in names}
        versions = (
            with_columns(retyped(each.rows, changes), {name: pa.nulls(len(each.rows), new[name]) for name in new})
            for each in rows
        )
        self._add_versions(pending, versions, list(types))
        pending.remove(files)

    def _change(self, layout: TableLayout, actions: Sequence[Action]) -> None:
        current = self._tables.evolve(layout)
        lookup = partial(stored_rows, current.pending, self._tables.index)
        names = list(lake_columns(layout.columns))
        if self.progress.moves_marked_after is None:
            self.progress.moves_marked_after = self.progress.sequence
        keeps_all = _is_irreplaceable(actions[0].entry)
        for changes in parquet.gathered(self._read(layout.columns, actions)):
            for whole in filled(changes, layout.names, lookup):
                self.lacks_values |= bool(whole.lost) and not keeps_all
                if len(rows := whole.with_losses_noted() if keeps_all else whole.without_losses()):
                    versions = self._number(rows).select(names)
                    # Encoding releases the interpreter, so the two tables' files are written at once.
                    with ThreadPoolExecutor(1) as beside:
                        history = beside.submit(self._keep_history, [with_moves_marked(versions, rows[MOVED])], names)
                        self.progress.counts.rows += apply_versions(current.pending, self._tables.index, versions)
                        history.result()

    def _read(self, schema: Schema, actions: Sequence[Action]) -> Iterator[pa.Table]:
        types = {name: arrow_type(type_) for name, type_ in lake_columns(schema).items()}
        files = (action.entry.file for action in actions if isinstance(action.entry, Changed))
        for action, content in zip(actions, read_ahead(self._landing, files), strict=True):
            rows = parquet.open_file(pa.BufferReader(content)).read(use_threads=False)
            if action.start is not None:
                rows = rows.filter(pc.greater_equal(rows[POSITION], action.start))
            if action.stop is not None:
                rows = rows.filter(pc.less(rows[POSITION], action.stop))
            yield rows.cast(pa.schema((field.name, types.get(field.name, field.type)) for field in rows.schema))

    def _load(self, layout: TableLayout, load: Loaded) -> None:
        earlier = self._tables.layout
        if self.is_loaded and earlier and earlier.identity != layout.identity:
            self._close_all(self._tables.evolve(earlier), "d", load.time)
        current = self._tables.evolve(layout)
        changes = retypes(earlier, layout) if earlier else {}
        with tempfile.TemporaryDirectory(dir=self._tables.scratch) as scratch:
            rows = LoadRows(self._landing, load.columns, load.files, Path(scratch), self._tables.keyring)
            if not self.is_loaded:
                self._first_load(load, rows)
            elif not load.replays:
                self._reload(current, load, rows, Path(scratch), changes)
        self.is_loaded = True
        self.lacks_values &= load.partial

    def _first_load(self, load: Loaded, rows: LoadRows) -> None:
        names, counts = list(lake_columns(load.columns)), self.progress.counts
        if self._tables.changes and not load.replays:
            self._tables.changes.former.starts = load.time
        for pending in (table.pending for table in self._tables.both):
            may_adopt = bool(load.columns.key) and pending.arrangement.is_plain
            files = enumerate(load.files)
            left = [at for at, file in files if not (may_adopt and pending.adopt(self._landing, file.key, file.size))]
            pending.append((batch for at in left for _, batch in rows.batches(at, names)), names)
        self._check(batch for at in range(len(load.files)) for _, batch in rows.batches(at, names))
        for file in load.files:
            counts.rows += file.rows
            counts.loaded += file.rows
            counts.originals += file.originals

    def _reload(self, current: TargetTable, load: Loaded, rows: LoadRows, scratch: Path, changes: Retypes) -> None:
        layout, pending = current.layout, current.pending
        names = list(lake_columns(load.columns))
        olds = self._tables.retyped
        found = compare(rows, pending, layout.names, scratch, retyped=[field for _, field in olds])
        self._tables.note_reload(load, found)
        replaced = [found.stale, found.doubled]
        if not load.partial and self._tables.selected.config.missing_rows == "delete":
            replaced.append(found.missing)
            identity = pending.named([*layout.identity_names, KEY])
            gone = (keys for path, at in found.in_table(found.missing) for keys in pending.take(path, at, identity))
            self._close(gone, "d", load.time)
        converted: Iterable[pa.Table] = ()
        if changes and self._tables.selected.config.missing_rows == "keep":
            # No read will give the kept rows their values in the new fields.
            replaced.append(found.missing)
            self.progress.counts.rows += len(found.missing)
            stand_ins = {name: replace(field, name=name) for name, field in olds if name in changes}
            fields = [stand_ins.get(each.name, each) for each in pending.named(names)]
            kept = (some for path, at in found.in_table(found.missing) for some in pending.take(path, at, fields))
            stamp = pa.scalar(load.time, arrow_type("timestamptz"))
            converted = (with_columns(retyped(some, changes), {FROM: pa.repeat(stamp, len(some))}) for some in kept)
        if removed := sum(map(len, replaced)):
            pending.delete(found.in_table(*replaced))
        versions = (
            with_columns(batch, {OPERATION: pc.if_else(found.changed.of(file).holds(positions), "u", "i")})
            for file, positions, batch in rows.chosen(found.new, names)
        )
        self._add_versions(pending, versions, names)
        self._add_versions(pending, converted, names)
        self.progress.counts.rows += len(found.new) - removed

    def _add_versions(self, pending: PendingCommit, versions: Iterable[pa.Table], names: Sequence[str]) -> None:
        files = pending.append(map(self._number, parquet.gathered(versions)), names)
        self._keep_history((each.rows for each in pending.scan(pending.named(names), files, {})), names)

    def _close_all(self, current: TargetTable, operation: str, time: int) -> None:
        pending = current.pending
        identity = pending.named([*current.layout.identity_names, KEY])
        self._close((each.rows for each in pending.scan(identity)), operation, time)
        pending.remove([*pending.data_files, *pending.delete_files])
        self.progress.counts.rows = 0

    def _close(self, keys: Iterable[pa.Table], operation: str, time: int) -> None:
        for some in parquet.gathered(keys):
            closing = self._number(markers(some, operation, time))
            self._keep_history([closing], closing.column_names)

    def _keep_history(self, versions: Iterable[pa.Table], names: Sequence[str]) -> None:
        if changes := self._tables.changes:
            changes.pending.append(versions, names)

    def _check(self, versions: Iterable[pa.Table]) -> None:
        self.progress.failures = counted(self.progress.failures, versions, self._tables.selected.config.checks)

    def _number(self, rows: pa.Table) -> pa.Table:
        """Give rows their sequence numbers, and count them."""
        counts = self.progress.counts
        tally = {each["values"].upper(): each["counts"] for each in pc.value_counts(rows[OPERATION]).to_pylist()}
        counts.inserts += tally.get("I", 0)
        counts.updates += tally.get("U", 0)
        counts.deletes += tally.get("D", 0)
        counts.originals += len(rows) - rows[ORIGINALS].null_count if ORIGINALS in rows.column_names else 0
        if tally.get("D", 0) < len(rows):
            self._check(each.filter(pc.invert(pc.is_in(each[OPERATION], pa.array(DELETES)))) for each in [rows])
        self.progress.sequence += len(rows)
        if (changes := self._tables.changes) and changes.former.awaits_a_version:
            changes.former.date(pc.min(rows[FROM]).value)
        return numbered(rows, self.progress.sequence - len(rows))


def _is_irreplaceable(entry: Entry) -> bool:
    return (
        entry.replays
        if isinstance(entry, Loaded)
        else isinstance(entry, Changed | SchemaChanged) and entry.irreplaceable
    )
