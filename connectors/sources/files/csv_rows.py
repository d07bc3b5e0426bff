"""A CSV's values as text. Arrow splits them, once we have checked the quotes, which it would take in any state."""

import csv
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from connectors.errors import LakehouseError
from connectors.sources.files.csv_layout import VALUE, CsvLayout, layout_of
from connectors.sources.files.csv_syntax import LONGEST_LINE, CsvRow, misquoted
from connectors.sources.files.file_system import File, ReadContext
from connectors.sources.files.groups import FILE, PLACE_TYPES, ROW, FileColumn, FileGroup
from connectors.sql.quoting import literal
from connectors.sql.scannable import StreamedRows
from connectors.types.arrays import Mask, mask, null_where


def csv_groups(files: Sequence[File], context: ReadContext) -> Iterator[FileGroup]:
    alike: dict[CsvLayout, list[File]] = defaultdict(list)
    for file in files:
        if layout := layout_of(file, context.options):
            alike[layout].append(file)
    nulls = ", ".join(map(literal, context.options.null_text))
    for layout, own in alike.items():
        cells = [f"c{at}" for at in range(len(layout.names))]
        texts = [f"(CASE WHEN {cell} NOT IN ({nulls}) THEN {cell} END)" if nulls else cell for cell in cells]
        yield FileGroup(
            own,
            [FileColumn(name, text, is_untyped=context.infers) for name, text in zip(layout.names, texts, strict=True)],
            StreamedRows(pa.schema(dict.fromkeys(cells, pa.string()) | PLACE_TYPES), partial(_tables, layout, own)),
            partial(_place, layout),
            _has_values(layout, cells),
            {"separator": layout.syntax.separator, "skip": str(layout.skip)},
        )


def _has_values(layout: CsvLayout, cells: Sequence[str]) -> str:
    """A condition: that the row is not blank, nor the header again, as where files were joined."""
    again, words = "", {f"c{at}": cell for at, cell in enumerate(layout.header) if cell.strip()}
    if len(words) > 1:
        # After a BOM, quotes are taken for part of the value.
        ignored, (first, word) = literal(f" \ufeff{layout.syntax.quote}"), next(iter(words.items()))
        row, header = f"concat_ws(chr(31), {', '.join(words)})", literal("\x1f".join(words.values()))
        is_header = f"translate({row}, {ignored}, '') = translate({header}, {ignored}, '')"
        again = f"WHEN CASE WHEN contains({first}, {literal(word.strip())}) THEN {is_header} END THEN false "
    # The first value nearly always shows that a row is not blank.
    return f"CASE {again}WHEN c0 >= '!' THEN true ELSE trim(concat({', '.join(cells)}), ' \t') <> '' END"


def _tables(layout: CsvLayout, files: Sequence[File], _: Sequence[str]) -> Iterator[pa.Table]:
    for at, file in enumerate(files):
        yield from (rows.append_column(FILE, [np.full(len(rows), at)]) for rows in _tables_of(layout, file))


def _tables_of(layout: CsvLayout, file: File) -> Iterator[pa.Table]:
    names, count, rest = [f"c{at}" for at in range(len(layout.names))], 0, ""
    before, rows_before = b"", 0
    for block in file.blocks(LONGEST_LINE, layout.lines_before):
        rest = layout.syntax.unfinished(text := rest + block)
        whole_rows = layout.syntax.tightened(text.removesuffix(rest), is_spaced=layout.is_spaced)
        if (columns := _split_even(whole_rows, layout)) is None:
            # A short last block may have too few rows to show what is usual.
            if len(whole_rows) > len(before) // 2:
                before, rows_before = b"", 0
            both = _split_uneven(before + whole_rows, layout, file, count - rows_before)
            columns = [each[rows_before:] for each in both]
        before, rows_before = whole_rows, len(columns[0])
        if len(rest) > LONGEST_LINE:
            break
        yield pa.table([*columns, np.arange(count, count := count + len(columns[0]))], [*names, ROW])
    if rest:
        raise _first_fault(layout, file)


def _split_even(text: bytes, layout: CsvLayout) -> list[pa.ChunkedArray] | None:
    """The quick way. None unless each row has the usual width, and no value beyond the header's."""
    separator, quote, names = layout.syntax.separator, layout.syntax.quote, list(map(str, range(layout.width)))
    # Arrow's separator and quote must be ASCII, and on x86 it overlooks one that follows a NUL.
    if not (separator + quote).isascii() or b"\0" in text:
        return None
    try:
        columns: list[pa.ChunkedArray] = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote or False, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    named, unnamed = columns[: len(layout.names)], columns[len(layout.names) :]
    return named if all(each.null_count == len(each) for each in unnamed) else None


def _split_uneven(text: bytes, layout: CsvLayout, file: File, first_row: int) -> list[pa.Array]:
    """Blank rows may have any width, and others may end in stray separators."""
    try:
        rows = pa.array(list(layout.syntax.reader(io.StringIO(text.decode(), newline=""))), pa.list_(pa.string()))
    except csv.Error:
        raise _first_fault(layout, file) from None
    width, widths = len(layout.names), pc.list_value_length(rows).to_numpy()
    is_blank = ~_has_text(rows)
    if (widths < width)[~is_blank].any() or _has_text(pc.list_slice(rows, width)).any():
        raise _first_fault(layout, file)
    is_kept = widths >= width
    rows, widths, is_value = rows.filter(is_kept), widths[is_kept], ~is_blank[is_kept]
    columns = [pc.list_element(rows, at) for at in range(width)]
    if layout.header:
        starts_like_header = mask(pc.match_substring(columns[0], layout.header[0]))
        is_value &= ~(starts_like_header & mask(pc.equal(columns[-1], layout.header[-1])))
    is_longer = is_value & (widths > widths[is_value].min(initial=widths.max(initial=0)))
    if is_longer.any() and (suspects := _pushed_along(columns, is_longer, is_value & ~is_longer)).any():
        raise LakehouseError(
            f"{file}, {_place(layout, file, first_row + int(suspects.argmax()))}: it has more separators than other "
            "rows, and it is not clear whether the one at its end is stray, or one in a value moved the rest along.",
            "Put quotes round a value that has the separator in it, or give every row as many separators.",
        )
    return [null_where(each, mask(pc.equal(each, ""))) for each in columns]


def _has_text(rows: pa.ListArray) -> Mask:
    return mask(pc.match_substring_regex(pc.binary_join(rows, ""), "[^ \t]"))


def _pushed_along(columns: Sequence[pa.Array], is_longer: Mask, is_usual: Mask) -> Mask:
    """Which longer rows may be like `Doe, John,` under `name,note`, rather than only end in a stray separator.

    Those whose last value is in a column that usual rows may leave blank, and those with a value unlike all of its
    column's usual ones: a number among words, a word among numbers, or one that starts with a space.
    """
    suspects, has_later_value = np.zeros_like(is_longer), np.zeros_like(is_longer)
    for column in reversed(columns):
        is_filled = mask(pc.match_substring_regex(column, "[^ \t]"))
        if not is_filled[is_usual].all() and column is not columns[0]:
            suspects |= is_filled & ~has_later_value
        has_later_value |= is_filled
        for pattern in ("^ ", f"^{VALUE.pattern}$"):
            matches = mask(pc.match_substring_regex(column, pattern))
            if len(usual := np.unique(matches[is_usual & is_filled])):
                suspects |= is_filled & ~np.isin(matches, usual)
    return suspects & is_longer


def _place(layout: CsvLayout, file: File, row: int) -> str:
    lines = (each.line for each in _rows(layout, file) if len(each.cells) >= len(layout.names))
    return f"line {next(itertools.islice(lines, row, None), 'unknown')}"


def _first_fault(layout: CsvLayout, file: File) -> LakehouseError:
    """Arrow does not count lines, so the file is read again."""
    width = len(layout.names)
    for row in _rows(layout, file):
        if layout.syntax.is_wrong(row):
            return misquoted(file, row)
        if "".join(row.cells if len(row.cells) < width else row.cells[width:]).strip(" \t"):
            return LakehouseError(
                f"{file}, line {row.line}: it has {'fewer' if len(row.cells) < width else 'more'} values "
                f"than the header's {width}.",
                "Put quotes round a value that has the separator in it, or remove the line if it is a note.",
            )
    return LakehouseError(f"{file} changed while it was read.", "Run the pipe again.")


def _rows(layout: CsvLayout, file: File) -> Iterator[CsvRow]:
    with file.text() as text:
        yield from (row for row in layout.syntax.rows(text) if row.line > layout.lines_before)
