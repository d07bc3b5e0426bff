"""All the topics as one log, whose positions are the numbers of offset watermarks."""

import time
from collections.abc import Callable, Mapping, Sequence

from kafka import TopicPartition

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.log_options import Replay, ReplayingStream
from connectors.sources.capabilities.stream import Lag, LogBatch, Stream
from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.catalog import KafkaCatalog
from connectors.sources.kafka.client import KafkaClient, Offsets, OutOfRangeError, TopicError
from connectors.sources.kafka.layouts import learnt
from connectors.sources.kafka.messages import NO_REGISTRY, Message, MessageParser
from connectors.sources.kafka.ordering import PartitionBuffer, shed
from connectors.sources.kafka.reader import TopicReader
from connectors.sources.kafka.readers import TopicReaders
from connectors.sources.kafka.rejects import REJECTS, rejections
from connectors.sources.kafka.resume_token import KafkaResumeToken
from connectors.sources.kafka.watermarks import OffsetWatermarks
from connectors.types.batch import Changes, Position
from connectors.types.sizes import CELL_BYTES

BATCH_BYTES = 48 << 20
_MOST_HELD = 3 * BATCH_BYTES
"""Beyond this, the messages that must wait longest are let go, and fetched again."""
_WAIT = 0.1


class KafkaStream(Stream, ReplayingStream):
    """The messages of all the followed topics, as batches of changes."""

    def __init__(
        self,
        offsets_client: KafkaClient,
        fetcher: KafkaClient,
        catalog: KafkaCatalog,
        parser: MessageParser,
        start: Position,
        resume_token: KafkaResumeToken,
    ) -> None:
        """A question on the `fetcher`'s connections would wait behind its fetches."""
        self.start = start
        self._watermarks = OffsetWatermarks(start)
        self._readers = TopicReaders(offsets_client, catalog, resume_token)
        self._offsets_client = offsets_client
        self._fetcher = fetcher
        self._catalog = catalog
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
            resume_token=self._readers.resume_token.model_dump_json(exclude_defaults=True),
            notes=notes,
        )

    def _ask_ends(self) -> Offsets:
        self._readers.revise()
        return self._offsets_client.ends(list(self._readers.buffers()))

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
        ends = self._offsets_client.ends(asked) if asked else {}
        self._ends |= ends
        return {each: each.ready(ends, now) if each.size else [] for each in readers}

    def _learn(self, ready: Mapping[TopicReader, Sequence[Message]]) -> bool:
        has_learnt = False
        for reader, messages in ready.items():
            dataset = reader.schema_version.dataset
            is_chosen = reader.schema_version.wanted.key != dataset.layout.key
            if (wider := learnt(dataset, messages, is_key_chosen=is_chosen)) is not dataset:
                self._catalog.learn(wider)
                has_learnt = True
            elif not dataset.layout.columns and any(each.reason == NO_REGISTRY for each in messages):
                cause = f"The messages of {dataset.name} are in a schema registry's format."
                self._readers.stop([dataset.name], LakehouseError(cause, "Add registry=URL to the connection's URL."))
        return has_learnt

    def _take(self, reader: TopicReader, messages: Sequence[Message]) -> list[Changes]:
        if self._readers.active.get(reader.schema_version.dataset.name) is not reader:
            return []
        offsets = dict(reader.progress.offsets)
        changes, rejected = reader.take(messages, self._watermarks.reached)
        if reader.progress.offsets != offsets:
            self._readers.clear_fault(reader.schema_version.dataset.name)
        if rejected:
            if (schema_version := self._readers.schema_versions.get(REJECTS.name)) is None:
                raise TransientError(f"{REJECTS.name} cannot take a message.", "See its own error in lakehouse status.")
            with_bytes = not reader.schema_version.withholds
            changes.append(
                rejections(
                    schema_version, rejected, self._watermarks.reached, reader.progress.era, with_bytes=with_bytes
                )
            )
        return changes
