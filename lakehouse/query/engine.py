"""SQL over the lake, on DuckDB. Only the tables and columns that the SQL names are read."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from connectors.errors import LakehouseError, did_you_mean, redact
from connectors.iceberg.catalog import Lake
from connectors.iceberg.scan import TableScan
from connectors.sql import duck
from connectors.sql.dialects import Dialect
from connectors.sql.quoting import quoted
from connectors.sql.scannable import scan_error_in
from lakehouse.config.project import Project
from lakehouse.query.as_of import HistoryUntil, changes_reaching, parse_time
from lakehouse.query.decrypt import offer_decrypt
from lakehouse.query.memory import spill_path
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.names import CHANGES, HISTORY
from tasks.selection.renames import renamed_error
from tasks.selection.selection import SelectedDataset
from tasks.tables.consistent import ConsistentRead, read_consistently, read_latest
from tasks.tables.history import duckdb_history, history_view, predecessors_in

_Node = dict[str, Any]
"""Part of DuckDB's parse tree."""
_View = Callable[[str], str]
"""A query, given the SQL that names its rows."""


@contextmanager
def connect(
    project: Project,
    sql: str,
    as_of: datetime | str | None = None,
    *,
    is_latest: bool = False,
    pinned: ConsistentRead | None = None,
) -> Iterator[tuple[duckdb.DuckDBPyConnection, ConsistentRead]]:
    """A connection in which the tables and history views that `sql` names exist. DuckDB's errors become ours.

    They are at one point, unless `is_latest`. With `as_of` they are at that time, and the read that is given is empty.
    With `pinned`, they are that read's.
    """
    read = pinned or ConsistentRead()
    then = None if as_of is None else parse_time(as_of)
    try:
        with duck.connect(temp_directory=str(spill_path(project.lake.cache))) as connection:
            Path(project.lake.cache).mkdir(parents=True, exist_ok=True)
            nodes = _parse(connection, sql)
            if any(node.get("function_name", "").lower() == "decrypt" for node in nodes):
                offer_decrypt(connection, project.keyring)
            if names := sorted(_table_names(nodes)):
                lake = Lake(project.lake, only_reads=True)
                if pinned and (others := [name for name in names if name not in pinned.tables]):
                    raise LakehouseError(f"This point has no {others[0]}.", "Take a point that names its dataset.")
                if then is None and not pinned:
                    read = read_latest(lake, names) if is_latest else read_consistently(lake, project.lake, names)
                for name in names:
                    rows, view = _rows_of(project, read, name) if then is None else _rows_at(project, lake, name, then)
                    _expose(connection, name, rows, view)
            yield connection, read
    except duckdb.Error as error:
        explained = _explained(error)
        # At an earlier point, a table may lack a column that it has now.
        raise LakehouseError(explained.cause, " ".join([explained.remedy, *read.notes]).strip()) from None


def _rows_of(project: Project, read: ConsistentRead, name: str) -> tuple[TableScan, _View]:
    is_history = name.endswith(HISTORY)
    if (table := read.tables.get(name)) is None:
        raise _unknown(project, name)
    return TableScan(table, table.fields), partial(duckdb_history, table) if is_history else "FROM {}".format


def _rows_at(project: Project, lake: Lake, name: str, then: int) -> tuple[TableScan, _View]:
    target = name.removesuffix(HISTORY).removesuffix(CHANGES)
    dataset = next((each for each in _selected(project) if each[1].target == target), None)
    if dataset and not dataset[1].config.history:
        raise _unknown(project, target + CHANGES)
    if (table := changes_reaching(lake, target, dataset, then)) is None:
        if dataset is None and lake.table(target):
            raise LakehouseError(f"{target} has no history.", "Only a dataset's tables can be read as of a time.")
        raise _unknown(project, name)
    past = HistoryUntil(table, then)
    return past.scan, past.history if name.endswith(HISTORY) else past.current if name == target else past.changes


def _expose(connection: duckdb.DuckDBPyConnection, name: str, rows: TableScan, view: _View) -> None:
    namespace, _, table = name.rpartition(".")
    connection.register(f"rows of {name}", rows)
    source = "temp." + quoted(f"rows of {name}")
    connection.sql(f"CREATE SCHEMA IF NOT EXISTS {quoted(namespace)}")
    connection.sql(f"CREATE OR REPLACE VIEW {quoted(namespace)}.{quoted(table)} AS {view(source)}")


def history_views(project: Project, dialect: Dialect) -> Iterator[str]:
    lake = Lake(project.lake)
    for _, selected in project.datasets([]):
        if selected.config.history and (changes := lake.table(selected.target + CHANGES)):
            yield history_view(selected.target, changes.fields, predecessors_in(changes), dialect)


def _explained(error: duckdb.Error) -> LakehouseError:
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


def _selected(project: Project) -> list[tuple[Onboarding, SelectedDataset]]:
    selections = ((each, each.zone().selection()) for each in project.onboardings)
    return [(owner, each) for owner, selection in selections if selection for each in selection.datasets.values()]


def _unknown(project: Project, name: str) -> LakehouseError:
    datasets = {each.target: each for _, each in _selected(project)}
    owner = datasets.get(name.removesuffix(HISTORY).removesuffix(CHANGES))
    if owner and owner.target != name and not owner.config.history:
        return LakehouseError(f"The lake has no {name}.", f"history is false for {owner.source_name}.")
    if not owner and (error := renamed_error(name, datasets.values())):
        return error
    if not owner and project.pipes:
        return LakehouseError(f"The lake has no Iceberg table {name}.", "lakehouse catalog lists the tables.")
    if owner or not datasets:
        return LakehouseError(f"The lake has no {name} yet.", "Run lakehouse run, and see lakehouse status.")
    tables = [target + suffix for target in datasets for suffix in ("", CHANGES, HISTORY)]
    hint = did_you_mean(name, tables, "lakehouse status lists the tables.")
    return LakehouseError(f"The lake has no table {name}.", hint)
