from collections.abc import Iterator

import psycopg
import sqlalchemy as sa

from connectors.sources.capabilities.query import Session
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.postgres.chunks import copied_rows, require_not_rewritten
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.types import OWN_CURRENCY, TYPES, PgType, held_as
from connectors.types.batch import Rows
from connectors.types.schema import Column, Schema


class PostgresSession(Session):
    """A pipe's connection to PostgreSQL: psycopg under SQLAlchemy, whose results are read by COPY."""

    def __init__(self, server: PostgresServer, *, writes: bool) -> None:
        self._server = server
        self._driver = driver = server.connect()
        self._writes = writes
        driver.is_patient, driver.autocommit = True, False
        engine = sa.create_engine("postgresql+psycopg://", creator=lambda: driver, poolclass=sa.NullPool)
        with driver.closed_on_error("start a session"):
            try:
                self.connection = engine.connect()
            except sa.exc.DBAPIError as error:
                raise error.orig or error from None
        sa.event.listen(self.connection, "begin", self._pin)
        driver.read_only = None if writes else True
        driver.isolation_level = psycopg.IsolationLevel["READ_COMMITTED" if writes else "REPEATABLE_READ"]

    def describe(self, query: str) -> Dataset:
        self._join_transaction()
        with self._server.explained("run the query"):
            result = self._driver.execute(f"SELECT * FROM (\n{query}\n) t LIMIT 0".encode()).pgresult
        assert result is not None
        found = [
            ((result.fname(at) or b"").decode(), result.ftype(at), result.fmod(at)) for at in range(result.nfields)
        ]
        with self._server.explained("read its catalog"), self._driver.transaction(force_rollback=True):
            self._driver.pin()
            self._driver.execute(OWN_CURRENCY)
            types = {oid: PgType(*row) for oid, *row in self._driver.execute(TYPES, [[oid for _, oid, _ in found]])}
        held = [(name, types[oid].name, *held_as(types, oid, modifier)) for name, oid, modifier in found]
        columns = tuple(Column(id=name, name=name, type=type_, source_type=own) for name, own, type_, _ in held)
        forms = {name: form for name, _, _, form in held if form}
        return Dataset(
            namespace="", table="query", kind="view", layout=Schema(columns=columns), detail={"forms": forms}
        )

    def read(self, version: SchemaVersion, rows: str) -> Iterator[Rows]:
        self._join_transaction()
        with self._server.explained(f"read {version.dataset.name}"):
            yield from copied_rows(self._driver, version, rows)
            if not self._writes:
                require_not_rewritten(self._driver, version)

    def _join_transaction(self) -> None:
        """Before the driver is used by itself, so that SQLAlchemy knows of the transaction."""
        if not self.connection.in_transaction():
            self.connection.begin()

    def _pin(self, _: sa.Connection) -> None:
        with self._driver.closed_on_error("start a transaction"):
            # The user's own SQL names tables as it would anywhere else.
            self._driver.pin(except_for="search_path")
