"""Names and text as SQL. Every statement that we build quotes through here, so that users' text stays text."""

import re
from collections.abc import Sequence
from functools import lru_cache


def quoted(*names: str, marks: Sequence[str] = '""') -> str:
    """An identifier, such as "shop"."orders". `marks` opens and closes each part: `` in MySQL, [] in SQL Server."""
    opening, closing = marks
    return ".".join(opening + name.replace(closing, closing * 2) + closing for name in names)


def literal(text: str, *, backslash_escapes: bool = False) -> str:
    """A string literal. A backslash is an escape in Snowflake, and in PostgreSQL's E'...'."""
    return quoted(text.replace("\\", "\\\\") if backslash_escapes else text, marks="''")


@lru_cache(1 << 16)
def qualified_name(namespace: str, table: str) -> str:
    """`schema.table`, with a part in double quotes unless it is plain lower case. A topic's name is as it is."""
    if not namespace:
        return table
    return ".".join(part if re.fullmatch(r"[a-z0-9_]+", part) else quoted(part) for part in (namespace, table))
