"""Finding out after a crash whether a database committed a transaction, by a marker that was recorded before."""

import hashlib
import time

from connectors.errors import LakehouseError
from connectors.sql.database import DatabaseSql, Name

MARKER_TABLE = "lakehouse_commits"
"""In MySQL and SQLite: a table with one row for each pipe and table, which each of their commits changes."""
_COLUMNS = "(writer char(32) NOT NULL PRIMARY KEY, mark varchar(32) NOT NULL)"
_WAIT_SECONDS, _LOOK_EVERY = 10, 0.1
_STARTED = "extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text"


def transaction_id(sql: DatabaseSql) -> str:
    """PostgreSQL's own name for the open transaction, which every row that it writes carries. Otherwise empty."""
    if sql.kind != "postgresql":
        return ""
    query = f"SELECT pg_catalog.pg_current_xact_id()::text, {_STARTED}"
    return " ".join(sql.run(query, "name its transaction").one())


def was_committed(sql: DatabaseSql, transaction: str) -> bool | None:
    """None if the server cannot say: it forgets old ids, and after a crash or failover it may give one out again."""
    if sql.kind != "postgresql" or not transaction:
        return None
    id_, started = map(sql.text, transaction.split())
    # An id that has not been given out is an error. The check takes one, so that ours is below it if it ever was.
    query = f"""SELECT CASE WHEN {id_}::xid8 >= pg_catalog.pg_current_xact_id() THEN 'aborted'
        ELSE pg_catalog.pg_xact_status({id_}::xid8) END, {_STARTED} = {started}"""
    for _ in range(int(_WAIT_SECONDS / _LOOK_EVERY)):
        status, is_same_server = sql.run(query, "look up a transaction").one()
        if status != "in progress" or not is_same_server:
            return False if status == "aborted" else True if status and is_same_server else None
        time.sleep(_LOOK_EVERY)
    raise LakehouseError(
        f"{sql.name} has not yet ended the transaction {id_} of a run that was cut off.",
        "Run the pipe again later, or end the session that has that backend_xid in pg_stat_activity.",
    )


def create_marker_table(sql: DatabaseSql, schema: str) -> None:
    """Before the transaction: in MySQL this commits."""
    engine = " ENGINE = InnoDB" if sql.kind == "mysql" else ""
    statement = f"CREATE TABLE IF NOT EXISTS {sql.quote(schema, MARKER_TABLE)} {_COLUMNS}{engine}"
    try:
        sql.run(statement, f"create {MARKER_TABLE}, which tells whether a killed run added its rows")
    except LakehouseError as error:
        raise LakehouseError(error.cause, f"Run {statement}, and grant SELECT, INSERT and DELETE on it.") from None


def write_marker(sql: DatabaseSql, writer: str, table: Name) -> str:
    """In the transaction that adds to the table. Gives its marker: in PostgreSQL its id, which needs no table."""
    if marker := transaction_id(sql):
        return marker
    marker = str(time.time_ns())
    key = hashlib.sha256(f"{writer} {table[1]}".encode()).hexdigest()[:32]
    row = f"(writer, mark) VALUES ({sql.text(key)}, {sql.text(marker)})"
    sql.run(f"REPLACE INTO {sql.quote(table[0], MARKER_TABLE)} {row}", f"write {MARKER_TABLE}")
    return marker


def has_marker(sql: DatabaseSql, table: Name, marker: str) -> bool:
    """It waits for a commit that is still on its way."""
    doing = "look for a run's commit"
    if sql.kind != "postgresql":
        lock = " LOCK IN SHARE MODE" if sql.kind == "mysql" else ""
        markers = sql.run(f"SELECT mark FROM {sql.quote(table[0], MARKER_TABLE)}{lock}", doing).scalars().all()
        return marker in markers
    if (is_committed := was_committed(sql, marker)) is not None:
        return is_committed
    written = f"xmin::text = '{int(marker.split()[0]) % 2**32}'"
    return sql.run(f"SELECT 1 FROM {sql.quote(*table)} WHERE {written} LIMIT 1", doing).first() is not None
