"""One topic, while it is being read."""

from collections import Counter
from collections.abc import Sequence

from kafka import TopicPartition

from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.changes import Interpreter
from connectors.sources.kafka.client import Offsets
from connectors.sources.kafka.lanes import IN_FLIGHT, Lane, horizon, ready
from connectors.sources.kafka.layouts import OFFSET, has_envelopes
from connectors.sources.kafka.messages import Message
from connectors.sources.kafka.offsets import Place
from connectors.types.batch import Changes, Position


class Reader:
    def __init__(self, schema_version: SchemaVersion, place: Place) -> None:
        self.schema_version = schema_version
        self.place = place
        topic = schema_version.dataset.name
        self.lanes = {TopicPartition(topic, number): Lane(offset) for number, offset in place.offsets.items()}
        self.limit: int | None = None
        """The order up to which its messages were last ready."""

    @property
    def size(self) -> int:
        return sum(lane.size for lane in self.lanes.values())

    @property
    def is_ordered(self) -> bool:
        """Whether one message can undo another."""
        return has_envelopes(self.schema_version.dataset) or OFFSET.name not in self.schema_version.wanted.key

    def ready(self, ends: Offsets, now: int) -> list[Message]:
        """The messages that none yet to come can precede."""
        lanes = self.lanes.values()
        if not self.is_ordered:
            self.limit = None
            return ready(lanes, None, is_complete=True)
        behind = [lane for partition, lane in self.lanes.items() if lane.received_to < ends[partition]]
        self.limit = horizon(lanes, behind, now)
        is_complete = not behind and all(lane.frontier <= now - IN_FLIGHT for lane in lanes)
        return ready(lanes, self.limit, is_complete=is_complete)

    def take(self, messages: Sequence[Message], position: Position) -> tuple[list[Changes], list[Message]]:
        """Hand over messages that were ready, as changes and rejects."""
        interpreter = Interpreter(self.schema_version, self.place)
        changes = list(interpreter.changes(messages, position))
        counts = Counter(each.record.partition for each in messages)
        for partition, lane in self.lanes.items():
            lane.drop(counts[partition.partition])
            self.place.offsets[partition.partition] = lane.offset
        if self.place.topic_id is None:
            self.place.last_read |= {m.record.partition: (m.record.offset, m.record.timestamp) for m in messages}
        return changes, interpreter.rejected
