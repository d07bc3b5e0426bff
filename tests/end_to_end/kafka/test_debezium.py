"""Messages from the real Debezium, as JSON and as Avro, against the PostgreSQL tables that they came from."""

import base64
import json
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.support.broker import Broker
from tests.support.database import Database
from tests.support.oracle import assert_equals_source
from tests.support.pipeline import Pipeline
from tests.support.registry import schema_registry
from tests.support.servers import ROOT
from tests.support.topics import Topics

BEFORE = """
    CREATE TABLE typed(id int PRIMARY KEY, small smallint, big bigint, f float4, d float8, flag boolean, s text,
        price numeric(8,2), wide numeric(38,10), free numeric, day date, clock time, at timestamp, at3 timestamp(3),
        zoned timestamptz, u uuid, bytes bytea, doc jsonb, bits bit(10), ints int[], texts text[],
        prices numeric(5,2)[]);
    INSERT INTO typed VALUES (1, -32768, 9223372036854775807, 0.1, 1e300, true, 'é "q" \\ 😀', -1.50,
        -9999999999999999999999999999.9999999999, 0.12345678901234567890123456789012345678901, '1969-12-31',
        '23:59:59.999999', '1969-12-31 23:59:59.000001', '2024-02-29 01:02:03.004', '2024-02-29 01:02:03.000004+05:30',
        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\\x00ff', '{"a": [1]}', B'0010000001', '{1,NULL}', '{"a,b",NULL}',
        '{-1.5}');
    INSERT INTO typed(id) VALUES (2);
    INSERT INTO typed(id, f, d, day, at, zoned, s, bytes, ints)
        VALUES (3, 'NaN', '-Infinity', 'infinity', '-infinity', 'infinity', '', '', '{}');
    INSERT INTO typed(id, day, at, at3, zoned) VALUES (4, '-infinity', 'infinity', '-infinity', '-infinity');
    CREATE TABLE t(id int PRIMARY KEY, v text, b bytea, list text[], n int);
    CREATE TABLE defaulted(id int PRIMARY KEY, n int DEFAULT 8);
    ALTER TABLE t ALTER v SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL, ALTER list SET STORAGE EXTERNAL;
    CREATE TABLE emptied(id int PRIMARY KEY);
    CREATE TABLE grown(id int PRIMARY KEY, n int);
    CREATE TABLE done(id int PRIMARY KEY)"""
CHANGES = [
    "UPDATE typed SET id = id + 10",
    "INSERT INTO t SELECT g, repeat('q', 20000), repeat('b', 9000)::bytea, ARRAY[repeat('l', 9000)], NULL "
    "FROM generate_series(1, 4) g",
    "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2; DELETE FROM t WHERE id = 3",
    "UPDATE t SET v = NULL WHERE id = 4",
    "INSERT INTO emptied VALUES (1), (2); TRUNCATE emptied; INSERT INTO emptied VALUES (2)",
    "INSERT INTO defaulted VALUES (1, NULL)",
    "INSERT INTO grown VALUES (1, 1)",
    "ALTER TABLE grown ALTER n TYPE bigint, ADD note text",
    "INSERT INTO grown VALUES (2, 5000000000, 'new')",
    "INSERT INTO done VALUES (1)",
]


@pytest.fixture(scope="module")
def captured(postgres):
    """The database, the registry, and the messages."""
    with Database(postgres) as source, schema_registry() as registry:
        source(BEFORE)
        command, messages = [sys.executable, ROOT / "tests/support/debezium.py", source.url, registry.url], []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as debezium:
            said = []
            for line in debezium.stdout:
                if not line.startswith("MESSAGE "):
                    said.append(line)
                    continue
                # The slot is there by the time of the snapshot's first row.
                for statement in () if messages else CHANGES:
                    source(statement)
                messages.append(json.loads(line.removeprefix("MESSAGE ")))
        assert debezium.returncode == 0, "".join(said[-30:])
        yield source, registry, messages


@pytest.fixture(scope="module", params=["json", "avro"])
def followed(request, captured, tmp_path_factory):
    source, registry, messages = captured
    with Broker() as broker:
        topics = Topics(broker)
        for each in (each for each in messages if each["format"] == request.param):
            key, value = (each[part] and base64.b64decode(each[part]) for part in ("key", "value"))
            topics.send(each["topic"], value, key, headers=each["headers"])
        url = f"{topics.url}?registry={registry.url}"
        with Pipeline(topics, tmp_path_factory.mktemp(request.param), url=url) as pipeline:
            pipeline.sync()
            yield pipeline, source


def table(pipeline, name):
    return pipeline.dataset(f"dbz.public.{name}").table


@pytest.mark.parametrize("name", ["typed", "t", "emptied", "grown"])
def test_the_table_equals_the_one_that_debezium_read(followed, name):
    pipeline, source = followed
    assert_equals_source(pipeline.table(table(pipeline, name)), source, name)
    assert pipeline.rows("lakehouse_rejects") == []


def test_null_stays_null_unless_the_converter_has_put_the_default_in_its_place(followed, request):
    """This Avro converter is too old to have a setting for that."""
    pipeline, _ = followed
    assert pipeline.rows(table(pipeline, "defaulted")) == [(1, None if "json" in request.node.name else 8)]


def test_infinities_are_the_same_in_its_snapshot_and_in_its_stream(followed):
    pipeline, _ = followed
    changes = pipeline.changes(table(pipeline, "typed"), "id", "day", "at", "at3", "zoned", "hdr__originals")
    written = {id_: rest for operation, id_, *rest in changes if operation != "D"}
    assert (written[3], written[4]) == (written[13], written[14])


def test_logical_types_become_iceberg_types(followed):
    pipeline, _ = followed
    types = {each.name: str(each.field_type) for each in pipeline.table(table(pipeline, "typed")).schema().fields}
    expected = {"price": "decimal(8, 2)", "day": "date", "clock": "time", "at": "timestamp", "zoned": "timestamptz"}
    expected |= {"u": "uuid", "bytes": "binary", "ints": "list<int>", "f": "float", "at3": "timestamp"}
    assert types.items() >= expected.items()
    assert pipeline.rows(table(pipeline, "typed"), "price")[-1] == (Decimal("-1.50"),)


def test_history_has_each_change_once_with_the_values_that_were_not_sent(followed):
    pipeline, _ = followed
    changes = [(op, id_, v and len(v)) for op, id_, v in pipeline.changes(table(pipeline, "t"), "id", "v")]
    inserts = [("I", id_, 20000) for id_ in (1, 2, 3, 4)]
    assert changes == [*inserts, ("U", 1, 20000), ("D", 2, None), ("I", 20, 20000), ("D", 3, None), ("U", 4, None)]
