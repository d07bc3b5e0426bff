"""Inferring a CSV's separator, where its header is, and what its columns are called."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from connectors.errors import LakehouseError
from connectors.sources.files.csv_syntax import LONGEST_LINE, CsvRow, CsvSyntax, misquoted
from connectors.sources.files.file_system import File
from connectors.sources.files.groups import MOST_COLUMNS, plain
from connectors.sources.files.settings import ReadOptions

_HEAD_CHARACTERS, _HEAD_ROWS = 1 << 18, 1100
_SEPARATORS = ",;\t|"
VALUE = re.compile(r"[-+]?[.,/: -]*\d[\d.,/: -]*")
_TITLE = re.compile(r"#.*|sep=.?|.*:.*|.*\b\d{4}\b.*|\S+( +\S+){2,}")
_NO_VALUE = re.compile(r"n/?a|nan|null|none|unknown|[-?]+|#.*", re.IGNORECASE)
_Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class CsvLayout:
    """A CSV's syntax, header and width. Files with the same layout are read together."""

    syntax: CsvSyntax
    skip: int
    """The rows before the header."""
    lines_before: int
    """Those before the first row of values. A row may take several."""
    names: tuple[str, ...]
    width: int
    """How many values most rows have. Those beyond the names are blank."""
    is_spaced: bool = False
    """Whether a space follows each separator, as when it was typed."""
    header: tuple[str, ...] = ()
    """As it is written, unless a row of values could be just like it."""


def layout_of(file: File, options: ReadOptions) -> CsvLayout | None:
    """None for a file with nothing in it."""
    with file.text() as text:
        head, is_whole = text.read(_HEAD_CHARACTERS) + text.readline(LONGEST_LINE), not text.read(1)
    # UTF-16 has a NUL beside each ASCII character, if only its first line end.
    if re.match("[^\r\n\0]*[\r\n]?\0", head):
        raise file.misencoded()
    if is_whole and not head.strip():
        return None
    parted = {}
    for separator in options.separator or _SEPARATORS.replace(options.quote or "\0", ""):
        syntax = CsvSyntax(separator, options.quote)
        rows = list(itertools.islice(syntax.rows(io.StringIO(head, newline="")), _HEAD_ROWS))
        # The last may have been cut short inside its quotes.
        parted[separator] = rows if is_whole else rows[:-1] or rows
    separator = _separator(file, {each: [row.cells for row in rows] for each, rows in parted.items()}, options)
    rows, at = parted[separator], options.skip or 0
    if options.header and options.skip is None:
        at = _header_row(file, rows, options)
    if options.header and at < len(rows) and len(rows[at].cells) == 1:
        # The commas in a single column belong to its values.
        absent = (each for each in (separator, *parted) if all(len(row.cells) < 2 for row in parted[each][at:]))
        rows = parted[separator := next(absent, separator)]
    layout = _layout(file, CsvSyntax(separator, options.quote), rows, at, options)
    if is_whole and len(rows) < _HEAD_ROWS:
        _require_rows(file, layout, rows, options)
    return layout


def _separator(file: File, parted: dict[str, _Rows], options: ReadOptions) -> str:
    """The one that splits every row from the earliest on, and then the one that gives the most rows one width."""
    wanted = {plain(name) for name in options.named}

    def merit(separator: str) -> tuple[int, ...]:
        rows = [row for row in parted[separator][options.skip or 0 :] or parted[separator] if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        count = max(widths.values(), default=0) if options.header else widths[len(options.columns or ())]
        named = max((len(wanted.intersection(map(plain, row))) for row in rows[:30] if len(row) > 1), default=0)
        if not count or (2 * widths.total() < len(rows) and named < 2):
            return ()
        table = list(itertools.takewhile(lambda row: len(row) > 1, reversed(rows)))
        commas = [cell for row in table[:-1] for cell in row if "," in cell]
        has_decimal_commas = bool(commas) and separator != "," and all(map(VALUE.fullmatch, commas))
        has_decimal_commas = has_decimal_commas and not any(map(VALUE.fullmatch, table[-1]))
        # Values seldom have tabs.
        return named, has_decimal_commas, len(table), count, separator == "\t"

    merits = {separator: merit(separator) for separator in parted}
    best, *others = (separator for separator, each in merits.items() if each == max(merits.values()))
    if others and merits[best]:
        raise LakehouseError(
            f"{file}: it is not clear whether {best} or {others[0]} parts its values.", "Set separator."
        )
    return best


def _layout(file: File, syntax: CsvSyntax, rows: Sequence[CsvRow], at: int, options: ReadOptions) -> CsvLayout:
    before, after = rows[: at + options.header], rows[at + options.header :]
    lines = [len(io.StringIO(row.text, newline="").readlines()) for row in before]
    for place, row in enumerate(before):
        # A title may have any quotes, as long as they swallow no other line.
        if (place == at or lines[place] > 1) and syntax.is_wrong(row):
            raise misquoted(file, row)
    header = list(options.columns or ()) if not options.header else rows[at].cells if at < len(rows) else []
    while header and not header[-1].strip() and not any("".join(row.cells[len(header) - 1 :]).strip() for row in after):
        header = header[:-1]
    if not 0 < len(header) <= MOST_COLUMNS:
        remedy = "Check skip." if options.header else "With header: false, columns names them."
        raise LakehouseError(f"The header of {file} must have 1 to {MOST_COLUMNS:,} columns.", remedy)
    names = tuple(plain(cell) or f"column_{number}" for number, cell in enumerate(header, 1))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LakehouseError(
            f"{file}, line {before[-1].line if before else 1}: the header has {repeated[0]} twice.",
            "Rename one, or name all the columns yourself, with header: false, skip and columns.",
        )
    # Some programs end each row with a separator.
    widths = Counter(len(row.cells) for row in after if any(row.cells) and not any(row.cells[len(names) :]))
    width = max(len(names), max(widths, key=widths.__getitem__, default=0))
    if not options.header:
        return CsvLayout(syntax, at, sum(lines), names, width)
    is_spaced = 0 < len(header) - 1 <= re.sub('"[^"]*"', "", rows[at].text).count(f"{syntax.separator} ")
    words = () if any(map(VALUE.fullmatch, header)) else tuple(header)
    return CsvLayout(syntax, at, sum(lines), names, width, is_spaced and syntax.separator != " ", words)


def _require_rows(file: File, layout: CsvLayout, rows: Sequence[CsvRow], options: ReadOptions) -> None:
    """Refuse a whole file that gives no row, unless it is only a header: it would empty the target."""
    filled = [row for row in rows if "".join(row.cells).strip()]
    if any(row.line > layout.lines_before for row in filled):
        return
    like_rows = [row for row in filled if 2 * sum(map(bool, row.cells)) > len(layout.names)]
    has_values = any(VALUE.fullmatch(cell) for row in like_rows for cell in row.cells)
    is_unsure = options.skip is None and not options.columns and len(filled) > 1
    # Rows may be inside the header's quotes, or end in something that is no line end to us. With skip, the header's
    # place is known, and one such line is taken for a wrapped name.
    line = f"[\r\n]+.*{re.escape(layout.syntax.separator)}.*"
    hidden = f"{line * (1 if options.skip is None else 2)}|[\v\f\x1e\x85\u2028]"
    is_unsure |= any(re.search(hidden, cell) for row in like_rows for cell in row.cells)
    if len(like_rows) > 1 or (has_values and not (options.header and options.skip == 0)) or is_unsure:
        raise LakehouseError(
            f"{file} has data, but no row after line {layout.lines_before}.",
            "Check skip, header and its line ends. If it is only a header, set skip to the number of rows before that.",
        )


def _header_row(file: File, head: Sequence[CsvRow], options: ReadOptions) -> int:
    rows = [row.cells for row in head]
    filled = [[at for at, cell in enumerate(row) if cell.strip()] for row in rows]
    if wanted := {plain(name) for name in options.named}:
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
            f"{file}: it is not clear whether line {head[first].line} or line {head[at].line} is the header.",
            f"Set skip: {first} or skip: {at}, the number of rows before it.",
        )
    is_two_headers = below > at and not any(map(VALUE.fullmatch, rows[below])) and _heads_values(rows[below:], least=2)
    is_value = any(VALUE.fullmatch(rows[at][place]) for place in filled[at][:1])
    is_comment = (
        at > 0 and all(row.text.startswith("#") for row in head[: at + 1]) and not _heads_values(rows[at:], least=1)
    )
    # Only the first column may have no name, as when it numbers the rows.
    unnamed = set(filled[below]) - {0, *filled[at]}
    if is_value or is_comment or is_two_headers or unnamed:
        raise LakehouseError(
            f"{file}, line {head[at].line}: it is not clear whether this is the header.",
            f"If it is, set skip: {at}. If it is a title, skip more. With no header, set header: false and columns.",
        )
    return at


def _heads_values(rows: _Rows, least: int) -> bool:
    """Whether the first row has a word above a column of numbers or dates, at least so many."""
    columns = ([row[at] for row in rows if at < len(row) and row[at]] for at, name in enumerate(rows[0]) if name)
    return any(
        len(values) >= least
        and not (VALUE.fullmatch(name) or _NO_VALUE.fullmatch(name))
        and all(map(VALUE.fullmatch, values))
        for name, *values in columns
    )


def _is_title(rows: _Rows, width: int) -> bool:
    """Whether the rows above a header so wide are a title. If they were a narrower table, they would be lost."""
    return not any(rows[-1]) or all(
        not any(row) or _TITLE.fullmatch(row[0]) or (len(row) == width and not any(row[1:])) for row in rows
    )
