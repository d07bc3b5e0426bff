"""What whole reads and chunks share: their connections, their clock, and noticing DDL."""

import threading
from contextlib import suppress

import pymysql

from connectors.sources.contract import Dataset
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.connection import LONGEST_IDLE, MysqlConnection, MysqlServer, ServerError
from connectors.sources.mysql.tables import MysqlColumn, read_columns
from connectors.sources.problems import AlteredError, altered

_ALTERED = (1054, 1146, 1176, 1412, 1735, 1747)


class ReadPool:
    """Connections to read with, which threads share. An idle one holds no snapshot or lock."""

    def __init__(self, server: MysqlServer) -> None:
        self.server = server
        self._lock = threading.Lock()
        self._idle: list[MysqlConnection] = []
        self._opened: list[MysqlConnection] = []

    def take(self) -> MysqlConnection:
        while connection := self._take_idle():
            with suppress(pymysql.MySQLError), connection.discarded_on_error():
                connection.run("DO 0")
                return connection
        connection = self.server.connect()
        with self._lock:
            self._opened = [*(each for each in self._opened if each.open), connection]
        if not self.server.is_mariadb:
            # By default a table's size is a day old.
            with self.server.explained("start a session"):
                connection.run("SET information_schema_stats_expiry = 0")
        return connection

    def give_back(self, connection: MysqlConnection) -> None:
        with suppress(pymysql.MySQLError), connection.discarded_on_error():
            connection.run("ROLLBACK")
            connection.run("UNLOCK TABLES")
            connection.run(f"SET wait_timeout = {LONGEST_IDLE}, character_set_results = utf8mb4, sql_mode = ''")
            with self._lock:
                self._idle.append(connection)

    def close(self) -> None:
        for connection in self._opened:
            connection.discard()

    def _take_idle(self) -> MysqlConnection | None:
        with self._lock:
            return self._idle.pop() if self._idle else None


def now(server: MysqlServer) -> int:
    [(seconds,)] = server.ask("SELECT UNIX_TIMESTAMP(NOW(6))")
    # MariaDB logs whole seconds, and no change may seem older than the load before it.
    return int(seconds) * 1_000_000 if server.is_mariadb else int(seconds * 1_000_000)


def live_columns(server: MysqlServer, dataset: Dataset) -> dict[str, MysqlColumn]:
    """By name. Raises `AlteredError` unless they are the dataset's."""
    live = read_columns(server, dataset.namespace, dataset.table)[dataset.table]
    if [(each.name, each.source_type) for each in live] != [(c.name, c.source_type) for c in dataset.layout.columns]:
        raise altered(dataset.name)
    return {each.name: each for each in live}


def diagnosed(error: BaseException, catalog: MysqlCatalog, dataset: Dataset) -> BaseException:
    if isinstance(error, AlteredError) or (isinstance(error, ServerError) and error.code in _ALTERED):
        catalog.expire()
        return altered(dataset.name)
    return error
