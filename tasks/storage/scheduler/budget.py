"""How often tables are committed to, where no batch_interval says. A commit costs about ten files, however small."""

_SECONDS_EACH, _MANY, _SECONDS_EACH_OF_MANY = 0.6, 100, 0.15
_MOST_SAVED = 60.0


def interval_for(busy: int) -> float:
    """The seconds between two commits of each of so many tables: 5 for eight, 60 for a hundred, 195 for a thousand."""
    return _SECONDS_EACH * min(busy, _MANY) + _SECONDS_EACH_OF_MANY * max(busy - _MANY, 0)


class CommitBudget:
    """A token bucket, counted in seconds. What a quiet spell saves lets a burst through at once."""

    def __init__(self, now: float) -> None:
        self._empty_at = now - _MOST_SAVED

    def allows(self, busy: int, now: float) -> bool:
        return now - self._empty_at >= interval_for(busy)

    def spend(self, busy: int, now: float) -> None:
        self._empty_at = min(max(self._empty_at + interval_for(busy), now - _MOST_SAVED), now)
