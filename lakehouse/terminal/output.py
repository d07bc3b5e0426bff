"""Lines and tables on a terminal. Names and values are always text, never markup or control codes."""

import re
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from connectors.errors import Problem

COLOURS = {
    **dict.fromkeys(("running", "current", "equal", "done", "ok"), "green"),
    **dict.fromkeys(("new", "declined"), ""),
    **dict.fromkeys(("retrying", "waiting", "loading", "storing", "stale", "stopped", "dropped", "skipped"), "yellow"),
    **dict.fromkeys(("unproved", "warning", "starting"), "yellow"),
    **dict.fromkeys(("error", "suspended", "different", "failed", "interrupted"), "red"),
}
_MOST_FOLDED = 100
"""Longer tables are only aligned, since rich takes a third of a second to lay out a thousand rows."""
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

# Piped output is for programs and files, where a folded name could not be searched for.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 100_000)
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return Text(_printable(value), style)


def _printable(value: object) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def say(text: object, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def complain(problem: Problem, subject: str = "") -> None:
    error_console.print(plain(f"{subject}: {problem.cause}" if subject else problem.cause, "red"), soft_wrap=True)
    if problem.remedy:
        error_console.print(plain(problem.remedy), soft_wrap=True)


def grid(headers: Sequence[str], rows: Sequence[Sequence[object]], whole: Sequence[str] = ()) -> Table | Text:
    """Columns that are `whole` are not broken across lines, so that a name can be copied."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    if len(rows) > _MOST_FOLDED:
        return _aligned([headers, *rows])
    for index, header in enumerate(headers):
        is_number = any(isinstance(row[index], int) for row in rows)
        table.add_column(
            plain(header), justify="right" if is_number else "left", overflow="fold", no_wrap=header in whole
        )
    for row in rows:
        table.add_row(*(c if isinstance(c, Text) else plain(f"{c:,}" if isinstance(c, int) else c) for c in row))
    return table


def _aligned(rows: Sequence[Sequence[object]]) -> Text:
    cells = [[_printable(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if isinstance(cell, int) else str.ljust for cell in rows[-1]]
    lines = (
        "   ".join(pad(cell, size) for pad, cell, size in zip(pads, row, widths, strict=True)).rstrip() for row in cells
    )
    return Text("\n".join(lines), no_wrap=True, overflow="ignore")


def state_label(state: str, width: int = 0) -> Text:
    return Text().append(state.ljust(width), COLOURS[state])
