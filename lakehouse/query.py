"""SQL over the lake, on DuckDB. Only the tables that the SQL names are opened."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError, redact
from connectors.lake import parquet
from connectors.lake.catalog import Lake
from connectors.lake.draft import Draft
from connectors.lake.table import LakeTable
from connectors.schema import quoted
from lakehouse.project import Project
from tasks.history_view import Dialect, history_query, history_view
from tasks.selection.names import CHANGES, HISTORY


class _Rows:
    """A table that DuckDB can scan any number of times, a batch at a time."""

    def __init__(self, table: LakeTable) -> None:
        self._table = Draft(table)
        self._schema = parquet.file_schema(table.fields)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for scanned in self._table.scan(self._table.fields):
            yield from scanned.rows.cast(self._schema).to_batches()


def connect(project: Project, sql: str) -> duckdb.DuckDBPyConnection:
    """A connection in which the tables and history views that `sql` names exist."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(Path(project.lake.cache, "query")),
        }
    )
    Path(project.lake.cache).mkdir(parents=True, exist_ok=True)
    connection.execute("SET TimeZone = 'UTC'").fetchall()
    names = _table_names(connection, sql)
    lake = Lake(project.lake) if names else None
    for number, (namespace, name) in enumerate(sorted(names)):
        assert lake is not None
        is_history = name.endswith(HISTORY)
        table = lake.table(f"{namespace}.{name.removesuffix(HISTORY)}{CHANGES if is_history else ''}")
        if table is None:
            raise _unknown(project, f"{namespace}.{name}")
        connection.register(f"lake_{number}", _Rows(table))
        source = f"temp.lake_{number}"
        # DuckDB renames a column that differs from another only by case, so ask it for the names.
        view = history_query(source, connection.sql(f"FROM {source}").columns, Dialect.DUCKDB)
        connection.sql(f"CREATE SCHEMA IF NOT EXISTS {quoted(namespace)}")
        connection.sql(f"CREATE VIEW {quoted(namespace)}.{quoted(name)} AS {view if is_history else f'FROM {source}'}")
    return connection


def history_views(project: Project, dialect: Dialect) -> Iterator[str]:
    lake = Lake(project.lake)
    for _, selected in project.datasets([]):
        if selected.handling.history and (changes := lake.table(selected.target + CHANGES)):
            yield history_view(selected.target, [field.name for field in changes.fields], dialect)


def query_error(error: duckdb.Error) -> LakehouseError:
    is_name = isinstance(error, duckdb.CatalogException) and "Table with name" in str(error)
    return LakehouseError(
        redact(str(error)),
        "Name a table with its namespace, as in shop_public.orders: lakehouse status lists them." if is_name else "",
    )


def _table_names(connection: duckdb.DuckDBPyConnection, sql: str) -> set[tuple[str, str]]:
    statements = connection.extract_statements(sql)
    [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    parsed = json.loads(tree)
    if len(statements) != 1 or parsed["error"]:
        raise LakehouseError("lakehouse query takes one statement that reads.", "Give it a SELECT or a DESCRIBE.")
    names, nodes = set(), [parsed]
    while nodes:
        node = nodes.pop()
        if isinstance(node, dict):
            if node.get("type") == "BASE_TABLE":
                names.add((node["schema_name"].lower(), node["table_name"].lower()))
            nodes += node.values()
        elif isinstance(node, list):
            nodes += node
    return {name for name in names if name[0] not in ("", "main", "information_schema", "pg_catalog")}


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
