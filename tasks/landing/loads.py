"""Loads in one snapshot, for the datasets that cannot be read in chunks. Such a load cannot resume."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from connectors.errors import TransientError
from connectors.sources.capabilities.read import CANCELLED, Chunk, Snapshot, Waiting
from connectors.sources.contract import SchemaVersion
from connectors.threads import start_thread, thread_pool
from tasks.landing.cursors.reads import CursorRead
from tasks.landing.files import Reading
from tasks.landing.pacing import Pacer
from tasks.landing.privacy import landed_schema
from tasks.landing.record_builder import now
from tasks.landing_zone.cursor_state import CursorState
from tasks.landing_zone.dataset_state import LoadRequest
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import LandedFile, Loaded
from tasks.onboarding.onboarding import Task
from tasks.runtime.executors.executor import Executor

SNAPSHOT_SECONDS = 30.0
"""A snapshot keeps the source from vacuuming, so no dataset begins in one that is older."""


@dataclass
class LoadAttempt:
    """One try at one dataset's load."""

    dataset: str
    epoch: int
    schema_version: SchemaVersion
    request: LoadRequest
    since: int
    """The first record that can hold changes from after its snapshot."""
    cursor_read: CursorRead | None = None
    cursor_after: CursorState | None = None
    """Known once it has succeeded."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    outcome: Future[Loaded] = field(default_factory=Future)
    rows: int = 0
    waiting_for: str | None = None
    cancelled: bool = False
    later_requests: list[tuple[LoadRequest, int | None]] = field(default_factory=list)
    """Those made since it began, each with the position of its cause if that is known."""

    def unanswered_by(self, loaded: Loaded) -> LoadRequest | None:
        """What must still be read. Only a whole load from after a request's cause answers that request."""
        unanswered = None
        for request, cause_at in self.later_requests:
            if cause_at is None or loaded.position is None or cause_at >= loaded.position or loaded.partial:
                unanswered = request.including(unanswered)
        return unanswered

    @contextmanager
    def failing_on_error(self) -> Iterator[None]:
        """An error in the block becomes the outcome, unless there is one already."""
        try:
            yield
        except Exception as error:
            with suppress(InvalidStateError):
                self.outcome.set_exception(error)


class _PostponedError(Exception):
    """A read cannot begin yet, so the others go first."""


class LoadRun:
    """A thread that reads some datasets, each from one snapshot, and sets each attempt's outcome."""

    def __init__(
        self,
        attempts: Sequence[LoadAttempt],
        take_snapshot: Callable[[Waiting], Snapshot],
        task: Task,
        log: RecordLog,
        executor: Executor,
        pacer: Pacer,
    ) -> None:
        self._pacer = pacer
        self._keyring = task.onboarding.keyring
        self._executor = executor
        self._attempts = attempts
        self._beginning = attempts
        """Those that a wait for the source holds up now."""
        self._may_wait = True
        self._take_snapshot = take_snapshot
        self._log = log
        self._workers = task.onboarding.settings.load_workers
        self._scratch = task.cache("scratch")
        self._snapshot: Snapshot | None = None
        self._lock = threading.Lock()
        self._free_workers = threading.Semaphore(self._workers)
        self._thread = start_thread("load", self._run)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def cancel(self) -> None:
        for attempt in self._attempts:
            attempt.cancelled = True
        if self._snapshot is not None:
            self._snapshot.cancel()
        self._thread.join()

    def _run(self) -> None:
        # Small tables first, so that they don't wait for a large one.
        waiting = sorted(self._attempts, key=lambda each: each.schema_version.dataset.estimated_rows)
        while waiting:
            waiting = self._read_some(waiting)
        for attempt in self._attempts:
            if attempt.outcome.exception():
                self._discard_files(attempt)

    def _read_some(self, attempts: list[LoadAttempt]) -> list[LoadAttempt]:
        """From one snapshot. Gives those that had not begun by the time it was old."""
        self._beginning, self._may_wait = attempts, True
        try:
            self._snapshot = snapshot = self._take_snapshot(self._wait)
        except Exception as error:
            for attempt in attempts:
                attempt.outcome.set_exception(error)
            return []
        old_at, waiting, postponed = time.monotonic() + SNAPSHOT_SECONDS, deque(attempts), []
        with closing(snapshot), thread_pool("load", self._workers) as pool:
            for attempt in attempts:
                attempt.waiting_for = None
            self._may_wait = False
            while waiting:
                if not self._begin(attempt := waiting.popleft(), snapshot, pool):
                    postponed.append(attempt)
                elif time.monotonic() >= old_at:
                    return [*waiting, *postponed]
            self._may_wait = True
            for attempt in postponed:
                self._begin(attempt, snapshot, pool)
        return []

    def _begin(self, attempt: LoadAttempt, snapshot: Snapshot, pool: ThreadPoolExecutor) -> bool:
        """False if it is postponed."""
        self._beginning = [attempt]
        with attempt.failing_on_error():
            try:
                self._submit(attempt, snapshot, pool)
            except _PostponedError:
                return False
        return True

    def _discard_files(self, attempt: LoadAttempt) -> None:
        """A load that keeps failing must not fill the store. What this misses is pruned later."""
        store = self._log.store
        with suppress(Exception):
            files = store.list(self._log.files_of(attempt.dataset))
            store.delete([file.key for file in files if f"-{attempt.id}-" in file.key])

    def _wait(self, reason: str) -> None:
        for attempt in self._beginning:
            attempt.waiting_for = reason
        if all(attempt.cancelled for attempt in self._beginning):
            raise TransientError(CANCELLED)
        if not self._may_wait:
            raise _PostponedError

    def _submit(self, attempt: LoadAttempt, snapshot: Snapshot, pool: ThreadPoolExecutor) -> None:
        def count(rows: int) -> None:
            if attempt.cancelled or attempt.outcome.done():
                raise TransientError(CANCELLED)
            with self._lock:
                attempt.rows += rows

        def read_chunk(index: int, chunk: Chunk) -> None:
            with attempt.failing_on_error():
                count(0)
                if self._executor.is_remote and read.is_portable and not self._pacer.rate:
                    files[index] = self._executor.run(partial(reading.read_chunk, chunk), lambda: count(0))
                    count(sum(file.rows for file in files[index]))
                else:
                    files[index] = reading.read_chunk(self._pacer.paced(chunk, partial(count, 0)), count)
            with self._lock:
                ended.append(index)
                is_last = len(ended) == len(read.chunks)
            try:
                if is_last:
                    with attempt.failing_on_error():
                        finish()
            finally:
                self._free_workers.release()

        def finish() -> None:
            read.close()
            count(0)
            in_order = tuple(file for at in sorted(files) for file in files[at])
            reading.prove_key(in_order, self._scratch)
            by_cursor = attempt.schema_version.floor is not None
            loaded = Loaded(
                columns=landed_schema(attempt.schema_version),
                files=in_order,
                time=read.time,
                position=read.position,
                since=attempt.since,
                partial=attempt.request.parts is not None or by_cursor,
                by_cursor=by_cursor,
            )
            if attempt.cursor_read:
                attempt.cursor_after = attempt.cursor_read.state_after(loaded, self._log.store, now())
            attempt.outcome.set_result(loaded)

        # A read may hold connections and locks, so it begins only when a worker is free for it.
        with self._free_workers:
            count(0)
            read = snapshot.read(attempt.schema_version, attempt.request.parts)
        attempt.waiting_for = None
        prefix = f"{self._log.file_prefix(attempt.dataset, (attempt.epoch, attempt.since))}{attempt.id}-"
        reading = Reading(attempt.schema_version, self._log.store, prefix, read.time, self._keyring)
        files: dict[int, list[LandedFile]] = {}
        ended: list[int] = []
        for index, chunk in enumerate(read.chunks):
            self._free_workers.acquire()
            pool.submit(read_chunk, index, chunk)
