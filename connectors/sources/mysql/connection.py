"""Connecting with pinned settings, and turning the driver's errors into causes and remedies."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pymysql

from connectors.errors import LakehouseError, TransientError, redact
from connectors.sources.contract import SourceContext
from connectors.sources.mysql.url import parse_url
from connectors.sql import quoting

SILENCE_LIMIT = 30.0
"""Seconds without a word after which a connection is suspected of being dead."""
LOCK_WAIT = 3
LONGEST_IDLE = 86_400
DENIED = (1044, 1142, 1143, 1227)
LOCKED = (1205, 1213)
LOG_UNREADABLE = 1236
_TRANSIENT = (1040, 1053, 1158, 1159, 1160, 1161, 1203, 1317, 1412, 1927, 4031, LOG_UNREADABLE, *LOCKED)
_ABOUT_OBJECTS = (1049, 1054, 1146, 1356, 1381, 1449, *DENIED, *_TRANSIENT)
"""The errors whose messages never quote a value."""
_NO_TLS = "doesn't support it"
_PINNED = (
    "time_zone = '+00:00', sql_mode = '', sql_quote_show_create = 1, sql_big_selects = 1, "
    f"sql_select_limit = 18446744073709551615, lock_wait_timeout = {LOCK_WAIT}, "
    # A slow upload keeps us from reading, and a snapshot's connection may idle while others read.
    f"net_write_timeout = {LONGEST_IDLE}, wait_timeout = {LONGEST_IDLE}"
)
# A user's time limits are meant for queries, and would cut every long load short.
_UNLIMITED = {
    False: "max_execution_time = 0",
    True: "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0",
}
_OLDEST = {False: (8, 0), True: (10, 6)}
_IS_WORKING = """SELECT 1 FROM information_schema.PROCESSLIST
WHERE ID = %s AND COMMAND = 'Query' AND STATE NOT IN ('Writing to net', 'Sending to client')"""

Row = tuple[Any, ...]


class ServerError(LakehouseError):
    """An error that the server or the driver reported, with MySQL's number for it in `code`."""

    code = 0


class TransientServerError(ServerError, TransientError):
    """A server's error that may pass by itself, such as a lost connection."""


@contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for the server's errors with these numbers."""
    try:
        yield
    except ServerError as error:
        if error.code not in codes:
            raise


class MysqlConnection(pymysql.Connection):
    """A PyMySQL connection that runs a query in one call."""

    def run(self, query: str, parameters: Sequence[object] | None = None) -> list[Row]:
        with self.cursor() as cursor:
            cursor.execute(query, parameters)
            return list(cursor.fetchall())

    def discard(self) -> None:
        """Close it, unless it is closed already."""
        with suppress(pymysql.MySQLError):
            self.close()

    @contextmanager
    def discarded_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard()
            raise


class MysqlServer:
    """One MySQL or MariaDB server: new connections to it, and a shared one for short queries."""

    def __init__(self, context: SourceContext) -> None:
        self.name = context.connection
        self.address = parse_url(context)
        self._tls = self.address.tls
        self._id: str | None = None
        self._version: tuple[bool, tuple[int, ...]] | None = None
        """Whether it is MariaDB, and its version's numbers. Like the id, it is learnt by connecting."""
        self._shared: MysqlConnection | None = None
        self._lock = threading.RLock()

    @property
    def version(self) -> tuple[int, ...]:
        return self._learn_version()[1]

    @property
    def is_mariadb(self) -> bool:
        return self._learn_version()[0]

    @property
    def id(self) -> str:
        """Whose binlog positions these are."""
        self._learn_version()
        return str(self._id)

    def connect(self) -> MysqlConnection:
        connection = self._open()
        with self.explained("start a session"), connection.discarded_on_error():
            [(spelt,)] = connection.run("SELECT VERSION()")
            is_mariadb, version = "mariadb" in spelt.lower(), tuple(map(int, re.findall(r"\d+", spelt)[:3]))
            if version < _OLDEST[is_mariadb]:
                raise LakehouseError(
                    f"{self.name} is version {spelt}; lakehouse needs MySQL 8 or MariaDB 10.6, or later.",
                    "Upgrade it, or read it by reload and compare with a mysql+pymysql:// URL.",
                )
            connection.run(f"SET SESSION {_PINNED}, {_UNLIMITED[is_mariadb]}")
            [(id_,)] = connection.run("SELECT @@server_id" if is_mariadb else "SELECT @@server_uuid")
            if self._id not in (None, str(id_)):
                raise TransientError(f"Another server now answers for {self.name}.", "The task starts again.")
            self._id, self._version = str(id_), (is_mariadb, version)
        return connection

    def ask(self, query: str, parameters: Sequence[object] | None = None, doing: str = "answer") -> list[Row]:
        with self._lock:
            # One that has been idle may have been closed by the server, so it is given a second chance.
            if self._shared is not None and self._shared.open:
                try:
                    return self._shared.run(query, parameters)
                except pymysql.MySQLError as error:
                    if self._shared.open:
                        raise self._failure(error, doing) from None
            self._shared = self.connect()
            with self.explained(doing):
                return self._shared.run(query, parameters)

    def variables(self, *names: str) -> dict[str, str]:
        """Those that the server has."""
        return dict(self.ask("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", [names]))

    def is_working(self, connection: MysqlConnection) -> bool:
        """Whether it is still computing that connection's answer, which would explain a silence."""
        return bool(self.ask(_IS_WORKING, [connection.thread_id()]))  # type: ignore[no-untyped-call]

    def account(self) -> str:
        user, _, host = self.ask("SELECT CURRENT_USER()")[0][0].rpartition("@")
        return f"{quoted(user)}@{quoted(host)}"

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except pymysql.MySQLError as error:
            raise self._failure(error, doing) from None

    def _failure(self, error: pymysql.MySQLError, doing: str) -> ServerError:
        code, said = _parts(error)
        is_lost = not code or 2000 <= code < 3000
        cause = f"{self.name} could not {doing}: {said if is_lost or code in _ABOUT_OBJECTS else f'error {code}'}."
        failure: ServerError
        if code in LOCKED:
            failure = TransientServerError(cause, "Another session held a lock for too long. Try again.")
        elif is_lost or code in _TRANSIENT:
            failure = TransientServerError(cause, "Check that the server is up and can be reached.")
        elif code in DENIED:
            failure = ServerError(cause, "Grant the privilege, or connect as a user who has it.")
        else:
            failure = ServerError(cause, f"The server's manual says what error {code} means.")
        failure.code = code
        return failure

    def close(self) -> None:
        with self._lock:
            if self._shared is not None:
                self._shared.discard()

    def _learn_version(self) -> tuple[bool, tuple[int, ...]]:
        if self._version is None:
            self.ask("DO 0")
        assert self._version is not None
        return self._version

    def _open(self) -> MysqlConnection:
        address = self.address
        try:
            return MysqlConnection(
                host=address.host,
                port=address.port,
                unix_socket=address.socket,
                user=address.user,
                password=address.password.encode(),
                charset="utf8mb4",
                autocommit=True,
                connect_timeout=10,
                read_timeout=int(2 * SILENCE_LIMIT),
                write_timeout=int(2 * SILENCE_LIMIT),
                program_name="lakehouse",
                ssl=self._tls,
                ssl_disabled=self._tls is None,
            )
        except pymysql.MySQLError as error:
            code, said = _parts(error)
        if _NO_TLS in said and not address.needs_tls:
            self._tls = None
            return self._open()
        cause, where = f"Cannot connect to {self.name}: {said}.", f"connections.{self.name}"
        if code in (1045, 1130, 1698, 3159):
            raise LakehouseError(cause, f"Check the user and password of {where}, and that it may come from this host.")
        if _NO_TLS in said or "CERTIFICATE" in said:
            raise LakehouseError(cause, f"Check the server's certificate, and ssl-mode and ssl-ca in {where}.")
        raise TransientError(cause, f"Check the host and port of {where}, that the server runs, and its bind_address.")


def quoted(*names: str) -> str:
    return quoting.quoted(*names, marks="``")


def _parts(error: pymysql.MySQLError) -> tuple[int, str]:
    code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
    return code, redact(" ".join(str(error.args[-1] if error.args else "").split())).rstrip(".") or "it has gone away"
