"""The capability to read a streamed table that has no key in ranges of one column's values, so that a read can resume.

The log cannot say which of two equal rows it changed, only that there is one more or one fewer. So a chunk must count
its rows as of an exact position, and equal rows must be in one chunk. Ranges of values do that, and of pages would not.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from pydantic import BaseModel

from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import SchemaVersion
from connectors.types.batch import Position, Rows


@dataclass(frozen=True)
class TableSurvey:
    """About how large a table is now, and what can cut it into ranges."""

    size: int
    """In bytes."""
    rows: int
    indexes: Mapping[str, str]
    """By column id, best first: the name of an index that is sorted by that column."""


class ValueRange(BaseModel, frozen=True):
    """The rows whose value is above `low` and at most `high`. Values are as the source's snapshot gave them."""

    column: str
    """By id."""
    index: str = ""
    """One that finds those rows, if there is any."""
    low: str | None = None
    high: str | None = None
    is_null: bool = False
    """Whether it has the rows with no value instead."""

    def condition(self, name: str, literal: Callable[[str], str], is_null: str = "IS NULL") -> str:
        """`name` is the column's, as SQL."""
        ends = [f"{name} {test} {literal(end)}" for test, end in ((">", self.low), ("<=", self.high)) if end]
        return f"{name} {is_null}" if self.is_null else " AND ".join(ends) or f"{name} IS NOT NULL"


class ExactSnapshot(Protocol):
    """One table, with exactly the transactions that committed before a position which the stream is sure to reach.

    Its methods raise `AlteredError` if the table no longer fits the schema version that it was taken for.
    """

    position: Position
    time: int

    def value_at(self, within: ValueRange, offset: int, *, descending: bool = False) -> str | None:
        """The value of the row that has this many before it in the range. None if there are too few."""

    def rows(self, within: ValueRange | None) -> Iterator[Rows]:
        """None stands for the whole table. It raises unless it has given every row."""

    def cancel(self) -> None:
        """Make calls in other threads end soon, with an error."""

    def close(self) -> None: ...


@runtime_checkable
class RangedLog(Protocol):
    """A change log whose tables that have no key can be read in ranges of values."""

    shares_snapshots: bool
    """Whether several threads may read in one `ExactSnapshot` at once."""

    def survey(self, version: SchemaVersion) -> TableSurvey | None:
        """It is quick, and waits for no lock on the table. None if no index could make its read resume."""

    def exact_snapshot(self, version: SchemaVersion, waiting: Waiting) -> ExactSnapshot:
        """It may hold up the table's writers for a moment."""
