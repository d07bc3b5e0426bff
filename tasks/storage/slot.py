"""One dataset's turn-taking in the storage task: its batches, its upkeep, and its faults."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future

import structlog

from connectors.errors import FatalError, explain
from tasks.landing_zone.log import Log
from tasks.landing_zone.records import Approval, Place
from tasks.landing_zone.zone import Zone
from tasks.reports import DatasetReport
from tasks.retry import Failure, failed
from tasks.selection.selection import Selected
from tasks.storage.dataset import StoredDataset
from tasks.storage.holds import SuspendedError

_UPKEEP_RETRY = 30.0
_logger = structlog.get_logger()


class Slot:
    def __init__(
        self, selected: Selected, report: DatasetReport, zone: Zone, open_dataset: Callable[[], StoredDataset]
    ) -> None:
        self.selected = selected
        self.report = report
        self.updated_to = report.updated_to
        self.failure: Failure | None = None
        self.opened_at = time.monotonic()
        """When its tables were last read or committed to."""
        self.is_keeping_up = False
        self.kept_up_at = 0.0
        self._zone = zone
        self._open = open_dataset
        self._stored: StoredDataset | None = None
        self._work: Future[bool] | None = None
        self._heads: Mapping[Log, Place] | None = None
        """The heads whose steps it has all taken. None if it has work regardless."""
        self._taken: Mapping[Log, Place] | None = None
        self._approval: Approval | None = None
        self._may_need_upkeep = False
        self._upkeep_waits_until = 0.0
        """While batches wait, so does upkeep: for twice as long as it last took."""
        self._upkeep_retry_at = 0.0

    @property
    def is_working(self) -> bool:
        return self._work is not None

    def has_taken(self, heads: Mapping[Log, Place]) -> bool:
        """Whether its tables have everything up to these heads."""
        return heads == self._taken

    def has_steps(self, heads: Mapping[Log, Place]) -> bool:
        if self.failure and (self.report.suspended or not self.failure.is_due):
            return False
        return heads != self._heads

    def wants_upkeep(self, heads: Mapping[Log, Place]) -> bool:
        waits_until = max(self._upkeep_waits_until if self.has_steps(heads) else 0, self._upkeep_retry_at)
        return self._may_need_upkeep and self._stored is not None and time.monotonic() >= waits_until

    def start_batch(self, pool: Executor, heads: Mapping[Log, Place]) -> None:
        def advance() -> bool:
            self._stored = self._stored or self._open()
            return self._stored.advance(heads)

        self._heads, self._work = heads, pool.submit(advance)

    def start_upkeep(self, pool: Executor) -> None:
        assert self._stored is not None
        self.is_keeping_up, self.kept_up_at = True, time.monotonic()
        self._work = pool.submit(self._stored.keep_up)

    def on_done(self, callback: Callable[[], None]) -> None:
        if self._work:
            self._work.add_done_callback(lambda _: callback())

    def collect(self) -> None:
        work = self._work
        if work is None or not work.done():
            return
        self._work, error = None, work.exception()
        if isinstance(error, FatalError) or not isinstance(error, Exception | None):
            raise error
        if self.is_keeping_up:
            self._after_upkeep(error, has_more=not error and work.result())
        else:
            self._after_batch(error, has_more=not error and work.result())

    def reopen(self) -> None:
        """Read the tables again, to notice what others did to them while the source was idle."""
        self._stored = self._heads = None
        self.opened_at = time.monotonic()

    def notice_resume(self) -> None:
        if self.failure is None:
            return
        seen, self._approval = self._approval, self._zone.approval(self.selected.name)
        is_approved = self.report.suspended and seen is None and self._approval.through > self.report.passed
        if is_approved or seen not in (None, self._approval):
            self.failure = None

    def _after_batch(self, error: Exception | None, *, has_more: bool) -> None:
        report = self.report.model_copy(update={"problem": None, "suspended": False})
        if stored := self._stored:
            progress = {"passed": stored.passed, "counts": stored.tables.progress.counts, "has_gap": stored.has_gap}
            report = report.model_copy(update=progress)
        is_level = stored is not None and not (error or has_more or stored.is_waiting)
        self._taken = self._heads if is_level else None
        if stored and (error is None or isinstance(error, SuspendedError)):
            applied, (files, size) = stored.last_batch, report.taken
            report = report.model_copy(update={"taken": (files + applied.files, size + applied.size)})
            self.updated_to = max(self.updated_to or 0, applied.read_to / 1e6) or None
        if error is None:
            self.failure, self.report, self._may_need_upkeep = None, report, True
            self.opened_at = time.monotonic()
            self._heads = None if has_more else self._heads
            return
        self.failure, is_suspended = failed(error, self.failure), isinstance(error, SuspendedError)
        problem = self.failure.problem
        _logger.warning(problem.cause, dataset=self.selected.name, remedy=problem.remedy)
        self.report = report.model_copy(update={"problem": problem, "suspended": is_suspended})
        self._stored, self._heads = self._stored if is_suspended else None, None

    def _after_upkeep(self, error: Exception | None, *, has_more: bool) -> None:
        now, problem = time.monotonic(), explain(error) if error else None
        self.is_keeping_up, self._may_need_upkeep = False, has_more
        self._upkeep_waits_until = now + 2 * (now - self.kept_up_at)
        self.report = self.report.model_copy(update={"upkeep_problem": problem})
        if problem:
            _logger.warning(problem.cause, dataset=self.selected.name, doing="upkeep")
            self._upkeep_retry_at = now + _UPKEEP_RETRY
            self.reopen()
