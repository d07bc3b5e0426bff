"""Comparing one dataset with its source, rightly even while both are being written."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

import pyarrow as pa

from connectors.errors import TransientError
from connectors.logs import logger
from connectors.sources.capabilities.chunks import ChunkedLog, ChunkSource, MarkedLog, RangeReadable
from connectors.sources.capabilities.read import Readable, SnapshotLog
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import Dataset, SchemaVersion, Source
from connectors.sources.problems import ReorderedError
from connectors.threads import repeating
from tasks.landing.chunks.ranged import read_in_ranges
from tasks.landing.privacy import landed_schema
from tasks.selection.columns import schema_version_of
from tasks.selection.names import CHANGES
from tasks.selection.privacy.policies import with_policies
from tasks.selection.selection import SelectedDataset
from tasks.storage.schema.holds import describe_change
from tasks.storage.target.load_rows import LoadRows
from tasks.tables.target_table import TargetTable
from tasks.verify.catching_up import LakeSide, UnprovedError
from tasks.verify.changed_keys import ChangedKeys
from tasks.verify.equal_rows import keys_with_hashes
from tasks.verify.findings import Finding, compare_rows
from tasks.verify.folders import Folder, folder_of
from tasks.verify.kept_chunks import KeptChunks, Origin, changes_rows
from tasks.verify.last_read import BehindError, compare_with_last_read
from tasks.verify.reading import Reader

_TICK = 10.0
"""Seconds between two reports of progress, and between two copies of the keys that have changed."""


class Catalog:
    """The selected datasets, and their tables at the source, as of the last `refresh`."""

    def __init__(self, lake: LakeSide, source: Source) -> None:
        self.source = source
        self._lake = lake
        self.refresh()

    def refresh(self) -> None:
        found, selection = self.source.discover(), self._lake.onboarding.prepared(self._lake.zone)
        # A view may have been redefined since the tasks last looked.
        self.selection = with_policies(selection, selection, found)
        self.tables: dict[str, Dataset] = self.selection.tables_in(found)


class Comparison:
    """One try at one dataset. If it is read in chunks, the next try goes on from those that this one leaves."""

    def __init__(self, lake: LakeSide, catalog: Catalog, selected: SelectedDataset, reader: Reader) -> None:
        self.kept_share: float | None = None
        """How much of the read it leaves for the next try, if any."""
        self._lake, self._catalog, self._selected, self._reader = lake, catalog, selected, reader
        self._onboarding = lake.onboarding
        self._log = log_of(catalog.source) if lake.method == "cdc" else None

    def run(self) -> Finding:
        lake, selected, source = self._lake, self._selected, self._catalog.source
        lake.look_at_tasks()
        if not isinstance(source, Readable):
            return lake.finding(selected, result="skipped")
        if (dataset := self._catalog.tables.get(selected.name)) is None:
            return lake.finding(selected, result="dropped")
        if dataset.problem:
            return lake.finding(selected, result="error", problem=dataset.problem)
        version = schema_version_of(selected, dataset)
        with closing(folder_of(self._onboarding, selected.name)) as folder:
            changed = ChangedKeys(folder, lake.zone.log(lake.method), selected.name)
            if isinstance(self._log, ChunkedLog) and self._log.reads_in_chunks(dataset):
                with closing(self._log.chunk_reader()) as chunks:
                    return self._in_chunks(chunks, version, folder, changed, self._compare_chunks)
            if lake.method != "cdc" and isinstance(source, RangeReadable):
                with closing(source.range_reader()) as ranges:
                    if read_in_ranges(ranges, self._reader.pacer, [version]):
                        return self._in_chunks(ranges, version, folder, changed, self._compare_ranges)
            return self._in_one_snapshot(source, version, folder, changed)

    def _in_chunks(
        self,
        source: ChunkSource,
        version: SchemaVersion,
        folder: Folder,
        changed: ChangedKeys,
        compare: Callable[[KeptChunks, Folder, ChangedKeys], Finding],
    ) -> Finding:
        kept = self._resume_or_begin(version, folder, changed)
        before = kept.state
        try:
            with self._ticking(changed):
                if not kept.is_complete:
                    self._reader.read_chunks(source, kept)
                finding = compare(kept, folder, changed)
        except (TransientError, UnprovedError, OSError, KeyboardInterrupt) as error:
            # Other faults of the disk, such as that it is full, are not helped by what is kept on it.
            is_lasting = isinstance(error, OSError) and not isinstance(error, FileNotFoundError | ConnectionError)
            folder.is_kept = kept.state.entries > 0 and not (is_lasting or isinstance(error, ReorderedError))
            self.kept_share = kept.state.share if folder.is_kept else None
            raise
        return finding.model_copy(update={"resumed_from": before.began_at if before.entries else None})

    def _resume_or_begin(self, version: SchemaVersion, folder: Folder, changed: ChangedKeys) -> KeptChunks:
        keyring, origin = self._onboarding.keyring, self._origin()
        kept = KeptChunks.found(folder, keyring, origin, version, has_log=self._log is not None)
        if kept and changed.resume():
            folder.clear(besides={*kept.files, *changed.files})
            name, state = self._selected.source_name, kept.state
            logger.info(f"Resuming the verification of {name}.", done=f"{state.share:.0%}", rows=state.rows)
            return kept
        folder.clear()
        changed.begin(self._lake.table(self._selected))
        return KeptChunks.new(folder, keyring, origin, version)

    def _compare_chunks(self, kept: KeptChunks, folder: Folder, changed: ChangedKeys) -> Finding:
        state, name = kept.state, self._selected.source_name
        assert state.start
        table = self._caught_up_table(state.position)
        if self._origin() != state.origin:
            raise TransientError(f"The log of {name} was replaced while it was read.", "Verify it again later.")
        with tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            finding = self._compare(state.version, kept.rows(Path(scratch)), table, changed, state.start.position)
        if finding.result == "different":
            self._require_same_version(state.version)
        # An update can move a row to where no chunk looks, so a table that seems empty may not be.
        if finding.result == "equal" and finding.left_out and not finding.compared:
            return _all_changed(finding, name)
        return _doubted(finding, name) if state.is_altered or changed.is_disturbed else finding

    def _compare_ranges(self, kept: KeptChunks, folder: Folder, changed: ChangedKeys) -> Finding:
        version = kept.state.version
        with tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            rows = kept.rows(Path(scratch))
            kept.reading.prove_key(rows.files, Path(scratch))
            finding = self._compare(version, rows, self._caught_up_table(None), changed, 0)
        if finding.result == "different" and self._lake.is_live:
            return self._against_last_read(finding)
        return _doubted(finding, self._selected.source_name) if changed.is_disturbed else finding

    def _against_last_read(self, finding: Finding) -> Finding:
        """The source may only have moved on since the dataset's last reload."""
        against_last_read = compare_with_last_read(self._lake, self._selected)
        if against_last_read and against_last_read.result == "equal":
            raise BehindError
        return against_last_read or finding

    def _in_one_snapshot(
        self, source: Readable, version: SchemaVersion, folder: Folder, changed: ChangedKeys
    ) -> Finding:
        lake, selected = self._lake, self._selected
        folder.clear()
        if lake.is_live and isinstance(self._log, SnapshotLog):
            changed.begin(None)
            snapshot = self._log.consistent_snapshot(self._reader.waiting)
        else:
            snapshot = source.snapshot()
        with self._ticking(changed), tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            rows, position = self._reader.read_snapshot(snapshot, version, Path(scratch))
            finding = self._compare(version, rows, self._caught_up_table(position), changed, position or 0)
        if finding.result == "different" and lake.is_live and position is None:
            if lake.method == "cdc":
                raise TransientError(f"The tasks started while {selected.source_name} was read.", "Verify it again.")
            return self._against_last_read(finding)
        if finding.result == "equal" and finding.left_out and finding.rows and not finding.compared:
            return _all_changed(finding, selected.source_name)
        return _doubted(finding, selected.source_name) if changed.is_disturbed else finding

    def _caught_up_table(self, position: int | None) -> TargetTable:
        self._reader.stage = "waiting for the lake to catch up"
        if not self._lake.is_live:
            self._lake.look_at_tasks()
        if self._lake.is_live and position and isinstance(self._log, MarkedLog):
            position = max(position, self._log.mark())
        return self._lake.caught_up_table(self._selected, position)

    def _compare(
        self, version: SchemaVersion, rows: LoadRows, table: TargetTable, changed: ChangedKeys, start: int
    ) -> Finding:
        lake, selected = self._lake, self._selected
        self._reader.stage = "comparing"
        if change := describe_change(table.layout.columns, landed_schema(version)):
            if lake.is_live:
                time.sleep(1)
                cause = f"The schema of {selected.source_name} is changing: {change}."
                raise TransientError(cause, "Verify it again later.")
            return lake.finding(selected, result="different", schema_change=change)
        # After the table was opened, so that it covers every later change that the table has.
        changed.gather()
        keys: Iterator[pa.ChunkedArray] = changed.since(start)
        if not version.wanted.key:
            keys = keys_with_hashes(keys, rows, table.pending)
        elif changed.lacks_keys and isinstance(self._log, ChunkedLog) and self._log.reads_in_chunks(version.dataset):
            keys = itertools.chain(keys, changed.in_tables(filter(None, (table, lake.table(selected, CHANGES)))))
        return compare_rows(lake.finding(selected), rows, table, selected.config, keys)

    def _require_same_version(self, version: SchemaVersion) -> None:
        """DDL that came after the last chunk, or that landing has yet to see, looks like a difference."""
        self._catalog.refresh()
        name = self._selected.name
        dataset, state = self._catalog.tables.get(name), self._lake.log.refresh().states.get(name)
        latest = schema_version_of(self._selected, dataset) if dataset else None
        recorded = state.schema_version if state and self._lake.is_live else None
        has_moved = latest is None or latest.wanted != version.wanted or changes_rows(version, latest)
        if has_moved or (recorded and changes_rows(recorded, version)):
            raise TransientError(f"The schema of {self._selected.source_name} is changing.", "Verify it again later.")

    def _origin(self) -> Origin:
        recorded = self._lake.log.refresh()
        state = recorded.states.get(self._selected.name)
        last = recorded.lineage if self._log else str(state and state.loaded_at)
        return self._catalog.selection.source, self._selected.epoch, last

    def _ticking(self, changed: ChangedKeys) -> AbstractContextManager[None]:
        def tick() -> None:
            self._reader.show_progress()
            # The last copy is made in the caller's thread, which reports a fault that lasts.
            with suppress(Exception):
                changed.gather()

        return repeating("verify-progress", _TICK, tick)


def _all_changed(finding: Finding, name: str) -> Finding:
    cause = f"Every row of {name} changed while it was read, so none could be compared."
    return finding.unproved(cause, "Verify it again when it is less busy.")


def _doubted(finding: Finding, name: str) -> Finding:
    """Rows that were found equal are so whatever else happened. One that differs may have changed since it was read."""
    if finding.result != "different" or finding.schema_change:
        return finding
    cause = f"{name} was truncated, reloaded or altered while it was read, or its landing files were pruned."
    counts = {"missing": 0, "extra": 0, "changed": 0, "doubled": 0, "examples": ()}
    return finding.model_copy(update=counts).unproved(cause, "Verify it again later.")
