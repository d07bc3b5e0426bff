"""Packs: landing files that hold the small changes of several datasets, so that a record costs one file, not one each.

A pack is a run of slices, and then an index of them. A slice stands for a file of one dataset. It is read by its offset
alone, and is deleted by overwriting it with zeros, which leaves the others where they are.
"""

import json
import struct
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import TTLCache

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.threads import map_in_threads
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import ApplyPosition, LandedFile

SLICE_BYTES = 64 << 10
"""Decoded. Larger changes are worth a file of their own."""
_PACK_BYTES = 256 << 10
_CACHED_BYTES = 64 << 20
"""Room for a pack of each step of the longest batch. Storage takes datasets in the order in which they are packed, so
the next dataset needs the same packs."""
_CACHED_SECONDS = 300
_PACKS_AT_ONCE = 8
_WRITING_SECONDS = 2.0
_SUFFIX = ".pack"
_HEADER, _FOOTER = struct.Struct("<II"), struct.Struct("<I4s")
_MAGIC = b"PACK"

_cache: TTLCache[str, bytes] = TTLCache(_CACHED_BYTES, _CACHED_SECONDS, getsizeof=len)
_cache_lock = threading.Lock()
_fetch_locks = [threading.Lock() for _ in range(64)]


class Slice(NamedTuple):
    """An entry of a pack's index."""

    dataset: str
    epoch: int
    record: int
    offset: int
    size: int

    @property
    def place(self) -> ApplyPosition:
        return self.epoch, self.record


class PackWriter:
    """The pack that is being filled. It must be flushed before a record names any of its slices."""

    def __init__(self, log: RecordLog) -> None:
        self._log = log
        self._key = ""
        self._content = bytearray()
        self._index: list[Slice] = []

    @property
    def is_empty(self) -> bool:
        return not self._index

    def add(self, dataset: str, place: ApplyPosition, rows: pa.Table, originals: int) -> LandedFile:
        content = _encoded(rows)
        if len(self._content) + len(content) > _PACK_BYTES:
            self.flush()
        if self.is_empty:
            self._key = f"{self._log.packs}/{place[1]}-{uuid.uuid4().hex}{_SUFFIX}"
        offset = len(self._content)
        self._index.append(Slice(dataset, *place, offset, len(content)))
        self._content += content
        return LandedFile(key=self._key, rows=len(rows), size=len(content), originals=originals, offset=offset)

    def flush(self) -> None:
        if self.is_empty:
            return
        index = zlib.compress(json.dumps(self._index).encode(), 1)
        self._log.store.replace(self._key, b"".join([self._content, index, _FOOTER.pack(len(index), _MAGIC)]))
        self._content, self._index = bytearray(), []
        Failpoint.CHANGE_FILE_WRITTEN.reach()


def read_slice(store: ObjectStore, file: LandedFile) -> pa.Table:
    """Its pack is fetched once for all the datasets and threads of this process."""
    assert file.offset is not None
    url = store.url(file.key)
    if (pack := _cached(url)) is None:
        with _fetch_locks[hash(url) % len(_fetch_locks)]:
            if (pack := _cached(url) or store.read(file.key)) is not None:
                with _cache_lock:
                    _cache[url] = pack
    if pack is None or (rows := decoded_slice(pack, file.offset, file.size)) is None:
        raise MissingObjectError(url)
    return rows


def is_fetched(store: ObjectStore, file: LandedFile) -> bool:
    return file.offset is not None and _cached(store.url(file.key)) is not None


def drop_fetched() -> None:
    """For when the packs in memory may have slices that have been erased since."""
    with _cache_lock:
        _cache.clear()


def decoded_slice(pack: bytes, offset: int, size: int) -> pa.Table | None:
    """None if it has been erased, wholly or in part."""
    content = memoryview(pack)[offset : offset + size]
    if len(content) < size:
        return None
    checksum, length = _HEADER.unpack_from(content)
    if not length or checksum != zlib.crc32(body := content[_HEADER.size :], length):
        return None
    return pa.ipc.open_stream(pa.decompress(body, length, "zstd")).read_all()


def slices_in(pack: bytes, url: str) -> list[Slice]:
    """Those that have anything left."""
    with suppress(struct.error, zlib.error):
        length, magic = _FOOTER.unpack(pack[-_FOOTER.size :])
        if magic == _MAGIC:
            index = map(Slice._make, json.loads(zlib.decompress(pack[-_FOOTER.size - length : -_FOOTER.size])))
            return [each for each in index if pack.count(0, each.offset, each.offset + each.size) < each.size]
    raise LakehouseError(f"{url} is damaged.", "Delete it. The datasets that still need it are then reloaded.")


def packed_changes(log: RecordLog, dataset: str, after: ApplyPosition) -> Iterator[pa.Table]:
    """All that the packs have of a dataset beyond a step, whether or not a record names it."""

    def own(key: str) -> list[pa.Table | None]:
        pack = log.store.read(key)
        slices = slices_in(pack, log.store.url(key)) if pack is not None else []
        wanted = (each for each in slices if each.dataset == dataset and each.place > after)
        return [decoded_slice(pack or b"", each.offset, each.size) for each in wanted]

    keys = [each.key for each in log.store.list(log.packs) if is_pack(each.key)]
    for at in range(0, len(keys), _PACKS_AT_ONCE):
        found = map_in_threads("read-ahead", _PACKS_AT_ONCE, own, keys[at : at + _PACKS_AT_ONCE])
        yield from (rows for some in found for rows in some if rows is not None)


def erase_packed(log: RecordLog, dataset: str, is_erased: Callable[[ApplyPosition], bool]) -> None:
    """Take a dataset's slices out of every pack, and delete any pack that a crash left unfinished."""

    def erase(key: str) -> None:
        slices = read_index(log.store, key)
        remove_slices(log.store, key, slices, [s for s in slices if s.dataset == dataset and is_erased(s.place)])

    files = list(log.store.list(log.packs))
    map_in_threads("erasure", _PACKS_AT_ONCE, erase, [each.key for each in files if is_pack(each.key)])
    if unfinished := [each for each in files if each.key.endswith(".tmp")]:
        # Landing may be writing one just now, for other datasets, and would fail if it went.
        time.sleep(_WRITING_SECONDS if time.time() < max(e.modified for e in unfinished) + _WRITING_SECONDS else 0)
        log.store.delete([each.key for each in unfinished])
    drop_fetched()


def read_index(store: ObjectStore, key: str) -> list[Slice]:
    """The slices that a pack has left. None if it is gone."""
    pack = store.read(key)
    return [] if pack is None else slices_in(pack, store.url(key))


def remove_slices(store: ObjectStore, key: str, slices: Sequence[Slice], needless: Sequence[Slice]) -> None:
    """`slices` are all that the pack has left."""
    if len(needless) == len(slices):
        store.delete([key])
    elif needless:
        store.blank(key, [(each.offset, each.size) for each in needless])


def is_pack(key: str) -> bool:
    return key.endswith(_SUFFIX)


def _cached(url: str) -> bytes | None:
    with _cache_lock:
        return _cache.get(url)


def _encoded(rows: pa.Table) -> bytes:
    # Arrow writes buffers as they are, with whatever lies under a NULL or past the end: perhaps a protected value.
    rows = rows.take(pa.array(np.arange(len(rows))))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    stream = sink.getvalue()
    body: bytes = pa.compress(stream, "zstd", asbytes=True)
    return _HEADER.pack(zlib.crc32(body, len(stream)), len(stream)) + body
