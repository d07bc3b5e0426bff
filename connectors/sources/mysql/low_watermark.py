"""A binlog position before which every commit to one table is visible.

A commit is logged before it is visible, and for long if it waits for a semi-synchronous replica. Where the server says
which commits are in between, we wait for those. Otherwise, or if they linger, a brief lock proves that none of them
is to this table.
"""

import re
import time
from collections.abc import Callable

from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset
from connectors.sources.mysql import consistent_snapshot
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import LOCKED, MysqlConnection, ServerError, TransientServerError, ignoring
from connectors.types.batch import Position

_PAUSES = (0, 0.005, 0.02, 0.075, 0.2, 0.7)
"""Seconds before each look, until a lock is tried."""


def low_watermark(binlog: Binlog, dataset: Dataset, connection: MysqlConnection, waiting: Waiting) -> Position:
    logged = binlog.end()
    is_visible = None
    # In other engines a row is visible only once its writer has unlocked the table, which is after the commit.
    if dataset.detail["engine"] == "InnoDB":
        is_visible = _by_snapshot(connection, logged) if binlog.server.is_mariadb else _by_gtids(connection)
    if is_visible is None:
        with consistent_snapshot.briefly_locked(binlog, dataset, ("READ", "WRITE")):
            return logged
    while True:
        for pause in _PAUSES:
            time.sleep(pause)
            if is_visible():
                return logged
        if _has_no_writers(binlog, dataset):
            return logged
        waiting(f"commits on {binlog.server.name} that are logged and not yet visible")


def _by_snapshot(connection: MysqlConnection, logged: Position) -> Callable[[], bool]:
    """MariaDB's snapshots report their position. It passes an XA COMMIT too soon, which is listed until it ends."""
    prepared = {*connection.run("XA RECOVER")}

    def is_visible() -> bool:
        prepared.intersection_update(connection.run("XA RECOVER") if prepared else ())
        consistent_snapshot.begin(connection)
        position = consistent_snapshot.position_seen(connection)
        connection.run("ROLLBACK")
        return position >= logged and not prepared

    return is_visible


def _by_gtids(connection: MysqlConnection) -> Callable[[], bool] | None:
    """A MySQL session owns its GTID from before it is logged until it is visible, unless it is an XA COMMIT."""
    [(mode,)] = connection.run("SELECT @@gtid_mode")
    if mode != "ON" or connection.run("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")[0][1] != "0":
        return None

    def owned() -> set[str]:
        """Their numbers alone: in UUID:7#12:8#15, the next UUID follows the last thread's id with nothing between."""
        return {*re.findall(r":(\d+)#", connection.run("SELECT @@global.gtid_owned")[0][0])}

    committing = owned()
    return lambda: not committing or committing.isdisjoint(owned())


def _has_no_writers(binlog: Binlog, dataset: Dataset) -> bool:
    """False also if we may not lock it. A read lock holds up nobody while it waits."""
    try:
        with ignoring(*LOCKED), consistent_snapshot.briefly_locked(binlog, dataset, ("READ",), wait=1):
            return True
    except TransientServerError:
        raise
    except ServerError:
        pass
    return False
