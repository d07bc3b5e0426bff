"""What verifying found for one dataset."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from connectors.errors import Problem
from connectors.iceberg.digests import digest
from connectors.iceberg.row_sets import PlaceSet
from tasks.header_columns import KEY, ORIGINALS
from tasks.selection.selection import DatasetConfig
from tasks.storage.target.compare import compare
from tasks.storage.target.load_rows import LoadRows
from tasks.tables.target_table import TargetTable

EXAMPLES = 10


class Example(BaseModel, frozen=True):
    """The key of one row that differs, and how."""

    key: str
    fault: Literal["missing", "extra", "changed", "doubled"]
    columns: tuple[str, ...] = ()


class Finding(BaseModel, frozen=True):
    """The outcome of comparing one dataset with its source."""

    onboarding: str
    dataset: str
    result: Literal["equal", "different", "unproved", "dropped", "skipped", "error"] = "equal"
    is_live: bool = False
    """Whether its tasks were running."""
    time: float = 0.0
    """When it was found, in seconds since 1970."""
    resumed_from: float | None = None
    """If it has rows that an interrupted verification had read: about when that read them."""
    rows: int = 0
    """At the source."""
    compared: int = 0
    """Of those, the rows that were compared."""
    was_reloaded: bool = False
    """Whether it was reloaded first, since the source had changed after its last read."""
    missing: int = 0
    extra: int = 0
    changed: int = 0
    doubled: int = 0
    left_out: int = 0
    """Keys that were not compared, because their changes were still on the way."""
    examples: tuple[Example, ...] = ()
    schema_change: str | None = None
    problem: Problem | None = None

    @property
    def differing(self) -> int:
        return self.missing + self.extra + self.changed + self.doubled

    def unproved(self, cause: str, remedy: str) -> "Finding":
        return self.model_copy(update={"result": "unproved", "problem": Problem(cause=cause, remedy=remedy)})


def proves_equal(findings: Sequence[Finding], *, were_named: bool) -> bool:
    """Whether `verify` passes. What cannot be compared is passed over, unless it was named or there is nothing else."""
    passed_over = () if were_named else ("dropped", "skipped")
    return {each.result for each in findings if each.result not in passed_over} == {"equal"}


def allowing_for_stopped(finding: Finding, task: str) -> Finding:
    """While a task is stopped, changes wait for it and look like differences. A doubled row is never one of those."""
    if finding.result != "different" or finding.doubled:
        return finding
    cause = f"{task} is stopped, so what differs from the source may only be waiting for it."
    return finding.unproved(cause, f"Start {task}, and verify again.")


def compare_rows(
    finding: Finding,
    source: LoadRows,
    table: TargetTable,
    config: DatasetConfig,
    ignoring: Iterable[pa.ChunkedArray] = (),
) -> Finding:
    """`finding`, with how the table differs from the source's rows, apart from the keys in `ignoring`."""
    found = compare(source, table.pending, table.layout.names, ignoring)
    extra = found.missing if config.missing_rows == "delete" else PlaceSet()
    names = [KEY, *table.layout.names, ORIGINALS]
    keys, fields = table.pending.named([KEY]), table.pending.named(names)

    missing = (rows.filter(~found.changed.of(file).holds(at)) for file, at, rows in source.chosen(found.new, [KEY]))
    changed = _first_rows(source.comparable(rows) for _, _, rows in source.chosen(found.changed, names))
    examples = [
        *(Example(key=_key(row), fault="missing") for row in _first_rows(missing)),
        *(Example(key=_key(row), fault="extra") for row in _first_rows(found.rows(extra, keys))),
        *(Example(key=_key(row), fault="doubled") for row in _first_rows(found.rows(found.doubled, keys))),
        *_changed_columns({_key(row): row for row in changed}, map(source.comparable, found.rows(found.stale, fields))),
    ]
    return finding.model_copy(
        update={
            "result": "different" if len(found.new) + len(extra) + len(found.doubled) else "equal",
            "rows": sum(file.rows for file in source.files),
            "compared": found.compared,
            "missing": len(found.new) - len(found.changed),
            "extra": len(extra),
            "changed": len(found.changed),
            "doubled": len(found.doubled),
            "left_out": found.ignored,
            "examples": tuple(examples),
        }
    )


def _changed_columns(source: dict[str, pa.Table], lake: Iterable[pa.Table]) -> Iterator[Example]:
    keys = pa.array(list(source), pa.string())
    for row in _first_rows(rows.filter(pc.is_in(rows[KEY], keys)) for rows in lake):
        theirs = source[_key(row)]
        columns = [name for name in row.column_names if (digest([row[name]], b"") != digest([theirs[name]], b"")).any()]
        yield Example(key=_key(row), fault="changed", columns=tuple(columns))


def _first_rows(batches: Iterable[pa.Table]) -> list[pa.Table]:
    return list(itertools.islice((rows.take([at]) for rows in batches for at in range(len(rows))), EXAMPLES))


def _key(row: pa.Table) -> str:
    return str(row[KEY][0].as_py())
