"""Patterns such as `public.%`, and the rule that decides whether a dataset is selected."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

_PART = r'\s*(?:"((?:[^"]|"")+)"\s*|([^."]+))'
_PATTERN = re.compile(rf"{_PART}\.{_PART}")
_AS_GLOB = str.maketrans({"%": "*", "*": "[*]", "?": "[?]", "[": "[[]"})


@dataclass(frozen=True)
class _Part:
    text: str
    exact_case: bool

    def matches(self, name: str, *, wildcards: bool) -> bool:
        text, name = (self.text, name) if self.exact_case else (self.text.casefold(), name.casefold())
        if not wildcards or "%" not in text:
            return text == name
        # Unlike a plain regular expression, fnmatch's needs no backtracking, however many wildcards there are.
        return fnmatchcase(name, text.translate(_AS_GLOB))


@dataclass(frozen=True)
class Pattern:
    """A parsed rule or name, such as `public.tmp_%` or a topic's `orders%`."""

    whole: _Part
    """For a name with no namespace, such as a topic's."""
    parts: tuple[_Part, _Part] | None
    """None unless it is written as schema.table."""

    def matches(self, namespace: str, table: str, *, wildcards: bool = True) -> bool:
        if not namespace:
            return self.whole.matches(table, wildcards=wildcards)
        pairs = zip(self.parts or (), (namespace, table), strict=False)
        return self.parts is not None and all(part.matches(name, wildcards=wildcards) for part, name in pairs)

    def pick(self, names: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """The names that this one spells, with no wildcards. One in the very same case wins."""
        found = [name for name in names if self.matches(*name, wildcards=False)]
        exact = [("", self.whole.text), tuple(part.text for part in self.parts or ())]
        return [name for name in found if name in exact] or found

    def has_unquoted(self, character: str) -> bool:
        return any(character in part.text and not part.exact_case for part in self.parts or [self.whole])


@cache
def parse_pattern(text: str) -> Pattern:
    bare = text.strip()
    whole = _Part(bare.strip('"'), exact_case=bare.startswith('"'))
    match = _PATTERN.fullmatch(text)
    if not match or not all((part or "x").strip() for part in match.group(2, 4)):
        return Pattern(whole, None)
    quoted_namespace, namespace, quoted_table, table = match.groups()
    return Pattern(whole, (_part(quoted_namespace, namespace), _part(quoted_table, table)))


def misspelling(text: str, *, has_schemas: bool) -> str | None:
    """Why a rule or a name could match nothing in such a source."""
    bare = text.strip()
    if not has_schemas:
        return None if re.fullmatch(r'("?)[\w.%-]+\1', bare, re.ASCII) else "expected a topic's name, such as orders%"
    example = "%.%" if bare in ("", "%", "*") else f"public.{bare}" if "." not in bare else 'public."a.b"'
    return None if parse_pattern(text).parts else f"expected schema.table, such as {example}"


def _part(quoted: str | None, bare: str) -> _Part:
    return _Part(quoted.replace('""', '"'), exact_case=True) if quoted else _Part(bare.strip(), exact_case=False)


def first_match(patterns: Sequence[str], namespace: str, table: str) -> str | None:
    return next((text for text in patterns if parse_pattern(text).matches(namespace, table)), None)
