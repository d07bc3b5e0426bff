"""The landing task: poll the catalog, run the loads that are due, read the log, write a record."""

import math
import time
from contextlib import closing, nullcontext

from connectors.errors import LakehouseError
from connectors.sources.capabilities.chunks import ChunkedLog, RangeReadable
from connectors.sources.capabilities.read import Readable, Snapshot, SnapshotLog, Waiting
from connectors.sources.capabilities.stream import log_of
from connectors.sources.contract import Source
from tasks.landing.cursors.reads import is_full_reload_due
from tasks.landing.datasets import Datasets
from tasks.landing.follower import Follower
from tasks.landing.poller import Poller
from tasks.landing.record_builder import RecordBuilder, now
from tasks.landing.tracked_dataset import RUN_ONCE, SCHEDULED
from tasks.landing_zone.records import START
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Task
from tasks.onboarding.owners import note_owner
from tasks.onboarding.reports import Report
from tasks.runtime.control import Control, Goal
from tasks.runtime.schedule import next_run

IDLE_RECORD_INTERVAL = 60.0
"""Seconds between records that only move the position, so that the source can free its log."""
_REMOTE_IDLE_RECORD_INTERVAL, _LITTLE_RETAINED_BYTES = 300.0, 1 << 30
"""On S3 they are rarer, while the source keeps little log."""
_BUSY_WAIT, _IDLE_WAIT = 0.02, 0.2


def run_landing(task: Task, control: Control, report: Report) -> None:
    zone = task.onboarding.zone()
    with closing(task.onboarding.source(task.onboarding.prepared(zone))) as source:
        if task.method == "cdc":
            note_owner(task.onboarding, zone)
        if task.method == "cdc" and log_of(source) is None:
            return
        with closing(_Landing(task, control, report, zone, source)) as landing:
            landing.run()


class _Landing:
    def __init__(self, task: Task, control: Control, report: Report, zone: LandingZone, source: Source) -> None:
        self._control = control
        self._report = report
        self._source = source
        self._interval = task.onboarding.settings.record_interval
        self._is_remote = zone.notice.is_remote
        self._builder = RecordBuilder(zone.log(task.method))
        # Another process may have written the last ones.
        control.pair.announce_record()
        self._log = log = log_of(source) if task.method == "cdc" else None
        ranges = source.range_reader() if log is None and isinstance(source, RangeReadable) else None
        chunked_log = log if isinstance(log, ChunkedLog) else None
        self._datasets = Datasets(task, self._builder, control.goal, chunked_log, ranges)
        self._poller = Poller(task, zone, source, self._datasets, report)
        self._follower = Follower(log, self._datasets, control, report) if log else None
        self._written_at = time.monotonic()
        self._batch_ends = self._written_at + self._interval
        self._turn_ends = math.inf
        self._has_unpolled_changes = True
        """Also before the first poll, until which the datasets are not tracked and cannot be asked anything."""

    def run(self) -> None:
        # This waits while another process has the slot, and so may be writing records.
        self._poll()
        with self._builder.log.written_here() if self._is_remote else nullcontext():
            self._run()

    def _run(self) -> None:
        if self._control.goal == Goal.ONCE and self._follower is None:
            # A read that an earlier run left unfinished is this run's.
            for name in [name for name, state in self._builder.states.items() if not state.read]:
                self._datasets[name].request_load(RUN_ONCE)
        goal = self._follower.emit_watermark() if self._follower and self._control.goal != Goal.FOLLOW else 0
        while True:
            self._turn()
            self._report.problem, self._report.revision = None, self._builder.log.state.number
            self._report.datasets = self._datasets.reports()
            caught_up = self._follower is None or self._follower.has_landed(goal)
            if self._control.stop.is_set():
                return
            if self._control.goal != Goal.FOLLOW and caught_up and self._datasets.is_settled():
                if self._follower and not self._builder.states:
                    self._follower.follow([])
                return

    def close(self) -> None:
        self._datasets.cancel_loads()
        if self._follower:
            self._follower.close()

    def _turn(self) -> None:
        follower, reads = self._follower, self._datasets.reads
        self._datasets.start_loads(self._snapshot)
        urgent = False
        if follower and follower.is_open:
            # Turns are short during loads, whose progress is reported between them.
            self._turn_ends = math.inf if self._datasets.is_settled() else time.monotonic() + 1
            follower.make_sure_to_reach(reads.awaited_position if reads else 0)
            batch = follower.read(self._has_work, self._poll)
            urgent = batch.is_full or batch.has_watermark
            self._has_unpolled_changes |= bool(batch.changes) and isinstance(self._log, SnapshotLog)
            # Whoever emitted a watermark waits for all that came before it, schema changes included.
            is_awaited = batch.has_watermark or (reads is not None and reads.needs_a_poll)
            if is_awaited or self._poller.is_due or self._must_poll_before_writing(is_full=batch.is_full):
                self._poll()
            follower.probe_lag()
            if batch.position is None:
                return
            follower.settle()
            if self._has_unpolled_changes:
                # A record may have fallen due just now. The next turn then polls, and writes it.
                return
        else:
            self._control.stop.wait(_IDLE_WAIT if self._datasets.is_settled() else _BUSY_WAIT)
            if self._poller.is_due or (reads and reads.needs_a_poll):
                self._poll()
        urgent |= self._datasets.finish_loads() or bool(self._poller.answered_requests)
        # Asked even if it is urgent, so that a full batch is not followed at once by a tiny one that is overdue.
        if self._is_record_due() or urgent:
            self._write()
        if not self._builder.has_news and self._builder.read_to:
            self._report.position = self._builder.position
            self._report.updated_to = self._control.pair.landed_to = self._builder.read_to / 1e6

    def _must_poll_before_writing(self, *, is_full: bool) -> bool:
        """A record may become a point, so it must know of any DDL among its changes that altered rows unlogged."""
        is_ending = self._control.stop.is_set() or self._control.goal != Goal.FOLLOW
        is_due = is_full or is_ending or time.monotonic() >= self._batch_ends or bool(self._poller.answered_requests)
        # Any turn may end a load or record a chunk, once the stream has passed it.
        return self._has_unpolled_changes and (is_due or not self._datasets.is_settled())

    def _snapshot(self, waiting: Waiting) -> Snapshot:
        if isinstance(self._log, SnapshotLog):
            return self._log.consistent_snapshot(waiting)
        if self._log is None and isinstance(self._source, Readable):
            return self._source.snapshot()
        needed = "SnapshotLog" if self._log else "Readable"
        raise LakehouseError(
            f"{type(self._source).__name__} has a loadable dataset, but lacks the capability {needed}."
        )

    def _poll(self) -> None:
        is_busy = self._has_unpolled_changes or self._builder.has_news or not self._datasets.is_settled()
        is_idle = self._control.goal == Goal.FOLLOW and not is_busy
        self._has_unpolled_changes = False
        self._datasets.queue.expire()
        if self._datasets.reads:
            self._datasets.reads.note_poll()
        altered = self._poller.poll(self._follower.stream_faults() if self._follower else {}, is_idle=is_idle)
        if self._follower:
            self._follower.follow(altered)
            if self._datasets.begin_replays():
                self._write()
                self._follower.follow([])
            return
        for name, selected in self._poller.selected.items() if self._control.goal == Goal.FOLLOW else ():
            state = self._builder.states[name]
            last, head = (state.loaded_at or 0) / 1e6, self._builder.log.state.heads.get(name, START)
            is_time = time.time() >= next_run(selected.config.reload_schedule, last)
            is_due = not state.load_request and (is_time or is_full_reload_due(selected, state.cursor, now()))
            # A read that waited for storage would only grow stale, and take up room.
            if is_due and self._datasets.queue.is_stored(name, head):
                self._datasets[name].request_load(SCHEDULED)

    def _has_work(self) -> bool:
        """Whether to stop receiving. Until then, messages only gather."""
        return (
            time.monotonic() >= min(self._batch_ends, self._turn_ends)
            or self._poller.is_due
            or (self._follower is not None and self._follower.wants_lag_probe)
            or self._datasets.has_outcome()
            or self._control.stop.is_set()
        )

    def _is_record_due(self) -> bool:
        now = time.monotonic()
        is_batch_over = now >= self._batch_ends
        if is_batch_over:
            self._batch_ends = now + self._interval
        is_ending = self._control.stop.is_set() or self._control.goal != Goal.FOLLOW
        if self._builder.has_news:
            return is_batch_over or is_ending
        moved = self._builder.position != self._builder.log.state.position
        may_wait = self._is_remote and (self._report.retained_bytes or 0) < _LITTLE_RETAINED_BYTES
        interval = _REMOTE_IDLE_RECORD_INTERVAL if may_wait else IDLE_RECORD_INTERVAL
        return moved and (now - self._written_at >= interval or is_ending)

    def _write(self) -> None:
        self._builder.write()
        self._written_at = time.monotonic()
        if self._follower:
            self._follower.acknowledge()
        self._poller.recorded()
        if self._datasets.reads:
            self._datasets.reads.recorded()
        self._control.pair.announce_record()
