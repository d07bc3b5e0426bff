"""Reading a few rows of a Parquet file by fetching only the pages that hold them.

The file's page index says where those are. They are given a footer of their own, in memory, and Arrow decodes that.
The numbers of fields are those of parquet.thrift, in Parquet's specification.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from connectors.iceberg import parquet, thrift
from connectors.iceberg.thrift import Field, Kind, Struct
from connectors.types.arrays import Vector, arrow_type

_MAGIC = b"PAR1"
_TAIL = 8
_WHOLE_BYTES = 256 << 10
"""A row group's columns are read whole, in one request each, if that costs no more than this for each wanted row."""
_COSTLY_BYTES = 1 << 20
_SMALL_CHUNK_BYTES = 64 << 10
_SCHEMA, _ROWS, _ROW_GROUPS = 2, 3, 4  # Of FileMetaData.
_CHILDREN = 5  # Of SchemaElement.
_COLUMNS, _GROUP_BYTES, _GROUP_ROWS = 1, 2, 3  # Of RowGroup.
_FILE_OFFSET, _METADATA, _INDEX_AT, _INDEX_BYTES = 2, 3, 4, 5  # Of ColumnChunk.
_VALUES, _STORED_BYTES, _FIRST_PAGE_AT = 5, 7, 9  # Of ColumnMetaData.
_DATA_PAGE, _PAGE_VALUES, _ENCODING, _PLAIN = 5, 1, 2, 0  # Of PageHeader, and of the DataPageHeader in it.


class PagedFile:
    """A data file from which single rows are wanted."""

    def __init__(self, source: Any) -> None:
        self._source = source
        end = source.size() - _TAIL
        tail = source.read_at(_TAIL, end)
        length = int.from_bytes(tail[:4], "little")
        self._footer_bytes = source.read_at(length, end - length)
        self._file = parquet.GroupedFile(source, pq.read_metadata(pa.BufferReader(_MAGIC + self._footer_bytes + tail)))
        self.was_costly = False
        """Whether far more than the wanted rows had to be read, since an earlier release or another engine wrote it."""

    def rows(self, positions: Vector, fields: parquet.Fields) -> Iterator[pa.Table]:
        """The rows at these ascending positions, in bounded batches."""
        file, end = self._file, 0
        for group in range(file.num_row_groups):
            footer = file.metadata.row_group(group)
            start, end = end, end + footer.num_rows
            low, high = np.searchsorted(positions, [start, end])
            if not len(wanted := positions[low:high] - start):
                continue
            chunks = [footer.column(file.columns[each.id][0]) for each in fields if each.id in file.columns]
            cost = sum(chunk.total_compressed_size for chunk in chunks) / len(wanted)
            is_paged = file.is_bounded and all(chunk.has_offset_index for chunk in chunks)
            self.was_costly |= not is_paged and cost > _COSTLY_BYTES
            if is_paged and cost > _WHOLE_BYTES:
                yield pa.table({field.name: self._values(group, field, wanted) for field in fields})
            else:
                yield from self._from_whole_group(group, fields, wanted)

    def _from_whole_group(self, group: int, fields: parquet.Fields, wanted: Vector) -> Iterator[pa.Table]:
        start = 0
        for rows in parquet.read_group(self._file, group, fields):
            low, high = np.searchsorted(wanted, [start, start + len(rows)])
            if high > low:
                yield rows.take(wanted[low:high] - start)
            start += len(rows)

    def _values(self, group: int, field: parquet.IcebergField, wanted: Vector) -> pa.Array | pa.ChunkedArray:
        if field.id not in self._file.columns:
            return pa.nulls(len(wanted), arrow_type(field.type))
        column, footer = self._file.columns[field.id][0], self._file.metadata.row_group(group)
        stored = footer.column(column)
        if stored.total_compressed_size <= _SMALL_CHUNK_BYTES:
            return pa.concat_tables(self._from_whole_group(group, [field], wanted)).column(0)
        chunk = _items(_items(self._footer, _ROW_GROUPS)[group], _COLUMNS)[column]
        index = thrift.decode(self._source.read_at(chunk[_INDEX_BYTES].value, chunk[_INDEX_AT].value))
        offsets, lengths, firsts = np.array([[each[id_].value for id_ in (1, 2, 3)] for each in _items(index, 1)]).T
        chosen, places, count = pages_of(firsts, footer.num_rows, wanted)
        pages = [self._source.read_at(int(lengths[at]), int(offsets[at])) for at in chosen]
        headers = [thrift.decode(page)[_DATA_PAGE].value for page in pages]
        if any(header[_ENCODING].value != _PLAIN for header in headers) and stored.has_dictionary_page:
            start = stored.dictionary_page_offset
            pages.insert(0, self._source.read_at(int(offsets[0]) - start, start))
        values = sum(header[_PAGE_VALUES].value for header in headers)
        small = parquet.open_file(pa.BufferReader(_file_of(self._footer, column, chunk, pages, count, values)))
        return small.read(use_threads=False).column(0).take(places).cast(arrow_type(field.type))

    @cached_property
    def _footer(self) -> Struct:
        return thrift.decode(self._footer_bytes)


def pages_of(firsts: Vector, rows: int, wanted: Vector) -> tuple[Vector, Vector, int]:
    """Given each page's first row: the pages with the wanted rows, those rows' places in them, and their length."""
    page = np.searchsorted(firsts, wanted, "right") - 1
    chosen, among = np.unique(page, return_inverse=True)
    counts = np.diff(firsts, append=rows)[chosen]
    return chosen, (np.cumsum(counts) - counts)[among] + wanted - firsts[page], int(counts.sum())


def _file_of(footer: Struct, column: int, chunk: Struct, pages: Sequence[bytes], rows: int, values: int) -> bytes:
    """A Parquet file of one column, which has only these pages of one of its chunks."""
    size, length = Field(Kind.I64, sum(map(len, pages))), Field(Kind.I64, rows)
    metadata = {id_: each for id_, each in chunk[_METADATA].value.items() if id_ < _STORED_BYTES}
    metadata |= {_VALUES: Field(Kind.I64, values), _STORED_BYTES: size, _FIRST_PAGE_AT: Field(Kind.I64, len(_MAGIC))}
    new_chunk = {_FILE_OFFSET: Field(Kind.I64, 0), _METADATA: Field(Kind.STRUCT, metadata)}
    group = {_COLUMNS: _structs([new_chunk]), _GROUP_BYTES: size, _GROUP_ROWS: length}
    root, *elements = _items(footer, _SCHEMA)
    # Each column has one leaf, which ends its elements: a list has two more before it.
    ends = [0, *(at + 1 for at, each in enumerate(elements) if _CHILDREN not in each)]
    schema = [{**root, _CHILDREN: Field(Kind.I32, 1)}, *elements[ends[column] : ends[column + 1]]]
    encoded = thrift.encode({1: footer[1], _SCHEMA: _structs(schema), _ROWS: length, _ROW_GROUPS: _structs([group])})
    return b"".join([_MAGIC, *pages, encoded, len(encoded).to_bytes(4, "little"), _MAGIC])


def _items(struct: Struct, id_: int) -> Sequence[Struct]:
    items: Sequence[Struct] = struct[id_].value.value
    return items


def _structs(items: Sequence[Struct]) -> Field:
    return Field(Kind.LIST, Field(Kind.STRUCT, items))
