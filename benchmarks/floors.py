"""The least that the work could cost: PostgreSQL's own clients, with their output discarded."""

import psycopg

from benchmarks.usage import Usage, measure
from lakehouse.demo.postgres import ThrowawayPostgres


def copy_to_nowhere(server: ThrowawayPostgres) -> Usage:
    copy = "COPY orders TO STDOUT (FORMAT binary)"
    return measure([server.binaries / "psql", "-X", "-c", copy, server.url()], server.folder)


def create_slots(server: ThrowawayPostgres, count: int) -> list[str]:
    slots = [f"floor_{number}" for number in range(count)]
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("CREATE PUBLICATION floor FOR TABLE orders")
        for slot in slots:
            connection.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])
    return slots


def drop_slots(server: ThrowawayPostgres, slots: list[str]) -> None:
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("DROP PUBLICATION floor")
        for slot in slots:
            connection.execute("SELECT pg_drop_replication_slot(%s)", [slot])


def log_end(server: ThrowawayPostgres) -> str:
    with psycopg.connect(server.url()) as connection:
        [(position,)] = connection.execute("SELECT pg_current_wal_flush_lsn()::text").fetchall()
    return str(position)


def stream_to_nowhere(server: ThrowawayPostgres, slot: str, end: str) -> Usage:
    options = ["--start", "--no-loop", f"--slot={slot}", f"--endpos={end}", "--file=-", "--fsync-interval=0"]
    plugin = ["--option=proto_version=1", "--option=publication_names=floor"]
    return measure([server.binaries / "pg_recvlogical", "-d", server.url(), *options, *plugin], server.folder)
