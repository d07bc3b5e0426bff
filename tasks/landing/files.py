"""From a source's rows to the landing zone's Parquet files: they get their `hdr__` columns, and are written."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.failpoints import Failpoint
from connectors.iceberg import parquet
from connectors.object_store.store import ObjectStore
from connectors.types.arrays import arrow_type, whole
from connectors.types.batch import Changes, Rows
from connectors.types.schema import Schema
from tasks import header_columns as columns
from tasks.landing_zone.keys import encode_key, escaped
from tasks.landing_zone.originals import joined
from tasks.landing_zone.records import LandedFile

LOAD_FILE_BYTES = 128 << 20
_LOAD_FILE_GROUPS = 4 * parquet.GROUPS_PER_FILE
"""A footer is held whole, and grows with the row groups however well their rows compress."""
_TIMESTAMP = arrow_type("timestamptz")


def loaded_rows(schema: Schema, rows: Rows, time: int) -> pa.Table:
    """Rows as a first load stores them, so that their file can be copied into the tables."""
    count = len(rows.values)
    headers = {
        columns.OPERATION: pa.repeat(columns.LOADED, count),
        columns.SEQUENCE: pa.array(np.zeros(count, np.int64)),
        columns.FROM: pa.repeat(pa.scalar(time, _TIMESTAMP), count),
    }
    return _with_headers(schema, rows, headers)


def changed_rows(changes: Changes) -> pa.Table:
    headers = {
        columns.OPERATION: changes.operations,
        columns.FROM: pa.array(changes.times, _TIMESTAMP),
        columns.POSITION: pa.array(changes.positions, pa.int64()),
        columns.MOVED: pa.array(np.zeros(len(changes.positions), bool) if changes.moved is None else changes.moved),
    }
    names = changes.schema.names
    headers |= {f"{columns.UNSENT}{names.index(name)}": pa.array(rows) for name, rows in changes.unsent.items()}
    return _with_headers(changes.schema, changes.rows, headers)


def _with_headers(schema: Schema, rows: Rows, headers: Mapping[str, pa.Array]) -> pa.Table:
    names = columns.lake_names(schema)
    renamed = dict(zip(schema.names, names, strict=True))
    originals = {renamed[name]: text for name, text in rows.originals.items()}
    return pa.table(
        {
            **dict(zip(names, rows.values.columns, strict=True)),
            columns.KEY: encode_key(rows.identity) if schema.key else _row_hash(rows.identity),
            columns.ORIGINALS: joined(originals, len(rows.values)),
            **headers,
        }
    )


def _row_hash(parts: Sequence[pa.Array]) -> pa.Array:
    """The first 128 bits of the SHA-256 of a row's text, in hexadecimal."""
    import duckdb

    text = pc.binary_join_element_wise(*(escaped(part).fill_null("\\N") for part in parts), "|")
    with duckdb.connect(config={"threads": 1}) as connection:
        hashed = connection.from_arrow(pa.table({"text": text})).select("left(sha256(text), 32)")
        return whole(hashed.to_arrow_table().column(0))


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
    file_schema = parquet.file_schema(parquet.numbered(columns.lake_columns(schema).items()))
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
    return len(rows) - int(rows[columns.ORIGINALS].null_count) if columns.ORIGINALS in rows.column_names else 0
