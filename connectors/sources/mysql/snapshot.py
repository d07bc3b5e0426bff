from collections.abc import Iterator, Sequence
from functools import partial

from connectors.errors import LakehouseError
from connectors.sources.capabilities.read import Cancellable, Read
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql import consistent_snapshot, results
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.connection import LONGEST_IDLE, MysqlConnection, quoted
from connectors.sources.mysql.cursors import from_floor
from connectors.sources.mysql.reading import ReadPool, diagnosed, live_columns, now
from connectors.sources.mysql.replica import Replica
from connectors.types.batch import Rows

STALL_WITH_LOCK, STALL = 120, 600
"""Seconds that a load may stall before the server ends it, so that the application never waits on us for ever.

A table with no versions is locked against writers. Any other is locked against DDL, behind which all queries queue.
"""


class MysqlSnapshot(Cancellable):
    """A reader of whole tables, each in one query."""

    def __init__(self, catalog: MysqlCatalog, *, has_position: bool, replica: Replica | None = None) -> None:
        """With `has_position`, each read is as of a binlog position. Without, it may be on a `replica`."""
        super().__init__()
        self._catalog = catalog
        self._replica = replica
        self._server = replica.server if replica else catalog.binlog.server
        self._has_position = has_position
        self._pool = ReadPool(self._server)

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        connection = self._pool.take()
        try:
            with self._server.explained(f"read {schema_version.dataset.name}"), connection.discarded_on_error():
                return self._begin(schema_version, connection)
        except LakehouseError as error:
            raise diagnosed(error, self._catalog, schema_version.dataset) from None

    def close(self) -> None:
        self._pool.close()

    def _begin(self, version: SchemaVersion, connection: MysqlConnection) -> Read:
        position, scope = None, from_floor(connection, version.floor) if version.floor else "TRUE"
        is_locked = version.dataset.detail["engine"] not in ("InnoDB", "")
        # The connection may idle, with no lock, while other tables are read.
        stall, idle = (STALL_WITH_LOCK, STALL_WITH_LOCK) if is_locked else (STALL, LONGEST_IDLE)
        connection.run(f"SET net_write_timeout = {stall}, wait_timeout = {idle}")
        if self._has_position:
            position = consistent_snapshot.begin_at_position(self._catalog.binlog, version.dataset, connection)
        else:
            if self._replica:
                goal = self._replica.goal(version.dataset)
                self._replica.wait_for(goal, connection, lambda _: self._require_not_cancelled())
            consistent_snapshot.begin(connection)
        chunk, time = partial(self._read, version, scope, connection), now(self._catalog.binlog.server)
        return Read([chunk], time, position, partial(self._pool.give_back, connection))

    def _read(self, version: SchemaVersion, scope: str, connection: MysqlConnection) -> Iterator[Rows]:
        dataset = version.dataset
        query = results.select_from(version, quoted(dataset.namespace, dataset.table))
        try:
            with self._server.explained(f"read {dataset.name}"), connection.discarded_on_error():
                connection.run(f"{query} LIMIT 0")
                live_columns(self._server, dataset)
                connection.run("SET character_set_results = NULL")
                self._require_not_cancelled()
                packets = results.send(self._server, connection, f"{query} WHERE {scope}")
                with self._interruptible(packets.interrupt):
                    yield from results.receive(packets, version, self._catalog.binlog.charsets)
        except LakehouseError as error:
            raise diagnosed(error, self._catalog, dataset) from None
