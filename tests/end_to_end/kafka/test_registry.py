"""Avro, and a schema registry that fails."""

import base64
import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest

from tests.support.registry import schema_registry
from tests.support.seeds import seeds
from tests.support.topics import encoded, envelope, key_of

SCHEMA = {
    "type": "record",
    "name": "Sale",
    "fields": [
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ],
}
SALE = {"price": Decimal("-1.50"), "day": date(1969, 1, 1), "at": datetime(2024, 1, 2, tzinfo=UTC), "tags": ["é"]}


@pytest.fixture
def registry(pipeline):
    with schema_registry() as started:
        pipeline.url += f"?registry=http://key:s%40cret@{started.url.removeprefix('http://')}"
        pipeline.configure()
        yield started


def framed(number, schema=SCHEMA, datum=SALE):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, datum)
    return b"\0" + number.to_bytes(4) + body.getvalue()


def test_avros_own_logical_types_are_read(pipeline, db, registry):
    db.send("t", framed(registry.register({"schema": json.dumps(SCHEMA)})))
    pipeline.sync()
    assert pipeline.rows("t", *SALE) == [tuple(SALE.values())]
    assert registry.authorizations == {f"Basic {base64.b64encode(b'key:s@cret').decode()}"}


def test_a_schema_may_refer_to_another(pipeline, db, registry):
    size = {"type": "enum", "name": "Size", "symbols": ["S", "L"]}
    registry.register({"schema": json.dumps(size)}, "sizes")
    shirt = {"type": "record", "name": "Shirt", "fields": [{"name": "size", "type": "Size"}]}
    number = registry.register({"schema": json.dumps(shirt), "references": [{"subject": "sizes", "version": 1}]})
    db.send("t", b"\0" + number.to_bytes(4) + b"\2")
    pipeline.sync()
    assert pipeline.rows("t", "size") == [("L",)]


@pytest.mark.parametrize("status", [503, 404, 401])
def test_a_registry_that_fails_makes_no_rejects(pipeline, db, registry, status):
    db.send("t", framed(registry.register({"schema": json.dumps(SCHEMA)})))
    registry.failure = status
    assert "schema registry" in " ".join(pipeline.try_sync().values())
    registry.failure = None
    pipeline.sync()
    assert (len(pipeline.rows()), pipeline.rows("lakehouse_rejects")) == (1, [])


def test_a_topic_that_needs_a_registry_waits_for_one(pipeline, db):
    db.send("t", framed(1))
    assert "Add registry=URL" in pipeline.try_sync()["t"]
    assert pipeline.rows("lakehouse_rejects") == []


@pytest.mark.parametrize("seed", seeds(1))
def test_each_damaged_message_becomes_a_row_or_a_reject_and_stops_nothing(pipeline, db, registry, seed):
    rng, count = random.Random(seed), 1500
    price = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = {"id": "int32", "n": price, "day": {"type": "int32", "name": "io.debezium.time.Date"}}
    whole = {
        "avro": framed(registry.register({"schema": json.dumps(SCHEMA)})),
        "plain": encoded({"n": 12.5, "s": "é\n", "o": {"a": [1, None]}, "b": True}),
        "envelopes": encoded(envelope("c", {"id": 1, "n": "/2o=", "day": 19000}, fields)),
    }
    for topic, value in whole.items():
        db.send(topic, value, key_of(1))
    pipeline.sync()
    for topic, value in whole.items():
        for _ in range(count):
            at, damage = rng.randrange(len(value)), rng.choice([rng.randbytes(1), *map(str.encode, '"\\{[-9e.'), b""])
            db.send(topic, value[:at] + damage * rng.choice([1, 1, 30]) + value[at + rng.randrange(3) :], key_of(1))
    pipeline.sync()
    rejected = [topic for (topic,) in pipeline.rows("lakehouse_rejects", "topic")]
    for topic in whole:
        operations = pipeline.table(f"{topic}__changes").scan().to_arrow()["hdr__operation"].to_pylist()
        assert 0 < rejected.count(topic) == 1 + count - sum(map(str.isupper, operations))
