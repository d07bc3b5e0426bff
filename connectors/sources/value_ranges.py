"""Reading a table that has no key in ranges of an indexed column, in snapshots that each serve for a short while."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import BaseModel

from connectors.sources.capabilities.chunks import ChunkSource, OpenChunk, Range, ReadStart
from connectors.sources.capabilities.read import Cancellable, Waiting, opened
from connectors.sources.capabilities.value_ranges import ExactSnapshot, RangedLog, TableSurvey, ValueRange
from connectors.sources.contract import SchemaVersion
from connectors.types.batch import Rows

SNAPSHOT_SECONDS = 20.0
"""For how long new chunks begin in one snapshot. Taking one may hold up writers, so each chunk does not get its own."""
_LEAST_ROW_BYTES = 30


def usable_indexes(version: SchemaVersion, survey: TableSurvey | None) -> dict[str, str]:
    """Rows that are equal in the lake must be in one range, so the lake must have the column as the source does."""
    clear = {column.id for column in version.wanted.columns if not column.protection}
    return {id_: index for id_, index in survey.indexes.items() if id_ in clear} if survey else {}


class _ResumeToken(BaseModel, frozen=True):
    rest: ValueRange
    """It ends at the highest value that the first snapshot had. Any row beyond that is in the log."""
    rows_before: int = 0


@dataclass
class _Lease:
    snapshot: ExactSnapshot
    expiry: threading.Timer
    users: int = 1


class ValueRangeReader(Cancellable, ChunkSource):
    """A reader of one table in one schema version. Each chunk has exactly the transactions before its position.

    Unlike other readers, it keeps a snapshot between chunks, until that expires or the reader is closed.
    """

    def __init__(self, log: RangedLog) -> None:
        super().__init__()
        self._log = log
        self._taking = threading.Lock()
        self._current: _Lease | None = None

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        with self._snapshot(version, waiting) as snapshot:
            return ReadStart(snapshot.position, snapshot.time)

    def prepare(self, version: SchemaVersion, waiting: Waiting) -> None:
        self.begin(version, waiting)

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        assert parts is None
        survey = self._log.survey(version)
        indexes = usable_indexes(version, survey)
        if resume_token is None:
            return self._first_range(version, indexes)
        token = _ResumeToken.model_validate_json(resume_token)
        rest = token.rest.model_copy(update={"index": indexes.get(token.rest.column, "")})
        # With its index gone, each range would cost a pass over the table.
        if survey is None or not rest.index:
            return Range(rest.model_dump_json(), None, 1.0)
        step = max(size // max(survey.size // max(survey.rows, 1), _LEAST_ROW_BYTES), 1)
        with self._snapshot(version) as snapshot:
            high = snapshot.value_at(rest, step - 1)
        if high is None or high == rest.high:
            return Range(rest.model_dump_json(), None, 1.0)
        done = token.rows_before + step
        after = _ResumeToken(rest=rest.model_copy(update={"low": high}), rows_before=done)
        scope = rest.model_copy(update={"high": high}).model_dump_json()
        return Range(scope, after.model_dump_json(), done / max(survey.rows, done + step), has_values=True)

    @contextmanager
    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> Iterator[OpenChunk]:
        within, sizes = ValueRange.model_validate_json(part.scope) if part.scope else None, list[int]()

        def counted(rows: Rows) -> Rows:
            sizes.append(rows.values.nbytes)
            return rows

        with self._snapshot(version) as snapshot, opened(lambda: snapshot.rows(within)) as rows:
            yield OpenChunk(map(counted, rows), snapshot.position, snapshot.time, lambda: sum(sizes))

    def close(self) -> None:
        with self._lock:
            lease, self._current = self._current, None
        if lease:
            lease.expiry.cancel()
            self._release(lease)

    def _first_range(self, version: SchemaVersion, indexes: dict[str, str]) -> Range:
        if not indexes:
            return Range("", None, 1.0)
        column, index = next(iter(indexes.items()))
        valued = ValueRange(column=column, index=index)
        # It must be exact too: the rows beyond it are taken to have been absent at some position.
        with self._snapshot(version) as snapshot:
            last = snapshot.value_at(valued, 0, descending=True)
        nulls = valued.model_copy(update={"is_null": True}).model_dump_json()
        if last is None:
            return Range(nulls, None, 1.0)
        token = _ResumeToken(rest=valued.model_copy(update={"high": last}))
        return Range(nulls, token.model_dump_json(), 0.0, has_values=True)

    @contextmanager
    def _snapshot(self, version: SchemaVersion, waiting: Waiting = lambda _: None) -> Iterator[ExactSnapshot]:
        def wait(reason: str) -> None:
            self._require_not_cancelled()
            waiting(reason)

        with self._taking:
            with self._lock:
                self._require_not_cancelled()
                if lease := self._current:
                    lease.users += 1
            if lease is None:
                expiry = threading.Timer(SNAPSHOT_SECONDS, self.close)
                # One user is the caller, and the other is the reader itself, until the snapshot expires.
                self._current = lease = _Lease(self._log.exact_snapshot(version, wait), expiry, users=2)
                expiry.daemon = True
                expiry.start()
        try:
            with self._interruptible(lease.snapshot.cancel):
                yield lease.snapshot
        finally:
            self._release(lease)

    def _release(self, lease: _Lease) -> None:
        with self._lock:
            lease.users -= 1
            is_unused = not lease.users
        if is_unused:
            lease.snapshot.close()
