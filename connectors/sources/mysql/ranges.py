"""Splitting a table by the first column of its key. Only the server compares values."""

import itertools
from collections.abc import Iterator
from typing import Any

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.connection import Connection, quoted, run
from connectors.sources.mysql.values import kinds_of

CHUNK_BYTES = 64 << 20
"""Of the table's pages. A chunk holds a metadata lock, so this also bounds how long DDL waits for us."""
_SIZE = "SELECT DATA_LENGTH, TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"


def ranges_of(connection: "Connection[Any]", schema_version: SchemaVersion) -> list[str]:
    """Conditions of which each row meets exactly one."""
    dataset = schema_version.dataset
    if dataset.detail["engine"] != "InnoDB" or not dataset.detail["ranges"]:
        return ["TRUE"]
    name, collation = dataset.detail["ranges"]
    kind, column, table = kinds_of(schema_version)[name], quoted(name), quoted(dataset.namespace, dataset.table)
    size, rows = next(iter(run(connection, _SIZE, [dataset.namespace, dataset.table])), (0, 0))
    count = (size or 0) // CHUNK_BYTES + 1
    edges: list[str] = []
    if count > 1 and kind.form == "int":
        [(low, high)] = run(connection, f"SELECT coalesce(min({column}), 0), coalesce(max({column}), 0) FROM {table}")
        edges = [str(each) for each in sorted({int(low) + int(high - low) * at // count for at in range(1, count)})]
    elif count > 1 and kind.form in ("char", "text", "binary", "bytes"):
        literal = f"_{kind.charset} x'%s' COLLATE {quoted(collation)}" if kind.charset else "x'%s'"
        edges = list(_walked(connection, table, column, literal, (rows or 0) // count, count))
    if not edges:
        return ["TRUE"]
    between = [f"{column} >= {low} AND {column} < {high}" for low, high in itertools.pairwise(edges)]
    return [f"{column} < {edges[0]}", *between, f"{column} >= {edges[-1]}"]


def _walked(
    connection: "Connection[Any]", table: str, column: str, literal: str, step: int, most: int
) -> Iterator[str]:
    condition = "TRUE"
    for _ in range(most):
        query = f"SELECT {column} AS edge FROM {table} WHERE {condition} ORDER BY {column} LIMIT 1 OFFSET {step}"
        if not (found := run(connection, f"SELECT HEX(edge) FROM ({query}) AS found")):
            return
        yield literal % found[0][0]
        condition = f"{column} > {literal % found[0][0]}"
