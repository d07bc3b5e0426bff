"""Connecting, pinning settings, and turning the driver's errors into causes and remedies.

A pooler lends the same server session to the application between our transactions. So every
query runs in a transaction, and no setting or prepared statement outlives it.
"""

import select
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import psycopg
from psycopg import errors, pq, sql
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from connectors.errors import LakehouseError, TransientError, keep_secret, redact
from connectors.sources.contract import SourceContext
from connectors.sources.postgres.hosting import ALLOW_HOST, FIND_SIGNS, SIGNS, Hosting, recognise
from connectors.sources.postgres.pooling import pooler_error
from connectors.sources.problems import unreadable_url
from connectors.sql.quoting import quoted

OLDEST_VERSION = 14
SILENCE_LIMIT = 30.0
"""Seconds without a word after which we ask whether a backend is still working for us."""
LOCK_WAIT = "3s"
READ_SETTINGS = {
    # A value's text must not depend on the server's or the role's own settings.
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
    # Hidden rows must be an error, not a short read.
    "row_security": "off",
    # A role's time limits are meant for its queries, and would cut every long load short.
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "lock_timeout": LOCK_WAIT,
}
_PINNED = {
    **READ_SETTINGS,
    "array_nulls": "on",
    "standard_conforming_strings": "on",
    "search_path": "pg_catalog",
    "idle_session_timeout": "0",
    "transaction_timeout": "0",
    "jit": "off",
}
_EXAMPLE_URL = "postgresql://user:${PASSWORD}@host:5432/database"
_DEFAULTS = {
    "connect_timeout": "10",
    # A peer that vanishes without a word is noticed within a minute.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
# The server converts text to UTF-8 for us, but fails a whole stream on one byte that it cannot convert.
# These encodings have such bytes, and are simple enough for us to convert.
_CODECS = {
    "SQL_ASCII": "utf-8",
    "WIN874": "cp874",
    "LATIN3": "iso8859-3",
    **{f"WIN{page}": f"cp{page}" for page in range(1250, 1259)},
    **{f"ISO_8859_{part}": f"iso8859-{part}" for part in (6, 7, 8)},
}
_IS_WORKING = """
SELECT 1 FROM pg_stat_activity
WHERE pid = %s AND wait_event_type IS DISTINCT FROM 'Client' AND wait_event_type IS DISTINCT FROM 'Activity'
"""
_Result = TypeVar("_Result")


@cache
def _pinning(settings: tuple[tuple[str, str], ...], is_local: bool) -> sql.SQL:
    """Every transaction begins with this query, and composing it takes longer than running it."""
    calls = (sql.SQL("pg_catalog.set_config({}, {}, {})").format(name, value, is_local) for name, value in settings)
    query = sql.SQL("SELECT pg_catalog.pg_backend_pid(), {}").format(sql.SQL(", ").join(calls))
    return sql.SQL(query.as_string())


class PostgresConnection(psycopg.Connection[tuple[Any, ...]]):
    """A connection whose short queries fail if no answer comes: a dead proxy can keep TCP open for ever."""

    server: "PostgresServer"
    backend: int
    """The process that serves its current transaction."""
    is_proxied: bool
    """Whether something else answered for the server. A pooler makes up the process id that it gives at login."""
    was_standby: bool
    """When it was made. Its server may have been promoted since."""
    settings: Mapping[str, str]
    """What `pin` applies."""
    codec = "utf-8"
    """Of all text that is sent and received."""
    is_patient = False
    """Whether its queries may take any time."""

    def begin(self, modes: str, snapshot: str | None = None) -> None:
        """Start a transaction with our settings, in an exported snapshot if one is named."""
        adopt = sql.SQL("SET TRANSACTION SNAPSHOT {}").format(snapshot).as_string(self) if snapshot else ""
        pinning = _pinning(tuple(self.settings.items()), is_local=True).as_string(self)
        results = self.execute(f"BEGIN {modes}; {adopt}; {pinning}".encode())
        while results.nextset():
            pass
        [(self.backend, *_)] = results

    def pin(self, *, except_for: str = "", is_local: bool = True) -> None:
        """Apply our settings: until the transaction ends, or else for the session."""
        settings = tuple(each for each in self.settings.items() if each[0] != except_for)
        [(self.backend, *_)] = self.execute(_pinning(settings, is_local))

    def await_input(self, waiting: Callable[[], None] = lambda: None) -> None:
        """Take in what the server sends next. `waiting` is called each second until it does."""
        socket = select.poll()
        socket.register(self.pgconn.socket, select.POLLIN)
        heard_at = time.monotonic()
        while not socket.poll(1000):
            waiting()
            if time.monotonic() - heard_at > SILENCE_LIMIT:
                if not self.is_working() and not socket.poll(1000):
                    raise gone_silent()
                heard_at = time.monotonic()
        self.pgconn.consume_input()

    def is_working(self) -> bool:
        """Whether a silent backend is busy, rather than gone or waiting for us."""
        return bool(self.server.ask(_IS_WORKING, [self.backend]))

    def command(self, text: str, waiting: Callable[[], None] = lambda: None) -> pq.abc.PGresult:
        """Run, through libpq itself, a command that may be slow or that starts a copy."""
        self.pgconn.send_query(text.encode(self.codec, "surrogateescape"))
        while self.pgconn.flush():
            time.sleep(0.01)
        [result] = self.results(waiting)
        return result

    def results(self, waiting: Callable[[], None] = lambda: None) -> list[pq.abc.PGresult]:
        """Those of a command that has been sent. Raises if it failed."""
        results: list[pq.abc.PGresult] = []
        while not results or results[-1].status not in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
            while self.pgconn.is_busy():
                self.await_input(waiting)
            if (result := self.pgconn.get_result()) is None:
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
            results.append(result)
        return results

    @contextmanager
    def closed_on_error(self, doing: str) -> Iterator[None]:
        """Closing also rolls back, whatever state the connection is in. The driver's errors are explained."""
        with self.server.explained(doing):
            try:
                yield
            except BaseException:
                self.close()
                raise

    def take_bytes_as_stored(self, *, is_local: bool = True) -> None:
        """Have the server convert no text, if we can do it: until the transaction ends, or else for the session."""
        encoding = (self.pgconn.parameter_status(b"server_encoding") or b"").decode()
        if encoding in _CODECS:
            self.execute(f"SET {'LOCAL' if is_local else 'SESSION'} client_encoding = '{encoding}'".encode())
            self.codec = _CODECS[encoding]

    def take_text_as_utf8(self) -> None:
        """Undo `take_bytes_as_stored` within its transaction. The driver gives no text under SQL_ASCII."""
        if self.pgconn.parameter_status(b"client_encoding") != b"UTF8":
            self.execute(b"SET LOCAL client_encoding = 'UTF8'")
        self.codec = "utf-8"

    def wait(self, gen: PQGen[_Result], *arguments: Any, **options: Any) -> _Result:
        def bounded() -> PQGen[_Result]:
            deadline = time.monotonic() + 2 * SILENCE_LIMIT
            try:
                waiting = next(gen)
                while time.monotonic() < deadline:
                    waiting = gen.send((yield waiting))
            except StopIteration as end:
                return cast("_Result", end.value)
            self.close()
            raise psycopg.OperationalError(f"it gave no answer for {2 * SILENCE_LIMIT:.0f} seconds")

        return super().wait(gen if self.is_patient else bounded(), *arguments, **options)


class PostgresServer:
    """One PostgreSQL database: new connections to it, and a shared one for short queries."""

    def __init__(self, context: SourceContext) -> None:
        self.context = SourceContext(context.connection, context.url, context.name)
        """Enough to reach the server from another process."""
        self.name = context.connection
        scheme, separator, rest = context.url.partition("://")
        try:
            given = conninfo_to_dict(scheme.lower() + separator + rest)
        except psycopg.Error:
            # libpq's message would quote the URL.
            raise unreadable_url(self.name, _EXAMPLE_URL, that="PostgreSQL's client can read") from None
        is_port_numeric = str(given.get("port", "0")).replace(",", "0").isdigit()
        if "@" in f"{given.get('host')}{given.get('dbname')}" or not is_port_numeric:
            # What libpq took for a host, port or database may be the tail of a password.
            raise unreadable_url(self.name, _EXAMPLE_URL, that="PostgreSQL's client can read")
        keep_secret(str(given.get("password", "")))
        # Not sent at login: PgBouncer would leave it on the session, for any client that has no name of its own.
        self._application = str(given.get("application_name") or "lakehouse")
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8", "application_name": ""}
        self._shared: PostgresConnection | None = None
        self._lock = threading.Lock()

    def connect(self, **extra: str) -> PostgresConnection:
        try:
            connection = PostgresConnection.connect(
                autocommit=True, prepare_threshold=None, **{**self._parameters, **extra}
            )
        except psycopg.Error as error:
            raise self._refusal(error, is_replication="replication" in extra) from None
        connection.server = self
        with connection.closed_on_error("start a session"):
            version = connection.info.server_version // 10_000
            if version < OLDEST_VERSION:
                raise LakehouseError(
                    f"{self.name} is PostgreSQL {version}; lakehouse needs {OLDEST_VERSION} or later.",
                    "Upgrade it, or read it by reload and compare with a postgresql+psycopg:// URL.",
                )
            settings = {k: v for k, v in _PINNED.items() if k != "transaction_timeout" or version >= 17}
            connection.settings = {**settings, "application_name": self._application}
            query = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery()"
            [(connection.backend, connection.was_standby)] = connection.execute(query)
            connection.is_proxied = connection.backend != connection.info.backend_pid
            if not connection.is_proxied:
                # These matter between transactions too, and the session is ours alone.
                lasting = sql.SQL("SET idle_session_timeout = 0; SET application_name = {}")
                connection.execute(lasting.format(self._application))
        return connection

    @contextmanager
    def transaction(self, doing: str, modes: str = "ISOLATION LEVEL READ COMMITTED") -> Iterator[PostgresConnection]:
        """On the shared connection, for one thread at a time."""
        with self._lock:
            shared = self._connected()
            with shared.closed_on_error(doing):
                shared.begin(modes)
                yield shared
                shared.commit()

    def run(self, statement: str, doing: str) -> None:
        with self.transaction(doing) as connection:
            connection.execute(statement.encode())

    def is_proxied(self) -> bool:
        with self.transaction("start a session") as connection:
            return connection.is_proxied

    def is_standby(self) -> bool:
        with self._lock:
            was_standby = self._connected().was_standby
        return was_standby and self.ask("SELECT pg_is_in_recovery()") == [(True,)]

    def version(self) -> int:
        """Such as 160010 for 16.10."""
        with self._lock:
            return self._connected().info.server_version

    def hosting(self) -> Hosting:
        return recognise([sign for (sign,) in self.ask(FIND_SIGNS, [SIGNS])])

    def ask(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> list[Any]:
        with self.transaction("read its catalog") as connection:
            return connection.execute(query.encode(), parameters).fetchall()

    def more_of(self, parameter: str) -> str:
        """The remedy for having run out of replication slots or WAL senders."""
        [(limit,)] = self.ask("SELECT current_setting(%s)::int", [parameter])
        return f"{self.hosting().setting(parameter, limit + 10)}."

    def role(self) -> str:
        """Our role, as SQL."""
        return quoted(self.ask("SELECT current_user")[0][0])

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._failure(error, doing) from None

    def close(self) -> None:
        with self._lock:
            if self._shared is not None:
                self._shared.close()

    def _connected(self) -> PostgresConnection:
        if self._shared is None or self._shared.closed:
            self._shared = self.connect()
        return self._shared

    def _failure(self, error: psycopg.Error, doing: str) -> LakehouseError:
        state = error.sqlstate or ""
        if state.startswith(("22", "23", "P0")):
            # The message of an error about data quotes the data.
            said = f"{type(error).__name__} (SQLSTATE {state})"
            return LakehouseError(
                f"{self.name} could not {doing}: {said}.",
                "PostgreSQL's log has the value. Mend it, or leave its column out with exclude_columns.",
            )
        said = redact(error.diag.message_primary or " ".join(str(error).split()))
        cause = f"{self.name} could not {doing}: {said}."
        if from_pooler := pooler_error(cause, said):
            return from_pooler
        if isinstance(error, errors.LockNotAvailable):
            return TransientError(cause, f"Another session held a lock for over {LOCK_WAIT}. Try again.")
        if "conflict with recovery" in said:
            return TransientError(
                cause, "Try again. If it recurs, set hot_standby_feedback = on, or raise max_standby_streaming_delay."
            )
        if isinstance(error, errors.FeatureNotSupported) and "during recovery" in said:
            return LakehouseError(cause, "A standby lacks unlogged tables. Connect to the primary, or exclude it.")
        if isinstance(error, errors.ConfigurationLimitExceeded):
            return LakehouseError(cause, redact(error.diag.message_hint or "Raise that limit for our role."))
        if isinstance(error, errors.InsufficientPrivilege):
            return LakehouseError(cause, "Grant the privilege, or connect as a role that has it.")
        if not state or state.startswith(("08", "40", "53", "57")):
            return TransientError(cause, "Check that PostgreSQL is up and can be reached.")
        return LakehouseError(cause, redact(error.diag.message_hint or "See PostgreSQL's log."))

    def _refusal(self, error: psycopg.Error, *, is_replication: bool) -> LakehouseError:
        said = " ".join(redact(str(error)).strip().partition("\n")[0].split())
        cause = f"Cannot connect to {self.name}: {said}"
        role = quoted(self._parameters.get("user", "the user"))
        # libpq gives no SQLSTATE for a failed connection, so the words are all there is.
        if is_replication and (remedy := self._replication_remedy(str(error))):
            return LakehouseError(cause, remedy)
        if from_pooler := pooler_error(cause, str(error)):
            return from_pooler
        remedies = {
            "password": f"Check the user and password of connections.{self.name}. "
            f"To set one: ALTER ROLE {role} PASSWORD '...';",
            "pg_hba.conf": ALLOW_HOST.format(role=role),
            "CONNECT privilege": f"Run GRANT CONNECT ON DATABASE ... TO {role};",
            "does not exist": f"Check the user and database of connections.{self.name}.",
            "no such database": f"Check the database of connections.{self.name} against its pooler's.",
            "SASL authentication failed": f"Check the user and password of connections.{self.name}.",
        }
        for words, remedy in remedies.items():
            if words in str(error):
                return LakehouseError(cause, remedy)
        return TransientError(
            cause,
            f"Check the host and port of connections.{self.name}, that PostgreSQL is running, "
            "and its listen_addresses or firewall.",
        )

    def _replication_remedy(self, message: str) -> str | None:
        """Ordinary connections still work, so the server can be asked who runs it."""
        if "max_wal_senders" in message:
            return self.more_of("max_wal_senders")
        if any(words in message for words in ("replication role", "REPLICATION", "rds_replication")):
            return self.hosting().replication(self.role())
        if "pg_hba.conf" in message and (hosting := self.hosting()).is_managed:
            return f"{hosting.logical_decoding()}. {hosting.replication(self.role())}"
        return None


def gone_silent() -> psycopg.OperationalError:
    return psycopg.OperationalError(f"the connection has been silent for {SILENCE_LIMIT:.0f} seconds")
