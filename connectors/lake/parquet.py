"""Parquet files whose columns carry Iceberg field ids."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.arrays import arrow_type
from connectors.schema import element_of

BATCH_BYTES = 24 << 20
"""How much is held in memory at once: the size of a row group, and of a batch that is read."""
GROUPS_PER_FILE = 16
"""A file with so many is full, however small it is on disk."""
_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Field:
    id: int
    name: str
    type: str
    element_id: int | None = None
    doc: str | None = None


def numbered(columns: Iterable[tuple[str, str]], after: int = 0) -> list[Field]:
    """Fields for (name, type) pairs, with ids as a catalog gives them: columns, then list elements."""
    pairs = list(columns)
    fields, last = [], after + len(pairs)
    for offset, (name, type_) in enumerate(pairs, 1):
        is_list = element_of(type_) is not None
        last += is_list
        fields.append(Field(after + offset, name, type_, last if is_list else None))
    return fields


def file_schema(fields: Sequence[Field]) -> pa.Schema:
    return pa.schema(_file_field(field.id, field.name, field.type, field.element_id) for field in fields)


def _file_field(id_: int | None, name: str, type_: str, element_id: int | None = None) -> pa.Field:
    if element := element_of(type_):
        arrow = pa.list_(_file_field(element_id, "element", element))
    else:
        arrow = pa.uuid() if type_ == "uuid" else arrow_type(type_)
    return pa.field(name, arrow, metadata={_FIELD_ID: str(id_)})


def _has_agreed_order(type_: pa.DataType) -> bool:
    """Whether a least and a greatest value are safe to record.

    Parquet's leave out NaN, and order UUIDs as bytes. Iceberg's Java library puts NaN last and gives
    UUIDs a sign, so it would skip row groups that have matching rows.
    """
    return not pa.types.is_floating(type_) and type_ != pa.uuid()


class Writer:
    """Each table that is written becomes one row group."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        self._schema = schema
        self._writer = pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            compression_level=1,
            # A column of distinct values gives up its dictionary early.
            dictionary_pagesize_limit=64 << 10,
            store_decimal_as_integer=True,
            store_schema=False,
            # Spark cannot read booleans from version 2 pages, which are Arrow's default.
            data_page_version="1.0",
            write_statistics=[field.name for field in schema if _has_agreed_order(field.type)],
        )

    def write(self, rows: pa.Table) -> None:
        columns = [rows[field.name].cast(field.type) for field in self._schema]
        self._writer.write_table(pa.table(columns, schema=self._schema), row_group_size=max(len(rows), 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    @property
    def footer(self) -> pq.FileMetaData:
        return self._writer.writer.metadata


def open_file(source: Any, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(source, arrow_extensions_enabled=False, pre_buffer=False, **options)


def has_fields(file: pq.ParquetFile, fields: Sequence[Field]) -> bool:
    """Whether every column of the file is one of these fields, with the same id and type."""
    expected = {(field.id, field.name, arrow_type(field.type), field.element_id) for field in fields}
    return all(
        (_id(field), field.name, field.type, _id(field.type.value_field) if _is_list(field) else None) in expected
        for field in file.schema_arrow
    )


def _is_list(field: pa.Field) -> bool:
    return bool(pa.types.is_list(field.type))


def _id(field: pa.Field) -> int:
    return int((field.metadata or {}).get(_FIELD_ID, -1))


def places_by_id(file: pq.ParquetFile) -> dict[int, int]:
    """Where each field's column is in a row group. A list has one too, since its elements are primitives."""
    return {_id(field): at for at, field in enumerate(file.schema_arrow)}


def read_group(file: pq.ParquetFile, group: int, fields: Sequence[Field]) -> Iterator[pa.Table]:
    """A row group's rows, in bounded batches. Fields are found by id, and are NULL if absent."""
    names = {_id(field): field.name for field in file.schema_arrow}
    present = [names[field.id] for field in fields if field.id in names]
    size = file.metadata.row_group(group)
    rows = max(1, size.num_rows * 2 * BATCH_BYTES // max(size.total_byte_size, 2 * BATCH_BYTES))
    for batch in file.iter_batches(rows, [group], present, use_threads=False):
        yield pa.table(
            [
                batch[names[field.id]].cast(arrow_type(field.type))
                if field.id in names
                else pa.nulls(batch.num_rows, arrow_type(field.type))
                for field in fields
            ],
            names=[field.name for field in fields],
        )


def gathered(batches: Iterable[pa.Table], size: int = BATCH_BYTES) -> Iterator[pa.Table]:
    """Join small batches until they reach about `size` bytes. Columns that some lack are NULL."""
    held: list[pa.Table] = []
    held_bytes = 0
    for batch in filter(len, batches):
        batch_bytes = batch.nbytes
        if held and held_bytes + batch_bytes > size:
            yield pa.concat_tables(held, promote_options="default")
            held, held_bytes = [], 0
        held.append(batch)
        held_bytes += batch_bytes
    if held:
        yield pa.concat_tables(held, promote_options="default")


def files_of(batches: Iterable[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    """Batches as row groups, shared out among files. Finish each file before taking the next."""
    groups = gathered(batches)
    for first in groups:
        yield itertools.chain([first], itertools.islice(groups, GROUPS_PER_FILE - 1))
