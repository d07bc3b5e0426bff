"""Parquet files whose columns carry Iceberg field ids."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.iceberg.page_cuts import PAGE_BYTES, row_groups
from connectors.types.arrays import arrow_type
from connectors.types.schema import element_of
from connectors.types.sizes import copying_long_values, fixed_width, is_list, long_columns, slices, value_sizes

BATCH_BYTES = 24 << 20
"""How much is held in memory at once: the size of a row group, and of a batch that is read."""
GROUPS_PER_FILE = 16
"""A file with so many is full, however small it is on disk."""
_MOST_BYTES = 2 * BATCH_BYTES
"""A batch or a row group is cut only beyond this, so that one of about the usual size stays whole."""
_ARRAY_BYTES = 512
"""What Arrow needs for an array, beside its values."""
_FEWEST_ROWS = 1024
"""In smaller batches, reading costs more for each batch than for its rows."""
_WORDY_BYTES = 1024
"""Bounds of values that are this long on average would take much room, at two for each page, and prune nothing."""
_READING = {"arrow_extensions_enabled": False, "pre_buffer": False}
_FIELD_ID = b"PARQUET:field_id"
_BOUNDED = b"lakehouse.bounded-row-groups"
"""In a footer: no row group of several rows decodes to more than this many bytes."""


@dataclass(frozen=True)
class IcebergField:
    """A column of a lake table. Files know it by `id`, so its name may change. A list has an `element_id` too."""

    id: int
    name: str
    type: str
    element_id: int | None = None
    doc: str | None = None


Fields = Sequence[IcebergField]


def numbered(columns: Iterable[tuple[str, str]], after: int = 0) -> list[IcebergField]:
    """Fields for (name, type) pairs, with ids as a catalog gives them: columns, then list elements."""
    pairs = list(columns)
    fields, last = [], after + len(pairs)
    for offset, (name, type_) in enumerate(pairs, 1):
        has_elements = element_of(type_) is not None
        last += has_elements
        fields.append(IcebergField(after + offset, name, type_, last if has_elements else None))
    return fields


def file_schema(fields: Fields) -> pa.Schema:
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


def _is_wordy(column: pa.ChunkedArray) -> bool:
    return bool(column.nbytes > PAGE_BYTES and column.nbytes > _WORDY_BYTES * len(column))


class Writer:
    """A Parquet writer. Each table becomes one row group, or several if it is large or has huge values."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        self.groups = 0
        self._sink = sink
        self._schema = schema
        self._writer: pq.ParquetWriter | None = None
        self._long: Collection[str] = ()

    def suits(self, rows: pa.Table) -> bool:
        """False if a new file would take less memory to write these rows."""
        return self._writer is None or set(long_columns(rows)) <= set(self._long)

    def write(self, rows: pa.Table) -> None:
        rows = pa.table([rows[field.name].cast(field.type) for field in self._schema], schema=self._schema)
        long = long_columns(rows)
        wordy = [name for name in rows.column_names if self._writer is None and _is_wordy(rows[name])]
        writer = self._opened(long, wordy)
        with copying_long_values() if long else nullcontext():
            batches = [rows] if rows.nbytes <= _MOST_BYTES else slices(rows, BATCH_BYTES)
            for group in itertools.chain.from_iterable(map(row_groups, batches)):
                writer.write_table(group, row_group_size=max(len(group), 1))
                self.groups += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened().close()

    @property
    def footer(self) -> pq.FileMetaData:
        return self._opened().writer.metadata

    def _opened(self, long: Collection[str] = (), wordy: Collection[str] = ()) -> pq.ParquetWriter:
        """Columns that begin with `long` values get no dictionary and no bounds, for which Arrow would copy each."""
        if self._writer is None:
            self._long = long
            short = [field for field in self._schema if field.name not in long]
            self._writer = pq.ParquetWriter(
                self._sink,
                self._schema,
                compression="zstd",
                compression_level=1,
                use_dictionary=[field.name for field in short] if long else True,
                # A column of distinct values gives up its dictionary early.
                dictionary_pagesize_limit=64 << 10,
                store_decimal_as_integer=True,
                store_schema=False,
                # Spark cannot read booleans from version 2 pages, which are Arrow's default.
                data_page_version="1.0",
                data_page_size=PAGE_BYTES,
                write_page_index=True,
                write_statistics=[
                    each.name for each in short if _has_agreed_order(each.type) and each.name not in wordy
                ],
            )
            self._writer.add_key_value_metadata({_BOUNDED: str(_MOST_BYTES)})
        return self._writer


def open_file(source: Any, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(source, **_READING, **options)


class GroupedFile(pq.ParquetFile):  # type: ignore[misc]
    """A Parquet file, ours or another writer's, that `read_group` can read in batches of bounded size."""

    def __init__(self, source: Any, metadata: pq.FileMetaData | None = None) -> None:
        super().__init__(source, metadata=metadata, **_READING)
        self._source = source
        self.is_bounded = _BOUNDED in (self.metadata.metadata or {})
        # By field id, where its column is in a row group. A list has one too, since its elements are primitives.
        self.columns = {_id(field): (at, field) for at, field in enumerate(self.schema_arrow)}

    @cached_property
    def coded(self) -> pq.ParquetFile:
        """The same file, giving its text as dictionaries, and fetching a page at a time."""
        texts = [at for at in range(len(self.schema)) if self.schema.column(at).physical_type == "BYTE_ARRAY"]
        return open_file(self._source, metadata=self.metadata, read_dictionary=texts, buffer_size=256 << 10)


def has_fields(file: pq.ParquetFile, fields: Fields) -> bool:
    """Whether every column of the file is one of these fields, with the same id and type."""
    expected = {(field.id, field.name, arrow_type(field.type), field.element_id) for field in fields}
    return all(
        (_id(field), field.name, field.type, _id(field.type.value_field) if is_list(field.type) else None) in expected
        for field in file.schema_arrow
    )


def _id(field: pa.Field) -> int:
    return int((field.metadata or {}).get(_FIELD_ID, -1))


def read_group(file: GroupedFile, group: int, fields: Fields) -> Iterator[pa.Table]:
    """A row group's rows, in batches of bounded decoded size. Fields are found by id, and are NULL if absent."""
    footer, types = file.metadata.row_group(group), [arrow_type(field.type) for field in fields]
    found = {field.id: file.columns[field.id] for field in fields if field.id in file.columns}
    chunks = {each.name: footer.column(at) for at, each in found.values()}
    absent = sum(fixed_width(type_) for field, type_ in zip(fields, types, strict=True) if field.id not in found)
    stored = sum(_least_size(chunks[each.name], each.type) for _, each in found.values())
    least = stored + footer.num_rows * absent
    repeated = 0 if file.is_bounded else _most_repeated(file, group, chunks)
    count = _batch_rows(footer.num_rows, least + repeated)
    # One long value makes the bound far too high. Then, if the distinct values fit in memory, each row is measured.
    is_measured = repeated > 0 and count < min(_FEWEST_ROWS, footer.num_rows) and stored <= 2 * _MOST_BYTES
    if is_measured:
        coded = file.coded.iter_batches(_batch_rows(footer.num_rows, least), [group], list(chunks), use_threads=False)
        batches = (rows for batch in coded for rows in slices(pa.table(batch), BATCH_BYTES, absent))
    else:
        batches = file.iter_batches(count, [group], list(chunks), use_threads=False)
    for rows in batches:
        columns = (
            _decoded(rows[found[field.id][1].name], type_) if field.id in found else pa.nulls(len(rows), type_)
            for field, type_ in zip(fields, types, strict=True)
        )
        yield pa.table(list(columns), names=[field.name for field in fields])


def _batch_rows(rows: int, size: int) -> int:
    return max(1, rows if size <= _MOST_BYTES else rows * BATCH_BYTES // size)


def _most_repeated(file: GroupedFile, group: int, chunks: Mapping[str, pq.ColumnChunkMetaData]) -> int:
    """The most text that these chunks' dictionaries can stand for. Reading a first row brings each whole."""
    names = [name for name, each in chunks.items() if each.physical_type == "BYTE_ARRAY" and each.has_dictionary_page]
    if not names or (first := next(file.coded.iter_batches(1, [group], names, use_threads=False), None)) is None:
        return 0
    most = 0
    for name in names:
        column = first[name].values if is_list(first[name].type) else first[name]
        chunk, longest = chunks[name], int(value_sizes(column.dictionary).max(initial=0))
        nulls = chunk.statistics.null_count if chunk.is_stats_set and chunk.statistics.has_null_count else 0
        # An empty first list may not bring it.
        most += (longest or chunk.total_uncompressed_size) * (chunk.num_values - nulls)
    return most


def _least_size(chunk: pq.ColumnChunkMetaData, type_: pa.DataType) -> int:
    """What a column chunk decodes to, but for text that is repeated. NULLs and runs take no room in a file."""
    text = chunk.total_uncompressed_size if chunk.physical_type == "BYTE_ARRAY" else 0
    leaf = type_.value_type if is_list(type_) else type_
    return int(chunk.num_values * fixed_width(leaf) + text)


def _decoded(column: pa.Array | pa.ChunkedArray, type_: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """A cast of sliced lists would decode the elements of the rows before the slice too."""
    if is_list(column.type) and pa.types.is_dictionary(column.type.value_type):
        column = column.take(pa.arange(0, len(column)))
    return column.cast(type_)


def gathered(batches: Iterable[pa.Table], size: int = BATCH_BYTES) -> Iterator[pa.Table]:
    """Join small batches until they reach about `size` bytes. Columns that some lack are NULL."""
    held: list[pa.Table] = []
    held_bytes = 0

    def joined() -> pa.Table:
        nonlocal held, held_bytes
        some, held, held_bytes = held, [], 0
        return pa.concat_tables(some, promote_options="default")

    for batch in filter(len, batches):
        batch_bytes = batch.nbytes + batch.num_columns * _ARRAY_BYTES
        if held and held_bytes + batch_bytes > size:
            yield joined()
        held.append(batch)
        held_bytes += batch_bytes
        # At once, so that the next is not read while this one waits.
        if held_bytes >= size:
            yield joined()
    if held:
        yield joined()


def files_of(batches: Iterable[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    """Batches as row groups, shared out among files. Finish each file before taking the next."""
    numbers = itertools.count()
    return (groups for _, groups in itertools.groupby(gathered(batches), lambda _: next(numbers) // GROUPS_PER_FILE))
