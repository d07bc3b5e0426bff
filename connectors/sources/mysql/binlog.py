"""The server's binlog files, and dumps of them."""

import secrets
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace

import pyarrow as pa

from connectors.errors import LakehouseError, TransientError
from connectors.sources.mysql import events, positions
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import DENIED, LOG_UNREADABLE, MysqlServer, Row, ignoring
from connectors.sources.mysql.effects import Ddl, DdlSession, Effects
from connectors.sources.mysql.packets import Packets, is_end
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken, MariaGtids, MysqlGtids
from connectors.sources.mysql.statements import effects_of
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.transactions import Statement, Transactions, fingerprint
from connectors.sources.mysql.wire import DamagedError
from connectors.types.batch import Position

_DUMP, _DUMP_BY_GTID = 0x12, 0x1E
_STOP_AT_END, _THROUGH_GTID = 1, 4
_HEARTBEAT = 500_000_000
"""In nanoseconds."""
_SESSION = f"""SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4,
@master_heartbeat_period = {_HEARTBEAT}, @source_heartbeat_period = {_HEARTBEAT}"""


class Dump:
    """A replica's connection, on which the server sends its binlog from a given place."""

    def __init__(self, server: MysqlServer, start: tuple[str, int] | str, *, stops: bool) -> None:
        """`start` is a file and an offset, or the GTIDs that we have."""
        self._server = server
        self._connection = server.connect()
        # The server ends an earlier dump to the same replica, so each has an id of its own.
        flags, replica = _STOP_AT_END * stops, 1 << 31 | secrets.randbits(31)
        with server.explained("send its binlog"), self._connection.discarded_on_error():
            self._connection.run(_SESSION)
            if isinstance(start, str) and server.is_mariadb:
                self._connection.run("SET @slave_connect_state = %s", [start])
                start = "", FIRST_OFFSET
            if isinstance(start, str):
                gtids = MysqlGtids(start).encoded()
                request = struct.pack("<HIIQI", flags | _THROUGH_GTID, replica, 0, FIRST_OFFSET, len(gtids)) + gtids
            else:
                request = struct.pack("<IHI", start[1], flags, replica) + start[0].encode()
            self._packets = Packets(self._connection, _DUMP_BY_GTID if isinstance(start, str) else _DUMP, request)

    def receive(self, wait: float) -> list[bytes]:
        with self._server.explained("send its binlog"):
            return self._packets.receive(wait)

    def to_its_end(self) -> Iterator[bytes]:
        while True:
            for packet in self.receive(1):
                if is_end(packet):
                    return
                yield packet

    def close(self) -> None:
        self._packets.interrupt()
        self._connection.discard()


class Binlog:
    """One server's binlog: its end, its files, the DDL between two positions, and whether it goes on from a token."""

    def __init__(self, server: MysqlServer) -> None:
        self.server = server
        self.charsets = Charsets(server)

    def end(self) -> Position:
        file, offset, *_ = self._status()
        return positions.position_of(file, offset)

    def filters(self) -> tuple[list[str], list[str]]:
        """The only schemas that are logged, if any are named, and those that are not."""
        only, ignored = (list(filter(None, names.split(","))) for names in self._status()[2:4])
        return only, ignored

    def end_if_readable(self) -> Position:
        """Reload and compare needs neither a binlog nor the right to see it."""
        try:
            return self.end()
        except TransientError:
            raise
        except LakehouseError:
            return 0

    def files(self) -> dict[Position, tuple[str, int]]:
        """By the position of its start: each one's name and size."""
        rows = self.server.ask("SHOW BINARY LOGS", doing="list its binlog files")
        return {positions.position_of(name, 0): (name, size) for name, size, *_ in rows}

    def gtids(self) -> str | None:
        """What the server has executed. None if it has no GTIDs that we can use."""
        if self.server.is_mariadb:
            return str(self.server.ask("SELECT @@gtid_binlog_pos")[0][0])
        [(mode, executed)] = self.server.ask("SELECT @@gtid_mode, @@global.gtid_executed")
        try:
            return str(MysqlGtids(executed)) if mode == "ON" else None
        except ValueError:
            # It has tags.
            return None

    def dump(self, start: Position | str, *, stops: bool) -> Dump:
        if isinstance(start, str):
            return Dump(self.server, start, stops=stops)
        name, _ = self.files().get(positions.start_of_file(start), ("gone", 0))
        return Dump(self.server, (name, positions.offset_of(start) & 0xFFFFFFFF), stops=stops)

    def first_events(self, start: Position | str, count: int) -> list[events.Event] | None:
        """Up to `count` of those that a dump begins with. None if the server refuses to begin there."""
        checker = events.EventChecker()
        with ignoring(LOG_UNREADABLE), closing(self.dump(start, stops=True)) as dump:
            return [checker.event(packet) for _, packet in zip(range(count), dump.to_its_end(), strict=False)]
        return None

    def ddl_between(self, start: Position, end: Position, fold: Callable[[Name], Name]) -> list[tuple[Position, Ddl]]:
        """Nothing, if that part of the log cannot be read."""
        begun, found = BinlogResumeToken(server="", position=start), []
        read = Transactions(begun, lambda _: False, is_mariadb=self.server.is_mariadb, has_gtids=False)
        with suppress(DamagedError), ignoring(LOG_UNREADABLE, *DENIED), closing(self.dump(start, stops=True)) as dump:
            for packet in dump.to_its_end():
                for _ in read.feed(packet) or ():
                    pass
                for item in read.take() if read.items else ():
                    effects = self.effects(item, fold) if isinstance(item, Statement) else []
                    found += [(item.position, each) for each in effects if isinstance(each, Ddl)]
                if read.position >= end:
                    break
            return found
        return []

    def effects(self, statement: Statement, fold: Callable[[Name], Name]) -> Effects:
        query = statement.query
        utf8 = self.charsets.to_utf8(pa.array([query.text]), self.charsets.of_collation(query.collation or 63))
        text = utf8[0].as_py().decode(errors="replace")
        session = DdlSession(
            sql_mode=query.sql_mode,
            charsets=tuple(map(self.charsets.of_collation, (query.collation, query.connection_collation))),
            time_zone=query.time_zone,
            seconds=query.seconds,
            microseconds=query.microseconds,
            is_mariadb=self.server.is_mariadb,
            is_whole=not query.has_failed and not statement.uses_temporary,
        )
        return [
            replace(e, table=fold(e.table), new_name=e.new_name and fold(e.new_name), session=session)
            if isinstance(e, Ddl)
            else e
            for e in effects_of(text, query.schema, query.sql_mode, is_mariadb=self.server.is_mariadb)
        ]

    def gap_after(self, token: BinlogResumeToken) -> str | None:
        """Why we cannot go on from our resume token. None if we can."""
        if token.server != self.server.id:
            goes_on = self._goes_on_by_gtid(token)
            return None if goes_on else "another server took over, whose binlog does not go on from ours"
        files, file = self.files(), positions.start_of_file(token.position)
        if file < min(files):
            return None if self._goes_on_by_gtid(token) else "the binlog that we needed had been purged"
        if file not in files or files[file][1] < positions.offset_of(token.position) or self.has_anchor(token) is False:
            return "the server was restored to an earlier state, or its binlog was reset"
        if token.gtids is not None and self.gtids() is not None:
            return None if self._goes_on_by_gtid(token) else "the server's GTIDs no longer go on from ours"
        return "our place is over 4 GB into a binlog file" if positions.offset_of(token.position) >> 32 else None

    def has_anchor(self, token: BinlogResumeToken) -> bool | None:
        """Whether the log has the very event that we last saw. None if that cannot be told."""
        if token.anchor is None:
            return None
        position, expected = token.anchor
        if positions.start_of_file(position) not in self.files() or positions.offset_of(position) >> 32:
            return None
        try:
            found = self.first_events(position, 4) or []
        except DamagedError:
            return False
        kinds = [events.FORMAT] if positions.offset_of(position) == FIRST_OFFSET else events.BEGINNINGS
        return next((fingerprint(event) for event in found if event[0] in kinds), None) == expected

    def shares_history(self, earlier_id: str, token: BinlogResumeToken | None) -> bool:
        """Whether this server has transactions from the one with that id, or from one that it had them from."""
        ours = token.gtids if token and token.gtids else ""
        if self.server.is_mariadb:
            [(state,)] = self.server.ask("SELECT @@gtid_binlog_state")
            # Any number of unrelated servers have the id 1, so this one's own transactions prove nothing.
            theirs = {each.split("-")[1] for each in state.split(",") if each} - {self.server.id}
            return bool(theirs & {earlier_id, *(each.split("-")[1] for each in ours.split(",") if each)})
        [(executed,)] = self.server.ask("SELECT @@global.gtid_executed")
        origins = [earlier_id, *(part[:36] for part in ours.split(","))]
        return any(each in executed for each in origins if len(each) == 36)

    def _goes_on_by_gtid(self, token: BinlogResumeToken) -> bool:
        theirs = self.gtids()
        if token.gtids is None or theirs is None or (token.gtids and (":" in token.gtids) == self.server.is_mariadb):
            return False
        # Neither server objects to GTIDs from a domain or an origin that it has never heard of.
        if self.server.is_mariadb:
            has_ours = MariaGtids(token.gtids).last.keys() <= MariaGtids(theirs).last.keys()
        else:
            has_ours = self.server.ask("SELECT GTID_SUBSET(%s, %s)", [token.gtids, theirs])[0][0]
        return bool(has_ours) and self.first_events(token.gtids, 2) is not None

    def _status(self) -> Row:
        is_renamed = not self.server.is_mariadb and self.server.version >= (8, 2)
        rows = self.server.ask(f"SHOW {'BINARY LOG' if is_renamed else 'MASTER'} STATUS", doing="show its binlog")
        if not rows:
            raise LakehouseError(f"{self.server.name} has no binlog.", "Start it with log_bin.")
        return rows[0]
