"""A query's rows as a table, CSV or JSON. DuckDB spells the values, so that none is rounded."""

import csv
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from lakehouse.display import console, grid

TABLE_ROWS = 1000
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"-?[0-9]+(\.[0-9]+)?"


def print_table(result: duckdb.DuckDBPyRelation) -> None:
    rows = list(itertools.islice(_rows(result, [f"#{n}::VARCHAR" for n in _numbers(result)]), TABLE_ROWS + 1))
    console.print(grid(result.columns, [["NULL" if v is None else v for v in row] for row in rows[:TABLE_ROWS]]))
    if len(rows) > TABLE_ROWS:
        console.print(f"Only the first {TABLE_ROWS:,} rows are shown. --format csv or json gives them all.")


def print_csv(result: duckdb.DuckDBPyRelation) -> None:
    """Text that a spreadsheet would run as a formula is given a leading apostrophe."""
    cells = [
        f"CASE WHEN regexp_matches({text}, '{_FORMULA_START}') AND NOT regexp_full_match({text}, '{_NUMBER}') "
        f"THEN '''' || {text} ELSE {text} END"
        if type_.id in ("varchar", "blob", "enum")
        else text
        for text, type_ in zip((f"#{n}::VARCHAR" for n in _numbers(result)), result.types, strict=True)
    ]
    rows = _rows(result, cells)
    first = list(itertools.islice(rows, 1))
    writer = csv.writer(sys.stdout)
    writer.writerow(f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name for name in result.columns)
    writer.writerows(itertools.chain(first, rows))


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
    if type_.id == "list":
        elements = f"list_transform({value}, lambda item: {_as_json('item', type_.child)})"
        spelt = f"'[' || array_to_string({elements}, ', ') || ']'"
    elif type_.id == "decimal":
        spelt = rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    elif type_.id in ("float", "double"):
        # JSON has no NaN or infinity, so they are strings.
        spelt = f"CASE WHEN isfinite({value}) THEN {value}::VARCHAR ELSE to_json({value}::VARCHAR)::VARCHAR END"
    else:
        spelt = f"to_json({value})::VARCHAR"
    return f"coalesce({spelt}, 'null')"


def _numbers(result: duckdb.DuckDBPyRelation) -> range:
    return range(1, len(result.columns) + 1)


def _rows(result: duckdb.DuckDBPyRelation, cells: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for batch in result.select(", ".join(cells)).to_arrow_reader(4096):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
