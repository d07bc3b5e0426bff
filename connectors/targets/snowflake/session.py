"""Sending statements through Snowflake's own connector, from several threads, and what its errors mean."""

import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from connectors.errors import LakehouseError, TransientError, first_line, how_to_install
from connectors.sql.quoting import quoted
from connectors.targets.snowflake.account import Account
from connectors.threads import start_thread

_SIGN_IN_SECONDS, _STATEMENT_SECONDS, _CLOSE_SECONDS = 20, 600, 2
_STOP_CHECK = 0.1
_MISSING = (2003, 2043)
"""Snowflake's numbers for an object that does not exist, or that the role may not see."""
_SIGN_IN_REFUSALS = range(390_000, 395_000)
_Result = TypeVar("_Result")


class SignInError(LakehouseError):
    """A failure to sign in. No statement can be sent, so it is no one table's fault."""


class UnreachableError(SignInError, TransientError):
    """A failure to sign in that is the network's or the service's, and not the user's."""


class RefusedError(LakehouseError):
    """Snowflake's answer that it did not run a statement. After any other error, it may have."""


class MissingError(RefusedError):
    """A refusal because an object does not exist, or the role may not see it."""


@dataclass(frozen=True)
class AutoRefresh:
    """The state of a table's auto-refresh, and the snapshot that it has reached."""

    state: str
    reason: str
    snapshot: int | None

    @classmethod
    def of(cls, rows: list[tuple[Any, ...]]) -> "AutoRefresh":
        """From the answer to `statements.auto_refresh_status`."""
        status = json.loads(rows[0][0])
        snapshot = str(status.get("currentSnapshotId"))
        reason = _one_line(status.get("invalidExecutionStateReason") or "it gives no reason")
        return cls(status.get("executionState", ""), reason, int(snapshot) if snapshot.lstrip("-").isdigit() else None)


class SnowflakeSession:
    """Connections to one account, opened as statements need them. Nothing is waited for once `stop` is set."""

    def __init__(self, account: Account, stop: threading.Event) -> None:
        self.fault: SignInError | None = None
        """Once signing in has failed it is not tried again, since that can lock the user out."""
        self._account = account
        self._stop = stop
        self._idle: list[Any] = []
        self._signing_in = threading.Lock()

    def open(self) -> None:
        self._idle.append(self._take())

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        connection = self._take()
        try:
            rows = self._await(partial(_execute, connection, statement))
        except RefusedError:
            self._idle.append(connection)
            raise
        except LakehouseError:
            _in_background(connection.close)
            raise
        self._idle.append(connection)
        return rows

    def close(self) -> None:
        wait([_in_background(connection.close) for connection in self._idle], _CLOSE_SECONDS)
        self._idle.clear()

    def _take(self) -> Any:
        with suppress(IndexError):
            return self._idle.pop()
        with self._signing_in:
            if self.fault:
                raise self.fault
            try:
                return self._await(partial(_sign_in, self._account))
            except SignInError as error:
                self.fault = error
                raise

    def _await(self, call: Callable[[], _Result]) -> _Result:
        outcome = None
        while not self._stop.is_set():
            outcome = outcome or _in_background(call)
            if wait([outcome], _STOP_CHECK).done:
                return outcome.result()
        raise TransientError("Stopped while waiting for Snowflake.")


def _in_background(call: Callable[[], _Result]) -> Future[_Result]:
    """Not in a pool, whose threads would keep the process from ending while Snowflake hangs."""
    outcome: Future[_Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    start_thread("snowflake", work)
    return outcome


def _connector() -> Any:
    # It would otherwise ask the metadata services of three clouds where it is running.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    try:
        return import_module("snowflake.connector")
    except ModuleNotFoundError as error:
        raise SignInError(
            f"A mirror needs the snowflake extra: {error.name} is not installed.", how_to_install("snowflake")
        ) from None


def _sign_in(account: Account) -> Any:
    connector = _connector()
    options = {
        "warehouse": account.warehouse and quoted(account.warehouse),
        "role": account.role and quoted(account.role),
        "host": account.host,
        "port": account.port,
        "protocol": account.protocol,
        **_credentials(account),
    }
    try:
        return connector.connect(
            account=account.identifier,
            user=account.user,
            login_timeout=_SIGN_IN_SECONDS,
            query_timeout=_STATEMENT_SECONDS,
            enable_server_session_keep_alive_auto_detection=False,
            session_parameters={
                # REFRESH cannot run in a transaction, and an account may have turned these the other way.
                "AUTOCOMMIT": True,
                "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
                "STATEMENT_TIMEOUT_IN_SECONDS": _STATEMENT_SECONDS,
                "CLIENT_TELEMETRY_ENABLED": False,
                "QUERY_TAG": "lakehouse",
            },
            **{key: value for key, value in options.items() if value},
        )
    except Exception as error:
        if getattr(error, "errno", None) in _SIGN_IN_REFUSALS or getattr(error, "sqlstate", None) == "28000":
            raise SignInError(
                f"Snowflake refused to sign in {account.user}: {_one_line(error)}",
                "Check the user, its RSA_PUBLIC_KEY or password, its role, and the account's network policy.",
            ) from None
        raise UnreachableError(
            f"Snowflake's account {account.identifier} cannot be reached: {_one_line(error)}",
            "Check the account's name and the network. Nothing but the mirror waits for it.",
        ) from None


def _credentials(account: Account) -> dict[str, object]:
    """The key is read at each sign-in, so it can be replaced while the daemon runs."""
    if account.private_key_file is None:
        return {"password": account.password}
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    path, passphrase = account.private_key_file, account.password.encode() if account.password else None
    try:
        key = serialization.load_pem_private_key(Path(path).read_bytes(), passphrase)
    except OSError as error:
        raise SignInError(f"The key {path} cannot be read: {error.strerror}.", "Correct private_key_file.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SignInError(
            f"{path} is not a private key in PEM, or the passphrase does not fit it.",
            "Give an encrypted key's passphrase as the URL's password, and none for a key that is not encrypted.",
        ) from None
    der = key.private_bytes(serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"authenticator": "SNOWFLAKE_JWT", "private_key": der}


def _execute(connection: Any, statement: str) -> list[tuple[Any, ...]]:
    try:
        with connection.cursor() as cursor:
            return list(cursor.execute(statement).fetchall())
    except Exception as error:
        # Only a statement that reached Snowflake has an id. Class 08 is the connection's, and 57 a cancellation.
        if not getattr(error, "sfqid", None) or str(getattr(error, "sqlstate", "")).startswith(("08", "57")):
            raise TransientError(f"Snowflake did not finish a statement: {_one_line(error)}") from None
        kind = MissingError if getattr(error, "errno", None) in _MISSING else RefusedError
        raise kind(
            f"Snowflake refused {statement.splitlines()[0]}: {_one_line(error)}",
            "Check that the setup from lakehouse mirror --dry-run has been run, and that the role has its grants.",
        ) from None


def _one_line(message: object) -> str:
    """Snowflake's first line is often only "SQL compilation error:"."""
    return first_line(Exception(str(message).replace("\n", " ")))
