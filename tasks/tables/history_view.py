"""The SQL that derives type 2 history from a changes table."""

from collections.abc import Mapping, Sequence

from connectors.iceberg.parquet import IcebergField
from connectors.sql.dialects import Dialect
from connectors.sql.lossless_casts import lossless_cast
from connectors.types.schema import element_of
from tasks.header_columns import DELETES, FROM, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES, HISTORY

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
        if values and dialect == Dialect.CLICKHOUSE and element_of(new.type):
            # It reads a NULL list as an empty one.
            carried[new.id] = (
                f"CASE WHEN {when} THEN arrayConcat({name}, {', '.join(values)}) ELSE {name} END AS {name}"
            )
        elif values:
            carried[new.id] = f"CASE WHEN {when} THEN COALESCE({name}, {', '.join(values)}) ELSE {name} END AS {name}"
    return carried


def replacing(carried: Mapping[int, str]) -> str:
    """To follow DuckDB's `*`."""
    return f" REPLACE ({', '.join(carried.values())})" if carried else ""


def history_select(target: str, fields: Sequence[IcebergField], predecessors: Predecessors, dialect: Dialect) -> str:
    """The query of the history view of the current table `target`."""
    return history_query(_name(target + CHANGES, dialect), fields, dialect, predecessors)


def history_view(target: str, fields: Sequence[IcebergField], predecessors: Predecessors, dialect: Dialect) -> str:
    query = history_select(target, fields, predecessors, dialect)
    return f"CREATE OR REPLACE VIEW {_name(target + HISTORY, dialect)} AS\n{query};"


def _name(table: str, dialect: Dialect) -> str:
    return ".".join(map(dialect.quote, table.split(".")))
