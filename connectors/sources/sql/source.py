import threading
import time
from collections.abc import Iterator, Mapping, Sequence

from connectors.errors import LakehouseError, TransientError, explain
from connectors.sources.capabilities.query import Queryable
from connectors.sources.capabilities.read import Readable
from connectors.sources.contract import Dataset, Source, SourceContext
from connectors.sources.sql.database import SqlDatabase
from connectors.sources.sql.failures import DeniedError
from connectors.sources.sql.relation import select_rows
from connectors.sources.sql.session import SqlSession
from connectors.sources.sql.snapshot import SqlSnapshot

MAX_AGE_SECONDS = 300.0
"""For a database with no cheap sign of change: reflecting one costs several queries for each table."""


class SqlSource(Source, Readable, Queryable):
    """A database that we reach through SQLAlchemy, and whose log we cannot read."""

    def __init__(self, context: SourceContext) -> None:
        self._database = SqlDatabase(context)
        self._selected = context.recall_selected
        self._lock = threading.Lock()
        self._datasets: list[Dataset] = []
        self._fingerprint: object = None
        self._expires = 0.0

    def identity(self) -> str:
        with self._database.transaction("say which database it is") as connection:
            return self._database.backend.identity(connection)

    def discover(self) -> Sequence[Dataset]:
        """The datasets are described again only when they may have changed."""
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
                listed = {each.name: each for each in backend.datasets(connection)}
            if backend.hides_denied:
                listed |= {each.name: each for each in self._denied(listed)}
            found = sorted(listed.values(), key=lambda each: each.name)
            if found != self._datasets:
                self._datasets = found
            self._fingerprint, self._expires = fingerprint, time.monotonic() + MAX_AGE_SECONDS
            return self._datasets

    def check_readable(self, datasets: Sequence[Dataset]) -> None:
        for dataset in datasets:
            try:
                with self._database.transaction(f"read {dataset.name}") as connection:
                    connection.exec_driver_sql(f"SELECT 1 FROM {dataset.detail['from']} WHERE 1 = 0").close()
            except DeniedError:
                raise
            except LakehouseError:
                # Any other fault is the dataset's alone, and its load will report it.
                continue

    def snapshot(self) -> SqlSnapshot:
        return SqlSnapshot(self._database, self._expire)

    def session(self, *, writes: bool) -> SqlSession:
        return SqlSession(self._database, writes=writes)

    def close(self) -> None:
        self._database.close()

    def _denied(self, listed: Mapping[str, Dataset]) -> Iterator[Dataset]:
        """The datasets that seem to be dropped, or to have lost columns, only because we may no longer read them."""
        for version in filter(None, self._selected().values()):
            known, found = version.dataset, listed.get(version.dataset.name)
            if found and set(version.wanted.names) <= set(found.layout.names):
                continue
            try:
                with self._database.transaction(f"read {known.name}") as connection:
                    connection.exec_driver_sql(f"{select_rows(version)} WHERE 1 = 0").close()
            except DeniedError as error:
                yield known.model_copy(update={"problem": explain(error)})
            except TransientError:
                raise
            except LakehouseError:
                continue

    def _expire(self) -> None:
        with self._lock:
            self._expires = 0.0
