import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from queue import SimpleQueue

from connectors.errors import LakehouseError
from connectors.sources.capabilities.read import Cancellable, Read
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql import consistent_snapshot, results
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.connection import LONGEST_IDLE, MysqlConnection, quoted
from connectors.sources.mysql.cursors import from_floor
from connectors.sources.mysql.key_ranges import SIZE
from connectors.sources.mysql.reading import ReadPool, diagnosed, live_columns, now
from connectors.sources.mysql.replica import Replica
from connectors.sources.mysql.values import kinds_of
from connectors.sources.problems import altered
from connectors.types.batch import Rows

STALL_WITH_LOCK, STALL = 120, 600
"""Seconds that a load may stall before the server ends it, so that the application never waits on us for ever.

A table with no versions is locked against writers. Any other is locked against DDL, behind which all queries queue.
"""
CHUNK_BYTES = 64 << 20
"""Of the table's pages. A chunk holds a metadata lock, so this also bounds how long DDL waits for us."""
_CREATED = "SELECT CREATE_TIME FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"


class MysqlSnapshot(Cancellable):
    """A reader of whole tables, each in a consistent snapshot of its own and in ranges of its key."""

    def __init__(
        self, catalog: MysqlCatalog, readers: int, *, has_position: bool, replica: Replica | None = None
    ) -> None:
        """With `has_position`, each read is as of a binlog position. Without, each is one query, on any `replica`."""
        super().__init__()
        self._catalog = catalog
        self._replica = replica
        self._server = replica.server if replica else catalog.binlog.server
        self._readers = readers
        self._has_position = has_position
        self._pool = ReadPool(self._server)

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        connections = [self._pool.take()]
        try:
            with self._server.explained(f"read {schema_version.dataset.name}"):
                return self._begin(schema_version, connections)
        except BaseException as error:
            for connection in connections:
                connection.discard()
            raise diagnosed(error, self._catalog, schema_version.dataset) from None

    def close(self) -> None:
        self._pool.close()

    def _begin(self, version: SchemaVersion, connections: list[MysqlConnection]) -> Read:
        position, count, ranges = None, 1, ["TRUE"]
        if self._has_position:
            ranges = _key_ranges(connections[0], version)
            connections += [self._pool.take() for _ in range(min(self._readers, len(ranges)) - 1)]
        elif version.floor:
            ranges = [from_floor(connections[0], version.floor)]
        is_locked = version.dataset.detail["engine"] not in ("InnoDB", "")
        # One connection may idle, with no lock, while others read.
        stall, idle = (STALL_WITH_LOCK, STALL_WITH_LOCK) if is_locked else (STALL, LONGEST_IDLE)
        for connection in connections:
            connection.run(f"SET net_write_timeout = {stall}, wait_timeout = {idle}")
        if self._has_position:
            position, count = consistent_snapshot.begin_at_position(self._catalog.binlog, version.dataset, connections)
        else:
            if self._replica:
                goal = self._replica.goal(version.dataset)
                self._replica.wait_for(goal, connections[0], lambda _: self._require_not_cancelled())
            consistent_snapshot.begin(connections[0])
        time = now(self._catalog.binlog.server)
        created = self._require_unaltered(version) if len(ranges) > 1 else None
        free: SimpleQueue[MysqlConnection] = SimpleQueue()
        for connection in connections[:count]:
            free.put(connection)
        chunks = [partial(self._read, version, each, free, created) for each in ranges]
        return Read(chunks, time, position, partial(self._pool.give_back, connections))

    def _read(
        self, version: SchemaVersion, scope: str, free: SimpleQueue[MysqlConnection], created: object
    ) -> Iterator[Rows]:
        dataset = version.dataset
        query = results.select_from(version, quoted(dataset.namespace, dataset.table))
        connection = free.get()
        try:
            with self._server.explained(f"read {dataset.name}"), connection.discarded_on_error():
                # Going back to it lets go of the table's metadata lock, and keeps the snapshot.
                connection.run("SAVEPOINT chunk") if created else None
                connection.run(f"{query} LIMIT 0")
                if created not in (None, self._require_unaltered(version)):
                    raise altered(dataset.name)
                connection.run("SET character_set_results = NULL")
                self._require_not_cancelled()
                packets = results.send(self._server, connection, f"{query} WHERE {scope}")
                with self._interruptible(packets.interrupt):
                    yield from results.receive(packets, version, self._catalog.binlog.charsets)
                connection.run("SET character_set_results = utf8mb4")
                connection.run("ROLLBACK TO SAVEPOINT chunk") if created else None
        except LakehouseError as error:
            raise diagnosed(error, self._catalog, dataset) from None
        finally:
            free.put(connection)

    def _require_unaltered(self, version: SchemaVersion) -> object:
        """Gives what tells the table from another that is swapped in under its name."""
        dataset = version.dataset
        live_columns(self._server, dataset)
        return [dataset.name, *self._server.ask(_CREATED, [dataset.namespace, dataset.table])]


def _key_ranges(connection: MysqlConnection, version: SchemaVersion) -> list[str]:
    """Conditions on the key's first column, of which each row meets exactly one. Only the server compares values."""
    dataset = version.dataset
    if dataset.detail["engine"] != "InnoDB" or not dataset.detail["ranges"]:
        return ["TRUE"]
    name, collation = dataset.detail["ranges"]
    kind, column, table = kinds_of(version)[name], quoted(name), quoted(dataset.namespace, dataset.table)
    size, rows = next(iter(connection.run(SIZE, [dataset.namespace, dataset.table])), (0, 0))
    count = (size or 0) // CHUNK_BYTES + 1
    edges: list[str] = []
    if count > 1 and kind.form == "int":
        [(low, high)] = connection.run(f"SELECT coalesce(min({column}), 0), coalesce(max({column}), 0) FROM {table}")
        edges = [str(each) for each in sorted({int(low) + int(high - low) * at // count for at in range(1, count)})]
    elif count > 1 and kind.form in ("char", "text", "binary", "bytes"):
        literal = f"_{kind.charset} x'%s' COLLATE {quoted(collation)}" if kind.charset else "x'%s'"
        edges = list(itertools.islice(_walk_edges(connection, table, column, literal, (rows or 0) // count), count))
    if not edges:
        return ["TRUE"]
    between = [f"{column} >= {low} AND {column} < {high}" for low, high in itertools.pairwise(edges)]
    return [f"{column} < {edges[0]}", *between, f"{column} >= {edges[-1]}"]


def _walk_edges(connection: MysqlConnection, table: str, column: str, literal: str, step: int) -> Iterator[str]:
    """The column's value at about every `step` rows, as a literal."""
    condition = "TRUE"
    while True:
        query = f"SELECT {column} AS edge FROM {table} WHERE {condition} ORDER BY {column} LIMIT 1 OFFSET {step}"
        if not (found := connection.run(f"SELECT HEX(edge) FROM ({query}) AS found")):
            return
        yield literal % found[0][0]
        condition = f"{column} > {literal % found[0][0]}"
