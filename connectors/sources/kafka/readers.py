"""Which topics are being read, from where, and why the others are not."""

from collections.abc import Collection, Mapping, Sequence

from kafka import TopicPartition

from connectors.errors import LakehouseError
from connectors.retry import Failure, failed
from connectors.sources.capabilities.log_options import Replay
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.catalog import KafkaCatalog
from connectors.sources.kafka.client import KafkaClient, TopicError
from connectors.sources.kafka.ordering import PartitionBuffer
from connectors.sources.kafka.reader import TopicReader
from connectors.sources.kafka.resume_token import KafkaResumeToken, Ranges, TopicProgress, gap_error


class TopicReaders:
    """A reader for each followed topic that has no fault. The others are tried again under the retry policy."""

    def __init__(self, client: KafkaClient, catalog: KafkaCatalog, resume_token: KafkaResumeToken) -> None:
        self.active: dict[str, TopicReader] = {}
        self.resume_token = resume_token
        self.faults: dict[str, LakehouseError] = {}
        self.notes: list[tuple[str, str]] = []
        self.schema_versions: dict[str, SchemaVersion] = {}
        self._client = client
        self._catalog = catalog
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
        self.resume_token.topics = {
            name: progress for name, progress in self.resume_token.topics.items() if name in schema_versions
        }
        self.revise()

    def revise(self) -> None:
        """Take in what the catalog, the schema versions and the replays now say."""
        wanted = [name for name in self.schema_versions if name in self._catalog.topics]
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
        return self.schema_versions[name].dataset == self._catalog.dataset(name)

    def _goes_on(self, name: str, reader: TopicReader) -> bool:
        progress, topic, replay = reader.progress, self._catalog.topics[name], self._replays.get(name, Replay())
        reader.schema_version = self.schema_versions[name]
        if progress.reading.number is None and progress.reading.resumed == replay.resumed:
            progress.reading = replay
        is_same_topic = progress.topic_id == topic.id and len(progress.offsets) == len(topic.partitions)
        return is_same_topic and progress.reading == replay and self._has_latest_columns(name)

    def _ranges(self, names: Sequence[str]) -> dict[str, Ranges]:
        numbers = {name: self._catalog.topics[name].partitions for name in names}
        partitions = [TopicPartition(name, number) for name in names for number in numbers[name]]
        if not partitions:
            return {}
        try:
            starts, ends = self._client.starts(partitions), self._client.ends(partitions)
        except TopicError as error:
            if not set(error.topics) & set(names):
                raise
            self.stop(error.topics, error)
            return self._ranges([name for name in names if name not in error.topics])
        return {name: {at: (starts[name, at], ends[name, at]) for at in numbers[name]} for name in names}

    def _has_other_messages(self, name: str, progress: TopicProgress, ranges: Ranges) -> bool:
        """Whether another message now has the offset of one that we read. One that has expired proves nothing."""
        return any(
            self._client.timestamp_at(TopicPartition(name, at), offset) not in (None, timestamp)
            for at, (offset, timestamp) in progress.last_read.items()
            if ranges[at][0] <= offset < ranges[at][1]
        )

    def _open(self, name: str, ranges: Ranges) -> None:
        topic_id, replay = self._catalog.topics[name].id, self._replays.get(name, Replay())
        was = self.resume_token.topics.get(name, TopicProgress())
        try:
            is_replaced = was.is_of_another_topic(topic_id, ranges) or self._has_other_messages(name, was, ranges)
        except TopicError as error:
            self.stop([name], error)
            return
        gap = was.gap(ranges, is_replaced=is_replaced)
        if gap and not was.must_replay(replay) and was.reading.resumed == replay.resumed:
            self.stop([name], gap_error(name, gap))
            return
        if gap:
            self.notes.append((name, f"It goes on after a gap: {gap}."))
        self.resume_token.topics[name] = progress = was.continued(topic_id, replay, ranges, is_replaced=is_replaced)
        self.active[name] = TopicReader(self.schema_versions[name], progress)
        if all(progress.offsets[at] == end for at, (_, end) in ranges.items()):
            self.clear_fault(name)
