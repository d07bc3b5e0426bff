"""Whole-table snapshots on a standby, which are no older than what the source had when they were asked for."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

from psycopg import errors

from connectors.logs import logger
from connectors.sources.capabilities.read import Read, Snapshot, Waiting
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.chunks import READ_MODES, Sessions, lock, table_name
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.replication import parse_lsn
from connectors.sources.postgres.row_server import RowServer
from connectors.sources.postgres.snapshot import PostgresSnapshot, snapshot_of
from connectors.sources.postgres.writers import Writers

_TRIES, _PAUSE = 500, 0.01
# Sent at once, since replay must stand still from the first statement to the last.
_EXPORT = f"""
BEGIN; SELECT pg_catalog.pg_last_wal_replay_lsn()::text; COMMIT;
BEGIN {READ_MODES}; SELECT pg_catalog.pg_last_wal_replay_lsn()::text, pg_catalog.pg_last_wal_receive_lsn()::text
"""


class ReplicaSnapshot(Sessions):
    """The replica's snapshot, or the source's for what a standby cannot read: unlogged tables, and views of them."""

    def __init__(self, rows: RowServer) -> None:
        super().__init__(rows.server)
        self._rows = rows
        self._position = rows.source_position()
        self._taken: dict[PostgresServer, Snapshot] = {}

    def read(self, version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        rows = self._rows
        if not self._taken:
            rows.check()
            rows.await_replayed(self._position, rows.while_it_replays(self._require_not_cancelled))
        server = rows.server if self._is_on_replica(version) else rows.source
        if server not in self._taken:
            with ExitStack() as on_error:
                snapshot = on_error.enter_context(closing(snapshot_of(server)))
                # It may have been promoted meanwhile.
                rows.check()
                self._taken[server] = snapshot
                on_error.pop_all()
        self._require_not_cancelled()
        return self._taken[server].read(version, parts)

    def cancel(self) -> None:
        super().cancel()
        for snapshot in list(self._taken.values()):
            snapshot.cancel()

    def close(self) -> None:
        super().close()
        for snapshot in self._taken.values():
            snapshot.close()

    def _is_on_replica(self, version: SchemaVersion) -> bool:
        with self.session(version) as connection:
            try:
                lock(connection, version, table_name(version))
            except errors.FeatureNotSupported:
                return False
        return True


def exact_snapshot(
    rows: RowServer, writers: Writers, version: SchemaVersion, waiting: Waiting
) -> PostgresSnapshot | None:
    """One that has exactly the commits before its position. None unless rows are read from a standby, and that
    had a moment with nothing to replay."""
    server, dataset = rows.server, version.dataset
    rows.check()
    if not server.is_standby() or (rows.is_replica and server.is_proxied()):
        return None
    writers.await_published(dataset.detail["oid"], dataset.name, waiting)
    rows.await_replayed(rows.source_position(), waiting)
    with closing(server.connect()) as exporter, server.explained(f"take a snapshot of {dataset.name}"):
        for _ in range(_TRIES):
            cursor = exporter.execute(_EXPORT)
            [(before,)], [(replayed, received)] = [each.fetchall() for each in cursor.results() if each.description]
            # With more received than replayed, a commit might be visible before it counts as replayed.
            if before and before == replayed == received:
                [(name,)] = exporter.execute("SELECT pg_catalog.pg_export_snapshot()")
                rows.check()
                return PostgresSnapshot(server, name, parse_lsn(replayed))
            exporter.execute("ROLLBACK")
            time.sleep(_PAUSE)
    if rows.is_replica:
        logger.warning(f"{server.name} never caught up with its log, so {dataset.name} is read on {rows.source.name}.")
    return None
