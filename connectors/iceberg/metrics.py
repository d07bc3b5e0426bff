"""Describing a Parquet file for an Iceberg manifest, from its footer.

PyIceberg's own version fails on dates that Python cannot hold and on some column names.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from connectors.iceberg.parquet import Fields, GroupedFile
from connectors.types.schema import decimal_digits

_BOUND_LENGTH = 16
_PACKING = {
    "boolean": "<?",
    "int": "<i",
    "date": "<i",
    "long": "<q",
    "time": "<q",
    "timestamp": "<q",
    "timestamptz": "<q",
}

Bounds = Mapping[int, bytes]
BoundsTest = Callable[[Bounds, Bounds], bool]


class Placement(NamedTuple):
    """Where a file belongs in its table, and whether as data or as deletes."""

    spec_id: int
    partition: tuple[object, ...] = ()
    order_id: int | None = None
    content: DataFileContent = DataFileContent.DATA


def describe_file(path: str, size: int, footer: pq.FileMetaData, fields: Fields, placement: Placement) -> DataFile:
    """`fields` are the file's columns, in order."""
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    sizes, values, nulls, lower, upper = {}, {}, {}, {}, {}
    for index, field in enumerate(fields):
        chunks = [group.column(index) for group in groups]
        sizes[field.element_id or field.id] = sum(chunk.total_compressed_size for chunk in chunks)
        statistics = [chunk.statistics for chunk in chunks]
        if field.element_id or not all(each is not None and each.has_null_count for each in statistics):
            continue
        values[field.id] = footer.num_rows
        nulls[field.id] = sum(each.null_count for each in statistics)
        filled = [each for each in statistics if each.num_values]
        if filled and all(each.has_min_max for each in filled):
            # Readers match a delete file to data files by whole paths.
            length = _BOUND_LENGTH if placement.content == DataFileContent.DATA else None
            least, greatest = _bounds(field.type, filled, length)
            lower.update({} if least is None else {field.id: least})
            upper.update({} if greatest is None else {field.id: greatest})
    firsts = [group.column(0) for group in groups]
    file = DataFile.from_args(
        content=placement.content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(*placement.partition),
        sort_order_id=placement.order_id,
        record_count=footer.num_rows,
        file_size_in_bytes=size,
        column_sizes=sizes,
        value_counts=values,
        null_value_counts=nulls,
        nan_value_counts={},
        lower_bounds=lower,
        upper_bounds=upper,
        split_offsets=[
            chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset for chunk in firsts
        ],
    )
    file.spec_id = placement.spec_id
    return file


def group_bounds(file: GroupedFile, group: int, fields: Fields) -> tuple[Bounds, Bounds]:
    """The lower and upper bounds of one row group, as a manifest would have them."""
    footer, lower, upper = file.metadata.row_group(group), {}, {}
    for field in fields:
        is_stored = field.id in file.columns and not field.element_id
        statistics = footer.column(file.columns[field.id][0]).statistics if is_stored else None
        if statistics is not None and statistics.has_min_max:
            least, greatest = _bounds(field.type, [statistics], _BOUND_LENGTH)
            lower.update({} if least is None else {field.id: least})
            upper.update({} if greatest is None else {field.id: greatest})
    return lower, upper


def _bounds(type_: str, statistics: Sequence[Any], length: int | None) -> tuple[bytes | None, bytes | None]:
    least, greatest = [each.min_raw for each in statistics], [each.max_raw for each in statistics]
    if packing := _PACKING.get(type_):
        return struct.pack(packing, min(least)), struct.pack(packing, max(greatest))
    if decimal_digits(type_):
        return _decimal(min(map(_unscaled, least))), _decimal(max(map(_unscaled, greatest)))
    if type_ == "string":
        return min(least).decode()[:length].encode(), _above(max(greatest).decode(), length)
    return None, None


def _unscaled(raw: int | bytes) -> int:
    return raw if isinstance(raw, int) else int.from_bytes(raw, signed=True)


def _decimal(unscaled: int) -> bytes:
    return unscaled.to_bytes((unscaled if unscaled >= 0 else ~unscaled).bit_length() // 8 + 1, signed=True)


def _above(text: str, length: int | None) -> bytes | None:
    """A string of at most `length` characters that is not below `text`."""
    if length is None or len(text) <= length:
        return text.encode()
    for end in reversed(range(length)):
        if ord(text[end]) < 0xD7FF:
            return (text[:end] + chr(ord(text[end]) + 1)).encode()
    return None
