from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from pymysql.constants import FIELD_TYPE, FLAG

from connectors.sources.capabilities.query import Session
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.mysql import results
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import MysqlServer
from connectors.sources.mysql.driver_internals import lift_read_timeout, result_fields
from connectors.sources.mysql.kinds import Kind
from connectors.types.batch import Rows
from connectors.types.schema import Column, Schema

_BINARY = 63
_FORMS = {
    **dict.fromkeys((FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG), "int"),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), "double"),
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.TIME: "time",
}


class MysqlSession(Session):
    """A pipe's connection to MySQL or MariaDB: PyMySQL under SQLAlchemy, whose results we decode ourselves."""

    def __init__(self, server: MysqlServer, charsets: Charsets, *, writes: bool) -> None:
        self._server = server
        self._charsets = charsets
        self._driver = driver = server.connect()
        with server.explained("start a session"):
            # Otherwise a value that does not fit would be cut, with only a warning. 0 must stay 0 in a counted column.
            driver.run("SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', innodb_lock_wait_timeout = 3")
            access = "READ COMMITTED" if writes else "REPEATABLE READ, READ ONLY"
            driver.run(f"SET SESSION TRANSACTION ISOLATION LEVEL {access}")
            if server.address.database:
                driver.select_db(server.address.database)
            driver.autocommit(False)
        # A statement may take any time. TCP's keepalive notices a server that is gone.
        lift_read_timeout(driver)
        self.connection = sa.create_engine("mysql+pymysql://", creator=lambda: driver, poolclass=sa.NullPool).connect()

    def describe(self, query: str) -> Dataset:
        with self._server.explained("run the query"), self._driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) t LIMIT 0")
            kinds = {field.name: _kind(field) for field in result_fields(cursor)}
        columns = tuple(Column(id=name, name=name, type=k.type, source_type=k.form) for name, k in kinds.items())
        detail = {"kinds": list(kinds.values())}
        return Dataset(namespace="", table="query", kind="view", layout=Schema(columns=columns), detail=detail)

    def read(self, schema_version: SchemaVersion, rows: str) -> Iterator[Rows]:
        # Through SQLAlchemy, so that it knows of the transaction.
        self.connection.exec_driver_sql("SET character_set_results = NULL").close()
        with self._server.explained(f"read {schema_version.dataset.name}"):
            packets = results.send(self._server, self._driver, results.select_from(schema_version, rows))
            yield from results.receive(packets, schema_version, self._charsets)
            self._driver.run("SET character_set_results = utf8mb4")


def _kind(field: Any) -> Kind:
    """`unknown` is read as UTF-8 text."""
    is_unsigned, form = bool(field.flags & FLAG.UNSIGNED), _FORMS.get(field.type_code)
    if form == "int":
        return Kind(form, 8 if field.type_code == FIELD_TYPE.LONGLONG else 4, unsigned=is_unsigned)
    if field.type_code == FIELD_TYPE.NEWDECIMAL:
        return Kind("decimal", field.length - bool(field.scale) - (not is_unsigned), field.scale)
    if field.type_code == FIELD_TYPE.BIT:
        return Kind("bit", field.length)
    return Kind(form or ("bytes" if field.charsetnr == _BINARY and field.type_code != FIELD_TYPE.JSON else "unknown"))
