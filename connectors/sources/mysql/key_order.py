"""The order of a table's key, and conditions on ranges of it that its index can serve. Nothing here does any I/O.

Only the server compares values. We hold them as SQL literals, which it gave us.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from connectors.errors import LakehouseError
from connectors.sources.mysql.connection import quoted
from connectors.sources.mysql.kinds import kind_of
from connectors.sources.mysql.tables import MysqlColumn

Edge = Sequence[str]
"""A place in the key's order: a literal for each of its parts."""

NUMBER = r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?"
PLAIN_TEXT = r"[-0-9a-fA-F:. ]*"
"""All that dates, times, UUIDs and IP addresses are spelt with."""
PLAIN_FORMS = ("date", "datetime", "timestamp", "time", "uuid", "inet4", "inet6")
_MOST_NUMBERS = 1 << 16


class KeyPart(NamedTuple):
    """One column of an index."""

    column: MysqlColumn
    is_descending: bool = False
    is_prefix: bool = False
    """Whether the index has only the start of each value, so that it can find a range but cannot sort."""

    @property
    def form(self) -> str:
        return form_of(self.column)

    @property
    def numbers(self) -> range | None:
        """Of an ENUM or SET, which sorts by these."""
        count = len(labels_of(self.column))
        return {"enum": range(count + 1), "set": range(1 << min(count, 32))}.get(self.form)

    @property
    def has_ranges(self) -> bool:
        is_odd = self.form in ("unknown", "json") or self.column.column_type.startswith("year(2)")
        return not is_odd and len(self.numbers or ()) <= _MOST_NUMBERS

    def selected(self) -> str:
        """The expression whose text `literal` takes."""
        name = quoted(self.column.name)
        if self.form in ("char", "text", "binary", "bytes"):
            return f"HEX({name})"
        if self.form in ("enum", "set", "bit", "year"):
            name = f"CAST({name} AS UNSIGNED)"
        # A FLOAT prints only six digits.
        return f"CONVERT({name}{' * 1e0' * (self.form in ('float', 'double'))}, CHAR)"

    def literal(self, text: str) -> str:
        if not re.fullmatch(f"{PLAIN_TEXT}|{NUMBER}", text):
            raise LakehouseError(f"The server gave a key of {self.column.name} in a form that we don't know.")
        if self.form in ("char", "text"):
            return f"_{self.column.charset} x'{text}' COLLATE {quoted(self.column.collation or '')}"
        if self.form in ("binary", "bytes"):
            return f"x'{text}'"
        if self.form in ("float", "double"):
            return text if "e" in text else f"{text}e0"
        return f"'{text}'" if self.form in PLAIN_FORMS else text

    def beyond(self, literal: str, *, after: bool, inclusive: bool) -> str:
        name, is_greater = quoted(self.column.name), after != self.is_descending
        if (numbers := self.numbers) is None:
            return f"{name} {'>' if is_greater else '<'}{'=' * inclusive} {literal}"
        # An index serves only equality on these.
        chosen = numbers[int(literal) + (not inclusive) :] if is_greater else numbers[: int(literal) + inclusive]
        return f"{name} IN ({', '.join(map(str, chosen))})" if chosen else "FALSE"


class KeyOrder(NamedTuple):
    """The leading parts of a key's index by which it can be cut into ranges. There may be none."""

    index_name: str
    parts: tuple[KeyPart, ...]
    is_one_integer: bool = False
    """Whether the whole key is one ascending integer, so that a range has no more rows than numbers."""
    partitions: Sequence[str] | None = None
    """The only ones that are read, if not all are."""

    @classmethod
    def of(cls, index: str, parts: Sequence[KeyPart]) -> "KeyOrder":
        usable: list[KeyPart] = []
        for part in parts:
            if not part.has_ranges or (usable and (part.is_prefix or usable[0].is_prefix)):
                break
            usable.append(part)
        return cls(index, tuple(usable), [(each.form, each.is_descending) for each in parts] == [("int", False)])

    @property
    def can_sort(self) -> bool:
        return not any(part.is_prefix for part in self.parts)

    @property
    def hint(self) -> str:
        return self.selection + (f" FORCE INDEX ({quoted(self.index_name)})" if self.parts else "")

    @property
    def selection(self) -> str:
        return f" PARTITION ({', '.join(map(quoted, self.partitions))})" if self.partitions else ""

    def order_by(self, *, reverse: bool = False) -> str:
        terms = (quoted(part.column.name) + " DESC" * (part.is_descending != reverse) for part in self.parts)
        return f" ORDER BY {', '.join(terms)}" if self.can_sort else ""

    def after(self, edge: Edge | None, *, inclusive: bool) -> str:
        return self._beyond(edge, after=True, inclusive=inclusive)

    def before(self, edge: Edge | None, *, inclusive: bool) -> str:
        return self._beyond(edge, after=False, inclusive=inclusive)

    def _beyond(self, edge: Edge | None, *, after: bool, inclusive: bool) -> str:
        """Spelt out, since neither server uses an index for (a, b) > (1, 2)."""
        if edge is None:
            return "TRUE"
        equal: list[str] = []
        cases = []
        for at, (part, literal) in enumerate(zip(self.parts, edge, strict=True), 1):
            last = part.beyond(literal, after=after, inclusive=inclusive and at == len(edge))
            cases.append(" AND ".join([*equal, last]))
            equal.append(f"{quoted(part.column.name)} = {literal}")
        return f"({' OR '.join(cases)})"


def form_of(column: MysqlColumn) -> str:
    return kind_of(column.data_type, column.column_type, column.charset).form


def labels_of(column: MysqlColumn) -> list[str]:
    """Of an ENUM or SET, as the catalog spells them."""
    return re.findall(r"'((?:[^']|'')*)'", column.column_type)
