"""Comparing a large reload with its table a slice at a time, while later changes go on being applied.

The read's end is put off: the steps after it are applied first, and it then takes effect as if it had come after them.
Meanwhile the tables' apply position stays before the read, so nothing takes the reload for done or prunes its window.
"""

import itertools
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cachetools import TTLCache

from tasks.landing_zone.backlog import RecordedStep
from tasks.landing_zone.records import ApplyPosition, Cascaded, Changed, ChunkRead, Entry, ReadEnded
from tasks.storage.apply.read_end import Comparison, ReadEnding
from tasks.storage.target.pair import TablePair

LARGE_ROWS = 1_000_000
"""A smaller table is compared within one batch, which takes about a second."""
SLICE_SECONDS = 1.0
_UNDER_WAY: TTLCache[Path, bool] = TTLCache(2, 120)
"""A comparison keeps rows in memory between its slices, so a process has few. One that was given up on expires."""
_UNDER_WAY_LOCK = threading.Lock()

Group = Sequence[RecordedStep]


def read_to_defer(group: Group, tables: TablePair) -> ReadEnded | None:
    """The whole reload that ends this group, if its table is large and its rows stay where they are meanwhile."""
    read = _whole_read(group)
    if read is None or tables.progress.ahead is not None:
        return read
    is_live = read.was_live and not read.first and len(group) == 1
    has_its_columns = tables.is_loaded and tables.layout is not None and tables.layout.columns == read.columns
    is_large = tables.progress.counts.rows >= LARGE_ROWS and not tables.target.copies_on_write
    is_plain = all(each is read or _may_pass(each, read) for each in group[-1].step.entries)
    return read if is_live and has_its_columns and is_large and is_plain else None


class DeferredRead:
    """A reload whose end has been put off, and its comparison. That is kept only in memory, and can be made again."""

    def __init__(self, read: ReadEnded, step: RecordedStep, tables: TablePair) -> None:
        self.read = read
        self.through: ApplyPosition = tables.progress.ahead or step.place
        """The last step that has been applied ahead of it."""
        self.read_to = step.read_to or 0
        self.cascades_to = set(step.step.cascades_to)
        self.comparison: Comparison | None = None
        self.scratch = Path(tempfile.mkdtemp(dir=tables.scratch))
        self.close = weakref.finalize(self, shutil.rmtree, self.scratch, ignore_errors=True)
        self._slices: Iterator[None] | None = None

    def passing(self, groups: Iterable[Group]) -> Iterator[Group]:
        """The leading groups that can be applied ahead of the read, without the read itself."""
        for [each] in itertools.takewhile(self._may_pass, groups):
            entries = tuple(self._ahead(entry) for entry in each.step.entries if not self._is_own(entry))
            yield [replace(each, step=each.step.model_copy(update={"entries": entries}))]

    def compare_some(self, ending: Callable[[Path], ReadEnding]) -> None:
        """Work for about a second, or until there is a `comparison`."""
        if not self._take_turn():
            time.sleep(SLICE_SECONDS / 4)
            return
        self._slices = self._slices or self._compare(ending(self.scratch))
        stop = time.monotonic() + SLICE_SECONDS
        for _ in self._slices:
            if time.monotonic() >= stop:
                return
        with _UNDER_WAY_LOCK:
            _UNDER_WAY.pop(self.scratch, None)

    def _take_turn(self) -> bool:
        with _UNDER_WAY_LOCK:
            if has_turn := self._slices is not None or len(_UNDER_WAY) < _UNDER_WAY.maxsize:
                _UNDER_WAY[self.scratch] = True
        return has_turn

    def _compare(self, ending: ReadEnding) -> Iterator[None]:
        self.comparison = yield from ending.compare_in_slices()

    def _ahead(self, entry: Entry) -> Entry:
        """Landing took it that the read would have mended the rows which a change takes its unsent values from."""
        is_doubted = self.read.doubted and isinstance(entry, Changed)
        return entry.model_copy(update={"doubted": True}) if is_doubted else entry

    def _may_pass(self, group: Group) -> bool:
        return len(group) == 1 and all(self._is_own(e) or _may_pass(e, self.read) for e in group[0].step.entries)

    def _is_own(self, entry: Entry) -> bool:
        return isinstance(entry, ReadEnded) and entry.read_id == self.read.read_id


def _whole_read(group: Group) -> ReadEnded | None:
    return next((each for each in group[-1].step.entries if isinstance(each, ReadEnded) and each.is_whole), None)


def _may_pass(entry: Entry, read: ReadEnded) -> bool:
    """Whether it changes only rows that it names, which the read then leaves alone."""
    is_later_read = isinstance(entry, ReadEnded) and entry.keys is not None and entry.position >= read.position
    return (is_later_read or isinstance(entry, Changed | Cascaded | ChunkRead)) and entry.columns == read.columns
