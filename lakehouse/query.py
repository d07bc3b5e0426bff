"""SQL over the lake, on DuckDB. Only the tables and columns that the SQL names are read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError, explain, redact
from connectors.lake import parquet
from connectors.lake.catalog import Lake
from connectors.lake.draft import Draft
from connectors.lake.table import LakeTable
from connectors.schema import quoted
from lakehouse.project import Project
from tasks.history_view import Dialect, history_query, history_view
from tasks.landing_zone.columns import FROM, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES, HISTORY

_Node = dict[str, Any]
"""Part of DuckDB's parse tree."""


class _Rows:
    """A table that DuckDB can scan any number of times, a batch at a time."""

    def __init__(self, table: LakeTable, fields: Sequence[parquet.Field]) -> None:
        self._table = Draft(table)
        self._fields = fields
        self._schema = parquet.file_schema(fields)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for scanned in self._table.scan(self._fields):
                yield from scanned.rows.cast(self._schema).to_batches()
        except Exception as error:
            raise _ScanError(explain(error)) from None


class _ScanError(Exception):
    """It crosses Arrow and DuckDB as the text of a traceback, in which `query_error` finds it."""


def connect(project: Project, sql: str) -> duckdb.DuckDBPyConnection:
    """A connection in which the tables and history views that `sql` names exist."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(project.lake.cache, "query")),
        }
    )
    with ExitStack() as on_error:
        on_error.callback(connection.close)
        Path(project.lake.cache).mkdir(parents=True, exist_ok=True)
        connection.execute("SET TimeZone = 'UTC'").fetchall()
        nodes = _parse(connection, sql)
        tables = _open_tables(project, _table_names(nodes))
        for name, table in tables.items():
            _expose(connection, name, _Rows(table, table.fields))
        if (words := _column_words(nodes)) is not None:
            # Bound first to whole tables, so that a misspelt column is given the right suggestions.
            connection.sql(sql)
            for name, table in tables.items():
                _expose(connection, name, _Rows(table, _needed(name, table.fields, words)))
        on_error.pop_all()
    return connection


def _open_tables(project: Project, names: set[str]) -> dict[str, LakeTable]:
    if not names:
        return {}
    lake, tables = Lake(project.lake), {}
    for name in sorted(names):
        table = lake.table(name.removesuffix(HISTORY) + CHANGES if name.endswith(HISTORY) else name)
        if table is None:
            raise _unknown(project, name)
        tables[name] = table
    return tables


def _expose(connection: duckdb.DuckDBPyConnection, name: str, rows: _Rows) -> None:
    namespace, _, table = name.rpartition(".")
    connection.register(f"rows of {name}", rows)
    source = "temp." + quoted(f"rows of {name}")
    view = history_query(source, [], Dialect.DUCKDB) if name.endswith(HISTORY) else f"FROM {source}"
    connection.sql(f"CREATE SCHEMA IF NOT EXISTS {quoted(namespace)}")
    connection.sql(f"CREATE OR REPLACE VIEW {quoted(namespace)}.{quoted(table)} AS {view}")


def _needed(name: str, fields: Sequence[parquet.Field], words: set[str]) -> Sequence[parquet.Field]:
    # DuckDB numbers columns that differ only by case, and the numbers depend on which are there.
    if len({field.name.lower() for field in fields}) < len(fields):
        return fields
    words = words | {KEY, OPERATION, SEQUENCE, FROM} if name.endswith(HISTORY) else words
    # A scan of no column would have no rows.
    return [field for field in fields if field.name.lower() in words] or fields[:1]


def history_views(project: Project, dialect: Dialect) -> Iterator[str]:
    lake = Lake(project.lake)
    for _, selected in project.datasets([]):
        if selected.handling.history and (changes := lake.table(selected.target + CHANGES)):
            yield history_view(selected.target, [field.name for field in changes.fields], dialect)


def query_error(error: duckdb.Error) -> LakehouseError:
    _, is_scan, problem = str(error).rpartition(f"{_ScanError.__name__}: ")
    if is_scan:
        cause, _, remedy = problem.strip().partition("\n")
        return LakehouseError(cause, remedy)
    is_name = isinstance(error, duckdb.CatalogException) and "Table with name" in str(error)
    return LakehouseError(
        redact(str(error)),
        "Name a table with its namespace, as in shop_public.orders: lakehouse status lists them." if is_name else "",
    )


def _parse(connection: duckdb.DuckDBPyConnection, sql: str) -> list[_Node]:
    statements = connection.extract_statements(sql)
    [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    nodes: list[_Node] = []
    json.loads(tree, object_hook=nodes.append)
    if len(statements) != 1 or nodes[-1]["error"]:
        raise LakehouseError("lakehouse query takes one statement that reads.", "Give it a SELECT or a DESCRIBE.")
    return nodes


def _table_names(nodes: Sequence[_Node]) -> set[str]:
    return {
        f"{node['schema_name']}.{node['table_name']}".lower()
        for node in nodes
        if node.get("type") == "BASE_TABLE"
        and node["schema_name"].lower() not in ("", "main", "information_schema", "pg_catalog")
    }


def _column_words(nodes: Sequence[_Node]) -> set[str] | None:
    """Every word that may name a column. None if the SQL may use a column that it does not name."""
    paths: list[list[str]] = []
    tables: set[str] = set()
    for node in nodes:
        if (
            node.get("type") in ("STAR", "POSITIONAL_REFERENCE", "PIVOT", "TABLE_FUNCTION")
            or node.get("ref_type") == "NATURAL"
            or node.get("schema_name", "").lower() in ("information_schema", "pg_catalog")
            or (node.get("type") == "BASE_TABLE" and node.get("column_name_alias"))
        ):
            return None
        paths += [node.get("column_names", []), node.get("using_columns", [])]
        if node.get("type") == "FUNCTION":
            # In note.upper(), the column is parsed as the function's schema.
            paths.append([part for part in (node.get("catalog"), node.get("schema")) if part])
        elif node.get("type") == "BASE_TABLE":
            tables.add((node.get("alias") or node["table_name"]).lower())
    # A table's own name stands for its whole row.
    if any(path[-1].lower() in tables for path in paths if path):
        return None
    return {word.lower() for path in paths for word in path}


def _unknown(project: Project, name: str) -> LakehouseError:
    selections = [selection for each in project.onboardings if (selection := each.zone().selection())]
    datasets = {each.target: each for selection in selections for each in selection.datasets.values()}
    owner = datasets.get(name.removesuffix(HISTORY).removesuffix(CHANGES))
    if owner and owner.target != name and not owner.handling.history:
        return LakehouseError(f"The lake has no {name}.", f"history is false for {owner.name}.")
    if owner or not datasets:
        return LakehouseError(f"The lake has no {name} yet.", "Run lakehouse run, and see lakehouse status.")
    close = get_close_matches(name, [target + suffix for target in datasets for suffix in ("", CHANGES, HISTORY)], 1)
    hint = f"Did you mean {close[0]}?" if close else "lakehouse status lists the tables."
    return LakehouseError(f"The lake has no table {name}.", hint)
