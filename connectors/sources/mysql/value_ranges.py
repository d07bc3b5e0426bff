"""Ranges of a column's values, for an InnoDB table that has no key."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from connectors.errors import LakehouseError
from connectors.sources.capabilities.read import Cancellable
from connectors.sources.capabilities.value_ranges import TableSurvey, ValueRange
from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql import consistent_snapshot, results
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.chunks import STALL
from connectors.sources.mysql.connection import MysqlServer, quoted
from connectors.sources.mysql.key_order import KeyPart
from connectors.sources.mysql.key_ranges import SIZE, index_is_usable
from connectors.sources.mysql.reading import ReadPool, diagnosed, live_columns, now
from connectors.sources.mysql.values import kinds_of
from connectors.types.batch import Rows

# The more values a column has, the fewer rows share one, and so must be in one chunk.
_INDEXES = """SELECT COLUMN_NAME, INDEX_NAME FROM information_schema.STATISTICS
WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND SEQ_IN_INDEX = 1 AND INDEX_TYPE = 'BTREE' AND {}
ORDER BY CARDINALITY DESC, INDEX_NAME"""
_FORMS = ("int", "decimal", "date", "datetime", "timestamp")


def survey(server: MysqlServer, version: SchemaVersion) -> TableSurvey | None:
    dataset = version.dataset
    if dataset.detail.get("engine") != "InnoDB":
        return None
    table, kinds = [dataset.namespace, dataset.table], kinds_of(version)
    # Only a connection for reads has a table's size as it is now, and not as it was up to a day ago.
    with closing(ReadPool(server)) as pool, server.explained(f"read the size of {dataset.name}"):
        found = server.ask(SIZE, table) if server.is_mariadb else pool.take().run(SIZE, table)
    size, rows = next(iter(found), (0, 0))
    # A cascade moves rows from one value to another with nothing in the log.
    referring = {name.lower() for key in dataset.foreign_keys or () for name in key.columns}
    columns = (each for each in version.wanted.columns if kinds[each.name].form in _FORMS)
    ids = {each.name: each.id for each in columns if each.name.lower() not in referring}
    query = _INDEXES.format(index_is_usable(server))
    indexes = {ids[name]: index for name, index in server.ask(query, table, "list its indexes") if name in ids}
    return TableSurvey(size or 0, rows or 0, indexes)


class MysqlRanges(Cancellable):
    """An `ExactSnapshot`, on one connection. It keeps DDL from the table until it is closed, as any query does."""

    def __init__(self, catalog: MysqlCatalog, version: SchemaVersion) -> None:
        super().__init__()
        dataset, server = version.dataset, catalog.binlog.server
        self._catalog = catalog
        self._server = server
        self._version = version
        self._table = quoted(dataset.namespace, dataset.table)
        self._connection = connection = server.connect()
        with self._explained():
            # A value may be 30 February, which the server otherwise refuses to compare with.
            connection.run(f"SET net_write_timeout = {STALL}, wait_timeout = {STALL}, sql_mode = 'ALLOW_INVALID_DATES'")
            self.position = consistent_snapshot.begin_at_position(catalog.binlog, dataset, connection)
            self.time = now(server)
            connection.run(f"SELECT 1 FROM {self._table} LIMIT 0")
            live = live_columns(server, dataset)
        self._parts = {each.id: KeyPart(live[each.name]) for each in version.wanted.columns}

    def value_at(self, within: ValueRange, offset: int, *, descending: bool = False) -> str | None:
        part = self._parts[within.column]
        order = f"ORDER BY {quoted(part.column.name)}{' DESC' * descending} LIMIT 1 OFFSET {offset}"
        with self._explained():
            found = self._connection.run(f"SELECT {part.selected()} FROM {self._scope(within)} {order}")
        return found[0][0] if found else None

    def rows(self, within: ValueRange | None) -> Iterator[Rows]:
        connection, query = self._connection, results.select_from(self._version, self._scope(within))
        with self._explained():
            connection.run("SET character_set_results = NULL")
            packets = results.send(self._server, connection, query)
            with self._interruptible(packets.interrupt):
                yield from results.receive(packets, self._version, self._catalog.binlog.charsets)
            connection.run("SET character_set_results = utf8mb4")

    def close(self) -> None:
        self._connection.discard()

    def _scope(self, within: ValueRange | None) -> str:
        """What follows FROM."""
        if within is None:
            return self._table
        part, hint = self._parts[within.column], f" FORCE INDEX ({quoted(within.index)})" if within.index else ""
        # IS NULL also matches a zero date, which is in the first range of values.
        return f"{self._table}{hint} WHERE {within.condition(quoted(part.column.name), part.literal, '<=> NULL')}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        dataset = self._version.dataset
        try:
            with self._server.explained(f"read {dataset.name}"), self._connection.discarded_on_error():
                yield
        except LakehouseError as error:
            self._require_not_cancelled()
            raise diagnosed(error, self._catalog, dataset) from None
