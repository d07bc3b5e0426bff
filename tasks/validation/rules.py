"""A validation rule as it is written, and as a condition in DuckDB's SQL."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from connectors.errors import LakehouseError
from connectors.settings import Settings, as_list
from connectors.sql.quoting import literal, quoted
from connectors.types.schema import column_named
from tasks.privacy.rules import check_regex

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


class Check(Settings):
    """A validation rule: tests of some columns, or a condition in SQL, that each row should pass."""

    column: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(), description="The column to test. Several must each pass, and for unique are taken together."
    )
    not_null: bool = Field(default=False, description="Whether NULL fails. It passes every other test of a column.")
    min_length: int | None = Field(default=None, ge=0, description="The fewest characters that pass.")
    max_length: int | None = Field(default=None, ge=0, description="The most characters that pass.")
    min: str | None = Field(default=None, description="The least value that passes.")
    max: str | None = Field(default=None, description="The greatest value that passes.")
    pattern: str | None = Field(default=None, description="It must match the whole value, in RE2's syntax.")
    one_of: tuple[str, ...] | None = Field(default=None, min_length=1, description="The values that pass.")
    unique: bool = Field(default=False, description="Every row that shares its value with another fails.")
    sql: str | None = Field(default=None, description="A condition in DuckDB's SQL, which must be true.")

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        tests = self.model_dump(exclude_defaults=True).keys() - {"column", "sql"}
        if bool(tests) != bool(self.column) or not (tests or self.sql):
            raise ValueError("expected a column with a test, as in {column: name, not_null: true}, or {sql: a < b}")
        if self.pattern is not None:
            check_regex(self.pattern)
        return self

    def __str__(self) -> str:
        tests = self.model_dump(exclude_defaults=True, exclude={"column"}, mode="json")
        spelt = ", ".join(name if value is True else f"{name} {value}" for name, value in tests.items())
        return f"{', '.join(self.column)}: {spelt}" if self.column else str(self.sql)

    def condition(self, types: Mapping[str, str]) -> str:
        """Never NULL. `types` has each column's type in DuckDB."""
        columns = [column_named(name, types, f"The rule {self}") for name in self.column]
        parts = [test for name in columns for test in self._tests(quoted(name), types[name])]
        if self.unique:
            listed = ", ".join(map(quoted, columns))
            has_null = " OR ".join(f"{quoted(name)} IS NULL" for name in columns)
            parts.append(f"({has_null} OR count(*) OVER (PARTITION BY {listed}) = 1)")
        if self.sql:
            parts.append(f"coalesce({expression(self.sql)}::BOOLEAN, false)")
        return " AND ".join(parts)

    def _tests(self, column: str, type_: str) -> list[str]:
        text, is_numeric = f"{column}::VARCHAR", bool(_NUMERIC_TYPE.fullmatch(type_))
        tests = [
            f"length({text}) {sign} {limit}"
            for sign, limit in ((">=", self.min_length), ("<=", self.max_length))
            if limit is not None
        ]
        for sign, bound in ((">=", self.min), ("<=", self.max)):
            if bound is not None and _NUMBER.fullmatch(bound) and (is_numeric or type_ == "VARCHAR"):
                number = column if is_numeric else f"TRY_CAST({column} AS DOUBLE)"
                # DuckDB takes NaN for the greatest number.
                tests.append(f"{number} {sign} {bound} AND NOT isnan({number})")
            elif bound is not None:
                tests.append(f"{column} {sign} {self._value(bound, type_)}")
        if self.pattern is not None:
            tests.append(f"regexp_full_match({text}, {literal(self.pattern)})")
        if self.one_of is not None:
            allowed = (self._value(each, type_) for each in self.one_of)
            tests.append(f"{column} IN ({', '.join(allowed)})")
        required = [f"{column} IS NOT NULL"] if self.not_null else []
        return required + [f"coalesce({test}, {column} IS NULL)" for test in tests]

    def _value(self, text: str, type_: str) -> str:
        """To compare with a column of that type. DuckDB would round text to the column's type."""
        if _NUMERIC_TYPE.fullmatch(type_):
            if not _NUMBER.fullmatch(text):
                raise LakehouseError(f"The rule {self} compares numbers with {text}.", "Write it as in 1234.5.")
            return text
        if not re.fullmatch(r"DATE|TIMESTAMP[\w ]*", type_):
            return literal(text)
        try:
            instant = datetime.fromisoformat(text)
        except ValueError:
            raise LakehouseError(
                f"The rule {self} compares dates with {text}.", "Write it as in 2027-01-31 or 2027-01-31 02:00."
            ) from None
        return f"{'TIMESTAMPTZ' if instant.tzinfo else 'TIMESTAMP'} '{instant}'"


class RuleCount(BaseModel, frozen=True):
    """How many rows have failed one validation rule."""

    rule: str
    """Its column: rule_1, rule_2, ..."""
    test: str
    failed: int | None
    """None if the rule does not fit the columns as they are now."""


def expression(sql: str) -> str:
    """A user's condition, in brackets that it cannot reach out of."""
    import duckdb

    depth = 0
    for offset, kind in duckdb.tokenize(sql):
        sign = sql.encode()[offset : offset + 1] if kind == duckdb.token_type.operator else b""
        depth += (sign == b"(") - (sign == b")")
        if depth < 0 or sign == b";":
            break
    else:
        if not depth:
            return f"(\n{sql}\n)"
    raise LakehouseError(f"{sql} is not one condition.", "Check its brackets, and remove any semicolon.")
