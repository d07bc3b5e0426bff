"""Connecting with pinned settings, and turning the driver's errors into causes and remedies."""

import selectors
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import psycopg
from psycopg import errors, pq, sql
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from connectors.errors import LakehouseError, PassingError, keep_secret, redact
from connectors.schema import quoted
from connectors.sources.contract import Binding

OLDEST_VERSION = 14
SILENCE_LIMIT = 30.0
"""Seconds without a word after which we ask whether a backend is still working for us."""
LOCK_WAIT = "3s"
VALUE_SETTINGS = {
    # A value's text must not depend on the server's or the role's own settings.
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
}
_PINNED = {
    **VALUE_SETTINGS,
    "array_nulls": "on",
    "standard_conforming_strings": "on",
    "search_path": "pg_catalog",
    # Hidden rows must be an error, not a short read.
    "row_security": "off",
    # A role's time limits are meant for its queries, and would cut every long load short.
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    "transaction_timeout": "0",
    "lock_timeout": LOCK_WAIT,
    "jit": "off",
}
_DEFAULTS = {
    "application_name": "lakehouse",
    "connect_timeout": "10",
    # A peer that vanishes without a word is noticed within a minute.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_IS_WORKING = """
SELECT 1 FROM pg_stat_activity
WHERE pid = %s AND wait_event_type IS DISTINCT FROM 'Client' AND wait_event_type IS DISTINCT FROM 'Activity'
"""
_Result = TypeVar("_Result")


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """Its queries are short ones, and fail if no answer comes: a dead proxy can keep TCP content."""

    backend: int
    """The server's own process id, which a pooler's is not."""
    codec = "utf-8"
    """Of all text that is sent and received."""
    is_patient = False
    """Whether its queries may take any time."""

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


class Server:
    """One database: new connections to it, and a shared one for short questions."""

    def __init__(self, binding: Binding) -> None:
        self.name = binding.connection
        self.url = binding.url
        scheme, separator, rest = binding.url.partition("://")
        try:
            given = conninfo_to_dict(scheme.lower() + separator + rest)
        except psycopg.Error:
            # libpq's message would quote the URL.
            raise _unreadable_url(self.name) from None
        if (
            "@" in f"{given.get('host')}{given.get('dbname')}"
            or not str(given.get("port", "0")).replace(",", "0").isdigit()
        ):
            # What libpq took for a host, port or database may be the tail of a password.
            raise _unreadable_url(self.name)
        keep_secret(str(given.get("password", "")))
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        self._shared: Connection | None = None
        self._lock = threading.RLock()

    def connect(self, **extra: str) -> Connection:
        try:
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **{**self._parameters, **extra})
        except psycopg.Error as error:
            raise self._refusal(error) from None
        with self.explained("start a session"), closed_on_error(connection):
            version = connection.info.server_version // 10_000
            if version < OLDEST_VERSION:
                raise LakehouseError(
                    f"{self.name} is PostgreSQL {version}; lakehouse needs {OLDEST_VERSION} or later.",
                    "Upgrade it, or read it by reload and compare with a postgresql+psycopg:// URL.",
                )
            settings = {k: v for k, v in _PINNED.items() if k != "transaction_timeout" or version >= 17}
            calls = [sql.SQL("pg_catalog.set_config({}, {}, false)").format(*s) for s in settings.items()]
            query = sql.SQL("SELECT pg_catalog.pg_backend_pid(), {}").format(sql.SQL(", ").join(calls))
            [(connection.backend, *_)] = connection.execute(query)
        return connection

    @contextmanager
    def shared(self, doing: str) -> Iterator[Connection]:
        """The shared connection, for one thread at a time."""
        with self._lock, self.explained(doing):
            if self._shared is None or self._shared.closed:
                self._shared = self.connect()
            yield self._shared

    def ask(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> list[Any]:
        with self.shared("read its catalog") as connection:
            return connection.execute(query.encode(), parameters).fetchall()

    def await_input(self, connection: Connection, waiting: Callable[[], None] = lambda: None) -> None:
        """Take in what the server sends next. `waiting` is called each second until it does."""
        with selectors.PollSelector() as selector:
            selector.register(connection.pgconn.socket, selectors.EVENT_READ)
            heard_at = time.monotonic()
            while not selector.select(1):
                waiting()
                if time.monotonic() - heard_at > SILENCE_LIMIT:
                    if not self.is_working(connection) and not selector.select(1):
                        raise gone_silent()
                    heard_at = time.monotonic()
        connection.pgconn.consume_input()

    def is_working(self, connection: Connection) -> bool:
        """Whether a silent backend is busy, rather than gone or waiting for us."""
        return bool(self.ask(_IS_WORKING, [connection.backend]))

    def command(self, connection: Connection, text: str, waiting: Callable[[], None] = lambda: None) -> pq.abc.PGresult:
        """Run, through libpq itself, a command that may be slow or that starts a copy."""
        connection.pgconn.send_query(text.encode(connection.codec))
        while connection.pgconn.flush():
            time.sleep(0.01)
        [result] = self.results(connection, waiting)
        return result

    def results(self, connection: Connection, waiting: Callable[[], None] = lambda: None) -> list[pq.abc.PGresult]:
        """Those of a command that has been sent. Raises if it failed."""
        results: list[pq.abc.PGresult] = []
        while not results or results[-1].status not in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
            while connection.pgconn.is_busy():
                self.await_input(connection, waiting)
            if (result := connection.pgconn.get_result()) is None:
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
            results.append(result)
        return results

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
        if isinstance(error, errors.LockNotAvailable):
            return PassingError(cause, f"Another session held a lock for over {LOCK_WAIT}. Try again.")
        if isinstance(error, errors.ConfigurationLimitExceeded):
            return LakehouseError(cause, "Raise max_replication_slots and restart PostgreSQL.")
        if isinstance(error, errors.InsufficientPrivilege):
            return LakehouseError(cause, "Grant the privilege, or connect as a role that has it.")
        if not state or state.startswith(("08", "40", "53", "57")):
            return PassingError(cause, "Check that PostgreSQL is up and can be reached.")
        return LakehouseError(cause, redact(error.diag.message_hint or "See PostgreSQL's log."))

    def _refusal(self, error: psycopg.Error) -> LakehouseError:
        said = " ".join(redact(str(error)).strip().partition("\n")[0].split())
        cause = f"Cannot connect to {self.name}: {said}"
        user = self._parameters.get("user", "the user")
        # libpq gives no SQLSTATE for a failed connection, so the words are all there is.
        remedies = {
            "password": f"Check the user and password of connections.{self.name}. "
            f"To set one: ALTER ROLE {quoted(user)} PASSWORD '...';",
            "pg_hba.conf": f"Allow {user} from this host in pg_hba.conf, then SELECT pg_reload_conf();",
            "max_wal_senders": "Raise max_wal_senders with ALTER SYSTEM, and restart PostgreSQL.",
            "replication role": f"Run ALTER ROLE {quoted(user)} REPLICATION;",
            "REPLICATION": f"Run ALTER ROLE {quoted(user)} REPLICATION;",
            "CONNECT privilege": f"Run GRANT CONNECT ON DATABASE ... TO {quoted(user)};",
            "does not exist": f"Check the user and database of connections.{self.name}.",
        }
        for words, remedy in remedies.items():
            if words in str(error):
                return LakehouseError(cause, remedy)
        return PassingError(
            cause,
            f"Check the host and port of connections.{self.name}, that PostgreSQL is running, "
            "and its listen_addresses.",
        )


def gone_silent() -> psycopg.OperationalError:
    return psycopg.OperationalError(f"the connection has been silent for {SILENCE_LIMIT:.0f} seconds")


def parse_lsn(text: str | bytes) -> int:
    high, low = (text.decode() if isinstance(text, bytes) else text).split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


@contextmanager
def closed_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def _unreadable_url(name: str) -> LakehouseError:
    return LakehouseError(
        f"connections.{name} is not a URL that PostgreSQL's client can read.",
        "Write it as postgresql://user:${PASSWORD}@host:5432/database. A password that comes from a "
        "${VARIABLE} may hold any character; one written in the URL must be percent-encoded.",
    )
