"""All the topics as one log.

Kafka has an offset for each partition, and no position for the whole. So a position is the number of a
ticket: the ends of all the partitions at one time. The stream is there once it has read up to those.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from kafka import TopicPartition

from connectors.errors import LakehouseError, TransientError
from connectors.sources.contract import LogBatch, Pass, SchemaVersion
from connectors.sources.kafka.catalog import Catalog
from connectors.sources.kafka.client import Client, Offsets, OutOfRangeError, TopicError
from connectors.sources.kafka.lanes import Lane, shed
from connectors.sources.kafka.layouts import learnt
from connectors.sources.kafka.messages import NO_REGISTRY, Message, Opener
from connectors.sources.kafka.offsets import Bookmark
from connectors.sources.kafka.reader import Reader
from connectors.sources.kafka.readers import Readers
from connectors.sources.kafka.rejects import REJECTS, rejections
from connectors.types.batch import Changes, Position
from connectors.types.sizes import CELL_BYTES

PIECE_BYTES = 48 << 20
_MOST_HELD = 3 * PIECE_BYTES
"""Beyond this, the messages that must wait longest are let go, and fetched again."""
_WAIT = 0.1
_TICKETS_KEPT = 60


class KafkaStream:
    def __init__(
        self, asker: Client, fetcher: Client, catalog: Catalog, opener: Opener, start: Position, resume_token: Bookmark
    ) -> None:
        """A question on the `fetcher`'s connections would wait behind its fetches."""
        self.start = self._position = self._last_ticket = start
        self.readers = Readers(asker, catalog, resume_token)
        self._asker = asker
        self._fetcher = fetcher
        self._catalog = catalog
        self._opener = opener
        self._lanes: dict[TopicPartition, Lane] = {}
        self._tickets: deque[tuple[Position, Offsets]] = deque()
        self._marks: list[Position] = []
        self._ends: Offsets = {}
        self._size = 0
        self._received = self._received_bytes = 0

    def follow(self, schema_versions: Mapping[str, Sequence[SchemaVersion]], passes: Mapping[str, Pass]) -> None:
        self.readers.follow(schema_versions, passes)

    def ticket(self, *, is_mark: bool) -> Position:
        self.readers.revise()
        ends = self._asker.ends([partition for each in self.readers.active.values() for partition in each.lanes])
        if is_mark or ends != self._ends:
            self._last_ticket, self._ends = self._last_ticket + 1, ends
            self._marks += [self._last_ticket] if is_mark else []
            # A later ticket stands for an earlier one. The oldest stays, so that a lagging stream gets somewhere.
            if len(self._tickets) >= _TICKETS_KEPT and self._tickets[-1][0] not in self._marks:
                self._tickets.pop()
            self._tickets.append((self._last_ticket, ends))
        return self._last_ticket

    def unread_bytes(self) -> int:
        """Up to the last ticket, if the messages are of the size that they have been so far."""
        unread = sum(max(0, self._ends.get(partition, 0) - lane.offset) for partition, lane in self._lanes.items())
        return unread * self._received_bytes // max(1, self._received)

    @property
    def holds_changes(self) -> bool:
        return self._size > 0

    def acknowledge(self, position: Position) -> None:
        """Kafka keeps messages for a time, whoever needs them."""

    def close(self) -> None:
        self._fetcher.close()

    def read(self, done: Callable[[], bool], refresh: Callable[[], None]) -> LogBatch:
        self.readers.revise()
        if sum(lane.size for lane in self._lanes.values()) >= _MOST_HELD:
            shed(self._lanes.values(), _MOST_HELD // 2)
            # So that the consumer is told where each now goes on from.
            self._lanes = {}
        self._assign()
        self._hold_back(is_short=sum(lane.size for lane in self._lanes.values()) >= PIECE_BYTES // 2)
        while self._receive() and self._size < PIECE_BYTES and not self._has_received_a_mark() and not done():
            pass
        is_full, self._size = self._size >= PIECE_BYTES, 0
        self._note_positions()
        ready = self._ready()
        if self._learn(ready):
            refresh()
            self.readers.revise()
        changes = [each for reader, messages in ready.items() for each in self._take(reader, messages)]
        is_marked = self._advance()
        notes, self.readers.notes = self.readers.notes, []
        times = [messages[-1].time for messages in ready.values() if messages]
        return LogBatch(
            changes,
            position=self._position,
            marked=is_marked,
            full=is_full and bool(changes),
            time=min(times, default=None),
            resume_token=self.readers.resume_token.model_dump_json(exclude_defaults=True),
            notes=notes,
        )

    def _assign(self) -> None:
        lanes = {partition: lane for each in self.readers.active.values() for partition, lane in each.lanes.items()}
        if lanes != self._lanes:
            self._fetcher.assign({partition: lane.received_to for partition, lane in lanes.items()})
            self._lanes = lanes

    def _hold_back(self, *, is_short: bool) -> None:
        """When memory is short, the partitions that are ahead of their topic's others wait for them."""
        ahead = {
            partition
            for reader in self.readers.active.values()
            for partition, lane in reader.lanes.items()
            if is_short and reader.limit is not None and lane.frontier > reader.limit
        }
        self._fetcher.pause_only(ahead)

    def _receive(self) -> bool:
        """False if the topics that are read have changed."""
        # Few at first, and few if they are large, since compressed messages can be of any size.
        most = max(1, PIECE_BYTES // 8 * self._received // self._received_bytes) if self._received_bytes else 10
        try:
            polled = self._fetcher.poll(_WAIT, most)
        except OutOfRangeError:
            self.readers.look_for_gaps()
            return False
        except TopicError as error:
            self.readers.stop(error.topics, error)
            # The consumer may have been closed, and so needs its partitions again.
            self._lanes = {}
            return False
        now, opened, is_same = time.time_ns(), self._opener.open, True
        for partition, records in polled.items():
            if partition.topic not in self.readers.active:
                continue
            lane = self._lanes[partition]
            try:
                messages = [opened(each, now // 1000) for each in records]
            except LakehouseError as error:
                # The registry has failed, which other topics may not need.
                self.readers.stop([partition.topic], error)
                is_same = False
                continue
            self._size -= lane.size
            lane.add(messages, now)
            # The columns that a message lacks are filled in.
            width = len(self.readers.active[partition.topic].schema_version.wanted.columns)
            self._size += lane.size + len(messages) * width * CELL_BYTES
            self._received += len(records)
            self._received_bytes += sum(max(1, each.serialized_value_size) for each in records)
        if not polled:
            self._note_positions()
        return is_same

    def _note_positions(self) -> None:
        """Aborted messages, and transactions' markers, take up offsets too."""
        for partition, lane in self._lanes.items():
            if lane.received_to < self._ends.get(partition, 0) or lane.held:
                lane.received_to = self._fetcher.position(partition)

    def _has_received_a_mark(self) -> bool:
        ends = next((ends for number, ends in self._tickets if number in self._marks), None)
        return ends is not None and all(lane.received_to >= ends.get(at, 0) for at, lane in self._lanes.items())

    def _ready(self) -> dict[Reader, list[Message]]:
        readers, now = self.readers.active.values(), time.time_ns()
        asked = [partition for each in readers if each.size and each.is_ordered for partition in each.lanes]
        ends = self._asker.ends(asked) if asked else {}
        self._ends |= ends
        return {each: each.ready(ends, now) if each.size else [] for each in readers}

    def _learn(self, ready: Mapping[Reader, Sequence[Message]]) -> bool:
        has_learnt = False
        for reader, messages in ready.items():
            dataset = reader.schema_version.dataset
            is_chosen = reader.schema_version.wanted.key != dataset.layout.key
            if (wider := learnt(dataset, messages, is_key_chosen=is_chosen)) is not dataset:
                self._catalog.learn(wider)
                has_learnt = True
            elif not dataset.layout.columns and any(each.reason == NO_REGISTRY for each in messages):
                cause = f"The messages of {dataset.name} are in a schema registry's format."
                self.readers.stop([dataset.name], LakehouseError(cause, "Add registry=URL to the connection's URL."))
        return has_learnt

    def _take(self, reader: Reader, messages: Sequence[Message]) -> list[Changes]:
        if self.readers.active.get(reader.schema_version.dataset.name) is not reader:
            return []
        changes, rejected = reader.take(messages, self._position)
        if rejected:
            if (schema_version := self.readers.schema_versions.get(REJECTS.name)) is None:
                raise TransientError(f"{REJECTS.name} cannot take a message.", "See its own error in lakehouse status.")
            with_bytes = not reader.schema_version.withholds
            changes.append(
                rejections(schema_version, rejected, self._position, reader.place.era, with_bytes=with_bytes)
            )
        return changes

    def _advance(self) -> bool:
        """Past the tickets that have been reached. True if a mark was among them."""
        offsets = {at: lane.offset for each in self.readers.active.values() for at, lane in each.lanes.items()}
        while self._tickets and all(offsets.get(at, end) >= end for at, end in self._tickets[0][1].items()):
            self._position = self._tickets.popleft()[0]
        marks, self._marks = self._marks, [each for each in self._marks if each > self._position]
        return len(marks) > len(self._marks)
