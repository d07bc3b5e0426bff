"""Names in Snowflake. It reads an unquoted name as upper case, so plain ones are stored that way."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from connectors.errors import TransientError
from connectors.sql import quoting

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_NO_COLUMNS = {"CURRENT_DATE", "CURRENT_ROLE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER"}
"""Snowflake keeps these for its functions."""

literal = partial(quoting.literal, backslash_escapes=True)


def given_name(text: str) -> str:
    """The name that a person means, by Snowflake's own rule: in double quotes it keeps its case."""
    if re.fullmatch(r'"([^"]|"")+"', text):
        return text[1:-1].replace('""', '"')
    return text.upper() if _PLAIN.fullmatch(text) else text


def shown_columns(columns: Sequence[str]) -> dict[str, str]:
    """Each column's name in a view. Of those that differ only in case, just one can be queried without quotes."""
    alike = Counter(name.upper() for name in columns)

    def shown(name: str) -> str:
        upper = name.upper()
        has_claim = alike[upper] == 1 or (name == name.lower() and upper not in columns)
        return upper if _PLAIN.fullmatch(name) and has_claim and upper not in _NO_COLUMNS else name

    return {name: shown(name) for name in columns}


def found_columns(table: str, columns: Sequence[str], described: Sequence[str]) -> dict[str, str]:
    """Each column's name in Snowflake's table, which may not have kept the lake's letter case."""
    exact, folded = set(described), {name.upper(): name for name in described}
    alike = Counter(name.upper() for name in columns)
    found = {}
    for name in columns:
        match = name if name in exact else folded.get(name.upper()) if alike[name.upper()] == 1 else None
        if match is None:
            raise TransientError(
                f"Snowflake's table {table} has no column {quoting.quoted(name)}.",
                "If it differs from another only in case, rename one, or leave it out with exclude_columns.",
            )
        found[name] = match
    return found
