"""DuckDB as we run it, and its types as the lake's."""

from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from connectors.sql.dialects import STANDARD_TYPES
from connectors.sql.quoting import literal
from connectors.types.arrays import arrow_type
from connectors.types.schema import element_of

Columns = Mapping[str, str]
"""Each one's name and Iceberg type, in order."""

SQL_TYPES = STANDARD_TYPES | {
    "float": "FLOAT",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "binary": "BLOB",
}
_LAKE_TYPES = {
    **{sql: type_ for type_, sql in SQL_TYPES.items()},
    **dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT"), "int"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "timestamp"),
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "decimal(38,0)"),
    "TIMESTAMPTZ_NS": "timestamptz",
    "UINTEGER": "long",
    "UBIGINT": "decimal(20,0)",
}
UNHELD = "lakehouse cannot hold "
"""In an error, before a column's place."""
_LOSSES = {
    **dict.fromkeys(("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", SQL_TYPES["timestamptz"]), "isinf({0})"),
    **dict.fromkeys(("TIMESTAMP_NS", "TIMESTAMPTZ_NS"), "{0}::VARCHAR SIMILAR TO '.*(inf|[.][0-9]{{7}}).*'"),
    "TIME": "{0} = '24:00'",
}
_NESTED = ("list", "array", "map", "struct", "tuple", "union", "variant")


def connect(**config: Any) -> duckdb.DuckDBPyConnection:
    """It fetches no extension, and takes no name in SQL for a variable of ours."""
    closed = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**closed, "python_enable_replacements": False, **config})
    connection.execute("SET GLOBAL TimeZone = 'UTC'").fetchall()
    return connection


def sql_type(type_: str) -> str:
    return f"{sql_type(element)}[]" if (element := element_of(type_)) else SQL_TYPES.get(type_, type_)


def lake_type(type_: Any) -> str:
    """What the lake has no type for is text, and if it is nested, JSON."""
    if type_.id in ("list", "array") and type_.children[0][1].id not in _NESTED:
        return f"list<{lake_type(type_.children[0][1])}>"
    return str(type_).lower().replace(" ", "") if type_.id == "decimal" else _LAKE_TYPES.get(str(type_), "string")


def as_lake_value(sql: str, type_: Any, place: int) -> str:
    """An expression whose Arrow form casts to that of its `lake_type`. It fails on a value that would change."""
    wanted = lake_type(type_)
    if element_of(wanted):
        return f"list_transform({sql}, lambda item: {as_lake_value('item', type_.children[0][1], place)})"
    if loss := _LOSSES.get(str(type_)):
        return f"CASE WHEN {loss.format(sql)} THEN error('{UNHELD}{place}') ELSE {sql}::{sql_type(wanted)} END"
    if wanted == "uuid":
        return f"unhex(replace({sql}::VARCHAR, '-', ''))"
    return as_json(sql, type_) if type_.id in _NESTED else f"{sql}::{sql_type(wanted)}"


def as_json(value: str, type_: Any) -> str:
    """SQL for a nested value as JSON text. to_json alone parses again a part that is JSON, and rounds its numbers."""
    if "JSON" not in str(type_) or type_.id not in ("varchar", "list", "struct", "map"):
        return f"to_json({value})::VARCHAR"
    if type_.id == "varchar":
        return f"{value}::VARCHAR"
    if type_.id == "struct":
        members = ", ',', ".join(
            f"to_json({literal(name)}), ':', {_or_null(f'struct_extract_at({value}, {n})', inner)}"
            for n, (name, inner) in enumerate(type_.children, 1)
        )
        return f"CASE WHEN {value} IS NOT NULL THEN concat('{{', {members}, '}}') END"
    brackets, items, item = "[]", value, _or_null("item", type_.children[-1][1])
    if type_.id == "map":
        brackets, items = "{}", f"map_entries({value})"
        item = f"to_json(item.key::VARCHAR)::VARCHAR || ':' || {_or_null('item.value', type_.children[1][1])}"
    joined = f"list_aggregate(list_transform({items}, lambda item: {item}), 'string_agg', ',')"
    return f"CASE WHEN {value} IS NOT NULL THEN concat('{brackets[0]}', {joined}, '{brackets[1]}') END"


def _or_null(value: str, type_: Any) -> str:
    return f"coalesce({as_json(value, type_)}, 'null')"


def arrow_schema(columns: Columns) -> pa.Schema:
    return pa.schema((name, arrow_type(type_)) for name, type_ in columns.items())
