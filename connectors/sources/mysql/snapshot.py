"""Reading datasets, each as of a moment of its own, in ranges of its key."""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pymysql

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.read import Read
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql import consistent_snapshot, results
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import (
    LONGEST_IDLE,
    Connection,
    MysqlServer,
    ServerError,
    close,
    closed_on_error,
    quoted,
    run,
)
from connectors.sources.mysql.packets import Packets
from connectors.sources.mysql.ranges import ranges_of
from connectors.sources.mysql.tables import read_columns
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.types.batch import Rows

QUERY = 3
STALL_WITH_LOCK, STALL = 120, 600
"""Seconds that a load may stall before the server ends it, so that the application never waits on us for ever.

A table with no versions is locked against writers. Any other is locked against DDL, behind which all queries queue.
"""
_ALTERED = (1054, 1146, 1412)
_CREATED = "SELECT CREATE_TIME FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_IS_WORKING = """SELECT 1 FROM information_schema.PROCESSLIST
WHERE ID = %s AND COMMAND = 'Query' AND STATE NOT IN ('Writing to net', 'Sending to client')"""


class MysqlSnapshot:
    """A reader of whole tables, each in a consistent snapshot of its own."""

    def __init__(
        self, server: MysqlServer, catalog: MysqlCatalog, charsets: Charsets, readers: int, binlog: Binlog | None = None
    ) -> None:
        """Without a binlog, reads have no position, and each is one query."""
        self._server = server
        self._catalog = catalog
        self._charsets = charsets
        self._readers = readers
        self._binlog = binlog
        self._lock = threading.Lock()
        self._idle: list[Connection[Any]] = []
        self._opened: list[Connection[Any]] = []
        self._running: set[Packets] = set()
        self._cancelled = False

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        connections = [self._connection()]
        try:
            with self._server.explained(f"read {schema_version.dataset.name}"):
                return self._begin(schema_version, connections)
        except BaseException as error:
            for connection in connections:
                close(connection)
            raise self._diagnosed(error, schema_version) from None

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for packets in self._running:
                packets.interrupt()

    def close(self) -> None:
        for connection in self._opened:
            close(connection)

    def _begin(self, schema_version: SchemaVersion, connections: list["Connection[Any]"]) -> Read:
        position, count, ranges = None, 1, ["TRUE"]
        if self._binlog:
            ranges = ranges_of(connections[0], schema_version)
            connections += [self._connection() for _ in range(min(self._readers, len(ranges)) - 1)]
        is_locked = schema_version.dataset.detail["engine"] not in ("InnoDB", "")
        # One connection may idle, with no lock, while others read.
        stall, idle = (STALL_WITH_LOCK, STALL_WITH_LOCK) if is_locked else (STALL, LONGEST_IDLE)
        for connection in connections:
            run(connection, f"SET net_write_timeout = {stall}, wait_timeout = {idle}")
        if self._binlog:
            position, count = consistent_snapshot.begin_at_position(
                self._server, self._binlog, schema_version.dataset, connections
            )
        else:
            consistent_snapshot.begin(connections[0])
        [(now,)] = run(connections[0], "SELECT UNIX_TIMESTAMP(NOW(6))")
        created = self._require_unaltered(schema_version) if len(ranges) > 1 else None
        free: queue.SimpleQueue[Connection[Any]] = queue.SimpleQueue()
        for connection in connections[:count]:
            free.put(connection)
        chunks = [partial(self._read, schema_version, each, free, created) for each in ranges]
        # MariaDB logs whole seconds, and no change may seem older than the load before it.
        time = int(now) * 1_000_000 if self._server.is_mariadb else int(now * 1_000_000)
        return Read(chunks, time, position, partial(self._release, connections))

    def _read(
        self, schema_version: SchemaVersion, scope: str, free: "queue.SimpleQueue[Any]", created: object
    ) -> Iterator[Rows]:
        dataset, wanted, kinds = schema_version.dataset, schema_version.wanted, kinds_of(schema_version)
        columns = ", ".join(results.selected(column, kinds[column.name]) for column in wanted.columns)
        query, connection = f"SELECT {columns} FROM {quoted(dataset.namespace, dataset.table)}", free.get()
        try:
            with self._server.explained(f"read {dataset.name}"), closed_on_error(connection):
                # Going back to it lets go of the table's metadata lock, and keeps the snapshot.
                run(connection, "SAVEPOINT chunk") if created else None
                run(connection, f"{query} LIMIT 0")
                if created not in (None, self._require_unaltered(schema_version)):
                    raise _altered(schema_version)
                run(connection, "SET character_set_results = NULL")
                for stored in self._blocks(connection, f"{query} WHERE {scope}", [kinds[n] for n in wanted.names]):
                    yield typed_rows(wanted, kinds, stored, self._charsets)
                run(connection, "SET character_set_results = utf8mb4")
                run(connection, "ROLLBACK TO SAVEPOINT chunk") if created else None
        except LakehouseError as error:
            raise self._diagnosed(error, schema_version) from None
        finally:
            free.put(connection)

    def _blocks(self, connection: Any, query: str, kinds: Sequence[Any]) -> Iterator[list[Any]]:
        with self._lock:
            if self._cancelled:
                raise TransientError("The load was cancelled.")
            packets = Packets(connection, QUERY, query.encode(), partial(is_working, self._server, connection))
            self._running.add(packets)
        try:
            yield from results.blocks(packets, kinds)
        finally:
            with self._lock:
                self._running.discard(packets)

    def _require_unaltered(self, schema_version: SchemaVersion) -> object:
        """Gives what tells the table from another that is swapped in under its name."""
        dataset = schema_version.dataset
        live = read_columns(self._server, dataset.namespace, dataset.table)[dataset.table]
        if [(each.name, each.source_type) for each in live] != [
            (c.name, c.source_type) for c in dataset.layout.columns
        ]:
            raise _altered(schema_version)
        return [dataset.name, *self._server.ask(_CREATED, [dataset.namespace, dataset.table])]

    def _diagnosed(self, error: BaseException, schema_version: SchemaVersion) -> BaseException:
        if isinstance(error, _AlteredError) or (isinstance(error, ServerError) and error.code in _ALTERED):
            self._catalog.expire()
            return _altered(schema_version)
        return error

    def _connection(self) -> "Connection[Any]":
        with self._lock:
            if self._idle:
                return self._idle.pop()
        connection = self._server.connect()
        self._opened = [*(each for each in self._opened if each.open), connection]
        if not self._server.is_mariadb:
            # By default a table's size is a day old.
            with self._server.explained("start a session"):
                run(connection, "SET information_schema_stats_expiry = 0")
        return connection

    def _release(self, connections: Sequence["Connection[Any]"]) -> None:
        for connection in connections:
            with suppress(pymysql.MySQLError), closed_on_error(connection):
                run(connection, "ROLLBACK")
                run(connection, "UNLOCK TABLES")
                run(connection, f"SET wait_timeout = {LONGEST_IDLE}")
                with self._lock:
                    self._idle.append(connection)


def is_working(server: MysqlServer, connection: Any) -> bool:
    return bool(server.ask(_IS_WORKING, [connection.thread_id()]))


class _AlteredError(TransientError):
    pass


def _altered(schema_version: SchemaVersion) -> _AlteredError:
    return _AlteredError(
        f"{schema_version.dataset.name} was altered or rewritten while it was being read.", "Try again."
    )
