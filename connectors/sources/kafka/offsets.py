"""How far each topic has been read, and whether Kafka can still go on from there."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from connectors.errors import LakehouseError
from connectors.sources.capabilities.log_options import Replay


class Place(BaseModel):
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


class Bookmark(BaseModel):
    topics: dict[str, Place] = Field(default_factory=dict)

    def elsewhere(self) -> "Bookmark":
        """For another cluster."""
        return Bookmark(topics={name: Place(era=place.era + 1) for name, place in self.topics.items()})


Ranges = Mapping[int, tuple[int, int]]
"""By partition, the oldest offset and the end."""


def in_era(offsets: pa.Array, era: int) -> pa.Array:
    """The text of offsets, as part of a row's identity."""
    return pc.binary_join_element_wise(offsets, f"@{era}", "") if era else offsets


def gap_in(place: Place, ranges: Ranges, *, is_replaced: bool) -> str | None:
    """What has been lost since the place."""
    if not place.offsets:
        return None
    if is_replaced:
        return "it was deleted and made again"
    losses = []
    for partition, (start, end) in ranges.items():
        offset = place.offsets.get(partition, 0)
        if offset < start:
            losses.append(f"offsets {offset} to {start - 1} of partition {partition} were deleted before we read them")
        elif offset > end:
            losses.append(f"partition {partition} has gone back to offset {end}, though we had read to {offset}")
    return ", and ".join(losses[:5]) + (f", and so on in {len(losses) - 5} more" if losses[5:] else "") or None


def past_gap(offsets: Mapping[int, int], ranges: Ranges) -> dict[int, int]:
    """The offsets to go on from. A partition that has gone back may have new messages at any offset."""
    return {
        partition: offsets[partition] if start <= offsets.get(partition, -1) <= end else start
        for partition, (start, end) in ranges.items()
    }


def gap_error(topic: str, gap: str) -> LakehouseError:
    return LakehouseError(
        f"There is a gap in {topic}: {gap}. Kafka has nothing to reload it from.",
        f"Run lakehouse resume '{topic}' to go on without those messages. Have the producer send its rows again, "
        "as a Debezium snapshot does, and consider a longer retention.ms.",
    )


def is_replaced(place: Place, topic_id: str | None, ranges: Ranges) -> bool:
    has_other_id = bool(place.topic_id and topic_id and place.topic_id != topic_id)
    return has_other_id or not place.offsets.keys() <= ranges.keys()
