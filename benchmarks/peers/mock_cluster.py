"""A filled mock cluster, until standard input ends. It prints its address, its rows, and the sum of their customers."""

import base64
import json
import random
import sys
import time

from confluent_kafka import Producer

_TYPES = {"id": "int64", "customer_id": "int32", "status": "string", "amount": "bytes", "created_at": "string"}
_TYPES |= {"note": "string", "flag": "boolean", "score": "double"}
_LOGICAL: dict[str, dict[str, object]] = {
    "amount": {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
    "created_at": {"name": "io.debezium.time.ZonedTimestamp"},
}
_FIELDS = [{"field": name, "type": type_, "optional": True, **_LOGICAL.get(name, {})} for name, type_ in _TYPES.items()]
_PARTS = [
    *({"field": part, "type": "struct", "fields": _FIELDS} for part in ("before", "after")),
    {"field": "source", "type": "struct", "fields": [{"field": "ts_ms", "type": "int64"}]},
    {"field": "op", "type": "string"},
    {"field": "ts_ns", "type": "int64"},
]
_KEY, _VALUE = (json.dumps({"type": "struct", "fields": fields}) for fields in (_FIELDS[:1], _PARTS))


def main(count: str, *topics: str) -> None:
    producer = Producer({"test.mock.num.brokers": 1, "compression.type": "zstd", "linger.ms": 50, "log_level": 0})
    rng, customers = random.Random(0), dict[int, int]()
    for _ in range(int(count)):
        id_, now = rng.randrange(int(count) // 2), time.time_ns()
        op, customers[id_] = "u" if id_ in customers else "c", rng.randrange(100_000)
        row = {
            "id": id_,
            "customer_id": customers[id_],
            "status": rng.choice(["placed", "paid", "packed", "shipped", "returned"]),
            "amount": base64.b64encode(rng.randrange(100_000).to_bytes(3)).decode(),
            "created_at": time.strftime("%FT%TZ", time.gmtime(1704067200 + rng.randrange(31536000))),
            "note": rng.randbytes(20).hex(),
            "flag": rng.random() < 0.5,
            "score": rng.random(),
        }
        payload = json.dumps({"before": None, "after": row, "source": {"ts_ms": now // 10**6}, "op": op, "ts_ns": now})
        key = f'{{"schema":{_KEY},"payload":{{"id":{id_}}}}}'
        producer.produce(topics[id_ % len(topics)], f'{{"schema":{_VALUE},"payload":{payload}}}', key)
        producer.poll(0)
    producer.flush()
    [broker] = producer.list_topics().brokers.values()
    print(f"{broker.host}:{broker.port}", len(customers), sum(customers.values()), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
