"""The statements that a mirror sends, and the names in them.

Snowflake reads an unquoted name as upper case, so plain ones are stored that way. A statement's tables and views are
given as quoted SQL, and all else as plain text.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from connectors.errors import LakehouseError, TransientError
from connectors.sql import quoting
from connectors.sql.quoting import quoted

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_NO_COLUMNS = {"CURRENT_DATE", "CURRENT_ROLE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"}
"""Snowflake keeps these for its functions."""

literal = partial(quoting.literal, backslash_escapes=True)
CatalogKind = Literal["object_store", "glue", "rest"]

CREATE_SCHEMA = "CREATE SCHEMA IF NOT EXISTS {schema}"
SET_AUTO_REFRESH = "ALTER ICEBERG TABLE {table} SET AUTO_REFRESH = {value}"
DESCRIBE = "DESCRIBE ICEBERG TABLE {table}"
CREATE_VIEW = "CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{query}"
DROP_VIEW = "DROP VIEW IF EXISTS {view}"


def given_name(text: str) -> str:
    """The name that a person means, by Snowflake's own rule: in double quotes it keeps its case."""
    if re.fullmatch(r'"([^"]|"")+"', text):
        return text[1:-1].replace('""', '"')
    return text.upper() if _PLAIN.fullmatch(text) else text


def shown_columns(columns: Sequence[str]) -> dict[str, str]:
    """Each column's name in a view. Of those that differ only in case, just one can be queried without quotes."""
    alike = Counter(name.upper() for name in columns)

    def shown(name: str) -> str:
        upper = name.upper()
        has_claim = alike[upper] == 1 or (name == name.lower() and upper not in columns)
        return upper if _PLAIN.fullmatch(name) and has_claim and upper not in _NO_COLUMNS else name

    return {name: shown(name) for name in columns}


def found_columns(table: str, columns: Sequence[str], described: Sequence[str]) -> dict[str, str]:
    """Each column's name in Snowflake's table, which may not have kept the lake's letter case."""
    exact, folded = set(described), {name.upper(): name for name in described}
    alike = Counter(name.upper() for name in columns)
    found = {}
    for name in columns:
        match = name if name in exact else folded.get(name.upper()) if alike[name.upper()] == 1 else None
        if match is None:
            raise TransientError(
                f"Snowflake's table {table} has no column {quoted(name)}.",
                "If it differs from another only in case, rename one, or leave it out with exclude_columns.",
            )
        found[name] = match
    return found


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
