"""Opening landed files with few requests."""

import io
from collections.abc import Sequence
from typing import BinaryIO

from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.threads import map_in_threads
from tasks.landing_zone.records import LandedFile

FILES_AT_ONCE = 8
"""A request to S3 is mostly waiting."""
_SMALL_BYTES = 1 << 20
_KEPT_BYTES = 16 << 20


class LandedFiles:
    """Files that are gone through in order, several times. Small ones are fetched ahead, and the first are kept."""

    def __init__(self, store: ObjectStore, files: Sequence[LandedFile]) -> None:
        self._store, self._files = store, files
        self._kept: dict[int, bytes | None] = {}
        self._ahead: dict[int, bytes | None] = {}
        self._room = _KEPT_BYTES

    def open(self, at: int) -> BinaryIO | str:
        file = self._files[at]
        if file.size > _SMALL_BYTES:
            return self._store.open(file.key)
        if at not in self._kept and at not in self._ahead:
            self._fetch_from(at)
        if (content := self._kept.get(at) or self._ahead.get(at)) is None:
            raise MissingObjectError(self._store.url(file.key))
        return io.BytesIO(content)

    def _fetch_from(self, first: int) -> None:
        following = enumerate(self._files[first : first + FILES_AT_ONCE], first)
        wanted = {at: file for at, file in following if file.size <= _SMALL_BYTES and at not in self._kept}
        keys = [file.key for file in wanted.values()]
        self._ahead = dict(zip(wanted, map_in_threads("read-ahead", len(keys), self._store.read, keys), strict=True))
        if (size := sum(file.size for file in wanted.values())) <= self._room:
            self._kept |= self._ahead
            self._room -= size


def open_landed(store: ObjectStore, file: LandedFile) -> BinaryIO | str:
    """A small one is fetched whole. Its size, its footer and each column would otherwise be a request each."""
    return store.open(file.key) if file.size > _SMALL_BYTES else io.BytesIO(read_landed(store, file))


def read_landed(store: ObjectStore, file: LandedFile) -> bytes:
    if (content := store.read(file.key)) is None:
        raise MissingObjectError(store.url(file.key))
    return content
