import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, CursorResult, TextClause, text

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.read import Cancellable, Read
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.cursors import CursorFloor
from connectors.sources.sql.backend import SqlBackend
from connectors.sources.sql.database import SqlDatabase
from connectors.sources.sql.failures import read_failure
from connectors.sources.sql.relation import ALIAS, select_rows
from connectors.sources.sql.values import Row, batches
from connectors.sql.database import quoted_for
from connectors.types.batch import Rows


class SqlSnapshot(Cancellable):
    """The reads of one round of loads. Each is one query in a transaction of its own, and so has its own moment."""

    def __init__(self, database: SqlDatabase, expire_catalog: Callable[[], None]) -> None:
        super().__init__()
        self._database = database
        self._expire_catalog = expire_catalog
        self._reads: list[Generator[list[Row], None, None]] = []

    def read(self, schema_version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        # Only one statement is sure to see one state of a table.
        return Read([partial(self._read, schema_version)], time.time_ns() // 1000, None)

    def close(self) -> None:
        # A read that its consumer gave up on would keep its locks until it was collected.
        for read in self._reads:
            read.close()

    def _read(self, schema_version: SchemaVersion) -> Iterator[Rows]:
        with closing(self._fetch(schema_version)) as read:
            self._reads.append(read)
            for batch in read:
                yield self._database.backend.rows(schema_version, list(zip(*batch, strict=True)))

    def _fetch(self, schema_version: SchemaVersion) -> Generator[list[Row], None, None]:
        name = schema_version.dataset.name
        interrupter = self._database.backend.interrupter
        with self._database.transaction(f"read {name}") as connection, self._interruptible(interrupter(connection)):
            self._require_unaltered(connection, schema_version.dataset)
            query = select_rows(schema_version)
            # This finds faults that are not in the rows, whose messages may be shown.
            connection.exec_driver_sql(f"{query} WHERE 1 = 0").close()
            with self._reading(name):
                result = self._send(connection, query, schema_version.floor)

            def fetch(count: int) -> Sequence[Row]:
                with self._reading(name):
                    return result.fetchmany(count)

            try:
                yield from batches(fetch)
            finally:
                # SQLite keeps its lock while a statement is open, even if its connection is closed.
                with suppress(Exception):
                    result.close()

    def _send(self, connection: Connection, query: str, floor: CursorFloor | None) -> CursorResult[Any]:
        streamed = {"stream_results": True}
        if floor is None:
            return connection.exec_driver_sql(query, execution_options=streamed)
        column = f"{ALIAS}.{quoted_for(connection, floor.column.name)}"
        statement, value = select_from_floor(self._database.backend, query, column, floor)
        return connection.execute(statement, {"floor": value}, execution_options=streamed)

    def _require_unaltered(self, connection: Connection, dataset: Dataset) -> None:
        if self._database.backend.current(connection, dataset) != dataset:
            self._expire_catalog()
            raise TransientError(f"{dataset.name} was altered just before it was read.", "Try again.")
        if dataset.problem:
            raise LakehouseError(dataset.problem.cause, dataset.problem.remedy)

    @contextmanager
    def _reading(self, dataset: str) -> Iterator[None]:
        self._require_not_cancelled()
        try:
            yield
        except Exception as error:
            self._require_not_cancelled()
            raise read_failure(self._database.name, dataset, error) from None


def select_from_floor(backend: SqlBackend, query: str, column: str, floor: CursorFloor) -> tuple[TextClause, object]:
    """The query for only the rows from the floor on, and the value of its one parameter."""
    # A colon in a name must not be taken for another parameter.
    query, column = (sql.replace(":", r"\:") for sql in (query, column))
    condition, value = backend.from_floor(column, floor)
    return text(f"{query} WHERE {condition} OR {column} IS NULL"), value
