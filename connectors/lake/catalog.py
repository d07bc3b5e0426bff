"""The catalog: finding, creating and renaming tables."""

import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyiceberg.catalog import MetastoreCatalog, load_catalog
from pyiceberg.exceptions import (
    NamespaceAlreadyExistsError,
    NoSuchNamespaceError,
    NoSuchTableError,
    NotInstalledError,
)

from connectors.errors import LakehouseError, redact
from connectors.lake.parquet import Field
from connectors.lake.settings import LakeSettings
from connectors.lake.store import make_folder, open_store
from connectors.lake.table import LakeTable, iceberg_schema


class Lake:
    def __init__(self, settings: LakeSettings) -> None:
        self._settings = settings
        properties = settings.file_properties()
        properties.setdefault("py-io-impl", "connectors.lake.durable_io.DurableFileIO")
        if settings.is_local:
            make_folder(Path(settings.location))
        if not settings.catalog:
            properties |= {"type": "sql", "uri": _sqlite_url(Path(settings.location, "catalog.db"))}
        # For a REST catalog, `warehouse` is a name of the catalog's own choosing.
        if properties.get("type", "rest" if properties.get("uri", "").startswith("http") else "") != "rest":
            properties.setdefault("warehouse", ("file://" if settings.is_local else "") + settings.location)
        try:
            self.catalog = load_catalog(properties.pop("name", "lakehouse"), **properties)
        except (ValueError, NotInstalledError, ImportError) as error:
            raise LakehouseError(
                f"lake.catalog cannot be used: {redact(str(error))}",
                "It takes PyIceberg's catalog properties, such as {type: rest, uri: ...}.",
            ) from None
        if engine := getattr(self.catalog, "engine", None):
            weakref.finalize(self.catalog, engine.dispose)

    def table(self, name: str) -> LakeTable | None:
        try:
            return LakeTable(self.catalog.load_table(name))
        except (NoSuchTableError, NoSuchNamespaceError):
            return None

    def create(self, name: str, fields: Sequence[Field], properties: Mapping[str, str]) -> LakeTable:
        """A new table. Its field ids are the catalog's, which may not be those given."""
        self.create_namespace(name.partition(".")[0])
        table = self.catalog.create_table(
            name,
            iceberg_schema(fields),
            self._fresh_location(name),
            properties={"format-version": "2", **properties},
        )
        return LakeTable(table)

    def create_namespace(self, namespace: str) -> None:
        if self.catalog.namespace_exists(namespace):
            return
        try:
            with suppress(NamespaceAlreadyExistsError):
                self.catalog.create_namespace(namespace)
        except Exception:
            # The SQL catalog reports a lost race as its database's own error.
            if not self.catalog.namespace_exists(namespace):
                raise

    def rename(self, old: str, new: str) -> None:
        self.create_namespace(new.partition(".")[0])
        self.catalog.rename_table(old, new)

    def _fresh_location(self, name: str) -> str | None:
        """A folder that no renamed or dropped table has used. None leaves it to the catalog."""
        warehouse = self.catalog.properties.get("warehouse", "").rstrip("/")
        if not isinstance(self.catalog, MetastoreCatalog) or not warehouse:
            return None
        folder = name.replace(".", "/")
        if next(open_store(warehouse, self._settings.file_properties()).list(f"{folder}/metadata"), None):
            folder += f"-{uuid.uuid4().hex[:8]}"
        return f"{warehouse}/{folder}"


def _sqlite_url(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path), query={"timeout": "30"}).render_as_string()
