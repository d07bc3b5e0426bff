import sqlite3
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pyiceberg.catalog.sql import IcebergNamespaceProperties, IcebergTables, SqlCatalog
from sqlalchemy import URL, ColumnElement, and_, delete, event, insert, make_url, select, update
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import Session

from connectors.iceberg.metadata_files import folder_of
from connectors.iceberg.pointers import Pointer
from connectors.iceberg.pyiceberg_private import SqlCatalogHooks, sql_table_row
from connectors.object_store.properties import CONNECT_TIMEOUT

_SQLITE = {"timeout": "30"}
# Without these, a commit would wait for hours on a server that vanished.
_POSTGRES = {
    "connect_timeout": f"{CONNECT_TIMEOUT:.0f}",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def open_sql_catalog(name: str, properties: Mapping[str, str]) -> SqlCatalog:
    if "uri" not in properties:
        raise ValueError("it has no uri")
    # A pooled connection may have been closed while the source was idle.
    uri = _completed(make_url(properties["uri"])).render_as_string(hide_password=False)
    return SqlLakeCatalog(name, **{"pool_pre_ping": "true", **properties, "uri": uri})


class SqlLakeCatalog(SqlCatalogHooks, SqlCatalog):
    """A catalog in SQLite or PostgreSQL. Only it can remember the tables it has had, and swap an entry in one step."""

    def prepare_engine(self) -> None:
        weakref.finalize(self, self.engine.dispose)
        if self.engine.driver == "psycopg":
            # A prepared statement would stay on a pooler's connection, for its next client.
            event.listen(self.engine, "connect", lambda driver, _: setattr(driver, "prepare_threshold", None))
        # PyIceberg takes a failure to connect for missing tables, and waits for it a second time.
        self.engine.connect().close()

    def create_tables(self) -> None:
        # Two tasks that start together can each lose the race for one of the two tables.
        for _ in range(2):
            with suppress(DBAPIError):
                return super().create_tables()
        return super().create_tables()

    def reopen_if_deleted(self, error: Exception) -> None:
        """Connections keep a deleted SQLite file open, and a new one finds an empty file."""
        cause = getattr(error, "orig", None)
        is_moved = getattr(cause, "sqlite_errorname", "") == "SQLITE_READONLY_DBMOVED"
        if is_moved or (isinstance(cause, sqlite3.OperationalError) and str(cause).startswith("no such table")):
            self.engine.dispose()
            self.create_tables()

    def has_known(self, pointer: Pointer) -> bool:
        """Whether the table was ever in this database under this name. One that was lost or is a backup says no."""
        with Session(self.engine) as session:
            found = session.get(IcebergNamespaceProperties, self._memory_key(pointer))
            return found is not None and found.property_value == pointer.uuid

    def remember(self, pointer: Pointer) -> None:
        with suppress(IntegrityError), Session(self.engine) as session, session.begin():
            self._remember(session, pointer)

    def metadata_file(self, name: str) -> str | None:
        with Session(self.engine) as session:
            return session.scalar(select(IcebergTables.metadata_location).where(self._is_entry(name)))

    def point(self, pointer: Pointer, replacing: str | None) -> None:
        """Nothing, if another process has changed the entry meanwhile."""
        namespace, _, table = pointer.name.partition(".")
        with suppress(IntegrityError), Session(self.engine) as session, session.begin():
            if replacing is None:
                row = sql_table_row(self, namespace, table, pointer.metadata_file)
                session.execute(insert(IcebergTables).values(**row))
            else:
                entry = update(IcebergTables).where(self._is_entry(pointer.name))
                stale = entry.where(IcebergTables.metadata_location == replacing)
                session.execute(stale.values(metadata_location=pointer.metadata_file, previous_metadata_location=None))
            self._remember(session, pointer)

    def remove_former_name(self, former: str, pointer: Pointer) -> None:
        """Only if the catalog has the table under both names, as after a backup from before a rename."""
        is_same = IcebergTables.metadata_location.startswith(folder_of(pointer.metadata_file) + "/", autoescape=True)
        kept = select(IcebergTables.table_name).where(self._is_entry(pointer.name), is_same).correlate(None).exists()
        with Session(self.engine) as session, session.begin():
            session.execute(delete(IcebergTables).where(self._is_entry(former), is_same, kept))

    def _remember(self, session: Session, pointer: Pointer) -> None:
        session.merge(IcebergNamespaceProperties(**self._memory_key(pointer), property_value=pointer.uuid))

    def _memory_key(self, pointer: Pointer) -> dict[str, str]:
        """Under a catalog name of its own, so that no engine lists it and dropping a namespace leaves it."""
        namespace, _, table = pointer.name.partition(".")
        return {"catalog_name": f"{self.name}/tables", "namespace": namespace, "property_key": table}

    def _is_entry(self, name: str) -> ColumnElement[bool]:
        namespace, _, table = name.partition(".")
        return and_(
            IcebergTables.catalog_name == self.name,
            IcebergTables.table_namespace == namespace,
            IcebergTables.table_name == table,
        )


def _completed(url: URL) -> URL:
    if url.drivername in ("postgres", "postgresql"):
        # SQLAlchemy before 2.1 would choose psycopg2, which we don't install.
        url = url.set(drivername="postgresql+psycopg")
    defaults = {"sqlite": _SQLITE, "postgresql+psycopg": _POSTGRES}.get(url.drivername, {})
    return url.set(query={**defaults, **url.query})
