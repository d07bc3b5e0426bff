"""Putting the messages of a topic's partitions in the order in which they were produced.

A truncate is in one partition, and acts on all. A key moves to another when partitions are added.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import chain, islice
from operator import attrgetter

from connectors.sources.kafka.changes import NEW_KEY
from connectors.sources.kafka.messages import TOMBSTONE, Message

IN_FLIGHT = 1_000_000_000
"""How long, in nanoseconds, a message may be on its way while a later one is in another partition already."""
_MESSAGE_BYTES, _FIELD_BYTES = 600, 150
"""What Python's objects take."""
_ORDER, _SIZE = attrgetter("order"), attrgetter("size")


class PartitionBuffer:
    """The messages of one partition that have been received, and not yet handed over."""

    def __init__(self, offset: int) -> None:
        self.received_to = offset
        self.held: list[Message] = []
        self.size = 0
        self.frontier = 0
        """No later message has an earlier order."""
        self._last_kind = ""

    @property
    def offset(self) -> int:
        """The first that has not been handed over."""
        return self.held[0].record.offset if self.held else self.received_to

    def add(self, messages: Sequence[Message], now: int) -> None:
        frontier, last_kind = self.frontier, self._last_kind
        for message in messages:
            # The tombstone that goes with a delete has only the broker's coarser, later time.
            if message.order > frontier and now > frontier and (last_kind != "d" or message.kind != TOMBSTONE):
                frontier = message.order if message.order < now else now
            record, fields = message.record, len(message.row) + len(message.before) + len(message.key)
            message.size = len(record.value or b"") + len(record.key or b"") + _MESSAGE_BYTES + _FIELD_BYTES * fields
            message.order, last_kind = frontier, message.kind
        self.frontier, self._last_kind = frontier, last_kind
        self.held += messages
        self.size += sum(map(_SIZE, messages))
        self.received_to = self.held[-1].record.offset + 1

    def put_back(self, after: int) -> None:
        """Forget the messages of a later order than this, which must then be fetched again."""
        while self.held and self.held[-1].order > after:
            message = self.held.pop()
            self.size -= message.size
            self.received_to, self.frontier = message.record.offset, message.order
            # Its order is the frontier already, so a tombstone need not move that.
            self._last_kind = "d"

    def drop(self, count: int) -> None:
        self.size -= sum(map(_SIZE, islice(self.held, count)))
        del self.held[:count]


def horizon(buffers: Collection[PartitionBuffer], behind: Collection[PartitionBuffer], now: int) -> int:
    """The order up to which every message is at hand. `behind` are the buffers whose partitions have more."""
    return min(now - IN_FLIGHT, *(buffer.frontier for buffer in behind), now) if len(buffers) > 1 else now


def shed(buffers: Collection[PartitionBuffer], room: int) -> None:
    """Keep the earliest messages, about `room` bytes of them. The rest are needed last."""
    for message in sorted(chain.from_iterable(buffer.held for buffer in buffers), key=_ORDER):
        if (room := room - message.size) < 0:
            for buffer in buffers:
                buffer.put_back(message.order)
            return


def ready(buffers: Collection[PartitionBuffer], limit: int | None, *, is_complete: bool) -> list[Message]:
    """The messages up to an order, or all. Unless `is_complete`, the rest of a key change may be yet to come."""
    taken = (
        each.held if limit is None else each.held[: bisect_right(each.held, limit, key=_ORDER)] for each in buffers
    )
    messages = sorted(chain.from_iterable(taken), key=_ORDER)
    for back, last in enumerate(reversed(messages[-2:]), 1):
        if last.kind == "d" and last.has_header(NEW_KEY) and not is_complete and limit is not None:
            return messages[:-back]
        if last.kind != TOMBSTONE:
            break
    return messages
