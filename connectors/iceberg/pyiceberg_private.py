"""Every use of PyIceberg's private interface. It is why pyproject.toml caps PyIceberg's version.

Each catalog's module is imported only when it is used, since they are slow to load.
"""

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.io import FileIO
from pyiceberg.schema import Schema
from pyiceberg.table import StagedTable, Table, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.typedef import EMPTY_DICT, Properties

if TYPE_CHECKING:
    from pyiceberg.catalog.glue import GlueCatalog
    from pyiceberg.catalog.rest import RestCatalog
    from pyiceberg.catalog.sql import SqlCatalog
    from requests import Session


class RestCatalogHooks:
    """Two hooks for a subclass of `RestCatalog`, which names this class first among its bases."""

    def prepare_session(self, session: "Session") -> None:
        """Called before the first request, which the constructor makes."""

    def table_properties(self, given: Properties) -> Properties:
        """The FileIO properties to use for a table, from those that the catalog gave with it."""
        return given

    def _config_headers(self, session: "Session") -> None:
        super()._config_headers(session)  # type: ignore[misc]
        self.prepare_session(session)

    def _load_file_io(self, properties: Properties = EMPTY_DICT, location: str | None = None) -> FileIO:
        return super()._load_file_io(self.table_properties(properties), location)  # type: ignore[misc,no-any-return]


class SqlCatalogHooks:
    """A hook for a subclass of `SqlCatalog`, which names this class first among its bases."""

    def prepare_engine(self) -> None:
        """Called before the first connection, which the constructor makes."""

    def _init_catalog(self) -> None:
        self.prepare_engine()
        super()._init_catalog()  # type: ignore[misc]


def before_each_commit(catalog: MetastoreCatalog, amend: Callable[[StagedTable], None]) -> None:
    """Have `amend` edit a commit's metadata, and the name of its file, just before that is written."""
    stage = catalog._update_and_stage_table

    def amended(*arguments: Any) -> StagedTable:
        staged = stage(*arguments)
        amend(staged)
        return staged

    catalog._update_and_stage_table = amended  # type: ignore[method-assign,assignment]


def staged_commit(table: Table, updates: Iterable[update.TableUpdate]) -> StagedTable:
    """As a catalog stages a commit, but sharing what is unchanged: PyIceberg would copy every snapshot deeply."""
    metadata, context = table.metadata, update._TableMetadataUpdateContext()
    for each in updates:
        metadata = update._apply_table_update(each, metadata, context)
    metadata = update._update_table_metadata_log(metadata, table.metadata_location, table.metadata.last_updated_ms)
    if metadata.last_updated_ms == table.metadata.last_updated_ms:
        metadata = metadata.model_copy(update={"last_updated_ms": time.time_ns() // 1_000_000})
    metadata.spec().check_compatible(metadata.schema())
    metadata.sort_order().check_compatible(metadata.schema())
    version = MetastoreCatalog._parse_metadata_version(table.metadata_location) + 1
    path = load_location_provider(metadata.location, metadata.properties).new_table_metadata_file_location(version)
    return StagedTable(table.name(), metadata, path, table.io, table.catalog)


def staged_table(
    catalog: MetastoreCatalog, name: str, schema: Schema, location: str | None, properties: Properties
) -> StagedTable:
    """A new table, of which nothing is written yet."""
    return catalog._create_staged_table(name, schema, location, properties=properties)


def sql_table_row(catalog: "SqlCatalog", namespace: str, table: str, metadata_file: str) -> dict[str, Any]:
    """A table's entry, with the columns that this database's version of `iceberg_tables` has."""
    return catalog._create_table_row(namespace, table, metadata_file)


def rest_session(catalog: "RestCatalog") -> "Session":
    return catalog._session


def holds_views(catalog: "RestCatalog") -> bool:
    from pyiceberg.catalog.rest import Capability

    return Capability.V1_LOAD_VIEW in catalog._supported_endpoints


def glue_entry(catalog: "GlueCatalog", database: str, table: str) -> Any:
    return catalog._get_glue_table(database, table)


def copy_glue_entry(catalog: "GlueCatalog", entry: Any, database: str, table: str) -> None:
    from pyiceberg.catalog.glue import _construct_rename_table_input

    catalog._create_glue_table(database, table, _construct_rename_table_input(table, entry))
