import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from connectors.errors import FatalError
from connectors.logs import logger
from connectors.retry import Failure, failed
from tasks.landing_zone.records import Approval
from tasks.onboarding.reports import DatasetReport
from tasks.runtime.executors.lanes import Lane, open_lanes
from tasks.selection.selection import SelectedDataset
from tasks.storage.apply.relays import Relays
from tasks.storage.apply.worker import ApplyWorker, BatchResult, DatasetHandle, Heads, Versions

_generations = itertools.count()
_LITTLE_INPUT_BYTES = 8 << 20
_SMALL_TABLE_ROWS = 250_000
"""Comparing, indexing or rewriting so many takes under a second."""

Submit = Callable[[Callable[[ApplyWorker], Any], Lane], Future[Any]]
"""Gives work to a dataset's worker."""


class BatchBounds(Protocol):
    """What says how far each batch may go, and is told how far it came."""

    def heads_for(self, dataset: str, lane: Lane) -> Heads: ...

    def begin_batch(self, dataset: str, lane: Lane) -> None: ...

    def awaits_relays(self, dataset: str) -> bool: ...

    def take_relays(self, dataset: str) -> Relays: ...

    def end_batch(self, dataset: str, result: BatchResult | None) -> None: ...

    def follow_snapshots(self, dataset: str, available: Versions) -> None: ...


class Landed(NamedTuple):
    """How much a dataset has landed."""

    size: int = 0
    """Of all the files that it has ever landed."""
    is_loading: bool = False


def lane_of(rows: int, waiting_bytes: int) -> Lane:
    """For a table of so many rows, with so much landed for it to take."""
    if waiting_bytes > _LITTLE_INPUT_BYTES:
        return Lane.LARGE
    return Lane.SMALL if rows <= _SMALL_TABLE_ROWS else Lane.LIGHT


class TableScheduler:
    """One dataset's turns at batches and maintenance. One is under way at most, so that its tables have one writer."""

    def __init__(self, selected: SelectedDataset, report: DatasetReport, bounds: BatchBounds, submit: Submit) -> None:
        self.selected = selected
        self.report = report
        self.updated_to = report.updated_to
        self.failure: Failure | None = None
        self.forget_requests: tuple[str, ...] = ()
        self.opened_at = time.monotonic()
        """When its tables were last read or committed to."""
        self.lane = Lane.SMALL
        """That of its work, or else of its next."""
        self._landed = self._landed_when_tried = Landed()
        self._stored_bytes = report.taken[1]
        """How much had landed when it last had all of that in its tables, with no load under way."""
        self._bounds = bounds
        self._submit = submit
        self._handle = DatasetHandle(selected, next(_generations))
        self._work: Future[Any] | None = None
        self._tried: Heads | None = None
        """The heads that its last batch was given. None if it needs another batch even if they have not moved."""
        self.taken: Heads | None = None
        """The heads through which its tables have everything."""
        self._approval: Approval | None = None
        self._may_need_maintenance = False
        self._maintaining_since: float | None = None
        self._maintenance_waits_until = 0.0
        """While there are batches to apply, maintenance waits for twice as long as it last took."""
        self._maintenance_failure: Failure | None = None

    @property
    def is_working(self) -> bool:
        return self._work is not None

    @property
    def is_maintaining(self) -> bool:
        return self._maintaining_since is not None

    @property
    def is_queued(self) -> bool:
        """Whether it lacks only a worker, for a batch that has not just failed."""
        return self.failure is None and self._is_batch_due() and not self._bounds.awaits_relays(self.selected.name)

    def choose_lane(self, landed: Landed) -> None:
        """Between turns. A load's files may be taken one by one, and yet all be stored by the batch that ends it."""
        done = self.report.taken[1] if landed.is_loading else self._stored_bytes
        self._landed = landed
        self.lane = lane_of(self.report.counts.rows if self.report.counts else 0, landed.size - done)

    def take_turn(self, *, may_maintain: bool, must_end: bool) -> bool:
        """Start the work that is due, if any. False if it must stay in the queue, for work that is due later."""
        if must_end and self.failure and self.failure.is_final:
            return True
        if may_maintain and self._is_maintenance_due():
            self._maintaining_since = time.monotonic()
            self._work = self._submit(partial(ApplyWorker.maintain, handle=self._handle), self.lane)
        elif self._is_batch_due():
            self._bounds.begin_batch(self.selected.name, self.lane)
            if self._bounds.awaits_relays(self.selected.name):
                return False
            heads, requests, relays = self._heads(), self.forget_requests, self._bounds.take_relays(self.selected.name)
            batch = partial(
                ApplyWorker.advance, handle=self._handle, heads=heads, forget_requests=requests, relays=relays
            )
            self._work = self._submit(batch, self.lane)
            self._tried, self._landed_when_tried, self.forget_requests = heads, self._landed, ()
        elif self.failure or (self._is_maintenance_due() if must_end else self._may_need_maintenance):
            return False
        return True

    def collect(self) -> None:
        """Take in the result of its work, if that has finished."""
        work = self._work
        if work is None or not work.done():
            return
        self._work, error = None, work.exception()
        result = None if error or self.is_maintaining else work.result()
        error = result.error if result else error
        if isinstance(error, FatalError) or not isinstance(error, Exception | None):
            raise error
        if self._maintaining_since is not None:
            if (versions := None if error else work.result()) is not None:
                self._bounds.follow_snapshots(self.selected.name, versions)
            self._after_maintenance(self._maintaining_since, error, has_more=versions is not None)
        else:
            self._bounds.end_batch(self.selected.name, result)
            self._after_batch(result, error)

    def reopen(self) -> None:
        """Read the tables again: after a fault, or to notice what others did to them while the source was idle."""
        self._handle, self._tried = DatasetHandle(self.selected, next(_generations)), None
        self.opened_at, self._may_need_maintenance = time.monotonic(), False

    def reopen_if_changed(self) -> None:
        """As `reopen`, but only if the catalog says that someone else has touched them."""
        self._handle, self._tried = replace(self._handle, check=next(_generations)), None
        self.opened_at = time.monotonic()

    def notice_resume(self, approval: Approval) -> None:
        """After a failure: try again at once if a person has run `lakehouse resume`."""
        seen, self._approval = self._approval, approval
        is_approved = self.report.suspended and seen is None and approval.through > self.report.passed
        if is_approved or seen not in (None, approval):
            self.failure = None

    def _heads(self) -> Heads:
        return self._bounds.heads_for(self.selected.name, self.lane)

    def _is_batch_due(self) -> bool:
        if self.failure and ((self.report.suspended and not self.forget_requests) or not self.failure.is_due):
            return False
        return self._heads() != self._tried or bool(self.forget_requests)

    def _is_maintenance_due(self) -> bool:
        if not self._may_need_maintenance or (self._maintenance_failure and not self._maintenance_failure.is_due):
            return False
        return not self._is_batch_due() or time.monotonic() >= self._maintenance_waits_until

    def _after_batch(self, result: BatchResult | None, error: Exception | None) -> None:
        is_suspended = result is not None and result.is_suspended
        news: dict[str, object] = {"problem": None, "suspended": is_suspended}
        self.taken = self._tried if result and not (error or result.has_more or result.is_waiting) else None
        if self.taken is not None and not self._landed_when_tried.is_loading:
            self._stored_bytes = self._landed_when_tried.size
        if result:
            news |= {"passed": result.passed, "has_gap": result.has_gap}
            news |= {"counts": result.progress.counts, "failures": result.progress.failures}
        if result and (error is None or is_suspended):
            applied, (files, size) = result.applied, self.report.taken
            news["taken"] = files + applied.files, size + applied.size
            self.updated_to = max(self.updated_to or 0, applied.read_to / 1e6) or None
            if applied.rows is not None:
                logger.info("Stored a batch.", dataset=self.selected.name, rows=applied.rows)
        if error is None:
            self.failure, self.opened_at = None, time.monotonic()
            # Only a turn at maintenance clears its problem.
            self._may_need_maintenance = bool(self.report.upkeep_problem or (result and result.may_need_maintenance))
            self._tried = None if result and result.has_more else self._tried
        else:
            self.failure, self._tried = failed(error, self.failure), None
            news["problem"] = problem = self.failure.problem
            logger.warning(problem.cause, dataset=self.selected.name, remedy=problem.remedy)
            if not is_suspended:
                self.reopen()
        self.report = self.report.model_copy(update=news)

    def _after_maintenance(self, started: float, error: Exception | None, *, has_more: bool) -> None:
        now = time.monotonic()
        self._maintaining_since, self._may_need_maintenance = None, has_more
        self._maintenance_waits_until = now + 2 * (now - started)
        self._maintenance_failure = failure = failed(error, self._maintenance_failure) if error else None
        self.report = self.report.model_copy(update={"upkeep_problem": failure.problem if failure else None})
        if failure:
            logger.warning(failure.problem.cause, dataset=self.selected.name, doing="upkeep")
            self.reopen()


def give_turns(
    waiting: Iterable[TableScheduler], working: Collection[TableScheduler], workers: int, *, must_end: bool
) -> Iterator[TableScheduler]:
    """Offer turns in order, to each whose lane has room. Gives those that leave the queue, with or without work."""
    running = list(working)
    lanes = open_lanes([each.lane for each in running], workers)
    for each in waiting:
        if each.lane not in lanes:
            continue
        # Half of the workers are always kept for batches. Small tables have workers of their own.
        alike = (other for other in running if (other.lane is Lane.SMALL) == (each.lane is Lane.SMALL))
        if each.take_turn(may_maintain=sum(other.is_maintaining for other in alike) < workers // 2, must_end=must_end):
            if each.is_working:
                running.append(each)
                lanes = open_lanes([other.lane for other in running], workers)
            yield each
