import hashlib
import re
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import TTLCache

from connectors.errors import FatalError
from connectors.failpoints import Failpoint
from connectors.object_store.store import ObjectStore
from tasks.documents import numbered_key, numbers_in, read_document, write_document
from tasks.landing_zone.records import ApplyPosition, Checkpoint, Record
from tasks.landing_zone.step_cache import StepCache, StepLink
from tasks.selection.names import safe_name

CHECKPOINT_EVERY = 100
_CACHED_LINK_BYTES = 64 << 20
_CACHED_SECONDS = 600
"""What is cached serves only while a backlog is worked off."""


_writers: dict[str, "RecordLog"] = {}
"""The logs that this process is writing, by URL."""


class RecordLog:
    """One method's numbered records and checkpoints. `state` is their sum, as of the last `refresh` or `append`."""

    def __init__(self, store: ObjectStore, folder: str) -> None:
        self.store = store
        self.data = f"{folder}/data"
        self.packs = f"{self.data}/packs"
        self.records = f"{folder}/records"
        self.checkpoints = f"{folder}/checkpoints"
        self.state = Checkpoint()
        self.steps = StepCache(store, self.records)
        # Every dataset follows its own links through a backlog, and should not read each record again.
        self._links: TTLCache[int, array[int]] = TTLCache(
            _CACHED_LINK_BYTES, _CACHED_SECONDS, getsizeof=lambda each: each.itemsize * len(each) + 300
        )
        self._dataset_numbers: dict[str, int] = {}
        self._lock = threading.Lock()

    def files_of(self, dataset: str) -> str:
        """The folder of a dataset's files."""
        return f"{self.data}/{folder_name(dataset)}"

    def file_prefix(self, dataset: str, place: ApplyPosition) -> str:
        """How keys start for files that will be in the step at this place, or a later one, or none."""
        return f"{self.files_of(dataset)}/{place[0]}-{place[1]}-"

    @contextmanager
    def written_here(self) -> Iterator[None]:
        """Meanwhile, this process's readers of the log ask the store for nothing until we have appended."""
        _writers[url := self.store.url(self.records)] = self
        try:
            yield
        finally:
            _writers.pop(url, None)

    def refresh(self, news: set[str] | None = None) -> Checkpoint:
        """Read what has been written since. The datasets that it may be about are added to `news`."""
        news = set() if news is None else news
        writer = _writers.get(self.store.url(self.records)) if _writers else None
        if writer and writer is not self and writer.state.number == self.state.number:
            return self.state
        # A missing next record is the end only if no checkpoint has replaced it.
        while newer := numbers_in(self.store, self.checkpoints, self.state.number):
            key = numbered_key(self.checkpoints, newer[-1])
            news.update(self.state.states)
            self.state = read_document(self.store, key, Checkpoint) or self.state
            news.update(self.state.states, self.state.heads)
        while record := self.find(self.state.number + 1):
            self.state.add(record)
            news.update(record.states, record.reads, record.steps)
        return self.state

    def find(self, number: int) -> Record | None:
        return read_document(self.store, numbered_key(self.records, number), Record)

    def link(self, number: int, dataset: str) -> StepLink | None:
        """A dataset's step in a record. None if the record has been pruned."""
        with self._lock:
            links = self._links.get(number)
        if links is None:
            if (record := self.steps.record(number)) is None:
                return None
            with self._lock:
                numbers = self._dataset_numbers
                steps = record.steps.values()
                self._links[number] = links = array("q", (numbers.setdefault(n, len(numbers)) for n in record.steps))
                links.extend(value for step in steps for value in step.link)
        count = len(links) // 4
        at = count + 3 * links.index(self._dataset_numbers[dataset], 0, count)
        return StepLink(*links[at : at + 3])

    def append(self, record: Record) -> None:
        key, content = numbered_key(self.records, record.number), record.model_dump_json().encode()
        # The client may have retried a write that had landed.
        is_ours = self.store.create(key, content) or self.store.read(key) == content
        # A number that was pruned can be written again, by a writer that has been overtaken.
        if not is_ours or numbers_in(self.store, self.checkpoints, record.number - 1):
            raise FatalError(
                f"Another landing task has written {self.store.url(key)}.",
                "Only one lakehouse may run each task. This one has stopped, and nothing is lost.",
            )
        Failpoint.RECORD_WRITTEN.reach()
        self.state.add(record)
        if record.number % CHECKPOINT_EVERY == 0:
            write_document(self.store, numbered_key(self.checkpoints, self.state.number), self.state)
            Failpoint.CHECKPOINT_WRITTEN.reach()
            older = numbers_in(self.store, self.checkpoints)[:-2]
            self.store.delete([numbered_key(self.checkpoints, number) for number in older])


def folder_name(dataset: str) -> str:
    """A dataset's name as one safe part of a path."""
    return f"{safe_name(dataset)[:60]}-{hashlib.sha256(dataset.encode()).hexdigest()[:12]}"


def apply_position_of_file(key: str) -> ApplyPosition | None:
    """The place that `RecordLog.file_prefix` was given."""
    match = re.search(r"/(\d+)-(\d+)-[^/]+$", key)
    return (int(match[1]), int(match[2])) if match else None
