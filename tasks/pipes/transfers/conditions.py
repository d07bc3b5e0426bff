"""Which tables the `where` condition of a move or purge reads, and so in which order tables are deleted from.

Deleting rows changes what a condition that reads them holds for, so one that cannot be accounted for is refused.
PostgreSQL's locks tell what it read, and so does SQLite's compiled program. MySQL's plans give only aliases, so there
the condition is parsed.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import Token, TokenType, exp

from connectors.errors import LakehouseError
from connectors.sql.database import DatabaseSql, Name, Reference, parents_first
from connectors.sql.quoting import qualified_name
from tasks.pipes.databases import Part
from tasks.pipes.transfers.clock import sqlglot_dialect

_LIST_KEYS = "Write it with plain tables, or put the keys in a table and select them from that."
_CTE = "lakehouse_condition"
_LOCKED = """
SELECT n.nspname, r.relname, c.relkind FROM pg_catalog.pg_locks l
JOIN pg_catalog.pg_class c ON c.oid = l.relation AND c.relkind IN ('r', 'p', 'f')
JOIN pg_catalog.pg_class r ON r.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid)
JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
WHERE l.pid = pg_catalog.pg_backend_pid() AND n.nspname <> 'pg_catalog'"""
_OWN_FUNCTION = """
SELECT 1 FROM pg_catalog.pg_proc WHERE lower(proname) IN ({}) AND pronamespace <> 'pg_catalog'::regnamespace"""
_DESCRIBED = """
SELECT TABLE_SCHEMA, TABLE_NAME, COALESCE(ENGINE, ''), TABLE_TYPE,
(SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE {named} LIMIT 1)
FROM information_schema.TABLES WHERE {named}"""
"""A table as MySQL spells its name, with its engine, and its definition if it is a view."""
_SQLITE_VOLATILE = {"random", "randomblob", "changes", "total_changes", "last_insert_rowid"}
_VOLATILE = {
    *("rand", "random_bytes", "uuid", "uuid_short", "uuid_v4", "uuid_v7", "sys_guid", "sysdate", "sleep", "rownum"),
    *("nextval", "lastval", "setval", "last_insert_id", "row_count", "found_rows", "get_lock", "release_lock"),
}
_LOCAL_ENGINES = {"innodb", "myisam", "mrg_myisam", "aria", "memory", "csv", "archive", "sequence", "rocksdb"}
"""Any other, such as FEDERATED, may show the rows of a table that is being purged."""


def in_removal_order(reads: Mapping[Name, Collection[Name]], references: Sequence[Reference]) -> list[Name]:
    """Each table before those that it refers to, and those that its condition reads."""
    reading = [Reference(name, other, (), ()) for name in reads for other in reads if other in reads[name]]
    needs = [each for each in (*reading, *references) if each.child in reads and each.parent in reads]
    order = parents_first(list(reads), needs)[::-1]
    if reading and any(order.index(each.parent) < order.index(each.child) for each in needs):
        raise LakehouseError(
            f"The condition of {qualified_name(*reading[0].child)} reads {qualified_name(*reading[0].parent)}, "
            "and no order of the tables would leave those rows there until it is done.",
            "Write the condition without that table, or give each table a pipe of its own.",
        )
    return order


def _unexplained(part: Part, what: str, hint: str = "") -> LakehouseError:
    return LakehouseError(f"The condition of {part} {what}, so what it depends on is not known.", _LIST_KEYS + hint)


def _volatile(part: Part, what: str, hint: str = "") -> LakehouseError:
    return LakehouseError(
        f"The condition of {part} {what}, so it may hold for other rows each time.", _LIST_KEYS + hint
    )


@dataclass(frozen=True)
class ConditionMatch:
    """What a condition held for, and what it read, before anything was deleted."""

    count: int
    reads: frozenset[Name]
    """Other tables than its own."""
    is_independent: bool
    """Whether it is known not to read other rows of its own table. Then our own deletes cannot alter it."""


def match(sql: DatabaseSql, part: Part, count: Callable[[], int]) -> ConditionMatch:
    """`count` evaluates the condition, in a transaction that this ends."""
    named = _named_tables(sql, part.where)
    sql.connection.rollback()
    if sql.kind == "postgresql":
        _require_stable(sql, part)
        found = count()
        tables = _locked(sql, part)
    else:
        tables = _sqlite_reads(sql, part) if sql.kind == "sqlite" else _mysql_reads(sql, part)
        found = count()
    sql.connection.rollback()
    others = frozenset(tables - {part.name})
    # Any other name may be a view over its own table, and a parent has its rows too.
    plain = {table.casefold() for _, table in others} - {part.name[1].casefold()}
    reads_own = part.name in tables if sql.kind == "mysql" else bool(named and part.dataset.parents)
    is_independent = named is not None and named <= plain and bool(named or not others) and not reads_own
    return ConditionMatch(found, others, is_independent)


def _named_tables(sql: DatabaseSql, where: str) -> set[str] | None:
    """In lower case. None if it may read others too, as through a function of the user's."""
    try:
        tree = sqlglot.parse_one(where, read=sqlglot_dialect(sql.kind))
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
            raise _volatile(part, "calls a volatile function", " If a function of yours is STABLE, declare it so.")
        if node["Node Type"] == "Sample Scan":
            raise _volatile(part, "takes a sample")


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)


def _locked(sql: DatabaseSql, part: Part) -> set[Name]:
    """A transaction holds a lock on each table that it has read, through whatever view, function or parent."""
    rows = sql.run(_LOCKED, "list its own locks").all()
    for schema, table, kind in rows:
        if kind == "f":
            raise _unexplained(part, f"reads {qualified_name(schema, table)}, whose rows are on a foreign server")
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
            raise _unexplained(part, f"may read the virtual table {virtual[0]}, which may show another's rows")
        elif step.opcode.startswith("Function") and (name := step.p4.partition("(")[0]) in _SQLITE_VOLATILE:
            raise _volatile(part, f"calls {name}")
    return tables


class ParsedQuery:
    """The tables, functions and variables that a MySQL query names."""

    def __init__(self, tokens: Sequence[Token], tree: exp.Query) -> None:
        types = [token.token_type for token in tokens]
        called = [at for at, following in enumerate(types[1:]) if following == TokenType.L_PAREN]
        quoted = [at for at in called if types[at] == TokenType.IDENTIFIER or types[at - 1] == TokenType.DOT]
        aliases = {each.name.lower() for each in tree.find_all(exp.TableAlias) if each.columns}
        self.tables = {(each.db, each.name) for each in tree.find_all(exp.Table) if each.name}
        """The schema is empty where the query gives none."""
        self.own_names = {each.alias.lower() for each in tree.find_all(exp.CTE)}
        """Those that its WITH clauses define, in lower case."""
        self.calls = {tokens[at].text.lower() for at in called}
        """Each word before a bracket, in lower case."""
        self.quoted_calls = {tokens[at].text.lower() for at in quoted} - aliases
        """Those of them that are quoted or have a schema. That is how a view's definition spells a stored function."""
        self.has_variables = tree.find(exp.Parameter) is not None


def parse_mysql_query(query: str) -> ParsedQuery | None:
    """None unless it is understood whole."""
    try:
        tokens = sqlglot.tokenize(query, read="mysql")
        tree = sqlglot.parse_one(query, read="mysql")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    # The server runs what is in /*! */, where a parser sees a comment.
    is_hidden = any(text.startswith(("!", "M!")) for token in tokens for text in token.comments)
    if is_hidden or not isinstance(tree, exp.Query) or tree.find(exp.Command):
        return None
    return ParsedQuery(tokens, tree)


def _mysql_reads(sql: DatabaseSql, part: Part) -> set[Name]:
    """The tables that the condition names, and those of the views that it reads, at any depth."""
    # First, so that a mistake gets the server's own words.
    sql.run(f"SELECT 1 FROM {part.rows} LIMIT 0", f"read {part}").close()
    listing = "SELECT LOWER(ROUTINE_NAME) FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION'"
    functions = set(sql.run(listing, "list its functions").scalars())
    default = sql.run("SELECT DATABASE()", "name its schema").scalar() or ""
    seen: set[Name] = set()
    due = [(f"SELECT 1 WHERE {part.where}", default, "")]
    while due:
        query, schema, through = due.pop()
        found = _checked(part, query, through, functions)
        for own_schema, table in found.tables:
            named = f"TABLE_SCHEMA = {sql.text(own_schema or schema)} AND TABLE_NAME = {sql.text(table)}"
            rows = sql.run(_DESCRIBED.format(named=named), "describe a table").all()
            if not rows and (own_schema or table.lower() not in {"dual", *found.own_names}):
                raise _unexplained(part, f"{through}reads {table}, which this user cannot see")
            for stored_schema, stored_table, engine, kind, definition in rows:
                name = stored_schema, stored_table
                if kind == "VIEW" and name not in seen:
                    due.append((definition, stored_schema, f"reads the view {qualified_name(*name)}, which "))
                elif kind != "VIEW" and engine.lower() not in _LOCAL_ENGINES:
                    raise _unexplained(part, f"{through}reads {qualified_name(*name)}, a {engine} table")
                seen.add(name)
    return seen


def _checked(part: Part, query: str, through: str, functions: set[str]) -> ParsedQuery:
    if not query:
        raise _unexplained(part, f"{through}this user may not see into without SHOW VIEW")
    if (found := parse_mysql_query(query)) is None:
        raise _unexplained(
            part, f"{through}has SQL that we cannot parse whole", " Quote any name that is also a keyword."
        )
    if stored := sorted(found.quoted_calls | (found.calls & functions)):
        raise _unexplained(part, f"{through}calls the stored function {stored[0]}")
    if unsteady := sorted(found.calls & _VOLATILE):
        raise _volatile(part, f"{through}calls {unsteady[0].upper()}")
    if found.has_variables:
        raise _volatile(part, f"{through}uses a session's variable")
    return found
