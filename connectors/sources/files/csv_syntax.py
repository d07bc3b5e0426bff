"""Where a CSV's quotes may be: RFC 4180, but also with spaces round them, and inside a value that has none round it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError

LONGEST_LINE = 2_000_000


class CsvRow(NamedTuple):
    """One row: the number of its first line, its values, and its text as written."""

    line: int
    cells: list[str]
    text: str


@dataclass(frozen=True)
class CsvSyntax:
    """A CSV's separator and quote character."""

    separator: str
    quote: str
    """Empty if there is none."""

    def reader(self, lines: Iterable[str], *, skips_spaces: bool = False) -> Any:
        csv.field_size_limit(LONGEST_LINE)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=skips_spaces,
        )

    def rows(self, lines: Iterable[str]) -> Iterator[CsvRow]:
        """Slowly, and with no check: for the first rows, and to find the line of a fault."""
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        reader = self.reader(noted(), skips_spaces=self.separator != " ")
        try:
            for cells in reader:
                yield CsvRow(reader.line_num - len(taken) + 1, cells, "".join(taken))
                taken.clear()
        except csv.Error:
            yield CsvRow(reader.line_num - len(taken) + 1, [], "".join(taken))

    def unfinished(self, text: str) -> str:
        """The end of some lines, from the first row whose quotes are wrong or still open."""
        if not self.quote or self.quote not in text:
            return ""
        separator, quote, spaces = re.escape(self.separator), re.escape(self.quote), self._spaces
        value = f"{spaces}(?:{self._quoted}{spaces}|[^{separator}{quote} \r\n][^{separator}\r\n]*)?"
        rows = f"^(?:{value}(?:{separator}{value})*[\r\n])*"
        return str(pc.replace_substring_regex(pa.scalar(text), rows, "").as_py())

    def is_wrong(self, row: CsvRow) -> bool:
        return len(row.text) > LONGEST_LINE or bool(self.unfinished(row.text + "\n"))

    def tightened(self, text: str, *, is_spaced: bool) -> bytes:
        """Whole rows without the spaces round their quotes, nor with `is_spaced` those before any value."""
        # The line end also keeps Arrow from dropping a first character that looks like a BOM.
        rows, start, quote = pa.scalar(f"\n{text}"), f"[{re.escape(self.separator)}\r\n]", re.escape(self.quote)
        has_quotes = bool(self._spaces and self.quote) and self.quote in text
        if is_spaced or (has_quotes and pc.match_substring_regex(rows, f"{start} +{quote}|{quote} +{start}").as_py()):
            quoted = self._quoted if has_quotes else r"\z"
            rows = pc.replace_substring_regex(rows, f"({start})(?: *({quoted}) *|{' *' * is_spaced})", r"\1\2")
        return bytes(rows.as_buffer())

    @property
    def _spaces(self) -> str:
        return "" if self.separator == " " else " *"

    @property
    def _quoted(self) -> str:
        return "{0}(?:[^{0}]|{0}{0})*{0}".format(re.escape(self.quote))


def misquoted(file: object, row: CsvRow) -> LakehouseError:
    if len(row.text) > LONGEST_LINE:
        return LakehouseError(
            f"{file}, line {row.line}: it is over {LONGEST_LINE:,} characters.", "Check for a quote that never ends."
        )
    return LakehouseError(
        f"{file}, line {row.line}: its quotes cannot be read.", "Double a quote in a value, or set quote."
    )
