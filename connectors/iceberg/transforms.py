"""Iceberg's partition transforms, a column at a time. Dates and times come out as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Vector, binary_from_parts, mask, text_parts

_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def transformed(values: pa.Array, transform: str, number: int) -> pa.Array:
    is_date, is_text = pa.types.is_date(values.type), pa.types.is_string(values.type)
    if transform == "identity":
        return values.view(pa.int32()) if is_date else values
    if transform == "truncate" and is_text:
        return pc.utf8_slice_codeunits(values, 0, number)
    if transform == "bucket":
        result = ((_murmur3(_hashed_bytes(values)) & 0x7FFFFFFF) % number).astype(np.int32)
    elif transform == "truncate":
        numbers = values.fill_null(0).to_numpy()
        result = numbers - numbers % number
    else:
        moments = _longs(values).view("M8[D]" if is_date else "M8[us]")
        result = moments.astype(f"M8[{_UNITS[transform]}]").view(np.int64).astype(np.int32)
    return pa.array(result, mask=mask(values.is_null()))


def _longs(values: pa.Array) -> Vector:
    numbers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return np.asarray(numbers.fill_null(0).to_numpy(), np.int64)


def _hashed_bytes(values: pa.Array) -> pa.Array:
    """As Iceberg's specification says: numbers as 8 bytes, and a decimal as the fewest that hold its digits."""
    if pa.types.is_decimal(values.type):
        little = np.frombuffer(values.buffers()[1], np.uint8, len(values) * 16, values.offset * 16).reshape(-1, 16)
        big, signs = little[:, ::-1], (little[:, 15:] >> 7) * np.uint8(255)
        is_padding = (big[:, :-1] == signs) & (big[:, 1:] >> 7 == signs >> 7)
        sizes = 16 - np.cumprod(is_padding, axis=1, dtype=np.uint8).sum(axis=1, dtype=np.int64)
        return binary_from_parts(np.append(0, sizes.cumsum()), big[np.arange(16) >= 16 - sizes[:, None]].tobytes())
    if pa.types.is_primitive(values.type):
        return binary_from_parts(np.arange(len(values) + 1) * 8, _longs(values).tobytes())
    return values.cast(pa.binary()).fill_null(b"")


def _murmur3(values: pa.Array) -> Vector:
    """The 32-bit hash for x86, with a seed of 0. Each round takes the next word of every value that has one."""
    offsets, data = text_parts(values)
    padded = np.concatenate([data, np.zeros(4, np.uint8)])
    words: Vector = np.ndarray((len(data) + 1,), "<u4", padded, strides=(1,))
    at, ends = offsets[:-1].astype(np.int64), offsets[1:]
    hashes, open_ = np.zeros(len(values), np.uint32), np.arange(len(values))
    while len(open_ := open_[at[open_] + 4 <= ends[open_]]):
        mixed = hashes[open_] ^ _scrambled(words[at[open_]])
        hashes[open_] = _rotated(mixed, 13) * np.uint32(5) + np.uint32(0xE6546B64)
        at[open_] += 4
    hashes ^= _scrambled(words[at] & ((1 << 8 * (ends - at)) - 1).astype(np.uint32))
    hashes ^= np.diff(offsets).astype(np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ hashes >> shift) * np.uint32(factor)
    return hashes


def _scrambled(words: Vector) -> Vector:
    return np.asarray(_rotated(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593))


def _rotated(words: Vector, bits: int) -> Vector:
    return np.asarray(words << bits | words >> 32 - bits)
