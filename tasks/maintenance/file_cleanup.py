"""The upkeep that only deletes files. It commits nothing, so it never holds up a batch."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from rich.filesize import decimal

from connectors.errors import Problem
from connectors.failpoints import Failpoint
from connectors.iceberg.catalog import Lake
from connectors.iceberg.location import TableLocation, file_name, names_of_expired, own_tag, referenced_names
from connectors.iceberg.settings import UpkeepSettings
from connectors.iceberg.snapshot_log import past_snapshots
from connectors.object_store.store import Stored
from tasks.documents import numbered_key, numbers_in
from tasks.landing_zone.backlog import find_step
from tasks.landing_zone.log import RecordLog, apply_position_of_file
from tasks.landing_zone.records import START, ApplyPosition, ProgressNote
from tasks.landing_zone.window import first_needed
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.pack_cleanup import PackCleanup
from tasks.maintenance.policy import anchor_time
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.names import CHANGES
from tasks.selection.selection import Method, SelectedDataset
from tasks.tables.copies import logs_of
from tasks.tables.target_table import TargetTable, owner_of

ORPHAN_AGE = 3 * 86_400
"""Another writer's file may be part of a commit that is still to come, for this many seconds."""
_FOLDERS = ("data/", "metadata/")
_METADATA = (".metadata.json", ".metadata.json.gz")
_SUFFIXES = (".parquet", ".avro", ".puffin", ".stats", *_METADATA)
_CLOCK_SLACK = 2.0
"""S3 gives times in whole seconds."""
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
        self._packs = PackCleanup(self._logs["cdc"], dry_run=self.dry_run)

    def refresh(self) -> None:
        """Before another round, which then reads only the records that have come since the last."""
        for log in self._logs.values():
            log.refresh()

    def tidy_dataset(self, selected: SelectedDataset) -> Iterator[Outcome]:
        owner = owner_of(self.onboarding.name, selected.name)
        current, changes = (TargetTable.find(self.lake, selected.target + end, owner) for end in ("", CHANGES))
        pinned = [pin.metadata_file for pin in pins_of(self.onboarding, self._zone, selected.name)]
        for table in filter(None, (current, changes)) if self.settings.enabled else ():
            yield from sweep(self.lake, table.table.name, self.settings.keep_files, pinned, dry_run=self.dry_run)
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
        is_needed, now = self._needs(method), time.time()
        if count := self._prune_records(method, is_needed):
            yield self.onboarding.name, f"prune {count:,} landing records"
        if method == "cdc" and (count := self._packs.prune(is_needed, now - self.landing_delay, now - _UNFINISHED_AGE)):
            yield self.onboarding.name, f"prune {count:,} slices of landing files"

    def _prune(self, dataset: str, done: ProgressNote) -> Iterator[Outcome]:
        needed = self._first_needed(dataset, done.through)
        zone, delay = self._zone, self.landing_delay
        if files := prune_files(zone, self._logs, dataset, done, delay, dry_run=self.dry_run, keeps_from=needed):
            yield dataset, f"prune {len(files):,} landing files ({decimal(sum(file.size for file in files))})"

    def _first_needed(self, dataset: str, passed: ApplyPosition) -> ApplyPosition | None:
        """A read needs the steps of its window again when it ends, though storage has passed them."""
        state = self._logs["cdc"].state
        has_steps = dataset in state.states and state.heads.get(dataset, START) != START
        return first_needed(self._zone, self._logs["cdc"], dataset, passed) if has_steps else None

    def _needs(self, method: Method) -> Callable[[str, ApplyPosition], bool]:
        """Whether a dataset still needs a step, for one round."""
        log, passed = self._logs[method], cache(self._zone.progress_note)
        in_windows = cache(lambda dataset: self._first_needed(dataset, passed(dataset).through))

        def is_needed(dataset: str, place: ApplyPosition) -> bool:
            is_last_load = method != "cdc" and dataset in log.state.states and place == log.state.heads[dataset]
            needed = in_windows(dataset) if method == "cdc" else None
            return place > passed(dataset).through or is_last_load or (needed is not None and place >= needed)

        return is_needed

    def _prune_records(self, method: Method, is_needed: Callable[[str, ApplyPosition], bool]) -> int:
        """The oldest records, up to the latest checkpoint or the first that a dataset still needs."""
        log, needless = self._logs[method], []
        checkpoint = max(numbers_in(log.store, log.checkpoints), default=0)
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


def sweep(lake: Lake, name: str, window: float, pinned: Iterable[str], *, dry_run: bool) -> list[Outcome]:
    """Delete orphan files: those under a table's location that no snapshot needs.

    Safe beside a writer: a file of ours that is older than a snapshot can never be committed.
    `pinned` are the metadata files that mirrors have given out. Returns what was done, and what stood in the way.
    """
    table = lake.table(name)
    if table is None or not table.may_delete:
        return []
    iceberg, now = table.iceberg, time.time()
    location = TableLocation(iceberg)
    anchor = anchor_time([each.time for each in past_snapshots(iceberg.metadata)], window, now)
    live = referenced_names(iceberg) | names_of_expired(iceberg, anchor or 0) | set(map(file_name, pinned))
    orphans = [file for file in location.files() if file.name not in live]
    metadata_files = [file for file in orphans if file.name.endswith(_METADATA)]
    owners = dict(zip(metadata_files, location.table_uuids(metadata_files), strict=True))
    own_uuid = str(iceberg.metadata.table_uuid)
    is_shared = any(owner not in (None, own_uuid) for owner in owners.values())
    anyones_before = now - max(ORPHAN_AGE, window)
    ours_before = anchor - _CLOCK_SLACK if anchor else 0

    def is_needless(file: Stored) -> bool:
        if not (file.key.startswith(_FOLDERS) and file.name.endswith(_SUFFIXES)):
            return False
        if own_tag(iceberg) in file.name or owners.get(file) == own_uuid:
            return file.modified < max(ours_before, anyones_before)
        return not is_shared and file.modified < anyones_before

    needless = list(filter(is_needless, orphans))
    if needless and not dry_run:
        location.delete(needless)
        Failpoint.FILES_SWEPT.reach()
    outcomes: list[Outcome] = []
    if needless:
        outcomes.append((name, f"delete {len(needless):,} files ({decimal(sum(file.size for file in needless))})"))
    if is_shared:
        cause = f"{name} shares its location with another table, so only files that we wrote are removed from it."
        remedy = f"Move that table out of {iceberg.location()}, or delete its files if it was dropped."
        outcomes.append((name, Problem(cause=cause, remedy=remedy)))
    return outcomes


def prune_files(
    zone: LandingZone,
    logs: Mapping[Method, RecordLog],
    dataset: str,
    done: ProgressNote,
    delay: float,
    *,
    dry_run: bool,
    unfinished_age: float = _UNFINISHED_AGE,
    keeps_from: ApplyPosition | None = None,
) -> list[Stored]:
    """A dataset's files up to `done.through`, once they are `delay` seconds old: verify reads recent ones."""
    now, kept = time.time(), _last_load(logs["reload_and_compare"], dataset)

    def is_needless(file: Stored) -> bool:
        if (place := apply_position_of_file(file.key)) is None:
            return file.key.endswith(".tmp") and file.modified < now - unfinished_age
        is_done = place <= done.through and (keeps_from is None or place < keeps_from)
        return is_done and file.modified <= now - delay and file.key not in kept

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
    last = find_step(log, log.state.heads.get(dataset, START)[1], dataset) if dataset in log.state.states else None
    return {file.key for file in last.step.files} if last else set()
