"""Which tables a move's or purge's condition reads, by the database's own account or a parser's.

Deleting rows changes what a condition that reads them holds for. One that cannot be accounted for is refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from connectors.sql.database import DatabaseSql, Name
from connectors.sql.quoting import qualified_name
from tasks.pipes.databases import Part
from tasks.pipes.transfers.conditions import unexplained, volatile
from tasks.pipes.transfers.mysql_reads import mysql_reads

_CTE = "lakehouse_condition"
_LOCKED = """
SELECT n.nspname, r.relname, c.relkind FROM pg_catalog.pg_locks l
JOIN pg_catalog.pg_class c ON c.oid = l.relation AND c.relkind IN ('r', 'p', 'f')
JOIN pg_catalog.pg_class r ON r.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid)
JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
WHERE l.pid = pg_catalog.pg_backend_pid() AND n.nspname <> 'pg_catalog'"""
_OWN_FUNCTION = """
SELECT 1 FROM pg_catalog.pg_proc WHERE lower(proname) IN ({}) AND pronamespace <> 'pg_catalog'::regnamespace"""
_SQLITE_VOLATILE = {"random", "randomblob", "changes", "total_changes", "last_insert_rowid"}


@dataclass(frozen=True)
class Match:
    """What a condition held for before anything was deleted."""

    count: int
    reads: frozenset[Name]
    """Other tables than its own."""
    is_independent: bool
    """Whether it is known not to read other rows of its own table. Then our own deletes cannot alter it."""


def match(sql: DatabaseSql, part: Part, count: Callable[[], int]) -> Match:
    """`count` evaluates the condition, in a transaction that this ends."""
    named = _named_tables(sql, part.where)
    sql.connection.rollback()
    if sql.kind == "postgresql":
        _require_stable(sql, part)
        found = count()
        tables = _locked(sql, part)
    else:
        tables = _sqlite_reads(sql, part) if sql.kind == "sqlite" else mysql_reads(sql, part)
        found = count()
    sql.connection.rollback()
    others = frozenset(tables - {part.name})
    # Any other name may be a view over its own table, and a parent has its rows too.
    plain = {table.casefold() for _, table in others} - {part.name[1].casefold()}
    reads_own = part.name in tables if sql.kind == "mysql" else bool(named and part.schema_version.dataset.parents)
    return Match(found, others, named is not None and named <= plain and bool(named or not others) and not reads_own)


def _named_tables(sql: DatabaseSql, where: str) -> set[str] | None:
    """In lower case. None if it may read others too, as through a function of the user's."""
    try:
        tree = sqlglot.parse_one(where, read=sql.kind.replace("postgresql", "postgres"))
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    # Only in PostgreSQL: SQLite has no stored functions, and MySQL's are refused.
    calls = [sql.text(each.name.lower()) for each in tree.find_all(exp.Anonymous) if sql.kind == "postgresql"]
    if calls and sql.run(_OWN_FUNCTION.format(", ".join(calls)), "list its functions").first():
        return None
    # SQLite's `id IN doomed` is parsed as a column.
    bare = (each.args["field"] for each in tree.find_all(exp.In) if each.args.get("field"))
    return {each.name.casefold() for each in (*tree.find_all(exp.Table), *bare)}


def _require_stable(sql: DatabaseSql, part: Part) -> None:
    """PostgreSQL folds a WITH query into its parent unless it has a volatile function, even in a view or operator."""
    sql.run("SET TRANSACTION READ ONLY", "begin a transaction")
    # A worker's locks are its own, and would not be seen.
    sql.run("SET LOCAL max_parallel_workers_per_gather = 0", "begin a transaction")
    query = f"EXPLAIN (FORMAT JSON) WITH {_CTE} AS NOT MATERIALIZED (SELECT 1 FROM {part.rows}) SELECT FROM {_CTE}"
    for node in _nodes(sql.run(query, f"plan the condition of {part}").scalar_one()[0]["Plan"]):
        if node.get("CTE Name") == _CTE:
            raise volatile(part, "calls a volatile function", " If a function of yours is STABLE, declare it so.")
        if node["Node Type"] == "Sample Scan":
            raise volatile(part, "takes a sample")


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)


def _locked(sql: DatabaseSql, part: Part) -> set[Name]:
    """A transaction holds a lock on each table that it has read, through whatever view, function or parent."""
    rows = sql.run(_LOCKED, "list its own locks").all()
    for schema, table, kind in rows:
        if kind == "f":
            raise unexplained(part, f"reads {qualified_name(schema, table)}, whose rows are on a foreign server")
    return {(schema, table) for schema, table, _ in rows}


def _sqlite_reads(sql: DatabaseSql, part: Part) -> set[Name]:
    """From its compiled program, which opens each table or index by its first page."""
    stored = sql.run("SELECT rootpage, tbl_name, type FROM sqlite_master", "list its tables").all()
    by_page = {page: name for page, name, _ in stored}
    virtual = [name for page, name, kind in stored if kind == "table" and not page]
    tables: set[Name] = set()
    for step in sql.run(f"EXPLAIN SELECT 1 FROM {part.rows}", f"plan the condition of {part}").all():
        if step.opcode in ("OpenRead", "ReopenIdx") and step.p2 in by_page:
            tables.add(("main", by_page[step.p2]))
        elif step.opcode == "VOpen" and virtual:
            raise unexplained(part, f"may read the virtual table {virtual[0]}, which may show another's rows")
        elif step.opcode.startswith("Function") and (name := step.p4.partition("(")[0]) in _SQLITE_VOLATILE:
            raise volatile(part, f"calls {name}")
    return tables
