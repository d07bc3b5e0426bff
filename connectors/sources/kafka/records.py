"""Reading the records of a batch in Kafka's format 2, in a third of the time that kafka-python takes."""

from collections.abc import Iterator
from typing import Any

import msgspec
from kafka import TopicPartition
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint

Headers = tuple[tuple[str, bytes | None], ...]

_SIGNED = tuple((number >> 1) ^ -(number & 1) for number in range(1 << 14))
"""What each zigzag number of one or two bytes stands for."""


class Record(msgspec.Struct, gc=False):
    """A message as Kafka holds it."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """In milliseconds since 1970."""
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


def read_records(place: TopicPartition, batch: Any, data: bytes, at: int) -> Iterator[Record]:
    """`data` has the records of kafka-python's `batch`, uncompressed, from `at` on."""
    (topic, partition), first_offset, first_time = place, batch.base_offset, batch.first_timestamp
    appended_at = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else None
    try:
        for _ in range(batch.records_count):
            size, at = _varint(data, at)
            end = at + size
            # The byte that is skipped is for attributes, of which Kafka has defined none.
            delay, at = _varint(data, at + 1)
            number, at = _varint(data, at)
            size, at = _varint(data, at)
            key = data[at : (at := at + size)] if size >= 0 else None
            size, at = _varint(data, at)
            value = data[at : (at := at + size)] if size >= 0 else None
            headers, at = _headers(data, at) if data[at] else ((), at + 1)
            if at != end:
                raise CorruptRecordError("A record is not of the size that it states")
            time = first_time + delay if appended_at is None else appended_at
            yield Record(topic, partition, first_offset + number, time, key, value, headers)
    except (ValueError, IndexError):
        raise CorruptRecordError("A record is malformed") from None
    if at != len(data):
        raise CorruptRecordError("A batch is not of the size that it states")


def _headers(data: bytes, at: int) -> tuple[Headers, int]:
    count, at = _varint(data, at)
    if count < 0:
        raise ValueError
    headers = []
    for _ in range(count):
        size, at = _varint(data, at)
        if size < 0:
            raise ValueError
        name = data[at : (at := at + size)].decode()
        size, at = _varint(data, at)
        headers.append((name, data[at : (at := at + size)] if size >= 0 else None))
    return tuple(headers), at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and where what follows it begins."""
    if (low := data[at]) < 128:
        return _SIGNED[low], at + 1
    if (high := data[at + 1]) < 128:
        return _SIGNED[high * 128 + low - 128], at + 2
    longer: tuple[int, int] = decode_varint(data, at)
    return longer
