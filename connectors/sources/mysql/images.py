"""Row events of one table, joined in one buffer and decoded a column at a time.

An event holds row images with nothing to say where each ends. So every event is walked at once,
one image in each round, which makes the rounds as many as the longest event has images.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.mysql import binary_json, cells
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.table_map import ColumnEncoding, TableMap
from connectors.sources.mysql.values import as_text
from connectors.sources.mysql.wire import Buffer, DamagedError
from connectors.types.arrays import Mask, Vector, mask, null_where

INSERT, UPDATE, DELETE = b"IUD"


class RowEvent(NamedTuple):
    """One write, update or delete event, with its rows still encoded."""

    table_map: bytes
    operation: int
    columns: tuple[bytes, bytes]
    """Bitmaps of the columns that its images have: before a change, and after. The same unless it is an update."""
    images: bytes
    position: int
    time: int
    checks_foreign_keys: bool


class _Column(NamedTuple):
    starts: Vector
    ends: Vector
    has_value: Mask


class Images:
    """The row images of several events that have the same table map and `columns`.

    An insert or a delete has one image. An update has two: the row before it, and after.
    """

    def __init__(self, table: TableMap, events: Sequence[RowEvent], charsets: Charsets) -> None:
        self.table = table
        self.charsets = charsets
        _, operations, _, images, positions, times, checks = zip(*events, strict=True)
        self._buffer = Buffer(list(images))
        bitmaps = [np.unpackbits(np.frombuffer(each, np.uint8), bitorder="little") for each in events[0].columns]
        if len(bitmaps[0]) != -(-len(table.encodings) // 8) * 8:
            raise DamagedError("a row event has other columns than its table map")
        self.present: Mask = np.column_stack(bitmaps)[: len(table.encodings)].astype(np.bool_)
        """For each column: whether it is there before a change, and after."""
        if not self.present.any(axis=0).all():
            raise DamagedError("a row event has no columns")
        self._null_bits = np.maximum(np.cumsum(self.present, axis=0) - 1, 0)
        self._bitmap_sizes = (self.present.sum(axis=0) + 7) // 8
        self._offsets = self._find_images()
        event = np.searchsorted(self._buffer.ends, self._offsets, "right")
        self.operations: Vector = np.array(operations, np.uint8)[event]
        self.positions: Vector = np.array(positions, np.int64)[event]
        self.times: Vector = np.array(times, np.int64)[event]
        self.checks_foreign_keys: Mask = np.array(checks, np.bool_)[event]
        counts = np.bincount(event, minlength=len(events))
        if np.any(counts[np.array(operations) == UPDATE] % 2):
            raise DamagedError("an update has no row after it")
        is_second = (np.arange(len(event)) - (np.cumsum(counts) - counts)[event]) % 2 == 1
        self.is_after: Mask = is_second & (self.operations == UPDATE)
        is_alike = events[0].columns[0] == events[0].columns[1]
        self._columns = list(self._walk(self._offsets, 0 if is_alike else self.is_after.astype(np.intp)))

    def has(self, column: int, images: Vector) -> Mask:
        return np.asarray(self.present[column][self.is_after[images].astype(np.intp)])

    def differs(self, column: int, afters: Vector) -> Mask:
        """Whether these updates gave the column other bytes than it had, as far as their images show."""
        before, after = self._bytes(column, afters - 1), self._bytes(column, afters)
        is_same = mask(pc.equal(before, after)) | (mask(before.is_null()) & mask(after.is_null()))
        return self.has(column, afters) & ~(self.has(column, afters - 1) & is_same)

    def stored(self, column: int, images: Vector, omitted: Mask | None = None) -> pa.Array:
        encoding, found = self.table.encodings[column], self._columns[column]
        null = ~found.has_value[images] if omitted is None else ~found.has_value[images] | omitted
        if encoding.prefix or encoding.kind.form == "bit":
            return _strings(self._buffer.slices(found.starts, found.ends, images, null), encoding)
        matrix = self._buffer.matrix(found.starts[images[~null]], encoding.size)
        is_labelled = encoding.kind.form in ("enum", "set")
        values = self._labels(matrix, encoding) if is_labelled else cells.decode(matrix, encoding.kind)
        return values.take(pa.array(np.cumsum(~null) - 1, mask=null)) if null.any() else values

    def numbered(self, column: int, images: Vector) -> pa.Array:
        """An ENUM or SET that is never NULL, with its number and a colon before each value."""
        matrix = self._buffer.matrix(self._columns[column].starts[images], self.table.encodings[column].size)
        numbers = pa.array(cells.little_endian(matrix).astype(np.uint64)).cast(pa.string()).view(pa.binary())
        return pc.binary_join_element_wise(numbers, self.stored(column, images), b":")

    def _bytes(self, column: int, images: Vector) -> pa.Array:
        found = self._columns[column]
        return self._buffer.slices(found.starts, found.ends, images, ~found.has_value[images])

    def _find_images(self) -> Vector:
        offsets, ends, found = self._buffer.starts, self._buffer.ends, []
        while (is_open := offsets < ends).any():
            if np.any(offsets > ends):
                break
            offsets, ends = offsets[is_open], ends[is_open]
            found.append(offsets)
            *_, last = self._walk(offsets, (len(found) - 1) % 2)
            offsets = last.ends
        if np.any(offsets != ends):
            raise DamagedError("a row event is not as long as its rows")
        return np.sort(np.concatenate([np.zeros(0, np.int64), *found]))

    def _walk(self, bitmaps: Vector, side: int | Vector) -> Iterator[_Column]:
        buffer = self._buffer
        beyond = buffer.size + 1
        offsets = np.minimum(bitmaps + self._bitmap_sizes[side], beyond)
        for encoding, present, null_bits in zip(self.table.encodings, self.present, self._null_bits, strict=True):
            bit = null_bits[side]
            nulls = buffer.bytes.take(bitmaps + (bit >> 3), mode="clip")
            has_value = (nulls & (1 << (bit & 7)) == 0) & present[side]
            size = buffer.numbers(offsets, encoding.prefix) if encoding.prefix else encoding.size
            starts = offsets + encoding.prefix * has_value if encoding.prefix else offsets
            offsets = np.minimum(starts + size * has_value, beyond)
            yield _Column(starts, offsets, has_value)

    def _labels(self, matrix: Vector, encoding: ColumnEncoding) -> pa.Array:
        numbers = cells.little_endian(matrix)
        labels = self.charsets.to_utf8(pa.array([b"", *encoding.labels], pa.binary()), encoding.label_charset)
        if int(numbers.max(initial=0)) >= (len(labels) if encoding.kind.form == "enum" else 2 ** len(encoding.labels)):
            raise DamagedError("a value is none of its column's labels")
        if encoding.kind.form == "enum":
            return labels.take(numbers)
        rows, members = np.nonzero(np.unpackbits(matrix, axis=1, bitorder="little"))
        starts = pa.array(np.searchsorted(rows, np.arange(len(matrix) + 1)), pa.int32())
        joined = pc.binary_join(pa.ListArray.from_arrays(starts, labels.take(members + 1)), b",")
        # The server puts a comma only after some text.
        return pc.replace_substring_regex(joined, b"^,+", b"") if b"" in encoding.labels else joined


def _strings(values: pa.Array, encoding: ColumnEncoding) -> pa.Array:
    if encoding.is_compressed or encoding.kind.form == "json":
        expand = (
            _inflated
            if encoding.is_compressed
            else lambda data: binary_json.spell(data).encode(errors="surrogateescape")
        )
        coded = values.dictionary_encode()
        return pa.array(map(expand, coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)
    if encoding.kind.form != "binary":
        return values
    # The log leaves out the zeros at its end.
    zeros = as_text(np.zeros((len(values), encoding.kind.size), np.uint8)).view(pa.binary())
    padded = pc.binary_join_element_wise(values.fill_null(b""), zeros, b"")
    return null_where(pc.binary_slice(padded, 0, encoding.kind.size), mask(values.is_null()))


def _inflated(value: bytes) -> bytes:
    """One of MariaDB's COMPRESSED columns."""
    if value[:1] in (b"", b"\0"):
        return value[1:]
    start = 1 + (value[0] & 7)
    return inflate(value[start:], int.from_bytes(value[1:start]), -15 if value[0] & 8 else 15)


def inflate(data: bytes, size: int, window: int = 15) -> bytes:
    try:
        stream = zlib.decompressobj(window)
        inflated = stream.decompress(data, min(size, 1 << 31) + 1)
    except zlib.error:
        raise DamagedError("what is compressed cannot be read") from None
    if len(inflated) != size or not stream.eof:
        raise DamagedError("what is compressed is not as long as it says")
    return inflated
