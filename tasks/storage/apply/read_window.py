import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from connectors.threads import map_in_threads
from tasks.header_columns import FROM, KEY, POSITION
from tasks.landing_zone.backlog import EntrySlice
from tasks.landing_zone.landed_files import FILES_AT_ONCE
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import (
    START,
    Altered,
    ApplyPosition,
    Cascaded,
    Changed,
    ChunkRead,
    Entry,
    ReadEnded,
    Truncated,
)
from tasks.landing_zone.window import has_unsent, read_headers, steps_since
from tasks.storage.apply.change_files import read_changes
from tasks.storage.schema.forward import brought_forward
from tasks.storage.target.chunk_rows import LandedChunk
from tasks.storage.target.touched import Touches


class Window:
    """The entries from a read's start to its end, in the schema that it ended with."""

    def __init__(self, read: ReadEnded, log: RecordLog, dataset: str, through: int | None = None) -> None:
        """If the read's end was put off, it goes on `through` that record."""
        self.store = log.store
        self.last_change_time = 0
        """Known once `touches` has been gone through."""
        self._read = read
        steps = steps_since(log, dataset, read.since, through or read.record)
        placed = ((each.place, entry) for each in steps for entry in each.step.entries)
        self._placed = list(placed if through else itertools.takewhile(lambda each: not _ends(each[1], read), placed))
        self._entries = [entry for _, entry in self._placed]
        self._alterations = [(at, entry) for at, entry in enumerate(self._entries) if isinstance(entry, Altered)]

    @property
    def chunks(self) -> list[LandedChunk]:
        """None if the table was emptied meanwhile, since the log then has all its rows."""
        numbered = () if self.was_truncated else enumerate(self._entries)
        own = ((at, each) for at, each in numbered if isinstance(each, ChunkRead))
        return [LandedChunk(each, self._later(at)) for at, each in own if each.read_id == self._read.read_id]

    @property
    def was_truncated(self) -> bool:
        return any(isinstance(each, Truncated) and self._is_after_start(each) for each in self._entries)

    @property
    def cascade_checks(self) -> list[Cascaded]:
        return [each for each in self._entries if isinstance(each, Cascaded) and self._is_after_start(each)]

    def keys_left_behind(self, after: ApplyPosition) -> Iterator[pa.ChunkedArray]:
        """The touched keys that may be wrong in a table which has only the changes of the steps after this one."""
        skipped = [entry for place, entry in self._placed if place > after]
        if any(isinstance(each, Altered) for each in skipped):
            yield from (each.keys for each in self.touches())
        else:
            files = (each.keys for each in skipped if isinstance(each, ReadEnded) and each.keys)
            yield from (read_headers(self.store, file, [KEY])[KEY] for file in files)

    def touches(self) -> Iterator[Touches]:
        """The changes, and the keys that a later read has had since."""
        entries = list(filter(self._is_after_start, self._entries))
        for at in range(0, len(entries), FILES_AT_ONCE):
            some = map_in_threads("read-ahead", FILES_AT_ONCE, self._touches_of, entries[at : at + FILES_AT_ONCE])
            for touches, time in filter(None, some):
                self.last_change_time = max(self.last_change_time, time)
                yield touches

    def changes(self, after: ApplyPosition = START) -> Iterator[Iterator[pa.Table] | Truncated]:
        """Each truncation, and the changes between them, from the steps after this one."""
        wanted = [
            (at, entry)
            for at, (place, entry) in enumerate(self._placed)
            if place > after and isinstance(entry, Changed | Truncated) and self._is_after_start(entry)
        ]
        for kind, alike in itertools.groupby(wanted, lambda each: type(each[1])):
            some = list(alike)
            if kind is Changed:
                yield self._read_changes(some)
            yield from (entry for _, entry in some if isinstance(entry, Truncated))

    def _touches_of(self, entry: Entry) -> tuple[Touches, int] | None:
        """With the time of the last change."""
        if isinstance(entry, Changed):
            rows = read_headers(self.store, entry.file, [KEY, POSITION, FROM])
            rows = rows.filter(pc.greater_equal(rows[POSITION], self._read.position))
            return Touches(rows[KEY], rows[POSITION].to_numpy(), has_unsent(rows)), pc.max(rows[FROM]).value
        if isinstance(entry, ReadEnded) and entry.keys:
            rows = read_headers(self.store, entry.keys, [KEY])
            return Touches(rows[KEY], pa.repeat(entry.position, len(rows)).to_numpy(), has_unsent(rows)), 0
        return None

    def _read_changes(self, some: Sequence[tuple[int, Entry]]) -> Iterator[pa.Table]:
        files = read_changes(self.store, [EntrySlice(entry, start=self._read.position) for _, entry in some])
        for (at, entry), rows in zip(some, files, strict=True):
            yield brought_forward(rows, entry.columns, self._later(at), self._read.columns)

    def _later(self, at: int) -> list[Entry]:
        return [entry for own, entry in self._alterations if own > at]

    def _is_after_start(self, entry: Entry) -> bool:
        if isinstance(entry, Truncated | Cascaded | ReadEnded):
            return entry.position >= self._read.position
        return isinstance(entry, Changed) and entry.last >= self._read.position


def _ends(entry: Entry, read: ReadEnded) -> bool:
    return isinstance(entry, ReadEnded) and entry.read_id == read.read_id
