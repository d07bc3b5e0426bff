"""Receiving the binlog, and cutting it into pieces at transaction boundaries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from connectors.batch import Position
from connectors.sources.contract import Pass, Piece, Shape
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.catalog import Catalog
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import PassingServerError, Server
from connectors.sources.mysql.decoding import Decoding
from connectors.sources.mysql.images import RowEvent
from connectors.sources.mysql.packets import is_end
from connectors.sources.mysql.positions import Bookmark, start_of_file
from connectors.sources.mysql.programs import Programs
from connectors.sources.mysql.routes import Routes
from connectors.sources.mysql.statements import Ddl, Dml
from connectors.sources.mysql.table_map import Name, TableMap, parse_table_map
from connectors.sources.mysql.transactions import Item, Statement, Transactions

PIECE_BYTES = 24 << 20
_WAIT = 0.05
_ONCE = (None,)


class MysqlStream:
    def __init__(self, server: Server, binlog: Binlog, catalog: Catalog, charsets: Charsets, start: Bookmark) -> None:
        self.start = start.position
        self._server = server
        self._binlog = binlog
        self._catalog = catalog
        self._charsets = charsets
        self._routes = Routes({}, catalog.fold)
        has_gtids = binlog.gtids() is not None
        self._read = Transactions(start, self._is_wanted, is_mariadb=server.is_mariadb, has_gtids=has_gtids)
        self._dump = binlog.dump(start.gtids if has_gtids and start.gtids is not None else start.position, stops=False)
        self._steps = self._receive()
        self._position = start.position
        self._marks: list[Position] = []
        self._map_of = lru_cache(maxsize=4096)(self._parse_map)
        self._asked_about: set[TableMap] = set()
        self._holds_changes = False

    def follow(self, shapes: Mapping[str, Sequence[Shape]], passes: Mapping[str, Pass]) -> None:
        self._routes = Routes(shapes, self._catalog.fold)
        self._catalog.note_stream(self._routes.datasets.keys(), self._position)

    def mark(self, position: Position) -> None:
        self._marks.append(position)

    @property
    def holds_changes(self) -> bool:
        return self._holds_changes

    def acknowledge(self, position: Position) -> None:
        """The server keeps its binlog for a time, whoever needs it."""

    def close(self) -> None:
        self._dump.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> Piece:
        read, size, ddl_at = self._read, 0, None
        items: list[Item] = []
        effects: dict[int, list[Ddl] | Dml] = {}
        for _ in self._steps:
            size += read.size
            for item in read.take():
                if isinstance(item, Statement):
                    effects[len(items)] = found = self._binlog.effects(item, self._catalog.fold)
                    if not self._matters(found):
                        continue
                    ddl_at = ddl_at if isinstance(found, Dml) else item.position
                items.append(item)
            self._holds_changes = bool(items)
            # After DDL, other tables may be wanted.
            if size >= PIECE_BYTES or ddl_at or self._is_marked() or done():
                break
        self._holds_changes = False
        self._catch_up_with_catalog(items, ddl_at, refresh)
        decoding = self._decode(items, effects)
        # Without GTIDs, only a record of the new file lets the old one be purged.
        is_marked = self._is_marked() or (read.is_between and start_of_file(read.position) > self._position)
        if read.is_between:
            self._marks = [each for each in self._marks if each > read.position]
            self._position = read.position
            self._catalog.note_stream(self._routes.datasets.keys(), self._position)
        return Piece(
            decoding.changes,
            decoding.missed,
            read.position if read.is_between else None,
            marked=is_marked,
            full=size >= PIECE_BYTES,
            time=items[-1].time if items else None,
            bookmark=read.bookmark().model_dump_json() if read.is_between else None,
            doubts=decoding.doubts,
        )

    def _receive(self) -> Iterator[None]:
        """Pauses whenever the piece may have to end."""
        read = self._read
        while True:
            for packet in self._dump.receive(_WAIT):
                if is_end(packet):
                    raise PassingServerError(f"{self._server.name} ended its binlog's dump.", "It may be stopping.")
                for _ in read.feed(packet) or _ONCE:
                    if read.has_statement or read.size >= PIECE_BYTES // 8:
                        yield
            yield

    def _is_wanted(self, table: Name) -> bool:
        return self._catalog.fold(table) in self._routes.watched

    def _is_marked(self) -> bool:
        return self._read.is_between and any(each <= self._read.position for each in self._marks)

    def _matters(self, effects: list[Ddl] | Dml) -> bool:
        if isinstance(effects, Dml):
            return True
        watched = self._routes.watched
        names = {name for ddl in effects for name in (ddl.table, ddl.new_name) if name}
        return any(name in watched if name[1] else name[0] in {schema for schema, _ in watched} for name in names)

    def _catch_up_with_catalog(
        self, items: Sequence[Item], ddl_at: Position | None, refresh: Callable[[], None]
    ) -> None:
        routes, strange = self._routes, set()
        for table in map(self._map_of, {item.table_map for item in items if isinstance(item, RowEvent)}):
            if (dataset := routes.datasets.get(table.table)) and table not in self._asked_about:
                route = routes.find(dataset, table, self._read.position)
                strange |= set() if route and route.is_exact else {table}
        has_ddl = ddl_at is not None and ddl_at >= self._catalog.read_to
        if strange or has_ddl:
            self._asked_about |= strange
            self._catalog.expire(has_ddl=has_ddl)
            refresh()

    def _decode(self, items: Sequence[Item], effects: Mapping[int, list[Ddl] | Dml]) -> Decoding:
        decoding, watched = Decoding(self._routes, self._charsets, self._map_of), self._routes.watched
        programs = cache(partial(Programs, self._server))
        for at, item in enumerate(items):
            if isinstance(item, RowEvent):
                if self._map_of(item.table_map).table in watched:
                    decoding.add_rows(item)
            elif not isinstance(item, Statement):
                decoding.give_up(
                    [self._catalog.fold(item.table)] if item.table else watched, item.position, item.reason
                )
            elif isinstance(found := effects[at], Dml):
                reason = "the binlog has a statement in place of its rows"
                decoding.give_up(programs().reached(found, watched), item.position, reason)
            else:
                for ddl in found:
                    decoding.add_ddl(ddl, item)
        decoding.finish()
        return decoding

    def _parse_map(self, body: bytes) -> TableMap:
        table = parse_table_map(body, self._charsets.of_collation, is_mariadb=self._server.is_mariadb)
        return replace(table, table=self._catalog.fold(table.table))
