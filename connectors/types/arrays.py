"""Moving between Arrow arrays and NumPy vectors with no Python object for each value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from connectors.types.schema import decimal_digits, element_of

Vector = NDArray[Any]
Mask = NDArray[np.bool_]

_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "string": pa.string(),
    # Arrow's own uuid type lacks kernels that we need, so it is put on only when a file is written.
    "uuid": pa.binary(16),
    "binary": pa.binary(),
}


def arrow_type(type_: str) -> pa.DataType:
    """How an Iceberg type is held in memory."""
    if element := element_of(type_):
        return pa.list_(arrow_type(element))
    if digits := decimal_digits(type_):
        return pa.decimal128(*digits)
    return _ARROW_TYPES[type_]


def lake_type_of(type_: pa.DataType) -> str | None:
    """The reverse of `arrow_type`."""
    if pa.types.is_list(type_):
        return f"list<{lake_type_of(type_.value_type)}>"
    if pa.types.is_decimal(type_):
        return f"decimal({type_.precision},{type_.scale})"
    return next((name for name, each in _ARROW_TYPES.items() if each == type_), None)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def mask(condition: pa.Array | pa.ChunkedArray) -> Mask:
    """A boolean column as a vector, with NULL as false."""
    values = whole(condition)
    return np.asarray((values.fill_null(False) if values.null_count else values).to_numpy(zero_copy_only=False))


def text_parts(text: pa.Array) -> tuple[Vector, Vector]:
    """A string or binary array's offsets, starting from 0, and the bytes that they cover."""
    if not len(text):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offset_buffer, data_buffer = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(text) + 1, text.offset * 4)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0], data


def binary_from_parts(offsets: Vector, data: Vector | bytes | bytearray) -> pa.Array:
    """The reverse of `text_parts`."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def null_where(values: pa.Array, where: Mask) -> pa.Array:
    """`values` with NULL at the marked places."""
    return values.take(pa.array(np.arange(len(values)), mask=where)) if where.any() else values


def patch(values: pa.Array, where: Mask, replacements: pa.Array) -> pa.Array:
    """`values` with the marked places filled, in order, from `replacements`."""
    sources = np.arange(len(values))
    sources[where] = len(values) + np.arange(len(replacements))
    return pa.concat_arrays([values, replacements]).take(sources)


def replace_all(text: pa.Array, *pairs: tuple[str | bytes, str | bytes]) -> pa.Array:
    """Apply each (old, new) replacement in turn."""
    for old, new in pairs:
        text = pc.replace_substring(text, old, new)
    return text


def grouped(codes: Vector, values: Vector) -> Iterator[tuple[int, Vector]]:
    """For each distinct code, in order, its values."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order].astype(np.int64), prepend=-1))
    return zip(codes[order][starts].tolist(), np.split(values[order], starts[1:]), strict=False)
