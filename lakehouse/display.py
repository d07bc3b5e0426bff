"""Showing things on a terminal. Names and values are always text, never markup or control codes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from connectors.errors import Problem
    from lakehouse.preview import Preview
    from lakehouse.status import DatasetStatus, Status, TaskStatus
    from tasks.findings import Finding

_COLOURS = {
    **dict.fromkeys(("running", "current", "equal"), "green"),
    **dict.fromkeys(("retrying", "waiting", "loading", "storing", "stopped", "dropped"), "yellow"),
    **dict.fromkeys(("error", "suspended", "different"), "red"),
}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

# Piped output is for programs and files, where a folded name could not be searched for.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 100_000)
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value)), style)


def say(text: object, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def complain(problem: Problem, subject: str = "") -> None:
    error_console.print(plain(f"{subject}: {problem.cause}" if subject else problem.cause, "red"), soft_wrap=True)
    if problem.remedy:
        error_console.print(plain(problem.remedy), soft_wrap=True)


def grid(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    rows = list(rows)
    for index, header in enumerate(headers):
        is_number = any(isinstance(row[index], int) for row in rows)
        table.add_column(plain(header), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(c if isinstance(c, Text) else plain(f"{c:,}" if isinstance(c, int) else c) for c in row))
    return table


def show_preview(preview: Preview) -> None:
    rows: list[Sequence[str]] = [
        (each.name, each.rule, each.method, each.reason, each.table) for each in preview.datasets
    ]
    rows += [(each.name, each.rule, "not selected", "", "") for each in preview.excluded]
    console.print(grid(["Dataset", "Rule", "Method", "Why", "Table"], rows), "")
    tasks = [(each.name, each.kind.replace("_", " "), len(each.datasets)) for each in preview.tasks]
    console.print(grid(["Task", "Does", "Datasets"], tasks))
    for warning in (*preview.warnings, *(each.error for each in preview.datasets if each.error)):
        say(warning, "yellow")


def show_status(status: Status) -> None:
    for name in status.unprepared:
        say(f"{name} has not been prepared. lakehouse run starts it.", "yellow")
    if status.tasks:
        tasks = [
            (
                each.name,
                _state(each.state),
                each.datasets,
                _ago(each.last_record_at),
                "" if each.retained_log_bytes is None else decimal(each.retained_log_bytes),
            )
            for each in status.tasks
        ]
        console.print(grid(["Task", "State", "Datasets", "Last record", "Log kept at source"], tasks), "")
        datasets = [
            (each.table, "cdc" if each.method == "cdc" else "reload", _progress(each), each.rows, _changes(each))
            for each in status.datasets
        ]
        console.print(grid(["Table", "Method", "State", "Rows", "Inserts/updates/deletes"], datasets))
    for note, style in _notes(status).items():
        say(note, style)


def show_finding(finding: Finding) -> None:
    counts = {
        "missing from the lake": finding.missing,
        "only in the lake": finding.extra,
        "with other values": finding.changed,
        "in the lake twice": finding.doubled,
        "left out, as they had just changed": finding.left_out,
    }
    details = (
        {
            "dropped": "at the source, so not compared",
            "error": str(finding.problem),
        }.get(finding.result)
        or finding.schema_change
        or ", ".join([f"{finding.rows:,} rows", *(f"{count:,} {what}" for what, count in counts.items() if count)])
    )
    console.print(_state(finding.result, 10) + plain(f"{finding.dataset}: {details}"), soft_wrap=True)
    for example in finding.examples:
        say(f"{'':12}{example.fault} key {example.key}{': ' if example.columns else ''}{', '.join(example.columns)}")


def _notes(status: Status) -> Mapping[str, str]:
    notes = {}
    subjects: list[TaskStatus | DatasetStatus] = [*status.tasks, *status.datasets]
    for each in subjects:
        if each.error:
            notes[f"{each.name}: {each.error}"] = "red"
        if each.waiting_for:
            notes[f"Waiting for {each.waiting_for}."] = "yellow"
    for dataset in status.datasets:
        if dataset.upkeep_error:
            notes[f"{dataset.name}, upkeep: {dataset.upkeep_error}"] = "yellow"
        if dataset.originals:
            notes[f"{dataset.name}: {dataset.originals:,} versions have a value in hdr__originals."] = ""
        if dataset.last_verification and dataset.last_verification.result == "different":
            notes[f"{dataset.name} differed from the source when it was last verified."] = "red"
    for event in [event for event in status.events if event.dataset is None][-3:]:
        notes[f"{event.onboarding}, {_ago(event.time)}: {event.text}"] = ""
    for onboarding, names in status.later_matches.items():
        notes[f"New tables match the rules of {onboarding}: {', '.join(names)}. lakehouse prepare adds them."] = ""
    return notes


def _state(state: str, width: int = 0) -> Text:
    return Text().append(state.ljust(width), _COLOURS[state])


def _progress(dataset: DatasetStatus) -> Text:
    if dataset.load_rows is None:
        return _state(dataset.state)
    estimate = f" of about {dataset.load_estimate:,}" if dataset.load_estimate else ""
    return _state(dataset.state) + Text(f" {dataset.load_rows:,}{estimate}")


def _changes(dataset: DatasetStatus) -> str:
    return f"{dataset.inserts:,} / {dataset.updates:,} / {dataset.deletes:,}"


def _ago(moment: datetime | None) -> str:
    if moment is None:
        return ""
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit} ago"
    return f"{seconds} s ago"
