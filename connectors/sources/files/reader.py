"""A source's files as one query. Types come from a sample, and every value is then checked as it is read."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import duckdb

from connectors.duck import lake_type, sql_type
from connectors.errors import LakehouseError, first_line
from connectors.folders.folder import Folder
from connectors.schema import NUMBER_TYPES, literal, quoted
from connectors.sources.files.csv_layout import LONGEST_LINE, Layout, layout_of, plain
from connectors.sources.files.profiles import AmbiguousError, Profile, common_type, profiles_of, settled
from connectors.sources.files.settings import ReadOptions
from connectors.sources.files.shelf import File, Shelf
from connectors.sources.files.spellings import Spelling, converted, holds_digits

MOST_FILES = 10_000
_SAMPLE_VALUES = 20_000
_BYTES_FOR_A_VALUE = 8
_COUNTS = r"Expected Number of Columns: (\d+) Found: (\d+)"
_NANOSECONDS = {"TIMESTAMP_NS": "timestamp", "TIMESTAMPTZ_NS": "timestamptz"}
_MISFIT = "lakehouse misfit in {} at {}"


@dataclass
class _Group:
    """Files that are read alike."""

    files: dict[str, File]
    """By address."""
    scan: Callable[[Sequence[str]], str]
    texts: dict[str, str]
    """By column, an expression for its text."""
    typed: dict[str, str] = field(default_factory=dict)
    """The types that the files themselves give."""
    layout: Layout | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    studied: set[str] = field(default_factory=set)
    """The columns whose profiles are of all their values."""
    inexact: dict[str, str] = field(default_factory=dict)
    """For some typed columns, a condition for the values that the type would round."""

    @property
    def rows(self) -> str:
        return f"(FROM {self.scan(list(self.files))} WHERE {self.has_values})"

    @property
    def has_values(self) -> str:
        return self.layout.has_values if self.layout else "true"


class FileReader:
    def __init__(
        self,
        name: str,
        folder: Folder,
        pattern: str,
        options: ReadOptions,
        connection: duckdb.DuckDBPyConnection,
        shelf: Shelf,
        *,
        infers: bool,
    ) -> None:
        self._infers = infers
        self._name = name
        self._options = options
        self._connection = connection
        self._shelf = shelf
        entries = list(folder.find(pattern, follows_links=True))
        if not 0 < len(entries) <= MOST_FILES:
            found = f"over {MOST_FILES:,} files" if entries else "no file"
            raise LakehouseError(f"{folder.url_of(pattern)} matches {found}.", f"Correct sources.{name}.file.")
        self._format = options.format_of(entries[0].path)
        self._files = [File(folder, each, None if self._format == "parquet" else options.encoding) for each in entries]
        self._addresses: dict[str, File] = {}
        self._groups: list[_Group] = []
        self._plan: dict[str, tuple[str, list[Spelling]]] = {}
        self._open()

    @property
    def types(self) -> dict[str, str]:
        return {name: type_ for name, (type_, _) in self._plan.items()}

    @property
    def estimated_rows(self) -> int:
        return sum(file.entry.size for file in self._files) // (_BYTES_FOR_A_VALUE * max(len(self._plan), 1))

    def found_options(self) -> dict[str, object]:
        """What was found out, as it would be written."""
        layout, spellings = self._groups[0].layout, [each[0] for _, each in self._plan.values()]
        found: dict[str, object] = {"columns": self.types, "names": list(self._plan)}
        found["decimal_separator"] = next((each.decimal for each in spellings if each.decimal), None)
        orders = (each.is_day_first for each in spellings if each.is_day_first is not None)
        found["date_format"] = next(("d/M/yyyy" if each else "M/d/yyyy" for each in orders), self._options.date_format)
        found["encoding"] = self._options.encoding
        return found | {"separator": layout and layout.separator, "skip": layout and str(layout.skip - 1)}

    def query(self) -> str:
        selects = []
        for at, group in enumerate(self._groups):
            values = (
                f"{self._value(at, name, f'error({literal(_MISFIT.format(self._name, place))})')} AS {quoted(name)}"
                for place, name in enumerate(self._plan)
            )
            selects.append(f"SELECT {', '.join(values)} FROM {group.rows}")
        return "\nUNION ALL\n".join(selects)

    def reconsider(self, error: Exception) -> bool:
        """After DuckDB failed: True if `query` is now another, and False if these files were not the cause.

        Raises, with the file and the line, if they have a fault.
        """
        if match := re.search(_MISFIT.format(re.escape(self._name), r"(\d+)"), str(error)):
            before, name = self.query(), list(self._plan)[int(match[1])]
            for group in self._groups:
                self._study(group, name)
            self._settle()
            if self.query() == before:
                raise self._misfit(name)
            return True
        if (file := self._file_in(error)) is None:
            return False
        if self._format == "csv" and "invalid state" in str(error) and not file.has_mixed_line_ends:
            self._files = [replace(each, has_mixed_line_ends=True) if each == file else each for each in self._files]
            self._open()
            return True
        counts = re.search(_COUNTS, str(error))
        if counts and int(counts[2]) < int(counts[1]) and not file.has_short_blanks:
            return self._allow_short_blanks(next(each for each in self._groups if file in each.files.values()))
        raise self._fault(file, error)

    def _allow_short_blanks(self, group: _Group) -> bool:
        """DuckDB takes a line of spaces for a row with too few values. It can pad those, but only all or none."""
        assert group.layout
        try:
            for address, file in group.files.items():
                if row := group.layout.first_short_row(address, self._connection):
                    raise _other_width(f"{file}, {self._place(group, file, row)}", "fewer", len(group.layout.names))
        except duckdb.Error as error:
            return self.reconsider(error)
        checked = {file.entry.path for file in group.files.values()}
        self._files = [replace(e, has_short_blanks=True) if e.entry.path in checked else e for e in self._files]
        self._open()
        return True

    def _open(self) -> None:
        self._addresses = {self._shelf.address(file): file for file in self._files}
        try:
            self._groups = self._csv_groups() if self._format == "csv" else [self._typed_group()]
            for group in self._groups:
                self._require_columns(group)
                names = [name for name in self._taken(group) if self._is_text(group, name)]
                sample = f"(FROM {group.rows} LIMIT {max(200, _SAMPLE_VALUES // max(len(names), 10))})"
                texts = [group.texts[name] for name in names]
                group.profiles = dict(
                    zip(names, profiles_of(sample, texts, self._options, self._connection), strict=True)
                )
            self._settle()
        except duckdb.Error as error:
            if not self.reconsider(error):
                raise self._fault(self._files[0], error) from None

    def _csv_groups(self) -> list[_Group]:
        alike: dict[Layout, dict[str, File]] = defaultdict(dict)
        for address, file in self._addresses.items():
            if layout := layout_of(file, address, self._options, self._connection):
                alike[layout][address] = file
        if not alike:
            raise LakehouseError(f"{self._files[0]} is empty.", "It needs at least its header.")
        return [
            _Group(
                files,
                layout.scan,
                layout.texts(self._options.null_text),
                {} if self._infers else dict.fromkeys(layout.names, "string"),
                layout,
            )
            for layout, files in alike.items()
        ]

    def _typed_group(self) -> _Group:
        reader, options = "read_parquet", "union_by_name = true, hive_partitioning = false"
        if self._format == "jsonl":
            reader, options = "read_json", f"{options}, format = 'newline_delimited', compression = 'uncompressed'"

        def scan(addresses: Sequence[str], more: str = "") -> str:
            return f"{reader}([{', '.join(map(literal, addresses))}], {options}{more})"

        whole = ", records = true, sample_size = -1, maximum_sample_files = -1, map_inference_threshold = -1"
        described = self._connection.sql(f"FROM {scan(list(self._addresses), whole * (self._format == 'jsonl'))}")
        found = dict(zip(described.columns, described.types, strict=True))
        texts = {name: f"{quoted(name)}::VARCHAR" for name in found}
        if self._format == "parquet":
            typed = {name: _NANOSECONDS.get(str(each)) or lake_type(each) for name, each in found.items()}
            return _Group(self._addresses, scan, texts, typed, inexact=self._inexact_in_parquet(found))
        # DuckDB guesses the order of day and month, and rounds what has a type of its own.
        declared = {plain(name) for name in self._options.declared}
        as_text = {name for name, each in found.items() if plain(name) in declared or each.id not in _JSON_TYPES}
        doubles = {name for name, each in found.items() if each.id == "double"} - as_text
        read = {name: "VARCHAR" if name in as_text | doubles else _as_written(each) for name, each in found.items()}
        fixed = f", columns = {{{', '.join(f'{literal(name)}: {literal(each)}' for name, each in read.items())}}}"
        typed = {name: lake_type(self._connection.sqltype(read[name])) for name in found if name not in as_text}
        typed |= {name: "string" for name in as_text if found[name].id not in ("date", "timestamp")}
        typed |= dict.fromkeys(doubles, "double")
        inexact = {
            name: f"regexp_full_match({texts[name]}, '-?[0-9]{{16,}}') AND NOT {holds_digits(texts[name])}"
            for name in doubles
        }
        group = _Group(self._addresses, lambda addresses: scan(addresses, fixed), texts, typed, inexact=inexact)
        self._require_one_spelling(group, [name for name, each in found.items() if str(each) not in ("JSON", '"NULL"')])
        return group

    def _require_one_spelling(self, group: _Group, names: Sequence[str]) -> None:
        """Of the keys id and ID, DuckDB calls the second ID_1, and then finds no value by that name."""
        folded = {name.casefold(): name for name in group.texts}
        for name in names:
            stem, _, number = name.rpartition("_")
            if number.isdigit() and (other := folded.get(stem.casefold(), stem)) != stem:
                values = f"SELECT 1 FROM {group.rows} WHERE {quoted(name)} IS NOT NULL LIMIT 1"
                if not self._connection.execute(values).fetchall():
                    raise LakehouseError(f"{self._files[0]} has both the keys {other} and {stem}.", "Rename one.")

    def _inexact_in_parquet(self, found: Mapping[str, Any]) -> dict[str, str]:
        """DuckDB reads as a double both a very wide decimal, and a column that is a long in only some files."""
        files = ", ".join(map(literal, self._addresses))
        stored = f"SELECT name, max(precision) > 38, bool_or(type = 'INT64') FROM parquet_schema([{files}]) GROUP BY 1"
        inexact = {}
        for name, is_wide, is_long in self._connection.execute(stored).fetchall():
            if str(found.get(name)) != "DOUBLE" or self._options.declared.get(name) == "double":
                continue
            if is_wide and plain(name) in map(plain, self._options.columns or found):
                raise LakehouseError(
                    f"{self._files[0]}: the column {name} is a decimal of over 38 digits.",
                    f"Leave it out with columns, or let it be rounded with types: {{{name}: double}}.",
                )
            if is_long:
                inexact[name] = f"abs({quoted(name)}) >= {2**53}"
        nanoseconds = (name for name, each in found.items() if str(each) in _NANOSECONDS)
        return inexact | {name: f"epoch_ns({quoted(name)}) % 1000 <> 0" for name in nanoseconds}

    def _require_columns(self, group: _Group) -> None:
        """Afterwards, a declared column has the name that it was declared by."""
        for name in (*(self._options.columns or ()), *self._options.types):
            own = [each for each in group.texts if each == name] or [e for e in group.texts if plain(e) == plain(name)]
            if not own:
                close = get_close_matches(plain(name), list(group.texts), 1)
                hint = f"Did you mean {close[0]}?" if close else "Check its header, separator and skip."
                raise LakehouseError(f"{next(iter(group.files.values()))} has no column {name}.", hint)
            group.texts = {name if each == own[0] else each: text for each, text in group.texts.items()}
            group.inexact = {name if each == own[0] else each: test for each, test in group.inexact.items()}
            group.typed = {name if each == own[0] else each: type_ for each, type_ in group.typed.items()}

    def _taken(self, group: _Group) -> list[str]:
        return list(self._options.columns or group.texts)

    def _is_text(self, group: _Group, name: str) -> bool:
        """Whether its values must be looked at, to know how to read them."""
        declared = self._options.declared.get(name)
        return declared != "string" and (name not in group.typed or (group.typed[name] == "string" and bool(declared)))

    def _study(self, group: _Group, name: str) -> bool:
        """False if there is no more to learn."""
        if name in group.studied or name not in group.profiles:
            return False
        [group.profiles[name]] = profiles_of(group.rows, [group.texts[name]], self._options, self._connection)
        group.studied.add(name)
        return True

    def _settle(self) -> None:
        names = dict.fromkeys(name for group in self._groups for name in self._taken(group))
        found = {name: [self._settled(group, name) for group in self._groups] for name in names}
        self._plan = {
            name: (common_type([type_ for type_, _ in each]), [spelling for _, spelling in each])
            for name, each in found.items()
        }

    def _settled(self, group: _Group, name: str) -> tuple[str | None, Spelling]:
        declared = self._options.declared.get(name)
        if name not in group.profiles:
            return declared or group.typed.get(name), Spelling(".")
        if not declared and not group.profiles[name].values:
            self._study(group, name)
        subject, separator = f"{next(iter(group.files.values()))}: the column {name}", ","
        separator = group.layout.separator if group.layout else separator
        try:
            return settled(subject, group.profiles[name], group.profiles.values(), declared, self._options, separator)
        except AmbiguousError:
            if not self._study(group, name):
                raise
        return self._settled(group, name)

    def _value(self, at: int, name: str, otherwise: str) -> str:
        group, (type_, spellings) = self._groups[at], self._plan[name]
        if name not in group.texts:
            return f"NULL::{sql_type(type_)}"
        if group.typed.get(name) != type_:
            return converted(group.texts[name], type_, spellings[at], otherwise)
        value = group.texts[name].removesuffix("::VARCHAR")
        if name in group.inexact:
            return f"CASE WHEN {group.inexact[name]} THEN {otherwise} ELSE {value}::{sql_type(type_)} END"
        return value

    def _misfit(self, name: str) -> LakehouseError:
        type_, where = self._plan[name][0], str(self._files[0])
        for at, group in enumerate(self._groups):
            for address, file in group.files.items() if name in group.texts else ():
                is_lost = f"{self._value(at, name, 'NULL')} IS NULL AND trim({group.texts[name]}) <> ''"
                is_lost += f" AND {group.has_values}"
                numbered = f"SELECT row_number() OVER () AS number, {is_lost} AS is_lost FROM {group.scan([address])}"
                first = self._connection.execute(f"SELECT number FROM ({numbered}) WHERE is_lost LIMIT 1").fetchall()
                if first:
                    return _misfit(f"{file}, {self._place(group, file, first[0][0])}", name, type_)
        return _misfit(where, name, type_)

    def _place(self, group: _Group, file: File, row: int) -> str:
        if group.layout:
            return f"line {group.layout.line_of(file, row)}"
        if self._format == "parquet":
            return f"row {row}"
        with file.text() as text:
            lines = (number for number, line in enumerate(text, 1) if line.strip())
            return f"line {next(number for at, number in enumerate(lines, 1) if at == row)}"

    def _file_in(self, error: Exception) -> File | None:
        named = (
            file
            for address, file in self._addresses.items()
            if re.search(f"({re.escape(address)}|{re.escape(str(file))})(?![\\w.])", str(error).partition("LINE ")[0])
        )
        return next(named, None)

    def _fault(self, file: File, error: Exception) -> LakehouseError:
        """DuckDB's own message quotes the line."""
        said = str(error)
        line = re.search(r"Error on Line: (\d+)", said)
        where = f"{file}, line {line[1]}" if line else str(file)
        if "unicode" in said.lower() or "UTF-8" in said:
            return file.misencoded()
        if counts := re.search(_COUNTS, said):
            return _other_width(where, "fewer" if int(counts[2]) < int(counts[1]) else "more", int(counts[1]))
        if "aximum line size" in said:
            return LakehouseError(f"{where}: it is over {LONGEST_LINE:,} bytes.", "Check for a quote that never ends.")
        if self._format == "csv":
            return LakehouseError(f"{where}: its quotes cannot be read.", "Double a quote in a value, or set quote.")
        if self._format == "jsonl":
            # DuckDB's own count of lines is one out.
            with file.text() as text:
                odd = (f", line {number}" for number, each in enumerate(text, 1) if not _is_object(each))
                return LakehouseError(
                    f"{file}{next(odd, '')}: it is not one JSON object a line.", "Mend it, or set format."
                )
        return LakehouseError(f"{where} cannot be read as Parquet: {first_line(error)}", "Mend it, or set format.")


_JSON_TYPES = ("boolean", "bigint", "ubigint", "hugeint", "double", "list", "struct")


def _as_written(type_: Any) -> str:
    """A type that DuckDB found in JSON, with text for what it took for dates and the like."""
    if type_.id == "list":
        return f"{_as_written(type_.children[0][1])}[]"
    if type_.id == "struct":
        return f"STRUCT({', '.join(f'{quoted(name)} {_as_written(each)}' for name, each in type_.children)})"
    return str(type_) if type_.id in _JSON_TYPES or str(type_) == "JSON" else "VARCHAR"


def _other_width(where: str, fewer_or_more: str, width: int) -> LakehouseError:
    return LakehouseError(
        f"{where}: it has {fewer_or_more} values than the header's {width}.",
        "Put quotes round a value that has the separator in it, or remove the line if it is a note.",
    )


def _is_object(line: str) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _misfit(where: str, column: str, type_: str) -> LakehouseError:
    hint = "date_format or " if type_.startswith(("date", "timestamp")) else ""
    hint = "decimal_separator or " if type_.startswith(NUMBER_TYPES) else hint
    return LakehouseError(
        f"{where}, column {column}: the value does not fit {type_}.",
        f"Mend it, declare another type, or set {hint}null_text. As a string, a validate step can set it aside.",
    )
