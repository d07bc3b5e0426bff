"""Our reader of fetched records against kafka-python's."""

import random
import struct
from types import SimpleNamespace

import pytest
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords
from kafka.record.util import calc_crc32c

from connectors.sources.kafka.internals import _Fetched

APPEND_TIME, CONTROL, READ_COMMITTED = 0x08, 0x20, 1


def sealed(batch):
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def batch_of(first, records, *, codec=0, producer=-1, flags=0):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 30)
    for record in records:
        builder.append(*record)
    batch = builder.build()
    struct.pack_into(">q", batch, 0, first)
    batch[22] |= flags
    return sealed(batch)


def log_of(rng):
    """Batches of every codec, with gaps that compaction left, and two producers' transactions."""

    def some_bytes():
        return rng.choice([None, *(bytes([rng.randrange(256)]) * size for size in (0, 1, 63, 64, 8191, 8192))])

    batches, aborted, began, offset = [], [], {}, 0
    for _ in range(40):
        producer = rng.choice([-1, 1, 2])
        if producer in began and rng.random() < 0.6:
            is_commit, first = rng.randrange(2), began.pop(producer)
            aborted += [] if is_commit else [SimpleNamespace(producer_id=producer, first_offset=first)]
            marker = (0, 1, struct.pack(">hh", 0, is_commit), b"", [])
            batches.append(batch_of(offset, [marker], producer=producer, flags=CONTROL))
        else:
            began |= {producer: began.get(producer, offset)} if producer >= 0 else {}
            records = [
                (at, rng.choice([5, 900, 2**41]), some_bytes(), some_bytes(), [("é", some_bytes())] * rng.randrange(3))
                for at in sorted(rng.sample(range(9000), rng.randrange(1, 6)))
            ]
            flags = rng.choice([0, APPEND_TIME])
            batches.append(batch_of(offset, records, codec=rng.randrange(5), producer=producer, flags=flags))
        offset += 9000
    return b"".join(batches), aborted


def read(reader, log, start=0, aborted=()):
    fetched = reader(
        start, TopicPartition("t", 3), MemoryRecords(log), isolation_level=READ_COMMITTED, aborted_transactions=aborted
    )
    steps = []
    while fetched:
        records = [(*place(each), each.timestamp, each.key, each.value, [*each.headers]) for each in fetched.take(3)]
        steps.append((records, fetched.next_fetch_offset, fetched.leader_epoch))
    return steps


def place(record):
    return record.topic, record.partition, record.offset


@pytest.mark.parametrize("seed", range(5))
def test_records_and_positions_are_those_that_the_library_gives(seed):
    rng = random.Random(seed)
    (log, aborted), start = log_of(rng), rng.randrange(9000)
    # A broker may cut the last batch short.
    log = log[: len(log) - seed]
    assert read(_Fetched, log, start, aborted) == read(Fetcher.PartitionRecords, log, start, aborted)
    assert read(_Fetched, log, start, aborted) != read(_Fetched, log, start)


@pytest.mark.parametrize("magic", [0, 1])
def test_the_formats_before_kafka_0_11_are_read(magic):
    builder = LegacyRecordBatchBuilder(magic, 0, 1 << 20)
    for offset in range(4):
        builder.append(offset, 5, b"key", b"value")
    log = bytes(builder.build())
    assert read(_Fetched, log, 1) == read(Fetcher.PartitionRecords, log, 1)


def test_a_batch_that_fails_its_checksum_is_named():
    with pytest.raises(CorruptRecordError, match=r"topic='t', partition=3\) at offset 7"):
        read(_Fetched, batch_of(7, [(0, 1, b"key", b"value", [])]).replace(b"value", b"valuE"))


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b + b"\0", lambda b: b.replace(b"\x06key", b"\x04key")])
def test_a_malformed_record_is_an_error_though_its_checksum_holds(damage):
    with pytest.raises(CorruptRecordError):
        read(_Fetched, sealed(bytearray(damage(batch_of(0, [(0, 1, b"key", b"value", [])])))))
