"""The SQL that derives type 2 history from a changes table."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from connectors.schema import quoted
from tasks.landing_zone.columns import DELETES, FROM, KEY, OPERATION, SEQUENCE
from tasks.selection.names import CHANGES, HISTORY

ADDED_COLUMNS = {"hdr__to_timestamp": "timestamptz", "hdr__is_current": "boolean", "hdr__deleted": "boolean"}


class Dialect(StrEnum):
    DUCKDB = "duckdb"
    SPARK = "spark"
    TRINO = "trino"
    ATHENA = "athena"
    SNOWFLAKE = "snowflake"
    CLICKHOUSE = "clickhouse"


def history_query(changes: str, columns: Sequence[str], dialect: Dialect) -> str:
    """A query over the table that the SQL `changes` names, which has these columns."""
    quote = _quoting(dialect)
    key, operation, sequence, start = map(quote, (KEY, OPERATION, SEQUENCE, FROM))
    end, next_operation = quote("hdr__next_from"), quote("hdr__next_operation")
    window = f"OVER (PARTITION BY {key} ORDER BY {sequence})"
    listed = kept = ", ".join(map(quote, columns))
    if dialect == Dialect.DUCKDB:
        # DuckDB ignores case even in quotes, so "Id" and "id" would both name the first of the two.
        listed, kept = "*", f"* EXCLUDE ({end}, {next_operation})"
    # A load's time is read just after its snapshot, so the next change can be a moment earlier.
    return f"""SELECT {kept},
       CASE WHEN {end} < {start} THEN {start} ELSE {end} END AS {quote("hdr__to_timestamp")},
       {next_operation} IS NULL AS {quote("hdr__is_current")},
       COALESCE({next_operation} IN {DELETES}, FALSE) AS {quote("hdr__deleted")}
FROM (
    SELECT {listed},
           LEAD({start}) {window} AS {end},
           LEAD({operation}) {window} AS {next_operation}
    FROM {changes}
) versions
WHERE {operation} NOT IN {DELETES}"""


def history_select(target: str, columns: Sequence[str], dialect: Dialect) -> str:
    """The query of the history view of the current table `target`."""
    return history_query(_name(target + CHANGES, dialect), columns, dialect)


def history_view(target: str, columns: Sequence[str], dialect: Dialect) -> str:
    return f"CREATE OR REPLACE VIEW {_name(target + HISTORY, dialect)} AS\n{history_select(target, columns, dialect)};"


def _name(table: str, dialect: Dialect) -> str:
    return ".".join(map(_quoting(dialect), table.split(".")))


def _quoting(dialect: Dialect) -> Callable[[str], str]:
    if dialect == Dialect.SPARK:
        return lambda name: "`" + name.replace("`", "``") + "`"
    if dialect == Dialect.CLICKHOUSE:
        return lambda name: quoted(name.replace("\\", "\\\\"))
    return quoted
