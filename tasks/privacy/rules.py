"""A privacy rule as it is written, and as it is stored beside the column that it protects."""

from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, model_validator

from connectors.settings import Name, Settings
from connectors.types.schema import Column, Schema, element_of
from tasks.privacy.keys import DEFAULT_KEY, Keyring

FULL_TOKEN, SHORTEST_KEY_TOKEN = 26, 16
"""A character has five bits. With 80, two of a billion keys share a token less than once in a million tables."""
_OPTIONS = {
    "mask": {"character", "keep_first", "keep_last"},
    "regex": {"pattern", "replacement"},
    "constant": {"value"},
    "nullify": set(),
    "tokenize": {"key", "length"},
    "encrypt": {"key", "deterministic"},
    "keep": set(),
}


class Rule(Settings):
    """A privacy rule as the project file has it: a method, with its options."""

    short = "method"

    method: Literal["mask", "regex", "constant", "nullify", "tokenize", "encrypt", "keep"] = Field(
        description="How the values are protected. keep leaves a column as it is, to exempt it from a pattern."
    )
    character: str = Field(default="*", min_length=1, max_length=1, description="For mask: what hides a character.")
    keep_first: int = Field(default=0, ge=0, le=10_000, description="For mask: how many characters show at the start.")
    keep_last: int = Field(default=0, ge=0, le=10_000, description="For mask: how many characters show at the end.")
    pattern: str | None = Field(default=None, description="For regex, in RE2's syntax. Every match is replaced.")
    replacement: str = Field(default="*", description=r"For regex: what replaces a match. \1 is the first group.")
    value: str | None = Field(default=None, description="For constant: what replaces every value but NULL.")
    key: Name = Field(default=DEFAULT_KEY, description="For tokenize and encrypt: a name under keys.")
    length: int = Field(default=FULL_TOKEN, ge=4, le=64, description="For tokenize: how many characters a token has.")
    deterministic: bool = Field(default=False, description="For encrypt: equal values then look equal.")

    @model_validator(mode="after")
    def _fits_its_method(self) -> Self:
        options = _OPTIONS[self.method]
        if stray := sorted(self.model_fields_set - options - {"method", "fingerprint", "spelling"}):
            raise ValueError(f"expected no {stray[0]}: {self.method} takes {', '.join(sorted(options)) or 'nothing'}")
        for name in options & {"pattern", "value"}:
            if getattr(self, name) is None:
                raise ValueError(f"expected {name}, which {self.method} needs")
        if self.pattern is not None:
            check_regex(self.pattern, self.replacement)
        return self

    @property
    def is_keyed(self) -> bool:
        return "key" in _OPTIONS[self.method]

    @property
    def is_random(self) -> bool:
        return self.method == "encrypt" and not self.deterministic

    @property
    def keeps_distinct(self) -> bool:
        """Whether values stay equal, or different, as they were."""
        is_long_token = self.method == "tokenize" and self.length >= SHORTEST_KEY_TOKEN
        return is_long_token or (self.method == "encrypt" and self.deterministic)

    def bound(self, keyring: Keyring) -> str:
        """As `Column.protection` holds it: with the key's fingerprint, so that another key is another rule."""
        if self.method == "keep":
            return ""
        fingerprint = keyring.current(self.key).fingerprint if self.is_keyed else ""
        bound = Protection(**self.model_dump(exclude_defaults=True), fingerprint=fingerprint)
        return bound.model_dump_json(exclude_defaults=True)


class Protection(Rule):
    """A privacy rule as `Column.protection` stores it: bound to one version of its key."""

    fingerprint: str = ""
    spelling: str = ""
    """The type whose text a value is given first, so that it joins with a column of that type.

    `char(N)` is text without its trailing spaces, padded to N.
    """

    def type_for(self, type_: str) -> str:
        """What a column of this type becomes. A list's elements are protected one by one."""
        if element := element_of(type_):
            return f"list<{self.type_for(element)}>"
        if self.method == "constant" and type_ != "string":
            import pyarrow as pa

            from connectors.types.from_text import parse_text

            return type_ if parse_text(pa.array([self.value]), type_).inexact is None else "string"
        return type_ if self.method == "nullify" else "string"


@lru_cache(1024)
def parse_protection(text: str) -> Protection | None:
    return Protection.model_validate_json(text) if text else None


def protection_of(column: Column) -> Protection | None:
    return parse_protection(column.protection)


def is_reversible(column: Column, successor: Column) -> bool:
    """Whether a column's stored values can be given its successor's rule as if they came from the source."""
    was, now = protection_of(column), protection_of(successor)
    return was is None or (was.method == "encrypt" and now is not None and now.is_keyed and now.key == was.key)


def landed(schema: Schema) -> Schema:
    """With the types that its columns have once they are protected."""
    if not any(column.protection for column in schema.columns):
        return schema
    return schema.model_copy(update={"columns": tuple(map(landed_column, schema.columns))})


@lru_cache(1024)
def landed_column(column: Column) -> Column:
    protection = protection_of(column)
    return column.model_copy(update={"type": protection.type_for(column.type)}) if protection else column


def check_regex(pattern: str, replacement: str = "") -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        pc.replace_substring_regex(pa.array([""]), pattern, replacement)
    except pa.ArrowInvalid as error:
        raise ValueError(f"expected RE2's syntax, which has no look-around or back-references. {error}") from None
