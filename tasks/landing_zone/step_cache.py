"""The steps of recent records, kept small, so that each of a thousand datasets need not read the same records again."""

import marshal
import threading
from functools import lru_cache
from typing import Any, NamedTuple

from cachetools import TTLCache
from pydantic import Field

from connectors.object_store.store import ObjectStore
from connectors.types.schema import Schema
from tasks.documents import Document, numbered_key, parse_document, parsing
from tasks.landing_zone.records import Step

_CACHED_BYTES = 128 << 20
"""Room for the longest batch of each of a thousand datasets."""
_CACHED_SECONDS = 600
"""Longer than a round of commits."""
_STEP_BYTES, _RECORD_BYTES = 330, 16 << 10
"""About what Python takes for a step, beside its content. A record counts for more, so that few are kept in vain."""
_PLAIN = 2
"""The last version of marshal's format that gives equal values equal bytes."""


class StepLink(NamedTuple):
    """A step without its entries: enough to follow a dataset's chain of steps backwards."""

    epoch: int
    previous: int
    held: int


class _UnparsedRecord(Document, frozen=True):
    time: int
    read_to: int | None
    lineage: str | None
    steps: dict[str, dict[str, Any]] = Field(default_factory=dict)


class _CachedStep(NamedTuple):
    """Parsed, a step takes ten times the memory. Steps share their schemas, which are most of a record."""

    link: StepLink
    content: bytes
    schemas: tuple[Schema, ...]


class CachedRecord(NamedTuple):
    url: str
    time: int
    read_to: int | None
    lineage: str | None
    steps: dict[str, _CachedStep]
    size: int


class StepCache:
    def __init__(self, store: ObjectStore, folder: str) -> None:
        self._store, self._folder = store, folder
        self._records: TTLCache[int, CachedRecord] = TTLCache(
            _CACHED_BYTES, _CACHED_SECONDS, getsizeof=lambda each: min(each.size, _CACHED_BYTES)
        )
        self._lock = threading.Lock()
        self._fetch_locks = [threading.Lock() for _ in range(16)]

    def step(self, number: int, dataset: str) -> tuple[Step, int | None, str | None] | None:
        """With its record's `read_to` and `lineage`. None if that has been pruned."""
        if (record := self.record(number)) is None:
            return None
        _, content, schemas = record.steps[dataset]
        fields = marshal.loads(content)
        for entry, schema in zip(fields["entries"], schemas, strict=True):
            entry["columns"] = schema
        with parsing(record.url):
            return Step.model_validate(fields), record.read_to, record.lineage

    def record(self, number: int) -> CachedRecord | None:
        with self._fetch_locks[number % len(self._fetch_locks)]:
            with self._lock:
                record = self._records.get(number)
            if record is None and (record := self._fetch(number)):
                with self._lock:
                    self._records[number] = record
            return record

    def _fetch(self, number: int) -> CachedRecord | None:
        key = numbered_key(self._folder, number)
        if (content := self._store.read(key)) is None:
            return None
        record = parse_document(content, _UnparsedRecord, url := self._store.url(key))
        with parsing(url):
            steps = {name: _compacted(fields) for name, fields in record.steps.items()}
        size = sum((_STEP_BYTES + len(each.content) for each in steps.values()), _RECORD_BYTES)
        return CachedRecord(url, record.time, record.read_to, record.lineage, steps, size)


def _compacted(step: dict[str, Any]) -> _CachedStep:
    schemas = tuple(_schema(marshal.dumps(entry.pop("columns"), _PLAIN)) for entry in step["entries"])
    return _CachedStep(StepLink(step["epoch"], step["previous"], step["held"]), marshal.dumps(step), schemas)


@lru_cache(8192)
def _schema(content: bytes) -> Schema:
    return Schema.model_validate(marshal.loads(content))
