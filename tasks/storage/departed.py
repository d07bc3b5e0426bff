"""Bringing the tables of datasets that are no longer selected under today's privacy rules, and erasing their past."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from connectors.errors import LakehouseError, Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.object_store.store import Stored
from connectors.retry import Failure, failed
from connectors.types.schema import Column
from tasks.landing_zone.log import RecordLog, folder_name, place_of_file
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Task
from tasks.privacy.keys import Keyring
from tasks.privacy.rules import protection_of
from tasks.selection.column_policies import with_protection
from tasks.selection.selection import METHODS, SelectedDataset, Selection
from tasks.storage.apply.dataset import open_tables
from tasks.tables.copies import Copy, logs_of


class Departures:
    """A storage task's share of them. The work is done beside its batches, and tried again until it succeeds."""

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
        """`busy` are the datasets that may still have a batch under way."""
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
                    protect_departed(lake, self._task, selected)
                    self._done[name] = seen
            except Exception as error:
                problem = explain(error)
                cause = (
                    f"{selected.target} is no longer selected, and cannot be given its privacy rules. {problem.cause}"
                )
                faults.append(LakehouseError(cause, problem.remedy))
        if faults:
            raise faults[0]


def protect_departed(lake: Lake, task: Task, selected: SelectedDataset) -> None:
    own = task.onboarding.zone()
    task = replace(task, onboarding=replace(task.onboarding, name=selected.onboarding or task.onboarding.name))
    zone = task.onboarding.zone()
    copy = Copy(lake, zone, logs_of(zone), selected)
    if selected.onboarding and not ended_before(zone, own.prepared_at()):
        return
    if copy.tables:
        tables = open_tables(lake, task, selected)
        if current := tables.current:
            was, now = current.layout.columns, with_protection(selected.privacy, current.layout.columns)
            columns = tuple(map(partial(_later, task.onboarding.keyring), was.columns, now.columns))
            tables.protect(now.model_copy(update={"columns": columns}))
            if any(each.is_changed for each in tables.both):
                tables.commit(tables.progress)
        copy.reopen()
    erase_remains(copy, Path(task.onboarding.lake.cache))


def ended_before(zone: LandingZone, time: float | None) -> bool:
    """Whether an onboarding has landed nothing since then. None stands for now."""
    return time is None or all(log.state.time / 1e6 < time for log in logs_of(zone).values())


def erase_remains(copy: Copy, cache: Path) -> None:
    """Of a dataset that nothing stores: delete its landing files and caches, and the past that its tables owe.

    Should it be stored again, a step whose file is gone is a gap, which a reload mends.
    """
    copy.zone.store.delete([each.key for each in landing_files(copy)])
    if owing := [each for each in copy.tables if each.owes_erasure]:
        own = cache / copy.zone.folder
        for folder in (own / "verify", *own.glob(f"*/index/{folder_name(copy.selected.name)}")):
            shutil.rmtree(folder, ignore_errors=True)
        for table in owing:
            table.erase_past()


def landing_files(copy: Copy) -> Iterator[Stored]:
    """Not those of a later epoch, which it has if it was selected again just now."""
    for log in (copy.logs[method] for method in METHODS):
        for file in log.store.list(log.files_of(copy.selected.name)):
            if (place_of_file(file.key) or (0, 0))[0] <= copy.selected.epoch:
                yield file


def _later(keyring: Keyring, was: Column, now: Column) -> Column:
    """No reload will come, so a removed rule stays. So does a ciphertext whose key was rotated away long ago."""
    before = protection_of(was)
    is_locked = before and before.method == "encrypt" and before.fingerprint not in keyring.known()
    return was if is_locked or not now.protection else now
