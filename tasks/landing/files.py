"""From a source's rows to the landing zone's Parquet files: they get their `hdr__` columns, and are written."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from connectors.errors import LakehouseError
from connectors.failpoints import Failpoint
from connectors.iceberg import parquet
from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest
from connectors.object_store.store import ObjectStore
from connectors.sources.capabilities.read import Chunk, opened
from connectors.sources.contract import SchemaVersion
from connectors.types.arrays import Vector, arrow_type, whole
from connectors.types.batch import Changes, Rows
from connectors.types.schema import Schema
from tasks import header_columns as columns
from tasks.landing.privacy import landed_schema, may_merge_keys, protect_load
from tasks.landing_zone.header_values import encode_key, escaped, joined
from tasks.landing_zone.packs import read_slice
from tasks.landing_zone.records import LandedFile
from tasks.privacy.keys import Keyring

if TYPE_CHECKING:
    import duckdb

LOAD_FILE_BYTES = 128 << 20
_LOAD_FILE_GROUPS = 4 * parquet.GROUPS_PER_FILE
"""A footer is held whole, and grows with the row groups however well their rows compress."""
_TIMESTAMP = arrow_type("timestamptz")


@dataclass(frozen=True)
class Reading:
    """The reading of one dataset into files. It can be pickled, so that another process may read a chunk."""

    version: SchemaVersion
    store: ObjectStore
    prefix: str
    time: int
    keyring: Keyring

    def read_chunk(self, chunk: Chunk, on_rows: Callable[[int], None] = lambda _: None) -> list[LandedFile]:
        """`on_rows` is told of each batch's length. It may raise to stop the read."""
        with opened(chunk) as rows:
            return list(write_load(self.store, self.prefix, landed_schema(self.version), self._batches(rows, on_rows)))

    def prove_key(self, files: Sequence[LandedFile], scratch: Path, changes: Sequence[LandedFile] = ()) -> None:
        """Raise if two rows have the same key. A key that the source enforces needs no proof.

        The keys in `changes` are passed over, since two chunks may both have seen a row that changed between them.
        """
        wanted, layout = self.version.wanted, self.version.dataset.layout
        is_enforced = self.version.dataset.key_enforced and layout.key and set(layout.key) <= set(wanted.key)
        if not wanted.key or (is_enforced and not may_merge_keys(wanted)):
            return
        seed = os.urandom(16)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            entries = (
                np.column_stack([digest([keys], seed), np.full(len(keys), is_read, np.uint64)])
                for is_read, some in enumerate((changes, files))
                for keys in self._keys(some)
            )
            repeated = sum(map(_count_repeats, runs.merged(runs.spill(Path(folder), entries))))
        if repeated:
            raise self._bad_key(f"is not unique: {repeated:,} rows repeat another's", "HAVING count(*) > 1")

    def _batches(self, read: Iterator[Rows], on_rows: Callable[[int], None]) -> Iterator[pa.Table]:
        wanted = self.version.wanted

        def loaded(rows: Rows) -> pa.Table:
            batch = loaded_rows(wanted, protect_load(rows, self.version, self.keyring), self.time)
            if batch[columns.KEY].null_count:
                raise self._bad_key("is NULL in some rows", "and look for NULL")
            on_rows(len(batch))
            return batch

        # Unlike a loop, this keeps no batch while the next is read.
        yield from map(loaded, read)

    def _keys(self, files: Sequence[LandedFile]) -> Iterator[pa.Array]:
        for file in files:
            if file.offset is not None:
                yield whole(read_slice(self.store, file)[columns.KEY])
                continue
            with parquet.open_file(self.store.open(file.key)) as stored:
                for batch in stored.iter_batches(columns=[columns.KEY]):
                    yield batch[columns.KEY]

    def _bad_key(self, fault: str, search: str) -> LakehouseError:
        key = ", ".join(self.version.wanted.key)
        return LakehouseError(
            f"The key ({key}) of {self.version.dataset.name} {fault}. Its tables are left as they were.",
            f"Name another key (key: [] is none), or mend the rows: to find them, GROUP BY {key} {search}.",
        )


def _count_repeats(ordered: Vector) -> int:
    """Equal keys keep their order, so one that had a change begins with that."""
    follows = runs.repeats(ordered)
    firsts = np.maximum.accumulate(np.where(follows, 0, np.arange(len(ordered))))
    return int(np.count_nonzero(follows & (ordered[firsts, 2] == 1)))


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
    for (name, formula), rows in changes.uncomputed.items():
        headers[f"{columns.UNCOMPUTED}{names.index(name)}:{formula}"] = pa.array(rows)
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
    text = pc.binary_join_element_wise(*(escaped(part).fill_null("\\N") for part in parts), "|")
    with _hashing_database().cursor() as connection:
        hashed = connection.from_arrow(pa.table({"text": text})).select("left(sha256(text), 32)")
        return whole(hashed.to_arrow_table().column(0))


@cache
def _hashing_database() -> "duckdb.DuckDBPyConnection":
    """Opening one costs far more than hashing a small batch of changes does."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def write_changes(store: ObjectStore, prefix: str, rows: pa.Table) -> LandedFile:
    key = _new_key(prefix)
    with store.writing(key) as path:
        # Read once and soon deleted, so speed matters more than size.
        pq.write_table(rows, path, compression="lz4", use_dictionary=False, write_statistics=False)
        size = os.path.getsize(path)
    Failpoint.CHANGE_FILE_WRITTEN.reach()
    return LandedFile(key=key, rows=len(rows), size=size, originals=count_originals(rows))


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
                    originals += count_originals(batch)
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


def count_originals(rows: pa.Table) -> int:
    return len(rows) - int(rows[columns.ORIGINALS].null_count) if columns.ORIGINALS in rows.column_names else 0
