import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import ValidationError
from pyiceberg.catalog import Catalog, MetastoreCatalog, load_catalog
from pyiceberg.exceptions import NoSuchIcebergTableError, NoSuchPropertyException, NoSuchTableError, NotInstalledError

from connectors.errors import LakehouseError, diagnosing, first_line
from connectors.iceberg.catalog_recovery import CatalogRecovery
from connectors.iceberg.metadata_files import amend_staged_metadata
from connectors.iceberg.parquet import Fields
from connectors.iceberg.pyiceberg_private import before_each_commit, holds_views
from connectors.iceberg.settings import LakeSettings
from connectors.iceberg.table import LakeTable, iceberg_schema
from connectors.object_store.faults import catalog_problem
from connectors.object_store.local import make_folder
from connectors.object_store.registry import open_store

if TYPE_CHECKING:
    from connectors.iceberg.rest_catalog import RestLakeCatalog


class Lake:
    """The project's Iceberg catalog, through which every table is found, created and renamed."""

    def __init__(self, settings: LakeSettings, *, only_reads: bool = False) -> None:
        """With `only_reads`, tables are found even if the landing zone cannot be read."""
        self._settings = settings
        self._only_reads = only_reads
        self._diagnosing = partial(diagnosing, partial(catalog_problem, settings.catalog_label))
        if settings.is_local:
            make_folder(Path(settings.location))
        with self._diagnosing():
            try:
                self.catalog = _open_catalog(settings)
            except ValidationError:
                raise
            except (ValueError, NotInstalledError, ImportError) as error:
                raise LakehouseError(
                    f"lake.catalog cannot be used: {first_line(error)}",
                    "It takes PyIceberg's catalog properties, such as {type: rest, uri: ...}.",
                ) from None
        warehouse = self.catalog.properties.get("warehouse", "").rstrip("/")
        self._warehouse = warehouse if isinstance(self.catalog, MetastoreCatalog) and warehouse else None
        self._recovery = CatalogRecovery(self.catalog, settings, self._warehouse)
        if isinstance(self.catalog, MetastoreCatalog):
            before_each_commit(self.catalog, amend_staged_metadata)

    def table(self, name: str) -> LakeTable | None:
        """One that the catalog has lost is registered again. None if there is none, or it was dropped."""
        with self._catalog_request():
            try:
                table = self._recovery.load_to_read(name) if self._only_reads else self._recovery.load(name)
            except (NoSuchIcebergTableError, NoSuchPropertyException):
                raise LakehouseError(
                    f"The table {name} exists, and is not an Iceberg table.",
                    "Give the dataset another name with table, under datasets, or drop that table.",
                ) from None
        return LakeTable(table, self._catalog_request, self._recovery.note) if table else None

    def metadata_file(self, name: str) -> str | None:
        """The table's current one, by the catalog's word alone, which reads no file. None if it has no such table."""
        with self._catalog_request(), suppress(NoSuchTableError):
            if ask := getattr(self.catalog, "metadata_file", None):
                return cast("str | None", ask(name))
            return self.catalog.load_table(name).metadata_location
        return None

    def own_names(self) -> list[str]:
        """Of all the tables that datasets and pipes have written to this lake."""
        with self._catalog_request():
            return self._recovery.own_names()

    def create(self, name: str, fields: Fields, properties: Mapping[str, str]) -> LakeTable:
        """A new table. Its field ids are the catalog's, which may not be those given."""
        self.create_namespace(name.partition(".")[0])
        location = self._fresh_location(name)
        properties = {"format-version": "2", **properties, "write.metadata.previous-versions-max": "10"}
        with self._catalog_request():
            table = self._recovery.create(name, iceberg_schema(fields), location, properties)
        return LakeTable(table, self._catalog_request, self._recovery.note)

    def create_namespace(self, namespace: str) -> None:
        with self._catalog_request():
            self._recovery.create_namespace(namespace)

    def rename(self, old: str, new: str) -> None:
        self.create_namespace(new.partition(".")[0])
        with self._catalog_request():
            self._recovery.note_new(self.catalog.rename_table(old, new))
            self._recovery.note_gone(old)

    def put_view(self, name: str, fields: Fields, sql: Mapping[str, str], owner: Mapping[str, str]) -> None:
        """Nothing, in a catalog that holds no views."""
        if catalog := self._catalog_of_views():
            with self._catalog_request():
                catalog.put_own_view(name, fields, sql, owner)

    def drop_view(self, name: str, owner: Mapping[str, str]) -> None:
        """Only if there is one, and it has the `owner`'s properties."""
        if catalog := self._catalog_of_views():
            with self._catalog_request():
                catalog.drop_own_view(name, owner)

    def _catalog_of_views(self) -> "RestLakeCatalog | None":
        catalog = cast("RestLakeCatalog", self.catalog)
        return catalog if self._settings.catalog_type == "rest" and holds_views(catalog) else None

    @contextmanager
    def _catalog_request(self) -> Iterator[None]:
        with self._diagnosing():
            try:
                yield
            except Exception as error:
                self._recovery.note_failure(error)
                raise

    def _fresh_location(self, name: str) -> str | None:
        """A folder that no renamed or dropped table has used. None leaves it to the catalog."""
        if (warehouse := self._warehouse) is None:
            return None
        folder = name.replace(".", "/")
        if next(open_store(warehouse, self._settings.file_properties()).list(f"{folder}/metadata"), None):
            folder += f"-{uuid.uuid4().hex[:8]}"
        return f"{warehouse}/{folder}"


def _open_catalog(settings: LakeSettings) -> Catalog:
    properties, kind = settings.file_properties(), settings.catalog_type
    name = properties.pop("name", "lakehouse")
    properties.setdefault("py-io-impl", "connectors.iceberg.durable_io.DurableFileIO")
    if kind == "rest":
        from connectors.iceberg.rest_catalog import open_rest_catalog

        # Here `warehouse` is a name of the catalog's own choosing.
        return open_rest_catalog(name, properties)
    properties.setdefault("warehouse", ("file://" if settings.is_local else "") + settings.location)
    if kind == "sql":
        from connectors.iceberg.sql_catalog import open_sql_catalog, sqlite_uri

        default = {} if settings.catalog else {"uri": sqlite_uri(Path(settings.location, "catalog.db"))}
        return open_sql_catalog(name, properties | default)
    if kind == "glue":
        from connectors.iceberg.glue_catalog import open_glue_catalog

        return open_glue_catalog(name, properties)
    return load_catalog(name, **properties)
