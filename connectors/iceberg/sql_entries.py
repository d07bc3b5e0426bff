"""What only a SQL catalog can do: remember the tables that it has had, and swap an entry in one step."""

import sqlite3
from contextlib import suppress

from pyiceberg.catalog.sql import IcebergNamespaceProperties, IcebergTables, SqlCatalog
from sqlalchemy import ColumnElement, and_, delete, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from connectors.iceberg.metadata_files import folder_of
from connectors.iceberg.pointers import Pointer
from connectors.iceberg.pyiceberg_private import sql_table_row


class SqlEntries:
    """The rows of a SQL catalog's own tables, read and written directly."""

    def __init__(self, catalog: SqlCatalog) -> None:
        self._catalog = catalog

    def reopen_if_deleted(self, error: Exception) -> None:
        """Connections keep a deleted SQLite file open, and a new one finds an empty file."""
        cause = getattr(error, "orig", None)
        is_moved = getattr(cause, "sqlite_errorname", "") == "SQLITE_READONLY_DBMOVED"
        if is_moved or (isinstance(cause, sqlite3.OperationalError) and str(cause).startswith("no such table")):
            self._catalog.engine.dispose()
            self._catalog.create_tables()

    def has_known(self, pointer: Pointer) -> bool:
        """Whether the table was ever in this database under this name. One that was lost or is a backup says no."""
        with Session(self._catalog.engine) as session:
            found = session.get(IcebergNamespaceProperties, self._memory_key(pointer))
            return found is not None and found.property_value == pointer.uuid

    def remember(self, pointer: Pointer) -> None:
        with suppress(IntegrityError), Session(self._catalog.engine) as session, session.begin():
            self._remember(session, pointer)

    def metadata_file(self, name: str) -> str | None:
        with Session(self._catalog.engine) as session:
            return session.scalar(select(IcebergTables.metadata_location).where(self._is_entry(name)))

    def point(self, pointer: Pointer, replacing: str | None) -> None:
        """Nothing, if another process has changed the entry meanwhile."""
        namespace, _, table = pointer.name.partition(".")
        with suppress(IntegrityError), Session(self._catalog.engine) as session, session.begin():
            if replacing is None:
                row = sql_table_row(self._catalog, namespace, table, pointer.metadata_file)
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
        with Session(self._catalog.engine) as session, session.begin():
            session.execute(delete(IcebergTables).where(self._is_entry(former), is_same, kept))

    def _remember(self, session: Session, pointer: Pointer) -> None:
        session.merge(IcebergNamespaceProperties(**self._memory_key(pointer), property_value=pointer.uuid))

    def _memory_key(self, pointer: Pointer) -> dict[str, str]:
        """Under a catalog name of its own, so that no engine lists it and dropping a namespace leaves it."""
        namespace, _, table = pointer.name.partition(".")
        return {"catalog_name": f"{self._catalog.name}/tables", "namespace": namespace, "property_key": table}

    def _is_entry(self, name: str) -> ColumnElement[bool]:
        namespace, _, table = name.partition(".")
        return and_(
            IcebergTables.catalog_name == self._catalog.name,
            IcebergTables.table_namespace == namespace,
            IcebergTables.table_name == table,
        )
