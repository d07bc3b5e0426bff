"""MySQL's binary JSON, spelt as the server spells it. Documents are trees, so each is walked by itself."""

import base64
import json
import math
import struct
from decimal import Decimal

import numpy as np

from connectors.sources.mysql import cells
from connectors.sources.mysql.kinds import Kind
from connectors.sources.mysql.wire import Cursor, DamagedError

_DEEPEST = 128
"""The server allows 100."""
_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_DOUBLE, _STRING, _OPAQUE = 11, 12, 15
_INTEGERS = {5: (2, True), 6: (2, False), 7: (4, True), 8: (4, False), 9: (8, True), 10: (8, False)}
_LITERALS = {0: "null", 1: "true", 2: "false"}
_DECIMAL, _DATE, _TIME, _MOMENTS = 246, 10, 11, (7, 12)


def spell(document: bytes) -> str:
    # An empty value is what the server stores for an invalid one, outside strict mode.
    return _Document(document).value(document[0], 1, 0) if document else "null"


class _Document:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = 2 * len(data)
        """Offsets that lead to one value many times could make a small document endless."""

    def value(self, type_: int, at: int, depth: int) -> str:
        self._spend(1)
        cursor = Cursor(self._data, at)
        if type_ <= _LARGE_ARRAY and depth < _DEEPEST:
            return self._container(type_, cursor, depth)
        if type_ in _INTEGERS:
            size, signed = _INTEGERS[type_]
            return str(int.from_bytes(cursor.take(size), "little", signed=signed))
        if type_ == _LITERAL and (literal := _LITERALS.get(cursor.number(1))):
            return literal
        if type_ == _DOUBLE:
            return _double(struct.unpack("<d", cursor.take(8))[0])
        if type_ == _STRING:
            return _string(self._counted(cursor))
        if type_ == _OPAQUE:
            return _opaque(cursor.number(1), self._counted(cursor))
        raise DamagedError("a JSON value has no known type, or is nested too deep")

    def _container(self, type_: int, cursor: Cursor, depth: int) -> str:
        start, width, is_object = cursor.at, 4 if type_ & 1 else 2, type_ <= _LARGE_OBJECT
        count, _ = cursor.number(width), cursor.number(width)
        keys = []
        for _ in range(count if is_object else 0):
            offset, size = cursor.number(width), cursor.number(2)
            self._spend(size)
            keys.append(_string(Cursor(self._data, start + offset).take(size)) + ": ")
        members = []
        for index in range(count):
            member, at, offset = cursor.number(1), cursor.at, cursor.number(width)
            is_inline = member == _LITERAL or _INTEGERS.get(member, (8,))[0] <= width
            text = self.value(member, at if is_inline else start + offset, depth + 1)
            members.append(keys[index] + text if is_object else text)
        return ("{%s}" if is_object else "[%s]") % ", ".join(members)

    def _counted(self, cursor: Cursor) -> bytes:
        size = 0
        for shift in range(0, 35, 7):
            byte = cursor.number(1)
            size |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        self._spend(size)
        return cursor.take(size)

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise DamagedError("a JSON document holds more than its length")


def _string(data: bytes) -> str:
    return json.dumps(data.decode(errors="surrogateescape"), ensure_ascii=False)


def _double(number: float) -> str:
    if not math.isfinite(number):
        raise DamagedError("a JSON number is not finite")
    exact = Decimal(repr(number)).normalize()
    _, digits, exponent = exact.as_tuple()
    point = len(digits) + int(exponent)
    if point > -15 and (point <= 15 or len(digits) > point):
        return f"{exact:f}" + ("" if len(digits) > point else ".0")
    return f"{exact:e}".replace("+", "")


def _opaque(type_: int, data: bytes) -> str:
    if type_ == _DECIMAL:
        cursor = Cursor(data)
        kind = Kind("decimal", cursor.number(1), cursor.number(1))
        if not 0 < kind.size >= kind.scale:
            raise DamagedError("a JSON decimal has no digits")
        stored = np.frombuffer(cursor.take(cells.size_of(kind)), np.uint8)
        return str(cells.decode(stored[None, :], kind)[0])
    if type_ not in (_DATE, _TIME, *_MOMENTS):
        return f'"base64:type{type_}:{base64.encodebytes(data).decode().rstrip()}"'.replace("\n", "\\n")
    packed = int.from_bytes(Cursor(data).take(8), "little", signed=True)
    whole, fraction = divmod(abs(packed), 1 << 24)
    year, month = divmod(whole >> 22, 13)
    date, clock = f"{year:04}-{month:02}-{whole >> 17 & 31:02}", f"{whole >> 6 & 63:02}:{whole & 63:02}.{fraction:06}"
    if type_ == _TIME:
        return f'"{"-" if packed < 0 else ""}{whole >> 12:02}:{clock}"'
    return f'"{date}"' if type_ == _DATE else f'"{date} {whole >> 12 & 31:02}:{clock}"'
