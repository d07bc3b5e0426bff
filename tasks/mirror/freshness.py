"""When a dataset needs a sync, and how fresh it is in Snowflake. Nothing here does any I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from connectors.retry import Failure, failed
from tasks.landing_zone.records import START, ApplyPosition
from tasks.mirror.sync import SyncPosition
from tasks.selection.selection import SelectedDataset


@dataclass
class DatasetFreshness:
    """What the mirror task remembers of a dataset between passes. `passed` is always storage's apply position."""

    selected: SelectedDataset
    updated_to: float | None
    failure: Failure | None = None
    synced_at: float = 0.0
    _caught_up_at: ApplyPosition | None = None
    """Storage's position just before the last sync, if that sync left Snowflake with the latest snapshots."""
    _is_settled: bool = False
    """Whether it was synced twice at that position. The second picks up the compaction that follows a batch."""
    _goal: tuple[Sequence[SyncPosition], float | None] | None = None
    """Snapshots that auto-refresh has yet to reach, and the time that they were updated to."""

    def is_caught_up(self, passed: ApplyPosition) -> bool:
        return self._caught_up_at == passed and self.failure is None

    def is_due(self, passed: ApplyPosition) -> bool:
        return self.failure.is_due if self.failure else not (self.is_caught_up(passed) and self._is_settled)

    def request_sync(self) -> None:
        self._is_settled = False

    def record_failure(self, error: Exception) -> Failure:
        self.failure = failed(error, self.failure)
        return self.failure

    def record_sync(
        self, positions: Sequence[SyncPosition] | None, passed: ApplyPosition, updated_to: float | None
    ) -> None:
        """`passed` and `updated_to` are what storage had said before the sync."""
        is_caught_up = passed == START if positions is None else _has_reached(positions, positions)
        self._is_settled = self._caught_up_at == passed
        self.failure, self._caught_up_at = None, passed if is_caught_up else None
        if is_caught_up or positions is None:
            self._goal = None
        elif self._goal is None:
            self._goal = positions, updated_to
        elif _has_reached(positions, self._goal[0]):
            # Under steady writes Snowflake is never caught up, and yet it keeps up.
            self.updated_to, self._goal = self._goal[1] or self.updated_to, (positions, updated_to)


def _has_reached(now: Sequence[SyncPosition], goal: Sequence[SyncPosition]) -> bool:
    return all((each.snowflake or 0) >= (then.lake or 0) for each, then in zip(now, goal, strict=True))
