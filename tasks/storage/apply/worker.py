"""A worker's open datasets. It is told which steps to take, and knows nothing of whose turn it is."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache

from connectors.errors import LakehouseError, in_plain
from connectors.iceberg.catalog import Lake
from tasks.landing_zone.records import ApplyPosition
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Counts
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.storage.apply.dataset import Applied, DatasetApplier
from tasks.storage.schema.holds import SuspendedError

_KEPT_OPEN = 1024

Heads = Sequence[ApplyPosition]
"""A dataset's latest step in each method's log."""


@dataclass(frozen=True)
class DatasetHandle:
    """A dataset's tables are read again whenever this is another."""

    selected: SelectedDataset
    number: int


@dataclass(frozen=True)
class BatchResult:
    """Where a dataset is after an attempt at a batch."""

    passed: ApplyPosition
    counts: Counts
    failures: dict[str, int | None]
    has_gap: bool
    is_waiting: bool
    applied: Applied
    has_more: bool
    error: LakehouseError | None
    is_suspended: bool


class ApplyWorker:
    def __init__(self, task: Task, cache: Path | None) -> None:
        lake = task.onboarding.lake.model_copy(update={"cache": str(cache)} if cache else {})
        self._task = replace(task, onboarding=replace(task.onboarding, lake=lake))
        self._zone = task.onboarding.zone()
        self._logs = [self._zone.log(method) for method in METHODS]
        self._open: LRUCache[str, tuple[int, DatasetApplier]] = LRUCache(_KEPT_OPEN)
        self._lock = threading.Lock()

    def advance(self, opening: DatasetHandle, heads: Heads, forgettings: Sequence[str]) -> BatchResult:
        stored, has_more, fault = self._dataset(opening), False, None
        try:
            stored.forget(forgettings)
            has_more = stored.advance(dict(zip(self._logs, heads, strict=True)))
        except Exception as error:
            fault = error
        return BatchResult(
            stored.passed,
            stored.tables.progress.counts,
            stored.tables.progress.failures,
            stored.has_gap,
            stored.is_waiting,
            stored.last_batch,
            has_more,
            error=None if fault is None else in_plain(fault),
            is_suspended=isinstance(fault, SuspendedError),
        )

    def keep_up(self, opening: DatasetHandle) -> bool:
        return self._dataset(opening).keep_up()

    @cached_property
    def _lake(self) -> Lake:
        return Lake(self._task.onboarding.lake)

    def _dataset(self, opening: DatasetHandle) -> DatasetApplier:
        with self._lock:
            lake, (number, stored) = self._lake, self._open.get(opening.selected.name, (None, None))
        if stored is None or number != opening.number:
            stored = DatasetApplier(lake, self._zone, self._logs, self._task, opening.selected)
            with self._lock:
                self._open[opening.selected.name] = opening.number, stored
        return stored
