"""Starting each dataset's runs, and putting what they read on record, so that a restart reads only the rest."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from connectors.errors import Problem, is_transient
from connectors.logs import logger
from connectors.retry import failed
from connectors.sources.capabilities.chunks import ChunkSource, ReadStart
from connectors.sources.capabilities.value_ranges import RangedLog
from connectors.sources.contract import SchemaVersion
from connectors.sources.value_ranges import ValueRangeReader
from connectors.threads import thread_pool
from tasks.header_columns import KEY
from tasks.landing import transitions
from tasks.landing.chunks.resume_tokens import recalled_token
from tasks.landing.chunks.run import ChunkRun, Shared, new_id
from tasks.landing.cursors.reads import with_counter
from tasks.landing.files import Reading, write_changes
from tasks.landing.pacing import Pacer
from tasks.landing.partitions import to_read
from tasks.landing.privacy import has_clear_key, landed_schema, may_merge_keys
from tasks.landing.record_builder import RecordBuilder
from tasks.landing.tracked_dataset import TrackedDataset
from tasks.landing_zone.dataset_state import LoadRequest, ReadProgress
from tasks.landing_zone.records import START, Changed, ChunkRead, ReadEnded, ReloadRequest
from tasks.landing_zone.window import keys_with_unsent, steps_since
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport
from tasks.runtime.executors.executor import Executor

_RUNS_AT_ONCE = 32
"""Of small tables, and as many again of large ones. Each has a thread. One that waits for writers is not counted."""
_SMALL_ROWS = 100_000
_KEYS_IN_ONE_READ = 500_000
_TIMED_AFTER = 2.0
_MANY_READS, _GATHER_SECONDS = 16, 0.2


@dataclass
class _Running:
    run: ChunkRun
    dataset: TrackedDataset
    version: SchemaVersion
    """The very object that the dataset's state had. Any other means that its schema has moved."""
    first_share: float = 0.0
    reads_ranges: bool = False
    began: float = field(default_factory=time.monotonic)


@dataclass
class _KeyRead(_Running):
    since: int = 0
    requests: Mapping[str, ReloadRequest] = field(default_factory=dict)
    keys: pa.Array = None


class ChunkedReads:
    """A landing task's reads in chunks. Only the task's own thread calls it."""

    def __init__(
        self,
        reader: ChunkSource,
        ranged_log: RangedLog | None,
        task: Task,
        builder: RecordBuilder,
        pacer: Pacer,
        executor: Executor,
    ) -> None:
        workers = task.onboarding.settings.load_workers
        self._shared = Shared(reader, pacer, thread_pool("load", workers), executor, 2 * workers)
        self._ranged_log = ranged_log
        self._keyring = task.onboarding.keyring
        self._zone = task.onboarding.zone()
        self._scratch = task.cache("scratch")
        self._builder = builder
        self._loads: dict[str, _Running] = {}
        self._key_reads: dict[str, _KeyRead] = {}
        self._cleanup = thread_pool("load-cleanup", 1)
        self._seen: set[object] = set()
        self._looked_at = 0.0
        self._polled: set[object] = set()
        """The chunks that had ended when the catalog was last polled."""
        self._answered: set[str] = set()
        """The keys of the requests that the next record answers."""

    @property
    def is_reading(self) -> bool:
        return bool(self._loads or self._key_reads)

    @property
    def awaited_position(self) -> int:
        """How far the stream must come, for all the chunks that have been read to go on record."""
        ended = (chunk for each in self._running() for chunk in list(each.run.chunks) if chunk.done())
        return max((each.result().entry.position for each in ended if not each.exception()), default=0)

    @property
    def needs_a_poll(self) -> bool:
        return any(each.run.next and self._awaits_a_poll(each) for each in self._running())

    def note_poll(self) -> None:
        """The catalog is about to be polled."""
        self._polled = {chunk for each in self._running() for chunk in list(each.run.chunks) if chunk.done()}

    def is_loading(self, dataset: str) -> bool:
        return dataset in self._loads

    def has_news(self) -> bool:
        """Whether a chunk or a run has ended since `record` last looked."""
        # A turn writes a record and looks at every dataset, so it should serve more than one of many small reads.
        if len(self._loads) >= _MANY_READS and time.monotonic() < self._looked_at + _GATHER_SECONDS:
            return False
        return any(each.run.is_over or (each.run.next and each.run.next not in self._seen) for each in self._running())

    def start_loads(self, ready: Sequence[TrackedDataset]) -> None:
        active = [each.run for each in self._loads.values() if each.run.is_planning and not each.run.waiting_for]
        room = {kind: _RUNS_AT_ONCE - sum(_is_small(run.rows_left) == kind for run in active) for kind in (True, False)}
        for dataset in sorted(ready, key=_rows_left):
            if room[is_small := _is_small(_rows_left(dataset))] > 0:
                room[is_small] -= 1
                self._start_load(dataset)

    def start_key_read(self, dataset: TrackedDataset) -> None:
        failure = dataset.key_failure
        if dataset.name in self._key_reads or (failure and not failure.is_due):
            return
        taken, count = {}, 0
        for key, request in dataset.key_requests.items():
            if count < _KEYS_IN_ONE_READ:
                taken[key], count = request, count + len(request.keys)
        keys = pa.concat_arrays([pa.array(each.keys, pa.string()) for each in taken.values()]).unique()
        since = self._builder.next_number
        run = ChunkRun(self._shared, self._reading(dataset, since), new_id(), None, rows_left=0)
        version = dataset.state.schema_versions[-1]
        self._key_reads[dataset.name] = _KeyRead(run, dataset, version, since=since, requests=taken, keys=keys)
        run.read_keys([keys])

    def record(self, tracked: Mapping[str, TrackedDataset]) -> bool:
        """Add the chunks that the stream has passed to the next record, and end reads. True if it must be written."""
        has_added = False
        for name, load in list(self._loads.items()):
            read = load.dataset.state.read if tracked.get(name) is load.dataset else None
            if read and read.id == load.run.read_id and _is_current(load):
                has_added |= self._record_load(load)
            else:
                self._abandon(self._loads.pop(name))
        for name, keys in list(self._key_reads.items()):
            is_wanted = tracked.get(name) is keys.dataset and _is_current(keys) and not keys.dataset.state.is_held
            if is_wanted:
                has_added |= self._record_keys(keys)
            else:
                self._abandon(self._key_reads.pop(name))
        self._seen, self._looked_at = {each.run.next for each in self._running()}, time.monotonic()
        return has_added

    def recorded(self) -> None:
        """A record has been written, so the requests that it answers may go."""
        if self._answered:
            self._zone.store.delete(sorted(self._answered))
            self._answered.clear()

    def report(self, dataset: TrackedDataset) -> DatasetReport | None:
        """None unless it is being loaded, or a read of its keys has failed."""
        failure = dataset.load_failure or dataset.key_failure
        problem: Problem | None = failure.problem if failure else None
        load, read = self._loads.get(dataset.name), dataset.state.read
        if read is None or (load is None and failure):
            return DatasetReport(problem=problem) if dataset.key_failure else None
        return DatasetReport(
            problem=problem,
            loaded_rows=read.rows + (load.run.rows if load else 0),
            estimated_rows=dataset.schema_version.dataset.estimated_rows if dataset.schema_version else None,
            seconds_left=seconds_left(load.first_share, read.share, time.monotonic() - load.began) if load else None,
            waiting_for=load.run.waiting_for if load else None,
        )

    def close(self) -> None:
        for each in self._running():
            self._abandon(each)
        self._shared.reader.cancel()
        self._cleanup.shutdown()
        self._shared.pool.shutdown()
        self._shared.reader.close()

    def _running(self) -> list[_Running]:
        return [*self._loads.values(), *self._key_reads.values()]

    def _reading(self, dataset: TrackedDataset, since: int) -> Reading:
        assert dataset.schema_version
        log = self._builder.log
        prefix = log.file_prefix(dataset.name, (dataset.state.epoch, since))
        return Reading(dataset.schema_version, log.store, prefix, 0, self._keyring)

    def _start_load(self, dataset: TrackedDataset) -> None:
        read, token = dataset.state.read, None
        if read and read.resume_token:
            token = recalled_token(read.resume_token, self._reading(dataset, read.since))
        if read is None or not (token or read.has_all_ranges):
            self._builder.apply(dataset.name, transitions.begin_read, new_id(), self._builder.next_number)
        read = dataset.state.read
        assert read
        start = ReadStart(read.position, read.time, read.counter) if read.chunks else None
        reading = self._reading(dataset, read.since)
        wanted, parts = to_read(read.request, with_counter(dataset.selected, reading.version))
        shared = self._shared if read.has_all_ranges else self._shared_for(wanted)
        run = ChunkRun(shared, replace(reading, version=wanted), read.id, start, _rows_left(dataset))
        version = dataset.state.schema_versions[-1]
        self._loads[dataset.name] = _Running(run, dataset, version, read.share, not read.has_all_ranges)
        if read.has_all_ranges:
            head = self._builder.log.state.heads.get(dataset.name, START)[1]
            run.read_keys(self._last_keys(dataset.name, reading, read, head))
        else:
            run.read_ranges(parts, token)

    def _shared_for(self, version: SchemaVersion) -> Shared:
        """A table with no key has a reader of its own, which keeps a snapshot from chunk to chunk."""
        if version.wanted.key or (log := self._ranged_log) is None:
            return self._shared
        most_ahead = self._shared.most_ahead if log.shares_snapshots else 1
        return replace(self._shared, reader=ValueRangeReader(log), most_ahead=most_ahead)

    def _last_keys(self, dataset: str, reading: Reading, read: ReadProgress, head: int) -> Iterator[pa.Array]:
        """Those to read once all the ranges are on record. A run's own thread iterates them."""
        steps = steps_since(self._zone.log("cdc"), dataset, read.since, head)
        entries = [entry for each in steps for entry in each.step.entries]
        changed = [each for each in entries if isinstance(each, Changed)]
        if has_clear_key(reading.version.wanted):
            yield from keys_with_unsent(reading.store, changed, read.position)
        # After a change outside the log, two chunks may have the same row.
        elif read.later_request is None and reading.version.wanted.key:
            chunks = (each for each in entries if isinstance(each, ChunkRead) and each.read_id == read.id)
            files = [file for each in chunks for file in each.files]
            reading.prove_key(files, self._scratch, [each.file for each in changed])

    def _record_load(self, load: _Running) -> bool:
        dataset, run, has_added = load.dataset, load.run, False
        while self._may_take(load):
            if error := _error_of(run):
                dataset.fail_load(error)
                self._abandon(self._loads.pop(dataset.name))
                return has_added
            assert run.start
            finished, dataset.load_failure, has_added = run.take(), None, True
            self._builder.add(dataset.name, finished.entry)
            self._builder.apply(
                dataset.name, transitions.land_chunk, run.start, finished.entry, finished.resume_token, finished.share
            )
        if not run.is_over:
            return has_added
        self._abandon(self._loads.pop(dataset.name))
        if dataset.selected.method != "cdc":
            # `RangedLoads` ends it, once the chunks are on record.
            return True
        read = dataset.state.read
        assert read
        # Between two snapshots, an update can move a row to where no range will look. Its change then brings the row,
        # but for unsent values. So one more run reads those rows by key, once the changes are on record.
        # Where short tokens may have made two keys one, that run proves that they did not.
        wanted = load.version.wanted
        needs_run = (read.chunks > 1 and read.has_unsent and has_clear_key(wanted)) or may_merge_keys(wanted)
        if load.reads_ranges and needs_run and not read.request.keys_only:
            return True
        scope = read.request.model_dump(include={"parts", "regions", "keys_only"})
        dataset.end_read(self._ending(load, read.since, doubted=read.request.doubted != (), **scope))
        return True

    def _record_keys(self, read: _KeyRead) -> bool:
        dataset, run = read.dataset, read.run
        while self._may_take(read):
            if error := _error_of(run):
                self._fail_keys(self._key_reads.pop(dataset.name), error)
                return True
            self._builder.add(dataset.name, run.take().entry)
        if not run.is_over:
            return False
        del self._key_reads[dataset.name]
        dataset.key_failure = None
        file = write_changes(run.reading.store, run.reading.prefix, pa.table({KEY: read.keys}))
        stale_since = min((each.stale_since for each in read.requests.values() if each.stale_since), default=None)
        # A read of some partitions ends no staleness, so this one must not leave that to it.
        awaits_reload = (request := dataset.state.load_request) is not None and request.parts is None
        is_last = dataset.key_requests.keys() <= read.requests.keys() and not awaits_reload
        trusted = all(each.trusted for each in read.requests.values())
        ending = self._ending(read, read.since, keys=file, stale_since=stale_since, is_last=is_last, trusted=trusted)
        self._builder.add(dataset.name, ending)
        self._answer(read)
        return True

    def _fail_keys(self, read: _KeyRead, error: Exception) -> None:
        dataset = read.dataset
        self._abandon(read)
        failure = dataset.key_failure = failed(error, dataset.key_failure)
        logger.warning(failure.problem.cause, dataset=dataset.name, remedy=failure.problem.remedy)
        if not is_transient(error):
            # The keys may be from before a change of key.
            dataset.key_failure = None
            dataset.request_own_load(LoadRequest(reason="some of its rows could not be read by key"), None)
            self._answer(read)

    def _answer(self, read: _KeyRead) -> None:
        self._answered.update(read.requests)
        for key in read.requests:
            read.dataset.key_requests.pop(key, None)

    def _may_take(self, running: _Running) -> bool:
        """A chunk may have seen commits that the log then loses in a failover, until the stream has passed it."""
        chunk = running.run.next
        if chunk is None or chunk.exception():
            return chunk is not None
        return chunk.result().entry.position <= (self._builder.position or 0) and not self._awaits_a_poll(running)

    def _awaits_a_poll(self, running: _Running) -> bool:
        """Only the catalog shows a renamed label, and a chunk that had the new one must not be relabeled again."""
        return bool(running.version.dataset.labels) and running.run.next not in self._polled

    def _ending(self, running: _Running, since: int, **fields: object) -> ReadEnded:
        run = running.run
        assert run.start
        columns, record = landed_schema(running.version), self._builder.next_number
        given = {"columns": columns, "read_id": run.read_id, "since": since, "record": record}
        return ReadEnded.model_validate(given | {"position": run.start.position, "time": run.start.time} | fields)

    def _abandon(self, running: _Running) -> None:
        run = running.run
        run.cancel()
        self._cleanup.submit(run.discard)
        if (reader := run.shared.reader) is not self._shared.reader:
            reader.cancel()
            reader.close()
            # It may have been taking a snapshot.
            self._cleanup.submit(reader.close)


def seconds_left(first_share: float, share: float, seconds: float) -> float | None:
    """At the pace of a run that has come from one share to another in this time. None until that is known."""
    if share <= first_share or seconds < _TIMED_AFTER:
        return None
    return round(seconds * (1 - share) / (share - first_share))


def _is_current(running: _Running) -> bool:
    state = running.dataset.state
    return state.schema_version is running.version and not (state.gone or state.leaving)


def _error_of(run: ChunkRun) -> Exception | None:
    error = run.chunks[0].exception()
    assert isinstance(error, Exception | None)
    return error


def _rows_left(dataset: TrackedDataset) -> float:
    assert dataset.schema_version
    read = dataset.state.read
    return 1 + dataset.schema_version.dataset.estimated_rows * (1 - (read.share if read else 0))


def _is_small(rows: float) -> bool:
    return rows < _SMALL_ROWS
