"""What the SQL of a view or a virtual table names."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

_SQLITE_MODULES = frozenset({"fts3", "fts4", "fts4aux", "fts5", "fts5vocab", "rtree", "rtree_i32", "geopoly"})
"""Their virtual tables show their own rows, or those of a table that their arguments name."""
_SQLITE_TABLE_FUNCTIONS = frozenset({"json_each", "json_tree", "jsonb_each", "jsonb_tree", "generate_series"})


@dataclass(frozen=True)
class SqlReferences:
    """The tables and other names in a view's SQL, case-folded."""

    tables: frozenset[tuple[str, str]]
    """What it selects from, each with its namespace if that is written."""
    names: frozenset[str]
    """Every name and text in it, any of which may be a column or a table."""
    has_star: bool
    """Whether it may read columns that it does not name."""


@lru_cache(1 << 12)
def references_of(sql: str, dialect: str) -> SqlReferences | None:
    """None unless it is understood whole, and reads nothing but what it names."""
    if not sql or not dialect:
        return None
    try:
        tokens = sqlglot.tokenize(sql, dialect)
        names = frozenset(each.text.casefold() for each in tokens)
        if [each.text.casefold() for each in tokens[:2]] == ["create", "virtual"]:
            modules = (after.text.casefold() for token, after in pairwise(tokens) if token.text.casefold() == "using")
            return SqlReferences(frozenset(), names, has_star=True) if next(modules, "") in _SQLITE_MODULES else None
        if dialect == "mysql" and _may_call_a_stored_function(tokens):
            return None
        # The parser would log a statement that it takes for a command, and the definition may quote values.
        statement = sqlglot.parse_one(sql[_query_start(tokens) :], dialect)
    except (SqlglotError, RecursionError):
        return None
    return _of_query(statement, names) if isinstance(statement, exp.Query | exp.Values) else None


def _query_start(tokens: list[Token]) -> int:
    """SQLite keeps the whole CREATE VIEW, whose first AS comes just before the query."""
    if not tokens or tokens[0].token_type != TokenType.CREATE:
        return 0
    return next((after.start for token, after in pairwise(tokens) if token.token_type == TokenType.ALIAS), 0)


def _may_call_a_stored_function(tokens: list[Token]) -> bool:
    """The server quotes a stored function's name and not its own functions', unless it was told to quote nothing."""
    kinds = [each.token_type for each in tokens]
    aliases = [after for kind, after in pairwise(kinds) if kind == TokenType.ALIAS]
    has_bare_name = any(
        pair in ((TokenType.DOT, TokenType.VAR), (TokenType.VAR, TokenType.DOT)) for pair in pairwise(kinds)
    )
    is_quoted = TokenType.IDENTIFIER in aliases and not has_bare_name
    return not is_quoted or (TokenType.IDENTIFIER, TokenType.L_PAREN) in pairwise(kinds)


def _of_query(query: exp.Query | exp.Values, names: frozenset[str]) -> SqlReferences | None:
    own = {each.alias.casefold() for each in query.find_all(exp.CTE)} | {"dual"}
    tables = set()
    for table in query.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier):
            if table.db or table.name.casefold() not in own:
                tables.add((table.db.casefold(), table.name.casefold()))
        elif not _is_made_from_its_arguments(table.this):
            return None
    stars = (each for each in query.find_all(exp.Star) if not isinstance(each.parent, exp.Count))
    is_natural = any(each.method == "NATURAL" for each in query.find_all(exp.Join))
    reads_a_list = any(each.args.get("field") for each in query.find_all(exp.In))
    # In SQLite a key may be read under another name.
    reads_rowid = bool(names & {"rowid", "_rowid_", "oid"})
    return SqlReferences(frozenset(tables), names, any(stars) or is_natural or reads_a_list or reads_rowid)


def _is_made_from_its_arguments(function: object) -> bool:
    if isinstance(function, exp.Anonymous):
        return function.name.casefold() in _SQLITE_TABLE_FUNCTIONS
    return isinstance(function, exp.JSONTable | exp.GenerateSeries)
