"""The capability to run SQL, for pipes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.types.batch import Rows

if TYPE_CHECKING:
    import sqlalchemy


class Session(Protocol):
    """One connection to a database. SQL is in that database's own dialect."""

    connection: sqlalchemy.Connection
    """Reads are part of its transaction."""

    def describe(self, query: str) -> Dataset:
        """Its rows, as if they were a view's."""

    def read(self, schema_version: SchemaVersion, rows: str) -> Iterator[Rows]:
        """`rows` is what follows FROM. Nothing else may use the session meanwhile."""

    def close(self) -> None:
        # It may be in the middle of a result.
        with suppress(Exception):
            self.connection.invalidate()
        self.connection.close()


@runtime_checkable
class Queryable(Protocol):
    """A source that runs SQL."""

    def session(self, *, writes: bool) -> Session:
        """One that only reads sees one state of the database, where it can."""
