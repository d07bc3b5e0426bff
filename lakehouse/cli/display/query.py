"""A query's rows as a table, CSV or JSON. DuckDB spells the values, so that none is rounded."""

import itertools
import json
import re
import sys
from typing import Any

import duckdb
import pyarrow as pa
from rich.console import RenderableType
from rich.text import Text

from connectors.sql.quoting import literal, quoted
from connectors.targets.spreadsheets import defused, defused_name
from lakehouse.query.memory import Output, in_bounded_memory, output_in_bounded_memory
from lakehouse.terminal.output import console, grid, plain

TABLE_ROWS = 1000
_TABLE_VALUE, _TABLE_SIZE, _CELL_SIZE = 10_000, 8_000_000, 100
"""In characters: the longest value of a table, the most that it has in all, and what a cell counts for itself."""
# Some spreadsheets split at semicolons and tabs, and would find a formula after one.
_NEEDS_QUOTES = r'^$|[",;\t\r\n]'


def print_result(connection: duckdb.DuckDBPyConnection, sql: str, format_: str) -> None:
    if format_ == "table":
        for part in in_bounded_memory(connection, lambda: _table(connection.sql(sql))):
            console.print(part)
        return
    spell = {"csv": _csv, "json": _json}[format_]
    sys.stdout.buffer.writelines(output_in_bounded_memory(connection, lambda: spell(connection.sql(sql))))
    sys.stdout.buffer.flush()


def _table(result: duckdb.DuckDBPyRelation) -> list[RenderableType]:
    """It is laid out whole, so it shows only as much as can be."""
    cells = ", ".join(f"left(#{n}::VARCHAR, {_TABLE_VALUE + 1})" for n in range(1, len(result.columns) + 1))
    shown: list[list[Text | str]] = []
    notes, size = {}, 0
    for batch in result.select(cells).limit(TABLE_ROWS + 1).to_arrow_reader(1):
        if len(shown) == TABLE_ROWS or size > _TABLE_SIZE:
            notes["rows"] = f"Only the first {len(shown):,} rows are shown. --format csv or json gives them all."
            break
        row = [column[0].as_py() for column in batch.columns]
        size += sum(len(value or "") + _CELL_SIZE for value in row)
        if any(len(value or "") > _TABLE_VALUE for value in row):
            notes["values"] = f"Values are cut at {_TABLE_VALUE:,} characters. --format csv or json gives them whole."
        shown.append([plain("NULL", "dim") if value is None else value[:_TABLE_VALUE] for value in row])
    return [grid(result.columns, shown), *notes.values()]


def _csv(result: duckdb.DuckDBPyRelation) -> Output:
    """NULL is nothing and empty text is "". Text that a spreadsheet would run is given a leading apostrophe."""
    cells = [
        _as_csv(defused(f"#{n}::VARCHAR") if type_.id in ("varchar", "blob", "enum") else f"#{n}::VARCHAR")
        for n, type_ in enumerate(result.types, 1)
    ]
    lines = _lines(result, "concat(" + ", ',', ".join(cells) + ", chr(10))")
    # A query that fails at once prints nothing.
    first = next(lines, b"")
    names = map(defused_name, result.columns)
    header = [quoted(name) if re.search(_NEEDS_QUOTES, name) else name for name in names]
    yield from (f"{','.join(header)}\n".encode(), first)
    del first
    yield from lines


def _as_csv(text: str) -> str:
    in_quotes = f"""'"' || replace({text}, '"', '""') || '"' """
    return f"CASE WHEN regexp_matches({text}, '{_NEEDS_QUOTES}') THEN {in_quotes} ELSE coalesce({text}, '') END"


def _json(result: duckdb.DuckDBPyRelation) -> Output:
    keys: list[str] = []
    for name in result.columns:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        keys.append(next(key for key in map(json.dumps, candidates) if key not in keys))
    cells = [_as_json(f"#{n}", type_) for n, type_ in enumerate(result.types, 1)]
    members = ", ', ', ".join(f"{literal(key + ': ')}, {cell}" for key, cell in zip(keys, cells, strict=True))
    lines = _lines(result, f"concat(',', chr(10), '{{', {members}, '}}')")
    if (first := next(lines, None)) is None:
        yield b"[]\n"
        return
    yield from (b"[", first[1:])
    del first
    yield from lines
    yield b"\n]\n"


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


def _lines(result: duckdb.DuckDBPyRelation, line: str) -> Output:
    """The bytes of the rows, each spelt by the SQL `line`. DuckDB ends a batch where its scan's ends."""
    return map(_bytes_of, result.select(line).to_arrow_reader(2048))


def _bytes_of(batch: pa.RecordBatch) -> memoryview:
    _, offsets, text = batch.column(0).buffers()
    return memoryview(text)[: memoryview(offsets).cast("i")[len(batch)]]
