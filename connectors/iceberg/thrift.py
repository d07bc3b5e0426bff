"""Thrift's compact protocol, in which Parquet writes its footer, its page index and each page's header.

Arrow reads all three, but shows neither where a page is nor a way to read only that page.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple


class Kind(IntEnum):
    """The types that Parquet uses, by their codes. A struct's boolean field has its value in its type."""

    TRUE = 1
    FALSE = 2
    BYTE = 3
    I16 = 4
    I32 = 5
    I64 = 6
    DOUBLE = 7
    BINARY = 8
    LIST = 9
    STRUCT = 12


class Field(NamedTuple):
    """A value with its type. That of a list is itself a Field: its elements' type, and the elements."""

    kind: int
    value: Any


Struct = Mapping[int, Field]
"""Fields by their ids."""

_INTEGERS = frozenset({Kind.I16, Kind.I32, Kind.I64})
_BOOLEANS = frozenset({Kind.TRUE, Kind.FALSE})


def decode(data: bytes) -> Struct:
    """The struct with which these bytes begin."""
    return _Decoder(data).struct()


def encode(struct: Struct) -> bytes:
    # The long form of a field's header, with its whole id, is allowed everywhere.
    fields = (
        bytes([kind]) + _encoded(Kind.I16, id_) + (b"" if kind in _BOOLEANS else _encoded(kind, value))
        for id_, (kind, value) in sorted(struct.items())
    )
    return b"".join(fields) + b"\0"


def _encoded(kind: int, value: Any) -> bytes:
    if kind in _INTEGERS:
        return _varint((value << 1) ^ (value >> 63))
    if kind == Kind.STRUCT:
        return encode(value)
    if kind == Kind.LIST:
        of, items = value
        head = bytes([len(items) << 4 | of]) if len(items) < 15 else bytes([0xF0 | of]) + _varint(len(items))
        return head + b"".join(_encoded(of, each) for each in items)
    return (_varint(len(value)) if kind == Kind.BINARY else b"") + bytes(value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def struct(self) -> Struct:
        fields, id_ = {}, 0
        while head := self._byte():
            kind = head & 0x0F
            id_ = id_ + (head >> 4) if head >> 4 else self._value(Kind.I16)
            fields[id_] = Field(kind, None if kind in _BOOLEANS else self._value(kind))
        return fields

    def _value(self, kind: int) -> Any:
        if kind in _INTEGERS:
            number = self._varint()
            return (number >> 1) ^ -(number & 1)
        if kind == Kind.STRUCT:
            return self.struct()
        if kind == Kind.LIST:
            count, of = divmod(self._byte(), 16)
            return Field(of, [self._value(of) for _ in range(count if count < 15 else self._varint())])
        length = self._varint() if kind == Kind.BINARY else 8 if kind == Kind.DOUBLE else 1
        self._at += length
        return self._data[self._at - length : self._at]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._byte()) >= 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]
