"""Reading a table in ranges of its key, or by keys, each in a short snapshot of its own, or else a short read lock."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.sources.capabilities.chunks import ChunkReader, OpenChunk, Range, ReadStart
from connectors.sources.capabilities.read import Cancellable, Waiting
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.mysql import consistent_snapshot, key_lookups, key_ranges, partitions, results
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.connection import MysqlConnection, quoted
from connectors.sources.mysql.key_ranges import KeyRange
from connectors.sources.mysql.low_watermark import low_watermark
from connectors.sources.mysql.reading import ReadPool, diagnosed, live_columns, now
from connectors.sources.mysql.replica import Replica
from connectors.sources.mysql.tables import MysqlColumn
from connectors.sources.mysql.values import kinds_of
from connectors.sources.problems import altered
from connectors.types.batch import Position, Rows

STALL = 120
"""Seconds that a chunk may stall before the server ends it. DDL waits for it, and all queries queue behind DDL."""

_Selections = Callable[[Mapping[str, MysqlColumn]], Iterable[tuple[str, pa.Array | None]]]
"""From a table's columns to what follows FROM in each of a chunk's queries, and the only keys that it is to give."""


class MysqlChunkReader(Cancellable, ChunkReader):
    """A reader of chunks, each on a connection of its own."""

    def __init__(self, catalog: MysqlCatalog, replica: Replica | None = None) -> None:
        super().__init__()
        self._catalog = catalog
        self._binlog = catalog.binlog
        self._replica = replica
        self._primary = ReadPool(catalog.binlog.server)
        self._pool = ReadPool(replica.server) if replica else self._primary
        """Where rows are read."""
        self._goals: dict[str, tuple[Dataset, Position, str]] = {}
        """By dataset: what the replica must have applied, for this definition and for starts up to this position."""

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        def wait(reason: str) -> None:
            self._require_not_cancelled()
            waiting(reason)

        dataset, server = version.dataset, self._binlog.server
        with self._session(self._primary, version) as connection:
            live_columns(server, dataset)
            # Before the position, so that no change after the position seems older.
            time = now(server)
            start = ReadStart(low_watermark(self._binlog, dataset, connection, wait), time)
        if self._replica:
            with self._session(self._pool, version) as connection:
                goal = self._goal(self._replica, dataset, start.position)
                self._replica.wait_for(goal, connection, wait, is_patient=True)
        return start

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        if parts is None:
            return self._next_range(version, None, resume_token, size)
        names = tuple(each for each in version.dataset.bounds if each in parts)
        if not self._may_have_rows(version, names, is_begun=resume_token is not None):
            return Range(KeyRange(partitions=()).model_dump_json(), None, 1.0)
        part = self._next_range(version, names, resume_token, size)
        scope = KeyRange.model_validate_json(part.scope).model_copy(update={"partitions": names})
        return replace(part, scope=scope.model_dump_json())

    def _may_have_rows(self, version: SchemaVersion, names: Sequence[str], *, is_begun: bool) -> bool:
        """A dropped partition's range passes to the next, whose index can often tell at once that it has none of it."""
        dataset, first = version.dataset, version.dataset.layout.key_ids[:1]
        with self._session(self._pool, version) as connection:
            self._take_snapshot(connection, dataset, 0)
            self._require_partitions(dataset)
            if is_begun or not names or not all(each and each[0].columns[:1] == first for each in version.within):
                return bool(names)
            table, condition = quoted(dataset.namespace, dataset.table), partitions.condition_of(version)
            return bool(connection.run(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"))

    def _require_partitions(self, dataset: Dataset) -> None:
        """With other bounds, a partition of the same name may lack some of the rows that it is read for."""
        live = partitions.read_partitions(self._pool.server, dataset.namespace, dataset.table)[dataset.table]
        if partitions.digest_of(live) != dataset.detail.get("partitions"):
            raise altered(dataset.name)

    def _next_range(
        self, version: SchemaVersion, names: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        dataset, server = version.dataset, self._pool.server
        with self._session(self._pool, version) as connection:
            self._take_snapshot(connection, dataset, 0)
            order = key_ranges.key_order(server, dataset, live_columns(server, dataset))._replace(partitions=names)
            if resume_token:
                rest = KeyRange.model_validate_json(resume_token)
            elif order.parts:
                # A replica may lack the latest keys.
                with self._session(self._primary, version) if self._replica else nullcontext(connection) as primary:
                    last = key_ranges.last_key(primary, dataset, order)
                rest = key_ranges.first_token(connection, dataset, order, last)
            else:
                return Range(KeyRange().model_dump_json(), None, 1.0)
            return key_ranges.cut(connection, dataset, order, rest, size)

    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> AbstractContextManager[OpenChunk]:
        dataset, scope = version.dataset, KeyRange.model_validate_json(part.scope)

        def selections(columns: Mapping[str, MysqlColumn]) -> list[tuple[str, None]]:
            if scope.partitions:
                self._require_partitions(dataset)
            order = key_ranges.key_order(self._pool.server, dataset, columns)
            return [(scope.rows_of(dataset, columns, order, partitions.condition_of(version)), None)]

        return self._open(version, start, selections)

    def read_keys(
        self, version: SchemaVersion, start: ReadStart, keys: Sequence[pa.Array]
    ) -> AbstractContextManager[OpenChunk]:
        table = quoted(version.dataset.namespace, version.dataset.table)

        def selections(columns: Mapping[str, MysqlColumn]) -> Iterator[tuple[str, pa.Array]]:
            for condition, wanted in key_lookups.lookups([columns[name] for name in version.wanted.key], keys):
                yield f"{table} WHERE {condition}", wanted

        return self._open(version, start, selections)

    def read_matching(
        self, version: SchemaVersion, start: ReadStart, names: Sequence[str], texts: Sequence[pa.Array]
    ) -> AbstractContextManager[OpenChunk]:
        """The rows that may have these values in these columns. One may come twice."""
        table = quoted(version.dataset.namespace, version.dataset.table)

        def selections(columns: Mapping[str, MysqlColumn]) -> Iterator[tuple[str, None]]:
            for condition, _ in key_lookups.lookups([columns[name] for name in names], texts):
                yield f"{table} WHERE {condition}", None

        return self._open(version, start, selections)

    def close(self) -> None:
        self._pool.close()
        self._primary.close()

    def _high_watermark(self) -> Position:
        return self._binlog.end()

    def _take_snapshot(self, connection: MysqlConnection, dataset: Dataset, start: Position) -> None:
        """It also keeps DDL from the table until it ends, as any query does."""
        if self._replica:
            goal = self._goal(self._replica, dataset, start)
            self._replica.wait_for(goal, connection, lambda _: self._require_not_cancelled())
        consistent_snapshot.hold(self._pool.server, dataset, connection, self._require_not_cancelled)

    def _goal(self, replica: Replica, dataset: Dataset, start: Position) -> str:
        """All that the source has when we first ask, which includes the start, and the DDL that made this version."""
        known = self._goals.get(dataset.name)
        if known is None or known[0] != dataset or known[1] < start:
            known = self._goals[dataset.name] = dataset, start, replica.goal(dataset)
        return known[2]

    @contextmanager
    def _open(self, version: SchemaVersion, start: ReadStart, selections: _Selections) -> Iterator[OpenChunk]:
        dataset, server = version.dataset, self._pool.server
        received, is_unread = 0, False

        def rows(queries: Iterable[tuple[str, pa.Array | None]]) -> Iterator[Rows]:
            nonlocal received, is_unread
            for selection, keys in queries:
                with self._explained(self._pool, dataset):
                    before, is_unread = received, True
                    packets = results.send(server, connection, results.select_from(version, selection))
                    with self._interruptible(packets.interrupt):
                        for block in results.receive(packets, version, self._binlog.charsets):
                            received = before + packets.received_bytes
                            kept = block if keys is None else key_lookups.only(block, keys)
                            yield from [kept] if len(kept.values) else []
                    received, is_unread = before + packets.received_bytes, False

        with self._session(self._pool, version) as connection:
            self._take_snapshot(connection, dataset, start.position)
            # Only now, so that it also follows any DDL that the rows reflect.
            position, time = self._high_watermark(), now(self._binlog.server)
            queries = selections(live_columns(server, dataset))
            connection.run("SET character_set_results = NULL")
            try:
                yield OpenChunk(rows(queries), position, time, lambda: received)
            finally:
                if is_unread:
                    connection.discard()

    @contextmanager
    def _session(self, pool: ReadPool, version: SchemaVersion) -> Iterator[MysqlConnection]:
        self._require_not_cancelled()
        kinds, connection = kinds_of(version), pool.take()
        # A key may be 30 February, which the server otherwise refuses to compare with.
        has_dates = any(kinds[name].form in ("date", "datetime") for name in version.dataset.layout.key)
        mode = "ALLOW_INVALID_DATES" if has_dates else ""
        with self._explained(pool, version.dataset), connection.discarded_on_error():
            connection.run(f"SET net_write_timeout = {STALL}, wait_timeout = {STALL}, sql_mode = '{mode}'")
            yield connection
        pool.give_back(connection)

    @contextmanager
    def _explained(self, pool: ReadPool, dataset: Dataset) -> Iterator[None]:
        try:
            with pool.server.explained(f"read {dataset.name}"):
                yield
        except LakehouseError as error:
            self._require_not_cancelled()
            raise diagnosed(error, self._catalog, dataset) from None
