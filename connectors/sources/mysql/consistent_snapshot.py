"""A connection that sees one table as it was at one binlog position."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from connectors.errors import TransientError
from connectors.sources.contract import Dataset
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import (
    DENIED,
    LOCK_WAIT,
    LOCKED,
    MysqlConnection,
    MysqlServer,
    ServerError,
    ignoring,
    quoted,
)
from connectors.sources.mysql.positions import position_of
from connectors.types.batch import Position

_TRIES = 5
_WRITE_LOCK_WAIT = 1
_LONGEST_QUEUE = 60
"""Seconds that a chunk waits for its read lock."""
_LONGEST_LOCK = 10
"""Seconds after which the server ends a brief lock itself, should we freeze or be cut off while we hold it."""
_ENGINE = "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"


def begin(connection: MysqlConnection) -> None:
    connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def hold(server: MysqlServer, dataset: Dataset, connection: MysqlConnection, check: Callable[[], None]) -> None:
    """Keep changes and DDL out of the connection's sight: by a snapshot, or in an engine that has none by a read lock.

    The writers of those engines log each statement's rows before they unlock the table. `check` may end a wait.
    """
    engine = dataset.detail["engine"]
    while True:
        if engine == "InnoDB":
            begin(connection)
            connection.run(f"SELECT 1 FROM {quoted(dataset.namespace, dataset.table)} LIMIT 0")
        else:
            # LOCAL is a query's own lock, which waits for no open transaction. Under it, Aria would show later inserts.
            _lock_in_turn(server, dataset, connection, "READ" if engine == "Aria" else "READ LOCAL", check)
        # It may have been altered, or have another engine on a replica.
        [(live,)] = connection.run(_ENGINE, [dataset.namespace, dataset.table])
        if live == engine:
            return
        connection.run("ROLLBACK")
        connection.run("UNLOCK TABLES")
        engine = live


def _lock_in_turn(
    server: MysqlServer, dataset: Dataset, connection: MysqlConnection, mode: str, check: Callable[[], None]
) -> None:
    """It queues behind any writers, who may be waiting for another of our chunks to end."""
    for _ in range(_LONGEST_QUEUE // LOCK_WAIT):
        with ignoring(*LOCKED):
            return lock(server, dataset, connection, mode, LOCK_WAIT)
        check()
    return lock(server, dataset, connection, mode, LOCK_WAIT)


def locks_innodb(binlog: Binlog) -> bool:
    """Only MariaDB's snapshots report their position, and that does not wait for an XA COMMIT to become visible."""
    return not binlog.server.is_mariadb or binlog.server.ask("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")[0][1] != "0"


def begin_at_position(binlog: Binlog, dataset: Dataset, connection: MysqlConnection) -> Position:
    if dataset.detail["engine"] != "InnoDB":
        # It has no versions, so it stays locked while it is read, as it would for any query.
        lock(binlog.server, dataset, connection, "READ", LOCK_WAIT)
        return binlog.end()
    if locks_innodb(binlog):
        return _under_lock(binlog, dataset, connection, ("READ", "WRITE"))
    if position := _without_lock(binlog, connection):
        return position
    try:
        return _under_lock(binlog, dataset, connection, ("READ",))
    except ServerError:
        if position := _without_lock(binlog, connection):
            return position
        cause = f"{binlog.server.name} has commits that are logged and not yet visible."
        raise TransientError(cause, "Try again.") from None


def _without_lock(binlog: Binlog, connection: MysqlConnection) -> Position | None:
    # The stream may have passed a commit that is not visible yet, as when it waits for a replica.
    logged = binlog.end()
    for attempt in range(_TRIES):
        time.sleep(0.01 * attempt)
        connection.run("ROLLBACK")
        begin(connection)
        if (position := position_seen(connection)) >= logged:
            return position
    return None


def position_seen(connection: MysqlConnection) -> Position:
    """Of the connection's snapshot, on MariaDB."""
    (_, file), (_, offset) = sorted(connection.run("SHOW STATUS LIKE 'Binlog_snapshot_%'"))
    return position_of(file, int(offset))


def _under_lock(binlog: Binlog, dataset: Dataset, reader: MysqlConnection, modes: Sequence[str]) -> Position:
    with briefly_locked(binlog, dataset, modes):
        position = binlog.end()
        reader.run("ROLLBACK")
        begin(reader)
    return position


@contextmanager
def briefly_locked(binlog: Binlog, dataset: Dataset, modes: Sequence[str], wait: int = LOCK_WAIT) -> Iterator[None]:
    """While the table is locked, none of its changes is between being logged and being visible."""
    with binlog.server.connect() as connection:
        connection.run(f"SET wait_timeout = {_LONGEST_LOCK}")
        if binlog.server.is_mariadb:
            # A prepared XA transaction whose session has ended holds only InnoDB's own locks, which this takes too.
            connection.run("SET autocommit = 0, innodb_table_locks = 1, innodb_lock_wait_timeout = 0")
        # A read lock holds up nobody while it waits, so writers that overlap can starve it. A write lock queues.
        for mode in modes:
            try:
                lock(binlog.server, dataset, connection, mode, wait if mode == "READ" else _WRITE_LOCK_WAIT)
                break
            except ServerError as error:
                if error.code not in LOCKED or mode == modes[-1]:
                    raise
        yield
        # This also proves that the lock lasted.
        connection.run("UNLOCK TABLES")


def lock(
    server: MysqlServer, dataset: Dataset, connection: MysqlConnection, mode: str, wait: int, doing: str = ""
) -> None:
    try:
        with server.explained(doing or f"lock {dataset.name} for a moment"):
            connection.run(f"SET lock_wait_timeout = {wait}")
            connection.run(f"LOCK TABLES {quoted(dataset.namespace, dataset.table)} {mode}")
    except ServerError as error:
        if error.code not in DENIED:
            raise
        raise ServerError(
            f"{server.name} does not let the user lock a table of {dataset.namespace}, "
            "which ties its load to the binlog.",
            f"Run GRANT SELECT, LOCK TABLES ON {quoted(dataset.namespace)}.* TO {server.account()};",
        ) from None
