"""The tables that a condition reads in MySQL or MariaDB, whose plans give only aliases. So it is parsed."""

from dataclasses import dataclass
from itertools import pairwise

import sqlglot
from sqlglot import TokenType, exp

from connectors.sql.database import DatabaseSql, Name
from connectors.sql.quoting import qualified_name
from tasks.pipes.databases import Part
from tasks.pipes.transfers.conditions import unexplained, volatile

_VOLATILE = {
    *("rand", "random_bytes", "uuid", "uuid_short", "uuid_v4", "uuid_v7", "sys_guid", "sysdate", "sleep", "rownum"),
    *("nextval", "lastval", "setval", "last_insert_id", "row_count", "found_rows", "get_lock", "release_lock"),
}
_LOCAL_ENGINES = {"innodb", "myisam", "mrg_myisam", "aria", "memory", "csv", "archive", "sequence", "rocksdb"}
"""Any other, such as FEDERATED, may show the rows of a table that is being purged."""


@dataclass(frozen=True)
class Mentions:
    tables: set[Name]
    """The schema is empty where the query gives none."""
    own_names: set[str]
    """Those that its WITH clauses define, in lower case."""
    calls: set[str]
    """Each word before a bracket, in lower case."""
    quoted_calls: set[str]
    """Those of them that are quoted or have a schema. That is how a view's definition spells a stored function."""
    has_variables: bool


def mentions(query: str) -> Mentions | None:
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
    called = [at for at, (_, after) in enumerate(pairwise(tokens)) if after.token_type == TokenType.L_PAREN]
    quoted = [
        at
        for at in called
        if tokens[at].token_type == TokenType.IDENTIFIER or tokens[at - 1].token_type == TokenType.DOT
    ]
    own_names = {each.alias.lower() for each in tree.find_all(exp.CTE)}
    aliases = {each.name.lower() for each in tree.find_all(exp.TableAlias) if each.columns}
    return Mentions(
        {(each.db, each.name) for each in tree.find_all(exp.Table) if each.name},
        own_names,
        {tokens[at].text.lower() for at in called},
        {tokens[at].text.lower() for at in quoted} - aliases,
        tree.find(exp.Parameter) is not None,
    )


def mysql_reads(sql: DatabaseSql, part: Part) -> set[Name]:
    """With those of the views that it reads, at any depth."""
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
            rows = _described(sql, own_schema or schema, table)
            if not rows and (own_schema or table.lower() not in {"dual", *found.own_names}):
                raise unexplained(part, f"{through}reads {table}, which this user cannot see")
            for name, engine, definition in (each for each in rows if each[0] not in seen):
                seen.add(name)
                if definition is not None:
                    due.append((definition, name[0], f"reads the view {qualified_name(*name)}, which "))
                elif engine.lower() not in _LOCAL_ENGINES:
                    raise unexplained(part, f"{through}reads {qualified_name(*name)}, a {engine} table")
    return seen


def _checked(part: Part, query: str, through: str, functions: set[str]) -> Mentions:
    if not query:
        raise unexplained(part, f"{through}this user may not see into without SHOW VIEW")
    if (found := mentions(query)) is None:
        raise unexplained(
            part, f"{through}has SQL that we cannot parse whole", " Quote any name that is also a keyword."
        )
    if stored := sorted(found.quoted_calls | (found.calls & functions)):
        raise unexplained(part, f"{through}calls the stored function {stored[0]}")
    if unsteady := sorted(found.calls & _VOLATILE):
        raise volatile(part, f"{through}calls {unsteady[0].upper()}")
    if found.has_variables:
        raise volatile(part, f"{through}uses a session's variable")
    return found


def _described(sql: DatabaseSql, schema: str, table: str) -> list[tuple[Name, str, str | None]]:
    """As the server spells its name, with its engine, and its definition if it is a view."""
    named = f"WHERE TABLE_SCHEMA = {sql.text(schema)} AND TABLE_NAME = {sql.text(table)}"
    query = f"""SELECT TABLE_SCHEMA, TABLE_NAME, ENGINE, TABLE_TYPE,
        (SELECT VIEW_DEFINITION FROM information_schema.VIEWS {named} LIMIT 1) FROM information_schema.TABLES {named}"""
    return [
        ((own_schema, name), engine or "", (definition or "") if kind == "VIEW" else None)
        for own_schema, name, engine, kind, definition in sql.run(query, "describe a table")
    ]
