"""Joining a read in chunks to the log. The log decides each key that it changed meanwhile, and the chunks the rest."""

import itertools
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.row_sets import PlaceSet
from connectors.local_faults import writing_to
from connectors.types.arrays import arrow_type, whole
from tasks.header_columns import KEY, lake_columns
from tasks.landing_zone.records import (
    START,
    ApplyPosition,
    LandedFile,
    Loaded,
    ReadEnded,
    Truncated,
)
from tasks.landing_zone.window import read_headers
from tasks.privacy.keys import Keyring
from tasks.storage.apply.read_window import Window
from tasks.storage.target.chunk_rows import ChunkRows
from tasks.storage.target.compare import Differences, compare_in_slices
from tasks.storage.target.corrections import corrections, last_versions, removals, rolled_forward
from tasks.storage.target.keyless_rows import KeylessRows
from tasks.storage.target.regions import Scope
from tasks.storage.target.touched import TouchedKeys, Touches
from tasks.storage.target.writer import Overlap, PairWriter
from tasks.tables.layout import TableLayout


@dataclass(frozen=True)
class Comparison:
    """What comparing a reload with its table has found, before some later changes were applied."""

    found: Differences
    left_out: PlaceSet
    with_unsent: Sequence[Path]
    """Local copies of the chunks' rows that had a change which lacked a value."""


class ReadEnding:
    """The writing of one read's result."""

    def __init__(
        self, read: ReadEnded, window: Window, layout: TableLayout, writer: PairWriter, scratch: Path, keyring: Keyring
    ) -> None:
        self._read, self._window, self._layout, self._writer, self._scratch = read, window, layout, writer, scratch
        self._keyring = keyring
        self._keys_spool = scratch / f"{uuid.uuid4().hex}.arrows"
        self._touched = TouchedKeys(self._spooling_keys(window.touches()), scratch)
        chunks = window.chunks
        self._rows = ChunkRows(window.store, read.columns, chunks, scratch, keyring)
        self._names = list(lake_columns(read.columns))
        self._last_chunk_time = max([read.time, *(each.entry.time for each in chunks)])

    def compare_in_slices(self) -> Generator[None, None, Comparison]:
        """All of a reload's work that grows with its table. It reads the table as it is now, and writes nothing."""
        assert self._writer.tables.current
        found = Differences.of(PendingCommit(self._writer.tables.current.table))
        if self._read.may_repeat:
            self._rows.leave_out_repeats()
        yield from compare_in_slices(self._rows, found, self._layout.names, self._touched_keys())
        spool = list[Path]()
        for file in range(len(self._rows.files)) if self._touched.has_unsent else ():
            for rows in parquet.gathered(self._with_unsent([file])):
                spool.append(_spool(rows, self._scratch))
            yield
        return Comparison(found, self._rows.left_out, spool)

    def write_compared(self, comparison: Comparison) -> None:
        found, self._rows.left_out = comparison.found, comparison.left_out
        # A row that differed may have had its first change since, which took its unsent values from the stale row.
        differing = self._rows.chosen(found.new, self._names) if self._touched.has_unsent else ()
        stale = (rows.filter(self._touched.had_unsent(rows[KEY])) for _, _, rows in differing)
        found.leave_out(self._rows, self._touched.holds)
        self._write_rows(Overlap(until=self._end_time(), was_live=True, found=found))
        self._restore_unsent(itertools.chain(map(_spooled, comparison.with_unsent), stale))

    def write(self) -> None:
        tables = self._writer.tables
        earlier, reached = tables.layout, tables.progress.ahead or tables.progress.place
        if not self._read.columns.key:
            self._write_keyless()
        elif self._read.keys:
            self._write_keys(whole(read_headers(self._window.store, self._read.keys, [KEY])[KEY]))
        elif self._writer.is_loaded and earlier and earlier.identity == self._layout.identity:
            self._reload(reached)
        else:
            self._load()
        # Across a gap in storage, only the window's changes have been applied.
        for keys in self._window.keys_left_behind(reached) if self._read.first and self._read.was_live else ():
            self._writer.lost_keys.add(whole(keys))

    def _write_keyless(self) -> None:
        """The rows as they were at the start, and then the changes, as for a load in one snapshot."""
        read, window, writer = self._read, self._window, self._writer
        # A truncation hides what the chunks after it would have had, so the load is then of the empty table.
        time = max([read.time, *(each.time for each in window.changes() if isinstance(each, Truncated))])
        undone = () if window.was_truncated else self._last_changes()
        rows = KeylessRows(read.columns, self._rows, self._touched, undone, time, self._keyring)
        if window.was_truncated and writer.is_loaded:
            writer.note_stale()
        writer.load(self._layout, self._as_load(rows.files).model_copy(update={"time": time}), rows)
        writer.change(self._layout, self._last_changes())

    def _last_changes(self) -> Iterator[pa.Table]:
        """Those of the window that no truncation follows."""
        parts = list(self._window.changes())
        return parts[-1] if parts and not isinstance(parts[-1], Truncated) else iter(())

    def _load(self) -> None:
        """Into tables that have no rows under this key: the rows as they were at the start, and then the changes."""
        writer, counts = self._writer, self._writer.progress.counts
        self._rows.leave_out_superseded(self._touched)
        self._write_rows(Overlap(until=self._last_chunk_time if self._touched else None))
        overwritten = counts.overwritten
        self._apply_changes(START, is_doubted=False)
        if writer.lost_keys:
            self._restore_unsent()
        # The rows that were left out were there at the start too.
        counts.loaded -= counts.overwritten - overwritten

    def _reload(self, reached: ApplyPosition) -> None:
        if self._read.first:
            self._apply_changes(reached, is_doubted=True)
        if self._window.was_truncated:
            self._writer.end_staleness(self._last_chunk_time)
            return
        scope = Scope(self._read.regions, self._read.keys_only)
        self._write_rows(Overlap(self._touched_keys(), self._end_time(), self._read.was_live, scope=scope))
        if not scope.keys_only:
            self._restore_unsent()

    def _spooling_keys(self, touches: Iterable[Touches]) -> Iterator[Touches]:
        """Keep a local copy of their keys, so that a comparison need not fetch each file of changes again."""
        path, schema = self._keys_spool, pa.schema({KEY: pa.string()})
        with writing_to(path), pa.OSFile(str(path), "w") as file, pa.ipc.new_stream(file, schema) as stream:
            for each in touches:
                stream.write_table(pa.table([each.keys], schema=schema))
                yield each

    def _touched_keys(self) -> Iterator[pa.ChunkedArray]:
        with pa.OSFile(str(self._keys_spool)) as file:
            yield from (pa.chunked_array([batch[KEY]]) for batch in pa.ipc.open_stream(file))

    def _end_time(self) -> int | None:
        """From when no row of a reloaded table is stale, if that is after the read's start."""
        return max(self._last_chunk_time, self._window.last_change_time) if self._touched else None

    def _write_rows(self, overlap: Overlap) -> None:
        read = self._read
        if read.may_repeat and overlap.found is None:
            self._rows.leave_out_repeats()
        self._writer.load(self._layout, self._as_load(self._rows.files), self._rows, overlap)
        if read.is_whole:
            self._writer.awaited.keep_only(self._touched.holds)

    def _as_load(self, files: Sequence[LandedFile]) -> Loaded:
        read = self._read
        return Loaded(
            columns=read.columns,
            files=tuple(files),
            time=read.time,
            position=read.position,
            since=read.since,
            first=read.first,
            partial=read.parts is not None,
        )

    def _write_keys(self, asked: pa.Array) -> None:
        read, writer, sequence = self._read, self._writer, self._writer.progress.sequence
        writer.evolve(self._layout)
        absent = asked[:0] if self._window.was_truncated else asked.filter(~self._touched.holds(asked))
        writer.awaited.discard(absent)
        for rows in parquet.gathered(self._seen_rows(range(len(self._rows.files)))):
            absent = absent.filter(pc.invert(pc.is_in(absent, whole(rows[KEY]))))
            self._correct(last_versions(rows.filter(~self._touched.holds(rows[KEY]))))
        schema = pa.schema((name, arrow_type(type_)) for name, type_ in lake_columns(read.columns).items())
        gone = removals(absent, self._layout.identity_names, schema, writer.stored_rows, read.time)
        writer.change(self._layout, gone)
        self._restore_unsent()
        if read.stale_since and writer.progress.sequence > sequence:
            writer.note_gap(read.stale_since, self._last_chunk_time)
        if read.is_last and not (writer.lost_keys or writer.moved_keys):
            writer.end_staleness(self._last_chunk_time)

    def _apply_changes(self, after: ApplyPosition, *, is_doubted: bool) -> None:
        for each in self._window.changes(after):
            if isinstance(each, Truncated):
                self._writer.delete_all(self._layout, "D", each.time)
            else:
                self._writer.change(self._layout, each, is_doubted=is_doubted)

    def _restore_unsent(self, seen: Iterable[pa.Table] | None = None) -> None:
        """Mend the rows that the log alone cannot decide: a change was left out, or took a value from a stale row."""
        if not self._touched.has_unsent or not self._rows.files:
            return
        spool, fill = self._spool_changes(), partial(self._writer.fill, self._layout)
        for some in parquet.gathered(self._with_unsent(range(len(self._rows.files))) if seen is None else seen):
            latest, unknown = rolled_forward(some, map(_spooled, spool), fill)
            self._correct(latest)
            self._writer.lost_keys.discard(whole(latest[KEY]))
            moved = self._writer.awaited.others(unknown)
            self._writer.moved_keys.add(moved)
            self._writer.lost_keys.add(unknown.filter(pc.invert(pc.is_in(unknown, moved))))
            self._writer.awaited.discard(whole(latest[KEY]))

    def _with_unsent(self, files: Iterable[int]) -> Iterator[pa.Table]:
        """These files' rows that had a change which lacked a value. Of most files, only the keys are read."""
        for file in files:
            if any(self._touched.had_unsent(rows[KEY]).any() for _, rows in self._rows.all_batches(file, [KEY])):
                yield from (rows.filter(self._touched.had_unsent(rows[KEY])) for rows in self._seen_rows([file]))

    def _seen_rows(self, files: Iterable[int]) -> Iterator[pa.Table]:
        return (rows for file in files for _, rows in self._rows.all_batches(file, self._names))

    def _spool_changes(self) -> list[Path]:
        """A local copy of all the changes to the keys that lacked a value, since those may be read many times."""
        types = {name: arrow_type(type_) for name, type_ in lake_columns(self._read.columns).items()}
        empty = pa.schema(types).empty_table()
        changes = (rows for each in self._window.changes() if not isinstance(each, Truncated) for rows in each)
        wanted = parquet.gathered(each.filter(self._touched.had_unsent(each[KEY])) for each in changes)
        return [_spool(pa.concat_tables([empty, some], promote_options="default"), self._scratch) for some in wanted]

    def _correct(self, rows: pa.Table) -> None:
        if len(rows):
            found = corrections(rows, self._layout.names, self._writer.stored_rows, self._rows.comparable)
            self._writer.change(self._layout, [found])


def _spool(rows: pa.Table, folder: Path) -> Path:
    path = folder / f"{uuid.uuid4().hex}.arrows"
    with writing_to(path), pa.OSFile(str(path), "w") as file, pa.ipc.new_stream(file, rows.schema) as stream:
        stream.write_table(rows)
    return path


def _spooled(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()
