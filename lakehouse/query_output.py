"""A query's rows as a table, CSV or JSON. DuckDB spells the values, so that none is rounded."""

import itertools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from connectors.schema import literal, quoted
from connectors.targets.spreadsheets import defused, defused_name
from lakehouse.display import console, grid, plain

TABLE_ROWS = 1000
# Some spreadsheets split at semicolons and tabs, and would find a formula after one.
_NEEDS_QUOTES = r'^$|[",;\t\r\n]'


def print_table(result: duckdb.DuckDBPyRelation) -> None:
    rows = list(itertools.islice(_rows(result, [f"#{n}::VARCHAR" for n in _numbers(result)]), TABLE_ROWS + 1))
    null = plain("NULL", "dim")
    console.print(grid(result.columns, [[null if v is None else v for v in row] for row in rows[:TABLE_ROWS]]))
    if len(rows) > TABLE_ROWS:
        console.print(f"Only the first {TABLE_ROWS:,} rows are shown. --format csv or json gives them all.")


def print_csv(result: duckdb.DuckDBPyRelation) -> None:
    """NULL is nothing and empty text is "". Text that a spreadsheet would run is given a leading apostrophe."""
    cells = [
        _as_csv(defused(f"#{n}::VARCHAR") if type_.id in ("varchar", "blob", "enum") else f"#{n}::VARCHAR")
        for n, type_ in zip(_numbers(result), result.types, strict=True)
    ]
    rows = _rows(result, cells)
    # A query that fails at once prints nothing.
    first = list(itertools.islice(rows, 1))
    names = map(defused_name, result.columns)
    header = [quoted(name) if re.search(_NEEDS_QUOTES, name) else name for name in names]
    sys.stdout.writelines(",".join(row) + "\n" for row in itertools.chain([header], first, rows))


def _as_csv(text: str) -> str:
    in_quotes = f"""'"' || replace({text}, '"', '""') || '"' """
    return f"CASE WHEN regexp_matches({text}, '{_NEEDS_QUOTES}') THEN {in_quotes} ELSE coalesce({text}, '') END"


def print_json(result: duckdb.DuckDBPyRelation) -> None:
    keys: list[str] = []
    for name in result.columns:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        keys.append(next(key for key in map(json.dumps, candidates) if key not in keys))
    cells = [_as_json(f"#{n}", type_) for n, type_ in zip(_numbers(result), result.types, strict=True)]
    separator = "[\n"
    for row in _rows(result, cells):
        sys.stdout.write(separator + "{" + ", ".join(map(": ".join, zip(keys, row, strict=True))) + "}")
        separator = ",\n"
    sys.stdout.write("[]\n" if separator == "[\n" else "\n]\n")


def _as_json(value: str, type_: Any) -> str:
    # DuckDB's own to_json rounds decimals and writes a bare NaN, so it is given no nested value.
    if type_.id in ("list", "array"):
        spelt = _joined("[]", value, _as_json("item", type_.children[0][1]))
    elif type_.id == "map":
        entry = f"to_json(item.key::VARCHAR)::VARCHAR || ': ' || {_as_json('item.value', type_.children[1][1])}"
        spelt = _joined("{}", f"map_entries({value})", entry)
    elif type_.id in ("struct", "tuple"):
        members = ", ".join(
            f"{literal(json.dumps(name or str(n)) + ': ')} || {_as_json(f'struct_extract_at({value}, {n})', inner)}"
            for n, (name, inner) in enumerate(type_.children, 1)
        )
        spelt = f"CASE WHEN {value} IS NOT NULL THEN {_joined('{}', f'[{members}]', 'item')} END"
    elif type_.id == "decimal":
        spelt = rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    elif type_.id in ("float", "double"):
        # JSON has no NaN or infinity, so they are strings.
        spelt = f"CASE WHEN isfinite({value}) THEN {value}::VARCHAR ELSE to_json({value}::VARCHAR)::VARCHAR END"
    else:
        spelt = f"to_json({value})::VARCHAR"
    return f"coalesce({spelt}, 'null')"


def _joined(brackets: str, items: str, spelt_item: str) -> str:
    spelt = f"list_transform({items}, lambda item: {spelt_item})"
    return f"'{brackets[0]}' || array_to_string({spelt}, ', ') || '{brackets[1]}'"


def _numbers(result: duckdb.DuckDBPyRelation) -> range:
    return range(1, len(result.columns) + 1)


def _rows(result: duckdb.DuckDBPyRelation, cells: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for batch in result.select(", ".join(cells)).to_arrow_reader(4096):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
