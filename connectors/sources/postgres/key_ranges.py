"""Ranges of a table's key, as conditions that its index can serve. Nothing here does any I/O.

Only the server compares values. We hold each as its text in hexadecimal, which no encoding can spoil.
"""

import itertools
from collections.abc import Sequence

from pydantic import BaseModel

from connectors.sql.quoting import quoted

Edge = tuple[str, ...]
"""A place in the key's order: a value for each of its parts."""


class IndexedColumn(BaseModel, frozen=True):
    """How the key's index compares one of its columns."""

    type: str
    """The type under any domain, with no length: a cast to either could fail, or cut a value short."""
    collation: str | None
    operators: tuple[str, str, str, str, str]
    """For <, <=, =, >= and >. They are named in full, since an extension's are not on our search path."""

    def compared(self, column: str, sign: str, value: str) -> str:
        operator = self.operators[("<", "<=", "=", ">=", ">").index(sign)]
        escaped = "".join(f"\\x{byte:02x}" for byte in bytes.fromhex(value))
        collation = f" COLLATE {self.collation}" if self.collation else ""
        return f"{quoted(column)}::{self.type} {operator} E'{escaped}'::{self.type}{collation}"


class KeysLeft(BaseModel, frozen=True):
    """A resume token: the keys after `low`, up to `last`."""

    parts: tuple[IndexedColumn, ...]
    spelling: str
    """Changes if a key's text does, as when a label is renamed."""
    low: Edge | None = None
    last: Edge
    """The last key when the read began, so that a table that grows still ends."""
    rows_before: int = 0

    def conditions(self, key: Sequence[str], high: Edge) -> list[str]:
        """Each key after `low` and up to `high` meets exactly one of them.

        For (a, b) <= (1, 2), the server would go through all that its index has under a = 1. It stops in time at
        a = 1 AND b <= 2, and sees at once that a condition such as a = 1 AND a > 1 has no rows.
        """
        after = self._beyond(key, self.low, ">", ">") if self.low else ["true"]
        return [" AND ".join(each) for each in itertools.product(after, self._beyond(key, high, "<", "<="))]

    def _beyond(self, key: Sequence[str], edge: Edge, sign: str, last_sign: str) -> list[str]:
        cases, equal = list[str](), list[str]()
        for at, (column, part, value) in enumerate(zip(key, self.parts, edge, strict=False), 1):
            cases.append(" AND ".join([*equal, part.compared(column, last_sign if at == len(edge) else sign, value)]))
            equal.append(part.compared(column, "=", value))
        return cases


def edge_query(rows: Sequence[str], key: Sequence[str], count: int, *, reverse: bool = False) -> str:
    """For the key that is number `count` in its order. Each of `rows` is what follows FROM."""
    columns = ", ".join(map(quoted, key))
    order = ", ".join(quoted(name) + " DESC" * reverse for name in key)
    some = " UNION ALL ".join(f"(SELECT {columns} FROM {each} ORDER BY {order} LIMIT {count})" for each in rows)
    texts = ", ".join(f"encode(convert_to({quoted(name)}::text, 'SQL_ASCII'), 'hex')" for name in key)
    return f"SELECT {texts} FROM (SELECT * FROM ({some}) keys ORDER BY {order} OFFSET {count - 1} LIMIT 1) edge"
