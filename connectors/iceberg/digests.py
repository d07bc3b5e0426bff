"""128-bit digests of rows, computed a column at a time.

This is multiply-shift hashing of vectors (Dietzfelbinger), four times over: each 32-bit word of a
row is multiplied by its own random 64-bit number, and the top half of the sum is kept. For a secret
seed, any two different rows collide with a probability of 2**-128, however they were chosen.
Digests never outlive the cache or the comparison that drew their seed.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Vector, binary_from_parts, mask, null_where, patch, text_parts, whole

_LONG_VALUE = 512
"""Bytes. A longer value is worth a call to BLAKE2 for itself."""
_WORDS_AT_ONCE = 1 << 18


def digest(columns: Sequence[pa.Array | pa.ChunkedArray], seed: bytes) -> Vector:
    """Two 64-bit numbers for each row. NULL differs from every value."""
    sums = np.repeat(_multipliers(seed, 1), len(columns[0]), axis=0)
    for index, column in enumerate(columns):
        _add_column(sums, whole(column), seed + index.to_bytes(4))
    tops: Vector = (sums >> np.uint64(32)).astype(np.uint32)
    return tops.view(np.uint64)


def _multipliers(seed: bytes, count: int) -> Vector:
    return np.frombuffer(hashlib.shake_128(seed).digest(count * 32), np.uint64).reshape(count, 4)


def _add_column(sums: Vector, column: pa.Array, seed: bytes) -> None:
    if column.null_count == len(column):
        return
    if pa.types.is_list(column.type):
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(column).fill_null(0))])
        elements = digest([column.flatten()], seed + b"[").tobytes()
        column = null_where(binary_from_parts(offsets * 16, elements), mask(column.is_null()))
    elif pa.types.is_boolean(column.type):
        column = column.cast(pa.int32())
    if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
        _add_bytes(sums, column.view(pa.binary()), seed)
        return
    width = column.type.byte_width
    words = np.frombuffer(column.buffers()[1], np.uint32, len(column) * width // 4, column.offset * width)
    terms = _terms(words.reshape(len(column), -1), np.ones(len(column), np.uint32), seed)
    if column.null_count:
        terms[mask(column.is_null())] = 0
    sums += terms


def _add_bytes(sums: Vector, values: pa.Array, seed: bytes) -> None:
    # A value's length counts from 1, so that it tells an empty value from NULL and data from padding.
    counted = pc.binary_length(values).fill_null(-1).to_numpy() + 1
    long = counted > _LONG_VALUE
    if long.any():
        # They are hashed where they lie, since one may be too large to copy.
        offsets, data = text_parts(values)
        spans = zip(offsets[:-1][long].tolist(), offsets[1:][long].tolist(), strict=True)
        hashed = [hashlib.blake2b(data.data[start:end], digest_size=32).digest() for start, end in spans]
        values = patch(null_where(values, long), long, pa.array(hashed, pa.binary()))
    values = values.fill_null(b"")
    width = -(-pc.max(pc.binary_length(values)).as_py() // 4) or 1
    step = _WORDS_AT_ONCE // width
    for start in range(0, len(values), step):
        _, padded = text_parts(pc.ascii_rpad(values[start : start + step].view(pa.string()), width * 4, "\0"))
        words = padded.view(np.uint32).reshape(-1, width)
        sums[start : start + step] += _terms(words, counted[start : start + step], seed)


def _terms(words: Vector, lengths: Vector, seed: bytes) -> Vector:
    multipliers = _multipliers(seed, words.shape[1] + 1)
    row = np.empty((len(words), len(multipliers)), np.uint64)
    row[:, 0], row[:, 1:] = lengths, words
    return np.asarray(row @ multipliers)
