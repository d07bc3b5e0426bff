"""Where a primary or a standby is in the write-ahead log, as the watermarks of a read need it."""

from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.replication import AFTER_REPLAYED, emit_watermark, format_lsn, parse_lsn
from connectors.types.batch import Position

NOW = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
# Not the flushed position: with synchronous_commit off, a commit is visible before it is flushed.
_WATERMARK = (
    f"SELECT CASE WHEN pg_is_in_recovery() THEN {AFTER_REPLAYED} ELSE pg_current_wal_insert_lsn() END::text, {NOW}"
)
_FLUSH = "lakehouse:flush"
"""The prefix of a message that no stream heeds. Its commit flushes the log."""
_IS_FLUSHED = "SELECT CASE WHEN pg_is_in_recovery() THEN true ELSE pg_current_wal_flush_lsn() >= %s::pg_lsn END"
# A standby that is cut off from its primary must not seem up to date, so its log then ends just out of reach.
_END = """
SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn()
            WHEN EXISTS (SELECT FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming')
            THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
            ELSE pg_last_wal_replay_lsn() + 1 END::text
"""


def watermark(connection: PostgresConnection) -> tuple[Position, int]:
    """A position after every commit that is visible by now, and the time."""
    [(position, time)] = connection.execute(_WATERMARK)
    return parse_lsn(position), time


def make_durable(connection: PostgresConnection, position: Position) -> None:
    """Otherwise a crash could undo commits that we have read, and put others before the position."""
    if not _is_flushed(connection, position):
        emit_watermark(connection.server, _FLUSH)


def durable_watermark(server: PostgresServer) -> tuple[Position, int]:
    """One that standbys are sure to reach, since only flushed log is sent to them."""
    with server.transaction("read its position") as connection:
        position, time = watermark(connection)
        is_flushed = _is_flushed(connection, position)
    if not is_flushed:
        emit_watermark(server, _FLUSH)
    return position, time


def end_of_log(server: PostgresServer) -> Position:
    """A stream that has got this far is up to date."""
    return parse_lsn(server.ask(_END)[0][0])


def _is_flushed(connection: PostgresConnection, position: Position) -> bool:
    return connection.execute(_IS_FLUSHED, [format_lsn(position)]).fetchone() == (True,)
