"""Putting the messages of a topic's partitions in the order in which they were produced.

A truncate is in one partition, and acts on all. A key moves to another when partitions are added.
"""

from collections import deque
from collections.abc import Collection, Iterable
from itertools import chain, takewhile
from operator import attrgetter

from connectors.sources.kafka.changes import NEW_KEY
from connectors.sources.kafka.messages import TOMBSTONE, Message

IN_FLIGHT = 1_000_000_000
"""How long, in nanoseconds, a message may be on its way while a later one is in another partition already."""
_MESSAGE_BYTES, _FIELD_BYTES = 600, 150
"""What Python's objects take."""


class PartitionBuffer:
    """The messages of one partition that have been received, and not yet handed over."""

    def __init__(self, offset: int) -> None:
        self.received_to = offset
        self.held: deque[Message] = deque()
        self.size = 0
        self.frontier = 0
        """No later message has an earlier order."""
        self._last_kind = ""

    @property
    def offset(self) -> int:
        """The first that has not been handed over."""
        return int(self.held[0].record.offset) if self.held else self.received_to

    def add(self, messages: Iterable[Message], now: int) -> None:
        for message in messages:
            # The tombstone that goes with a delete has only the broker's coarser, later time.
            if message.kind != TOMBSTONE or self._last_kind != "d":
                self.frontier = max(self.frontier, min(message.order, now))
            message.order, self._last_kind = self.frontier, message.kind
            self.held.append(message)
            self.size += _size(message)
        self.received_to = self.held[-1].record.offset + 1

    def put_back(self, after: int) -> None:
        """Forget the messages of a later order than this, which must then be fetched again."""
        while self.held and self.held[-1].order > after:
            message = self.held.pop()
            self.size -= _size(message)
            self.received_to, self.frontier = message.record.offset, message.order
            # Its order is the frontier already, so a tombstone need not move that.
            self._last_kind = "d"

    def drop(self, count: int) -> None:
        for _ in range(count):
            self.size -= _size(self.held.popleft())


def horizon(buffers: Collection[PartitionBuffer], behind: Collection[PartitionBuffer], now: int) -> int:
    """The order up to which every message is at hand. `behind` are the buffers whose partitions have more."""
    return min(now - IN_FLIGHT, *(buffer.frontier for buffer in behind), now) if len(buffers) > 1 else now


def shed(buffers: Collection[PartitionBuffer], room: int) -> None:
    """Keep the earliest messages, about `room` bytes of them. The rest are needed last."""
    for message in sorted(chain.from_iterable(buffer.held for buffer in buffers), key=attrgetter("order")):
        if (room := room - _size(message)) < 0:
            for buffer in buffers:
                buffer.put_back(message.order)
            return


def ready(buffers: Collection[PartitionBuffer], limit: int | None, *, is_complete: bool) -> list[Message]:
    """The messages up to an order, or all. Unless `is_complete`, the rest of a key change may be yet to come."""
    taken = (takewhile(lambda each: limit is None or each.order <= limit, buffer.held) for buffer in buffers)
    messages = sorted(chain.from_iterable(taken), key=attrgetter("order"))
    for back, last in enumerate(reversed(messages[-2:]), 1):
        if last.kind == "d" and last.has_header(NEW_KEY) and not is_complete and limit is not None:
            return messages[:-back]
        if last.kind != TOMBSTONE:
            break
    return messages


def _size(message: Message) -> int:
    record, fields = message.record, len(message.row) + len(message.before) + len(message.key)
    return len(record.value or b"") + len(record.key or b"") + _MESSAGE_BYTES + _FIELD_BYTES * fields
