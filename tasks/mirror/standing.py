"""When a dataset needs a visit, and how fresh it is in Snowflake. Nothing here does any I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from connectors.retry import Failure, failed
from tasks.landing_zone.records import START, ApplyPosition
from tasks.mirror.visit import Reach
from tasks.selection.selection import SelectedDataset


@dataclass
class Standing:
    selected: SelectedDataset
    updated_to: float | None
    failure: Failure | None = None
    visited_at: float = 0.0
    _level_at: ApplyPosition | None = None
    """How far storage had said that it was, before a visit that left Snowflake level."""
    _is_settled: bool = False
    """Whether it has had a second visit there, for the upkeep that follows a batch."""
    _goal: tuple[Sequence[Reach], float | None] | None = None
    """Snapshots that auto-refresh has yet to reach, and the time that they were updated to."""

    def is_level(self, passed: ApplyPosition) -> bool:
        return self._level_at == passed and self.failure is None

    def is_due(self, passed: ApplyPosition) -> bool:
        return self.failure.is_due if self.failure else not (self.is_level(passed) and self._is_settled)

    def put_off(self) -> None:
        self._is_settled = False

    def note_fault(self, error: Exception) -> Failure:
        self.failure = failed(error, self.failure)
        return self.failure

    def note_visit(self, reaches: Sequence[Reach] | None, passed: ApplyPosition, updated_to: float | None) -> None:
        """`passed` and `updated_to` are what storage had said before the visit."""
        is_level = passed == START if reaches is None else _has_reached(reaches, reaches)
        self._is_settled = self._level_at == passed
        self.failure, self._level_at = None, passed if is_level else None
        if is_level or reaches is None:
            self._goal = None
        elif self._goal is None:
            self._goal = reaches, updated_to
        elif _has_reached(reaches, self._goal[0]):
            # Under steady writes Snowflake is never level, and yet it keeps up.
            self.updated_to, self._goal = self._goal[1] or self.updated_to, (reaches, updated_to)


def _has_reached(now: Sequence[Reach], goal: Sequence[Reach]) -> bool:
    return all((each.snowflake or 0) >= (then.lake or 0) for each, then in zip(now, goal, strict=True))
