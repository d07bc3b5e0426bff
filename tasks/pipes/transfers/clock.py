"""Reading the source's clock once for all of a move's or purge's conditions.

Otherwise `at < now() - interval '1 day'` would hold for more rows at each statement: for more than were shown, or for
an order but not for its items, which were counted a moment earlier.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import sqlglot
from sqlglot import TokenType

from connectors.sql.database import DatabaseSql
from tasks.pipes.databases import Part

_KEYWORDS = {
    "postgresql": {"current_timestamp", "localtimestamp", "current_date"},
    "mysql": {"current_timestamp", "localtimestamp", "localtime", "current_date", "utc_timestamp", "utc_date"},
    "sqlite": {"current_timestamp", "current_date"},
}
_FUNCTIONS = {
    "postgresql": {"now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"},
    "mysql": {"now", "sysdate", "curdate", "unix_timestamp"},
    # SQLite's clock is an argument, as in datetime('now', '-1 day').
    "sqlite": {"date", "datetime", "julianday", "unixepoch", "strftime"},
}
_CONSTANT = {TokenType.STRING, TokenType.NUMBER, TokenType.COMMA, TokenType.DASH, TokenType.DPIPE}
_AS_LITERAL = {
    "postgresql": "pg_catalog.format('CAST(%L AS %s)', {0}, pg_catalog.pg_typeof({0}))",
    "mysql": """CASE WHEN CONCAT({0}) LIKE '%:%' THEN CONCAT('TIMESTAMP ', QUOTE({0}))
        WHEN CONCAT({0}) LIKE '_%-%' THEN CONCAT('DATE ', QUOTE({0})) ELSE COALESCE(CONCAT({0}), 'NULL') END""",
    "sqlite": "'(' || quote({0}) || ')'",
}


def sqlglot_dialect(kind: str) -> str:
    return "postgres" if kind == "postgresql" else kind


def at_one_time(sql: DatabaseSql, parts: Sequence[Part]) -> list[Part]:
    """With the database's own answer in the place of each call for the time."""
    spans = {part.where: list(clock_calls(part.where, sql.kind)) for part in parts}
    if not (calls := sorted({where[span] for where, own in spans.items() for span in own})):
        return list(parts)
    query = f"SELECT {', '.join(map(_AS_LITERAL[sql.kind].format, calls))}"
    literals = dict(zip(calls, sql.run(query, "read its clock").one(), strict=True))

    def fixed(where: str) -> str:
        for span in reversed(spans[where]):
            where = f"{where[: span.start]} {literals[where[span]]} {where[span.stop :]}"
        return where

    return [replace(part, where=fixed(part.where)) for part in parts]


def clock_calls(where: str, kind: str) -> Iterator[slice]:
    """Those with constant arguments. Any that is missed is left to the database, and to the other checks."""
    try:
        tokens = sqlglot.tokenize(where, read=sqlglot_dialect(kind))
    except sqlglot.errors.SqlglotError:
        return
    types = [*(each.token_type for each in tokens), None]
    for at, token in enumerate(tokens):
        word = where[token.start : token.end + 1].lower()
        if word not in _KEYWORDS[kind] | _FUNCTIONS[kind] or types[at - 1] in (TokenType.DOT, TokenType.ALIAS):
            continue
        if types[at + 1] == TokenType.L_PAREN:
            end = next(each for each in range(at + 2, len(types)) if types[each] not in _CONSTANT)
            if types[end] == TokenType.R_PAREN:
                yield slice(token.start, tokens[end].end + 1)
        elif word in _KEYWORDS[kind]:
            yield slice(token.start, token.end + 1)
