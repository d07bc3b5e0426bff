"""The progress of loads: bars on a terminal, and otherwise a log line now and then."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import structlog
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from lakehouse.terminal.output import error_console, plain
from tasks.onboarding.reports import Report

_LINE_EVERY = 5.0
_logger = structlog.get_logger()


@contextmanager
def load_progress() -> Iterator[Callable[[Mapping[str, Report]], None]]:
    """Gives a function to call with the landing tasks' latest reports, by task name."""
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,} rows"),
        TimeElapsedColumn(),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
    )
    bars: dict[tuple[str, str], TaskID] = {}
    next_line = time.monotonic() + _LINE_EVERY

    def show(reports: Mapping[str, Report]) -> None:
        nonlocal next_line
        loads = {
            (task, name): each
            for task, report in reports.items()
            for name, each in report.datasets.items()
            if each.loaded_rows or each.waiting_for
        }
        for key in bars.keys() - loads.keys():
            progress.remove_task(bars.pop(key))
        for key, each in loads.items():
            if key not in bars and each.loaded_rows:
                bars[key] = progress.add_task(plain(key[1]).plain)
            if key in bars:
                total = max(each.estimated_rows or 0, (each.loaded_rows or 0) + 1) if each.estimated_rows else None
                progress.update(bars[key], completed=each.loaded_rows, total=total)
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _LINE_EVERY
            waits = [each.waiting_for for each in reports.values()] + [each.waiting_for for each in loads.values()]
            for reason in set(filter(None, waits)):
                _logger.info(f"Waiting for {reason}.")
            for (task, name), each in loads.items() if progress.disable else ():
                if each.loaded_rows:
                    _logger.info("Loading.", task=task, dataset=name, rows=each.loaded_rows, of=each.estimated_rows)

    with progress:
        yield show
