from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any

from sqlalchemy import event, exc

from connectors.sources.capabilities.query import Session
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.sql.database import SqlDatabase
from connectors.sources.sql.failures import failure, read_failure
from connectors.sources.sql.relation import ALIAS, SqlColumn, dataset_of, select_rows
from connectors.sources.sql.values import batches, typed_rows
from connectors.sql.database import quoted_for
from connectors.types.batch import Rows

_SAMPLE_ROWS = 1000
_TYPES = {(bool,): "boolean", (int,): "long", (float,): "double", (float, int): "double", (bytes,): "binary"}


class SqlSession(Session):
    """A pipe's connection to any database that SQLAlchemy knows, whose results are read through its driver."""

    def __init__(self, database: SqlDatabase, *, writes: bool) -> None:
        self._database = database
        self.connection = database.connect(writes=writes)
        if not writes:
            # Not at once: until it is used, it should keep none of a pooler's connections.
            event.listen(self.connection, "begin", database.backend.begin)

    def describe(self, query: str) -> Dataset:
        """Drivers agree on no codes for types, so its first values tell."""
        try:
            self._run(f"SELECT * FROM (\n{query}\n) {ALIAS} WHERE 1 = 0").close()
        except exc.DBAPIError as error:
            raise failure(self._database.name, "run the query", error) from None
        try:
            with self._run(f"SELECT * FROM (\n{query}\n) {ALIAS}") as result:
                names, rows = list(result.keys()), result.fetchmany(_SAMPLE_ROWS)
        except exc.DBAPIError as error:
            raise read_failure(self._database.name, "the query", error) from None
        fields = [
            SqlColumn(name, _type_of([row[at] for row in rows]), "", f"{ALIAS}.{quoted_for(self.connection, name)}")
            for at, name in enumerate(names)
        ]
        return dataset_of(("", "query"), "view", "", fields)

    def read(self, schema_version: SchemaVersion, rows: str) -> Iterator[Rows]:
        # A backend reads only what it has described itself.
        typed = self._database.backend.rows if schema_version.dataset.namespace else typed_rows
        try:
            with self._run(select_rows(schema_version, f"(SELECT * FROM {rows})")) as result:
                for batch in batches(result.fetchmany):
                    yield typed(schema_version, list(zip(*batch, strict=True)))
        except exc.DBAPIError as error:
            raise read_failure(self._database.name, schema_version.dataset.name, error) from None

    def _run(self, query: str) -> Any:
        return self.connection.exec_driver_sql(query, execution_options={"stream_results": True, "no_parameters": True})


def _type_of(values: Sequence[object]) -> str:
    known = [value for value in values if value is not None]
    kinds = tuple(sorted(set(map(type, known)), key=str))
    if kinds == (datetime,):
        return "timestamptz" if getattr(known[0], "tzinfo", None) else "timestamp"
    return "date" if kinds == (date,) else _TYPES.get(kinds, "string")
