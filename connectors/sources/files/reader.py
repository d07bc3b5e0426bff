"""A source's files as one query. Each format gives its values as they were written, and they are converted here, once.

The type of text comes from a sample, and every value is checked as it is read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import duckdb
from duckdb.sqltypes import DuckDBPyType

from connectors.errors import LakehouseError, did_you_mean
from connectors.folders.folder import Folder
from connectors.sources.files.conversions import common_type, conformed
from connectors.sources.files.csv_rows import csv_groups
from connectors.sources.files.file_system import File, ReadContext
from connectors.sources.files.groups import FILE, ROW, TEXT, FileColumn, FileGroup, plain, with_partitions
from connectors.sources.files.json_rows import json_groups
from connectors.sources.files.parquet_rows import parquet_groups, require_sound
from connectors.sources.files.profiles import AmbiguousError, Profile, infer_type, profiles_of
from connectors.sources.files.settings import ReadOptions
from connectors.sources.files.text_formats import TextFormat
from connectors.sql.duck import lake_type, sql_type
from connectors.sql.quoting import literal, quoted
from connectors.sql.scannable import Scannable, scan_error_in
from connectors.types.schema import NUMBER_TYPES

MOST_FILES = 10_000
_SAMPLE_VALUES = 20_000
_BYTES_FOR_A_VALUE = 8


@dataclass
class _Reading:
    """What is taken from a group, and what has been learnt of it. Each is by the name in the result."""

    group: FileGroup
    columns: dict[str, FileColumn]
    profiles: dict[str, Profile] = field(default_factory=dict)
    fully_profiled: set[str] = field(default_factory=set)
    """The columns whose profiles are of all their values."""
    text_formats: dict[str, TextFormat] = field(default_factory=dict)

    def rows(self, scanned: Callable[[Scannable], str]) -> str:
        rows = self.group.rows
        return f"(FROM {rows if isinstance(rows, str) else scanned(rows)} WHERE {self.group.where})"


class FileReader:
    """The files that one source's glob matches, in any mix of formats, as one query."""

    def __init__(self, name: str, folder: Folder, pattern: str, context: ReadContext) -> None:
        self._name = name
        self._context = context
        self._options = options = context.options
        self._files = [File(folder, each, options.encoding) for each in folder.find(pattern, follows_links=True)]
        if not 0 < len(self._files) <= MOST_FILES:
            found = f"over {MOST_FILES:,} files" if self._files else "no file"
            raise LakehouseError(f"{folder.url_of(pattern)} matches {found}.", f"Correct sources.{name}.file.")
        self._by_format: dict[str | None, list[File]] = defaultdict(list)
        formats = options.formats_of([file.entry.path for file in self._files])
        for file, format_ in zip(self._files, formats, strict=True):
            self._by_format[format_].append(file)
        groups = [
            *csv_groups(self._by_format["csv"], context),
            *json_groups(self._by_format["jsonl"], context),
            *parquet_groups(self._by_format["parquet"], context),
        ]
        if not groups:
            raise LakehouseError(f"{self._files[0]} is empty.", "It needs at least a header, or one row.")
        self._readings = list(_taken(with_partitions(groups, options) if options.folder_columns else groups, options))
        for reading in self._readings:
            names = [name for name, column in reading.columns.items() if self._needs_profile(name, column)]
            self._profile(reading, names, f"LIMIT {max(200, _SAMPLE_VALUES // max(len(names), 10))}")
        self._types = self._infer_types()

    @property
    def estimated_rows(self) -> int:
        return sum(file.entry.size for file in self._files) // (_BYTES_FOR_A_VALUE * len(self._types))

    def found_options(self) -> dict[str, object]:
        """The options that were inferred, as a user would write them in the project file."""
        first, types = self._readings[0], {name: lake_type(type_) for name, type_ in self._types.items()}
        found: dict[str, object] = {"columns": types, "names": list(types), "encoding": self._options.encoding}
        found["decimal_separator"] = next((each.decimal for each in first.text_formats.values() if each.decimal), None)
        orders = (each.is_day_first for each in first.text_formats.values() if each.is_day_first is not None)
        found["date_format"] = next(("d/M/yyyy" if each else "M/d/yyyy" for each in orders), self._options.date_format)
        return {**found, "separator": None, "skip": None, **first.group.options}

    def query(self, scanned: Callable[[Scannable], str]) -> str:
        """`scanned` gives the SQL that names some rows."""
        return "\nUNION ALL\n".join(
            f"SELECT {', '.join(f'{self._value(at, name)} AS {quoted(name)}' for name in self._types)} "
            f"FROM {reading.rows(scanned)}"
            for at, reading in enumerate(self._readings)
        )

    def handle_error(self, error: Exception) -> bool:
        """After DuckDB failed: True if a type was corrected, so that `query` has changed, and False if it was not us.

        Raises, with the file and the line, if a value is at fault.
        """
        match = re.search(rf"Error: lakehouse (misfit|clash) in {re.escape(self._name)} at ([\d ]+)", str(error))
        if not match:
            require_sound(self._by_format["parquet"], self._context, error)
            return False
        at, place, number, row = map(int, match[2].split())
        name, group = list(self._types)[place], self._readings[at].group
        before = self._value(at, name)
        for reading in self._readings:
            self._profile_all(reading, name)
        if not group.options and name not in self._options.declared:
            # JSON's strings only looked like dates.
            self._readings[at].profiles.pop(name, None)
        self._types = self._infer_types()
        if self._value(at, name) != before:
            return True
        where = f"{group.files[number]}, {group.place(group.files[number], row)}, column {name}"
        if match[1] == "clash":
            raise LakehouseError(
                f"{where}: the value differs from the one in its folder's name.",
                "Rename the folder, or set folder_columns: false.",
            )
        type_ = lake_type(self._types[name]).replace("string", str(self._types[name]))
        settings = ["date_format"] if type_.startswith(("date", "timestamp")) else []
        if group.options:
            settings += ["decimal_separator"] * type_.startswith(NUMBER_TYPES) + ["null_text"]
        hint = f", or set {' or '.join(settings)}" if settings else ""
        raise LakehouseError(
            f"{where}: the value does not fit {type_}.",
            f"Mend it or declare another type{hint}. As a string, a validate step can set it aside.",
        )

    def _needs_profile(self, name: str, column: FileColumn) -> bool:
        """Whether its values must be looked at, to know how to read them."""
        if declared := self._options.declared.get(name):
            return declared != "string" and column.type.id == "varchar"
        return column.is_untyped

    def _profile(self, reading: _Reading, names: list[str], limit: str = "") -> None:
        with self._context.connection.cursor() as cursor:

            def scanned(rows: Scannable) -> str:
                cursor.register("file_rows", rows)
                return "file_rows"

            rows, texts = f"(FROM {reading.rows(scanned)} {limit})", [reading.columns[name].sql for name in names]
            try:
                reading.profiles.update(zip(names, profiles_of(rows, texts, self._options, cursor), strict=True))
            except duckdb.Error as error:
                require_sound(self._by_format["parquet"], self._context, error)
                # DuckDB's own message may quote a value.
                cause = f"The files of the source {self._name} could not be read: {type(error).__name__}."
                remedy = "Check that none is damaged, and that the pipe has enough memory."
                raise scan_error_in(error) or LakehouseError(cause, remedy) from None

    def _profile_all(self, reading: _Reading, name: str) -> bool:
        """Profile all of a column's values, and not just a sample. False if that has been done, or is not needed."""
        if name in reading.fully_profiled or name not in reading.profiles:
            return False
        self._profile(reading, [name])
        reading.fully_profiled.add(name)
        return True

    def _infer_types(self) -> dict[str, DuckDBPyType]:
        types = {}
        for name in self._options.columns or dict.fromkeys(name for each in self._readings for name in each.columns):
            found = [self._infer_type(each, name) for each in self._readings if name in each.columns]
            declared = self._options.declared.get(name)
            types[name] = duckdb.sqltype(sql_type(declared)) if declared else common_type(found)
        return types

    def _infer_type(self, reading: _Reading, name: str) -> DuckDBPyType:
        """The column's type in this group. It records the text format too."""
        declared, profiles = self._options.declared.get(name), reading.profiles
        if name not in profiles:
            return reading.columns[name].type
        if not declared and not profiles[name].values:
            self._profile_all(reading, name)
        subject, separator = f"{reading.group.files[0]}: the column {name}", reading.group.options.get("separator", ",")
        options = self._options
        if reading.columns[name].has_points:
            options = options.model_copy(update={"decimal_separator": "."})
        try:
            type_, reading.text_formats[name] = infer_type(
                subject, profiles[name], profiles.values(), declared, options, separator
            )
        except AmbiguousError:
            if not self._profile_all(reading, name):
                raise
            return self._infer_type(reading, name)
        return duckdb.sqltype(sql_type(type_) if type_ else '"NULL"')

    def _value(self, at: int, name: str) -> str:
        reading, type_ = self._readings[at], self._types[name]
        if (column := reading.columns.get(name)) is None:
            return f"NULL::{type_}"

        def error(kind: str) -> str:
            said = f"lakehouse {kind} in {self._name} at {at} {list(self._types).index(name)}"
            return f"error(concat_ws(' ', {literal(said)}, {FILE}, {ROW}))"

        text_format = reading.text_formats.get(name) or TextFormat(".", is_inferred=name not in self._options.declared)
        text_format = replace(text_format, has_all_digits=column.has_points or column.type.id != "varchar")
        value = conformed(column.sql, column.type, type_, text_format, error("misfit"))
        if column.folder is None:
            return value
        given = f"TRY_CAST({conformed(column.folder, TEXT, type_, TextFormat('.'), 'NULL')} AS {type_})"
        agrees = f"coalesce({value}, {given}) = {given}"
        # Iceberg names the folder for NULL null.
        is_silent = f"{column.folder} IS NULL OR (lower({column.folder}) = 'null' AND {value} IS NULL)"
        # It also writes a space as +.
        is_silent += f" OR {value}::VARCHAR = replace({column.folder}, '+', ' ')"
        return f"CASE WHEN {is_silent} THEN {value} WHEN {agrees} THEN {given} ELSE {error('clash')} END"


def _taken(groups: list[FileGroup], options: ReadOptions) -> Iterator[_Reading]:
    """A column has the name that it was declared by, or else its first file's spelling of it."""
    spelt: dict[str, str] = {}
    for group in groups:
        own = {column.name: column for column in group.columns}
        renamed: dict[str, str] = {}
        for name in options.named:
            if match := [each for each in own if each == name] or [each for each in own if plain(each) == plain(name)]:
                if (other := renamed.setdefault(match[0], name)) != name:
                    cause = f"{group.files[0]}: {other} and {name} are the same column."
                    raise LakehouseError(cause, "Spell it one way in columns and types.")
            # A CSV that lacks one may have been misread. Other files may simply be older than the column.
            elif group.options or not any(plain(c.name) == plain(name) for each in groups for c in each.columns):
                hint = did_you_mean(plain(name), own, "Check its header, separator and skip.")
                raise LakehouseError(f"{group.files[0]} has no column {name}.", hint)
        columns = {renamed.get(name) or spelt.setdefault(name.lower(), name): each for name, each in own.items()}
        taken = {name: each for name, each in columns.items() if not options.columns or name in options.columns}
        if fault := next((each.fault for each in taken.values() if each.fault), None):
            raise fault
        yield _Reading(group, taken)
