"""Departed datasets are no longer selected, so no batch brings their tables under a new privacy rule. This does."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path

from connectors.errors import LakehouseError, Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.retry import Failure, failed
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.forget_rewrite import erase_leftovers
from tasks.maintenance.privacy_rewrite import departed_schema
from tasks.onboarding.onboarding import Task
from tasks.selection.selection import SelectedDataset, Selection
from tasks.storage.apply.dataset import open_tables
from tasks.tables.copies import Copy, logs_of


class Departures:
    """One storage task's departed datasets. Their rewrites run beside its batches, and are retried on failure."""

    def __init__(self, task: Task, logs: Sequence[RecordLog], beside: Executor) -> None:
        self._task, self._logs, self._beside = task, logs, beside
        self._done: dict[str, object] = {}
        self._due: dict[str, tuple[SelectedDataset, object]] = {}
        self._work: Future[None] | None = None
        self._failure: Failure | None = None

    @property
    def problem(self) -> Problem | None:
        return self._failure.problem if self._failure else None

    def tend(self, selection: Selection, busy: Collection[str]) -> None:
        """Start the rewrites that are due, but not of the `busy` datasets, which may still have a batch under way."""
        self._due = {
            name: (each, seen)
            for name, each in selection.departed.items()
            if each.method == self._task.method
            and each.privacy.policies
            and name not in busy
            # Landing may write files under the old rules until it has let the dataset go.
            and self._done.get(name) != (seen := (each.privacy, [name in log.state.states for log in self._logs]))
        }
        if self._work and self._work.done():
            error, self._work = self._work.exception(), None
            self._failure = failed(error, self._failure) if isinstance(error, Exception) else None
        if not self._due:
            self._failure = None
        elif self._work is None and (self._failure is None or self._failure.is_due):
            self._work = self._beside.submit(self._protect, self._due)

    def finish(self) -> None:
        """For a task that must end. It raises what stands in the way."""
        if self._due:
            self._beside.submit(self._protect, self._due).result()

    def _protect(self, due: Mapping[str, tuple[SelectedDataset, object]]) -> None:
        lake, faults = Lake(self._task.onboarding.lake), []
        for name, (selected, seen) in due.items():
            try:
                if self._done.get(name) != seen:
                    _protect_departed(lake, self._task, selected)
                    self._done[name] = seen
            except Exception as error:
                problem = explain(error)
                cause = f"{selected.target} is no longer selected, and cannot be given its privacy rules."
                faults.append(LakehouseError(f"{cause} {problem.cause}", problem.remedy))
        if faults:
            raise faults[0]


def _protect_departed(lake: Lake, task: Task, selected: SelectedDataset) -> None:
    own = task.onboarding.zone()
    task = replace(task, onboarding=replace(task.onboarding, name=selected.onboarding or task.onboarding.name))
    zone = task.onboarding.zone()
    copy = Copy(lake, zone, logs_of(zone), selected)
    if selected.onboarding and not ended_before(zone, own.prepared_at()):
        return
    if copy.tables:
        tables = open_tables(lake, task, selected)
        if current := tables.current:
            tables.protect(departed_schema(current.layout.columns, selected.privacy, task.onboarding.keyring))
            if any(each.is_changed for each in tables.both):
                tables.commit(tables.progress)
        copy.reopen()
    erase_leftovers(copy, Path(task.onboarding.lake.cache))


def ended_before(zone: LandingZone, time: float | None) -> bool:
    """Whether an onboarding has landed nothing since then. None stands for now."""
    return time is None or all(log.state.time / 1e6 < time for log in logs_of(zone).values())
