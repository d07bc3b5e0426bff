from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from connectors.errors import LakehouseError
from connectors.sources.contract import SourceContext
from connectors.sources.sql.backend import SqlBackend
from connectors.sources.sql.drivers import usable_url
from connectors.sources.sql.failures import failure, refusal
from connectors.sources.sql.postgresql import Postgresql
from connectors.sources.sql.sqlite import Sqlite
from connectors.sources.sql.vendors import Db2, Mysql, Oracle, Snowflake, SqlServer, Vertica

_BACKENDS: dict[str, type[SqlBackend]] = {
    "db2": Db2,
    "ibm_db_sa": Db2,
    "mariadb": Mysql,
    "mssql": SqlServer,
    "mysql": Mysql,
    "oracle": Oracle,
    "postgresql": Postgresql,
    "snowflake": Snowflake,
    "sqlite": Sqlite,
    "vertica": Vertica,
}


class SqlDatabase:
    """A SQLAlchemy engine, with the backend that knows its database's ways."""

    def __init__(self, context: SourceContext) -> None:
        self.name = context.connection
        url = usable_url(context)
        self.backend = _BACKENDS.get(url.get_backend_name(), SqlBackend)(self.name, url)
        with self._connecting():
            self._engine = self.backend.engine()

    @contextmanager
    def transaction(self, doing: str) -> Iterator[Connection]:
        """It is always rolled back. `doing` says in an error what failed."""
        connection = self.connect(writes=False)
        try:
            # Without this, drivers take % or : in a quoted name for a parameter.
            connection.execution_options(no_parameters=True)
            self.backend.begin(connection)
            yield connection
        except BaseException as error:
            # It may be in the middle of a result, so it must not go back to the pool.
            connection.invalidate()
            # Drivers raise more than the DB-API's errors.
            if isinstance(error, Exception) and not isinstance(error, LakehouseError):
                raise failure(self.name, doing, error) from None
            raise
        finally:
            with suppress(Exception):
                connection.close()

    def connect(self, *, writes: bool) -> Connection:
        with self._connecting():
            return (self.backend.writing_engine() if writes else self._engine).connect()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except LakehouseError:
            raise
        except Exception as error:
            raise refusal(self.name, error) from None
