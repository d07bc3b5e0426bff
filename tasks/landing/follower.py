"""Following a source's log, and finding out up to what time. A quiet stream alone proves nothing: it may be dead."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from connectors.errors import LakehouseError, TransientError
from connectors.failpoints import Failpoint
from connectors.sources.capabilities.log_options import AcknowledgingStream, Replay, ReplayingStream, RetainingLog
from connectors.sources.capabilities.stream import ChangeLog, LogBatch, Stream
from connectors.types.batch import Position
from tasks.landing import transitions
from tasks.landing.datasets import Datasets
from tasks.landing.log_batches import BatchWriter
from tasks.landing.privacy import landed_schema
from tasks.landing.record_builder import now
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.records import SchemaChanged
from tasks.onboarding.reports import Report
from tasks.runtime.control import Control

_RETENTION_EVERY = 10.0
_PROBE_EVERY = 1.0
_PROBES_KEPT = 600


class LagProbes:
    """Times, each with where the log ended then. A stream that reaches the position has read up to the time."""

    def __init__(self) -> None:
        self._ahead: deque[tuple[int, Position]] = deque(maxlen=_PROBES_KEPT)
        self._next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def start(self) -> int:
        """The time to `add` with the source's answer. It is taken before the question, so it is never too late."""
        self._next = time.monotonic() + _PROBE_EVERY
        return now()

    def add(self, asked_at: int, end: Position) -> None:
        self._ahead.append((asked_at, end))

    def reach(self, position: Position) -> int:
        """The latest time that this position newly proves, in microseconds since 1970, or else 0."""
        proved = 0
        while self._ahead and self._ahead[0][1] <= position:
            proved = max(proved, self._ahead.popleft()[0])
        return proved


class Follower:
    """The owner of a CDC task's stream, open while any dataset needs it. It proves continuity and keeps our place."""

    def __init__(self, log: ChangeLog, datasets: Datasets, control: Control, report: Report) -> None:
        self._log = log
        self._writer = BatchWriter(datasets)
        self._builder = datasets.builder
        self._datasets = datasets
        self._control = control
        self._report = report
        self._stream: Stream | None = None
        self._following: object = None
        self._is_released = False
        self._next_retention = 0.0
        self._last_watermark = 0
        self._probes = LagProbes()

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    @property
    def wants_lag_probe(self) -> bool:
        """While changes gather, a probe can wait for them: stopping would make a smaller file."""
        return self._probes.is_due and not (self._stream and self._stream.holds_changes)

    def stream_faults(self) -> Mapping[str, LakehouseError]:
        return self._stream.faults() if isinstance(self._stream, ReplayingStream) else {}

    def follow(self, altered: Sequence[str]) -> None:
        """Take in a poll of the catalog, which found that the `altered` datasets have a new schema version."""
        builder = self._builder
        if builder.states and not self._stream:
            self._open_or_give_up()
        if not builder.states or not (stream := self._stream):
            self._release()
            return
        if altered:
            position = stream.emit_watermark()
            for name in altered:
                builder.apply(name, transitions.await_watermark, position)
        self._route(stream)
        if isinstance(self._log, RetainingLog) and time.monotonic() >= self._next_retention:
            self._next_retention = time.monotonic() + _RETENTION_EVERY
            self._report.retained_bytes = self._log.retained_bytes()

    def emit_watermark(self) -> int:
        if not self._stream:
            return 0
        # It is a lag probe too, so that a run which ends there has proved that it read up to its own start.
        asked_at, position = now(), self._stream.emit_watermark()
        self._probes.add(asked_at, position)
        return position

    def make_sure_to_reach(self, position: int) -> None:
        """An idle log might never get there by itself."""
        if position > max(self._builder.position or 0, self._last_watermark):
            self._last_watermark = self.emit_watermark()

    def has_landed(self, position: int) -> bool:
        """Whether all before `position` is in a record, and so is every change of schema."""
        unsettled = any(state.settles_at or state.leaving for state in self._builder.states.values())
        written = self._builder.log.state.position or 0
        return self._stream is None or (written >= position and not unsettled and not self._builder.has_news)

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        assert self._stream is not None
        batch = self._stream.read(done, refresh)
        self._writer.land(batch)
        self._builder.resume_token = batch.resume_token or self._builder.resume_token
        if batch.position is not None:
            self._builder.position = batch.position
            if batch.is_full and batch.time:
                self._note_read_to(min(batch.time, now()))
        return batch

    def probe_lag(self) -> None:
        if self._stream and self._probes.is_due:
            asked_at, lag = self._probes.start(), self._stream.probe_lag()
            self._probes.add(asked_at, lag.end)
            self._report.unread_bytes = max(0, lag.unread_bytes)
        if proved := self._probes.reach(self._builder.position or 0):
            self._note_read_to(proved)

    def settle(self) -> None:
        """Forget the schema versions that the stream has left behind."""
        builder = self._builder
        for name, state in list(builder.states.items()):
            if state.settles_at is not None and state.settles_at <= (builder.position or 0):
                self._writer.end_alteration(name, state.settles_at)
                if any(each.wanted != state.schema_versions[-1].wanted for each in state.schema_versions):
                    builder.add(name, SchemaChanged(columns=landed_schema(state.schema_versions[-1])))
                builder.apply(name, transitions.settle)
            elif state.leaving and state.settles_at is None and not builder.has_entries(name):
                builder.dismiss(name)

    def acknowledge(self) -> None:
        position = self._builder.log.state.position
        if self._stream and position is not None:
            if isinstance(self._stream, AcknowledgingStream):
                self._stream.acknowledge(position)
            Failpoint.POSITION_ACKNOWLEDGED.reach()

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = self._following = None

    def _note_read_to(self, moment: int) -> None:
        self._builder.read_to = max(self._builder.read_to or 0, moment)

    def _open_or_give_up(self) -> None:
        """Datasets may be leaving because the log can no longer be read, and must not wait for it."""
        self._is_released = False
        try:
            self._open()
        except LakehouseError as error:
            if isinstance(error, TransientError) or not all(state.leaving for state in self._builder.states.values()):
                raise
            for name in list(self._builder.states):
                self._builder.note(name, f"Its last changes could not be read: {error.cause}")
                self._builder.dismiss(name)

    def _open(self) -> None:
        builder = self._builder
        continuity = self._log.check_continuity(builder.lineage, builder.position, builder.resume_token)
        is_taken_over = not continuity.gap and continuity.position != builder.position
        if continuity.gap:
            self._record_gap(continuity.gap)
        builder.lineage, builder.position = continuity.lineage, continuity.position
        try:
            if isinstance(self._log, RetainingLog):
                self._log.reserve(self._wait)
        finally:
            self._report.waiting_for = None
        self._stream = stream = self._log.open(continuity)
        if is_taken_over:
            builder.note(None, "Another server has taken over, and its log goes on from ours.")
            for name in [name for name, state in builder.states.items() if state.settles_at]:
                builder.apply(name, transitions.await_watermark, stream.probe_lag().end)
            # Their watermarks are positions in the other server's log.
            for name in builder.states:
                builder.apply(name, transitions.abandon_read)
        if builder.position is not None and stream.start > builder.position:
            self._reload_all("the replication slot had moved past our last record")
        builder.position = stream.start

    def _record_gap(self, gap: str) -> None:
        """At once: the position must be forgotten before there is a new slot to mistake it for."""
        self._reload_all(gap)
        self._builder.position = self._builder.resume_token = None
        for name in self._builder.states:
            self._builder.apply(name, transitions.settle)
        self._builder.write()

    def _reload_all(self, gap: str) -> None:
        self._builder.note(None, f"There is a gap in the log: {gap}. Every dataset will be reloaded and compared.")
        for name in self._builder.states:
            self._datasets[name].restart_load(LoadRequest(reason=gap))

    def _release(self) -> None:
        """With no dataset to follow, a slot would only make the source keep its log."""
        self.close()
        if self._builder.position is not None:
            self._builder.position = self._builder.resume_token = None
            self._builder.write()
        # Once in each run too, in case prepare made a slot, or an earlier attempt was cut short.
        if isinstance(self._log, RetainingLog) and not self._is_released:
            self._log.release()
            self._is_released, self._report.retained_bytes = True, None

    def _route(self, stream: Stream) -> None:
        schema_versions = {name: state.schema_versions for name, state in self._builder.states.items()}
        replays = {
            name: Replay(number=state.loaded_at, resumed=state.resumed_at)
            for name, state in self._builder.states.items()
            if not state.is_loadable
        }
        if (schema_versions, replays) != self._following:
            if isinstance(stream, ReplayingStream):
                stream.set_replays(replays)
            stream.follow(schema_versions)
            self._following = schema_versions, replays

    def _wait(self, reason: str) -> None:
        self._report.waiting_for = reason
        if self._control.stop.is_set():
            raise TransientError(f"Stopped while waiting for {reason}.")
