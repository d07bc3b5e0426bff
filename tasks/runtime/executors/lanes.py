"""How much work may run at once, so that large work bounds memory and yet never holds up a small table."""

from collections.abc import Collection
from enum import Enum, auto


class Lane(Enum):
    """How long a piece of work may take, as far as can be told before it starts."""

    SMALL = auto()
    """Little input for a small table, which is quick whatever it turns out to need."""
    LIGHT = auto()
    """Little input for a large table. That is usually quick, but it may need an index built or files rewritten."""
    LARGE = auto()
    """Much input, such as a load."""


def open_lanes(running: Collection[Lane], width: int) -> set[Lane]:
    """Those in which more may start. Each takes `width` at most, and the last two share half as many again."""
    counts = {lane: sum(each is lane for each in running) for lane in Lane}
    is_shared_full = counts[Lane.LIGHT] + counts[Lane.LARGE] >= most_at_once(width) - width
    return {lane for lane, count in counts.items() if count < width and (lane is Lane.SMALL or not is_shared_full)}


def most_at_once(width: int) -> int:
    """In all lanes together."""
    return 2 * width + width // 2
