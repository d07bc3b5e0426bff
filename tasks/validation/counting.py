"""Counting the rows of a batch that fail each rule."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError, first_line
from connectors.sql import duck
from tasks.validation.rules import Check


def failures(rows: pa.Table, checks: Sequence[Check]) -> list[int | None]:
    """None for a rule that cannot be applied to these rows."""
    counts: list[int | None] = []
    with duck.connect(threads=1, enable_external_access=False) as connection:
        for check in checks:
            try:
                counts.append(_count(connection, rows, check))
            except (duckdb.Error, LakehouseError):
                counts.append(None)
    return counts


def require_fit(schema: pa.Schema, checks: Sequence[Check], table: str) -> None:
    with duck.connect(threads=1, enable_external_access=False) as connection:
        for check in checks:
            try:
                _count(connection, schema.empty_table(), check)
            except duckdb.Error as error:
                raise LakehouseError(f"The rule {check} does not fit {table}.", first_line(error)) from None


def _count(connection: duckdb.DuckDBPyConnection, rows: pa.Table, check: Check) -> int:
    relation = connection.from_arrow(rows)
    condition = check.condition(dict(zip(relation.columns, map(str, relation.types), strict=True)))
    [(count,)] = relation.aggregate(f"count(*) FILTER (WHERE NOT ({condition}))").fetchall()
    return int(count)
