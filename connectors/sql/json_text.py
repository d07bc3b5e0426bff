"""DuckDB's nested values as JSON text, with every digit."""

from typing import Any

from connectors.sql.quoting import literal


def as_json(value: str, type_: Any) -> str:
    """SQL for the text. DuckDB's to_json parses again a part that is JSON already, and rounds its numbers."""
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
