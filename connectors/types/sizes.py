"""How much memory rows take once decoded, and cutting them into batches by that."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Vector

CELL_BYTES = 4
"""What a source counts for each value, beside the bytes that it was sent in.

A NULL comes as one byte, one bit or nothing, but decoding it takes as much memory as decoding a short value.
"""
LONG_VALUE_BYTES = 16 << 20
_OFFSET_BYTES = 4
_TEXT_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_copying = threading.Lock()


def fixed_width(type_: pa.DataType) -> int:
    """The bytes that every value of this type takes, even a NULL. Text and lists have their contents besides."""
    if is_list(type_) or type_ in _TEXT_TYPES:
        return _OFFSET_BYTES
    return -(-int(type_.bit_width) // 8)


def value_sizes(column: pa.Array | pa.ChunkedArray) -> Vector:
    """The bytes that each value takes. One that is coded by a dictionary counts as it will when it is decoded."""
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.zeros(0, np.int64), *map(value_sizes, column.chunks)])
    if pa.types.is_dictionary(column.type):
        sizes = pa.array(value_sizes(column.dictionary)).take(column.indices)
        return np.asarray(sizes.fill_null(_OFFSET_BYTES))
    if is_list(column.type):
        totals = np.concatenate([[0], np.cumsum(value_sizes(column.flatten()))])
        ends = np.cumsum(np.asarray(pc.list_value_length(column).fill_null(0)))
        return np.asarray(np.diff(totals[ends], prepend=0) + _OFFSET_BYTES)
    if column.type in _TEXT_TYPES:
        return np.asarray(pc.binary_length(column).fill_null(0), np.int64) + _OFFSET_BYTES
    return np.full(len(column), fixed_width(column.type), np.int64)


def slices(rows: pa.Table, limit: int, besides: int = 0) -> Iterator[pa.Table]:
    """The rows in order, at most `limit` bytes at a time unless one row is larger. Each counts `besides` bytes more."""
    sizes = np.full(len(rows), besides, np.int64)
    for column in rows.columns:
        sizes += value_sizes(column)
    ends, start = np.cumsum(sizes), 0
    while start < len(rows):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")))
        yield rows[start:stop]
        start = stop


def long_columns(rows: pa.Table) -> list[str]:
    """The columns with a value that is about as large as a whole batch, so that every copy of it counts."""
    columns = zip(rows.column_names, rows.columns, strict=True)
    large = (name for name, column in columns if column.get_total_buffer_size() > LONG_VALUE_BYTES and len(column))
    return [name for name in large if value_sizes(rows[name]).max() > LONG_VALUE_BYTES]


@contextmanager
def copying_long_values() -> Iterator[None]:
    """One thread at a time. Arrow's allocator is made to give back what is free, which it would keep for each."""
    with _copying:
        pa.default_memory_pool().release_unused()
        yield
        pa.default_memory_pool().release_unused()


def is_list(type_: pa.DataType) -> bool:
    """Another writer's file may ask for Arrow's large types."""
    return bool(pa.types.is_list(type_) or pa.types.is_large_list(type_))
