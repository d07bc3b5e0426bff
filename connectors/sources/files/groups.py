"""Files that are read alike, and their columns: values as they were written, and what their folders' names say."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import cast
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from connectors.errors import LakehouseError
from connectors.sources.files.file_system import File
from connectors.sources.files.settings import ReadOptions
from connectors.sql.quoting import literal
from connectors.sql.scannable import Scannable

MOST_COLUMNS = 5000
FILE, ROW = "file_index", "file_row_number"
"""The columns that say where a row is from, as DuckDB names them for Parquet."""
PLACE_TYPES = {FILE: pa.int64(), ROW: pa.int64()}
TEXT = duckdb.sqltype("VARCHAR")
_NULL_FOLDERS = ("", "__HIVE_DEFAULT_PARTITION__")


@dataclass(frozen=True)
class FileColumn:
    """One column of a `FileGroup`, before it is converted to the type that it has in the result."""

    name: str
    sql: str
    """An expression on its group's rows."""
    type: DuckDBPyType = field(default_factory=lambda: TEXT)
    is_untyped: bool = False
    """Whether it is text that may stand for another type."""
    fault: LakehouseError | None = None
    """Why it cannot be read, which matters only if it is taken."""
    has_points: bool = False
    """Whether it is the text of JSON's numbers, whose fractions follow a point whatever the options say."""
    folder: str | None = None
    """An expression for the text that a folder's name gives for it too."""


@dataclass(frozen=True)
class FileGroup:
    """Files with the same format and columns, which are scanned together."""

    files: Sequence[File]
    columns: Sequence[FileColumn]
    rows: str | Scannable
    """With `FILE`, a place in `files`, and `ROW`."""
    place: Callable[[File, int], str]
    """A `ROW` as a person would look for it."""
    where: str = "true"
    options: Mapping[str, str] = field(default_factory=dict)
    """What was found out about a CSV's layout, as it would be written."""


def parts_of(type_: DuckDBPyType) -> dict[str, DuckDBPyType]:
    """A struct's fields, or a map's key and value."""
    return cast("dict[str, DuckDBPyType]", dict(type_.children))


def plain(name: str) -> str:
    """A header as a column's name: `Customer ID` is customer_id."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_") or name.strip()


def case_clashes(names: Sequence[str]) -> dict[str, str]:
    """For each name that SQL could not tell from another, that other."""
    first: dict[str, str] = {}
    found: dict[str, str] = {}
    for name in names:
        if name.lower() in first:
            found |= {first[name.lower()]: name, name: first[name.lower()]}
        first.setdefault(name.lower(), name)
    return found


def with_partitions(groups: Sequence[FileGroup], options: ReadOptions) -> list[FileGroup]:
    """With a column for each folder such as region=north. A file that is under no folder for a key has NULL."""
    found = [[_partitions(file, options.null_text) for file in group.files] for group in groups]
    every = [each for own in found for each in own]
    names = {key.lower(): key for each in reversed(every) for key in each}
    extended = list(groups)
    for key in dict.fromkeys(key.lower() for each in every for key in each):
        values = [[{k.lower(): v for k, v in each.items()}.get(key) for each in own] for own in found]
        is_declared = plain(key) in map(plain, options.declared)
        type_ = "VARCHAR" if is_declared else _type_of([value for own in values for value in own if value])
        extended = [_with_column(group, names[key], own, type_) for group, own in zip(extended, values, strict=True)]
    return extended


def _with_column(group: FileGroup, name: str, values: Sequence[str | None], type_: str) -> FileGroup:
    text = f"[{', '.join(literal(each) if each else 'NULL::VARCHAR' for each in values)}][{FILE}::BIGINT + 1]"
    columns = [replace(each, folder=text) if plain(each.name) == plain(name) else each for each in group.columns]
    if not any(each.folder == text and plain(each.name) == plain(name) for each in columns):
        columns.append(FileColumn(name, f"({text})::{type_}", duckdb.sqltype(type_)))
    return replace(group, columns=columns)


def _partitions(file: File, null_text: Sequence[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for folder in file.entry.path.split("/")[:-1]:
        if not (parts := re.fullmatch("([^=]+)=(.*)", folder, re.DOTALL)):
            continue
        key, text = (unquote(each, errors="surrogateescape") for each in parts.groups())
        value = None if text in (*_NULL_FOLDERS, *null_text) else text
        remedy = "Rename the folder, or set folder_columns: false."
        if re.search("[\0\ud800-\udfff]", key + text):
            raise LakehouseError(f"{file}: the name of a folder is not text in UTF-8.", remedy)
        if any(own != value for other, own in found.items() if other.lower() == key.lower()):
            raise LakehouseError(f"{file} is in two folders that give {key} different values.", remedy)
        found[key] = value
    return found


def _type_of(values: Sequence[str]) -> str:
    """Text, unless every value is spelt just as a number or a date would be."""
    if values and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", each) for each in values):
        return "BIGINT"
    try:
        return "DATE" if values and all(str(date.fromisoformat(each)) == each for each in values) else "VARCHAR"
    except ValueError:
        return "VARCHAR"
