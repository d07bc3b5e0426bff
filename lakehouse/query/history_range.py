"""How far in time a dataset's history reaches, and waiting for it to pass the time that a query asks for."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.table import LakeTable
from tasks.landing_zone.dataset_state import DatasetState
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.selection.selection import SelectedDataset
from tasks.tables.history import open_changes
from tasks.tables.target_table import TargetTable

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PATIENCE = 60.0
"""Seconds, beyond two batch intervals, for which a wait goes on while the lake comes no nearer."""
_CLOCK_SKEW = 2_000_000
"""Microseconds by which the source's "now" may be ahead of ours."""
_POLL = 0.2


@dataclass(frozen=True)
class Extent:
    """How far a dataset's history reaches, and what keeps it from going further."""

    time: int
    """All that the source committed up to this time, in microseconds since 1970, is in the tables."""
    obstacle: str | None
    """Why that time will not move by itself, with the remedy. None while the daemon is catching up."""


def extent_of(selected: SelectedDataset, state: DatasetState | None, landing: Report, storage: Report) -> Extent:
    """By what the dataset's tasks have reported."""
    reached = round((storage.updated_to_of(selected.name) or 0) * 1e6)
    landed, stored = (each.datasets.get(selected.name, DatasetReport()) for each in (landing, storage))
    is_reload = selected.method != "cdc"
    if state and state.gone and (is_reload or state.gone_at is None or state.gone_at <= reached):
        reached = reached if is_reload else state.gone_at or 0
        return Extent(reached, "The source no longer has this table. Name that time or an earlier one.")
    if stored.suspended or any(each.problem for each in (landing, storage, landed, stored)):
        return Extent(reached, "Its changes are held up: see lakehouse status, or name that time or an earlier one.")
    if is_reload and state and not state.load_request and (state.read_at or 0) <= reached:
        return Extent(
            reached, f"That was its last read. Name no later time, or run lakehouse reload '{selected.name}'."
        )
    if not (landing.is_running and storage.is_running):
        return Extent(reached, "Run lakehouse run --once, or name that time or an earlier one.")
    return Extent(reached, None)


def changes_reaching(
    lake: Lake, target: str, dataset: tuple[Onboarding, SelectedDataset] | None, then: int
) -> LakeTable | None:
    """The changes table, once it has all that the source committed up to `then`. `dataset` is None if deselected."""
    extent = Extent(0, "It is no longer selected. Name that time or an earlier one.")
    is_future = then > time.time_ns() // 1000 + _CLOCK_SKEW
    is_log_only = False
    if dataset:
        extent, is_log_only = _wait(*dataset, 0 if is_future else then)
    # Loaded after the reports were read, so that it has all that they speak of.
    changes, is_level = open_changes(lake, target)
    if changes is None:
        return None
    owned = TargetTable(changes)
    # Versions are stored in order of time, but for a topic's, whose partitions are read side by side.
    is_ordered = not is_log_only and (dataset is not None or owned.former.starts is not None)
    proved = max(owned.last_version_time(), owned.former.starts or 0) if is_ordered else 0
    reached = max(proved, extent.time if is_level else 0)
    if then <= reached:
        return changes
    cause = f"The history of {target} has reached only {moment_of(reached)}."
    remedy = extent.obstacle or "The daemon has come no nearer for a while: see lakehouse status."
    raise LakehouseError(
        cause if reached else f"Nothing shows how far the history of {target} has reached.",
        f"{moment_of(then)} is in the future. A time with no zone is in UTC." if is_future else remedy,
    )


def moment_of(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


def _wait(onboarding: Onboarding, selected: SelectedDataset, then: int) -> tuple[Extent, bool]:
    """Where the wait ended, and whether the dataset has only a log."""
    zone = onboarding.zone()
    log, patience = zone.log(selected.method), _PATIENCE + 2 * onboarding.settings.batch_interval
    progress, deadline = None, 0.0
    while True:
        landing, storage = (read_report(zone, Task(onboarding, selected.method, r)) for r in ("landing", "storage"))
        state = log.refresh().states.get(selected.name)
        extent = extent_of(selected, state, landing, storage)
        if progress != (progress := (extent.time, landing.datasets.get(selected.name))):
            deadline = time.monotonic() + patience
        if extent.time >= then or extent.obstacle or time.monotonic() > deadline:
            return extent, state is not None and not state.is_loadable
        time.sleep(_POLL)
