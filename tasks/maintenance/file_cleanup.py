"""The upkeep that only deletes files. It commits nothing, so it never holds up a batch."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from rich.filesize import decimal

from connectors.errors import Problem
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import UpkeepSettings
from connectors.object_store.store import Stored
from tasks.documents import numbered_key, numbers_in
from tasks.landing_zone.log import RecordLog, apply_position_of_file
from tasks.landing_zone.records import START, ApplyPosition, ProgressNote
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.sweep import sweep
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.names import CHANGES
from tasks.selection.selection import Method, SelectedDataset
from tasks.tables.copies import logs_of
from tasks.tables.target_table import TargetTable, owner_of

_UNFINISHED_AGE = 86_400
"""After this many seconds, a file that is still being written locally was left by a crash."""
Outcome = tuple[str, str | Problem]
"""A table or dataset, and what was done to it or stood in the way."""


@dataclass
class FileCleanup:
    """The deletion of one onboarding's orphan table files, and of landing files that storage has applied."""

    onboarding: Onboarding
    lake: Lake
    settings: UpkeepSettings
    landing_delay: float
    dry_run: bool = False

    def __post_init__(self) -> None:
        self._zone = self.onboarding.zone()
        self._logs = logs_of(self._zone)

    def tidy_dataset(self, selected: SelectedDataset) -> Iterator[Outcome]:
        owner = owner_of(self.onboarding.name, selected.name)
        current, changes = (TargetTable.find(self.lake, selected.target + end, owner) for end in ("", CHANGES))
        pinned = [pin.metadata_file for pin in pins_of(self.onboarding, self._zone, selected.name)]
        for table in filter(None, (current, changes)) if self.settings.enabled else ():
            for outcome in sweep(self.lake, table.table.name, self.settings.keep_files, pinned, dry_run=self.dry_run):
                yield table.table.name, outcome
        if current and not current.is_rolled_back:
            place, noted = current.progress.place, self._zone.progress_note(selected.name)
            done = noted if noted.tables_at == place else ProgressNote(through=place, tables_at=place)
            yield from self._prune(selected.name, done)

    def tidy_log(self, method: Method) -> Iterator[Outcome]:
        # Read after the log, so that a dataset with a head but no place in it was really removed.
        selection = self.onboarding.prepared(self._zone)
        for name in self._logs[method].state.heads.keys() - selection.datasets.keys():
            head = max(each.state.heads.get(name, START) for each in self._logs.values())
            yield from self._prune(name, ProgressNote(through=head))
        if count := self._prune_records(method):
            yield self.onboarding.name, f"prune {count:,} landing records"

    def _prune(self, dataset: str, done: ProgressNote) -> Iterator[Outcome]:
        if files := prune_files(self._zone, self._logs, dataset, done, self.landing_delay, dry_run=self.dry_run):
            yield dataset, f"prune {len(files):,} landing files ({decimal(sum(file.size for file in files))})"

    def _prune_records(self, method: Method) -> int:
        """The oldest records, up to the latest checkpoint or the first that a dataset still needs."""
        log, passed = self._logs[method], cache(self._zone.progress_note)
        checkpoint = max(numbers_in(log.store, log.checkpoints), default=0)

        def is_needed(dataset: str, place: ApplyPosition) -> bool:
            is_last_load = method != "cdc" and dataset in log.state.states and place == log.state.heads[dataset]
            return place > passed(dataset).through or is_last_load

        needless = []
        for number in numbers_in(log.store, log.records):
            record = log.find(number)
            if record is None or number > checkpoint or record.time / 1e6 > time.time() - self.landing_delay:
                break
            if not any(is_needed(dataset, (step.epoch, number)) for dataset, step in record.steps.items()):
                needless.append(numbered_key(log.records, number))
            elif method == "cdc":
                break
        if needless and not self.dry_run:
            log.store.delete(needless)
            Failpoint.RECORDS_PRUNED.reach()
        return len(needless)


def prune_files(
    zone: LandingZone,
    logs: Mapping[Method, RecordLog],
    dataset: str,
    done: ProgressNote,
    delay: float,
    *,
    dry_run: bool,
    unfinished_age: float = _UNFINISHED_AGE,
) -> list[Stored]:
    """A dataset's files up to `done.through`, once they are `delay` seconds old: verify reads recent ones."""
    now, kept = time.time(), _last_load(logs["reload_and_compare"], dataset)

    def is_needless(file: Stored) -> bool:
        if (place := apply_position_of_file(file.key)) is None:
            return file.key.endswith(".tmp") and file.modified < now - unfinished_age
        return place <= done.through and file.modified <= now - delay and file.key not in kept

    needless = [file for log in logs.values() for file in log.store.list(log.files_of(dataset)) if is_needless(file)]
    if dry_run:
        return needless
    # First, so that tables which are later rolled back are known to have a gap.
    if zone.progress_note(dataset).through < done.through:
        zone.store_progress_note(dataset, done)
    if needless:
        zone.store.delete([file.key for file in needless])
        Failpoint.LANDING_FILES_PRUNED.reach()
    return needless


def _last_load(log: RecordLog, dataset: str) -> set[str]:
    """Verify tells a fault from a change since the last reload by comparing with its files."""
    record = log.find(log.state.heads.get(dataset, START)[1]) if dataset in log.state.states else None
    return {file.key for file in record.steps[dataset].files} if record else set()
