"""Keeping the catalog and our pointers in step, so that a catalog that was lost or is an old backup loses nothing.

| The catalog has | It means | So |
| --- | --- | --- |
| the pointer's file, or a later one | all is well | the pointer follows |
| an earlier file | it is a backup | its entry is moved on |
| no such table, and has known it | the table was dropped on purpose | the pointer is marked as gone |
| no such table, and has not | it was lost, or is a backup | the table is registered again |
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, cast

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema
from pyiceberg.table import Table

from connectors.errors import LakehouseError, explain, first_line
from connectors.iceberg.durable_io import DurableFileIO
from connectors.iceberg.location import file_name
from connectors.iceberg.metadata_files import MetadataFiles, folder_of, last_committed, still_in_use, version_of
from connectors.iceberg.pointers import Pointer, Pointers
from connectors.iceberg.settings import LakeSettings
from connectors.logs import logger

if TYPE_CHECKING:
    from connectors.iceberg.sql_catalog import SqlLakeCatalog


class CatalogRecovery:
    """A loader of tables that checks the catalog against our pointers, and repairs whichever is behind."""

    def __init__(self, catalog: Catalog, settings: LakeSettings, warehouse: str | None) -> None:
        """`warehouse` is the folder that our tables are in, unless the catalog places them."""
        self._catalog = catalog
        self._settings = settings
        self._warehouse = warehouse
        self._files = MetadataFiles(DurableFileIO(settings.file_properties()))
        self._restoring = threading.RLock()
        self._sql = cast("SqlLakeCatalog", catalog) if settings.catalog_type == "sql" else None

    def load(self, name: str) -> Table | None:
        """If the catalog had lost this table, it gets all the others back too."""
        table, was_lost = self._reconcile(name)
        if was_lost:
            self._restore_all()
            return self._load(name)
        return table

    def load_to_read(self, name: str) -> Table | None:
        """Someone who only reads may have no access to the landing zone, and then has the catalog's word."""
        try:
            self._pointers.read(name)
        except Exception:
            return self._load(name)
        return self.load(name)

    def create(self, name: str, schema: Schema, location: str | None, properties: dict[str, str]) -> Table:
        if self._sql:
            table = self._sql.create_known_table(name, schema, location, properties)
        else:
            table = self._catalog.create_table(name, schema, location, properties=properties)
        self.note(table)
        return table

    def note(self, table: Table) -> None:
        """After each commit, and before anything relies on it."""
        if (pointer := _pointer_to(table)).owner:
            self._pointers.write(pointer)

    def note_new(self, table: Table) -> None:
        if self._sql:
            self._sql.remember(_pointer_to(table))
        self.note(table)

    def note_gone(self, name: str) -> None:
        if pointer := self._pointers.read(name):
            self._pointers.write(pointer, state="gone")

    def note_failure(self, error: Exception) -> None:
        """So that the next attempt finds out if the catalog was lost under a running daemon."""
        if self._sql:
            self._sql.reopen_if_deleted(error)

    def own_names(self) -> list[str]:
        """Of the tables that have a pointer, or are ours and in this lake. Other projects may share the catalog."""
        names = {each.name for each in self._pointers.all() if each.state != "gone"}
        here = (self._warehouse or self._settings.location).rstrip("/") + "/"
        return sorted(names | {each.name for each in self._listed(names) if each.metadata_file.startswith(here)})

    def create_namespace(self, namespace: str) -> None:
        if not self._catalog.namespace_exists(namespace):
            has_lost_tables = self._note_lost(namespace)
            self._create_namespace(namespace)
            if has_lost_tables:
                self._restore_all()

    def _reconcile(self, name: str) -> tuple[Table | None, bool]:
        """The table, or else whether the catalog had lost it."""
        # Read first, or a commit in between would make the catalog look like a backup.
        pointer = self._pointers.read(name)
        try:
            table = self._load(name)
        except FileNotFoundError:
            # A backup can name a metadata file that file cleanup has since deleted.
            listed = self._sql.metadata_file(name) if self._sql else None
            pointer = pointer or (self._found_after(name, listed) if listed else None)
            if pointer is None or pointer.metadata_file == listed:
                raise
            if pointer.state != "gone":
                self._restore(pointer, listed or "")
            return None, True
        if table is None:
            return self._reconcile_absent(name, pointer)
        seen = _pointer_to(table)
        if pointer is None and self._sql and seen.owner:
            pointer = self._found_after(name, table.metadata_location, seen.uuid)
        if pointer and self._is_backup(table, pointer):
            if self._has_passed_on(name, pointer):
                return self._reconcile(name)
            if pointer.state != "gone":
                self._restore(pointer, table.metadata_location)
            return None, True
        if seen.owner:
            # Someone who only reads may have no right to write. A writer finds out at its commit.
            with suppress(Exception):
                if self._sql and not self._sql.has_known(seen):
                    self._sql.remember(seen)
                if seen != pointer:
                    self._pointers.write(seen)
        return table, False

    def _reconcile_absent(self, name: str, pointer: Pointer | None) -> tuple[Table | None, bool]:
        if pointer is None:
            namespace = name.partition(".")[0]
            if self._catalog.namespace_exists(namespace):
                # Another process may have begun to register them since we looked.
                pointer = self._pointers.read(name)
            elif self._note_lost(namespace):
                pointer = self._pointers.read(name)
                if pointer is None:
                    return None, True
        if pointer is None or pointer.state == "gone":
            return None, False
        # In this order, since that process notes a table as lost, then makes it known, then notes it as listed.
        if self._has_known(pointer) and (self._pointers.read(name) or pointer).state == "listed":
            if (table := self._load(name)) is None:
                with suppress(Exception):
                    self._pointers.write(pointer, state="gone")
            return table, False
        if self._has_passed_on(name, pointer):
            return self._reconcile(name)
        self._restore(pointer, None)
        return None, True

    def _has_passed_on(self, name: str, pointer: Pointer) -> bool:
        """Whether its table has given up the name since the pointer was read, as when two tables exchange names."""
        latest = self._pointers.read(name) or pointer
        return latest.uuid != pointer.uuid or (latest.state == "gone" and pointer.state == "listed")

    def _has_known(self, pointer: Pointer) -> bool:
        """Other catalogs remember nothing of a dropped table, but its namespace stays."""
        return self._sql.has_known(pointer) if self._sql else self._catalog.namespace_exists(pointer.namespace)

    def _is_backup(self, table: Table, pointer: Pointer) -> bool:
        seen = _pointer_to(table)
        if seen.uuid != pointer.uuid:
            is_older = seen.order[1] < pointer.order[1]
            return bool(seen.owner) and is_older and pointer.state != "gone" and not self._has_known(pointer)
        # Two machines' clocks may disagree.
        earlier = {file_name(each.metadata_file) for each in table.metadata.metadata_log}
        return seen.order < pointer.order and file_name(pointer.metadata_file) not in earlier

    def _found_after(self, name: str, listed: str, uuid: str | None = None) -> Pointer | None:
        """For a table with no pointer. One later file may be a commit that failed, but a file after that is not."""
        folder = folder_of(listed)
        if max(map(version_of, self._files.names_in(folder)), default=0) <= version_of(listed) + 1:
            return None
        newest = self._files.newest(name, folder, uuid)
        is_later = newest and newest[0].pointer.owner and version_of(newest[0].path) > version_of(listed) + 1
        return newest[0].pointer.model_copy(update={"state": "found"}) if is_later else None

    def _note_lost(self, namespace: str) -> bool:
        """Before a missing namespace is made, since its tables might then look dropped. False if it had none."""
        if self._warehouse and any(self._files.tables_in(self._warehouse, namespace)):
            self._discover(self._warehouse)
        pointers = [each for each in self._pointers.all(namespace) if each.state != "gone"]
        for pointer in pointers:
            if pointer.state == "listed" and not self._sql:
                self._pointers.write(pointer, state="lost")
        return bool(pointers)

    def _discover(self, warehouse: str) -> None:
        with self._restoring:
            known = self._pointers.all()
            known += self._listed({each.name for each in known})
            namespaces = set(self._files.names_in(warehouse, folders=True))
            namespaces -= {each[0] for each in self._catalog.list_namespaces()}
            found = (table for each in namespaces for table in self._files.tables_in(warehouse, each))
            for pointer in still_in_use(found, known):
                self._pointers.write(pointer, state="found")

    def _restore(self, pointer: Pointer, replacing: str | None) -> None:
        """Give the catalog the table's last commit, in place of that file if it has an entry."""
        with self._restoring:
            if (last := self._last_commit(pointer)) is None:
                self._pointers.write(pointer, state="gone")
                return
            if not self._catalog.namespace_exists(last.namespace):
                self._note_lost(last.namespace)
                self._create_namespace(last.namespace)
            if self._sql:
                self._sql.point(last, replacing)
            elif replacing is None:
                self._register(last)
            else:
                raise self._by_hand(last, "has an older state of", "Unregister it, keeping its files, and register")
            if table := self._load(last.name):
                self.note(table)
            logger.warning("The catalog had lost this table or its last commits, and has them again.", table=last.name)

    def _last_commit(self, pointer: Pointer) -> Pointer | None:
        """None if the table's files were deleted too."""
        name, folder = pointer.name, folder_of(pointer.metadata_file)
        if not (newest := self._files.newest(name, folder, pointer.uuid)) and not self._files.names_in(folder):
            return None
        path = last_committed(newest, None if pointer.state == "found" else pointer.metadata_file)
        if path is None:
            raise LakehouseError(
                f"The catalog has lost {name}, and nothing shows whether this was committed: "
                f"{', '.join(each.path for each in newest)}.",
                "Delete each that was not. If another engine did commit one, register it in the catalog as "
                f"{name}, as with PyIceberg's register_table.",
            )
        if (file := self._files.read(name, path)) is None:
            raise LakehouseError(
                f"The catalog has lost {name}, and its last metadata file is missing or damaged: {path}.",
                f"Restore that file. To load the table afresh without its history, delete {folder_of(folder)}.",
            )
        return file.pointer

    def _register(self, pointer: Pointer) -> None:
        try:
            self._catalog.register_table(pointer.name, pointer.metadata_file)
        except exceptions.TableAlreadyExistsError:
            return
        except Exception as error:
            raise self._by_hand(pointer, f"would not take back ({first_line(error)})", "Register") from error

    def _by_hand(self, pointer: Pointer, what: str, remedy: str) -> LakehouseError:
        return LakehouseError(
            f"The catalog {self._settings.catalog_label} {what} the table {pointer.name}.",
            f"{remedy} {pointer.metadata_file} under that name. To go on without the history that this file has, "
            f"delete {self._pointers.url(pointer.name)}.",
        )

    def _restore_all(self) -> None:
        """A table that cannot be restored stops no other, and says why to whoever asks for it."""
        with self._restoring:
            for name in (each.name for each in self._pointers.all() if each.state != "gone"):
                try:
                    self._reconcile(name)
                except Exception as error:
                    logger.warning(explain(error).cause, table=name)
            pointers = self._pointers.all()
            listed = {each.uuid: each for each in pointers if each.state == "listed"}
            for former in (each for each in pointers if each.state == "gone" and each.uuid in listed):
                if self._sql:
                    self._sql.remove_former_name(former.name, listed[former.uuid])

    def _load(self, name: str) -> Table | None:
        try:
            return self._catalog.load_table(name)
        except (exceptions.NoSuchIcebergTableError, exceptions.NoSuchPropertyException):
            raise
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None

    def _listed(self, known: Collection[str]) -> Iterator[Pointer]:
        """The other tables of ours that the catalog has."""
        for namespace in self._catalog.list_namespaces():
            # Other people's namespaces and tables may be closed to us, or broken.
            names: set[str] = set()
            with suppress(Exception):
                names = set(map(".".join, self._catalog.list_tables(namespace))) - set(known)
            for name in names:
                with suppress(Exception):
                    if (table := self._load(name)) and (pointer := _pointer_to(table)).owner:
                        yield pointer

    def _create_namespace(self, namespace: str) -> None:
        try:
            with suppress(exceptions.NamespaceAlreadyExistsError):
                self._catalog.create_namespace(namespace)
        except Exception:
            # The SQL catalog reports a lost race as its database's own error.
            if not self._catalog.namespace_exists(namespace):
                raise

    @cached_property
    def _pointers(self) -> Pointers:
        return Pointers(self._settings.landing_store())


def _pointer_to(table: Table) -> Pointer:
    return Pointer.to(".".join(table.name()), table.metadata_location, table.metadata)
