"""Splitting a statement into words, as far as is needed to say which tables it touches."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from connectors.sources.mysql.table_map import Name

_ANSI_QUOTES, _NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20


class Token(NamedTuple):
    text: str
    keyword: str
    """In upper case. Empty for what was in quotes."""
    is_name: bool


def tokens_of(text: str, sql_mode: int = 0) -> Iterator[Token]:
    """Without comments, and with nothing of what strings say."""

    def string(quote: str) -> str:
        escape = "" if sql_mode & _NO_BACKSLASH_ESCAPES else r"\\"
        return rf"{quote}(?:[^{quote}{escape}]++{escape and r'|' + escape + '.'})*+{quote}?"

    names = r"`(?:[^`]++|``)*+`?" + (r'|"(?:[^"]++|"")*+"?' if sql_mode & _ANSI_QUOTES else "")
    # What is in /*! ... */ is not a comment.
    skipped = r"\s+|/\*M?!\d*|\*/|/\*.*?(?:\*/|\Z)|(?:#|--(?=\s|\Z))[^\n]*"
    pattern = rf"""{skipped}|({names})|({string("'")}|{string('"')})|([0-9A-Za-z$_\x80-\U0010ffff]+)|(.)"""
    for match in re.finditer(pattern, text, re.DOTALL | re.ASCII):
        name, literal, word, sign = match.groups()
        if name:
            yield Token(name[1:-1].replace(name[0] * 2, name[0]), "", is_name=True)
        elif literal:
            yield Token("", "", is_name=False)
        elif word or sign:
            yield Token(word or sign, (word or sign).upper(), is_name=bool(word))


class Words:
    """Tokens that are taken from the front."""

    def __init__(self, tokens: Sequence[Token], schema: str) -> None:
        self._tokens = tokens
        self._schema = schema
        self._at = 0

    @property
    def rest(self) -> Sequence[Token]:
        return self._tokens[self._at :]

    @property
    def next(self) -> str:
        return self._tokens[self._at].keyword if self._at < len(self._tokens) else ""

    def copy(self) -> "Words":
        return Words(self.rest, self._schema)

    def take(self, *phrases: str) -> bool:
        """The first of these phrases that comes next, if any does."""
        for words in map(str.split, phrases):
            if [each.keyword for each in self._tokens[self._at : self._at + len(words)]] == words:
                self._at += len(words)
                return True
        return False

    def skip(self, *phrases: str) -> None:
        while self.take(*phrases):
            pass

    def skip_past(self, keyword: str) -> bool:
        while self._at < len(self._tokens):
            if self.take(keyword):
                return True
            self._at += 1
        return False

    def name(self) -> str:
        self._at += 1
        return self._tokens[self._at - 1].text if self._at <= len(self._tokens) else ""

    def table(self) -> Name:
        first = self.name()
        return (first, self.name()) if self.take(".") else (self._schema, first)

    def names(self) -> list[str]:
        """A list in brackets."""
        names = []
        while self.take("(", ","):
            names.append(self.name())
        self.take(")")
        return names

    def clauses(self) -> Iterator["Words"]:
        """The rest, split at each comma that is outside brackets."""
        depth, start = 0, self._at
        for at in range(self._at, len(self._tokens)):
            keyword = self._tokens[at].keyword
            depth += (keyword == "(") - (keyword == ")")
            if keyword == "," and depth == 0:
                yield Words(self._tokens[start:at], self._schema)
                start = at + 1
        yield Words(self._tokens[start:], self._schema)
