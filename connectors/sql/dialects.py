"""The SQL dialects that history views are written in, and how each spells a name, a type and a lossless cast."""

from dataclasses import dataclass, field
from enum import StrEnum

from connectors.sql.quoting import quoted
from connectors.types.schema import decimal_digits, element_of

_INTEGER_DIGITS = {"int": 9, "long": 18}
"""How many digits always fit. Some values have one more."""
_FLOAT_DIGITS = {"float": 6, "double": 15}
_MOMENTS = ("date", "timestamp", "timestamptz")
_WHOLE = "-?(0|[1-9][0-9]*)"
"""Text such as 007 or +44 says more than its number does."""
_DAY, _CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?"
_PATTERNS = {
    "int": _WHOLE,
    "long": _WHOLE,
    "date": _DAY,
    "time": _CLOCK,
    "timestamp": f"{_DAY} {_CLOCK}",
    "timestamptz": f"{_DAY} {_CLOCK}[+-][0-9]{{2}}(:[0-9]{{2}})?",
    "uuid": "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
}


class Dialect(StrEnum):
    """A query engine, for the SQL that it speaks."""

    DUCKDB = "duckdb"
    SPARK = "spark"
    TRINO = "trino"
    ATHENA = "athena"
    SNOWFLAKE = "snowflake"
    CLICKHOUSE = "clickhouse"

    def quote(self, name: str) -> str:
        if self == Dialect.SPARK:
            return quoted(name, marks="``")
        return quoted(name.replace("\\", "\\\\") if self == Dialect.CLICKHOUSE else name)


STANDARD_TYPES = {
    "boolean": "BOOLEAN",
    "int": "INTEGER",
    "long": "BIGINT",
    "float": "REAL",
    "double": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "string": "VARCHAR",
    "uuid": "UUID",
}


@dataclass(frozen=True)
class DialectSyntax:
    """How one dialect writes types and conversions. Each function is a template, where {x} is its argument."""

    types: dict[str, str]
    """Beside the standard ones. Empty for a type that we cannot name in this engine."""
    in_utc: str
    """An instant as a timestamp with no zone."""
    from_utc: str
    matches: str
    """With {pattern}, which is anchored at both ends."""
    list_type: str = ""
    cast: str = "CAST({x} AS {type})"
    try_cast: str = "TRY_CAST({x} AS {type})"
    """NULL where `cast` would fail."""
    tries_only_text: bool = False
    """Whether `try_cast` must be given a number as its text."""
    texts: dict[str, str] = field(default_factory=dict)
    """By type, where a cast to text would lose or add digits. A decimal's has {scale}."""
    parsers: dict[str, str] = field(default_factory=dict)
    """By type, where `try_cast` cannot read its text."""

    def type_name(self, type_: str) -> str:
        if element := element_of(type_):
            return self.list_type.format(self.type_name(element))
        return type_.upper() if type_.startswith("decimal") else (STANDARD_TYPES | self.types).get(type_, "")

    def number(self, x: str, old: str, new: str) -> str:
        if _always_fits(old, new):
            return self._cast(x, new)
        converted = self._try_number(x, new)
        is_same = f"{self._try_number(converted, old)} = {x}"
        if (digits := decimal_digits(new)) and self.tries_only_text:
            # ClickHouse lets a decimal have more digits than its type says.
            is_same += f" AND ABS({self._cast(x, 'double')}) < 1e{digits[0] - digits[1]}"
        return f"CASE WHEN {is_same} THEN {converted} END"

    def moment(self, x: str, old: str, new: str) -> str:
        """A date is its midnight, and a timestamp with no zone is in UTC."""
        if old == "date":
            x = self._try_cast(x, "timestamp") if not self.tries_only_text else self._cast(x, "timestamp")
        else:
            x = self.in_utc.format(x=x) if old == "timestamptz" else x
        if new == "date":
            day = self._cast(x, "date")
            return f"CASE WHEN {self._cast(day, 'timestamp')} = {x} THEN {day} END"
        return self.from_utc.format(x=x) if new == "timestamptz" else x

    def text(self, x: str, old: str) -> str:
        if old == "boolean":
            return f"CASE WHEN {x} THEN 'true' WHEN NOT {x} THEN 'false' END"
        if old == "timestamptz":
            return f"({self.text(self.in_utc.format(x=x), 'timestamp')} || '+00')"
        if template := self.texts.get(old.partition("(")[0]):
            return template.format(x=x, scale=(decimal_digits(old) or (0, 0))[1])
        text = self._cast(x, "string")
        # Not every engine prints all of a float's digits.
        return f"CASE WHEN {self._try_cast(text, old)} = {x} THEN {text} END" if old in _FLOAT_DIGITS else text

    def parsed(self, x: str, new: str) -> str | None:
        """Engines round, trim and guess as they read text, so it must have a form that leaves no room for that."""
        if new == "boolean":
            return f"CASE WHEN {x} IN ('true', 't') THEN TRUE WHEN {x} IN ('false', 'f') THEN FALSE END"
        pattern, conditions = _PATTERNS.get(new), []
        if digits := decimal_digits(new):
            whole = f"(0|[1-9][0-9]{{0,{digits[0] - digits[1] - 1}}})" if digits[0] > digits[1] else "0"
            pattern = f"-?{whole}([.][0-9]{{0,{digits[1]}}}0*)?"
        elif new in _FLOAT_DIGITS:
            pattern = f"{_WHOLE}([.][0-9]+)?"
            conditions.append(f"LENGTH(REPLACE({x}, '.', '')) <= {_FLOAT_DIGITS[new]}")
        if pattern is None:
            return None
        value = self.parsers[new].format(x=x) if new in self.parsers else self._try_cast(x, new)
        conditions.append(self.matches.format(x=x, pattern=f"^{pattern}$"))
        if new in ("date", *_INTEGER_DIGITS):
            # ClickHouse wraps or clamps what is out of range.
            conditions.append(f"{self.text(value, new)} = {x}")
        return f"CASE WHEN {' AND '.join(conditions)} THEN {value} END"

    def _try_number(self, x: str, new: str) -> str:
        if not self.tries_only_text:
            return self._try_cast(x, new)
        return self._cast(x, new) if new in _FLOAT_DIGITS else self._try_cast(self._cast(x, "string"), new)

    def _cast(self, x: str, new: str) -> str:
        return self.cast.format(x=x, type=self.type_name(new))

    def _try_cast(self, x: str, new: str) -> str:
        return self.try_cast.format(x=x, type=self.type_name(new))


def _without_last_zeros(text: str, replace: str = "REGEXP_REPLACE") -> str:
    return f"{replace}({text}, '[.]?0+$', '')"


_TRINO = DialectSyntax(
    types={"time": "TIME(6)", "timestamp": "TIMESTAMP(6)", "timestamptz": "TIMESTAMP(6) WITH TIME ZONE"},
    in_utc="CAST(at_timezone({x}, 'UTC') AS TIMESTAMP(6))",
    from_utc="with_timezone({x}, 'UTC')",
    matches="regexp_like({x}, '{pattern}')",
    list_type="ARRAY({})",
    texts={"timestamp": _without_last_zeros("CAST({x} AS VARCHAR)")},
)
SYNTAXES = {
    Dialect.DUCKDB: DialectSyntax(
        types={"timestamp": "TIMESTAMP", "timestamptz": "TIMESTAMPTZ"},
        in_utc="timezone('UTC', {x})",
        from_utc="timezone('UTC', {x})",
        matches="regexp_matches({x}, '{pattern}')",
        list_type="{}[]",
    ),
    Dialect.SPARK: DialectSyntax(
        types={
            "string": "STRING",
            "uuid": "STRING",
            "time": "",
            "timestamp": "TIMESTAMP_NTZ",
            "timestamptz": "TIMESTAMP_LTZ",
        },
        in_utc="(TIMESTAMP_NTZ '1970-01-01 00:00:00' "
        "+ make_dt_interval(0, 0, 0, CAST(unix_micros({x}) AS DECIMAL(19,0)) * 0.000001))",
        from_utc="TRY_CAST(concat(CAST({x} AS STRING), 'Z') AS TIMESTAMP_LTZ)",
        matches="{x} RLIKE '{pattern}'",
        list_type="ARRAY<{}>",
        texts={"decimal": "TRY_CAST({x} AS STRING)"},
    ),
    Dialect.TRINO: _TRINO,
    Dialect.ATHENA: _TRINO,
    Dialect.SNOWFLAKE: DialectSyntax(
        types={"uuid": "", "timestamp": "TIMESTAMP_NTZ(6)", "timestamptz": "TIMESTAMP_LTZ(6)"},
        in_utc="TO_TIMESTAMP_NTZ(DATE_PART(EPOCH_MICROSECOND, {x}), 6)",
        from_utc="TO_TIMESTAMP_LTZ(DATE_PART(EPOCH_MICROSECOND, {x}), 6)",
        matches="REGEXP_LIKE({x}, '{pattern}')",
        tries_only_text=True,
        texts={
            "date": "TO_VARCHAR({x}, 'YYYY-MM-DD')",
            "time": _without_last_zeros("TO_VARCHAR({x}, 'HH24:MI:SS.FF6')"),
            "timestamp": _without_last_zeros("TO_VARCHAR({x}, 'YYYY-MM-DD HH24:MI:SS.FF6')"),
        },
    ),
    Dialect.CLICKHOUSE: DialectSyntax(
        types={
            "boolean": "Bool",
            "int": "Int32",
            "long": "Int64",
            "float": "Float32",
            "double": "Float64",
            "date": "Date32",
            "time": "",
            "string": "String",
            "timestamp": "DateTime64(6, 'UTC')",
            "timestamptz": "DateTime64(6, 'UTC')",
        },
        in_utc="toTimeZone({x}, 'UTC')",
        from_utc="toTimeZone({x}, 'UTC')",
        matches="match({x}, '{pattern}')",
        list_type="Array(Nullable({}))",
        cast="CAST({x} AS Nullable({type}))",
        try_cast="accurateCastOrNull({x}, '{type}')",
        tries_only_text=True,
        texts={
            "decimal": "toDecimalString({x}, {scale})",
            "timestamp": _without_last_zeros("toString({x}, 'UTC')", "replaceRegexpOne"),
        },
        parsers={
            "timestamp": "toDateTime64OrNull({x}, 6, 'UTC')",
            "timestamptz": "parseDateTime64BestEffortOrNull({x}, 6, 'UTC')",
        },
    ),
}


def lossless_cast(x: str, old: str, new: str, dialect: Dialect) -> str | None:
    """SQL that gives a value in another type if nothing of it is lost, and otherwise NULL. It never fails a query.

    `x` is the SQL of a value of the Iceberg type `old`. None if no such value has a form in `new`.
    """
    syntax = SYNTAXES[dialect]
    if old == new:
        return x
    if not (syntax.type_name(old) and syntax.type_name(new)):
        return None
    if (was := element_of(old)) and (element := element_of(new)):
        is_safe = _always_fits(was, element) or (was in _INTEGER_DIGITS and element == "string")
        return f"CAST({x} AS {syntax.type_name(new)})" if is_safe else None
    if element_of(old) or element_of(new):
        return None
    if new == "string":
        return syntax.text(x, old)
    if old == "string":
        return syntax.parsed(x, new)
    if _is_number(old) and _is_number(new):
        return syntax.number(x, old, new)
    if old in _MOMENTS and new in _MOMENTS:
        return syntax.moment(x, old, new)
    if _is_number(old) and new == "boolean":
        return f"CASE WHEN {x} = 1 THEN TRUE WHEN {x} = 0 THEN FALSE END"
    if old == "boolean" and _is_number(new):
        return syntax.parsed(f"CASE WHEN {x} THEN '1' WHEN NOT {x} THEN '0' END", new)
    return None


def _is_number(type_: str) -> bool:
    return type_ in _INTEGER_DIGITS or type_ in _FLOAT_DIGITS or decimal_digits(type_) is not None


def _always_fits(old: str, new: str) -> bool:
    if (old, new) in (("int", "long"), ("int", "double"), ("float", "double")):
        return True
    had = (_INTEGER_DIGITS[old] + 1, 0) if old in _INTEGER_DIGITS else decimal_digits(old)
    has = (_INTEGER_DIGITS[new], 0) if new in _INTEGER_DIGITS else decimal_digits(new)
    return had is not None and has is not None and had[1] <= has[1] and had[0] - had[1] <= has[0] - has[1]
