"""The replication protocol: creating slots, emitting watermarks, receiving raw messages and sending feedback."""

import select
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import errors

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.read import Waiting
from connectors.sources.postgres.connection import SILENCE_LIMIT, PostgresConnection, PostgresServer, gone_silent
from connectors.sources.postgres.pooling import UNKNOWN_PARAMETER, through_pooler
from connectors.sources.problems import cannot_stream
from connectors.sql.quoting import literal, quoted
from connectors.threads import start_thread

POSTGRES_EPOCH = 946_684_800_000_000
"""2000-01-01, in microseconds since 1970."""
RECONNECT = ":reconnect"
"""Ends the prefix of a logical message, after whose commit the stream goes on with a new WAL sender."""
AFTER_REPLAYED = """(
    SELECT CASE WHEN replayed = received THEN replayed
                WHEN mod(replayed - '0/0', current_setting('wal_block_size')::int) = 0 THEN replayed + 41
                ELSE replayed + 1 END
    FROM (SELECT pg_last_wal_replay_lsn() replayed, pg_last_wal_receive_lsn() received OFFSET 0) positions)"""
"""On a standby, a position after every visible commit. A commit is visible just before it counts as replayed, so this
is inside the next record, if there may be one. That can follow a page's header, of up to 40 bytes."""
_FEEDBACK_INTERVAL = 0.4
_GULP_PAUSE = 0.004
_GULP_BYTES = 512 << 10
"""After so much at once there is no pause, in which the server would fill the socket and have to wait."""
_IDLE_WAIT = 0.05
_IS_SENDER = "SELECT backend_type = 'walsender' FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
_BLOCKERS = """
SELECT pid, usename, application_name, date_trunc('second', xact_start)::text
FROM pg_stat_activity WHERE pid = ANY(pg_blocking_pids(%s))
"""


def parse_lsn(text: str | bytes) -> int:
    high, low = (text.decode() if isinstance(text, bytes) else text).split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def connect(server: PostgresServer) -> PostgresConnection:
    """A connection to a WAL sender. That serves nobody else, so its settings are the session's."""
    try:
        connection = server.connect(replication="database")
    except LakehouseError as error:
        raise (through_pooler(server.name) if UNKNOWN_PARAMETER in error.cause else error) from None
    with connection.closed_on_error("start a session"):
        # A pooler may drop the parameter, and give us one of the application's sessions.
        if connection.is_proxied and connection.execute(_IS_SENDER).fetchone() != (True,):
            raise through_pooler(server.name)
        connection.pin(is_local=False)
        # The only locks waited for here are on open transactions, which holds up nobody else.
        connection.execute("SET lock_timeout = 0")
    return connection


def create_slot(connection: PostgresConnection, clause: str, waiting: Waiting) -> tuple[int, str]:
    """Run CREATE_REPLICATION_SLOT. Gives the slot's first position and the snapshot it exported."""
    server = connection.server
    with server.explained("create a replication slot"):
        try:
            command = f"CREATE_REPLICATION_SLOT {clause}"
            result = connection.command(command, lambda: waiting(_blockers(server, connection.backend)))
        except errors.ConfigurationLimitExceeded:
            cause = f"{server.name} has no free replication slot."
            raise LakehouseError(cause, server.more_of("max_replication_slots")) from None
        except errors.ObjectNotInPrerequisiteState as error:
            if not connection.was_standby or "wal_level" not in str(error):
                raise
            cause = "it is a standby, and wal_level is not logical on both it and its primary."
            raise cannot_stream(server.name, cause, f"On both: {server.hosting().logical_decoding()}.") from None
        except BaseException:
            # A backend that waits for a lock would not notice that we had gone.
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=2)
            raise
    return parse_lsn(result.get_value(0, 1) or b""), (result.get_value(0, 2) or b"").decode()


def emit_watermark(server: PostgresServer, prefix: str) -> int:
    """Write a message to the WAL, so that a stream is sure to pass a known position.

    Nothing can be written on a standby. There, the position is one that a stream passes by itself.
    """
    if server.is_standby():
        return parse_lsn(server.ask(f"SELECT {AFTER_REPLAYED}::text")[0][0])
    with server.transaction("mark its log", "READ WRITE") as connection:
        connection.execute("SET LOCAL synchronous_commit = local")
        [(position,)] = connection.execute("SELECT pg_logical_emit_message(true, %s, '')::text", [prefix])
    return parse_lsn(position)


def identify(connection: PostgresConnection) -> tuple[int, int]:
    """The server's timeline, and where its log ends."""
    with connection.server.explained("identify itself"):
        system = connection.command("IDENTIFY_SYSTEM")
    return int(system.get_value(0, 1) or b""), parse_lsn(system.get_value(0, 2) or b"")


def _blockers(server: PostgresServer, backend: int) -> str:
    if server.is_standby():
        return (
            f"the primary of {server.name} to log a moment after its open transactions "
            "(if it is idle, run SELECT pg_log_standby_snapshot() there)"
        )
    blockers = [
        f"pid {pid} ({user}, {application or 'no application name'}, since {since or 'unknown'})"
        for pid, user, application, since in server.ask(_BLOCKERS, [backend])
    ]
    return f"open transactions on {server.name} to end: {'; '.join(blockers) or 'none named'}"


class Receiver:
    """A started replication stream. A thread sends feedback, so that a slow reader never times it out.

    It gives only the log of `timeline`, since a position is on record with that.
    """

    def __init__(
        self,
        server: PostgresServer,
        slot: str,
        publication: str,
        position: int,
        timeline: int,
        drop_slot: Callable[[], object],
    ) -> None:
        self._timeline = timeline
        self._witness: PostgresConnection | None = None
        self.server = server
        self._drop_slot = drop_slot
        self._connection = connect(server)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._acknowledged = 0
        self._silent_for = 0.0
        with self._connection.closed_on_error("stream changes"):
            self._connection.take_bytes_as_stored(is_local=False)
            command = (
                f"START_REPLICATION SLOT {quoted(slot)} LOGICAL {format_lsn(position)} "
                f"(proto_version '1', publication_names {literal(quoted(publication))}, messages 'true')"
            )
            self._connection.command(command)
        self.codec = self._connection.codec
        self.is_on_standby = self._connection.was_standby
        self._input = select.poll()
        self._input.register(self._connection.pgconn.socket, select.POLLIN)
        self._thread = start_thread("feedback", self._keep_alive)

    def receive(self, buffer: bytearray, ends: list[int], limit: int, done: Callable[[], bool]) -> None:
        """Append messages to `buffer`, and their ends to `ends`, until it is full or `done()`."""
        self._receive(buffer, ends, limit, done)
        if self.is_on_standby:
            self._require_same_timeline()

    def acknowledge(self, position: int) -> None:
        self._acknowledged = position
        with self.server.explained("stream changes"):
            self._send_feedback()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._connection.close()
        if self._witness:
            self._witness.close()

    def _require_same_timeline(self) -> None:
        """A standby's sender outlives a promotion, its own or one upstream, and says nothing of it."""
        self._witness = self._witness or connect(self.server)
        if identify(self._witness)[0] != self._timeline:
            cause = f"{self.server.name} is on a new timeline: it, or a server that it follows, was promoted."
            raise TransientError(cause, "The stream starts again.")

    def _receive(self, buffer: bytearray, ends: list[int], limit: int, done: Callable[[], bool]) -> None:
        with self.server.explained("stream changes"), self._skipping_what_cannot_be_sent():
            while len(buffer) < limit:
                before, began = len(buffer), time.monotonic()
                with self._lock:
                    self._take(buffer, ends, limit)
                self._silent_for = 0.0 if len(buffer) > before else self._silent_for
                if len(buffer) >= limit or done():
                    return
                if 0 < len(buffer) - before < _GULP_BYTES:
                    # Waking for each message would cost the server and us more than the messages do.
                    time.sleep(_GULP_PAUSE)
                    continue
                self._input.poll(1000 * min(_IDLE_WAIT, _GULP_PAUSE + self._silent_for))
                self._silent_for += time.monotonic() - began
                if self._silent_for > SILENCE_LIMIT:
                    if not self._connection.is_working():
                        raise gone_silent()
                    self._silent_for = SILENCE_LIMIT / 2

    @contextmanager
    def _skipping_what_cannot_be_sent(self) -> Iterator[None]:
        """The server would fail on this change for ever. Without the slot there is a gap, which heals."""
        try:
            yield
        except (errors.UntranslatableCharacter, errors.CharacterNotInRepertoire):
            self.close()
            self._drop_slot()
            cause = f"{self.server.name} cannot convert a changed value to UTF-8."
            raise TransientError(cause, "Every dataset will be reloaded and compared.") from None

    def _take(self, buffer: bytearray, ends: list[int], limit: int) -> None:
        pgconn = self._connection.pgconn
        receive, append = pgconn.get_copy_data, ends.append
        length, drained = len(buffer), False
        while length < limit:
            size, message = receive(1)
            if size > 0:
                buffer += message
                length += size
                append(length)
                drained = False
            elif size < 0:
                self._connection.results()
                raise psycopg.OperationalError("the server ended the stream")
            elif drained:
                return
            else:
                pgconn.consume_input()
                drained = True

    def _keep_alive(self) -> None:
        # The reader finds out for itself when the connection has failed.
        with suppress(psycopg.Error):
            while not self._closed.wait(_FEEDBACK_INTERVAL):
                self._send_feedback()

    def _send_feedback(self) -> None:
        now = time.time_ns() // 1000 - POSTGRES_EPOCH
        reply_wanted = self._silent_for > SILENCE_LIMIT / 6
        with self._lock:
            # Zero, until something is acknowledged, moves nothing.
            at = self._acknowledged
            self._connection.pgconn.put_copy_data(struct.pack(">cqqqq?", b"r", at, at, at, now, reply_wanted))
            self._connection.pgconn.flush()
