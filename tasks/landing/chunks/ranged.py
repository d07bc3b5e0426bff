"""Whole reads of large datasets that have no log: which go by ranges of the key, and making one load of their chunks.

Each key is in exactly one range. So each row is as the source had it at some time during the read, and so is the lack
of each row that the read does not have. Storage gets them as one load, like that of a single snapshot.
"""

from collections.abc import Sequence
from dataclasses import replace

from connectors.sources.capabilities.chunks import KeyRangeReader
from connectors.sources.contract import SchemaVersion
from connectors.threads import start_thread
from connectors.types.schema import Column
from tasks.header_columns import lake_columns
from tasks.landing import transitions
from tasks.landing.altered_chunks import older_files
from tasks.landing.cursors.reads import plan_cursor_read, with_counter
from tasks.landing.files import Reading
from tasks.landing.loads import LoadAttempt
from tasks.landing.pacing import Pacer
from tasks.landing.privacy import landed_schema
from tasks.landing.record_builder import RecordBuilder, now
from tasks.landing.tracked_dataset import TrackedDataset
from tasks.landing_zone.dataset_state import ReadProgress
from tasks.landing_zone.log import apply_position_of_file
from tasks.landing_zone.records import START, ApplyPosition, ChunkRead, Loaded
from tasks.landing_zone.window import steps_since
from tasks.onboarding.onboarding import Task

_CHUNKS_IN_ONE_SNAPSHOT = 8
"""A table of up to this many is read in some seconds, so it is better off being all of one moment."""
_STALE_AFTER = 86_400 * 1_000_000
"""How long a read may have stood still, and yet go on."""


def read_in_ranges(reader: KeyRangeReader, pacer: Pacer, versions: Sequence[SchemaVersion]) -> set[str]:
    """The names of those of these tables whose whole reads go by ranges."""
    # Under another key, a row could be deleted from one range and inserted in another.
    fit = [each.dataset for each in versions if {*each.dataset.layout.key} <= {*each.wanted.key}]
    return {each.name for each in reader.larger_than(_CHUNKS_IN_ONE_SNAPSHOT * pacer.chunk_size, fit)}


class RangedLoads:
    """What a landing task with no log adds to its reads in chunks."""

    def __init__(self, reader: KeyRangeReader, task: Task, builder: RecordBuilder, pacer: Pacer) -> None:
        self._reader, self._task, self._builder, self._pacer = reader, task, builder, pacer
        self._is_large: dict[str, bool] = {}
        self._swept: dict[str, ApplyPosition] = {}

    def expire(self) -> None:
        """Ask the source for sizes again when they are next needed."""
        self._is_large.clear()

    def choose(self, due: Sequence[TrackedDataset]) -> list[TrackedDataset]:
        """Those that are read in ranges, or have been."""
        log = self._builder.log
        for each in (each for each in due if each.state.read and each.state.read.chunks):
            last = log.steps.record(log.state.heads[each.name][1])
            if last is None or now() - last.time > _STALE_AFTER:
                self._builder.apply(each.name, transitions.abandon_read)
                self._builder.note(each.name, "Its read begins again, since it had stood still for over a day.")
        for each in (each for each in due if not each.state.read):
            self._delete_abandoned(each.name)
        whole = {each.name: each.schema_version for each in due if not each.state.read and _is_whole(each)}
        if unknown := {name: each for name, each in whole.items() if each and name not in self._is_large}:
            large = read_in_ranges(self._reader, self._pacer, list(unknown.values()))
            self._is_large |= {name: each.dataset.name in large for name, each in unknown.items()}
        return [each for each in due if each.state.read or (each.name in whole and self._is_large[each.name])]

    def finish(self, dataset: TrackedDataset) -> None:
        """All its ranges are on record. What is left takes as long as reading their files, so it gets a thread."""
        read = dataset.state.read
        assert read and dataset.schema_version
        if self._builder.has_entries(dataset.name):
            # What DDL has just done to its chunks must be on record too.
            return
        counter = with_counter(dataset.selected, dataset.schema_version).counter
        head = self._builder.log.state.heads[dataset.name][1]
        start_thread("load", self._join, dataset.begin_load(), read, head, counter)

    def _delete_abandoned(self, dataset: str) -> None:
        """Chunks that no load will have. They may be most of a table, with values that a privacy rule now protects."""
        log = self._builder.log
        head = epoch, number = log.state.heads.get(dataset, START)
        if self._swept.get(dataset) == head:
            return
        while number and (step := log.link(number, dataset)) and step.held:
            epoch, number = step.epoch, step.previous
        if (epoch, number) != head:
            keys = (file.key for file in log.store.list(log.files_of(dataset)))
            log.store.delete([key for key in keys if (apply_position_of_file(key) or START) > (epoch, number)])
        self._swept[dataset] = head

    def _join(self, attempt: LoadAttempt, read: ReadProgress, head: int, counter: Column | None) -> None:
        onboarding, version = self._task.onboarding, attempt.schema_version
        with attempt.failing_on_error():
            log = onboarding.zone().log(self._task.method)
            steps = steps_since(log, attempt.dataset, read.since, head)
            entries = (entry for each in steps for entry in each.step.entries if isinstance(entry, ChunkRead))
            chunks = [each for each in entries if each.read_id == read.id]
            files = tuple(file for each in chunks for file in each.files)
            attempt.rows = sum(file.rows for file in files)
            assert attempt.rows == read.rows
            Reading(version, log.store, "", 0, onboarding.keyring).prove_key(files, self._task.cache("scratch"))
            ended, columns = max(read.time, read.last_time), landed_schema(version)
            loaded = Loaded(columns=columns, files=files, time=ended, began=read.time, position=None, since=read.since)
            loaded = loaded.model_copy(update={"older": older_files(chunks, columns)})
            if attempt.cursor_read:
                # The settings may have named another cursor since the read began.
                floor = read.counter[1] if read.counter and counter and read.counter[0] == counter.id else None
                cursor_read = replace(attempt.cursor_read, floor_at_start=floor)
                # A cursor that some chunks lack leaves no mark, so the next read is whole.
                cursor = cursor_read.lake_name, lake_columns(columns)[cursor_read.lake_name]
                is_in_all = all(cursor in lake_columns(each).items() for each in {each.columns for each in chunks})
                marked = loaded if is_in_all else loaded.model_copy(update={"files": ()})
                attempt.cursor_after = cursor_read.state_after(marked, log.store, now())
            attempt.outcome.set_result(loaded)


def _is_whole(dataset: TrackedDataset) -> bool:
    state = dataset.state
    assert dataset.schema_version and state.load_request
    is_routine = state.load_request.is_routine
    read = plan_cursor_read(dataset.selected, dataset.schema_version, state.cursor, now(), is_routine=is_routine)
    return read is None or read.floor is None
