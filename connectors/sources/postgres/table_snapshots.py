"""Snapshots that each have exactly one table's changes before a position, and wait only for that table's writers.

A commit is in the log before it is visible, and its locks go only after that. So a snapshot and a position agree about
a table if none of its writers is committing while they are taken.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from psycopg import errors

from connectors.sources.capabilities.read import Cancellable, Read, Snapshot, Waiting
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres import wal
from connectors.sources.postgres.chunks import READ_MODES, table_name
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.snapshot import PostgresSnapshot
from connectors.sources.postgres.writers import Writers
from connectors.types.batch import Position

_ROUNDS, _TRIES_WITHOUT_LOCK = 5, 4
_PAUSE = 0.2
"""Seconds between two requests for the lock, in which the writers that queued behind the first go on."""
# Writers queue behind a request for the lock, so it must be brief. The server ends the lock itself, should we freeze.
_BRIEFLY = "SET LOCAL statement_timeout = '100ms'; SET LOCAL idle_in_transaction_session_timeout = '2s'"
_WRITERS = """
SELECT count(*) FROM pg_locks
WHERE relation = ANY(%s::oid[]) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_VISIBLE = "pg_current_snapshot()::text"


class TableSnapshots(Cancellable):
    """A snapshot for each table that has no key. Other tables share one from `by_slot`, which is made when needed.

    A slot waits for every open transaction on the server. `mark` has the stream pass the log's present end.
    Where rows are read from a standby, `on_standby` is tried first, for every table.
    """

    def __init__(
        self,
        server: PostgresServer,
        writers: Writers,
        on_standby: Callable[[SchemaVersion, Waiting], PostgresSnapshot | None],
        by_slot: Callable[[Waiting], PostgresSnapshot],
        mark: Callable[[], object],
        waiting: Waiting,
    ) -> None:
        super().__init__()
        self._server = server
        self._writers = writers
        self._on_standby = on_standby
        self._by_slot = by_slot
        self._mark = mark
        self._waiting = waiting
        self._shared: Snapshot | None = None
        self._open: list[Snapshot] = []

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        own = self._on_standby(schema_version, self._wait)
        own = own or (None if schema_version.wanted.key else self._take(schema_version))
        if own is None:
            self._shared = self._shared or self._kept(self._by_slot(self._wait))
            return self._shared.read(schema_version, parts)
        try:
            self._kept(own)
            self._mark()
            return replace(own.read(schema_version, parts), close=own.close)
        except BaseException:
            own.close()
            raise

    def take_own(self, version: SchemaVersion) -> PostgresSnapshot:
        """One that no other table shares, for the caller to close."""
        own = self._on_standby(version, self._wait) or self._take(version)
        if own is None:
            return self._by_slot(self._wait)
        try:
            self._mark()
        except BaseException:
            own.close()
            raise
        return own

    def cancel(self) -> None:
        super().cancel()
        for snapshot in list(self._open):
            snapshot.cancel()

    def close(self) -> None:
        for snapshot in self._open:
            snapshot.close()

    def _kept(self, snapshot: Snapshot) -> Snapshot:
        self._open.append(snapshot)
        self._require_not_cancelled()
        return snapshot

    def _wait(self, reason: str) -> None:
        self._require_not_cancelled()
        self._waiting(reason)

    def _take(self, version: SchemaVersion) -> PostgresSnapshot | None:
        """None if the server is never still and the table cannot be locked, as during a VACUUM."""
        dataset = version.dataset
        # A standby does not know which tables the primary's transactions write to.
        if self._server.is_standby():
            return None
        self._writers.await_published(dataset.detail["oid"], dataset.name, self._wait)
        with (
            closing(self._server.connect()) as witness,
            closing(self._server.connect()) as exporter,
            self._server.explained(f"take a snapshot of {dataset.name}"),
        ):
            for _ in range(_ROUNDS):
                for export in [*[_export_if_still] * _TRIES_WITHOUT_LOCK, _export_under_lock]:
                    witness.begin("ISOLATION LEVEL READ COMMITTED")
                    exported = export(version, witness, exporter)
                    # This also proves that a lock lasted.
                    witness.execute("ROLLBACK")
                    if exported:
                        return PostgresSnapshot(self._server, *exported)
                    exporter.rollback()
                time.sleep(_PAUSE)
                self._require_not_cancelled()
                self._writers.await_open(dataset.detail["oid"], dataset.name, self._wait)
        return None


def _export_if_still(
    version: SchemaVersion, witness: PostgresConnection, exporter: PostgresConnection
) -> tuple[str, Position] | None:
    """A writer that committed before the position, unseen by the snapshot, still has its lock or has ended since."""
    exporter.begin(READ_MODES)
    [(name, visible)] = exporter.execute(f"SELECT pg_export_snapshot(), {_VISIBLE}")
    position, _ = wal.watermark(witness)
    [(writers,)] = witness.execute(_WRITERS, [list(version.dataset.detail["signatures"])])
    [(visible_now,)] = witness.execute(f"SELECT {_VISIBLE}")
    return (name, position) if not writers and visible_now == visible else None


def _export_under_lock(
    version: SchemaVersion, witness: PostgresConnection, exporter: PostgresConnection
) -> tuple[str, Position] | None:
    only = "" if version.dataset.kind == "partitioned table" else "ONLY"
    witness.execute(_BRIEFLY)
    try:
        witness.execute(f"LOCK TABLE {only} {table_name(version)} IN SHARE MODE".encode())
        exporter.begin(READ_MODES)
        [(name,)] = exporter.execute("SELECT pg_export_snapshot()")
        return name, wal.watermark(witness)[0]
    # Reading it says what is wrong with a table that has gone.
    except (errors.QueryCanceled, errors.InsufficientPrivilege, errors.UndefinedTable):
        return None
