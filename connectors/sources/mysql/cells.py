"""The binlog's fixed-width values, a column at a time: from a row of bytes for each, to stored values."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.mysql.kinds import Kind
from connectors.sources.mysql.values import as_text
from connectors.sources.mysql.wire import DamagedError
from connectors.types.arrays import Vector

_DIGIT_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)
"""A decimal is stored in groups of up to nine digits."""
_SIZES = {"float": 4, "double": 8, "year": 1, "date": 3, "time": 3, "timestamp": 4, "datetime": 5}


def size_of(kind: Kind) -> int:
    if kind.form == "decimal":
        return sum(_DIGIT_BYTES[digits] for digits in _groups(kind))
    return _SIZES.get(kind.form, kind.size) + (kind.scale + 1) // 2


def decode(cells: Vector, kind: Kind) -> pa.Array:
    return _DECODERS[kind.form](cells, kind)


def little_endian(cells: Vector) -> Vector:
    padded = np.zeros((len(cells), 8), np.uint8)
    padded[:, : cells.shape[1]] = cells
    return padded.view("<u8").ravel()


def _big_endian(cells: Vector) -> Vector:
    return little_endian(cells[:, ::-1]).view(np.int64)


def _integers(cells: Vector, kind: Kind) -> pa.Array:
    spare = 64 - 8 * kind.size
    return pa.array(little_endian(cells) if kind.unsigned else little_endian(cells).view(np.int64) << spare >> spare)


def _floats(cells: Vector, kind: Kind) -> pa.Array:
    return pa.array(np.ascontiguousarray(cells).view(f"<f{cells.shape[1]}").ravel())


def _years(cells: Vector, kind: Kind) -> pa.Array:
    years = cells[:, 0].astype(np.int64)
    return pa.array(np.where(years == 0, 0, years + 1900))


def _groups(kind: Kind) -> list[int]:
    whole, scale = divmod(kind.size - kind.scale, 9), divmod(kind.scale, 9)
    return [digits for digits in (whole[1], *[9] * (whole[0] + scale[0]), scale[1]) if digits]


def _decimals(cells: Vector, kind: Kind) -> pa.Array:
    is_negative = cells[:, 0] < 0x80
    cells = cells ^ (is_negative.astype(np.uint8) * 0xFF)[:, None]
    cells[:, 0] ^= 0x80
    fields, at = [], 0
    for digits in _groups(kind):
        fields.append((_big_endian(cells[:, at : at + _DIGIT_BYTES[digits]]), digits))
        at += _DIGIT_BYTES[digits]
    spelt, point = _digits("0", *fields), 1 + kind.size - kind.scale
    # The last digit before the point stays, even if it is a zero.
    leading = pc.ascii_ltrim(as_text(spelt[:, : point - 1]), "0")
    rest = np.insert(spelt[:, point - 1 :], 1, ord("."), axis=1) if kind.scale else spelt[:, point - 1 :]
    return pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), leading, as_text(rest), "")


def _dates(cells: Vector, kind: Kind) -> pa.Array:
    packed = little_endian(cells).view(np.int64)
    return as_text(_digits((packed >> 9, 4), "-", (packed >> 5 & 15, 2), "-", (packed & 31, 2)))


def _datetimes(cells: Vector, kind: Kind) -> pa.Array:
    packed = _big_endian(cells[:, :5]) - (1 << 39)
    year, month = np.divmod(packed >> 22, 13)
    clock = packed >> 12 & 31, packed >> 6 & 63, packed & 63
    return _moments((year, month, packed >> 17 & 31, *clock), _big_endian(cells[:, 5:]), kind.scale)


def _timestamps(cells: Vector, kind: Kind) -> pa.Array:
    seconds, fraction = _big_endian(cells[:, :4]), _big_endian(cells[:, 4:])
    days = (seconds // 86_400).astype("M8[D]")
    months = days.astype("M8[M]")
    date = 1970 + months.view(np.int64) // 12, months.view(np.int64) % 12 + 1, (days - months).view(np.int64) + 1
    is_set = (seconds | fraction) != 0
    clock = seconds // 3600 % 24, seconds // 60 % 60, seconds % 60
    return _moments((*(part * is_set for part in date), *clock), fraction, kind.scale)


def _times(cells: Vector, kind: Kind) -> pa.Array:
    # Its fraction is part of one signed number, so a negative time borrows from its seconds.
    signed = _big_endian(cells) - (1 << 8 * cells.shape[1] - 1)
    fraction_bits = 8 * (cells.shape[1] - 3)
    packed, fraction = np.divmod(np.abs(signed), 1 << fraction_bits)
    hundreds, hours = np.divmod(packed >> 12, 100)
    clock = _digits((hours, 2), ":", (packed >> 6 & 63, 2), ":", (packed & 63, 2), *_fraction(fraction, kind.scale))
    leading = pc.ascii_ltrim(as_text(_digits((hundreds, 1))), "0")
    return pc.binary_join_element_wise(pc.if_else(signed < 0, "-", ""), leading, as_text(clock), "")


def _moments(parts: tuple[Vector, ...], fraction: Vector, scale: int) -> pa.Array:
    year, month, day, hour, minute, second = parts
    date = (year, 4), "-", (month, 2), "-", (day, 2)
    return as_text(_digits(*date, " ", (hour, 2), ":", (minute, 2), ":", (second, 2), *_fraction(fraction, scale)))


def _fraction(stored: Vector, scale: int) -> list[str | tuple[Vector, int]]:
    """It is stored with an even number of digits."""
    return [".", (stored // 10 ** (scale % 2), scale)] if scale else []


def _digits(*fields: str | tuple[Vector, int]) -> Vector:
    """A row of characters for each value: single characters, and numbers with a fixed count of digits."""
    count = next(len(field[0]) for field in fields if not isinstance(field, str))
    spelt = np.empty((sum(1 if isinstance(field, str) else field[1] for field in fields), count), np.uint8)
    at = 0
    for field in fields:
        if isinstance(field, str):
            spelt[at] = ord(field)
            at += 1
            continue
        numbers, width = field
        if count and not 0 <= numbers.min() <= numbers.max() < 10**width:
            raise DamagedError("a value has more digits than its type")
        rest = numbers.astype(np.uint32)
        for place in reversed(range(at, at + width)):
            higher = rest // 10
            spelt[place] = rest - higher * 10 + ord("0")
            rest = higher
        at += width
    return spelt.T


_DECODERS: dict[str, Callable[[Vector, Kind], pa.Array]] = {
    "int": _integers,
    "float": _floats,
    "double": _floats,
    "decimal": _decimals,
    "year": _years,
    "date": _dates,
    "datetime": _datetimes,
    "timestamp": _timestamps,
    "time": _times,
}
