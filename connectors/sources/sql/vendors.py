"""What other databases need beyond their dialects: system schemas, settings, and lossless reads.

Types go by their class's name, so that no dialect has to be imported.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, Inspector
from sqlalchemy.types import TypeEngine

from connectors.errors import LakehouseError
from connectors.sources.cursors import CursorFloor
from connectors.sources.sql.backend import LOCK_WAIT_SECONDS, SqlBackend


class SqlServer(SqlBackend):
    """The backend for Microsoft SQL Server."""

    system_schemas = frozenset({"information_schema", "sys", "guest"})
    settings = (f"SET LOCK_TIMEOUT {LOCK_WAIT_SECONDS * 1000}", "SET TEXTSIZE 2147483647")

    def begin(self, connection: Connection) -> None:
        super().begin(connection)
        query = "SELECT is_read_committed_snapshot_on, is_read_only FROM sys.databases WHERE name = DB_NAME()"
        if not any(connection.exec_driver_sql(query).one()):
            raise LakehouseError(
                f"{self._name} has READ_COMMITTED_SNAPSHOT off, so a read could miss a row that is being updated.",
                "Run ALTER DATABASE CURRENT SET READ_COMMITTED_SNAPSHOT ON; or connect to a read-only copy.",
            )

    def held_as(self, type_: TypeEngine[Any]) -> str:
        own = {
            "DATETIMEOFFSET": "timestamptz",
            "MONEY": "decimal(19,4)",
            "SMALLMONEY": "decimal(10,4)",
            # It is a row version, not a time.
            "TIMESTAMP": "binary",
        }
        return own.get(type(type_).__name__) or super().held_as(type_)

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        # Drivers drop the seventh digit of a second.
        return f"CONVERT(varchar(40), {column}, 126)" if isinstance(type_, sa.DateTime | sa.Time) else column

    def from_floor(self, column: str, floor: CursorFloor) -> tuple[str, object]:
        # Unlike DATETIME, these read year-month-day under any language. Text with no offset is in UTC.
        type_ = {"date": "date", "timestamp": "datetime2", "timestamptz": "datetimeoffset"}.get(floor.kind)
        if type_:
            return f"{column} >= CAST(:floor AS {type_})", floor.text
        return super().from_floor(column, floor)


class Oracle(SqlBackend):
    """The backend for Oracle Database."""

    settings = ("ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'",)

    def held_as(self, type_: TypeEngine[Any]) -> str:
        if _has_zone(type_):
            return "timestamptz"
        # INTEGER is NUMBER(38), and FLOAT is a decimal number too.
        own = {"INTEGER": "decimal(38,0)", "RAW": "binary"}
        return "string" if _is_decimal_float(type_) else own.get(type(type_).__name__) or super().held_as(type_)

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        # The driver drops time zones and nanoseconds, and gives some decimal numbers as binary floats.
        if _has_zone(type_):
            return f"TRIM(TO_CHAR(SYS_EXTRACT_UTC({column}), 'SYYYY-MM-DD HH24:MI:SS.FF9\"Z\"'))"
        if isinstance(type_, sa.DateTime):
            return f"TRIM(TO_CHAR(CAST({column} AS TIMESTAMP(9)), 'SYYYY-MM-DD HH24:MI:SS.FF9'))"
        if _is_decimal_float(type_) or (isinstance(type_, sa.Numeric) and (type_.scale or 0) < 0):
            return f"TO_CHAR({column}, 'TM9')"
        return f"JSON_SERIALIZE({column} RETURNING CLOB)" if isinstance(type_, sa.JSON) else column

    def from_floor(self, column: str, floor: CursorFloor) -> tuple[str, object]:
        # The driver binds a datetime as a DATE, which has seconds but no zone.
        if floor.kind == "timestamptz":
            instant = "FROM_TZ(TO_TIMESTAMP(:floor, 'YYYY-MM-DD HH24:MI:SS'), '+00:00')"
            return f"{column} >= {instant}", floor.text
        return super().from_floor(column, floor)

    def _schemas(self, inspector: Inspector) -> list[str]:
        assert isinstance(inspector.bind, sa.Connection)
        users = inspector.bind.exec_driver_sql("SELECT username FROM all_users WHERE oracle_maintained = 'N'")
        return [inspector.dialect.normalize_name(name) for (name,) in users]


class Db2(SqlBackend):
    """The backend for IBM Db2."""

    system_schemas = frozenset(
        {"nullid", "sqlj", "syscat", "sysfun", "sysibm", "sysibmadm", "sysibminternal", "sysibmts"}
        | {"sysproc", "syspublic", "sysstat", "systools"}
    )
    settings = (f"SET CURRENT LOCK TIMEOUT {LOCK_WAIT_SECONDS}",)

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        if isinstance(type_, sa.DateTime):
            return f"VARCHAR_FORMAT({column}, 'YYYY-MM-DD HH24:MI:SS.FF12')"
        return column


class Snowflake(SqlBackend):
    """The backend for Snowflake as a source."""

    def held_as(self, type_: TypeEngine[Any]) -> str:
        own = {"TIMESTAMP_NTZ": "timestamp", "TIMESTAMP_LTZ": "timestamptz", "TIMESTAMP_TZ": "timestamptz"}
        return own.get(type(type_).__name__) or super().held_as(type_)

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        # The driver drops nanoseconds.
        texts = {
            "timestamptz": f"TO_VARCHAR(CONVERT_TIMEZONE('UTC', {column}), 'YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM')",
            "timestamp": f"TO_VARCHAR({column}, 'YYYY-MM-DD HH24:MI:SS.FF9')",
            "time": f"TO_VARCHAR({column}, 'HH24:MI:SS.FF9')",
        }
        return texts.get(self.held_as(type_), column)


class Vertica(SqlBackend):
    """The backend for Vertica."""

    system_schemas = frozenset({"v_catalog", "v_func", "v_internal", "v_monitor", "v_txtindex"})
    # Its dialect would look for materialized views in PostgreSQL's catalog.
    kinds = ("table", "view")


class Mysql(SqlBackend):
    """The backend for URLs such as mysql+pymysql://, which read no binlog."""

    system_schemas = frozenset({"information_schema", "mysql", "performance_schema", "sys"})
    settings = (
        f"SET time_zone = '+00:00', lock_wait_timeout = {LOCK_WAIT_SECONDS}, sql_select_limit = 18446744073709551615",
        "START TRANSACTION READ ONLY",
    )

    def held_as(self, type_: TypeEngine[Any]) -> str:
        name = type(type_).__name__
        if name == "BIGINT" and getattr(type_, "unsigned", False):
            return "decimal(20,0)"
        if name.endswith("BLOB") or name == "BIT":
            return "binary"
        return {"TIMESTAMP": "timestamptz", "YEAR": "long"}.get(name) or super().held_as(type_)

    def expression(self, column: str, type_: TypeEngine[Any]) -> str:
        # The server prints a FLOAT to six digits, and a DOUBLE in full.
        return f"{column} + 0e0" if isinstance(type_, sa.FLOAT) else column


def _has_zone(type_: TypeEngine[Any]) -> bool:
    return isinstance(type_, sa.DateTime) and (type_.timezone or getattr(type_, "local_timezone", False))


def _is_decimal_float(type_: TypeEngine[Any]) -> bool:
    return isinstance(type_, sa.Float) and not type(type_).__name__.startswith("BINARY_")
