import codecs
import gzip
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import duckdb
import pyarrow as pa

from connectors.errors import LakehouseError
from connectors.folders.folder import BLOCK_BYTES
from connectors.sql import duck
from connectors.sql.quoting import literal
from connectors.targets.exports.fields import ExportField, formatted
from connectors.targets.exports.settings import CsvSettings
from connectors.targets.spreadsheets import defused
from connectors.types.arrays import text_parts
from connectors.types.exact_casts import fitted, misfit
from connectors.types.schema import element_of

_TOO_LONG, _UNENCLOSED = "lakehouse: too long", "lakehouse: cannot be enclosed"


class CsvExport:
    """The writer of one CSV file, whose lines DuckDB makes, so that no value passes through Python."""

    def __init__(self, name: str, settings: CsvSettings, fields: Sequence[ExportField]) -> None:
        self._name = name
        self._settings = settings
        self._fields = fields
        self._end = "\r\n" if settings.line_ends == "dos" else "\n"
        suffixes = {"gz": "gzip", "zip": "zip"}
        self._compression = settings.compression or suffixes.get(name.lower().rpartition(".")[2], "none")

    def write(self, sink: Any, batches: Iterable[pa.Table], earlier: IO[bytes] | None) -> None:
        """`earlier` is a file to append to. Its rows are copied first."""
        settings, encoder = self._settings, codecs.getincrementalencoder(self._settings.encoding)()
        is_utf8 = codecs.lookup(settings.encoding).name == "utf-8"
        with duck.connect(enable_external_access=False) as connection, self._compressed(sink) as file:
            names = pa.table({f"c{at}": [each.name] for at, each in enumerate(self._fields)})
            header = "".join(str(each, "utf-8") for each in self._lines(connection, names, is_header=True))
            ending = "" if settings.ending_line is None else settings.ending_line + self._end
            head, tail = header * settings.header, header * settings.footer + ending
            try:
                for text in self._rows_of(earlier, head, tail) if earlier else [head]:
                    file.write(encoder.encode(text))
                for rows in batches:
                    for lines in self._lines(connection, self._typed(rows), is_header=False):
                        file.write(lines if is_utf8 else encoder.encode(str(lines, "utf-8")))
                file.write(encoder.encode(tail, final=True))
            except UnicodeError:
                raise LakehouseError(
                    f"{self._name} has, or would have, a character that is not in {settings.encoding}.",
                    "Choose an encoding that has them all, such as utf-8.",
                ) from None

    def _typed(self, rows: pa.Table) -> pa.Table:
        def typed(field: ExportField) -> pa.Array:
            is_odd = field.type in ("uuid", "binary") or element_of(field.type)
            return fitted(field.values(rows), field.type, "string" if is_odd else field.type, field.name)

        return pa.table({f"c{at}": typed(field) for at, field in enumerate(self._fields)})

    def _lines(self, connection: duckdb.DuckDBPyConnection, rows: pa.Table, *, is_header: bool) -> Iterator[memoryview]:
        texts = [f"c{at}" if is_header else formatted(f"c{at}", each) for at, each in enumerate(self._fields)]
        cells = [self._cell(f"t{at}", at, is_header=is_header) for at in range(len(texts))]
        line = f"concat_ws({literal(self._settings.separator)}, {', '.join(cells)}) || {literal(self._end)}"
        as_text = connection.from_arrow(rows).select(", ".join(f"{text} AS t{at}" for at, text in enumerate(texts)))
        try:
            lines = as_text.select(line).to_arrow_table().column(0)
        except duckdb.Error as error:
            raise self._explained(error) from None
        return (text_parts(chunk)[1].data for chunk in lines.chunks)

    def _cell(self, text: str, at: int, *, is_header: bool) -> str:
        settings, field = self._settings, self._fields[at]
        null = settings.null_text if field.settings.null_text is None else field.settings.null_text
        if (is_header or field.type == "string") and settings.formulas == "escape":
            text = defused(text)
        if length := field.settings.length:
            if not is_header:
                text = f"CASE WHEN length({text}) > {length} THEN error('{_TOO_LONG} {at}') ELSE {text} END"
            if settings.pad:
                # A name is cut where it would shift the fields after it.
                size = length if not settings.separator else f"greatest({length}, length({text})::INT)"
                text, null = f"rpad({text}, {size}, ' ')", null.ljust(length)
        # A line with nothing on it is no row.
        null = null or settings.enclosure * 2 * (len(self._fields) == 1)
        return f"coalesce({self._enclosed(text, null, at, is_header=is_header)}, {literal(null)})"

    def _enclosed(self, text: str, null: str, at: int, *, is_header: bool) -> str:
        separator, quote = self._settings.separator, self._settings.enclosure
        field = self._fields[at]
        enclosed = f"{literal(quote)} || replace({text}, {literal(quote)}, {literal(quote * 2)}) || {literal(quote)}"
        if quote and self._settings.force_enclosure:
            return enclosed
        if not is_header and field.is_plain and not re.search(r"[\w :.+\\-]", separator + quote):
            return text
        # Some spreadsheets split at semicolons and tabs, and would find a formula after one.
        risky = ["\r", "\n", separator, quote, *(";\t," if quote and (is_header or field.type == "string") else "")]
        is_risky = f"regexp_matches({text}, {literal('|'.join(map(re.escape, filter(None, risky))))})"
        if not quote:
            return f"CASE WHEN {is_risky} THEN error('{_UNENCLOSED} {at}') ELSE {text} END"
        return f"CASE WHEN {is_risky} OR {text} IN ('', {literal(null)}) THEN {enclosed} ELSE {text} END"

    def _explained(self, error: duckdb.Error) -> LakehouseError:
        if not (match := re.search(f"({_TOO_LONG}|{_UNENCLOSED}) ([0-9]+)", str(error))):
            return misfit(f"a number or date field of {self._name}", "its format")
        field = self._fields[int(match[2])]
        if match[1] == _TOO_LONG:
            return misfit(field.name, f"its length of {field.settings.length}")
        return LakehouseError(f"A value of {field.name} has the separator or a line end in it.", "Set an enclosure.")

    def _rows_of(self, earlier: IO[bytes], head: str, tail: str) -> Iterator[str]:
        """A file's text without its tail."""
        unlike = LakehouseError(
            f"{self._name} does not begin and end as this export does, so rows cannot be appended to it.",
            "Give the export the same fields and settings, or write another file.",
        )
        with ExitStack() as stack:
            try:
                if self._compression == "zip":
                    archive = stack.enter_context(zipfile.ZipFile(earlier))
                    [member] = archive.namelist()
                    earlier = archive.open(member)
                stream: Any = gzip.open(earlier) if self._compression == "gzip" else earlier  # noqa: SIM115
                text = stack.enter_context(io.TextIOWrapper(stream, self._settings.encoding, newline=""))
                held = text.read(len(head) + BLOCK_BYTES)
                if held and not held.removeprefix("\ufeff").startswith(head):
                    raise unlike
                while more := text.read(BLOCK_BYTES):
                    yield held[: -len(tail) or None]
                    held = held[-len(tail) :] + more if tail else more
            except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, ValueError):
                raise unlike from None
        if held and not held.endswith(tail):
            raise unlike
        rows = held.removesuffix(tail) if held else head
        yield rows if not rows or rows.endswith("\n") else rows + self._end

    @contextmanager
    def _compressed(self, sink: Any) -> Iterator[Any]:
        if self._compression == "gzip":
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=sink, mtime=0) as file:
                yield file
        elif self._compression == "zip":
            stem = re.sub(r"(?i)(\.csv)?\.zip$", "", self._name.rpartition("/")[2])
            with (
                zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
                archive.open(stem if "." in stem else f"{stem}.csv", "w", force_zip64=True) as member,
            ):
                yield member
        else:
            yield sink
