"""Writing the landing zone's Parquet files."""

import os
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.failpoints import Failpoint
from connectors.iceberg import parquet
from connectors.object_store.store import ObjectStore
from connectors.types.schema import Schema
from tasks.header_columns import ORIGINALS, lake_columns
from tasks.landing_zone.records import LandedFile

LOAD_FILE_BYTES = 128 << 20
_LOAD_FILE_GROUPS = 4 * parquet.GROUPS_PER_FILE
"""A footer is held whole, and grows with the row groups however well their rows compress."""


def write_changes(store: ObjectStore, prefix: str, rows: pa.Table) -> LandedFile:
    key = _new_key(prefix)
    with store.writing(key) as path:
        # Read once and soon deleted, so speed matters more than size.
        pq.write_table(rows, path, compression="lz4", use_dictionary=False, write_statistics=False)
        size = os.path.getsize(path)
    Failpoint.CHANGE_FILE_WRITTEN.reach()
    return LandedFile(key=key, rows=len(rows), size=size, originals=_originals(rows))


def write_load(store: ObjectStore, prefix: str, schema: Schema, batches: Iterable[pa.Table]) -> Iterator[LandedFile]:
    """Files with the field ids that new tables for this schema will have."""
    file_schema = parquet.file_schema(parquet.numbered(lake_columns(schema).items()))
    remaining = filter(len, batches)
    batch = next(remaining, None)
    while batch is not None:
        key, originals = _new_key(prefix), 0
        with store.writing(key) as path:
            with parquet.Writer(path, file_schema) as writer:
                while batch is not None and writer.suits(batch) and not _is_full(path, writer):
                    writer.write(batch)
                    originals += _originals(batch)
                    # It may be large, and must go before the next is read.
                    del batch
                    batch = next(remaining, None)
            size = os.path.getsize(path)
        Failpoint.LOAD_FILE_WRITTEN.reach()
        yield LandedFile(key=key, rows=writer.footer.num_rows, size=size, originals=originals)


def _is_full(path: str, writer: parquet.Writer) -> bool:
    return writer.groups >= _LOAD_FILE_GROUPS or (writer.groups > 0 and os.path.getsize(path) >= LOAD_FILE_BYTES)


def _new_key(prefix: str) -> str:
    return f"{prefix}{uuid.uuid4().hex}.parquet"


def _originals(rows: pa.Table) -> int:
    return len(rows) - int(rows[ORIGINALS].null_count) if ORIGINALS in rows.column_names else 0
