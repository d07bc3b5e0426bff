"""The source's datasets, described again only when they may have changed."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from connectors.errors import LakehouseError, TransientError, explain
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.sql.database import SqlDatabase
from connectors.sources.sql.failures import DeniedError
from connectors.sources.sql.relation import Relation, select_rows

MAX_AGE_SECONDS = 300.0
"""For a database with no cheap sign of change: reflecting one costs several queries for each table."""


class SqlCatalog:
    """The cached description of a database's tables and views."""

    def __init__(
        self, database: SqlDatabase, selected: Callable[[], Mapping[tuple[str, str], SchemaVersion | None]]
    ) -> None:
        self._selected = selected
        self._database = database
        self._lock = threading.Lock()
        self._datasets: list[Dataset] = []
        self._fingerprint: object = None
        self._expires = 0.0

    def datasets(self) -> Sequence[Dataset]:
        """The same list for as long as nothing changes."""
        with self._lock:
            is_fresh = time.monotonic() < self._expires
            if is_fresh and self._fingerprint is None:
                return self._datasets
            backend = self._database.backend
            with self._database.transaction("read its catalog") as connection:
                # First, so that a change made while we describe is noticed next time.
                fingerprint = backend.fingerprint(connection)
                if is_fresh and fingerprint == self._fingerprint:
                    return self._datasets
                listed = {each.name: each for each in map(Relation.dataset, backend.relations(connection))}
            if backend.hides_denied:
                listed |= {each.name: each for each in self._denied(listed)}
            found = sorted(listed.values(), key=lambda each: each.name)
            if found != self._datasets:
                self._datasets = found
            self._fingerprint, self._expires = fingerprint, time.monotonic() + MAX_AGE_SECONDS
            return self._datasets

    def _denied(self, listed: Mapping[str, Dataset]) -> Iterator[Dataset]:
        """The datasets that seem to be dropped, or to have lost columns, only because we may no longer read them."""
        for schema_version in filter(None, self._selected().values()):
            known, found = schema_version.dataset, listed.get(schema_version.dataset.name)
            if found and set(schema_version.wanted.names) <= set(found.layout.names):
                continue
            try:
                with self._database.transaction(f"read {known.name}") as connection:
                    connection.exec_driver_sql(f"{select_rows(schema_version)} WHERE 1 = 0").close()
            except DeniedError as error:
                yield known.model_copy(update={"problem": explain(error)})
            except TransientError:
                raise
            except LakehouseError:
                continue

    def expire(self) -> None:
        with self._lock:
            self._expires = 0.0
