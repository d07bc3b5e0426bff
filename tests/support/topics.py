"""Topics on a broker, in the place of a pipeline's database, and messages in Debezium's form."""

import json
import time
import zlib


class Topics:
    schema = ""

    def __init__(self, broker):
        self.server = broker
        self.url = f"kafka://127.0.0.1:{broker.port}"

    def send(self, topic, value, key=None, *, partition=None, headers=(), producer=-1):
        """Bytes and None go as they are, and anything else as JSON."""
        if topic not in self.server.topics:
            self.server.create(topic)
        key = encoded(key)
        if partition is None:
            partition = zlib.crc32(key or b"") % len(self.server.topics[topic].partitions)
        message = key, encoded(value), [(name, b"") for name in headers]
        self.server.append(topic, partition, [message], producer=producer)

    def change(self, topic, op, row, fields=None, **options):
        """A change to a table whose key is id. `fields` gives each field's Connect type, or its whole schema."""
        self.send(topic, envelope(op, row, fields), None if op == "t" else key_of(row["id"]), **options)


def encoded(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def key_of(id_):
    return {"schema": struct({"id": "int32"}), "payload": {"id": id_}}


def envelope(op, row, fields=None):
    record, now = struct(fields or {"id": "int32", "v": "string"}), time.time_ns()
    schema = struct({"before": record, "after": record, "source": struct({"ts_ms": "int64"}), "op": "string"})
    before, after = (row, None) if op == "d" else (None, row)
    payload = {"before": before, "after": after, "source": {"ts_ms": now // 10**6}, "op": op, "ts_ns": now}
    return {"schema": schema, "payload": payload}


def struct(fields):
    parts = [{"field": name, **({"type": each} if isinstance(each, str) else each)} for name, each in fields.items()]
    return {"type": "struct", "fields": parts}
