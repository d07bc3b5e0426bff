"""Positions for a log that has only an offset for each partition."""

from collections import deque
from typing import NamedTuple

from connectors.sources.kafka.client import Offsets
from connectors.types.batch import Position

_MOST_KEPT = 60


class _Watermark(NamedTuple):
    number: Position
    ends: Offsets
    is_awaited: bool
    """Whether landing wants to be told when it is reached, unlike one that only measures lag."""


class OffsetWatermarks:
    """The partitions' ends at successive times, numbered. A position is the number of the last that was reached."""

    def __init__(self, start: Position) -> None:
        self.reached = self.latest = start
        self._ahead: deque[_Watermark] = deque()

    def add(self, ends: Offsets, *, is_awaited: bool) -> Position:
        # A later one stands for an earlier one. The oldest stays, so that a lagging stream gets somewhere.
        if len(self._ahead) >= _MOST_KEPT and not self._ahead[-1].is_awaited:
            self._ahead.pop()
        self.latest += 1
        self._ahead.append(_Watermark(self.latest, ends, is_awaited))
        return self.latest

    def first_awaited(self) -> Offsets | None:
        return next((each.ends for each in self._ahead if each.is_awaited), None)

    def advance(self, offsets: Offsets) -> bool:
        """Pass those that the offsets have reached, and say whether one was awaited. Other partitions don't count."""
        was_awaited = False
        while self._ahead and all(offsets.get(at, end) >= end for at, end in self._ahead[0].ends.items()):
            self.reached, _, is_awaited = self._ahead.popleft()
            was_awaited |= is_awaited
        return was_awaited
