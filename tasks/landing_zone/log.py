"""One method's numbered records."""

import threading
from collections import OrderedDict

from connectors.errors import FatalError
from connectors.failpoints import Failpoint
from connectors.lake.store import Store
from tasks.landing_zone.documents import numbered_key, numbers_in, read_document
from tasks.landing_zone.records import Checkpoint, Record

CHECKPOINT_EVERY = 100
_CACHED_RECORDS = 64


class Log:
    def __init__(self, store: Store, folder: str) -> None:
        self.store = store
        self.data = f"{folder}/data"
        self.records = f"{folder}/records"
        self.checkpoints = f"{folder}/checkpoints"
        self.state = Checkpoint()
        self._cache: OrderedDict[int, Record] = OrderedDict()
        self._lock = threading.Lock()

    def refresh(self) -> Checkpoint:
        """Read what has been written since."""
        # A missing next record is the end only if no checkpoint has replaced it.
        while newer := numbers_in(self.store, self.checkpoints, self.state.number):
            key = numbered_key(self.checkpoints, newer[-1])
            self.state = read_document(self.store, key, Checkpoint) or self.state
        while record := self.find(self.state.number + 1):
            self.state.add(record)
        return self.state

    def find(self, number: int) -> Record | None:
        with self._lock:
            if record := self._cache.get(number):
                return record
        record = read_document(self.store, numbered_key(self.records, number), Record)
        if record is not None:
            with self._lock:
                self._cache[number] = record
                if len(self._cache) > _CACHED_RECORDS:
                    self._cache.popitem(last=False)
        return record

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
            self._checkpoint()

    def _checkpoint(self) -> None:
        self.store.replace(numbered_key(self.checkpoints, self.state.number), self.state.model_dump_json().encode())
        Failpoint.CHECKPOINT_WRITTEN.reach()
        older = numbers_in(self.store, self.checkpoints)[:-2]
        self.store.delete([numbered_key(self.checkpoints, number) for number in older])
