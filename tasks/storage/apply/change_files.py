"""Reading files of changes from the landing zone."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import ObjectStore
from connectors.threads import thread_pool
from connectors.types.arrays import arrow_type
from tasks.header_columns import POSITION, lake_columns
from tasks.landing_zone.backlog import EntrySlice
from tasks.landing_zone.landed_files import read_landed
from tasks.landing_zone.records import Changed, LandedFile

_FILES_AHEAD = 8
_BYTES_AHEAD = 8 << 20


def read_changes(landing: ObjectStore, actions: Sequence[EntrySlice]) -> Iterator[pa.Table]:
    types = {name: arrow_type(type_) for name, type_ in lake_columns(actions[0].entry.columns).items()}
    files = (action.entry.file for action in actions if isinstance(action.entry, Changed))
    for action, content in zip(actions, _read_ahead(landing, files), strict=True):
        rows = parquet.open_file(pa.BufferReader(content)).read(use_threads=False)
        if action.start is not None:
            rows = rows.filter(pc.greater_equal(rows[POSITION], action.start))
        if action.stop is not None:
            rows = rows.filter(pc.less(rows[POSITION], action.stop))
        yield rows.cast(pa.schema((field.name, types.get(field.name, field.type)) for field in rows.schema))


def _read_ahead(store: ObjectStore, files: Iterable[LandedFile]) -> Iterator[bytes]:
    """Each file's content, in order. Several are fetched at once, since a request to S3 is mostly waiting."""
    ahead: deque[tuple[int, Future[bytes]]] = deque()
    with thread_pool("read-ahead", _FILES_AHEAD) as pool:
        for file in files:
            ahead.append((file.size, pool.submit(read_landed, store, file)))
            while len(ahead) >= _FILES_AHEAD or sum(size for size, _ in ahead) > _BYTES_AHEAD:
                yield ahead.popleft()[1].result()
        while ahead:
            yield ahead.popleft()[1].result()
