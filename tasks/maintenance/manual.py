"""`lakehouse upkeep`. Beside a running daemon it is safe, since whoever commits second plans again."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyiceberg.exceptions import CommitFailedException

from connectors.errors import Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import LakeSettings
from tasks.landing_zone.points import read_points, renewed, write_points
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.expiry import mend_holes, pinned_snapshots
from tasks.maintenance.file_cleanup import FileCleanup, Outcome
from tasks.maintenance.policy import THOROUGH
from tasks.maintenance.table_maintenance import TableMaintenance
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import stored_report
from tasks.selection.names import CHANGES
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.tables.snapshots import versions_of
from tasks.tables.target_table import TargetTable, owner_of

_CONFLICTS = 5
_BUSY = Problem(
    cause="The table kept changing before its upkeep could be committed.",
    remedy="The running storage task does its own upkeep. Stop it to run this by hand.",
)


def keep_up(datasets: Sequence[tuple[Onboarding, SelectedDataset]], *, dry_run: bool) -> Iterator[Outcome]:
    for onboarding in {each.name: each for each, _ in datasets}.values():
        lake, settings = Lake(onboarding.lake), onboarding.lake.upkeep.model_copy(update={"enabled": True})
        cleanup = FileCleanup(onboarding, lake, settings, landing_delay=0, dry_run=dry_run)
        zone, own = onboarding.zone(), [each for owner, each in datasets if owner is onboarding]
        pins = partial(pinned_snapshots, onboarding, zone)
        for selected in own:
            try:
                with tempfile.TemporaryDirectory(dir=Task(onboarding, selected.method, "storage").cache()) as folder:
                    for suffix, retention in (("", None), (CHANGES, selected.config.history_retention)):
                        maintenance = TableMaintenance(settings, THOROUGH, retention, Path(folder, "stamp"), pins)
                        owner = owner_of(onboarding.name, selected.name)
                        yield from _run_jobs(lake, selected.target + suffix, owner, maintenance, dry_run=dry_run)
                yield from cleanup.tidy_dataset(selected)
            except Exception as error:
                yield selected.name, explain(error)
        for method in METHODS:
            yield from cleanup.tidy_log(method)
        if not dry_run:
            _renew_points(lake, zone, own)


def mend_idle_tables(settings: LakeSettings, onboardings: Sequence[Onboarding], *, dry_run: bool) -> Iterator[Outcome]:
    """Every table of the lake that is not a selected dataset's, such as a pipe's."""
    lake, upkeep = Lake(settings), settings.upkeep.model_copy(update={"enabled": True})
    selections = filter(None, (each.zone().selection() for each in onboardings))
    selected = {each.target + end for one in selections for each in one.datasets.values() for end in ("", CHANGES)}
    yield from mend_holes(lake, sorted(set(lake.own_names()) - selected), upkeep, onboardings, dry_run=dry_run)


def _renew_points(lake: Lake, zone: LandingZone, datasets: Sequence[SelectedDataset]) -> None:
    """Have the points name the snapshots that compaction made. A running storage task does that itself."""
    began = time.time()
    if (points := read_points(zone)) is None:
        return
    for selected in (each for each in datasets if points.follows(each.name)):
        current, changes = lake.table(selected.target), lake.table(selected.target + CHANGES)
        available = versions_of(current, changes if selected.config.history else None)
        for tables in (each.tables for each in points.shared_by([selected.name])):
            tables[selected.name] = renewed(tables[selected.name], available) or tables[selected.name]
    storage = stored_report(zone, "storage")
    if not storage.is_running and storage.time < began:
        write_points(zone, points)


def _run_jobs(lake: Lake, name: str, owner: str, maintenance: TableMaintenance, *, dry_run: bool) -> Iterator[Outcome]:
    for _ in range(_CONFLICTS):
        table = TargetTable.find(lake, name, owner)
        if table is None:
            return
        if dry_run:
            yield from ((name, job.description) for job in maintenance.jobs(table, None) if job)
            return
        with suppress(CommitFailedException):
            while job := maintenance.next_job(table, None):
                job.do()
                yield name, job.description
            return
    yield name, _BUSY
