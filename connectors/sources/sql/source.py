"""Any SQLAlchemy URL as a source."""

from collections.abc import Sequence

from connectors.errors import LakehouseError
from connectors.sources.capabilities.query import Queryable
from connectors.sources.capabilities.read import Readable
from connectors.sources.contract import Binding, Dataset, Source
from connectors.sources.sql.catalog import SqlCatalog
from connectors.sources.sql.database import SqlDatabase
from connectors.sources.sql.failures import DeniedError
from connectors.sources.sql.session import SqlSession
from connectors.sources.sql.snapshot import SqlSnapshot


class SqlSource(Source, Readable, Queryable):
    """A database that we reach through SQLAlchemy, and whose log we cannot read."""

    def __init__(self, binding: Binding) -> None:
        self._database = SqlDatabase(binding)
        self._catalog = SqlCatalog(self._database, binding.recall_selected)

    def identity(self) -> str:
        with self._database.transaction("say which database it is") as connection:
            return self._database.backend.identity(connection)

    def discover(self) -> Sequence[Dataset]:
        return self._catalog.datasets()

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
        return SqlSnapshot(self._database, self._catalog)

    def session(self, *, writes: bool) -> SqlSession:
        return SqlSession(self._database, writes=writes)

    def close(self) -> None:
        self._database.close()
