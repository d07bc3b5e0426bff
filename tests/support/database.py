"""A new database on a test server."""

import subprocess
import uuid

import psycopg

from tests.support.oracle import assert_equals_source
from tests.support.servers import sample, wait_until


class Database:
    schema = "public"

    def __init__(self, server, options=""):
        self.server = server
        self.name = f"test_{uuid.uuid4().hex[:12]}"
        self.url = server.url(self.name)
        self._connection = None
        with psycopg.connect(server.url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {self.name} TEMPLATE template0 {options}")

    def __call__(self, sql, parameters=None):
        """Run SQL, as one transaction. Gives the rows, if there are any."""
        if self._connection is None or self._connection.closed:
            self._connection = self.connect()
        cursor = self._connection.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None

    def connect(self, *, autocommit=True):
        return psycopg.connect(self.url, autocommit=autocommit, client_encoding="UTF8", prepare_threshold=None)

    def reconnect(self):
        if self._connection is not None:
            self._connection.close()

    def assert_equal(self, table, name):
        [(quoted, is_partitioned)] = self(
            "SELECT format('%%I.%%I', VARIADIC parse_ident(%s)), relkind = 'p' FROM pg_class WHERE oid = %s::regclass",
            [name, name],
        )
        assert_equals_source(table, self, quoted if is_partitioned else f"ONLY {quoted}")

    def role(self, attributes=""):
        """A new role's name, and the URL that connects as it."""
        name, password = f"role_{uuid.uuid4().hex[:12]}", uuid.uuid4().hex
        self(f"CREATE ROLE {name} LOGIN PASSWORD '{password}' {attributes}")
        return name, f"postgresql://{name}:{password}@127.0.0.1:{self.server.port}/{self.name}"

    def slots(self):
        query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"
        return [name for (name,) in self(query)]

    def published(self):
        return sorted(name for (name,) in self("SELECT prrelid::regclass::text FROM pg_publication_rel"))

    def await_idle_slots(self):
        query = "SELECT 1 FROM pg_replication_slots WHERE database = current_database() AND active"
        wait_until(lambda: not self(query))

    def load_pagila(self):
        for file in ("schema.sql", "data.sql"):
            psql = [self.server.binaries / "psql", "-qX", "-v", "ON_ERROR_STOP=1", "-f", sample("pagila") / file]
            subprocess.run([*psql, self.url], check=True, stdout=subprocess.DEVNULL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reconnect()
        self.await_idle_slots()
        self.reconnect()
        with psycopg.connect(self.server.url(), autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")
