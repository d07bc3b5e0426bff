"""Splitting a statement into words, as far as is needed to say which tables it touches."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from connectors.sources.mysql.table_map import Name

ANSI_QUOTES, NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20
_ESCAPES = {r"\0": "\0", r"\b": "\b", r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\Z": "\x1a", r"\%": r"\%", r"\_": r"\_"}


class NotUnderstoodError(Exception):
    """The statement is not in a form that we know."""


class Token(NamedTuple):
    """A word, quoted name, literal or sign of a statement."""

    text: str
    keyword: str
    """In upper case. Empty for what was in quotes."""
    is_name: bool
    string: str | None = None
    """What a string says."""


def tokens_of(text: str, sql_mode: int = 0, *, is_mariadb: bool = True) -> Iterator[Token]:
    """Without comments.

    What is in /*! ... */ is no comment. A server that passed over one, for its version, logs it as a plain comment.
    """

    def string(quote: str) -> str:
        escape = "" if sql_mode & NO_BACKSLASH_ESCAPES else r"\\"
        return rf"{quote}(?:[^{quote}{escape}]++{escape and r'|' + escape + '.'}|{quote}{quote})*+{quote}"

    names = r"`(?:[^`]++|``)*+`" + (r'|"(?:[^"]++|"")*+"' if sql_mode & ANSI_QUOTES else "")
    opening = rf"/\*{'M?' if is_mariadb else ''}!(?:\d{{5,6}})?"
    skipped = r"\s+|/\*.*?\*/|(?:#|--(?=[\0- ]|\Z))[^\n]*"
    words = r"[0-9A-Za-z$_\x80-\U0010ffff]+"
    pattern = re.compile(
        rf"""({opening})|{skipped}|({names})|({string("'")}|{string('"')})|({words})|(.)""", re.DOTALL | re.ASCII
    )
    at, is_in_comment = 0, False
    while match := pattern.match(text, at):
        if is_in_comment and text.startswith("*/", at):
            at, is_in_comment = at + 2, False
            continue
        opened, name, literal, word, sign = match.groups()
        at, is_in_comment = match.end(), is_in_comment or bool(opened)
        if name:
            yield Token(name[1:-1].replace(name[0] * 2, name[0]), "", is_name=True)
        elif literal:
            yield Token("", "", is_name=False, string=_unescaped(literal, sql_mode))
        elif sign in ("'", '"', "`"):
            raise NotUnderstoodError
        elif word or sign:
            # Python would make keywords of some names that are not ASCII.
            spelt = word or sign
            yield Token(spelt, spelt.upper() if spelt.isascii() else "", is_name=bool(word))


def _unescaped(literal: str, sql_mode: int) -> str:
    quote = literal[0]
    pattern = quote * 2 if sql_mode & NO_BACKSLASH_ESCAPES else rf"(?s){quote * 2}|\\."
    return re.sub(pattern, lambda found: _ESCAPES.get(found[0], found[0][1]), literal[1:-1])


class Words:
    """A cursor over a statement's tokens."""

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

    def require(self, *phrases: str) -> None:
        if not self.take(*phrases):
            raise NotUnderstoodError

    def require_end(self) -> None:
        if self.rest:
            raise NotUnderstoodError

    def name(self) -> str:
        if self._at >= len(self._tokens) or not self._tokens[self._at].is_name:
            raise NotUnderstoodError
        self._at += 1
        return self._tokens[self._at - 1].text

    def string(self) -> str:
        if self._at >= len(self._tokens) or (text := self._tokens[self._at].string) is None:
            raise NotUnderstoodError
        self._at += 1
        return text

    def table(self) -> Name:
        first = self._schema if self.next == "." else self.name()
        return (first, self.name()) if self.take(".") else (self._schema, first)

    def has(self, phrase: str) -> bool:
        """Whether it comes anywhere in the rest."""
        return f" {phrase} " in f" {' '.join(each.keyword or '?' for each in self.rest)} "

    def outline(self) -> str:
        """The rest, for matching whole: keywords, with ` for a quoted name, ' for a string and () for any brackets."""
        depth, parts = 0, []
        for token in self.rest:
            if depth == 0:
                parts.append("()" if token.keyword == "(" else token.keyword or ("`" if token.is_name else "'"))
            depth += (token.keyword == "(") - (token.keyword == ")")
        return "".join(f"{part} " for part in parts)

    def bracketed(self) -> "Words":
        """What is in the brackets that come next."""
        self.require("(")
        depth, start = 1, self._at
        while depth:
            if self._at >= len(self._tokens):
                raise NotUnderstoodError
            depth += (self.next == "(") - (self.next == ")")
            self._at += 1
        return Words(self._tokens[start : self._at - 1], self._schema)

    def names(self) -> list[str]:
        """A list in brackets."""
        return [each.name() for each in self.bracketed().clauses()]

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
