"""Following a source's log: proving continuity, and landing what it brings."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence

import pyarrow as pa

from connectors.errors import LakehouseError, TransientError
from connectors.failpoints import Failpoint
from connectors.sources.contract import ChangeLog, LogBatch, Pass, Stream
from connectors.types.batch import TRUNCATE, CascadeCheck, Changes, Rows
from tasks.landing.datasets import Datasets
from tasks.landing.files import write_changes
from tasks.landing.headers import changed_rows
from tasks.landing.record_builder import RecordBuilder
from tasks.landing_zone.records import Cascaded, Changed, LandedFile, LoadRequest, SchemaChanged, Truncated
from tasks.onboarding.reports import Report
from tasks.privacy.rows import can_be_matched, protected_changes, protected_rows
from tasks.privacy.rules import landed
from tasks.runtime.control import Control

_RETENTION_EVERY = 10.0
_SOUNDING_EVERY = 1.0
_SOUNDINGS_KEPT = 600


class Follower:
    def __init__(
        self, log: ChangeLog, builder: RecordBuilder, datasets: Datasets, control: Control, report: Report
    ) -> None:
        self.log = log
        self._builder = builder
        self._datasets = datasets
        self._control = control
        self._report = report
        self._stream: Stream | None = None
        self._following: object = None
        self._is_released = False
        self._next_retention = 0.0
        self._soundings: deque[tuple[int, int]] = deque(maxlen=_SOUNDINGS_KEPT)
        """Times, and where the source's log ended at each."""
        self._next_sounding = 0.0

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    @property
    def wants_sounding(self) -> bool:
        """While changes gather, a sounding can wait for them: stopping would make a smaller file."""
        return time.monotonic() >= self._next_sounding and not (self._stream and self._stream.holds_changes)

    def follow(self, reshaped: Sequence[str]) -> None:
        """Take in a poll of the catalog."""
        builder = self._builder
        if builder.states and not self._stream:
            self._open_or_give_up()
        if not builder.states or not (stream := self._stream):
            self._release()
            return
        if reshaped:
            position = self.log.mark()
            for name in reshaped:
                builder.update(name, settles_at=position)
        self._route(stream)
        if time.monotonic() >= self._next_retention:
            self._next_retention = time.monotonic() + _RETENTION_EVERY
            self._report.retained_bytes = self.log.retained_bytes()

    def mark(self) -> int:
        if not self._stream:
            return 0
        # It is a sounding too, so that a run which ends at the mark has proved that it read up to its own start.
        self._soundings.append((time.time_ns() // 1000, self.log.mark()))
        return self._soundings[-1][1]

    def has_landed(self, position: int) -> bool:
        """Whether all before `position` is in a record, and so is every change of schema."""
        unsettled = any(state.settles_at or state.leaving for state in self._builder.states.values())
        written = self._builder.log.state.position or 0
        return self._stream is None or (written >= position and not unsettled and not self._builder.has_news)

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        assert self._stream is not None
        piece = self._stream.read(done, refresh)
        by_dataset = sorted(piece.changes, key=lambda changes: changes.dataset)
        for (name, _, is_truncation), alike in itertools.groupby(by_dataset, _kind):
            if name in self._builder.states and self._datasets.is_withheld(name):
                self._datasets.owe(name, LoadRequest(reason="it changed while privacy held it"))
            elif name in self._builder.states:
                (self._land_truncations if is_truncation else self._land_rows)(name, list(alike))
        for doubt in piece.doubts:
            if doubt.dataset in self._builder.states:
                self._land_doubt(doubt)
        for name, missed in piece.missed.items():
            if name in self._builder.states:
                self._datasets.owe(name, LoadRequest(reason=missed.reason), missed.position)
        for name, text in piece.notes:
            self._builder.note(name, text)
        self._builder.resume_token = piece.resume_token or self._builder.resume_token
        if piece.position is not None:
            self._builder.position = piece.position
        if piece.position is not None and piece.full and piece.time:
            self._builder.read_to = max(self._builder.read_to or 0, min(piece.time, time.time_ns() // 1000))
        return piece

    def sound(self) -> None:
        """Find out up to what time we have read. A quiet stream alone proves nothing: it may be dead."""
        position = self._builder.position or 0
        if self._stream and time.monotonic() >= self._next_sounding:
            self._next_sounding = time.monotonic() + _SOUNDING_EVERY
            self._soundings.append((time.time_ns() // 1000, self.log.position()))
            self._report.unread_bytes = max(0, self.log.bytes_between(position, self._soundings[-1][1]))
        while self._soundings and self._soundings[0][1] <= position:
            self._builder.read_to = max(self._builder.read_to or 0, self._soundings.popleft()[0])

    def settle(self) -> None:
        """Forget the shapes that the stream has left behind."""
        builder = self._builder
        for name, state in list(builder.states.items()):
            if state.settles_at is not None and state.settles_at <= (builder.position or 0):
                if any(
                    schema_version.wanted != state.schema_versions[-1].wanted
                    for schema_version in state.schema_versions
                ):
                    builder.add(name, SchemaChanged(columns=landed(state.schema_versions[-1].wanted)))
                builder.update(name, schema_versions=state.schema_versions[-1:], settles_at=None)
            elif state.leaving and state.settles_at is None and not builder.has_entries(name):
                builder.dismiss(name)

    def acknowledge(self) -> None:
        position = self._builder.log.state.position
        if self._stream and position is not None:
            self._stream.acknowledge(position)
            Failpoint.POSITION_ACKNOWLEDGED.reach()

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = self._following = None

    def _open_or_give_up(self) -> None:
        """Datasets may be leaving because the log can no longer be read, and must not wait for it."""
        self._is_released = False
        try:
            self._stream = self._open()
        except LakehouseError as error:
            if isinstance(error, TransientError) or not all(state.leaving for state in self._builder.states.values()):
                raise
            for name in list(self._builder.states):
                self._builder.note(name, f"Its last changes could not be read: {error.cause}")
                self._builder.dismiss(name)

    def _open(self) -> Stream:
        builder = self._builder
        continuity = self.log.lineage(builder.lineage, builder.position, builder.resume_token)
        if continuity.gap:
            self._record_gap(continuity.gap)
        elif continuity.position != builder.position:
            builder.note(None, "Another server has taken over, and its log goes on from ours.")
            for name in [name for name, state in builder.states.items() if state.settles_at]:
                builder.update(name, settles_at=self.log.position())
        builder.lineage, builder.position = continuity.lineage, continuity.position
        try:
            self.log.reserve(self._wait)
        finally:
            self._report.waiting_for = None
        stream = self.log.open(builder.position)
        if builder.position is not None and stream.start > builder.position:
            self._owe_all("the replication slot had moved past our last record")
        builder.position = stream.start
        return stream

    def _record_gap(self, gap: str) -> None:
        """At once: the position must be forgotten before there is a new slot to mistake it for."""
        self._owe_all(gap)
        self._builder.position = self._builder.resume_token = None
        for name, state in list(self._builder.states.items()):
            self._builder.update(name, schema_versions=state.schema_versions[-1:], settles_at=None)
        self._builder.write()

    def _owe_all(self, gap: str) -> None:
        self._builder.note(None, f"There is a gap in the log: {gap}. Every dataset will be reloaded and compared.")
        for name in self._builder.states:
            self._datasets.owe(name, LoadRequest(reason=gap))

    def _release(self) -> None:
        """With no dataset to follow, a slot would only make the source keep its log."""
        self.close()
        if self._builder.position is not None:
            self._builder.position = self._builder.resume_token = None
            self._builder.write()
        # Once in each run too, in case prepare made a slot, or an earlier attempt was cut short.
        if not self._is_released:
            self.log.release()
            self._is_released, self._report.retained_bytes = True, None

    def _route(self, stream: Stream) -> None:
        schema_versions = {name: state.schema_versions for name, state in self._builder.states.items()}
        passes = {
            name: Pass(number=state.loaded_at, resumed=state.resumed_at)
            for name, state in self._builder.states.items()
            if not state.is_loadable
        }
        if (schema_versions, passes) != self._following:
            stream.follow(schema_versions, passes)
            self._following = schema_versions, passes

    def _wait(self, reason: str) -> None:
        self._report.waiting_for = reason
        if self._control.stop.is_set():
            raise TransientError(f"Stopped while waiting for {reason}.")

    def _land_rows(self, name: str, alike: Sequence[Changes]) -> None:
        schema = self._datasets.with_protection(name, alike[0].schema)
        alike = [protected_changes(each, schema, self._datasets.keyring) for each in alike]
        rows = pa.concat_tables(map(changed_rows, alike), promote_options="default")
        file, is_all = self._write(name, rows), not self._builder.states[name].is_loadable
        first, last = int(alike[0].positions[0]), int(alike[-1].positions[-1])
        self._builder.add(
            name, Changed(columns=alike[0].schema, file=file, first=first, last=last, irreplaceable=is_all)
        )
        if file.originals:
            self._builder.update(name, has_originals=True)
            names = {column.id: column.name for column in self._builder.states[name].schema_versions[-1].wanted.columns}
            if any(names.get(column.id) != column.name for column in alike[0].schema.columns):
                self._datasets.owe(name, LoadRequest(reason="hdr__originals names a column as it was"), last)

    def _land_doubt(self, doubt: CascadeCheck) -> None:
        name, state = doubt.dataset, self._builder.states[doubt.dataset]
        schema = self._datasets.with_protection(name, doubt.schema)
        if not all(map(can_be_matched, schema.columns)):
            self._datasets.owe(name, LoadRequest(reason="a foreign key may have cascaded to its rows"), doubt.position)
            return
        values = protected_rows(schema, Rows(doubt.values, (), {}), self._datasets.keyring).values
        file = self._write(name, values.rename_columns([column.id for column in schema.columns]))
        self._builder.add(
            name, Cascaded(columns=landed(state.schema_versions[-1].wanted), file=file, position=doubt.position)
        )
        if state.due:
            # The load may hide whether any row had these values.
            self._datasets.owe_dependants(name, doubt.position)

    def _write(self, name: str, rows: pa.Table) -> LandedFile:
        log, place = self._builder.log, (self._builder.states[name].epoch, self._builder.next_number)
        return write_changes(log.store, log.file_prefix(name, place), rows)

    def _land_truncations(self, name: str, alike: Sequence[Changes]) -> None:
        for each in alike:
            schema = landed(self._datasets.with_protection(name, each.schema))
            self._builder.add(name, Truncated(columns=schema, position=int(each.positions[0]), time=int(each.times[0])))


def _kind(changes: Changes) -> tuple[str, object, bool]:
    return changes.dataset, changes.schema, changes.operations[0].as_py() == TRUNCATE
