"""A new database on a MariaDB or MySQL server, and comparing the lake with it.

PyIceberg reads the lake. The server converts its own values, and PyMySQL decodes those.
"""

import json
import os
import re
import shlex
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pyiceberg import types

from benchmarks.mysql_server import ThrowawayMysql, find_mariadb
from tests.support.servers import missing, sample

COMMAND = shlex.split(os.environ.get("LAKEHOUSE_TEST_MYSQLD", ""))
only_mysql = pytest.mark.skipif(not COMMAND, reason="LAKEHOUSE_TEST_MYSQLD names no MySQL server")
only_mariadb = pytest.mark.skipif(bool(COMMAND), reason="only MariaDB has this")
_QUICK = {"innodb-flush-log-at-trx-commit": "2", "sync-binlog": "0", "max-allowed-packet": "64M"}
_QUICK |= {"performance-schema": "OFF"} if COMMAND else {"innodb-log-file-size": "8M", "debug-no-sync": "1"}


def mysql_server(**settings):
    command = COMMAND or [find_mariadb() or missing("MariaDB is not installed")]
    return ThrowawayMysql(command, _QUICK | {name.replace("_", "-"): value for name, value in settings.items()})


class MysqlDatabase:
    def __init__(self, server, name=None):
        self.server = server
        self.name = self.schema = name or f"test_{uuid.uuid4().hex[:12]}"
        self.url = server.url(self.name)
        self._connection = None
        with server.connect() as admin:
            admin.query(f"CREATE DATABASE IF NOT EXISTS {self.name} CHARACTER SET utf8mb4")

    def __call__(self, sql, parameters=None):
        """Run statements in one session, each committed by itself. Gives the last one's rows."""
        if self._connection is None or not self._connection.open:
            self._connection = self.connect()
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
        return list(rows)

    def connect(self, **options):
        return self.server.connect(self.name, **options)

    def reconnect(self):
        if self._connection is not None and self._connection.open:
            self._connection.close()

    def user(self, *grants):
        """The URL of a new user."""
        name, password = f"user_{uuid.uuid4().hex[:12]}", uuid.uuid4().hex
        self(f"CREATE USER {name} IDENTIFIED BY '{password}'")
        for grant in grants:
            self(f"GRANT {grant} TO {name}")
        return f"mysql://{name}:{password}@127.0.0.1:{self.server.port}/{self.name}"

    def purge_binlog(self):
        self("FLUSH BINARY LOGS")
        while len(files := self("SHOW BINARY LOGS")) > 1:
            self("PURGE BINARY LOGS TO %s", [files[-1][0]])

    def load_sakila(self):
        for file in ("schema.sql", "data.sql"):
            script = re.sub(r"\bsakila\b", self.name, (sample("sakila") / file).read_text())
            delimiter = ";"
            for at, part in enumerate(re.split(r"(?m)^DELIMITER (\S+)\s*$", script)):
                if at % 2:
                    delimiter = part
                    continue
                for statement in [part] if delimiter == ";" else part.split(delimiter):
                    if re.search(r"(?m)^\s*[A-Z]", statement):
                        self(statement)
        self.reconnect()

    def assert_equal(self, table, name):
        relation = "`" + name.split(".", 1)[1].strip('"').replace('""', '"').replace("`", "``") + "`"
        fields = [field for field in table.schema().fields if not field.name.startswith("hdr__")]
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SET time_zone = '+00:00', sql_mode = ''")
            cursor.execute(f"SHOW COLUMNS FROM {relation}")
            declared = {name: type_ for name, type_, *_ in cursor.fetchall()}
            assert [field.name for field in fields] == list(declared)
            selected = [_selected(field, declared[field.name]) for field in fields]
            cursor.execute(f"SELECT {', '.join(selected)} FROM {relation}")
            expected = Counter(tuple(map(_cell, fields, row)) for row in cursor.fetchall())
        rows = table.scan().to_arrow().to_pylist()
        lake = Counter(
            tuple((row[each.name], json.loads(row["hdr__originals"] or "{}").get(each.name)) for each in fields)
            for row in rows
        )
        assert (list(lake - expected)[:3], list(expected - lake)[:3]) == ([], []), f"{name}: only in lake, source"
        assert len({row["hdr__key"] for row in rows}) == len(rows)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reconnect()


def _selected(field, declared):
    column = "`" + field.name.replace("`", "``") + "`"
    if bits := re.match(r"bit\((\d+)", declared):
        return f"{column} + 0" if bits[1] == "1" else f"CONVERT(LPAD(BIN({column}), {bits[1]}, '0') USING utf8mb4)"
    if isinstance(field.field_type, types.FloatType | types.DoubleType):
        return f"CAST({column} AS DOUBLE)"
    if isinstance(field.field_type, types.StringType | types.DateType | types.TimestampType | types.TimestamptzType):
        return f"CAST({column} AS CHAR CHARACTER SET utf8mb4)"
    return column


def _cell(field, value):
    """What the lake must have: a value, and its text in hdr__originals or None."""
    type_ = field.field_type
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1), None
    if value is None or not isinstance(value, str) or isinstance(type_, types.StringType):
        return value, None
    if isinstance(type_, types.UUIDType):
        return uuid.UUID(value), None
    if isinstance(type_, types.DecimalType):
        return Decimal(value), None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None, value
    if isinstance(type_, types.DateType):
        return moment.date(), None
    return moment.replace(tzinfo=UTC) if isinstance(type_, types.TimestamptzType) else moment, None
