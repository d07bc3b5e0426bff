"""What each format gives the reader: files that are read alike, with their values as they were written."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from connectors.errors import LakehouseError
from connectors.sources.files.file_system import File
from connectors.sql.scannable import Scannable

MOST_COLUMNS = 5000
FILE, ROW = "file_index", "file_row_number"
"""The columns that say where a row is from, as DuckDB names them for Parquet."""
TEXT = duckdb.sqltype("VARCHAR")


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


class StreamedRows(Scannable):
    """The rows of files that we read ourselves. `read` gives `FILE`, `ROW`, and at least the columns named."""

    def __init__(self, types: Mapping[str, pa.DataType], read: Callable[[Sequence[str]], Iterator[pa.Table]]) -> None:
        super().__init__(pa.schema({**types, FILE: pa.int64(), ROW: pa.int64()}))
        self._read = read

    def tables(self, names: Sequence[str], where: pc.Expression | None) -> Iterator[pa.Table]:
        return self._read(names if where is None else self.schema.names)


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
