"""From packets to checked events: lengths and checksums are verified, and what is compressed is opened."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from connectors.sources.mysql.images import DELETE, INSERT, UPDATE, inflate
from connectors.sources.mysql.wire import Cursor, DamagedError

QUERY, ROTATE, FORMAT, COMMIT, LOAD_QUERY, TABLE_MAP, INCIDENT, HEARTBEAT = 2, 4, 15, 16, 18, 19, 26, 27
GTID, ANONYMOUS_GTID, PREVIOUS_GTIDS, XA_PREPARE, PARTIAL_UPDATE, PAYLOAD, TAGGED_GTID = 33, 34, 35, 38, 39, 40, 42
MARIA_GTID, COMPRESSED_QUERY = 162, 165
BEGINNINGS = frozenset((GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIA_GTID))
QUERIES = frozenset((QUERY, LOAD_QUERY, COMPRESSED_QUERY))
CHANGE_NOTHING = frozenset((3, 5, 9, 11, 13, 14, 17, 28, 29, 36, 37, 41, 160, 161, 163, 164))
"""A stop, the context of a statement that follows, a comment, or the log's own bookkeeping."""
IGNORABLE, USES_TEMPORARY = 0x80, 0x04
ROWS = {
    first + index: (operation, has_extra, is_compressed)
    for first, has_extra, is_compressed in (
        (23, False, False),
        (30, True, False),
        (166, False, True),
        (169, True, True),
    )
    for index, operation in enumerate((INSERT, UPDATE, DELETE))
}
_HEADER = struct.Struct("<IBIIIH")
_ZSTD = 0
_NO_FOREIGN_KEY_CHECKS = 0x02
_STATUS_SIZES = {0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4, 13: 3, 128: 3}
_SQL_MODE, _CHARSET, _TIME_ZONE, _CATALOG, _DATABASES, _MICROSECONDS, _MARIA_MICROSECONDS = 1, 4, 5, 6, 12, 13, 128
_TOO_MANY_DATABASES = 254

Event = tuple[int, int, int, int, int, bytes]
"""Its type, time, server, the offset of its end (or 0), flags and body."""


class Query(NamedTuple):
    """A query event: a statement's text, with the session's settings that decide what it means."""

    schema: str
    text: bytes
    sql_mode: int
    collation: int
    has_failed: bool
    """A statement that failed is logged if it had done part of its work."""
    connection_collation: int = 0
    time_zone: str = ""
    """Empty unless the statement used it."""
    seconds: int = 0
    """When it began."""
    microseconds: int | None = None
    """None unless the statement used them."""


class EventChecker:
    """A validator of one dump's packets, which it must be given in order: it checks lengths and checksums."""

    def __init__(self) -> None:
        self.trailer = 4
        """The length of each event's checksum. We ask for one on what comes before the first file says."""

    def event(self, packet: bytes) -> Event:
        if len(packet) < 1 + _HEADER.size or packet[0]:
            raise DamagedError("a packet is no event")
        time, type_, server, size, end, flags = _HEADER.unpack_from(packet, 1)
        if size != len(packet) - 1:
            raise DamagedError("an event is not as long as it says")
        if type_ == FORMAT:
            self.trailer = _trailer(packet)
        elif self.trailer and not _is_sound(packet):
            raise DamagedError("an event fails its checksum")
        return type_, time, server, end, flags, packet[1 + _HEADER.size : len(packet) - self.trailer]


def _is_sound(packet: bytes) -> bool:
    # Data that is followed by its own CRC-32 always has this one.
    return zlib.crc32(memoryview(packet)[1:]) == 0x2144DF1C


def _trailer(packet: bytes) -> int:
    """A format description always ends in the algorithm and four more bytes."""
    if packet[1 + _HEADER.size :][:2] != b"\4\0" or packet[76:77] != bytes([_HEADER.size]):
        raise DamagedError("a binlog's format is not known")
    as_if_checked = packet[:-5] + b"\1" + packet[-4:]
    if packet[-5] != _is_sound(as_if_checked):
        raise DamagedError("a binlog's first event fails its checksum")
    return 4 * packet[-5]


def unpacked(body: bytes) -> Iterator[Event]:
    """The events of a compressed transaction, a few at a time."""
    cursor, fields = Cursor(body), {}
    while tag := cursor.length():
        fields[tag] = Cursor(cursor.sized()).length()
    remaining = fields.get(3, fields.get(1, 0))
    try:
        with pa.input_stream(pa.py_buffer(cursor.rest()), "zstd" if fields.get(2) == _ZSTD else None) as stream:
            while remaining > 0:
                time, type_, server, size, _, flags = _HEADER.unpack(stream.read(_HEADER.size))
                remaining -= size
                if not _HEADER.size <= size <= 1 << 30 or remaining < 0 or type_ == PAYLOAD:
                    raise DamagedError("a compressed transaction holds no events")
                yield type_, time, server, 0, flags, Cursor(stream.read(size - _HEADER.size)).take(size - _HEADER.size)
    except (OSError, struct.error, pa.ArrowException):
        raise DamagedError("a compressed transaction cannot be read") from None


def row_parts(type_: int, body: bytes) -> tuple[int, tuple[bytes, bytes], bytes]:
    """A row event's operation, the bitmaps of its columns, and its images."""
    operation, has_extra, is_compressed = ROWS[type_]
    cursor = Cursor(body, 8)
    if has_extra:
        cursor.take(cursor.number(2) - 2)
    size = (cursor.length() + 7) // 8
    before = cursor.take(size)
    after = cursor.take(size) if operation == UPDATE else before
    return operation, (before, after), _inflated(cursor) if is_compressed else body[cursor.at :]


def checks_foreign_keys(body: bytes) -> bool:
    """Of a row event: whether its session had foreign_key_checks on. If not, nothing cascaded."""
    return not body[6] & _NO_FOREIGN_KEY_CHECKS


def parse_query(type_: int, body: bytes, seconds: int = 0) -> Query:
    cursor = Cursor(body, 8)
    schema_size, error, status_size = cursor.number(1), cursor.number(2), cursor.number(2)
    cursor.take(13 if type_ == LOAD_QUERY else 0)
    found = _status(Cursor(cursor.take(status_size)))
    schema = cursor.take(schema_size + 1)[:-1].decode(errors="replace")
    text = _inflated(cursor) if type_ == COMPRESSED_QUERY else cursor.rest()
    collations, fraction = found.get(_CHARSET, b""), found.get(_MICROSECONDS) or found.get(_MARIA_MICROSECONDS)
    return Query(
        schema,
        text,
        int.from_bytes(found.get(_SQL_MODE, b""), "little"),
        int.from_bytes(collations[:2], "little"),
        bool(error),
        int.from_bytes(collations[2:4], "little"),
        found.get(_TIME_ZONE, b"").decode(errors="replace"),
        seconds,
        int.from_bytes(fraction, "little") if fraction else None,
    )


def _status(status: Cursor) -> dict[int, bytes]:
    """A query's settings, up to the first whose length we do not know. The ones that we need come before that."""
    found = {}
    while not status.is_at_end and (tag := status.number(1)) in (*_STATUS_SIZES, _TIME_ZONE, _CATALOG, _DATABASES):
        if tag != _DATABASES:
            found[tag] = status.take(_STATUS_SIZES.get(tag) or status.number(1))
            continue
        for _ in range(status.number(1) % _TOO_MANY_DATABASES):
            while status.number(1):
                pass
    return found


def _inflated(cursor: Cursor) -> bytes:
    size = int.from_bytes(cursor.take(cursor.number(1) & 7))
    return inflate(cursor.rest(), size)
