"""Connections that all see one table as it was at one binlog position."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from connectors.errors import TransientError
from connectors.sources.contract import Dataset
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import (
    DENIED,
    LOCK_WAIT,
    LOCKED,
    Connection,
    MysqlServer,
    ServerError,
    quoted,
    run,
)
from connectors.sources.mysql.positions import position_of
from connectors.sources.mysql.readiness import locks_innodb, may_not_lock
from connectors.types.batch import Position

_TRIES = 5
_WRITE_LOCK_WAIT = 1
_LONGEST_LOCK = 10
"""Seconds after which the server ends a brief lock itself, should we freeze or be cut off while we hold it."""


def begin(connection: "Connection[Any]") -> None:
    run(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    run(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def begin_at_position(
    server: MysqlServer, binlog: Binlog, dataset: Dataset, connections: Sequence["Connection[Any]"]
) -> tuple[Position, int]:
    """The position, and how many of the connections are tied to it."""
    if dataset.detail["engine"] != "InnoDB":
        # It has no versions, so it stays locked while it is read, as it would for any query.
        _lock(server, dataset, connections[0], "READ", LOCK_WAIT)
        return binlog.end(), 1
    if locks_innodb(server):
        return _under_lock(server, binlog, dataset, connections, ("READ", "WRITE")), len(connections)
    if position := _without_lock(binlog, connections):
        return position, len(connections)
    try:
        return _under_lock(server, binlog, dataset, connections, ("READ",)), len(connections)
    except ServerError:
        if position := _without_lock(binlog, connections[:1]):
            return position, 1
        raise TransientError(f"{server.name} has commits that are logged and not yet visible.", "Try again.") from None


def _without_lock(binlog: Binlog, connections: Sequence["Connection[Any]"]) -> Position | None:
    # The stream may have passed a commit that is not visible yet, as when it waits for a replica.
    logged = binlog.end()
    for attempt in range(_TRIES):
        time.sleep(0.01 * attempt)
        for connection in connections:
            run(connection, "ROLLBACK")
        for connection in connections:
            begin(connection)
        found = [sorted(run(each, "SHOW STATUS LIKE 'Binlog_snapshot_%'")) for each in connections]
        positions = {position_of(file, int(offset)) for (_, file), (_, offset) in found}
        if len(positions) == 1 and (position := positions.pop()) >= logged:
            return position
    return None


def _under_lock(
    server: MysqlServer,
    binlog: Binlog,
    dataset: Dataset,
    connections: Sequence["Connection[Any]"],
    modes: Sequence[str],
) -> Position:
    """While the table is locked, none of its changes is between being logged and being visible."""
    with _locked(server, dataset, modes):
        position = binlog.end()
        for connection in connections:
            run(connection, "ROLLBACK")
            begin(connection)
    return position


@contextmanager
def _locked(server: MysqlServer, dataset: Dataset, modes: Sequence[str]) -> Iterator[None]:
    """A read lock holds up nobody while it waits, so writers that overlap can starve it. A write lock queues."""
    with server.connect() as connection:
        run(connection, f"SET wait_timeout = {_LONGEST_LOCK}")
        for mode in modes:
            try:
                _lock(server, dataset, connection, mode, LOCK_WAIT if mode == "READ" else _WRITE_LOCK_WAIT)
                break
            except ServerError as error:
                if error.code not in LOCKED or mode == modes[-1]:
                    raise
        yield
        # This also proves that the lock lasted.
        run(connection, "UNLOCK TABLES")


def _lock(server: MysqlServer, dataset: Dataset, connection: "Connection[Any]", mode: str, wait: int) -> None:
    try:
        with server.explained(f"lock {dataset.name} for a moment"):
            run(connection, f"SET lock_wait_timeout = {wait}")
            run(connection, f"LOCK TABLES {quoted(dataset.namespace, dataset.table)} {mode}")
    except ServerError as error:
        if error.code not in DENIED:
            raise
        refusal = may_not_lock(server, dataset.namespace)
        raise ServerError(refusal.cause, refusal.remedy) from None
