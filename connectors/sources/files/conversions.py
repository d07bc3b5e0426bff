"""One type for a column that files hold in several, at any depth, and each value in that type or else an error."""

from collections import defaultdict
from collections.abc import Sequence

import duckdb
from duckdb.sqltypes import DuckDBPyType

from connectors.sources.files.groups import TEXT, parts_of
from connectors.sources.files.text_formats import TextFormat, converted
from connectors.sql.duck import as_json, lake_type, sql_type
from connectors.sql.quoting import quoted
from connectors.types.schema import MAX_DECIMAL_DIGITS, decimal_digits

_NESTED = ("list", "struct", "map")
_INTEGER_DIGITS = {"int": (10, 0), "long": (19, 0)}


def common_type(types: Sequence[DuckDBPyType], *, is_nested: bool = False) -> DuckDBPyType:
    """Where they have nothing in common it is text, or inside a struct JSON, so that 1 and "1" stay apart."""
    known = list({str(each): each for each in types if each.id != "null"}.values())
    kinds = {each.id for each in known}
    if kinds == {"list"}:
        return duckdb.list_type(common_type([each.child for each in known], is_nested=is_nested))
    if kinds == {"map"}:
        keys, values = ([parts_of(each)[part] for each in known] for part in ("key", "value"))
        return duckdb.map_type(common_type(keys), common_type(values, is_nested=True))
    if kinds == {"struct"}:
        fields: dict[str, list[tuple[str, DuckDBPyType]]] = defaultdict(list)
        for name, type_ in (child for each in known for child in parts_of(each).items()):
            fields[name.lower()].append((name, type_))
        merged = {own[0][0]: common_type([type_ for _, type_ in own], is_nested=True) for own in fields.values()}
        return duckdb.struct_type(merged)
    if len(known) == 1 and (is_nested or "_NS" not in str(known[0]) or lake_type(known[0]) == "string"):
        return known[0]
    wider = _wider({lake_type(each) for each in known}) if known and not kinds.intersection(_NESTED) else None
    return duckdb.sqltype(sql_type(wider)) if wider else duckdb.sqltype("JSON") if is_nested and known else TEXT


def _wider(types: set[str]) -> str | None:
    """Of the lake's types. It may not hold every value: that is checked as they are read."""
    exact = [digits for each in types if (digits := _digits(each))]
    if len(types) == 1 and types != {"string"}:
        return min(types)
    if types == {"int", "long"}:
        return "long"
    if len(exact) == len(types):
        scale = max(scale for _, scale in exact)
        return f"decimal({min(max(digits - own for digits, own in exact) + scale, MAX_DECIMAL_DIGITS)},{scale})"
    if len(exact) + len(types & {"float", "double"}) == len(types):
        return "double"
    return "timestamp" if types == {"date", "timestamp"} else "binary" if types == {"string", "binary"} else None


def _digits(type_: str) -> tuple[int, int] | None:
    return _INTEGER_DIGITS.get(type_) or decimal_digits(type_)


def conformed(value: str, own: DuckDBPyType, wanted: DuckDBPyType, text_format: TextFormat, otherwise: str) -> str:
    """SQL for the value as the type that is wanted, or `otherwise` if it would change."""

    def part(sql: str, of: DuckDBPyType, to: DuckDBPyType) -> str:
        return conformed(sql, of, to, text_format, otherwise)

    if own.id == "null":
        return f"NULL::{wanted}"
    if str(own) == str(wanted):
        return value
    if own.id == wanted.id == "list":
        return f"list_transform({value}, lambda item: {part('item', own.child, wanted.child)})"
    if own.id == wanted.id == "map":
        key, item = (part(f"item.{name}", type_, parts_of(wanted)[name]) for name, type_ in parts_of(own).items())
        return f"map_from_entries(list_transform(map_entries({value}), lambda item: row({key}, {item})))"
    if own.id == wanted.id == "struct":
        numbered = enumerate(parts_of(own).items(), 1)
        found = {name.lower(): (f"struct_extract_at({value}, {n})", t) for n, (name, t) in numbered}
        absent = "NULL", duckdb.sqltype('"NULL"')
        fields = (
            f"{quoted(name)} := {part(*found.get(name.lower(), absent), t)}" for name, t in parts_of(wanted).items()
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
    if str(wanted) == "JSON":
        return f"({as_json(value, own)})::JSON"
    source, target = lake_type(own), lake_type(wanted)
    is_narrowing = (_digits(source) and _digits(target)) or (source == target and source.startswith("timestamp"))
    if is_narrowing:
        cast = f"TRY_CAST({value} AS {wanted})"
        return f"CASE WHEN TRY_CAST({cast} AS {own}) IS NOT DISTINCT FROM {value} THEN {cast} ELSE {otherwise} END"
    if (source, target) == ("float", "double"):
        return f"{value}::DOUBLE"
    text = as_json(value, own) if own.id in _NESTED else f"{value}::VARCHAR"
    if target == "binary" and text_format.is_inferred:
        return f"encode({text})"
    return converted(text, target, text_format, otherwise)
