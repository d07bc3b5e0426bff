"""How far each topic has been read, and whether Kafka can still go on from there."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from connectors.sources.capabilities.log_options import Replay

Ranges = Mapping[int, tuple[int, int]]
"""By partition, the oldest offset and the end."""


class TopicProgress(BaseModel):
    """How far one topic has been read."""

    topic_id: str | None = None
    era: int = 0
    """How often the topic has been replaced. An offset tells messages apart only within one era."""
    reading: Replay = Replay()
    offsets: dict[int, int] = Field(default_factory=dict)
    """By partition, the next to read. Empty before the topic's oldest messages have been looked for."""
    deleted: dict[int, str] = Field(default_factory=dict)
    """By partition, a digest of the key that its last message deleted, whose tombstone is no second delete."""
    last_read: dict[int, tuple[int, int]] = Field(default_factory=dict)
    """By partition, the offset and timestamp of a message, by which a topic with no id is known again."""

    def is_of_another_topic(self, topic_id: str | None, ranges: Ranges) -> bool:
        has_other_id = bool(self.topic_id and topic_id and self.topic_id != topic_id)
        return has_other_id or not self.offsets.keys() <= ranges.keys()

    def gap(self, ranges: Ranges, *, is_replaced: bool) -> str | None:
        """What has been lost since we read the topic."""
        if not self.offsets:
            return None
        if is_replaced:
            return "it was deleted and made again"
        losses = []
        for at, (start, end) in ranges.items():
            offset = self.offsets.get(at, 0)
            if offset < start:
                losses.append(f"offsets {offset} to {start - 1} of partition {at} were deleted before we read them")
            elif offset > end:
                losses.append(f"partition {at} has gone back to offset {end}, though we had read to {offset}")
        return ", and ".join(losses[:5]) + (f", and so on in {len(losses) - 5} more" if losses[5:] else "") or None

    def must_replay(self, replay: Replay) -> bool:
        return self.reading.number not in (None, replay.number)

    def continued(self, topic_id: str | None, replay: Replay, ranges: Ranges, *, is_replaced: bool) -> "TopicProgress":
        """Where to go on from, past any gap. A partition that has gone back may have new messages at any offset."""
        kept = {} if is_replaced or self.must_replay(replay) else self.offsets
        offsets = {at: kept[at] if start <= kept.get(at, -1) <= end else start for at, (start, end) in ranges.items()}
        return TopicProgress(
            topic_id=topic_id,
            era=self.era + is_replaced,
            reading=replay,
            offsets=offsets,
            deleted={at: key for at, key in self.deleted.items() if offsets.get(at) == self.offsets[at]},
            last_read={} if topic_id or self.gap(ranges, is_replaced=is_replaced) else self.last_read,
        )


class KafkaResumeToken(BaseModel):
    """The progress of every followed topic, which is stored as JSON in each landing record."""

    topics: dict[str, TopicProgress] = Field(default_factory=dict)

    def elsewhere(self) -> "KafkaResumeToken":
        """The token for another cluster, where no offset of ours means anything."""
        topics = {name: TopicProgress(era=progress.era + 1) for name, progress in self.topics.items()}
        return KafkaResumeToken(topics=topics)


def in_era(offsets: pa.Array, era: int) -> pa.Array:
    """The text of offsets, as part of a row's identity."""
    return pc.binary_join_element_wise(offsets, f"@{era}", "") if era else offsets
