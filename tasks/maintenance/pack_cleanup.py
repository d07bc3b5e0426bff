"""Pruning packs. One dataset that storage has not passed keeps its own slices, and nobody else's."""

from collections.abc import Callable

from connectors.failpoints import Failpoint
from connectors.object_store.store import Stored
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.packs import Slice, is_pack, read_index, remove_slices
from tasks.landing_zone.records import START, ApplyPosition


class PackCleanup:
    def __init__(self, log: RecordLog, *, dry_run: bool) -> None:
        self._log = log
        self._dry_run = dry_run
        self._kept_for: dict[str, list[Slice]] = {}
        """What each old pack had left at the last round. A stalled dataset's are not read again at every one."""

    def prune(self, is_needed: Callable[[str, ApplyPosition], bool], before: float, unfinished_before: float) -> int:
        """Of the packs that were written before a time. Returns how many slices went."""
        store, written = self._log.store, self._log.state

        def is_needless(each: Slice) -> bool:
            # A slice is in the record that it was written for, or in none.
            is_orphan = written.heads.get(each.dataset, START)[1] < each.record <= written.number
            return is_orphan or not is_needed(each.dataset, each.place)

        def is_unfinished(file: Stored) -> bool:
            return file.key.endswith(".tmp") and file.modified < unfinished_before

        files, kept_for, count = list(store.list(self._log.packs)), {}, 0
        spent = [file.key for file in files if is_unfinished(file)]
        for key in (f.key for f in files if is_pack(f.key) and (f.modified <= before or f.key in self._kept_for)):
            slices = self._kept_for.get(key) or read_index(store, key)
            needless = set(filter(is_needless, slices))
            count += len(needless)
            if len(needless) == len(slices):
                spent.append(key)
            elif not self._dry_run:
                remove_slices(store, key, slices, sorted(needless))
                kept_for[key] = [each for each in slices if each not in needless]
        if spent and not self._dry_run:
            store.delete(spent)
            Failpoint.LANDING_FILES_PRUNED.reach()
        self._kept_for = kept_for
        return count
