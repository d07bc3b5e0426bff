"""The history view: the SQL that derives type 2 history from a changes table, for a query or for a catalog."""

from collections.abc import Mapping, Sequence

from connectors.errors import LakehouseError, explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import IcebergField
from connectors.iceberg.table import LakeTable
from connectors.logs import logger
from connectors.sql.dialects import Dialect, lossless_cast
from connectors.types.schema import element_of
from tasks.header_columns import DELETES, FROM, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES, HISTORY
from tasks.tables.target_table import LAYOUT, OWNER, TargetTable

ADDED_COLUMNS = {"hdr__to_timestamp": "timestamptz", "hdr__is_current": "boolean", "hdr__deleted": "boolean"}

Predecessors = Mapping[int, Sequence[int]]
"""By field id: the fields that held the same column before it changed type."""


def history_query(
    changes: str,
    fields: Sequence[IcebergField],
    dialect: Dialect,
    predecessors: Predecessors | None = None,
    *,
    sorts_only_keys: bool = False,
) -> str:
    """A query over the table that the SQL `changes` names, which has these fields.

    A window holds all of a key's versions in memory, however large their values. With `sorts_only_keys`, it is given
    just the `hdr__` columns, and the table is read a second time for the rest.
    """
    quote = dialect.quote
    key, operation, sequence, start = map(quote, (KEY, OPERATION, SEQUENCE, FROM))
    end, next_operation = quote("hdr__next_from"), quote("hdr__next_operation")
    window = f"OVER (PARTITION BY {key} ORDER BY {sequence})"
    following = f"LEAD({start}) {window} AS {end},\n           LEAD({operation}) {window} AS {next_operation}"
    # An open version is the row as the current table has it, even if the change of type emptied the column.
    carried = carried_columns(fields, predecessors or {}, dialect, f"{next_operation} IS NOT NULL")
    listed = ", ".join(quote(each.name) for each in fields)
    kept = ", ".join(carried.get(each.id, quote(each.name)) for each in fields)
    if dialect == Dialect.DUCKDB:
        # DuckDB ignores case even in quotes, so "Id" and "id" would both name the first of the two.
        listed, kept = "*", f"* EXCLUDE ({end}, {next_operation}){replacing(carried)}"
    versions = f"SELECT {listed},\n           {following}\n    FROM {changes}"
    if sorts_only_keys:
        ended = f"SELECT {key}, {sequence}, {following} FROM {changes} QUALIFY {next_operation} IS NOT NULL"
        versions = (
            f"SELECT own.*, {end}, {next_operation} FROM {changes} own LEFT JOIN ({ended}) USING ({key}, {sequence})"
        )
    # A load's time is read just after its snapshot, so the next change can be a moment earlier.
    return f"""SELECT {kept},
       CASE WHEN {end} < {start} THEN {start} ELSE {end} END AS {quote("hdr__to_timestamp")},
       {next_operation} IS NULL AS {quote("hdr__is_current")},
       COALESCE({next_operation} IN {DELETES}, FALSE) AS {quote("hdr__deleted")}
FROM (
    {versions}
) versions
WHERE {operation} NOT IN {DELETES}"""


def carried_columns(
    fields: Sequence[IcebergField], predecessors: Predecessors, dialect: Dialect, when: str
) -> dict[int, str]:
    """By field id, for each column that has changed type: its SQL with the old fields' values, where `when` holds."""
    if dialect == Dialect.DUCKDB and predecessors:
        from connectors.iceberg.scan import told_apart

        fields = list(told_apart(fields))
    by_id, carried = {each.id: each for each in fields}, {}
    superseded = {old for each in fields for old in predecessors.get(each.id, ())}
    for new in (each for each in fields if each.id not in superseded):
        name, olds = dialect.quote(new.name), [by_id[id_] for id_ in predecessors.get(new.id, ()) if id_ in by_id]
        values = [cast for old in olds if (cast := lossless_cast(dialect.quote(old.name), old.type, new.type, dialect))]
        # ClickHouse reads a NULL list as an empty one.
        first_of = "arrayConcat" if dialect == Dialect.CLICKHOUSE and element_of(new.type) else "COALESCE"
        if values:
            carried[new.id] = f"CASE WHEN {when} THEN {first_of}({name}, {', '.join(values)}) ELSE {name} END AS {name}"
    return carried


def replacing(carried: Mapping[int, str]) -> str:
    """To follow DuckDB's `*`."""
    return f" REPLACE ({', '.join(carried.values())})" if carried else ""


def predecessors_in(changes: LakeTable) -> Predecessors:
    return TargetTable(changes.latest).predecessors if LAYOUT in changes.properties else {}


def duckdb_history(changes: LakeTable, rows: str) -> str:
    """The history view's query, where the SQL `rows` names all the table's rows and fields."""
    return history_query(rows, changes.fields, Dialect.DUCKDB, predecessors_in(changes), sorts_only_keys=True)


def open_changes(lake: Lake, target: str) -> tuple[LakeTable | None, bool]:
    """A dataset's changes table, and whether it has all that the current table has had."""
    # In this order, since the changes table commits first.
    current, changes = lake.table(target), lake.table(target + CHANGES)
    if changes is None or LAYOUT not in changes.properties:
        return changes, True
    opened = TargetTable(changes)
    is_behind = current and LAYOUT in current.properties and TargetTable(current).progress.order > opened.progress.order
    return changes, not (is_behind or opened.is_rolled_back)


def open_history(lake: Lake, target: str) -> LakeTable | None:
    """The changes table, for the history view. One that is behind would show ended versions as current."""
    changes, is_level = open_changes(lake, target)
    if not is_level:
        raise LakehouseError(
            f"{target}{HISTORY} is out of date: history is false for that dataset, or its changes table is behind.",
            f"With history on, lakehouse run brings it up to date. {target}{CHANGES} has the versions so far.",
        )
    return changes


def history_view(target: str, fields: Sequence[IcebergField], predecessors: Predecessors, dialect: Dialect) -> str:
    """The statement that creates the history view of the current table `target`."""
    query = history_query(_name(target + CHANGES, dialect), fields, dialect, predecessors)
    return f"CREATE OR REPLACE VIEW {_name(target + HISTORY, dialect)} AS\n{query};"


def register_history(lake: Lake, changes: TargetTable) -> None:
    """A failure holds up no batch. It is tried again when the table is next opened or reshaped."""
    name, fields = changes.table.name, changes.table.fields
    target, dialects = name.removesuffix(CHANGES), (Dialect.SPARK, Dialect.TRINO)
    sql = {each.value: history_query(_name(name, each), fields, each, changes.predecessors) for each in dialects}
    columns = [*fields, *(IcebergField(0, name, type_) for name, type_ in ADDED_COLUMNS.items())]
    try:
        lake.put_view(target + HISTORY, columns, sql, {OWNER: changes.table.properties[OWNER]})
    except Exception as error:
        logger.warning(f"The view {target}{HISTORY} was not registered: {explain(error).cause}")


def unregister_history(lake: Lake, target: str, owner: str) -> None:
    """For a name that the tables no longer have, or while history is off and the view would fall behind."""
    try:
        lake.drop_view(target + HISTORY, {OWNER: owner})
    except Exception as error:
        logger.warning(f"The view {target}{HISTORY} was not dropped: {explain(error).cause}")


def _name(table: str, dialect: Dialect) -> str:
    return ".".join(map(dialect.quote, table.split(".")))
