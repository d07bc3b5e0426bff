"""Which topics are being read, from where, and why the others are not."""

import time
from collections.abc import Collection, Mapping, Sequence

from kafka import TopicPartition

from connectors.errors import LakehouseError
from connectors.sources.capabilities.log_options import Replay
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.catalog import Catalog
from connectors.sources.kafka.client import Client, TopicError
from connectors.sources.kafka.lanes import Lane
from connectors.sources.kafka.offsets import Bookmark, Place, Ranges, gap_error, gap_in, is_replaced, past_gap
from connectors.sources.kafka.reader import Reader

_RETRY_AFTER = 30.0


class Readers:
    def __init__(self, client: Client, catalog: Catalog, resume_token: Bookmark) -> None:
        self.active: dict[str, Reader] = {}
        self.resume_token = resume_token
        self.faults: dict[str, LakehouseError] = {}
        self.notes: list[tuple[str, str]] = []
        self.schema_versions: dict[str, SchemaVersion] = {}
        self._client = client
        self._catalog = catalog
        self._replays: Mapping[str, Replay] = {}
        self._retry_at: dict[str, float] = {}

    def lanes(self) -> dict[TopicPartition, Lane]:
        return {partition: lane for each in self.active.values() for partition, lane in each.lanes.items()}

    def set_replays(self, replays: Mapping[str, Replay]) -> None:
        self._retry_at = {
            name: at for name, at in self._retry_at.items() if replays.get(name) == self._replays.get(name)
        }
        self._replays = replays

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self.schema_versions = {name: some[-1] for name, some in schema_versions.items() if some}
        self.resume_token.topics = {
            name: place for name, place in self.resume_token.topics.items() if name in schema_versions
        }
        self.revise()

    def revise(self) -> None:
        """Take in what the catalog, the shapes and the passes now say."""
        wanted = [name for name in self.schema_versions if name in self._catalog.topics]
        self.faults = {name: fault for name, fault in self.faults.items() if name in wanted}
        self.active = {name: each for name, each in self.active.items() if name in wanted and self._goes_on(name, each)}
        now = time.monotonic()
        due = [name for name in wanted if name not in self.active and self._retry_at.get(name, now) <= now]
        for name, ranges in self._ranges([name for name in due if self._is_shaped(name)]).items():
            self._open(name, ranges)

    def stop(self, topics: Collection[str], fault: LakehouseError) -> None:
        """What they hold is read again later."""
        for name in topics:
            self.active.pop(name, None)
            self.faults[name], self._retry_at[name] = fault, time.monotonic() + _RETRY_AFTER

    def look_for_gaps(self) -> None:
        self.active.clear()
        self.revise()

    def _is_shaped(self, name: str) -> bool:
        """Settings that don't fit what the messages show leave a topic in its old shape."""
        return self.schema_versions[name].dataset == self._catalog.dataset(name)

    def _goes_on(self, name: str, reader: Reader) -> bool:
        place, topic, reading = reader.place, self._catalog.topics[name], self._replays.get(name, Replay())
        reader.schema_version = self.schema_versions[name]
        if place.reading.number is None and place.reading.resumed == reading.resumed:
            place.reading = reading
        is_same = (place.reading, place.topic_id, len(place.offsets)) == (reading, topic.id, len(topic.partitions))
        return is_same and self._is_shaped(name)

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

    def _has_other_messages(self, name: str, place: Place, ranges: Ranges) -> bool:
        """Whether another message now has the offset of one that we read. One that has expired proves nothing."""
        return any(
            self._client.timestamp_at(TopicPartition(name, at), offset) not in (None, timestamp)
            for at, (offset, timestamp) in place.last_read.items()
            if ranges[at][0] <= offset < ranges[at][1]
        )

    def _open(self, name: str, ranges: Ranges) -> None:
        topic_id, reading = self._catalog.topics[name].id, self._replays.get(name, Replay())
        was = self.resume_token.topics.get(name, Place())
        is_replay = was.reading.number not in (None, reading.number)
        try:
            is_another = is_replaced(was, topic_id, ranges) or self._has_other_messages(name, was, ranges)
        except TopicError as error:
            self.stop([name], error)
            return
        gap = gap_in(was, ranges, is_replaced=is_another)
        if gap and not is_replay and was.reading.resumed == reading.resumed:
            self.stop([name], gap_error(name, gap))
            return
        if gap:
            self.notes.append((name, f"It goes on after a gap: {gap}."))
        offsets = past_gap({} if is_replay or is_another else was.offsets, ranges)
        deleted = {at: key for at, key in was.deleted.items() if offsets.get(at) == was.offsets[at]}
        place = Place(topic_id=topic_id, era=was.era + is_another, reading=reading, offsets=offsets, deleted=deleted)
        place.last_read = {} if gap or topic_id else was.last_read
        self.resume_token.topics[name] = place
        self.active[name] = Reader(self.schema_versions[name], place)
        self.faults.pop(name, None)
