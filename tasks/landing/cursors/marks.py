"""Where the next read by a cursor begins. Nothing here does any I/O.

A transaction takes its cursor's value when it writes, and shows it only when it commits. The overlap is the longest
that this may take, and a floor is low enough for every row that keeps within it.
"""

import itertools
import math
from collections.abc import Sequence

from connectors.sources.cursors import CursorKind
from tasks.landing_zone.cursor_state import HighWaterMark

_MOST_OUTLIERS = 100
_DAY = 86_400
_EARLIEST = -2_208_988_800
"""1900. Earlier values stand for "never", and some databases have no room for an overlap before them."""
_OVERLAP, _CLOCK_CHANGE = 900, 3600


def default_overlap(kind: CursorKind) -> float:
    """In seconds. A timestamp with no zone may be local time, which goes back an hour each autumn."""
    return _OVERLAP + _CLOCK_CHANGE * (kind == "timestamp")


def next_mark(
    kind: CursorKind, overlap: float, last: HighWaterMark | None, highest: Sequence[int], time: int, *, is_whole: bool
) -> HighWaterMark | None:
    """After a read at `time`. `highest` are its highest distinct values that are not in the future, descending."""
    is_number = kind in ("integer", "rowversion")
    if last and is_whole and (not highest or _top(highest, is_number=is_number) < last.highest):
        # The source may have been restored, or its counter reset.
        last = None
    values = [*(each for each in highest if each > last.highest), last.highest] if last else list(highest)
    if not values or (not is_number and values[0] < _EARLIEST):
        return None
    top = _top(values, is_number=is_number)
    if last and top == last.highest and time - last.seen_at >= (overlap + _DAY) * 1e6:
        # Otherwise a table that was written all at once, and never again, would be read whole every time.
        return last.model_copy(update={"floor": top + (_DAY if kind == "date" else 1)})
    if is_number:
        return _counted(overlap, last, top, values[-1], time)
    seen_at = last.seen_at if last and top == last.highest else time
    return HighWaterMark(highest=top, seen_at=seen_at, floor=max(top - math.ceil(overlap), _EARLIEST))


def after_ranges(
    kind: CursorKind, last: HighWaterMark | None, mark: HighWaterMark | None, began: int, ended: int, floor: int | None
) -> HighWaterMark | None:
    """For a read that took from `began` to `ended`. `mark` is what one snapshot at its start would have left.

    Its highest values may be newer than a change to a range that it had already read. `floor` is the lowest of a
    number's highest values when it began.
    """
    if mark is None or (last and mark.highest == last.highest):
        return mark
    if kind not in ("integer", "rowversion"):
        # Instants after the start were left out as being in the future. Local times may not have been.
        floor = mark.floor - (0 if kind == "timestamptz" else math.ceil((ended - began) / 1e6))
    elif last and mark.highest > last.highest:
        floor = mark.floor
    return None if floor is None else HighWaterMark(highest=mark.highest, seen_at=ended, floor=min(floor, mark.floor))


def _counted(overlap: float, last: HighWaterMark | None, top: int, lowest: int, time: int) -> HighWaterMark:
    """A number says nothing of time. But a row yet to commit has a higher one than we saw an overlap ago."""
    if last is None:
        return HighWaterMark(highest=top, seen_at=time, floor=lowest)
    if time - last.seen_at < overlap * 1e6:
        return last
    seen_at = last.seen_at if top == last.highest else time
    return HighWaterMark(highest=top, seen_at=seen_at, floor=max(last.floor, last.highest))


def _top(descending: Sequence[int], *, is_number: bool) -> int:
    """The highest value, but for numbers far above the rest. One such as 999999999 would hide every later change.

    Passing over a true value only has its row read again, until enough others have followed it.
    """
    pairs = itertools.pairwise(descending[: _MOST_OUTLIERS + 1] if is_number else ())
    below_gaps = [lower for higher, lower in pairs if higher - lower > 1000 + abs(lower) // 100]
    return min(below_gaps, default=descending[0])
