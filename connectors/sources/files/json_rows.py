"""JSON Lines. Any line may bring a new key or a longer number, so the files are read once to learn their types."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from connectors.errors import LakehouseError
from connectors.sources.files import groups
from connectors.sources.files.file_system import File, ReadContext
from connectors.sources.files.groups import FILE, MOST_COLUMNS, ROW, TEXT, FileColumn, FileGroup, parts_of, plain
from connectors.sources.files.json_values import computed, elements, members, starts_with, unquoted
from connectors.sql.duck import lake_type
from connectors.sql.scannable import StreamedRows
from connectors.types.arrays import Vector, arrow_type, mask, text_parts, whole
from connectors.types.from_text import significant_digits
from connectors.types.schema import MAX_DECIMAL_DIGITS, NUMBER_TYPES, element_of

_LONGEST_LINE = 32 << 20
_LEAST_BYTES = 1 << 20
_STRUCT_LEVELS = 20
_VALUES_AT_ONCE = 4_000_000
_Types = Mapping[str, tuple[str, DuckDBPyType]]
"""By the name of a column, its key and its type."""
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
        if self.is_irregular or groups.case_clashes(list(self.fields)):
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


def json_groups(files: Sequence[File], context: ReadContext) -> Iterator[FileGroup]:
    options = context.options
    profiles, faults = _survey(files, context)
    declared = {plain(name): type_ for name, type_ in options.declared.items()}
    columns, types = [], {}
    for at, (key, profile) in enumerate(profiles.items()):
        type_ = _type_of(profile, declared.get(plain(key)))
        types[f"c{at}"] = key, type_
        is_untyped = profile.kinds == {"string"} and bool(profile.instants)
        has_commas = options.decimal_separator == "," and declared.get(plain(key), "").startswith(NUMBER_TYPES)
        if has_commas and {"number", "string"} <= profile.kinds:
            cause = f"{files[0]}: the key {key} has both JSON's numbers and strings with decimal commas."
            faults[key] = LakehouseError(cause, "Read it as a string, and convert it in a step.")
        name = key.replace("\0", "_") or f"column_{at + 1}"
        sql = f"c{at}::{type_}" if "JSON" in str(type_) else f"c{at}"
        has_points = profile.kinds == {"number"}
        columns.append(FileColumn(name, sql, type_, is_untyped, faults.get(key), has_points=has_points))
    if columns:
        nothing, size = pa.array([], pa.string()), sum(profile.size for profile in profiles.values())
        schema = {name: typed(nothing, type_, context.connection).type for name, (_, type_) in types.items()}
        rows = StreamedRows(pa.schema(schema | groups.PLACE_TYPES), partial(_tables, files, context, types, size))
        yield FileGroup(files, columns, rows, lambda _, line: f"line {line}")


def _type_of(profile: JsonProfile, declared: str | None) -> DuckDBPyType:
    """A declared column is read as text, so that its type is given the digits as they were written."""
    if declared:
        return duckdb.list_type(TEXT) if profile.kinds == {"array"} and element_of(declared) else TEXT
    # SQL can reach into JSON as it can into a struct.
    if profile.kinds == {"object"} and profile.levels:
        return profile.type
    return {"JSON": TEXT, "JSON[]": duckdb.list_type(TEXT)}.get(str(profile.type), profile.type)


def _survey(files: Sequence[File], context: ReadContext) -> tuple[dict[str, JsonProfile], dict[str, LakehouseError]]:
    """By key, its profile, and why it cannot be a column if it cannot."""
    profiles: dict[str, JsonProfile] = {}
    faults: dict[str, LakehouseError] = {}
    firsts: dict[str, str] = {}
    levels = _STRUCT_LEVELS * context.has_structs
    has_rows = False
    for lines, objects in _objects(files, context.connection):
        has_rows = True
        for key, owners, values in members(objects, context.connection, context.options.named):
            profiles.setdefault(key, JsonProfile(levels)).learn(values, context.connection)
            if key not in firsts:
                firsts[key] = _place(files, lines, owners[0])
            if key not in faults and len(repeats := owners[1:][np.diff(owners) == 0]):
                cause = f"{_place(files, lines, repeats[0])}: it has the key {key} twice, in this case or another."
                faults[key] = LakehouseError(cause, "Rename one in the file, or leave both out with columns.")
            if len(profiles) > MOST_COLUMNS:
                cause = f"{firsts[key]}: the source has over {MOST_COLUMNS:,} keys."
                raise LakehouseError(cause, "Put them inside one object.")
    if has_rows and not profiles:
        raise LakehouseError(f"{files[0]} has only objects with no keys.", "A table needs a column.")
    for key, other in groups.case_clashes(list(profiles)).items():
        earlier, later = (each for each in profiles if each in (key, other))
        faults[key] = LakehouseError(
            f"{firsts[later]}: the source has both the keys {earlier} and {later}.",
            f"To read them as one column, give it a type, such as types: {{{earlier}: string}}. Or else rename one.",
        )
    return profiles, faults


def _tables(
    files: Sequence[File], context: ReadContext, types: _Types, size: int, names: Collection[str]
) -> Iterator[pa.Table]:
    """`size` is how many values an object may become, since a key that it lacks takes room too."""
    connection, named = context.connection, context.options.named
    wanted = {name: types[name] for name in names if name in types}
    absent = pa.array([], pa.string()), np.zeros(0, int)
    for lines, block in _objects(files, connection):
        braces = np.count_nonzero(text_parts(block)[1] == ord("{"))
        most_rows = len(block) * _VALUES_AT_ONCE // (int(braces) * size) + 1
        for start in range(0, len(block), most_rows):
            objects, places = block.slice(start, most_rows), lines.slice(start, most_rows)
            found = {key: (values, owners) for key, owners, values in members(objects, connection, named)}
            columns = {
                name: typed(spread(*found.get(key, absent), len(objects)), type_, connection)
                for name, (key, type_) in wanted.items()
            }
            yield pa.table({**columns, FILE: places[FILE], ROW: places[ROW]})


def _objects(files: Sequence[File], connection: duckdb.DuckDBPyConnection) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Lines with their places, and their text apart. Those of small files come together, which is much quicker."""
    blocks = (lines for at, file in enumerate(files) for lines in _lines(file, at) if len(lines))
    for first in blocks:
        some = [first]
        size = first.nbytes
        while size < _LEAST_BYTES and (lines := next(blocks, None)):
            some.append(lines)
            size += lines.nbytes
        objects = whole((lines := pa.concat_tables(some))["text"])
        is_object = starts_with(objects, "{") & mask(computed("json_valid(text)", objects, connection))
        if not is_object.all():
            raise LakehouseError(
                f"{_place(files, lines, is_object.argmin())}: it is not one JSON object a line.",
                "Mend it, or set format. An array of objects must be written out as one object a line.",
            )
        yield lines, objects


def _lines(file: File, at: int) -> Iterator[pa.Table]:
    """Those that are not blank."""
    first = 1
    _require_unchanged(file)
    for block in file.blocks(_LONGEST_LINE):
        text = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        # Where files were joined, a BOM may start any line.
        lines = pc.utf8_trim(pc.split_pattern(pa.array([text[:-1]]), "\n").flatten(), " \t\ufeff")
        filled = np.flatnonzero(np.diff(text_parts(lines)[0]))
        yield pa.table({FILE: np.full(len(filled), at), ROW: first + filled, "text": lines.take(filled)})
        first += len(lines)
    _require_unchanged(file)


def _require_unchanged(file: File) -> None:
    """The types hold only the values that were surveyed."""
    if (entry := file.folder.entry(file.entry.path)) is None or entry.version != file.entry.version:
        raise LakehouseError(f"{file} changed while it was read.", "Run the pipe again, once it is complete.")


def _place(files: Sequence[File], lines: pa.Table, at: int | np.intp) -> str:
    return f"{files[lines[FILE][at].as_py()]}, line {lines[ROW][at]}"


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
