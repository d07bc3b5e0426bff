"""Watermarks: messages that we write to the WAL, so that a stream is sure to pass a known position."""

from connectors.sources.postgres.connection import PostgresServer, parse_lsn
from connectors.types.batch import Position


def emit_watermark(server: PostgresServer, prefix: str) -> Position:
    with server.transaction("mark its log", "READ WRITE") as connection:
        connection.execute("SET LOCAL synchronous_commit = local")
        [(position,)] = connection.execute("SELECT pg_logical_emit_message(true, %s, '')::text", [prefix])
    return parse_lsn(position)
