"""From events to what committed, in order, and the place that has been reached. Nothing here does any I/O.

A transaction is whole in the binlog, so its position is that of its first event.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from connectors.sources.mysql import events, positions
from connectors.sources.mysql.events import Event, Query
from connectors.sources.mysql.images import RowEvent
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken, MariaGtids, MysqlGtids
from connectors.sources.mysql.table_map import Name, table_of
from connectors.sources.mysql.wire import Cursor, DamagedError
from connectors.types.batch import Position
from connectors.types.sizes import CELL_BYTES

HELD_BYTES = 12 << 20
"""A larger transaction is handed on in parts, and undecided XA transactions are not held beyond this."""
_EVENT_COST = 250
"""About what Python needs to hold an event, beside its bytes."""
_STANDALONE, _HAS_COMMIT_ID, _PREPARED_XA, _DECIDED_XA = 1, 2, 64, 128
_STARTS_ALTER, _UNDOES_ALTER = 2, 8
_CONTROL = re.compile(rb"(BEGIN$|COMMIT$|ROLLBACK$|ROLLBACK TO|SAVEPOINT|XA \w+) ?(.*)", re.DOTALL)


class Statement(NamedTuple):
    """A committed statement that the binlog has as text, such as DDL."""

    query: Query
    uses_temporary: bool
    position: Position
    time: int


class Unknown(NamedTuple):
    """Something changed, and the log does not say how."""

    table: Name | None
    """None if it could be any."""
    reason: str
    position: Position
    time: int
    through: Name | None = None
    """If given, it changed only if this is a MERGE table."""


Item = RowEvent | Statement | Unknown


@dataclass
class _Open:
    position: Position
    time: int
    gtid: tuple[int, int, int] | None
    anchor: tuple[Position, int] | None
    is_standalone: bool
    is_xa: bool = False
    is_void: bool = False
    """Whether it only starts or abandons an ALTER that MariaDB logs in two phases."""
    xid: str = ""
    items: list[Item] = field(default_factory=list)
    size: int = 0
    is_split: bool = False
    maps: dict[bytes, tuple[bytes, Name, bool]] = field(default_factory=dict)
    """By the table's number: its map, its name, and whether it is wanted."""
    savepoints: dict[bytes, int] = field(default_factory=dict)
    written: set[bytes] = field(default_factory=set)
    """The numbers of the unwanted tables that it has had rows of since the last table map."""

    @property
    def tables(self) -> list[Name]:
        return sorted({table for _, table, _ in self.maps.values()})


class Transactions:
    """An assembler of events into transactions. It gives only what committed, in commit order."""

    def __init__(
        self, start: BinlogResumeToken, is_wanted: Callable[[Name], bool], *, is_mariadb: bool, has_gtids: bool
    ) -> None:
        self.position = start.position
        """Every transaction before this has been put in `items`."""
        self.items: list[Item] = []
        self.size = 0
        self.has_statement = False
        self._start = start
        self.merge_parts: Collection[Name] = ()
        """The wanted tables that a MERGE table could write to, in lower case."""
        self._is_wanted = is_wanted
        self._has_gtids = has_gtids
        kind = MariaGtids if is_mariadb else MysqlGtids
        self._gtids: MariaGtids | MysqlGtids | None = None if start.gtids is None else kind(start.gtids)
        self._anchor = start.anchor
        self._prepared = dict(start.prepared)
        self._held: dict[str, _Open] = {}
        self._checker = events.EventChecker()
        self._file = b""
        self._at = 0
        """Where the last event ended."""
        self._open: _Open | None = None
        self._tables: dict[bytes, Name] = {}

    @property
    def is_between(self) -> bool:
        """Whether `items` ends where a transaction does."""
        return not (self._open and self._open.is_split and not self._open.is_xa)

    def resume_token(self) -> BinlogResumeToken:
        gtids = None if self._gtids is None else str(self._gtids)
        return BinlogResumeToken(
            server=self._start.server, position=self.position, gtids=gtids, anchor=self._anchor, prepared=self._prepared
        )

    def take(self) -> list[Item]:
        items, self.items, self.size, self.has_statement = self.items, [], 0, False
        return items

    def feed(self, packet: bytes) -> Iterator[None] | None:
        """For a compressed transaction, gives an iterator to exhaust before the next packet."""
        event = type_, _, _, end, _, body = self._checker.event(packet)
        if end and (type_ != events.HEARTBEAT or body.endswith(self._file)):
            # An event has only the low 32 bits of its offset.
            self._at += (end - self._at) & 0xFFFFFFFF
        if type_ == events.PAYLOAD:
            return self._unpack(body)
        self._take_in(event, len(packet) - 1)
        return None

    def _unpack(self, body: bytes) -> Iterator[None]:
        for event in events.unpacked(body):
            self._take_in(event, 0)
            yield

    def _take_in(self, event: Event, size: int) -> None:
        type_, time, _, _, flags, body = event
        if type_ in events.ROWS or type_ == events.PARTIAL_UPDATE:
            self._rows(type_, body)
        elif type_ == events.TABLE_MAP:
            self._map(body)
        elif type_ in events.BEGINNINGS:
            self._begin(event, size)
        elif type_ == events.COMMIT:
            self._commit()
        elif type_ in events.QUERIES:
            self._query(events.parse_query(type_, body, time), flags)
        elif type_ == events.XA_PREPARE:
            self._commit() if Cursor(body).number(1) else self._prepare()
        elif type_ == events.ROTATE:
            cursor = Cursor(body)
            offset, self._file = cursor.number(8), cursor.rest()
            self._at = positions.position_of(self._file.decode(errors="replace"), positions.offset_of(offset))
        elif type_ == events.FORMAT:
            self._new_file(event)
        elif type_ == events.PREVIOUS_GTIDS:
            if self._gtids is None and self._has_gtids and self._at > self._start.position:
                self._gtids = MysqlGtids.decoded(body)
        elif type_ not in events.CHANGE_NOTHING and type_ != events.HEARTBEAT and not flags & events.IGNORABLE:
            said = "an incident" if type_ == events.INCIDENT else f"an event of type {type_}, which we don't know"
            self._unknown(f"the binlog has {said}", time)
        if self._open is None:
            self.position = max(self.position, self._at)

    def _unknown(self, reason: str, time: int) -> None:
        if self._at <= self._start.position:
            return
        self.items.append(Unknown(None, reason, self._open.position if self._open else self._at - 1, time * 1_000_000))
        if self._open and self._open.is_standalone:
            self._commit()

    def _new_file(self, event: Event) -> None:
        if self._open:
            # A crash left the last file with half a transaction, which never committed.
            self._open.gtid = None
            self._undo(0)
            self._commit()
        file = positions.start_of_file(self._at)
        if file >= positions.start_of_file(self.position) and (self._anchor is None or self._anchor[0] < file):
            self._anchor = file + FIRST_OFFSET, fingerprint(event)

    def _begin(self, event: Event, size: int) -> None:
        type_, time, server, _, _, body = event
        if self._open:
            raise DamagedError("a transaction begins inside another")
        cursor, position, gtid = Cursor(body), self._at - size, None
        time, is_standalone, is_xa, is_void = time * 1_000_000, True, False, False
        if type_ == events.MARIA_GTID:
            number, domain, flags = cursor.number(8), cursor.number(4), cursor.number(1)
            gtid, is_standalone, is_xa = (domain, server, number), bool(flags & _STANDALONE), bool(flags & _PREPARED_XA)
            more = b"" if flags & (_PREPARED_XA | _DECIDED_XA) else cursor.rest()[8 * bool(flags & _HAS_COMMIT_ID) :]
            is_void = bool(int.from_bytes(more[:1]) & (_STARTS_ALTER | _UNDOES_ALTER))
        elif type_ != events.TAGGED_GTID:
            _, origin, number, _ = cursor.take(1), cursor.take(16), cursor.number(8), cursor.take(17)
            gtid = (0, int.from_bytes(origin), number) if type_ == events.GTID else None
            time = cursor.number(7) & (1 << 55) - 1 or time
        if gtid is None and position >= self._start.position:
            self._gtids = None
        self._open = _Open(position, time, gtid, (position, fingerprint(event)), is_standalone, is_xa, is_void)

    def _map(self, body: bytes) -> None:
        open_, content = self._inside(), body[6:]
        if (table := self._tables.get(content)) is None:
            self._tables = self._tables if len(self._tables) < 10_000 else {}
            table = self._tables[content] = table_of(Cursor(content, 2))
        # An XA transaction may commit after its table has come to be wanted.
        open_.maps[body[:6]] = content, table, open_.is_xa or self._is_wanted(table)
        open_.written.clear()

    def _rows(self, type_: int, body: bytes) -> None:
        open_ = self._inside()
        if (found := open_.maps.get(body[:6])) is None:
            raise DamagedError("a row event has no table map")
        content, table, is_wanted = found
        if is_wanted and type_ == events.PARTIAL_UPDATE:
            self._hold(Unknown(table, "the binlog has only part of a JSON value", open_.position, open_.time), 0)
        elif is_wanted:
            operation, columns, images = events.row_parts(type_, body)
            event = RowEvent(
                content, operation, columns, images, open_.position, open_.time, events.checks_foreign_keys(body)
            )
            self._hold(event, len(images) + _nulls_in(images, len(columns[0])) * CELL_BYTES)
        elif self.merge_parts and body[:6] not in open_.written:
            open_.written.add(body[:6])
            # The rows are logged as the MERGE table's own, after a map of each of its parts.
            for _, part, _ in open_.maps.values():
                if (part[0].lower(), part[1].lower()) in self.merge_parts:
                    reason = "it may have been written through a MERGE table"
                    self._hold(Unknown(part, reason, open_.position, open_.time, through=table), 0)

    def _query(self, query: Query, flags: int) -> None:
        open_, control = self._inside(), _CONTROL.match(query.text)
        verb, subject = control.groups() if control else (None, b"")
        if open_.is_void:
            pass
        elif verb is None:
            statement = Statement(query, bool(flags & events.USES_TEMPORARY), open_.position, open_.time)
            self._hold(statement, len(query.text))
            # CREATE TABLE ... SELECT goes on with its rows.
            open_.is_standalone &= not query.text.endswith(b" START TRANSACTION")
        elif verb in (b"BEGIN", b"XA START"):
            open_.is_standalone, open_.is_xa = False, verb != b"BEGIN"
        elif verb == b"XA END":
            open_.xid = subject.decode(errors="replace")
        elif verb in (b"XA COMMIT", b"XA ROLLBACK"):
            self._decide(subject.decode(errors="replace"), commits=verb == b"XA COMMIT")
        elif verb == b"SAVEPOINT":
            open_.savepoints[subject.strip(b'`"').lower()] = len(open_.items)
        elif verb.startswith(b"ROLLBACK"):
            self._undo(open_.savepoints.get(subject.strip(b'`"').lower(), 0))
        if open_.is_standalone or verb in (b"COMMIT", b"ROLLBACK", b"XA COMMIT", b"XA ROLLBACK"):
            self._commit()

    def _inside(self) -> _Open:
        if self._open is None:
            raise DamagedError("an event is outside any transaction")
        return self._open

    def _hold(self, item: Item, size: int) -> None:
        open_ = self._inside()
        open_.items.append(item)
        open_.size += size + _EVENT_COST
        if open_.size >= HELD_BYTES:
            open_.is_split = True
            if open_.is_xa:
                open_.items, open_.size = [each for each in open_.items if not isinstance(each, RowEvent)], 0
            else:
                self._hand_on(open_)

    def _undo(self, keep: int) -> None:
        """A rollback is logged when it could not undo everything, so the reload says what it did undo."""
        open_ = self._inside()
        keep = 0 if open_.is_split else keep
        open_.items[keep:] = [each for each in open_.items[keep:] if not isinstance(each, RowEvent)]
        reason = "the binlog has a transaction that was partly rolled back"
        open_.items += [Unknown(table, reason, open_.position, open_.time) for table in open_.tables]

    def _prepare(self) -> None:
        open_ = self._inside()
        if open_.position >= self._start.position:
            self._prepared[open_.xid] = open_.tables
            if not open_.is_split and sum(each.size for each in self._held.values()) + open_.size <= HELD_BYTES:
                self._held[open_.xid] = open_
        self._end(open_)

    def _decide(self, xid: str, *, commits: bool) -> None:
        open_ = self._inside()
        if open_.position < self._start.position:
            return
        tables, held = self._prepared.pop(xid, None), self._held.pop(xid, None)
        if commits and held:
            open_.items += [each._replace(position=open_.position, time=open_.time) for each in held.items]
            open_.size += held.size
        elif commits:
            self._lose_xa(open_, tables)

    def _lose_xa(self, open_: _Open, tables: list[Name] | None) -> None:
        reason = "an XA transaction committed, whose rows we no longer held"
        names: list[Name | None] = [None] if tables is None else [*tables]
        open_.items = [Unknown(table, reason, open_.position, open_.time) for table in names]

    def _commit(self) -> None:
        open_ = self._inside()
        if open_.is_xa and open_.is_split:
            self._lose_xa(open_, open_.tables)
        self._hand_on(open_)
        self._end(open_)

    def _hand_on(self, open_: _Open) -> None:
        # Asked for by GTID, the server may begin with transactions that were committing when we first looked.
        if open_.position >= self._start.position:
            self.items += open_.items
            self.size += open_.size
            self.has_statement |= any(isinstance(each, Statement) for each in open_.items[:1])
        open_.items, open_.size = [], 0

    def _end(self, open_: _Open) -> None:
        if open_.gtid and self._gtids is not None:
            self._gtids.add(open_.gtid)
        if open_.gtid or self._gtids is None:
            self._anchor = open_.anchor
        self._open, self.position = None, max(self.position, self._at, open_.position + 1)


def _nulls_in(images: bytes, bitmap_size: int) -> int:
    """About how many NULLs an event's rows have, going by the first. Each is one bit, and a value two bytes or so."""
    # The last byte may be padded with ones.
    nulls = int.from_bytes(images[: bitmap_size - 1]).bit_count()
    return nulls and nulls * len(images) // (bitmap_size + 2 * (8 * bitmap_size - nulls))


def fingerprint(event: Event) -> int:
    """The server changes a format description's body as it sends it."""
    type_, time, server, _, _, body = event
    return zlib.crc32(b"" if type_ == events.FORMAT else body, zlib.crc32(f"{type_} {time} {server}".encode()))
