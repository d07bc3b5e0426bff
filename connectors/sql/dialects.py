"""The SQL dialects that history views are written in, and how each spells a name, a type and a few functions."""

from dataclasses import dataclass, field
from enum import StrEnum

from connectors.sql.quoting import quoted
from connectors.types.schema import element_of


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
