"""The type that holds every JSON value seen at one place, and those values in that type."""

from dataclasses import dataclass, field

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from connectors.sources.files.groups import TEXT, case_clashes, parts_of
from connectors.sources.files.json_values import elements, members, starts_with, unquoted
from connectors.sql.duck import lake_type
from connectors.types.arrays import Vector, arrow_type, text_parts
from connectors.types.from_text import significant_digits
from connectors.types.schema import MAX_DECIMAL_DIGITS

JSON = duckdb.sqltype("JSON")
_MOST_FIELDS = 1000
_KINDS = {"string": '"', "number": "-0123456789NIni", "boolean": "tf", "object": "{", "array": "["}
_DAY, _CLOCK = "(0?[1-9]|[12][0-9]|3[01])", r"\d\d?:\d\d:\d\d"
_YEAR_FIRST, _YEAR_LAST = rf"\d{{4}}-(0?[1-9]|1[0-2])-{_DAY}", rf"{_DAY}-{_DAY}-\d{{4}}"
_INSTANTS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    f"{_YEAR_FIRST}T{_CLOCK}",
    rf"{_YEAR_FIRST} {_CLOCK}(\.\d{{1,6}})?",
    f"{_YEAR_LAST} {_CLOCK}( [AP]M)?",
)
"""Strings are text, unless all are spelt in one of these ways. To add one would retype existing tables' columns."""


@dataclass
class JsonProfile:
    """What has been seen of the JSON values under one key, and so the type that holds them all."""

    levels: int
    """How many more levels of objects may become structs."""
    kinds: set[str] = field(default_factory=set)
    fields: dict[str, "JsonProfile"] = field(default_factory=dict)
    element: "JsonProfile | None" = None
    is_irregular: bool = False
    """Whether its objects or arrays can only be kept as text."""
    instants: tuple[str, ...] = _INSTANTS
    """The patterns that all its strings match."""
    fits: set[str] = field(default_factory=lambda: {"long", "double", "decimal"})
    """The types that hold all its numbers."""
    whole_digits: int = 0
    scale: int = 0

    @property
    def size(self) -> int:
        """How many columns it takes in Arrow."""
        return 1 + sum(each.size for each in filter(None, [*self.fields.values(), self.element]))

    @property
    def type(self) -> DuckDBPyType:
        """JSON where there is no better."""
        if self.kinds <= {"string"}:
            return TEXT
        if len(self.kinds) > 1 or self.is_irregular:
            return JSON
        if self.element:
            is_text = str(element := self.element.type) == "JSON" and self.element.kinds & {"object", "array"}
            return JSON if is_text else duckdb.list_type(element)
        if self.kinds == {"object"}:
            return duckdb.struct_type({key: each.type for key, each in self.fields.items()}) if self.fields else JSON
        if self.kinds == {"boolean"} or "long" in self.fits:
            return duckdb.sqltype("BOOLEAN" if "boolean" in self.kinds else "BIGINT")
        is_decimal = "decimal" in self.fits and self.whole_digits + self.scale <= MAX_DECIMAL_DIGITS
        if "double" in self.fits and (self.scale or not is_decimal):
            return duckdb.sqltype("DOUBLE")
        return duckdb.decimal_type(MAX_DECIMAL_DIGITS, self.scale) if is_decimal else JSON

    def learn(self, values: pa.Array, connection: duckdb.DuckDBPyConnection) -> None:
        self.kinds |= {kind for kind, firsts in _KINDS.items() if starts_with(values, firsts).any()}
        values = values.drop_null()
        if self.is_irregular or not len(values):
            return
        if self.kinds == {"string"}:
            self.instants = tuple(
                each for each in self.instants if pc.all(pc.match_substring_regex(values, f'^"{each}"$')).as_py()
            )
        elif self.kinds == {"number"}:
            self._learn_numbers(values)
        elif self.kinds == {"array"} and self.levels >= 0:
            self.element = self.element or JsonProfile(self.levels - 1)
            self.element.learn(elements(values)[1], connection)
        elif self.kinds == {"object"} and self.levels > 0:
            self._learn_objects(values, connection)
        elif self.kinds & {"array", "object"}:
            self.is_irregular, self.fields, self.element = True, {}, None

    def _learn_objects(self, objects: pa.Array, connection: duckdb.DuckDBPyConnection) -> None:
        for key, owners, values in members(objects, connection):
            self.fields.setdefault(key, JsonProfile(self.levels - 1)).learn(values, connection)
            if not key.isprintable() or not key or not np.diff(owners).all() or len(self.fields) > _MOST_FIELDS:
                self.is_irregular = True
                break
        if self.is_irregular or case_clashes(list(self.fields)):
            self.is_irregular, self.fields = True, {}

    def _learn_numbers(self, numbers: pa.Array) -> None:
        offsets, data = text_parts(numbers)
        lengths, points = np.diff(offsets), pc.find_substring(numbers, ".").to_numpy()
        whole_digits = np.where(points < 0, lengths, points) - starts_with(numbers, "-")
        self.whole_digits = max(self.whole_digits, whole_digits.max())
        self.scale = max(self.scale, int(np.where(points < 0, 0, lengths - points - 1).max()))
        if has_letters := data.max() > ord("9"):
            self.fits -= {"long", "decimal"}
        if "long" in self.fits:
            try:
                numbers.cast(pa.int64())
            except pa.ArrowInvalid:
                self.fits.remove("long")
        # A double holds any 15 digits. Beyond that, it holds a number if it prints the same digits again.
        long_numbers = numbers if has_letters else numbers.filter(lengths > 15)
        if "double" in self.fits and len(long_numbers):
            differs = pc.not_equal(long_numbers, printed := long_numbers.cast(pa.float64()).cast(pa.string()))
            if not significant_digits(long_numbers.filter(differs)).equals(significant_digits(printed.filter(differs))):
                self.fits.remove("double")


def typed(values: pa.Array, type_: DuckDBPyType, connection: duckdb.DuckDBPyConnection) -> pa.Array:
    """JSON texts as values of a type that their profile gave, or as text, or as lists of text."""
    if type_.id == "list":
        owners, items = elements(values)
        offsets = pa.array(np.searchsorted(owners, np.arange(len(values) + 1)), pa.int32())
        return pa.ListArray.from_arrays(offsets, typed(items, type_.child, connection), mask=values.is_null())
    if type_.id == "struct":
        found = {key: spread(own, owners, len(values)) for key, owners, own in members(values, connection)}
        absent = pa.nulls(len(values), pa.string())
        fields = {key: typed(found.get(key, absent), each, connection) for key, each in parts_of(type_).items()}
        return pa.StructArray.from_arrays(fields.values(), fields, mask=values.is_null())
    return unquoted(values, connection) if str(type_) == "VARCHAR" else values.cast(arrow_type(lake_type(type_)))


def spread(values: pa.Array, places: Vector, length: int) -> pa.Array:
    """With NULL everywhere else."""
    return values if len(places) == length else pc.scatter(values, pa.array(places), max_index=length - 1)
