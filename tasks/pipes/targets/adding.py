"""What rows must be like to join those that a table has. A file's types may be inferred anew for each run."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.types.schema import CODE, NUMBER_TYPES

_RESPELT = ("boolean", "float", "double", "date", "timestamp", "timestamptz")


def require_same_spelling(values: pa.ChunkedArray, type_: str, held: str, column: str, table: str) -> None:
    """00501 is not 501, and the text 1.50 is not the text 1.5."""
    if type_ == "string" and held.startswith(NUMBER_TYPES) and pc.any(pc.match_substring_regex(values, CODE)).as_py():
        raise LakehouseError(
            f"{column} is {held} in {table}, and a value like 007 does not fit that.",
            f"Set types: {{{column}: string}} and run once with mode: replace, or cast it in a sql step.",
        )
    if held == "string" and type_ in _RESPELT and values.null_count < len(values):
        raise LakehouseError(
            f"{column} is string in {table} but {type_} now, and would not keep its spelling.",
            f"Set types: {{{column}: string}} on its source, or cast it in a sql step.",
        )


def require_whole_rows(columns: Collection[str], held: Collection[str], table: str) -> None:
    given = {name.casefold() for name in columns}
    if missing := [name for name in held if name.casefold() not in given]:
        raise LakehouseError(
            f"A merge replaces whole rows of {table}, and these have no column {missing[0]}.",
            f"Add it in a sql step, if need be as NULL AS {missing[0]}, or run once with mode: replace.",
        )
