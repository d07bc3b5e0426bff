"""Where a CSV's header is, and what its columns are called. DuckDB finds the separator."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TextIO

import duckdb

from connectors.errors import LakehouseError
from connectors.schema import literal
from connectors.sources.files.settings import ReadOptions
from connectors.sources.files.shelf import File

LONGEST_LINE = 2_000_000
MOST_COLUMNS = 5000
_HEAD_CHARACTERS, _HEAD_ROWS = 1 << 18, 1100
_SEPARATORS = ",;\t|"
_VALUE = re.compile(r"[-+]?[.,/: -]*\d[\d.,/: -]*")
_TITLE = re.compile(r"#.*|sep=.?|.*:.*|.*\b\d{4}\b.*|\S+( +\S+){2,}")
_NO_VALUE = re.compile(r"n/?a|nan|null|none|unknown|[-?]+|#.*", re.IGNORECASE)
_Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    quote: str
    skip: int
    """The rows before the first with values."""
    names: tuple[str, ...]
    is_spaced: bool = False
    """Whether a space follows each separator, as when it was typed."""
    is_padded: bool = False
    """Whether a row may have too few values."""
    header: tuple[str, ...] = ()
    """As it is written, unless a row of values could be just like it."""

    @property
    def has_values(self) -> str:
        """A condition on `scan`: that the row is not blank, nor the header again, as where files were joined."""
        cells = ", ".join(f"c{at}" for at in range(len(self.names)))
        same = [f"c{at} = {literal(cell)}" for at, cell in enumerate(self.header) if cell]
        again = f"WHEN {' AND '.join(same)} THEN false " if len(same) > 1 else ""
        # The first value nearly always shows that a row is not blank.
        return f"CASE {again}WHEN c0 >= '!' THEN true ELSE trim(concat({cells}), ' \t') <> '' END"

    def texts(self, null_text: Sequence[str]) -> dict[str, str]:
        """By column, an expression on `scan`."""
        texts = [self._unspaced(f"c{at}") if self.is_spaced else f"c{at}" for at in range(len(self.names))]
        if nulls := ", ".join(map(literal, null_text)):
            texts = [f"(CASE WHEN {text} NOT IN ({nulls}) THEN {text} END)" for text in texts]
        return dict(zip(self.names, texts, strict=True))

    def _unspaced(self, cell: str) -> str:
        """DuckDB takes a quote that follows a space for part of the value."""
        text, quote = f"ltrim({cell}, ' ')", literal(self.quote)
        if self.quote:
            is_quoted = f"{cell}[1] = ' ' AND length({text}) > 1 AND {text}[1] = {quote} AND {cell}[-1] = {quote}"
            text = f"CASE WHEN {is_quoted} THEN replace({text}[2:-2], {quote} || {quote}, {quote}) ELSE {text} END"
        return f"nullif({text}, '')"

    def first_short_row(self, address: str, connection: duckdb.DuckDBPyConnection) -> int | None:
        """Of those that are not blank."""
        # With no text for NULL, only padding is NULL.
        rows = replace(self, is_padded=True).scan([address], null="\x01")
        is_short = f"c{len(self.names) - 1} IS NULL AND {self.has_values}"
        numbered = f"SELECT row_number() OVER () AS number, {is_short} AS is_short FROM {rows}"
        found = connection.execute(f"SELECT number FROM ({numbered}) WHERE is_short LIMIT 1").fetchall()
        return int(found[0][0]) if found else None

    def scan(self, addresses: Sequence[str], null: str = "") -> str:
        """Every value as text, in the columns c0, c1, ..."""
        padding = "null_padding = true, parallel = false, " if self.is_padded else ""
        columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(len(self.names)))
        return (
            f"read_csv([{', '.join(map(literal, addresses))}], auto_detect = false, header = false, "
            f"skip = {self.skip}, delim = {literal(self.separator)}, {_quoting(self.quote)}, columns = {{{columns}}}, "
            f"nullstr = {literal(null)}, {padding}hive_partitioning = false, "
            f"compression = 'none', max_line_size = {LONGEST_LINE}, buffer_size = {4 * LONGEST_LINE})"
        )

    def line_of(self, file: File, row: int) -> int:
        """Where a row starts, given its number from 1 among those that DuckDB reads."""
        with file.text() as text:
            reader, line = _rows(text, self.separator, self.quote), 0
            for number, cells in enumerate(reader):
                row -= number >= self.skip and (bool(cells) or len(self.names) == 1)
                if not row:
                    break
                line = reader.line_num
        return int(line) + 1


def plain(name: str) -> str:
    """A header as a column's name: `Customer ID` is customer_id."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_") or name.strip()


def layout_of(file: File, address: str, options: ReadOptions, connection: duckdb.DuckDBPyConnection) -> Layout | None:
    """None for a file with nothing in it."""
    with file.text() as text:
        head = text.read(_HEAD_CHARACTERS)
    if "\0" in head:
        raise file.misencoded()
    if not head.strip():
        return None
    separator = options.separator or _separator(address, options, connection)

    def parted(by: str) -> _Rows:
        return list(itertools.islice(_rows(io.StringIO(head, newline=""), by, options.quote), _HEAD_ROWS))

    if not options.separator and not _is_parted(parted(separator)):
        # For one stray quote, DuckDB would take a separator that is not there, and each line for one value.
        separator = next((each for each in _SEPARATORS if _is_parted(parted(each))), separator)
    rows = parted(separator)
    if not options.header:
        given = tuple(map(plain, options.columns or ()))
        return Layout(separator, options.quote, options.skip or 0, given, is_padded=file.has_short_blanks)
    at = _header_row(file, rows, options) if options.skip is None else options.skip
    header = rows[at] if at < len(rows) else []
    if len(header) == 1 and not options.separator:
        # The commas in a single column belong to its values.
        separator = next(
            (each for each in (separator, *_SEPARATORS) if max(map(len, parted(each)[at:])) == 1), separator
        )
    while header and not header[-1].strip() and not any("".join(row[len(header) - 1 :]).strip() for row in rows):
        header = header[:-1]
    if not 0 < len(header) <= MOST_COLUMNS:
        raise LakehouseError(f"The header of {file} must have 1 to {MOST_COLUMNS:,} columns.", "Check skip.")
    names = [plain(cell) or f"column_{number}" for number, cell in enumerate(header, 1)]
    if repeated := [name for number, name in enumerate(names) if name in names[:number]]:
        raise LakehouseError(
            f"{file}, line {at + 1}: the header has {repeated[0]} twice.",
            "Rename one, or name all the columns yourself, with header: false, skip and columns.",
        )
    is_spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    words = () if any(map(_VALUE.fullmatch, header)) else tuple(header)
    return Layout(separator, options.quote, at + 1, tuple(names), is_spaced, file.has_short_blanks, words)


def _separator(address: str, options: ReadOptions, connection: duckdb.DuckDBPyConnection) -> str:
    lenient = "all_varchar = true, header = false, null_padding = true, strict_mode = false, ignore_errors = true"
    skip = f"skip = {options.skip}, " if options.skip else ""
    given = f"{_quoting(options.quote)}, {skip}comment = '', compression = 'none'"
    query = f"SELECT Delimiter FROM sniff_csv(?, {lenient}, {given}, sample_size = 2048)"
    return str(connection.execute(query, [address]).fetchall()[0][0])


def _is_parted(rows: _Rows) -> bool:
    return 2 * sum(len(row) > 1 for row in rows) >= sum(map(bool, rows))


def _header_row(file: File, rows: _Rows, options: ReadOptions) -> int:
    filled = [[at for at, cell in enumerate(row) if cell.strip()] for row in rows]
    if wanted := {plain(name) for name in (*(options.columns or ()), *options.types)}:
        named = [len(wanted.intersection(map(plain, row))) for row in rows]
        if most := max(named):
            # A title may be one of the names.
            return max((at for at, count in enumerate(named) if count == most), key=lambda at: len(filled[at]) > 1)
    # A title or a note fills one or two cells, and less than half of what the rows after it fill.
    width = max(map(len, filled))
    at = next((at for at, cells in enumerate(filled) if 2 * len(cells) > width), 0)
    below = next((place for place in range(at + 1, len(rows)) if filled[place]), at)
    rows = [["" if cell.strip() in options.null_text else cell.strip() for cell in row] for row in rows]
    if any(filled[:at]) and not (_heads_values(rows[at:], least=1) or _is_title(rows[:at], len(rows[at]))):
        first = next(place for place, cells in enumerate(filled) if cells)
        raise LakehouseError(
            f"{file}: it is not clear whether line {first + 1} or line {at + 1} is the header.",
            f"Set skip: {first} or skip: {at}, the number of lines before it.",
        )
    is_two_headers = below > at and not any(map(_VALUE.fullmatch, rows[below])) and _heads_values(rows[below:], least=2)
    is_value = any(_VALUE.fullmatch(rows[at][place]) for place in filled[at][:1])
    if is_value or is_two_headers or _lacks_names(filled[at], filled[below]):
        raise LakehouseError(
            f"{file}, line {at + 1}: it is not clear whether this is the header.",
            f"If it is, set skip: {at}. If it is a title, skip more. With no header, set header: false and columns.",
        )
    return at


def _heads_values(rows: _Rows, least: int) -> bool:
    """Whether the first row has a word above a column of numbers or dates, at least so many."""
    columns = ([row[at] for row in rows if at < len(row) and row[at]] for at, name in enumerate(rows[0]) if name)
    return any(
        len(values) >= least
        and not (_VALUE.fullmatch(name) or _NO_VALUE.fullmatch(name))
        and all(map(_VALUE.fullmatch, values))
        for name, *values in columns
    )


def _is_title(rows: _Rows, width: int) -> bool:
    """Of the rows above a header so wide. If they were a narrower table, they would be lost."""
    return not any(rows[-1]) or all(
        not any(row) or _TITLE.fullmatch(row[0]) or (len(row) == width and not any(row[1:])) for row in rows
    )


def _lacks_names(header: Sequence[int], row: Sequence[int]) -> bool:
    """Only the first column may have none, as when it numbers the rows."""
    return bool(set(row) - {0, *header})


def _rows(text: TextIO, separator: str, quote: str) -> Any:
    csv.field_size_limit(LONGEST_LINE)
    return csv.reader(
        text, delimiter=separator, quotechar=quote or None, quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    )


def _quoting(quote: str) -> str:
    return f"quote = {literal(quote)}, escape = {literal(quote)}"
