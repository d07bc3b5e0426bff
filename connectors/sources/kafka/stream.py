"""All the topics as one log. Kafka has only an offset for each partition, so watermarks serve as positions."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kafka import TopicPartition

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.log_options import Replay, ReplayingStream
from connectors.sources.capabilities.stream import Lag, LogBatch, Stream
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.client import KafkaClient, Offsets, OutOfRangeError, TopicError
from connectors.sources.kafka.layouts import learnt
from connectors.sources.kafka.messages import NO_REGISTRY, Message, MessageParser
from connectors.sources.kafka.ordering import PartitionBuffer, shed
from connectors.sources.kafka.readers import TopicReader, TopicReaders
from connectors.sources.kafka.rejects import REJECTS, rejections
from connectors.types.batch import Changes, Position
from connectors.types.sizes import CELL_BYTES

BATCH_BYTES = 48 << 20
_MOST_HELD = 3 * BATCH_BYTES
"""Beyond this, the messages that must wait longest are let go, and fetched again."""
_WAIT = 0.1
_WATERMARKS_KEPT = 60


class _Watermark(NamedTuple):
    number: Position
    ends: Offsets
    is_awaited: bool
    """Whether landing wants to be told when it is reached, unlike one that only measures lag."""


class OffsetWatermarks:
    """The partitions' ends at successive times, numbered. A position is the number of the last that was reached."""

    def __init__(self, start: Position) -> None:
        self.reached = self.latest = start
        self._ahead: deque[_Watermark] = deque()

    def add(self, ends: Offsets, *, is_awaited: bool) -> Position:
        # A later one stands for an earlier one. The oldest stays, so that a lagging stream gets somewhere.
        if len(self._ahead) >= _WATERMARKS_KEPT and not self._ahead[-1].is_awaited:
            self._ahead.pop()
        self.latest += 1
        self._ahead.append(_Watermark(self.latest, ends, is_awaited))
        return self.latest

    def first_awaited(self) -> Offsets | None:
        return next((each.ends for each in self._ahead if each.is_awaited), None)

    def advance(self, offsets: Offsets) -> bool:
        """Pass those that the offsets have reached, and say whether one was awaited. Other partitions don't count."""
        was_awaited = False
        while self._ahead and all(offsets.get(at, end) >= end for at, end in self._ahead[0].ends.items()):
            self.reached, _, is_awaited = self._ahead.popleft()
            was_awaited |= is_awaited
        return was_awaited


class KafkaStream(Stream, ReplayingStream):
    """The messages of all the followed topics, as batches of changes."""

    def __init__(self, readers: TopicReaders, fetcher: KafkaClient, parser: MessageParser, start: Position) -> None:
        """A question on the `fetcher`'s connections would wait behind its fetches, so `readers` have their own."""
        self.start = start
        self._watermarks = OffsetWatermarks(start)
        self._readers = readers
        self._fetcher = fetcher
        self._parser = parser
        self._buffers: dict[TopicPartition, PartitionBuffer] = {}
        self._ends: Offsets = {}
        self._size = 0
        self._received = self._received_bytes = 0

    def set_replays(self, replays: Mapping[str, Replay]) -> None:
        self._readers.set_replays(replays)

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]]) -> None:
        self._readers.follow(schema_versions)

    def faults(self) -> Mapping[str, LakehouseError]:
        return self._readers.faults

    def emit_watermark(self) -> Position:
        self._ends = self._ask_ends()
        return self._watermarks.add(self._ends, is_awaited=True)

    def probe_lag(self) -> Lag:
        """The bytes are a guess, from the size that messages have had so far."""
        if (ends := self._ask_ends()) != self._ends:
            self._ends = ends
            self._watermarks.add(ends, is_awaited=False)
        unread = sum(max(0, ends.get(partition, 0) - buffer.offset) for partition, buffer in self._buffers.items())
        return Lag(self._watermarks.latest, unread * self._received_bytes // max(1, self._received))

    @property
    def holds_changes(self) -> bool:
        return self._size > 0

    def close(self) -> None:
        self._fetcher.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        self._readers.revise()
        if sum(buffer.size for buffer in self._buffers.values()) >= _MOST_HELD:
            shed(self._buffers.values(), _MOST_HELD // 2)
            # So that the consumer is told where each now goes on from.
            self._buffers = {}
        self._assign()
        self._hold_back(is_short=sum(buffer.size for buffer in self._buffers.values()) >= BATCH_BYTES // 2)
        while self._receive() and self._size < BATCH_BYTES and not self._has_received_watermark() and not done():
            pass
        is_full, self._size = self._size >= BATCH_BYTES, 0
        self._note_positions()
        ready = self._ready()
        if self._learn(ready):
            refresh()
            self._readers.revise()
        changes = [each for reader, messages in ready.items() for each in self._take(reader, messages)]
        has_watermark = self._watermarks.advance({at: buffer.offset for at, buffer in self._readers.buffers().items()})
        notes, self._readers.notes = self._readers.notes, []
        times = [messages[-1].time for messages in ready.values() if messages]
        return LogBatch(
            changes,
            position=self._watermarks.reached,
            has_watermark=has_watermark,
            is_full=is_full and bool(changes),
            time=min(times, default=None),
            resume_token=self._readers.token.model_dump_json(exclude_defaults=True),
            notes=notes,
        )

    def _ask_ends(self) -> Offsets:
        self._readers.revise()
        return self._readers.client.ends(list(self._readers.buffers()))

    def _assign(self) -> None:
        buffers = self._readers.buffers()
        if buffers != self._buffers:
            self._fetcher.assign({partition: buffer.received_to for partition, buffer in buffers.items()})
            self._buffers = buffers

    def _hold_back(self, *, is_short: bool) -> None:
        """When memory is short, the partitions that are ahead of their topic's others wait for them."""
        ahead = {
            partition
            for reader in self._readers.active.values()
            for partition, buffer in reader.buffers.items()
            if is_short and reader.limit is not None and buffer.frontier > reader.limit
        }
        self._fetcher.pause_only(ahead)

    def _receive(self) -> bool:
        """False if the topics that are read have changed."""
        # Few at first, and few if they are large, since compressed messages can be of any size.
        most = max(1, BATCH_BYTES // 8 * self._received // self._received_bytes) if self._received_bytes else 10
        try:
            polled = self._fetcher.poll(_WAIT, most)
        except OutOfRangeError:
            self._readers.look_for_gaps()
            return False
        except TopicError as error:
            self._readers.stop(error.topics, error)
            # The consumer may have been closed, and so needs its partitions again.
            self._buffers = {}
            return False
        now, parse, is_same = time.time_ns(), self._parser.parse, True
        for partition, records in polled.items():
            if partition.topic not in self._readers.active:
                continue
            buffer = self._buffers[partition]
            try:
                messages = [parse(each, now // 1000) for each in records]
            except LakehouseError as error:
                # The registry has failed, which other topics may not need.
                self._readers.stop([partition.topic], error)
                is_same = False
                continue
            self._size -= buffer.size
            buffer.add(messages, now)
            # The columns that a message lacks are filled in.
            width = len(self._readers.active[partition.topic].schema_version.wanted.columns)
            self._size += buffer.size + len(messages) * width * CELL_BYTES
            self._received += len(records)
            self._received_bytes += sum(max(1, each.serialized_value_size) for each in records)
        if not polled:
            self._note_positions()
        return is_same

    def _note_positions(self) -> None:
        """Aborted messages, and transactions' markers, take up offsets too."""
        for partition, buffer in self._buffers.items():
            if buffer.received_to < self._ends.get(partition, 0) or buffer.held:
                buffer.received_to = self._fetcher.position(partition)

    def _has_received_watermark(self) -> bool:
        ends = self._watermarks.first_awaited()
        return ends is not None and all(buffer.received_to >= ends.get(at, 0) for at, buffer in self._buffers.items())

    def _ready(self) -> dict[TopicReader, list[Message]]:
        readers, now = self._readers.active.values(), time.time_ns()
        asked = [partition for each in readers if each.size and each.is_ordered for partition in each.buffers]
        ends = self._readers.client.ends(asked) if asked else {}
        self._ends |= ends
        return {each: each.ready(ends, now) if each.size else [] for each in readers}

    def _learn(self, ready: Mapping[TopicReader, Sequence[Message]]) -> bool:
        has_learnt = False
        for reader, messages in ready.items():
            dataset = reader.schema_version.dataset
            is_chosen = reader.schema_version.wanted.key != dataset.layout.key
            if (wider := learnt(dataset, messages, is_key_chosen=is_chosen)) is not dataset:
                self._readers.catalog.learn(wider)
                has_learnt = True
            elif not dataset.layout.columns and any(each.reason == NO_REGISTRY for each in messages):
                cause = f"The messages of {dataset.name} are in a schema registry's format."
                self._readers.stop([dataset.name], LakehouseError(cause, "Add registry=URL to the connection's URL."))
        return has_learnt

    def _take(self, reader: TopicReader, messages: Sequence[Message]) -> list[Changes]:
        if self._readers.active.get(reader.topic) is not reader:
            return []
        offsets = dict(reader.progress.offsets)
        position = self._watermarks.reached
        changes, rejected = reader.take(messages, position)
        if reader.progress.offsets != offsets:
            self._readers.clear_fault(reader.topic)
        if rejected:
            if (version := self._readers.schema_versions.get(REJECTS.name)) is None:
                raise TransientError(f"{REJECTS.name} cannot take a message.", "See its own error in lakehouse status.")
            with_bytes = not reader.schema_version.withholds
            changes.append(rejections(version, rejected, position, reader.progress.era, with_bytes=with_bytes))
        return changes
