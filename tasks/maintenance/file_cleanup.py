"""The upkeep that only deletes files. It commits nothing, so it never holds up a batch."""

from collections.abc import Iterator

from rich.filesize import decimal

from connectors.errors import Problem
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import UpkeepSettings
from tasks.landing_zone.records import START, ProgressNote
from tasks.maintenance.pruning import prune_files, prune_records
from tasks.maintenance.sweep import sweep
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.names import CHANGES
from tasks.selection.selection import Method, SelectedDataset
from tasks.tables.copies import logs_of
from tasks.tables.target_table import TargetTable, owner_of

Outcome = tuple[str, str | Problem]
"""A table or dataset, and what was done to it or stood in the way."""


class FileCleanup:
    """The deletion of one onboarding's orphan table files, and of landing files that storage has applied."""

    def __init__(
        self,
        onboarding: Onboarding,
        lake: Lake,
        settings: UpkeepSettings,
        *,
        landing_delay: float,
        dry_run: bool = False,
    ) -> None:
        self._onboarding = onboarding
        self._lake = lake
        self._settings = settings
        self._delay = landing_delay
        self._dry_run = dry_run
        self._zone = onboarding.zone()
        self._logs = logs_of(self._zone)

    def tidy_dataset(self, selected: SelectedDataset) -> Iterator[Outcome]:
        owner = owner_of(self._onboarding.name, selected.name)
        current, changes = (TargetTable.find(self._lake, selected.target + end, owner) for end in ("", CHANGES))
        pinned = [pin.metadata_file for pin in pins_of(self._onboarding, self._zone, selected.name)]
        for table in filter(None, (current, changes)) if self._settings.enabled else ():
            swept = sweep(self._lake, table.table.name, self._settings.keep_files, pinned, dry_run=self._dry_run)
            if swept.files:
                size = decimal(sum(file.size for file in swept.files))
                yield table.table.name, f"delete {len(swept.files):,} files ({size})"
            if swept.refusal:
                yield table.table.name, swept.refusal
        if current and not current.is_rolled_back:
            place, noted = current.progress.place, self._zone.passed(selected.name)
            done = noted if noted.tables_at == place else ProgressNote(through=place, tables_at=place)
            yield from self._prune(selected.name, done)

    def tidy_log(self, method: Method) -> Iterator[Outcome]:
        log = self._logs[method]
        # Read after the log, so that a dataset with a head but no place in it was really removed.
        selection = self._onboarding.prepared(self._zone)
        for name in log.state.heads.keys() - selection.datasets.keys():
            head = max(each.state.heads.get(name, START) for each in self._logs.values())
            yield from self._prune(name, ProgressNote(through=head))
        if count := prune_records(self._zone, method, log, self._delay, dry_run=self._dry_run):
            yield self._onboarding.name, f"prune {count:,} landing records"

    def _prune(self, dataset: str, done: ProgressNote) -> Iterator[Outcome]:
        if files := prune_files(self._zone, self._logs, dataset, done, self._delay, dry_run=self._dry_run):
            yield dataset, f"prune {len(files):,} landing files ({decimal(sum(file.size for file in files))})"
