"""Finding out up to what time a log has been read. A quiet stream alone proves nothing: it may be dead."""

import time
from collections import deque

from connectors.types.batch import Position

_PROBE_EVERY = 1.0
_PROBES_KEPT = 600


class LagProbes:
    """Times, each with where the log ended then. A stream that reaches the position has read up to the time."""

    def __init__(self) -> None:
        self._ahead: deque[tuple[int, Position]] = deque(maxlen=_PROBES_KEPT)
        self._next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def start(self) -> int:
        """The time to `add` with the source's answer. It is taken before the question, so it is never too late."""
        self._next = time.monotonic() + _PROBE_EVERY
        return time.time_ns() // 1000

    def add(self, asked_at: int, end: Position) -> None:
        self._ahead.append((asked_at, end))

    def reach(self, position: Position) -> int:
        """The latest time that this position newly proves, in microseconds since 1970, or else 0."""
        proved = 0
        while self._ahead and self._ahead[0][1] <= position:
            proved = max(proved, self._ahead.popleft()[0])
        return proved
