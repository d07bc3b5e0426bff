"""Carrying out a plan's operations: reading their files from the landing zone, and giving the rows to the writer."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg import parquet
from connectors.object_store.store import MissingObjectError, ObjectStore
from connectors.threads import thread_pool
from connectors.types.arrays import arrow_type
from tasks.header_columns import POSITION, lake_columns
from tasks.landing_zone.backlog import EntrySlice
from tasks.landing_zone.records import Changed, LandedFile, Loaded, Truncated
from tasks.privacy.keys import Keyring
from tasks.storage.apply.plan import Operation, is_irreplaceable
from tasks.storage.target.load_rows import LoadRows
from tasks.storage.target.writer import PairWriter

_FILES_AHEAD = 8
_BYTES_AHEAD = 8 << 20


def write_operation(operation: Operation, writer: PairWriter, landing: ObjectStore, keyring: Keyring) -> None:
    layout, first = operation.layout, operation.actions[0].entry
    writer.tables.protect(first.columns)
    if layout is None:
        return
    if operation.conversions:
        writer.convert(layout, operation.conversions)
    if isinstance(first, Changed):
        writer.change(layout, _read_changes(landing, operation.actions), is_irreplaceable=is_irreplaceable(first))
        return
    for entry in (action.entry for action in operation.actions):
        if isinstance(entry, Loaded):
            with tempfile.TemporaryDirectory(dir=writer.tables.scratch) as scratch:
                writer.load(layout, entry, LoadRows(landing, entry.columns, entry.files, Path(scratch), keyring))
        elif isinstance(entry, Truncated):
            writer.delete_all(layout, "D", entry.time)
        else:
            writer.evolve(layout)


def _read_changes(landing: ObjectStore, actions: Sequence[EntrySlice]) -> Iterator[pa.Table]:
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

    def read(file: LandedFile) -> bytes:
        if (content := store.read(file.key)) is None:
            raise MissingObjectError(store.url(file.key))
        return content

    ahead: deque[tuple[int, Future[bytes]]] = deque()
    with thread_pool("read-ahead", _FILES_AHEAD) as pool:
        for file in files:
            ahead.append((file.size, pool.submit(read, file)))
            while len(ahead) >= _FILES_AHEAD or sum(size for size, _ in ahead) > _BYTES_AHEAD:
                yield ahead.popleft()[1].result()
        while ahead:
            yield ahead.popleft()[1].result()
