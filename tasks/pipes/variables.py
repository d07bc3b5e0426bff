"""A pipe's variables as a query's parameters. Each is text, which takes the type of what it meets.

A fraction needs more care: an integer would round the text 1.5, but the number 1.10 would equal the text 1.1. So at
each use it is an exact number, unless DuckDB expects text there.
"""

import re
from collections.abc import Mapping
from decimal import Decimal

import duckdb

from connectors.sql.quoting import quoted
from connectors.sql.scannable import Scannable
from tasks.pipes.query_plans import parameter_types

_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,18})\.[0-9]{1,18}")
_PARAMETER = re.compile(rb'\$"?(\w+)"?')
_PROBE = "lakehouse_probe"
_Types = Mapping[str, Mapping[str, object]]
_Scanned = Mapping[str, Scannable]


def parameters(variables: Mapping[str, str]) -> dict[str, str | Decimal]:
    """For any query that `with_numbers` gave."""
    numbers = {_as_number(name): Decimal(value) for name, value in variables.items() if _FRACTION.fullmatch(value)}
    return {**variables, **numbers}


def with_numbers(
    query: str, variables: Mapping[str, str], types: _Types, scanned: _Scanned, connection: duckdb.DuckDBPyConnection
) -> str:
    """The query, with another parameter where a fraction is a number. It may read those of `types` and `scanned`."""
    if not any(map(_FRACTION.fullmatch, variables.values())):
        return query
    encoded = query.encode()
    uses = list(filter(None, (_PARAMETER.match(encoded, at) for at, _ in duckdb.tokenize(query))))

    def with_parameters(texts: list[str]) -> str:
        parts = bytearray(encoded)
        for use, text in reversed(list(zip(uses, texts, strict=True))):
            parts[use.start() : use.end()] = text.encode()
        return parts.decode()

    final = [use[0].decode() for use in uses]
    with connection.cursor() as cursor:
        for place, use in enumerate(uses):
            if _FRACTION.fullmatch(variables.get(name := use[1].decode(), "")):
                # DuckDB plans nothing while the type of any parameter is open.
                probe = with_parameters([f"${_PROBE}" if each is use else "NULL" for each in uses])
                probe = f"{_stand_ins(types, scanned, cursor)} FROM (\n{probe}\n)"
                [(plan,)] = cursor.execute("SELECT json_serialize_plan(?::VARCHAR)", [probe]).fetchall()
                if "VARCHAR" not in parameter_types(plan, _PROBE):
                    final[place] = f"${_as_number(name)}"
    return with_parameters(final)


def _as_number(name: str) -> str:
    return f"lakehouse_number_{name}"


def _stand_ins(types: _Types, scanned: _Scanned, cursor: duckdb.DuckDBPyConnection) -> str:
    """A WITH clause of rows with the same columns. DuckDB cannot show a plan that scans files or streams."""
    empty = {name: cursor.from_arrow(rows.schema.empty_table()) for name, rows in scanned.items()}
    every = {**types, **{name: dict(zip(rows.columns, rows.types, strict=True)) for name, rows in empty.items()}}
    selects = (
        f"{quoted(name)} AS (SELECT {', '.join(f'NULL::{type_} AS {quoted(each)}' for each, type_ in own.items())})"
        for name, own in every.items()
    )
    return f"WITH {', '.join(selects)}" if every else ""
