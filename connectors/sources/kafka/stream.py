"""All the topics as one log. Kafka has only an offset for each partition, so watermarks serve as positions."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kafka import TopicPartition

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.log_options import Replay, ReplayingStream
from connectors.sources.capabilities.stream import Lag, LogBatch, Stream
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.kafka.client import KafkaClient, Offsets, OutOfRangeError, TopicError
from connectors.sources.kafka.layouts import learnt
from connectors.sources.kafka.messages import NO_REGISTRY, Message, MessageParser
from connectors.sources.kafka.ordering import PartitionBuffer, shed
from connectors.sources.kafka.readers import TopicReader, TopicReaders
from connectors.sources.kafka.rejects import REJECTS, rejections
from connectors.types.batch import Changes, Position
from connectors.types.sizes import CELL_BYTES

BATCH_BYTES = 48 << 20
"""The messages that are made into changes at once. A read ends when its changes take half as much."""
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
        self._size = self._changes_size = 0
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
        return self._size > 0 or self._changes_size > 0

    def close(self) -> None:
        self._fetcher.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        """In rounds: changes are far smaller than their messages, and each batch costs every table a commit."""
        changes: list[Changes] = []
        times: list[int] = []
        has_watermark = False
        while True:
            is_full = self._fill(done)
            ready = self._ready()
            if wider := self._wider(ready):
                if changes:
                    # They must land before the schema changes. The messages stay for the next read.
                    is_full = True
                    break
                for dataset in wider:
                    self._readers.catalog.learn(dataset)
                refresh()
                self._readers.revise()
            taken = [each for reader, messages in ready.items() for each in self._take(reader, messages)]
            changes += taken
            self._changes_size += sum(map(_size_of, taken))
            times = [messages[-1].time for messages in ready.values() if messages] or times
            has_watermark = self._watermarks.advance({at: each.offset for at, each in self._readers.buffers().items()})
            # Or these messages would stay in memory beside the next round's.
            del ready
            if not is_full or not taken or has_watermark or self._changes_size >= BATCH_BYTES // 2 or done():
                break
        self._changes_size = 0
        notes, self._readers.notes = self._readers.notes, []
        return LogBatch(
            changes,
            position=self._watermarks.reached,
            has_watermark=has_watermark,
            is_full=is_full and bool(changes),
            time=min(times, default=None),
            resume_token=self._readers.token.model_dump_json(exclude_defaults=True),
            notes=notes,
        )

    def _fill(self, done: Callable[[], bool]) -> bool:
        """Receive messages, and say whether it was their size that ended it."""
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
        return is_full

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
        now, is_same = time.time_ns(), True
        for partition, records in polled.items():
            if partition.topic not in self._readers.active:
                continue
            buffer = self._buffers[partition]
            sent_bytes = sum(len(each.value or b" ") for each in records)
            try:
                messages = self._parser.parse_all(partition.topic, records, now // 1000)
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
            self._received_bytes += sent_bytes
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

    def _wider(self, ready: Mapping[TopicReader, Sequence[Message]]) -> list[Dataset]:
        """The datasets that must change to have room for their messages."""
        datasets = []
        for reader, messages in ready.items():
            dataset = reader.schema_version.dataset
            is_chosen = reader.schema_version.wanted.key != dataset.layout.key
            if (wider := learnt(dataset, messages, is_key_chosen=is_chosen)) is not dataset:
                datasets.append(wider)
            elif not dataset.layout.columns and any(each.reason == NO_REGISTRY for each in messages):
                cause = f"The messages of {dataset.name} are in a schema registry's format."
                self._readers.stop([dataset.name], LakehouseError(cause, "Add registry=URL to the connection's URL."))
        return datasets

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


def _size_of(changes: Changes) -> int:
    rows = changes.rows
    arrays = (rows.values, *rows.identity, *rows.originals.values(), changes.operations)
    return int(sum(each.get_total_buffer_size() for each in arrays) + changes.positions.nbytes + changes.times.nbytes)
