"""Each fast path against the general one, on seeded messages of which many are odd or damaged."""

import copy
import json
import random

import msgspec
import pyarrow as pa
import pytest

from connectors.sources.contract import SchemaVersion
from connectors.sources.kafka.changes import NEW_KEY, OLD_KEY, ChangeBuilder
from connectors.sources.kafka.layouts import blank, learnt
from connectors.sources.kafka.messages import REJECTED, MessageParser
from connectors.sources.kafka.records import Record
from connectors.sources.kafka.resume_token import TopicProgress
from connectors.sources.kafka.values import cells, token_columns

NOW = 1_800_000_000_000_000
VALUES = [
    *(b"1", b"-0", b"1.50", b"1e400", b"123456789012345678901234567890.10", b"null", b"true", b'""', b'"null"'),
    *(b'"__debezium_unavailable_value"', '"é😀"'.encode(), rb'"a\n\u00e9\""', b"[1,\n 2]", b'{"a":1,"payload":{}}'),
]
DAMAGE = [b"\xff", b"\xed\xa0\x80", rb"\ud800", b"\n", b"\0", b"}", b"{", b'"', b",", b" ", b"0", b""]
WRAPPINGS = [
    b'{"schema":%(schema)b,"payload":%(payload)b}',
    b'{ "schema" : %(schema)b , "payload" : %(payload)b }',
    b'{"payload":%(payload)b,"schema":%(schema)b}',
    b'{"payload":null,"schema":%(schema)b,"payload":%(payload)b}',
    b'{"schema":%(schema)b,"payload":%(payload)b,"schema":null}',
    b'{"schema":%(schema)b,"payload":%(payload)b,"more":{}}',
    b'{"schema":%(schema)b,"payload":{},"payload":%(payload)b}',
    b'{"schema":%(schema)b,"payload":%(payload)b}\n',
    b'\xef\xbb\xbf{"schema":%(schema)b,"payload":%(payload)b}',
    b'{"schema":null,"payload":%(payload)b}',
    b"%(payload)b",
]


def struct_of(types):
    return {"type": "struct", "fields": [{"field": name, "type": type_} for name, type_ in types.items()]}


def envelope_schema(types):
    rows = [{"field": name, **struct_of(types)} for name in ("before", "after")]
    return {"type": "struct", "fields": [*rows, {"field": "source", "type": "struct"}, {"field": "op", "type": "int8"}]}


def records_of(seed, count=600):
    rng = random.Random(seed)

    def mostly(usual, *others):
        return rng.choice(others) if rng.random() < 0.06 else usual

    def object_of(members):
        members = mostly(members, members[1:], members[::-1], [*members, (b"id", b"7")], [*members, (b"", b"1")])
        return b"{%b}" % b",".join(b'"%b":%b' % each for each in members)

    def row(id_):
        return object_of([(b"id", mostly(id_, *VALUES)), (b"v", rng.choice(VALUES)), (b"payload", rng.choice(VALUES))])

    def document(schema, payload):
        parts = {b"schema": json.dumps(schema).encode(), b"payload": mostly(payload, b"null", b"[]", b"")}
        whole = mostly(wrapping, *WRAPPINGS) % parts
        at = rng.randrange(max(0, len(whole) - 150), len(whole) + 1)
        return mostly(whole, None, whole[:at], *(whole[:at] + each + whole[at + 1 :] for each in rng.sample(DAMAGE, 4)))

    types, wrapping, records = {"id": "int64", "v": "string"}, WRAPPINGS[0], []
    for offset in range(count):
        types = mostly(types, types | {"payload": "double"}, {"id": "int64", "v": "int32"})
        wrapping = mostly(wrapping, *WRAPPINGS[:1] * 10, *WRAPPINGS)
        id_ = b"%d" % rng.randrange(20)
        payload = object_of([
            (b"before", rng.choice([b"null", row(id_)])),
            (b"after", mostly(row(id_), b"null", b"{}", b"1")),
            (b"source", mostly(b'{"ts_ms":%d}' % (offset // 3 + 1), b"{}", b"null", b'{"ts_us":-1}')),
            (b"op", b'"%b"' % mostly(rng.choice([b"c", b"r", b"u", b"d"]), b"t", b"x")),
            (b"ts_ns", mostly(b"%d" % offset, *VALUES)),
        ])  # fmt: skip
        key = document(struct_of({"id": mostly("int64", "string")}), object_of([(b"id", id_)]))
        headers = rng.choice([(), (), ((OLD_KEY, b""),), ((NEW_KEY, b""),)])
        value = document(envelope_schema(types), payload)
        records.append(Record("t", offset % 2, offset, mostly(1000, -1), key, value, headers))
    return records


def meaning(message):
    fields = msgspec.structs.asdict(message)
    return fields | {"record": (message.record.offset, message.record.key, message.value), "head": None}


@pytest.mark.parametrize("seed", range(4))
def test_skipping_a_repeated_schema_changes_no_message(seed):
    parser, records = MessageParser(None), records_of(seed)
    expected = [parser.parse(copy.copy(each), NOW) for each in records]
    found = [each for at in range(0, len(records), 50) for each in parser.parse_all("t", records[at : at + 50], NOW)]
    assert list(map(meaning, found)) == list(map(meaning, expected))
    assert sum(bool(each.head) for each in found) > 100
    assert sum(each.kind == REJECTED for each in found) > 50


@pytest.mark.parametrize(("seed", "key"), [(0, ("id",)), (1, ("id",)), (2, ("v",)), (3, ("id", "v"))])
def test_passing_plain_writes_on_changes_no_change_and_no_reject(seed, key, monkeypatch):
    def outcome():
        messages, progress = MessageParser(None).parse_all("t", records_of(seed, 300), NOW), TopicProgress()
        dataset = learnt(blank("t"), [each for each in messages if [*each.key] == ["id"]], is_key_chosen=False)
        version = SchemaVersion(dataset=dataset, wanted=dataset.layout.model_copy(update={"key": key}))
        builder = ChangeBuilder(version, progress)
        changes = [
            (each.rows, each.operations, [*each.times], [*each.moved], {k: [*v] for k, v in each.unsent.items()})
            for each in builder.changes(messages, 1)
        ]
        assert changes
        assert builder.rejected
        return changes, [(each.record.offset, each.reason) for each in builder.rejected], progress.deleted

    found = outcome()
    monkeypatch.setattr(ChangeBuilder, "_is_plain_write", lambda *_: False)
    assert found == outcome()


@pytest.mark.parametrize("names", [[], ["a"], ["c", "a", "b"], [*"abc" * 11]])
@pytest.mark.parametrize("values", [VALUES, [each for each in VALUES if b"\n" not in each]])
def test_each_column_has_its_fields_as_they_were_spelt(names, values):
    rng = random.Random(0)
    rows = [{name: rng.choice(values) for name in rng.sample("abcd", rng.randrange(5))} for _ in range(100)]
    columns = token_columns([{name: msgspec.Raw(value) for name, value in row.items()} for row in rows], names)
    expected = [[None if row.get(name, b"null") == b"null" else row[name].decode() for row in rows] for name in names]
    assert [each.to_pylist() for each in columns] == expected


@pytest.mark.parametrize(
    ("type_", "texts"),
    [
        ("int", ["0", "-0", "007", "2147483647", "2147483648", "-2147483648", "0x10", "1e3", "1\n"]),
        ("long", ["9223372036854775807", "9223372036854775808", "-9223372036854775808", "9" * 50]),
        ("decimal(4,2)", ["99.99", "-0.00", "100", "1.005", "01.5", "1", "NaN"]),
        ("decimal(38,0)", ["9" * 38, "-" + "9" * 38, "9" * 39, "1.0"]),
        ("decimal(38,37)", ["9." + "9" * 37, "9", "1." + "0" * 37]),
        ("decimal(2,2)", ["0.99", "1"]),
        ("date", ["2024-02-29", "2023-02-29", "0000-01-01", "0001-01-01", "9999-12-31", "2024-13-00"]),
        ("timestamp", ["2024-02-29 23:59:59.999999", "2023-02-29T00:00:00", "0000-01-01 00:00:00"]),
        ("timestamptz", ["2024-02-29T23:59:59.1Z", "2023-02-29T00:00:00Z", "9999-12-31T23:59:59.999999Z"]),
    ],
)
def test_a_value_is_read_the_same_whether_or_not_its_neighbours_are_ordinary(type_, texts):
    for text in texts:
        alone, beside = (cells(pa.array([json.dumps(text), other]), None, type_) for other in (None, '"odd"'))
        assert (alone.values[:1], alone.text[0], alone.inexact[0]) == (
            beside.values[:1],
            beside.text[0],
            beside.inexact[0],
        )


def test_an_escape_inside_an_object_stays_while_one_in_a_string_is_read():
    assert cells(pa.array([r'{"a":"\n"}', '"b"']), None, "string").values.to_pylist() == [r'{"a":"\n"}', "b"]
    assert cells(pa.array([r'"\n"', '"b"']), None, "string").values.to_pylist() == ["\n", "b"]
