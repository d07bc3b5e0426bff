"""SQL over the lake, on DuckDB. Only the tables and columns that the SQL names are read."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from connectors import duck
from connectors.errors import LakehouseError, redact
from connectors.lake.catalog import Lake
from connectors.lake.scan import TableScan
from connectors.scannable import scan_error_in
from connectors.schema import quoted
from lakehouse.decrypting import offer_decrypt
from lakehouse.project import Project
from lakehouse.query_time import fields_at, latest_versions, parse_time, until
from tasks.history_view import Dialect, history_query, history_view
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.selection import Selected

_Node = dict[str, Any]
"""Part of DuckDB's parse tree."""
_View = Callable[[str], str]
"""A query, given the SQL that names its rows."""


def connect(project: Project, sql: str, as_of: datetime | str | None = None) -> duckdb.DuckDBPyConnection:
    """A connection in which the tables and history views that `sql` names exist."""
    moment = None if as_of is None else parse_time(as_of)
    connection = duck.connect(temp_directory=str(Path(project.lake.cache, "query")))
    with ExitStack() as on_error:
        on_error.callback(connection.close)
        Path(project.lake.cache).mkdir(parents=True, exist_ok=True)
        nodes = _parse(connection, sql)
        if any(node.get("function_name", "").lower() == "decrypt" for node in nodes):
            offer_decrypt(connection, project.keyring)
        names = sorted(_table_names(nodes))
        lake = Lake(project.lake) if names else None
        for name in names:
            assert lake is not None
            _expose(connection, name, *_rows_of(project, lake, name, moment))
        on_error.pop_all()
    return connection


def _rows_of(project: Project, lake: Lake, name: str, moment: datetime | None) -> tuple[TableScan, _View]:
    target = name.removesuffix(HISTORY).removesuffix(CHANGES)
    stored = target + CHANGES if moment or name != target else name
    if (table := lake.table(stored)) is None:
        raise _unknown(project, stored if name == target and lake.table(name) else name)
    view: _View = "FROM {}".format
    if name.endswith(HISTORY):
        view = partial(history_query, columns=[], dialect=Dialect.DUCKDB)
    if moment is None:
        return TableScan(table, table.fields), view
    if any(each.target == target and not each.handling.history for each in _selected(project)):
        raise _unknown(project, stored)
    fields = fields_at(table, moment)
    return TableScan(table, fields, until(moment)), latest_versions if name == target else view


def _expose(connection: duckdb.DuckDBPyConnection, name: str, rows: TableScan, view: _View) -> None:
    namespace, _, table = name.rpartition(".")
    connection.register(f"rows of {name}", rows)
    source = "temp." + quoted(f"rows of {name}")
    connection.sql(f"CREATE SCHEMA IF NOT EXISTS {quoted(namespace)}")
    connection.sql(f"CREATE OR REPLACE VIEW {quoted(namespace)}.{quoted(table)} AS {view(source)}")


def history_views(project: Project, dialect: Dialect) -> Iterator[str]:
    lake = Lake(project.lake)
    for _, selected in project.datasets([]):
        if selected.handling.history and (changes := lake.table(selected.target + CHANGES)):
            yield history_view(selected.target, [field.name for field in changes.fields], dialect)


def query_error(error: duckdb.Error) -> LakehouseError:
    if own := scan_error_in(error):
        return own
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
        raise LakehouseError(
            "lakehouse query takes one statement that reads.",
            "Give it a SELECT or a DESCRIBE. A PIVOT must list its values.",
        )
    return nodes


def _table_names(nodes: Sequence[_Node]) -> set[str]:
    return {
        f"{node['schema_name']}.{node['table_name']}".lower()
        for node in nodes
        if node.get("type") == "BASE_TABLE"
        and node["schema_name"].lower() not in ("", "main", "information_schema", "pg_catalog")
    }


def _selected(project: Project) -> list[Selected]:
    selections = [selection for each in project.onboardings if (selection := each.zone().selection())]
    return [each for selection in selections for each in selection.datasets.values()]


def _unknown(project: Project, name: str) -> LakehouseError:
    datasets = {each.target: each for each in _selected(project)}
    owner = datasets.get(name.removesuffix(HISTORY).removesuffix(CHANGES))
    if owner and owner.target != name and not owner.handling.history:
        return LakehouseError(f"The lake has no {name}.", f"history is false for {owner.name}.")
    if not owner and project.pipes:
        return LakehouseError(f"The lake has no Iceberg table {name}.", "lakehouse catalog lists the tables.")
    if owner or not datasets:
        return LakehouseError(f"The lake has no {name} yet.", "Run lakehouse run, and see lakehouse status.")
    close = get_close_matches(name, [target + suffix for target in datasets for suffix in ("", CHANGES, HISTORY)], 1)
    hint = f"Did you mean {close[0]}?" if close else "lakehouse status lists the tables."
    return LakehouseError(f"The lake has no table {name}.", hint)
