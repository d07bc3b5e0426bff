"""`lakehouse upkeep`. Beside a running daemon it is safe, since whoever commits second plans again."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyiceberg.exceptions import CommitFailedException

from connectors.errors import Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import LakeSettings
from tasks.maintenance.expiry import mend_holes
from tasks.maintenance.file_cleanup import FileCleanup, Outcome
from tasks.maintenance.policy import THOROUGH
from tasks.maintenance.table_maintenance import TableMaintenance
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.selection.names import CHANGES
from tasks.selection.selection import METHODS, SelectedDataset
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
        zone = onboarding.zone()
        for selected in (each for owner, each in datasets if owner is onboarding):
            pins = partial(pins_of, onboarding, zone, selected.name)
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


def mend_idle_tables(settings: LakeSettings, onboardings: Sequence[Onboarding], *, dry_run: bool) -> Iterator[Outcome]:
    """Every table of the lake that is not a selected dataset's, such as a pipe's."""
    lake, upkeep = Lake(settings), settings.upkeep.model_copy(update={"enabled": True})
    selections = filter(None, (each.zone().selection() for each in onboardings))
    selected = {each.target + end for one in selections for each in one.datasets.values() for end in ("", CHANGES)}
    yield from mend_holes(lake, sorted(set(lake.own_names()) - selected), upkeep, onboardings, dry_run=dry_run)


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
