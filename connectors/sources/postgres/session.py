"""A pipe's connection to PostgreSQL."""

from collections.abc import Iterator

import psycopg
import sqlalchemy as sa

from connectors.batch import Rows
from connectors.schema import Column, Schema
from connectors.sources.contract import Dataset, Shape
from connectors.sources.postgres.chunks import copied_rows
from connectors.sources.postgres.connection import Server
from connectors.sources.postgres.types import OWN_CURRENCY, TYPES, PgType, held_as


class PostgresSession:
    def __init__(self, server: Server, *, writes: bool) -> None:
        self._server = server
        self._driver = driver = server.connect()
        with server.explained("start a session"):
            # The user's own SQL names tables as it would anywhere else.
            driver.execute("SET search_path TO DEFAULT")
        driver.is_patient, driver.autocommit = True, False
        engine = sa.create_engine("postgresql+psycopg://", creator=lambda: driver, poolclass=sa.NullPool)
        self.connection = engine.connect()
        driver.read_only = None if writes else True
        driver.isolation_level = psycopg.IsolationLevel["READ_COMMITTED" if writes else "REPEATABLE_READ"]

    def describe(self, query: str) -> Dataset:
        with self._server.explained("run the query"):
            result = self._driver.execute(f"SELECT * FROM (\n{query}\n) t LIMIT 0".encode()).pgresult
        assert result is not None
        found = [
            ((result.fname(at) or b"").decode(), result.ftype(at), result.fmod(at)) for at in range(result.nfields)
        ]
        with self._server.shared("read its catalog") as connection, connection.transaction():
            connection.execute(OWN_CURRENCY)
            types = {oid: PgType(*row) for oid, *row in connection.execute(TYPES, [[oid for _, oid, _ in found]])}
        held = [(name, types[oid].name, *held_as(types, oid, modifier)) for name, oid, modifier in found]
        columns = tuple(Column(id=name, name=name, type=type_, source_type=own) for name, own, type_, _ in held)
        forms = {name: form for name, _, _, form in held if form}
        return Dataset(
            namespace="", table="query", kind="view", layout=Schema(columns=columns), detail={"forms": forms}
        )

    def read(self, shape: Shape, rows: str) -> Iterator[Rows]:
        # Through SQLAlchemy, so that it knows of the transaction.
        self.connection.exec_driver_sql("SELECT").close()
        with self._server.explained(f"read {shape.dataset.name}"):
            yield from copied_rows(self._server, self._driver, shape, rows)

    def close(self) -> None:
        # It may be in the middle of a result.
        self.connection.invalidate()
        self.connection.close()
