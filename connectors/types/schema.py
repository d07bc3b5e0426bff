"""Columns, keys and the Iceberg types that values are held in."""

import re
from collections.abc import Mapping

from pydantic import BaseModel

from connectors.errors import LakehouseError, did_you_mean

PRIMITIVE_TYPES = (
    "boolean", "int", "long", "float", "double", "date", "time", "timestamp", "timestamptz",
    "string", "uuid", "binary",
)  # fmt: skip
MAX_DECIMAL_DIGITS = 38
_DECIMAL = re.compile(r"decimal\((\d{1,2}),(\d{1,2})\)")
NUMBER_TYPES = ("int", "long", "float", "double", "decimal")
CODE = r"^([+]|-?0[0-9]|[0-9]+E[0-9]+$)"
"""What would not be the same as a number: +4412, 007 or 12E3."""


class Column(BaseModel, frozen=True):
    """A column of a source's table, with the type that the lake gives it."""

    id: str
    """The source's own identity for the column, which a rename leaves alone."""
    name: str
    type: str
    """An Iceberg type: a primitive, `decimal(P,S)` or `list<...>` of either."""
    source_type: str
    protection: str = ""
    """Its privacy rule. Opaque to sources."""


class Schema(BaseModel, frozen=True):
    """The columns and the key of a source's table."""

    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The names of the columns that identify a row. Empty if none do."""
    origin: str = ""
    """The source's identity for the table. Column ids compare only within one origin."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def key_ids(self) -> tuple[str, ...]:
        ids = {column.name: column.id for column in self.columns}
        return tuple(ids[name] for name in self.key)

    def counterparts(self, earlier: "Schema") -> list[Column | None]:
        """For each column, the same column in an earlier schema, if it was there."""
        if self.origin == earlier.origin:
            by_id = {column.id: column for column in earlier.columns}
            return [by_id.get(column.id) for column in self.columns]
        by_name = {column.name: column for column in earlier.columns}
        return [by_name.get(column.name) for column in self.columns]


def decimal_digits(type_: str) -> tuple[int, int] | None:
    """The precision and scale of a decimal type; None for any other type."""
    match = _DECIMAL.fullmatch(type_)
    return (int(match[1]), int(match[2])) if match else None


def element_of(type_: str) -> str | None:
    """The element type of a list type; None for any other type."""
    return type_[5:-1] if type_.startswith("list<") and type_.endswith(">") else None


def decimal_type(precision: int, scale: int) -> str:
    """The type that holds every value of SQL's numeric(precision, scale): text, if no decimal does."""
    digits = precision - scale if scale < 0 else max(precision, scale)
    return f"decimal({digits},{max(scale, 0)})" if digits <= MAX_DECIMAL_DIGITS else "string"


def parse_type(text: str) -> str:
    """The canonical spelling of a type that a user named."""
    type_ = "".join(text.lower().split())
    primitive = element_of(type_) or type_
    precision, scale = decimal_digits(primitive) or (0, 0)
    if primitive in PRIMITIVE_TYPES or (0 < precision <= MAX_DECIMAL_DIGITS and scale <= precision):
        return type_
    raise ValueError(
        f"expected an Iceberg type: {', '.join(PRIMITIVE_TYPES)}, "
        f"decimal(P,S) with P up to {MAX_DECIMAL_DIGITS}, or list<...> of one of those"
    )


def column_named(name: str, columns: Mapping[str, object], subject: str) -> str:
    """As it is spelt among the columns. DuckDB ignores letter case."""
    for column in sorted(columns, key=lambda each: each != name):
        if column.casefold() == name.casefold():
            return column
    hint = did_you_mean(name, columns, f"The columns are {', '.join(columns)}.")
    raise LakehouseError(f"{subject} names {name}, which is not a column.", hint)
