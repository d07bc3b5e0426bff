"""Where a server is in the write-ahead log, as the watermarks of a read need it."""

from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.replication import emit_watermark, format_lsn, parse_lsn
from connectors.types.batch import Position

NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"


def watermark(connection: PostgresConnection) -> tuple[Position, int]:
    """A position after every commit that is visible by now, and the time."""
    # Not the flushed position: with synchronous_commit off, a commit is visible before it is flushed.
    [(position, time)] = connection.execute(f"SELECT pg_current_wal_insert_lsn()::text, {NOW}")
    return parse_lsn(position), time


def make_durable(connection: PostgresConnection, position: Position) -> None:
    """Otherwise a crash could undo commits that we have read, and put others before the position."""
    [(is_flushed,)] = connection.execute("SELECT pg_current_wal_flush_lsn() >= %s::pg_lsn", [format_lsn(position)])
    if not is_flushed:
        emit_watermark(connection.server, "lakehouse:flush")
