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
from tasks.landing_zone.packs import is_fetched, read_slice
from tasks.landing_zone.records import Changed, LandedFile

_FILES_AHEAD = 8
_BYTES_AHEAD = 8 << 20


def read_changes(landing: ObjectStore, actions: Sequence[EntrySlice]) -> Iterator[pa.Table]:
    types = {name: arrow_type(type_) for name, type_ in lake_columns(actions[0].entry.columns).items()}
    files = (action.entry.file for action in actions if isinstance(action.entry, Changed))
    landed = wanted = pa.schema([])
    for action, content in zip(actions, _read_ahead(landing, files), strict=True):
        rows = _decoded(content) if isinstance(content, bytes) else content
        if action.start is not None:
            rows = rows.filter(pc.greater_equal(rows[POSITION], action.start))
        if action.stop is not None:
            rows = rows.filter(pc.less(rows[POSITION], action.stop))
        if rows.schema != landed:
            landed, wanted = (
                rows.schema,
                pa.schema((each.name, types.get(each.name, each.type)) for each in rows.schema),
            )
        yield rows if landed.equals(wanted, check_metadata=True) else rows.cast(wanted)


def _decoded(content: bytes) -> pa.Table:
    return parquet.open_file(pa.BufferReader(content)).read(use_threads=False)


def _read_ahead(store: ObjectStore, files: Iterable[LandedFile]) -> Iterator[bytes | pa.Table]:
    """Each file's content, or slice's rows. Several are fetched at once, since a request to S3 is mostly waiting."""
    ahead: deque[tuple[int, Future[bytes | pa.Table]]] = deque()
    with thread_pool("read-ahead", _FILES_AHEAD) as pool:
        for file in files:
            if not ahead and is_fetched(store, file):
                yield read_slice(store, file)
                continue
            ahead.append((file.size, pool.submit(read_landed if file.offset is None else read_slice, store, file)))
            while len(ahead) >= _FILES_AHEAD or sum(size for size, _ in ahead) > _BYTES_AHEAD:
                yield ahead.popleft()[1].result()
        while ahead:
            yield ahead.popleft()[1].result()
