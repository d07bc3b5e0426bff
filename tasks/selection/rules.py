"""Patterns such as `public.%`, and the rule that decides whether a dataset is selected."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

_PART = r'\s*(?:"((?:[^"]|"")+)"\s*|([^."]+))'
_PATTERN = re.compile(rf"{_PART}\.{_PART}")


@dataclass(frozen=True)
class _Part:
    text: str
    exact_case: bool

    def matches(self, name: str, *, wildcards: bool) -> bool:
        text, name = (self.text, name) if self.exact_case else (self.text.casefold(), name.casefold())
        if not wildcards or "%" not in text:
            return text == name
        # Taking each piece at its first chance is enough, and needs no backtracking.
        first, *middle, last = text.split("%")
        at = len(first)
        for piece in middle:
            if (found := name.find(piece, at)) < 0:
                return False
            at = found + len(piece)
        return name.startswith(first) and name.endswith(last) and at <= len(name) - len(last)


@dataclass(frozen=True)
class Pattern:
    namespace: _Part
    table: _Part

    def matches(self, namespace: str, table: str) -> bool:
        return self.namespace.matches(namespace, wildcards=True) and self.table.matches(table, wildcards=True)

    def pick(self, names: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """The names that this one spells, with no wildcards. One in the very same case wins."""
        found = [
            (namespace, table)
            for namespace, table in names
            if self.namespace.matches(namespace, wildcards=False) and self.table.matches(table, wildcards=False)
        ]
        exact = (self.namespace.text, self.table.text)
        return [exact] if exact in found else found


@cache
def parse_pattern(text: str) -> Pattern:
    match = _PATTERN.fullmatch(text)
    if not match or not all((part or "x").strip() for part in match.group(2, 4)):
        bare = text.strip()
        example = "%.%" if bare in ("", "%", "*") else f"public.{bare}" if "." not in bare else 'public."a.b"'
        raise ValueError(f"expected schema.table, such as {example}")
    quoted_namespace, namespace, quoted_table, table = match.groups()
    return Pattern(_part(quoted_namespace, namespace), _part(quoted_table, table))


def _part(quoted: str | None, bare: str) -> _Part:
    return _Part(quoted.replace('""', '"'), exact_case=True) if quoted else _Part(bare.strip(), exact_case=False)


def first_match(patterns: Sequence[str], namespace: str, table: str) -> str | None:
    return next((text for text in patterns if parse_pattern(text).matches(namespace, table)), None)
