from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from connectors.sources.capabilities.stream import Lag, LogBatch, Stream
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.arrivals import find_arrivals
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.computing import VirtualColumns
from connectors.sources.mysql.connection import TransientServerError
from connectors.sources.mysql.decoding import Decoding
from connectors.sources.mysql.effects import Ddl, Dml, Effects
from connectors.sources.mysql.images import RowEvent
from connectors.sources.mysql.packets import is_end
from connectors.sources.mysql.positions import BinlogResumeToken, offset_of, start_of_file
from connectors.sources.mysql.programs import IndirectWrites
from connectors.sources.mysql.renames import Renames
from connectors.sources.mysql.routes import MysqlRoutes
from connectors.sources.mysql.table_map import Name, TableMap, parse_table_map
from connectors.sources.mysql.transactions import Item, Statement, Transactions
from connectors.types.batch import Position

BATCH_BYTES = 24 << 20
_WAIT = 0.05
_ONCE = (None,)
_IN_PLACE_OF_ROWS = "the binlog has a statement in place of its rows"
_UNSEEN = f"{_IN_PLACE_OF_ROWS}, and we cannot see all that it may have fired or called"


class MysqlStream(Stream):
    """A binlog dump's events, as batches of changes that are cut at transaction boundaries."""

    holds_changes = False

    def __init__(self, catalog: MysqlCatalog, start: BinlogResumeToken) -> None:
        self.start = start.position
        self._catalog = catalog
        self._binlog = binlog = catalog.binlog
        self._routes = MysqlRoutes({}, catalog.fold)
        self._renames = Renames({}, catalog.fold)
        self._wanted: set[Name] = set()
        self._untraced: set[str] = set()
        has_gtids = binlog.gtids() is not None
        self._read = Transactions(start, self._is_wanted, is_mariadb=binlog.server.is_mariadb, has_gtids=has_gtids)
        self._dump = binlog.dump(start.gtids if has_gtids and start.gtids is not None else start.position, stops=False)
        self._steps = self._receive()
        self._position = start.position
        self._watermarks: list[Position] = []
        self._map_of = lru_cache(maxsize=4096)(self._parse_map)
        self._asked_about: set[TableMap] = set()
        self._indirect = IndirectWrites(binlog)
        self._virtual = VirtualColumns(binlog.server, binlog.charsets)
        self._rekeyed: set[str] = set()

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self._routes = MysqlRoutes(schema_versions, self._catalog.fold)
        self._renames = Renames(schema_versions, self._catalog.fold)
        self._wanted = self._routes.watched | self._renames.former_names
        self._read.merge_parts = {(schema.lower(), table.lower()) for schema, table in self._routes.myisam}
        self._catalog.note_stream(self._routes.datasets.keys(), self._position)

    def emit_watermark(self) -> Position:
        """Nothing need be written, since the dump has every event of the binlog."""
        self._watermarks.append(self._binlog.end())
        return self._watermarks[-1]

    def probe_lag(self) -> Lag:
        end = self._binlog.end()
        first, last = start_of_file(self._position), start_of_file(end)
        files = self._binlog.files() if first < last else {}
        whole = sum(size for file, (_, size) in files.items() if first <= file < last)
        return Lag(end, whole + offset_of(end) - offset_of(self._position))

    def close(self) -> None:
        self._virtual.close()
        self._dump.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        read, size, ddl_at = self._read, 0, None
        items: list[Item] = []
        effects: dict[int, Effects] = {}
        for _ in self._steps:
            size += read.size
            for item in read.take():
                if isinstance(item, Statement):
                    effects[len(items)] = found = self._binlog.effects(item, self._catalog.fold)
                    ddl_at = item.position if self._may_change_schema(found) else ddl_at
                items.append(item)
            self.holds_changes = bool(items)
            # After DDL, other tables may be wanted.
            if size >= BATCH_BYTES or ddl_at or self._is_at_watermark() or done():
                break
        self.holds_changes = False
        self._refresh_catalog(items, ddl_at, refresh)
        decoding = self._decode(items, effects)
        # Without GTIDs, only a record of the new file lets the old one be purged.
        has_watermark = self._is_at_watermark() or (read.is_between and start_of_file(read.position) > self._position)
        if read.is_between:
            self._watermarks = [each for each in self._watermarks if each > read.position]
            self._position = read.position
            self._catalog.note_stream(self._routes.datasets.keys(), self._position)
        return LogBatch(
            decoding.changes,
            read.position if read.is_between else None,
            has_watermark=has_watermark,
            is_full=size >= BATCH_BYTES,
            time=items[-1].time if items else None,
            resume_token=read.resume_token().model_dump_json() if read.is_between else None,
            missed=decoding.missed,
            cascade_checks=decoding.cascade_checks,
        )

    def _receive(self) -> Iterator[None]:
        """Pauses whenever the batch may have to end."""
        read = self._read
        server = self._binlog.server
        while True:
            for packet in self._dump.receive(_WAIT):
                if is_end(packet):
                    raise TransientServerError(f"{server.name} ended its binlog's dump.", "It may be stopping.")
                for _ in read.feed(packet) or _ONCE:
                    if read.has_statement or read.size >= BATCH_BYTES // 8:
                        yield
            yield

    def _is_wanted(self, table: Name) -> bool:
        return self._catalog.fold(table) in self._wanted

    def _is_at_watermark(self) -> bool:
        return self._read.is_between and any(each <= self._read.position for each in self._watermarks)

    def _may_change_schema(self, effects: Effects) -> bool:
        if any(isinstance(each, Dml) and each.schemas is None for each in effects):
            return True
        watched = self._wanted
        names = {name for ddl in effects if isinstance(ddl, Ddl) for name in (ddl.table, ddl.new_name) if name}
        return any(name in watched if name[1] else name[0] in {schema for schema, _ in watched} for name in names)

    def _refresh_catalog(self, items: Sequence[Item], ddl_at: Position | None, refresh: Callable[[], None]) -> None:
        routes, unmatched = self._routes, set()
        named = map(self._renames.item, items)
        for table in map(self._map_of, {item.table_map for item in named if isinstance(item, RowEvent)}):
            if (dataset := routes.datasets.get(table.table)) and table not in self._asked_about:
                unmatched |= set() if routes.find(dataset, table, self._read.position) else {table}
        has_ddl = ddl_at is not None and ddl_at >= self._catalog.read_to
        if unmatched or has_ddl:
            self._asked_about |= unmatched
            self._catalog.expire(has_ddl=has_ddl)
            refresh()

    def _decode(self, items: Sequence[Item], effects: Mapping[int, Effects]) -> Decoding:
        routes, fold = self._routes, self._catalog.fold
        decoding = Decoding(routes, self._binlog.charsets, self._map_of, self._catalog.volatile, self._virtual)
        for dataset in routes.rekeyed - self._rekeyed:
            decoding.reload(dataset, self._position, "its key has values that print alike")
        self._rekeyed = routes.rekeyed
        for dataset in self._renames.untraced - self._untraced:
            decoding.reload(
                dataset, self._binlog.end(), "it was renamed, and the binlog's events could not be traced to it"
            )
        self._untraced = self._renames.untraced
        for at, item in enumerate(map(self._renames.item, items)):
            if isinstance(item, RowEvent):
                if self._map_of(item.table_map).table in routes.watched:
                    decoding.add_rows(item)
            elif isinstance(item, Statement):
                self._add_statement(decoding, item, effects[at])
            elif item.through is None or self._indirect.may_be_merge(fold(item.through), item.position):
                decoding.reload_tables([fold(item.table)] if item.table else routes.watched, item.position, item.reason)
        decoding.finish()
        find_arrivals(self._catalog, decoding)
        return decoding

    def _add_statement(self, decoding: Decoding, statement: Statement, effects: Effects) -> None:
        routes, indirect, position = self._routes, self._indirect, statement.position
        for each in effects:
            if isinstance(each, Dml):
                reached = indirect.reached(each, position, routes.watched)
                decoding.reload_tables(reached, position, _UNSEEN if reached is routes.watched else _IN_PLACE_OF_ROWS)
                for dataset in self._renames.renamed_after(position):
                    decoding.reload(dataset, position, _IN_PLACE_OF_ROWS)
                continue
            if indirect.outdates_programs(each, position):
                decoding.reload_tables(routes.watched, position, _UNSEEN)
            if isinstance(each, Ddl):
                decoding.add_ddl(self._renames.ddl(each, position), statement)
                empties_other = each.is_truncation and each.table not in routes.datasets and routes.myisam
                may_empty_parts = empties_other and indirect.may_be_merge(each.table, position)
                if may_empty_parts or indirect.outdates_engine(each, position):
                    decoding.reload_tables(routes.myisam, position, "it may have been changed through a MERGE table")

    def _parse_map(self, body: bytes) -> TableMap:
        table = parse_table_map(body, self._binlog.charsets.of_collation, is_mariadb=self._binlog.server.is_mariadb)
        return replace(table, table=self._catalog.fold(table.table))
