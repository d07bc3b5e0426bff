"""From a connection's text to a URL whose driver is installed."""

import re
import shlex
import sys
from urllib.parse import quote

from sqlalchemy import URL, exc, make_url

from connectors.errors import LakehouseError, keep_secret, redact
from connectors.sources.contract import SourceContext
from connectors.sources.problems import unreadable_url

_DIALECT_PACKAGES = {
    "db2": "ibm-db-sa",
    "ibm_db_sa": "ibm-db-sa",
    "snowflake": "snowflake-sqlalchemy",
    "vertica": "sqlalchemy-vertica-python",
}
_DRIVER_PACKAGES = {
    "cx_oracle": "cx_Oracle",
    "mariadbconnector": "mariadb",
    "mssqlpython": "mssql-python",
    "mysqlconnector": "mysql-connector-python",
    "mysqldb": "mysqlclient",
    "oracledb": "oracledb",
    "pg8000": "pg8000",
    "psycopg2": "psycopg2-binary",
    "pymssql": "pymssql",
    "pymysql": "pymysql",
    "pyodbc": "pyodbc",
}
_SECRET_OPTION = re.compile(r"pass|pwd|secret|token|private_key$|odbc_connect", re.IGNORECASE)
_ODBC_PASSWORD = re.compile(r"(?:pwd|password)\s*=\s*(?:\{((?:[^}]|\}\})*)\}|([^;]*))", re.IGNORECASE)


def usable_url(context: SourceContext) -> URL:
    """The URL, with its secrets noted and its driver imported."""
    url = _parse(context)
    for secret in _secrets(url):
        keep_secret(secret, quote(secret, safe=""))
    _import_driver(context.connection, url)
    return url


def _parse(context: SourceContext) -> URL:
    scheme, separator, rest = context.url.partition("://")
    try:
        url = make_url(scheme.lower() + separator + rest)
    except (exc.ArgumentError, ValueError):
        # SQLAlchemy's message may quote the URL.
        url = None
    # After a bare @ in a password, the password's tail is taken for the host or the database.
    if url is None or "@" in (url.host or "") or (url.host and "@" in (url.database or "")):
        example = "dialect+driver://user:${PASSWORD}@host:port/database"
        raise unreadable_url(context.connection, example, that="SQLAlchemy can read")
    return url


def _secrets(url: URL) -> list[str]:
    options = [value for key, values in url.normalized_query.items() if _SECRET_OPTION.search(key) for value in values]
    inner = [braced or bare for option in options for braced, bare in _ODBC_PASSWORD.findall(option)]
    return [url.password or "", *options, *inner]


def _import_driver(connection: str, url: URL) -> None:
    package = _DIALECT_PACKAGES.get(url.get_backend_name())
    try:
        dialect = url.get_dialect()
        if dialect.is_async:
            raise LakehouseError(
                f"connections.{connection} names {url.drivername}, a driver for asyncio.",
                "Name a blocking driver, such as those in docs/guides/sql-sources.md.",
            )
        package = package or _DRIVER_PACKAGES.get(dialect.driver)
        # A dialect written for SQLAlchemy 1 has a method named dbapi in place of import_dbapi.
        older = getattr(dialect, "dbapi", None)
        (older if callable(older) else dialect.import_dbapi)()
    except (exc.NoSuchModuleError, ValueError):
        if package is None:
            raise LakehouseError(
                f"connections.{connection} starts with {url.drivername}://, which no installed dialect serves.",
                "Correct it (postgresql, sqlite, mssql+pyodbc, oracle+oracledb, db2+ibm_db, snowflake, "
                "vertica+vertica_python, ...), or install that database's SQLAlchemy dialect.",
            ) from None
        raise _missing(connection, url, "its dialect is not installed", package) from None
    except ImportError as error:
        raise _missing(connection, url, redact(str(error)), package) from None


def _missing(connection: str, url: URL, reason: str, package: str | None) -> LakehouseError:
    # This very interpreter, since lakehouse is installed in an environment of its own.
    install = f"{shlex.quote(sys.executable)} -m pip install"
    return LakehouseError(
        f"connections.{connection} needs a driver for {url.drivername}: {reason}.",
        f"Run {install} {package}" if package else f"Run {install} with the name of the driver's package.",
    )
