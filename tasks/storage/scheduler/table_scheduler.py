"""One dataset's turn-taking in the storage task: its batches, its upkeep, and its faults."""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import structlog

from connectors.errors import FatalError, explain
from connectors.retry import Failure, failed
from tasks.landing_zone.records import Approval
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.reports import DatasetReport
from tasks.selection.selection import SelectedDataset
from tasks.storage.apply.worker import ApplyWorker, BatchResult, DatasetHandle, Heads

_UPKEEP_RETRY = 30.0
_openings = itertools.count()
_logger = structlog.get_logger()

Submit = Callable[[str, Callable[[ApplyWorker], Any]], Future[Any]]
"""Gives work to a dataset's worker."""


class TableScheduler:
    def __init__(self, selected: SelectedDataset, report: DatasetReport, zone: LandingZone, submit: Submit) -> None:
        self.selected = selected
        self.report = report
        self.updated_to = report.updated_to
        self.failure: Failure | None = None
        self.opened_at = time.monotonic()
        """When its tables were last read or committed to."""
        self.is_keeping_up = False
        self.kept_up_at = 0.0
        self.may_need_upkeep = False
        self._zone = zone
        self._submit = partial(submit, selected.name)
        self._opening = DatasetHandle(selected, next(_openings))
        self._work: Future[Any] | None = None
        self._heads: Heads | None = None
        """The heads whose steps it has all taken. None if it has work regardless."""
        self._taken: Heads | None = None
        self._forgettings: tuple[str, ...] = ()
        self._approval: Approval | None = None
        self._upkeep_waits_until = 0.0
        """While batches wait, so does upkeep: for twice as long as it last took."""
        self._upkeep_retry_at = 0.0

    @property
    def is_working(self) -> bool:
        return self._work is not None

    def has_taken(self, heads: Heads) -> bool:
        """Whether its tables have everything up to these heads."""
        return heads == self._taken

    def has_steps(self, heads: Heads) -> bool:
        if self.failure and ((self.report.suspended and not self._forgettings) or not self.failure.is_due):
            return False
        return heads != self._heads or bool(self._forgettings)

    def wants_upkeep(self, heads: Heads) -> bool:
        waits_until = max(self._upkeep_waits_until if self.has_steps(heads) else 0, self._upkeep_retry_at)
        return self.may_need_upkeep and time.monotonic() >= waits_until

    def start_batch(self, heads: Heads) -> None:
        work = partial(ApplyWorker.advance, opening=self._opening, heads=heads, forgettings=self._forgettings)
        self._heads, self._work, self._forgettings = heads, self._submit(work), ()

    def ask_to_forget(self, requests: tuple[str, ...]) -> None:
        self._forgettings = requests

    def start_upkeep(self) -> None:
        self.is_keeping_up, self.kept_up_at = True, time.monotonic()
        self._work = self._submit(partial(ApplyWorker.keep_up, opening=self._opening))

    def collect(self) -> None:
        work = self._work
        if work is None or not work.done():
            return
        self._work, error = None, work.exception()
        standing = None if error or self.is_keeping_up else work.result()
        error = standing.error if standing else error
        if isinstance(error, FatalError) or not isinstance(error, Exception | None):
            raise error
        if self.is_keeping_up:
            self._after_upkeep(error, has_more=not error and work.result())
        else:
            self._after_batch(standing, error)

    def reopen(self) -> None:
        """Read the tables again: after a fault, or to notice what others did to them while the source was idle."""
        self._opening, self._heads = DatasetHandle(self.selected, next(_openings)), None
        self.opened_at, self.may_need_upkeep = time.monotonic(), False

    def notice_resume(self) -> None:
        if self.failure is None:
            return
        seen, self._approval = self._approval, self._zone.approval(self.selected.name)
        is_approved = self.report.suspended and seen is None and self._approval.through > self.report.passed
        if is_approved or seen not in (None, self._approval):
            self.failure = None

    def _after_batch(self, standing: BatchResult | None, error: Exception | None) -> None:
        is_suspended = standing is not None and standing.is_suspended
        news: dict[str, object] = {"problem": None, "suspended": is_suspended}
        self._taken = self._heads if standing and not (error or standing.has_more or standing.is_waiting) else None
        if standing:
            news |= {"passed": standing.passed, "counts": standing.counts, "has_gap": standing.has_gap}
            news["failures"] = standing.failures
        if standing and (error is None or is_suspended):
            applied, (files, size) = standing.applied, self.report.taken
            news["taken"] = files + applied.files, size + applied.size
            self.updated_to = max(self.updated_to or 0, applied.read_to / 1e6) or None
            if applied.rows is not None:
                _logger.info("Stored a batch.", dataset=self.selected.name, rows=applied.rows)
        if error is None:
            self.failure, self.may_need_upkeep, self.opened_at = None, True, time.monotonic()
            self._heads = None if standing and standing.has_more else self._heads
        else:
            self.failure, self._heads = failed(error, self.failure), None
            news["problem"] = problem = self.failure.problem
            _logger.warning(problem.cause, dataset=self.selected.name, remedy=problem.remedy)
            if not is_suspended:
                self.reopen()
        self.report = self.report.model_copy(update=news)

    def _after_upkeep(self, error: Exception | None, *, has_more: bool) -> None:
        now, problem = time.monotonic(), explain(error) if error else None
        self.is_keeping_up, self.may_need_upkeep = False, has_more
        self._upkeep_waits_until = now + 2 * (now - self.kept_up_at)
        self.report = self.report.model_copy(update={"upkeep_problem": problem})
        if problem:
            _logger.warning(problem.cause, dataset=self.selected.name, doing="upkeep")
            self._upkeep_retry_at = now + _UPKEEP_RETRY
            self.reopen()
