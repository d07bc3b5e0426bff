import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from pyiceberg.catalog.sql import IcebergNamespaceProperties, IcebergTables, SqlCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.schema import Schema
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyiceberg.typedef import Identifier, Properties
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    and_,
    bindparam,
    delete,
    event,
    insert,
    make_url,
    select,
    union_all,
    update,
)
from sqlalchemy.exc import DBAPIError, IntegrityError

from connectors.iceberg.metadata_files import amend_staged_metadata, folder_of
from connectors.iceberg.pointers import Pointer
from connectors.iceberg.pyiceberg_private import SqlCatalogHooks, sql_table_row, staged_commit, staged_table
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

# Each is built once, which takes longer than running it.
_TABLES, _MEMORY = (each.metadata.tables[each.__tablename__] for each in (IcebergTables, IcebergNamespaceProperties))
_IN_NAMESPACE = and_(_TABLES.c.catalog_name == bindparam("catalog"), _TABLES.c.table_namespace == bindparam("space"))
_IS_ENTRY = and_(_IN_NAMESPACE, _TABLES.c.table_name == bindparam("table"))
_ANY_IN_NAMESPACE = union_all(
    select(_TABLES.c.catalog_name).where(_IN_NAMESPACE),
    select(_MEMORY.c.catalog_name).where(
        _MEMORY.c.catalog_name == bindparam("catalog"), _MEMORY.c.namespace == bindparam("space")
    ),
).limit(1)
_METADATA_FILE = select(_TABLES.c.metadata_location).where(_IS_ENTRY)
_SWAP = update(_TABLES).where(_IS_ENTRY, _TABLES.c.metadata_location == bindparam("replacing"))
_IS_MEMORY = and_(
    _MEMORY.c.catalog_name == bindparam("catalog"),
    _MEMORY.c.namespace == bindparam("space"),
    _MEMORY.c.property_key == bindparam("table"),
)
_KNOWN_UUID = select(_MEMORY.c.property_value).where(_IS_MEMORY)
_KNOW_ANOTHER = update(_MEMORY).where(_IS_MEMORY)
_ADD_TABLE, _ADD_MEMORY = insert(_TABLES), insert(_MEMORY)


def sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def open_sql_catalog(name: str, properties: Mapping[str, str]) -> SqlCatalog:
    if "uri" not in properties:
        raise ValueError("it has no uri")
    url = _completed(make_url(properties["uri"]))
    # A server may have closed a pooled connection while the source was idle.
    pings = {"pool_pre_ping": str(url.get_backend_name() != "sqlite").lower()}
    return SqlLakeCatalog(name, **{**pings, **properties, "uri": url.render_as_string(hide_password=False)})


class SqlLakeCatalog(SqlCatalogHooks, SqlCatalog):
    """A catalog in SQLite or PostgreSQL. Only it can remember the tables it has had, and swap an entry in one step."""

    def prepare_engine(self) -> None:
        weakref.finalize(self, self.engine.dispose)
        # SQLite has one writer at a time, and whoever finds it busy sleeps for longer and longer.
        self._turn: AbstractContextManager[object] = threading.Lock() if self.engine.name == "sqlite" else nullcontext()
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

    def namespace_exists(self, identifier: str | Identifier) -> bool:
        names = {"catalog": self.name, "space": self.namespace_to_string(identifier)}
        with self._transaction() as connection:
            found = connection.scalar(_ANY_IN_NAMESPACE, names)
        return found is not None or super().namespace_exists(identifier)

    def load_table(self, identifier: str | Identifier) -> Table:
        if self.metadata_file(name := ".".join(self.identifier_to_tuple(identifier))) is None:
            raise NoSuchTableError(f"Table does not exist: {name}")
        return super().load_table(identifier)

    def create_known_table(self, name: str, schema: Schema, location: str | None, properties: Properties) -> Table:
        """Create a table and remember it, in one transaction. Its namespace must exist."""
        staged = staged_table(self, name, schema, location, properties)
        _write_metadata(staged)
        pointer = Pointer.to(name, staged.metadata_location, staged.metadata)
        try:
            with self._transaction() as connection:
                self._add(connection, pointer)
                self._remember(connection, pointer)
        except IntegrityError as error:
            raise TableAlreadyExistsError(f"Table {name} already exists") from error
        return Table(staged.name(), staged.metadata, staged.metadata_location, staged.io, self)

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        """The table's metadata is read again only if someone else has committed since it was loaded."""
        name, base = ".".join(table.name()), table.metadata_location
        if self.metadata_file(name) != base:
            return super().commit_table(table, requirements, updates)
        for requirement in requirements:
            requirement.validate(table.metadata)
        staged = staged_commit(table, updates)
        amend_staged_metadata(staged)
        _write_metadata(staged)
        files = {"metadata_location": staged.metadata_location, "previous_metadata_location": base}
        with self._transaction() as connection:
            if not connection.execute(_SWAP, {**self._entry(name), "replacing": base, **files}).rowcount:
                raise CommitFailedException(f"Table has been updated by another process: {name}")
        return CommitTableResponse.model_construct(metadata=staged.metadata, metadata_location=staged.metadata_location)

    def has_known(self, pointer: Pointer) -> bool:
        """Whether the table was ever in this database under this name. One that was lost or is a backup says no."""
        with self._transaction() as connection:
            return bool(connection.scalar(_KNOWN_UUID, self._memory(pointer)) == pointer.uuid)

    def remember(self, pointer: Pointer) -> None:
        with suppress(IntegrityError), self._transaction() as connection:
            self._remember(connection, pointer)

    def metadata_file(self, name: str) -> str | None:
        with self._transaction() as connection:
            path: str | None = connection.scalar(_METADATA_FILE, self._entry(name))
        return path

    def point(self, pointer: Pointer, replacing: str | None) -> None:
        """Nothing, if another process has changed the entry meanwhile."""
        with suppress(IntegrityError), self._transaction() as connection:
            if replacing is None:
                self._add(connection, pointer)
            else:
                files = {"metadata_location": pointer.metadata_file, "previous_metadata_location": None}
                connection.execute(_SWAP, {**self._entry(pointer.name), "replacing": replacing, **files})
            self._remember(connection, pointer)

    def remove_former_name(self, former: str, pointer: Pointer) -> None:
        """Only if the catalog has the table under both names, as after a backup from before a rename."""
        is_same = IcebergTables.metadata_location.startswith(folder_of(pointer.metadata_file) + "/", autoescape=True)
        kept = select(IcebergTables.table_name).where(self._is_entry(pointer.name), is_same).correlate(None).exists()
        with self._transaction() as connection:
            connection.execute(delete(IcebergTables).where(self._is_entry(former), is_same, kept))

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._turn, self.engine.begin() as connection:
            yield connection

    def _add(self, connection: Connection, pointer: Pointer) -> None:
        namespace, _, table = pointer.name.rpartition(".")
        connection.execute(_ADD_TABLE, sql_table_row(self, namespace, table, pointer.metadata_file))

    def _remember(self, connection: Connection, pointer: Pointer) -> None:
        key, value = self._memory(pointer), {"property_value": pointer.uuid}
        if not connection.execute(_KNOW_ANOTHER, key | value).rowcount:
            row = {"catalog_name": key["catalog"], "namespace": key["space"], "property_key": key["table"]}
            connection.execute(_ADD_MEMORY, row | value)

    def _memory(self, pointer: Pointer) -> dict[str, str]:
        """Under a catalog name of its own, so that no engine lists it and dropping a namespace leaves it."""
        return self._entry(pointer.name) | {"catalog": f"{self.name}/tables"}

    def _entry(self, name: str) -> dict[str, str]:
        namespace, _, table = name.rpartition(".")
        return {"catalog": self.name, "space": namespace, "table": table}

    def _is_entry(self, name: str) -> ColumnElement[bool]:
        namespace, _, table = name.rpartition(".")
        return and_(
            IcebergTables.catalog_name == self.name,
            IcebergTables.table_namespace == namespace,
            IcebergTables.table_name == table,
        )


def _write_metadata(staged: Table) -> None:
    """Its name is random, so no request need ask whether there is such a file."""
    ToOutputFile.table_metadata(staged.metadata, staged.io.new_output(staged.metadata_location), overwrite=True)


def _completed(url: URL) -> URL:
    if url.drivername in ("postgres", "postgresql"):
        # SQLAlchemy before 2.1 would choose psycopg2, which we don't install.
        url = url.set(drivername="postgresql+psycopg")
    defaults = {"sqlite": _SQLITE, "postgresql+psycopg": _POSTGRES}.get(url.drivername, {})
    return url.set(query={**defaults, **url.query})
