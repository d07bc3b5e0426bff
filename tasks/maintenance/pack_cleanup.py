"""Pruning packs. One dataset that storage has not passed keeps its own slices, and nobody else's."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from connectors.failpoints import Failpoint
from connectors.object_store.store import Stored
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.packs import Slice, is_pack, read_index, remove_slices
from tasks.landing_zone.records import START, ApplyPosition

_IsNeeded = Callable[[str, ApplyPosition], bool]
"""Whether a dataset needs a step. If so, it needs all its later ones."""
_Spans = dict[tuple[str, int], range]
"""Records, by dataset and epoch."""


class _Kept(NamedTuple):
    record: int
    slices: int


class PackCleanup:
    """It remembers enough not to read a stalled dataset's packs at every round, and nothing for each slice."""

    def __init__(self, log: RecordLog, *, dry_run: bool) -> None:
        self._log = log
        self._dry_run = dry_run
        self._kept: dict[str, _Kept] = {}
        """The old packs that had slices left at the last round."""
        self._spans: _Spans = {}
        """Where those slices are."""

    def prune(self, is_needed: _IsNeeded, before: float, unfinished_before: float) -> int:
        """Of the packs that were written before a time. Returns how many slices went."""
        store, written = self._log.store, self._log.state

        def is_needless(each: Slice) -> bool:
            # A slice is in the record that it was written for, or in none.
            is_orphan = written.heads.get(each.dataset, START)[1] < each.record <= written.number
            return is_orphan or not is_needed(each.dataset, each.place)

        def is_unfinished(file: Stored) -> bool:
            return file.key.endswith(".tmp") and file.modified < unfinished_before

        passed, spans = _split(self._spans, is_needed)
        files, kept, count = list(store.list(self._log.packs)), {}, 0
        spent = [file.key for file in files if is_unfinished(file)]
        for key in (f.key for f in files if is_pack(f.key) and (f.modified <= before or f.key in self._kept)):
            if (known := self._kept.get(key)) and not _covers(passed, known.record):
                kept[key] = known
                continue
            if known and not _covers(spans, known.record):
                spent.append(key)
                count += known.slices
                continue
            slices = read_index(store, key)
            needless = set(filter(is_needless, slices))
            count += len(needless)
            if len(needless) == len(slices):
                spent.append(key)
            elif not self._dry_run:
                remove_slices(store, key, slices, sorted(needless))
                # Until its record is written, any of them may yet turn out to be in none.
                if (record := slices[0].record) <= written.number:
                    kept[key] = _Kept(record, len(slices) - len(needless))
                    for owner in ((each.dataset, each.epoch) for each in slices if each not in needless):
                        span = spans.get(owner, range(record, record))
                        spans[owner] = range(min(span.start, record), max(span.stop, record + 1))
        if spent and not self._dry_run:
            store.delete(spent)
            Failpoint.LANDING_FILES_PRUNED.reach()
        self._kept, self._spans = kept, spans
        return count


def _split(spans: _Spans, is_needed: _IsNeeded) -> tuple[_Spans, _Spans]:
    """Into the records that each dataset is done with, and those that it still needs."""

    def count_passed(dataset: str, epoch: int) -> int:
        return bisect_left(spans[dataset, epoch], True, key=lambda record: is_needed(dataset, (epoch, record)))

    cuts = [(owner, span, count_passed(*owner)) for owner, span in spans.items()]
    passed = {owner: span[:cut] for owner, span, cut in cuts if cut}
    return passed, {owner: span[cut:] for owner, span, cut in cuts if cut < len(span)}


def _covers(spans: _Spans, record: int) -> bool:
    return any(record in span for span in spans.values())
