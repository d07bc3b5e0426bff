import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache

from connectors.errors import LakehouseError, in_plain
from connectors.iceberg.catalog import Lake
from tasks.landing_zone.points import Order, TableVersion
from tasks.landing_zone.records import ApplyPosition
from tasks.onboarding.onboarding import Task
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.storage.apply.dataset import DatasetApplier
from tasks.storage.apply.plan import BatchTotals
from tasks.storage.apply.read_requests import Asked
from tasks.storage.apply.relays import NO_RELAYS, Relays
from tasks.storage.schema.holds import SuspendedError
from tasks.tables.target_table import Progress

_KEPT_OPEN = 1024

Heads = tuple[ApplyPosition, ...]
"""A dataset's latest step in each method's log."""
Versions = Mapping[Order, TableVersion]
"""The states in which a dataset's tables can be read."""


@dataclass(frozen=True)
class DatasetHandle:
    """A dataset, as the scheduler names it to a worker."""

    selected: SelectedDataset
    generation: int
    """Changes each time the scheduler reopens the dataset, so that a worker knows its open tables are out of date."""
    check: int = -1
    """Changes each time the worker is to ask the catalog whether they are."""


@dataclass(frozen=True)
class BatchResult:
    """Where a dataset is after an attempt at a batch."""

    passed: ApplyPosition
    progress: Progress
    has_gap: bool
    is_waiting: bool
    applied: BatchTotals
    has_more: bool
    error: LakehouseError | None
    is_suspended: bool
    has_all: bool
    is_exact: bool
    asked: Asked
    """These three are as `DatasetApplier` has them."""
    versions: Versions
    may_need_maintenance: bool = True


class ApplyWorker:
    """The datasets that a process or Ray actor has open. It is told which steps to take, not whose turn it is."""

    def __init__(self, task: Task, cache: Path | None) -> None:
        lake = task.onboarding.lake.model_copy(update={"cache": str(cache)} if cache else {})
        self._task = replace(task, onboarding=replace(task.onboarding, lake=lake))
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._open: LRUCache[str, tuple[DatasetHandle, DatasetApplier]] = LRUCache(_KEPT_OPEN)
        self._lock = threading.Lock()

    def advance(
        self, handle: DatasetHandle, heads: Heads, forget_requests: Sequence[str], relays: Relays = NO_RELAYS
    ) -> BatchResult:
        applier, has_more, fault = self._dataset(handle), False, None
        try:
            applier.forget(forget_requests)
            has_more = applier.advance(dict(zip(self._logs, heads, strict=True)), relays)
        except Exception as error:
            fault = error
        return BatchResult(
            applier.passed,
            applier.tables.progress,
            applier.has_gap,
            applier.is_waiting,
            applier.last_batch,
            has_more,
            error=None if fault is None else in_plain(fault),
            is_suspended=isinstance(fault, SuspendedError),
            has_all=applier.has_all,
            is_exact=applier.is_exact,
            asked=applier.take_asked(),
            versions=applier.tables.versions(),
            may_need_maintenance=fault is not None or applier.may_need_maintenance(),
        )

    def maintain(self, handle: DatasetHandle) -> Versions | None:
        """Do one job. None if none was due."""
        applier = self._dataset(handle)
        return applier.tables.versions() if applier.maintain() else None

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._task.onboarding.lake)

    def _dataset(self, handle: DatasetHandle) -> DatasetApplier:
        with self._lock:
            lake, (known, applier) = self._lake, self._open.get(handle.selected.name, (None, None))
        is_open = known is not None and known.generation == handle.generation
        if applier and known and is_open and known.check != handle.check:
            is_open = applier.tables.are_as_in_catalog()
        if applier is None or not is_open:
            applier = DatasetApplier.open(lake, self._zone, self._logs, self._task, handle.selected)
        with self._lock:
            self._open[handle.selected.name] = handle, applier
        return applier
