"""Reading a dataset for a verification, in chunks or in one snapshot, and saying how far that has come."""

import time
from collections.abc import Callable
from concurrent import futures
from contextlib import closing
from pathlib import Path

from connectors.logs import logger
from connectors.object_store.local import LocalStore
from connectors.sources.capabilities.chunks import ChunkSource
from connectors.sources.capabilities.read import Snapshot
from connectors.sources.contract import SchemaVersion
from connectors.threads import map_in_threads, thread_pool
from tasks.landing.chunks.reads import seconds_left
from tasks.landing.chunks.run import ChunkRun, Shared, new_id
from tasks.landing.files import Reading
from tasks.landing.pacing import Pacer
from tasks.landing.privacy import landed_schema
from tasks.onboarding.onboarding import Onboarding
from tasks.runtime.executors.executor import LocalExecutor
from tasks.storage.target.load_rows import LoadRows
from tasks.verify.kept_chunks import KeptChunks


class DeferredError(Exception):
    """The dataset must wait for its writers, and others need not."""


class Reader:
    """The reads of one try at one dataset."""

    def __init__(self, onboarding: Onboarding, pacer: Pacer, shown_name: str, patience: float) -> None:
        """`patience` is how many seconds it may wait at the source, before it lets other datasets go first."""
        self._workers, self._keyring = onboarding.settings.load_workers, onboarding.keyring
        self.pacer, self._name, self._defers_at = pacer, shown_name, time.monotonic() + patience
        self._reason: str | None = None
        self._progress: Callable[[], dict[str, object]] = dict
        self.stage = "reading"
        self.share: float | None = None
        """How much of the dataset has been read, if that is in chunks."""

    def show_progress(self) -> None:
        """Any thread may call it."""
        logger.info(f"Verifying {self._name}: {self.stage}.", **(self._progress() if self.stage == "reading" else {}))

    def waiting(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            logger.info(f"Waiting for {reason}.")
        if time.monotonic() > self._defers_at:
            raise DeferredError

    def read_chunks(self, reader: ChunkSource, kept: KeptChunks) -> None:
        """Those that `kept` lacks."""
        first_share, began = kept.state.share, time.monotonic()

        def progress() -> dict[str, object]:
            left = seconds_left(first_share, kept.state.share, time.monotonic() - began)
            return {"done": f"{kept.state.share:.0%}", "rows": kept.state.rows, "seconds_left": left}

        self._progress, self.share = progress, first_share
        with thread_pool("verify", self._workers) as pool:
            shared = Shared(reader, self.pacer, pool, LocalExecutor(), 2 * self._workers)
            run = ChunkRun(shared, kept.reading, new_id(), kept.state.start, rows_left=1)
            run.read_ranges(None, kept.token())
            try:
                self._keep_chunks(run, kept)
            except BaseException:
                run.cancel()
                reader.cancel()
                run.discard()
                raise

    def read_snapshot(self, snapshot: Snapshot, version: SchemaVersion, scratch: Path) -> tuple[LoadRows, int | None]:
        """Also gives the rows' position. The snapshot is closed as soon as they have been read."""
        counts: list[int] = []
        self._progress = lambda: {"rows": sum(counts), "estimated_rows": version.dataset.estimated_rows}
        with closing(snapshot), closing(snapshot.read(version)) as read:
            reading = Reading(version, LocalStore(scratch), "source-", read.time, self._keyring)
            paced = [self.pacer.paced(chunk, lambda: None) for chunk in read.chunks]
            chunks = map_in_threads(
                "verify", self._workers, lambda each: reading.read_chunk(each, counts.append), paced
            )
        files = [file for some in chunks for file in some]
        reading.prove_key(files, scratch)
        return LoadRows(reading.store, landed_schema(version), files, scratch, self._keyring), read.position

    def _keep_chunks(self, run: ChunkRun, kept: KeptChunks) -> None:
        while not run.is_over:
            if run.next:
                finished = run.take()
                assert run.start
                kept.add(run.start, finished)
                self.share = kept.state.share
            elif run.chunks:
                futures.wait([run.chunks[0]], timeout=1)
            else:
                if reason := run.waiting_for:
                    self.waiting(reason)
                time.sleep(0.005)
