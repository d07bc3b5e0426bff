"""Places in the binlog, and what we keep to find one again."""

import struct
import uuid
from bisect import bisect_right
from collections.abc import Iterator

from pydantic import BaseModel, Field, ValidationError

from connectors.errors import LakehouseError
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.wire import Cursor
from connectors.types.batch import Position

FIRST_OFFSET = 4
_OFFSET_BITS = 40


def position_of(file: str, offset: int) -> Position:
    number = file.rpartition(".")[2]
    if not number.isdecimal() or int(number) >> 63 - _OFFSET_BITS:
        raise LakehouseError(
            f"A binlog file's name does not end in a number below {1 << 63 - _OFFSET_BITS:,}.",
            "Start the numbers again, with RESET BINARY LOGS AND GTIDS or RESET MASTER.",
        )
    return int(number) << _OFFSET_BITS | offset


def offset_of(position: Position) -> int:
    return position & (1 << _OFFSET_BITS) - 1


def start_of_file(position: Position) -> Position:
    return position - offset_of(position)


class BinlogResumeToken(BaseModel):
    """What we store beside a position, to find that place again, perhaps on another server."""

    server: str
    position: Position
    gtids: str | None = None
    """The transactions before the position, in the server's spelling. None if it has no GTIDs that we can use."""
    anchor: tuple[Position, int] | None = None
    """A recent event and its checksum, which tell this log from one that was begun again."""
    prepared: dict[str, list[Name]] = Field(default_factory=dict)
    """The XA transactions that are undecided, each with its tables."""

    @classmethod
    def parse(cls, text: str | None) -> "BinlogResumeToken | None":
        """None also for another kind of source's."""
        try:
            return cls.model_validate_json(text or "")
        except ValidationError:
            return None


class MariaGtids:
    """A MariaDB GTID position: the last transaction of each replication domain."""

    def __init__(self, text: str) -> None:
        spelt = (map(int, each.split("-")) for each in text.split(",") if each.strip())
        self.last = {domain: (server, number) for domain, server, number in spelt}

    def add(self, gtid: tuple[int, int, int]) -> None:
        self.last[gtid[0]] = gtid[1:]

    def __str__(self) -> str:
        return ",".join(f"{domain}-{server}-{number}" for domain, (server, number) in sorted(self.last.items()))


class MysqlGtids:
    """A MySQL GTID set: every transaction so far, as ranges of numbers for each server."""

    def __init__(self, text: str = "") -> None:
        self._edges: dict[int, list[int]] = {}
        """For each server, the starts and ends of its ranges, in order. An end is not included."""
        for server, *ranges in (each.strip().split(":") for each in text.split(",") if each.strip()):
            ends = ((each.split("-")[0], each.split("-")[-1]) for each in ranges)
            self._edges[uuid.UUID(server).int] = [edge for low, high in ends for edge in (int(low), int(high) + 1)]

    @classmethod
    def decoded(cls, data: bytes) -> "MysqlGtids | None":
        """None if it has tags, whose encoding is another."""
        cursor, gtids = Cursor(data), cls()
        if (count := cursor.number(8)) >> 56:
            return None
        for _ in range(count):
            server = int.from_bytes(cursor.take(16))
            gtids._edges[server] = [cursor.number(8) for _ in range(2 * cursor.number(8))]
        return gtids

    def add(self, gtid: tuple[int, int, int]) -> None:
        _, server, number = gtid
        edges = self._edges.setdefault(server, [])
        if (at := bisect_right(edges, number)) % 2:
            return
        joins_earlier, joins_later = edges[at - 1 : at] == [number], edges[at : at + 1] == [number + 1]
        edges[at - joins_earlier : at + joins_later] = [number, number + 1][joins_earlier : 2 - joins_later]

    def encoded(self) -> bytes:
        parts = (
            server.to_bytes(16) + struct.pack(f"<{1 + len(edges)}Q", len(edges) // 2, *edges)
            for server, edges in self._edges.items()
        )
        return struct.pack("<Q", len(self._edges)) + b"".join(parts)

    def __str__(self) -> str:
        return ",".join(":".join([str(uuid.UUID(int=each)), *self._ranges(each)]) for each in sorted(self._edges))

    def _ranges(self, server: int) -> Iterator[str]:
        edges = self._edges[server]
        return (f"{start}-{end - 1}" for start, end in zip(edges[::2], edges[1::2], strict=True))
