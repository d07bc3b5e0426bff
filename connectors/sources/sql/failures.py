"""Turning any driver's errors into causes and remedies. Drivers share no codes, so words count too."""

import re

from sqlalchemy import exc

from connectors.errors import LakehouseError, TransientError, redact
from connectors.sources.postgres.hosting import ALLOW_HOST, BYPASS_ROW_SECURITY
from connectors.sources.postgres.pooling import pooler_error

_BUSY = re.compile(r"55P03|40001|40P01|SQLITE_BUSY|is locked|lock (wait |request )?time ?out|deadlock", re.IGNORECASE)
_LOST = re.compile(r"^(08|53|57)\w{3} |network error|SQLITE_INTERRUPT")
_HIDDEN = re.compile(r"row-level security")
_DENIED = re.compile(r"denied|insufficient privilege|not authorized|SQL0551N", re.IGNORECASE)
_REFUSED = re.compile(r"password|login failed|denied|authenticat|does not exist|unknown database", re.IGNORECASE)


class DeniedError(LakehouseError):
    """The connection's user may not read something."""


def refusal(connection: str, error: Exception) -> LakehouseError:
    """For a connection that could not be made."""
    said = _message(error)
    cause = f"Cannot connect to {connection}: {said}."
    if isinstance(error, TypeError | ValueError | exc.ArgumentError):
        return LakehouseError(cause, f"Check the options after ? in connections.{connection}.")
    if from_pooler := pooler_error(cause, said):
        return from_pooler
    if "pg_hba.conf" in said:
        return LakehouseError(cause, ALLOW_HOST.format(role="the user"))
    if _REFUSED.search(said):
        return LakehouseError(cause, f"Check the user, password and database of connections.{connection}.")
    # pg8000 says only this of an error that ends the connection.
    hint = " Check too that no pooler is in statement mode." if said == "network error" else ""
    return TransientError(
        cause, f"Check connections.{connection}, and that the database is up and can be reached.{hint}"
    )


def failure(connection: str, doing: str, error: Exception) -> LakehouseError:
    """For a statement that touches no rows, whose error therefore quotes none."""
    return _classified(f"{connection} could not {doing}: {_message(error)}.", error)


def read_failure(connection: str, dataset: str, error: Exception) -> LakehouseError:
    """For a statement that reads rows. Its message may quote one, so only its code is shown."""
    said = f"{type(_driver_error(error)).__name__} {_code(error)}".strip()
    return _classified(f"{connection} could not read {dataset}: {said}.", error)


def _classified(cause: str, error: Exception) -> LakehouseError:
    said = f"{_code(error)} {_message(error)}"
    if from_pooler := pooler_error(cause, said):
        return from_pooler
    if _BUSY.search(said):
        return TransientError(cause, "Another session held a lock for too long. Try again.")
    if _LOST.search(said) or isinstance(error, OSError) or getattr(error, "connection_invalidated", False):
        return TransientError(cause, "Check that the database is up and can be reached.")
    if _HIDDEN.search(said):
        return LakehouseError(cause, BYPASS_ROW_SECURITY.format(role="..."))
    if _DENIED.search(said):
        return DeniedError(cause, "Grant SELECT on it, and use of its schema, to the connection's user, or exclude it.")
    return LakehouseError(
        cause,
        "Run the same read in the database's own client to see the fault. Mend it, or use exclude or exclude_columns.",
    )


def _driver_error(error: Exception) -> BaseException:
    return error.orig if isinstance(error, exc.StatementError) and error.orig else error


def _first_argument(error: Exception) -> object:
    return next(iter(_driver_error(error).args), None)


def _message(error: Exception) -> str:
    # pg8000 gives the fields of the server's message as a dictionary.
    first = _first_argument(error)
    text = first.get("M", "") if isinstance(first, dict) else _driver_error(error)
    return redact(str(text)).strip().partition("\n")[0].rstrip(".")


def _code(error: Exception) -> str:
    driver, first = _driver_error(error), _first_argument(error)
    codes = [
        *(getattr(driver, name, None) for name in ("sqlite_errorname", "sqlstate", "pgcode")),
        first.get("C") if isinstance(first, dict) else getattr(first, "full_code", None),
        # ODBC and MySQL drivers put the code before the message.
        first if isinstance(error, exc.DBAPIError) and len(driver.args) > 1 else None,
    ]
    return next((str(code) for code in codes if code and re.fullmatch(r"[A-Z0-9_-]{1,32}", str(code))), "")
