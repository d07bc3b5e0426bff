"""The threads that read one dataset's chunks into files. They write no record, and touch no dataset's state."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from connectors.errors import TransientError
from connectors.sources.capabilities.chunks import ChunkReader, ChunkSource, OpenChunk, Range, ReadStart
from connectors.sources.capabilities.read import CANCELLED
from connectors.threads import start_thread
from tasks.landing.chunks.resume_tokens import stored_token
from tasks.landing.files import Reading
from tasks.landing.pacing import Pacer, next_size
from tasks.landing.privacy import landed_schema
from tasks.landing_zone.header_values import decode_key
from tasks.landing_zone.records import ChunkRead
from tasks.runtime.executors.executor import Executor

_KEYS_AT_ONCE = 5_000


@dataclass(frozen=True)
class Shared:
    """What all of a task's runs use."""

    reader: ChunkSource
    pacer: Pacer
    pool: ThreadPoolExecutor
    executor: Executor
    most_ahead: int
    """How many of a run's chunks may be unrecorded, and so be lost to a kill."""


@dataclass(frozen=True)
class Finished:
    """A chunk whose files are written, with where its read stands once it is on record."""

    entry: ChunkRead
    resume_token: str | None = None
    share: float = 1.0


@dataclass
class ChunkRun:
    """One try at reading some ranges or keys of a dataset, in one schema version."""

    shared: Shared
    reading: Reading
    read_id: str
    start: ReadStart | None
    """None until the read has begun."""
    rows_left: float
    chunks: deque[Future[Finished]] = field(default_factory=deque)
    """Those that have been started and not yet taken, in order. A failure of the run itself comes last."""
    rows: int = 0
    """How many it has read, in chunks that have not been taken."""
    waiting_for: str | None = None

    def __post_init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._is_cancelled = False
        self._size = self.shared.pacer.chunk_size
        self._room = threading.Semaphore(self.shared.most_ahead)
        self._lock = threading.Lock()

    @property
    def is_planning(self) -> bool:
        """Whether it may start more chunks."""
        return self._thread is not None and self._thread.is_alive()

    @property
    def is_over(self) -> bool:
        return not self.is_planning and not self.chunks

    @property
    def next(self) -> Future[Finished] | None:
        """The first chunk that has not been taken, if that has ended."""
        return self.chunks[0] if self.chunks and self.chunks[0].done() else None

    def take(self) -> Finished:
        finished = self.chunks.popleft().result()
        self._count(-sum(file.rows for file in finished.entry.files))
        self._room.release()
        return finished

    def read_ranges(self, parts: Sequence[str] | None, resume_token: str | None) -> None:
        self._thread = start_thread("load", self._guarded, partial(self._plan_ranges, parts, resume_token))

    def read_keys(self, keys: Iterable[pa.Array]) -> None:
        """`keys` are values of hdr__key. They are iterated in the run's own thread."""
        self._thread = start_thread("load", self._guarded, partial(self._plan_keys, keys))

    def cancel(self) -> None:
        self._is_cancelled = True

    def discard(self) -> None:
        """Wait for a cancelled run, and delete the files that no record has. What this misses is pruned later."""
        if self._thread:
            self._thread.join()
        files = [file.key for each in self.chunks if not each.exception() for file in each.result().entry.files]
        with suppress(Exception):
            self.reading.store.delete(files)

    def _guarded(self, plan: Callable[[], None]) -> None:
        try:
            self._begin()
            plan()
        except Exception as error:
            failure: Future[Finished] = Future()
            failure.set_exception(error)
            self.chunks.append(failure)

    def _begin(self) -> None:
        pacer, has_turn = self.shared.pacer, True

        def wait(reason: str) -> None:
            nonlocal has_turn
            # A long wait for this table's writers must not keep a worker from the other tables.
            if has_turn:
                has_turn = False
                pacer.end_turn()
            self._wait(reason)

        if self.start is not None:
            return
        pacer.take_turn(self.rows_left, self._allowance, self._check)
        try:
            self.start = self.shared.reader.begin(self.reading.version, wait)
        finally:
            self.waiting_for = None
            if has_turn:
                pacer.end_turn(-self._allowance)

    def _wait(self, reason: str) -> None:
        self.waiting_for = reason
        self._check()

    @property
    def _allowance(self) -> int:
        """The bytes that a turn is taken for. A run with no rows left reads keys that a table is waiting for."""
        return 1 if self.rows_left else 0

    def _plan_ranges(self, parts: Sequence[str] | None, token: str | None) -> None:
        reader, version = self.shared.reader, self.reading.version
        assert self.start
        while True:
            size = self._take_turn(self._size, partial(reader.prepare, version, self._wait))
            try:
                part = reader.next_range(version, parts, token, size)
            except BaseException:
                self.shared.pacer.end_turn(-size)
                raise
            self._submit(partial(reader.read_range, version, self.start, part), size, part)
            if (token := part.resume_token) is None:
                return

    def _plan_keys(self, keys: Iterable[pa.Array]) -> None:
        reader, version = self.shared.reader, self.reading.version
        assert self.start and isinstance(reader, ChunkReader)
        for some in _slices(keys):
            parts = decode_key(some, len(version.wanted.key))
            read = partial(reader.read_keys, version, self.start, parts)
            self._submit(read, self._take_turn(self._allowance), None)

    def _take_turn(self, size: int, prepare: Callable[[], None] = lambda: None) -> int:
        while not self._room.acquire(timeout=0.1):
            self._check()
        prepare()
        self.waiting_for = None
        self.shared.pacer.take_turn(self.rows_left, size, self._check)
        return size

    def _submit(self, read: "_Open", size: int, part: Range | None) -> None:
        self.chunks.append(self.shared.pool.submit(self._read, read, size, part))

    def _read(self, read: "_Open", size: int, part: Range | None) -> Finished:
        shared, began, received = self.shared, time.monotonic(), size
        assert self.start
        reading = replace(self.reading, time=self.start.time)
        try:
            if shared.executor.is_remote and shared.reader.is_portable and part:
                entry, received = shared.executor.run(partial(_read_chunk, read, reading, self.read_id), self._check)
                self._count(sum(file.rows for file in entry.files))
            else:
                entry, received = _read_chunk(read, reading, self.read_id, self._count_unless_cancelled)
        finally:
            shared.pacer.end_turn(received - size)
        if part is None:
            return Finished(entry)
        self._size = next_size(size, time.monotonic() - began, shared.pacer.chunk_size)
        return Finished(entry, stored_token(part, reading), part.share)

    def _count_unless_cancelled(self, rows: int) -> None:
        self._check()
        self._count(rows)

    def _count(self, rows: int) -> None:
        with self._lock:
            self.rows += rows

    def _check(self) -> None:
        if self._is_cancelled:
            raise TransientError(CANCELLED)


_Open = Callable[[], AbstractContextManager[OpenChunk]]


def _read_chunk(
    read: _Open, reading: Reading, read_id: str, on_rows: Callable[[int], None] = lambda _: None
) -> tuple[ChunkRead, int]:
    """Also gives how many bytes the source sent."""
    on_rows(0)
    with read() as chunk:
        # With no log, nothing shows that a row was already so when the read began.
        dated = reading if chunk.position else replace(reading, time=chunk.time)
        files = tuple(dated.read_chunk(lambda: chunk.rows, on_rows))
    columns = landed_schema(reading.version)
    entry = ChunkRead(columns=columns, read_id=read_id, files=files, position=chunk.position, time=chunk.time)
    return entry, chunk.received()


def _slices(keys: Iterable[pa.Array]) -> Iterator[pa.Array]:
    return (some[at : at + _KEYS_AT_ONCE] for some in keys for at in range(0, len(some), _KEYS_AT_ONCE))


def new_id() -> str:
    return uuid.uuid4().hex[:8]
