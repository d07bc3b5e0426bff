"""Pipes, their runs and the catalog on a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from lakehouse.terminal.output import complain, console, grid, plain, say

if TYPE_CHECKING:
    from tasks.pipes.catalog import Resource
    from tasks.pipes.job import Sample
    from tasks.pipes.runs import Run


def show_sample(sample: Sample) -> None:
    null = plain("NULL", "dim")
    if sample.rows or not sample.note:
        console.print(grid(sample.columns, [[null if cell is None else cell for cell in row] for row in sample.rows]))
    if sample.note:
        say(sample.note)


def show_run(run: Run) -> None:
    if run.error:
        complain(run.error, run.pipe)
    if run.state == "declined":
        say(f"{run.pipe}: nothing was removed.")
    elif run.state == "done" or run.removed or run.files:
        say(f"{run.pipe}: {run}.")
    elif run.notes:
        say(f"{run.pipe}: {'; '.join(run.notes)}.")
    for each in run.rules if run.state == "done" else ():
        say(f"  {each.rule} ({each.test}): {each.failed:,} failed")
    for output in run.outputs[:10]:
        say(f"  {output}")


def show_runs(runs: Sequence[Run], pipe: str) -> None:
    rows = [
        (
            each.number if each.pipe == pipe else f"{each.pipe} {each.number}",
            datetime.fromtimestamp(each.started, UTC).astimezone().isoformat(" ", "seconds"),
            f"{each.user} by {each.trigger}",
            each.state,
            " ".join([each.error.cause, *(f"{note}." for note in each.notes)]) if each.error else str(each),
        )
        for each in runs
    ]
    console.print(grid(["Run", "Started", "Who", "State", "Outcome"], rows))


def show_resources(resources: Sequence[Resource]) -> None:
    rows = [
        (
            each.id,
            each.kind,
            each.folder,
            each.name,
            "" if each.rows is None else each.rows,
            ", ".join(each.tags),
            f"{each.pipe} #{each.run}" if each.pipe else "",
            each.description,
        )
        for each in resources
    ]
    console.print(grid(["Id", "Kind", "Folder", "Name", "Rows", "Tags", "Run", "Description"], rows, ["Id"]))
