"""Which topics are being read, from where, and why the others are not."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from kafka import TopicPartition

from connectors.errors import LakehouseError
from connectors.retry import Failure, failed
from connectors.sources.capabilities.log_options import Replay
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.catalog import KafkaCatalog
from connectors.sources.kafka.changes import ChangeBuilder
from connectors.sources.kafka.client import KafkaClient, Offsets, TopicError
from connectors.sources.kafka.layouts import OFFSET, has_envelopes
from connectors.sources.kafka.messages import Message
from connectors.sources.kafka.ordering import IN_FLIGHT, PartitionBuffer, horizon, ready
from connectors.sources.kafka.resume_token import KafkaResumeToken, Ranges, TopicProgress
from connectors.types.batch import Changes, Position

_GAP_REMEDY = (
    "Run lakehouse resume '{topic}' to go on without those messages. Have the producer send its rows again, "
    "as a Debezium snapshot does, and consider a longer retention.ms."
)


class TopicReader:
    """The received messages of one topic, which it hands over in the order in which they were produced."""

    def __init__(self, schema_version: SchemaVersion, progress: TopicProgress) -> None:
        self.schema_version = schema_version
        self.progress = progress
        self.topic = topic = schema_version.dataset.name
        self.buffers = {TopicPartition(topic, at): PartitionBuffer(offset) for at, offset in progress.offsets.items()}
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


class TopicReaders:
    """A reader for each followed topic that has no fault. The others are tried again under the retry policy."""

    def __init__(self, client: KafkaClient, catalog: KafkaCatalog, token: KafkaResumeToken) -> None:
        self.active: dict[str, TopicReader] = {}
        self.token = token
        self.faults: dict[str, LakehouseError] = {}
        self.notes: list[tuple[str, str]] = []
        self.schema_versions: dict[str, SchemaVersion] = {}
        self.client = client
        self.catalog = catalog
        self._replays: Mapping[str, Replay] = {}
        self._failures: dict[str, Failure] = {}

    def buffers(self) -> dict[TopicPartition, PartitionBuffer]:
        return {partition: buffer for each in self.active.values() for partition, buffer in each.buffers.items()}

    def set_replays(self, replays: Mapping[str, Replay]) -> None:
        # A reload or a resume may be the remedy, so it need not wait.
        self._failures = {
            name: each for name, each in self._failures.items() if replays.get(name) == self._replays.get(name)
        }
        self._replays = replays

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self.schema_versions = {name: some[-1] for name, some in schema_versions.items() if some}
        self.token.topics = {name: progress for name, progress in self.token.topics.items() if name in schema_versions}
        self.revise()

    def revise(self) -> None:
        """Take in what the catalog, the schema versions and the replays now say."""
        wanted = [name for name in self.schema_versions if name in self.catalog.topics]
        self.faults = {name: fault for name, fault in self.faults.items() if name in wanted}
        self.active = {name: each for name, each in self.active.items() if name in wanted and self._goes_on(name, each)}
        waiting = {name for name, failure in self._failures.items() if not failure.is_due}
        due = [name for name in wanted if name not in self.active and name not in waiting]
        for name, ranges in self._ranges([name for name in due if self._has_latest_columns(name)]).items():
            self._open(name, ranges)

    def stop(self, topics: Collection[str], fault: LakehouseError) -> None:
        """What they hold is read again later."""
        for name in topics:
            self.active.pop(name, None)
            self.faults[name], self._failures[name] = fault, failed(fault, self._failures.get(name))

    def clear_fault(self, name: str) -> None:
        """Once the topic has moved on, or has nothing to read. Opening it does not show that its messages can be."""
        self.faults.pop(name, None)
        self._failures.pop(name, None)

    def look_for_gaps(self) -> None:
        self.active.clear()
        self.revise()

    def _has_latest_columns(self, name: str) -> bool:
        """Settings that don't fit what the messages show leave a topic in its old schema version."""
        return self.schema_versions[name].dataset == self.catalog.dataset(name)

    def _goes_on(self, name: str, reader: TopicReader) -> bool:
        progress, topic, replay = reader.progress, self.catalog.topics[name], self._replays.get(name, Replay())
        reader.schema_version = self.schema_versions[name]
        if progress.reading.number is None and progress.reading.resumed == replay.resumed:
            progress.reading = replay
        is_same_topic = progress.topic_id == topic.id and len(progress.offsets) == len(topic.partitions)
        return is_same_topic and progress.reading == replay and self._has_latest_columns(name)

    def _ranges(self, names: Sequence[str]) -> dict[str, Ranges]:
        numbers = {name: self.catalog.topics[name].partitions for name in names}
        partitions = [TopicPartition(name, number) for name in names for number in numbers[name]]
        if not partitions:
            return {}
        try:
            starts, ends = self.client.starts(partitions), self.client.ends(partitions)
        except TopicError as error:
            if not set(error.topics) & set(names):
                raise
            self.stop(error.topics, error)
            return self._ranges([name for name in names if name not in error.topics])
        return {name: {at: (starts[name, at], ends[name, at]) for at in numbers[name]} for name in names}

    def _has_other_messages(self, name: str, progress: TopicProgress, ranges: Ranges) -> bool:
        """Whether another message now has the offset of one that we read. One that has expired proves nothing."""
        return any(
            self.client.timestamp_at(TopicPartition(name, at), offset) not in (None, timestamp)
            for at, (offset, timestamp) in progress.last_read.items()
            if ranges[at][0] <= offset < ranges[at][1]
        )

    def _open(self, name: str, ranges: Ranges) -> None:
        topic_id, replay = self.catalog.topics[name].id, self._replays.get(name, Replay())
        was = self.token.topics.get(name, TopicProgress())
        try:
            is_replaced = was.is_of_another_topic(topic_id, ranges) or self._has_other_messages(name, was, ranges)
        except TopicError as error:
            self.stop([name], error)
            return
        gap = was.gap(ranges, is_replaced=is_replaced)
        if gap and not was.must_replay(replay) and was.reading.resumed == replay.resumed:
            cause = f"There is a gap in {name}: {gap}. Kafka has nothing to reload it from."
            self.stop([name], LakehouseError(cause, _GAP_REMEDY.format(topic=name)))
            return
        if gap:
            self.notes.append((name, f"It goes on after a gap: {gap}."))
        self.token.topics[name] = progress = was.continued(topic_id, replay, ranges, is_replaced=is_replaced)
        self.active[name] = TopicReader(self.schema_versions[name], progress)
        if all(progress.offsets[at] == end for at, (_, end) in ranges.items()):
            self.clear_fault(name)
