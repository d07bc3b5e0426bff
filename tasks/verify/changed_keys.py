"""The keys that a verification must leave out, since they changed while it read the source.

They are copied from the landing zone as it goes, because a long verification outlasts the files there.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError
from tasks.documents import Document, read_document, write_document
from tasks.header_columns import KEY, POSITION, SEQUENCE
from tasks.landing.files import write_changes
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import START, Altered, Cascaded, Changed, Entry, ReadEnded, Truncated, ends_a_load
from tasks.landing_zone.window import read_headers, steps_since
from tasks.tables.target_table import TargetTable
from tasks.verify.folders import Folder

_STATE = "changed-keys.json"
_AFTER_ANY_START = 2**63 - 1


class _State(Document, frozen=True):
    through: int
    """The last record that has been looked at."""
    sequence: int
    """The current table's last hdr__change_seq before the read began."""
    files: tuple[str, ...] = ()
    has_gap: bool = False
    """Whether some steps were pruned before their keys were copied."""
    is_disturbed: bool = False
    has_cascades: bool = False
    """Whether storage may have repeated a cascade by itself. No landed file has those rows' keys."""


class ChangedKeys:
    """One dataset's changes since a verification's read began. Threads may share it."""

    def __init__(self, folder: Folder, log: RecordLog, dataset: str) -> None:
        """`log` must be its own."""
        self._folder, self._log, self._dataset = folder, log, dataset
        self._lock = threading.Lock()
        self._state: _State | None = None

    @property
    def is_disturbed(self) -> bool:
        """Whether rows may have changed that no key tells of, as by a reload. A difference then proves nothing."""
        return self._state is not None and (self._state.is_disturbed or self._state.has_gap)

    @property
    def has_gap(self) -> bool:
        return self._state is not None and self._state.has_gap

    @property
    def lacks_keys(self) -> bool:
        """Whether some are only `in_tables`."""
        return self._state is not None and (self._state.has_gap or self._state.has_cascades)

    @property
    def files(self) -> list[str]:
        return [_STATE, *(self._state.files if self._state else ())]

    def begin(self, table: TargetTable | None) -> None:
        """Before the read's start is taken, so that no change after that is in an earlier record, or in `table`."""
        with self._lock:
            self._save(_State(through=self._log.refresh().number, sequence=table.progress.sequence if table else 0))

    def resume(self) -> bool:
        self._state = read_document(self._folder.store, _STATE, _State)
        return self._state is not None

    def gather(self) -> None:
        """Copy the keys that have landed since the last call."""
        with self._lock:
            if (state := self._state) is None:
                return
            recorded = self._log.refresh()
            if (head := recorded.heads.get(self._dataset, START)[1]) <= state.through:
                return
            self._folder.require_intact()
            try:
                steps = steps_since(self._log, self._dataset, state.through + 1, head)
                entries = [entry for each in steps for entry in each.step.entries]
                batches = parquet.gathered(self._landed_keys(entries))
                files = (*state.files, *(write_changes(self._folder.store, "keys-", rows).key for rows in batches))
                news = {"files": files, "is_disturbed": state.is_disturbed or any(map(_changes_any_row, entries))}
                is_certain = any(isinstance(each, Cascaded) and each.effect for each in entries)
                news["has_cascades"] = state.has_cascades or is_certain or any(each.step.relayed for each in steps)
            except (MissingObjectError, FileNotFoundError):
                news = {"has_gap": True}
            self._save(state.model_copy(update={"through": head, **news}))

    def since(self, position: int) -> Iterator[pa.ChunkedArray]:
        """Of those that have been gathered, the keys that changed from this position on."""
        for key in self._state.files if self._state else ():
            with parquet.open_file(self._folder.store.open(key)) as file:
                rows = file.read()
            yield rows[KEY].filter(pc.greater_equal(rows[POSITION], position))

    def in_tables(self, tables: Iterable[TargetTable]) -> Iterator[pa.ChunkedArray]:
        """The keys with a version that is newer than the read. Only the history has deleted ones."""
        assert self._state
        last = self._state.sequence
        for pending in (table.pending for table in tables):
            newer = [file for file in pending.data_files if pending.bounds(file, SEQUENCE)[1] > last]
            for each in pending.scan(pending.named([KEY, SEQUENCE]), newer):
                yield each.rows[KEY].filter(pc.greater(each.rows[SEQUENCE], last))

    def _landed_keys(self, entries: Sequence[Entry]) -> Iterator[pa.Table]:
        for entry in entries:
            if isinstance(entry, Changed):
                yield read_headers(self._log.store, entry.file, [KEY, POSITION]).select([KEY, POSITION])
            elif isinstance(entry, ReadEnded) and entry.keys:
                # They changed outside the log, at a position that nobody knows.
                keys = read_headers(self._log.store, entry.keys, [KEY])[KEY]
                yield pa.table({KEY: keys, POSITION: pa.repeat(_AFTER_ANY_START, len(keys))})

    def _save(self, state: _State) -> None:
        self._folder.require_intact()
        write_document(self._folder.store, _STATE, state)
        self._state = state


def _changes_any_row(entry: Entry) -> bool:
    return isinstance(entry, Truncated | Altered) or ends_a_load(entry)
