"""One topic, while it is being read."""

from collections import Counter
from collections.abc import Sequence

from kafka import TopicPartition

from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.changes import ChangeBuilder
from connectors.sources.kafka.client import Offsets
from connectors.sources.kafka.layouts import OFFSET, has_envelopes
from connectors.sources.kafka.messages import Message
from connectors.sources.kafka.ordering import IN_FLIGHT, PartitionBuffer, horizon, ready
from connectors.sources.kafka.resume_token import TopicProgress
from connectors.types.batch import Changes, Position


class TopicReader:
    """The received messages of one topic, which it hands over in the order in which they were produced."""

    def __init__(self, schema_version: SchemaVersion, progress: TopicProgress) -> None:
        self.schema_version = schema_version
        self.progress = progress
        topic = schema_version.dataset.name
        self.buffers = {
            TopicPartition(topic, number): PartitionBuffer(offset) for number, offset in progress.offsets.items()
        }
        self.limit: int | None = None
        """The order up to which its messages were last ready."""

    @property
    def size(self) -> int:
        return sum(buffer.size for buffer in self.buffers.values())

    @property
    def is_ordered(self) -> bool:
        """Whether one message can undo another."""
        return has_envelopes(self.schema_version.dataset) or OFFSET.name not in self.schema_version.wanted.key

    def ready(self, ends: Offsets, now: int) -> list[Message]:
        """The messages that none yet to come can precede."""
        buffers = self.buffers.values()
        if not self.is_ordered:
            self.limit = None
            return ready(buffers, None, is_complete=True)
        behind = [buffer for partition, buffer in self.buffers.items() if buffer.received_to < ends[partition]]
        self.limit = horizon(buffers, behind, now)
        is_complete = not behind and all(buffer.frontier <= now - IN_FLIGHT for buffer in buffers)
        return ready(buffers, self.limit, is_complete=is_complete)

    def take(self, messages: Sequence[Message], position: Position) -> tuple[list[Changes], list[Message]]:
        """Hand over messages that were ready, as changes and rejects."""
        builder = ChangeBuilder(self.schema_version, self.progress)
        changes = list(builder.changes(messages, position))
        counts = Counter(each.record.partition for each in messages)
        for partition, buffer in self.buffers.items():
            buffer.drop(counts[partition.partition])
            self.progress.offsets[partition.partition] = buffer.offset
        if self.progress.topic_id is None:
            self.progress.last_read |= {m.record.partition: (m.record.offset, m.record.timestamp) for m in messages}
        return changes, builder.rejected
