"""A server's timeline, which changes at each promotion, and where it left earlier ones."""

from contextlib import closing

import psycopg

from connectors.sources.postgres import replication
from connectors.sources.postgres.connection import PostgresServer
from connectors.types.batch import Position


def timeline_of(server: PostgresServer) -> tuple[int, Position]:
    """The server's timeline, and where its log ends."""
    with replication.connect(server) as connection:
        return replication.identify(connection)


def fork_of(server: PostgresServer, timeline: int, earlier: int) -> Position | None:
    """How far a timeline follows an earlier one. None if the server refuses to say, as some managed ones do."""
    if timeline < earlier:
        return 0
    with closing(replication.connect(server)) as connection:
        try:
            history = connection.command(f"TIMELINE_HISTORY {timeline}")
        except psycopg.Error:
            return None
    lines = [line.split() for line in (history.get_value(0, 1) or b"").splitlines()]
    return next((replication.parse_lsn(line[1]) for line in lines if line[:1] == [b"%d" % earlier]), 0)
