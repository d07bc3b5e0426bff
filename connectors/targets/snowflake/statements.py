"""The statements that a mirror sends. Tables and views are given as quoted SQL, and all else as plain text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from connectors.errors import LakehouseError
from connectors.sql.quoting import quoted
from connectors.targets.snowflake.names import literal

CatalogKind = Literal["object_store", "glue", "rest"]

CREATE_SCHEMA = "CREATE SCHEMA IF NOT EXISTS {schema}"
SET_AUTO_REFRESH = "ALTER ICEBERG TABLE {table} SET AUTO_REFRESH = {value}"
DESCRIBE = "DESCRIBE ICEBERG TABLE {table}"
CREATE_VIEW = "CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{query}"
DROP_VIEW = "DROP VIEW IF EXISTS {view}"


@dataclass(frozen=True)
class LakeAccess:
    """The catalog integration and the external volume through which Snowflake reaches the lake."""

    catalog: CatalogKind
    integration: str
    volume: str | None
    """None if the catalog hands out credentials."""
    volume_url: str

    def relative(self, metadata_file: str) -> str:
        base = f"{self.volume_url}/"
        if not metadata_file.startswith(base):
            raise LakehouseError(
                f"{metadata_file} is outside the external volume, which is at {base}.",
                "Set the mirror's volume_url, and the volume's STORAGE_BASE_URL, to a prefix that holds the tables.",
            )
        return metadata_file.removeprefix(base)


def create_table(table: str, access: LakeAccess, lake_name: str, metadata_file: str) -> str:
    namespace, _, name = lake_name.partition(".")
    options = {"EXTERNAL_VOLUME": quoted(access.volume)} if access.volume else {}
    options["CATALOG"] = quoted(access.integration)
    if access.catalog == "object_store":
        options["METADATA_FILE_PATH"] = access.relative(metadata_file)
    else:
        options |= {"CATALOG_TABLE_NAME": name, "CATALOG_NAMESPACE": namespace}
    lines = (f"  {key} = {literal(value)}" for key, value in options.items())
    return "\n".join([f"CREATE OR REPLACE ICEBERG TABLE {table}", *lines])


def refresh(table: str, access: LakeAccess, metadata_file: str) -> str:
    path = f" {literal(access.relative(metadata_file))}" if access.catalog == "object_store" else ""
    return f"ALTER ICEBERG TABLE {table} REFRESH{path}"


def auto_refresh_status(table: str) -> str:
    return f"SELECT SYSTEM$AUTO_REFRESH_STATUS({literal(table)})"


def select(renamed: Mapping[str, str], source: str) -> str:
    """`renamed` has each column's name in the source, and its name in the result."""
    columns = (quoted(old) if old == new else f"{quoted(old)} AS {quoted(new)}" for old, new in renamed.items())
    return f"SELECT {', '.join(columns)}\nFROM {source}"
