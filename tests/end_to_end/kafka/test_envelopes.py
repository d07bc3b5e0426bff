"""Debezium's envelopes, written by hand to reach each corner."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.topics import encoded, envelope, key_of

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def test_a_delete_and_its_tombstone_close_a_row_once_even_across_a_restart(pipeline, db):
    db.change("t", "c", {"id": 1, "v": "a"})
    db.change("t", "d", {"id": 1, "v": None})
    pipeline.sync()
    db.send("t", None, key_of(1))
    db.change("t", "c", {"id": 2, "v": "b"})
    pipeline.sync()
    assert pipeline.rows() == [(2, "b")]
    assert pipeline.changes() == [("I", 1, "a"), ("D", 1, None), ("I", 2, "b")]


def test_a_lone_tombstone_deletes(pipeline, db):
    db.change("t", "c", {"id": 1, "v": "a"})
    db.change("t", "c", {"id": 2, "v": "b"})
    db.send("t", None, key_of(1))
    pipeline.sync()
    assert pipeline.rows() == [(2, "b")]


def test_a_truncate_in_one_partition_falls_between_the_rows_of_the_others(pipeline, db, broker):
    broker.create("t", 3)
    db.change("t", "c", {"id": 1, "v": "before"}, partition=2)
    db.change("t", "t", None, partition=1)
    db.change("t", "c", {"id": 2, "v": "after"}, partition=0)
    pipeline.sync()
    assert pipeline.changes() == [("I", 1, "before"), ("D", 1, None), ("I", 2, "after")]


def test_decimals_and_times_are_read_as_their_schema_says(pipeline, db):
    fields = {"id": "int32", "n": DECIMAL, "at": {"type": "int64", "name": "io.debezium.time.Timestamp"}}
    db.change("t", "c", {"id": 1, "n": "/2o=", "at": 86400000}, fields)
    pipeline.sync()
    assert pipeline.rows() == [(1, Decimal("-1.50"), datetime.fromisoformat("1970-01-02"))]


def test_envelopes_with_no_schema_wait_until_their_types_are_named(pipeline, db):
    row = {"id": 1, "n": "/2o=", "day": 1, "at": "2024-02-03T04:05:06Z"}
    db.send("t", envelope("c", row)["payload"], {"id": 1})
    assert "types" in pipeline.try_sync()["t"]
    types = {"id": "int", "n": "decimal(8,2)", "day": "date", "at": "timestamptz"}
    pipeline.configure(datasets={"t": {"types": types}})
    pipeline.sync()
    assert pipeline.rows() == [(1, Decimal("-1.50"), date(1970, 1, 2), datetime(2024, 2, 3, 4, 5, 6, tzinfo=UTC))]


def test_null_is_not_replaced_by_the_schemas_default(pipeline, db):
    db.change("t", "c", {"id": 1, "n": None}, {"id": "int32", "n": {"type": "int32", "default": 8}})
    pipeline.sync()
    assert pipeline.rows() == [(1, None)]


@pytest.mark.parametrize("syncs_between", [False, True])
def test_the_placeholder_for_an_unavailable_value_keeps_the_value(pipeline, db, syncs_between):
    db.change("t", "c", {"id": 1, "v": "large"})
    if syncs_between:
        pipeline.sync()
    db.change("t", "u", {"id": 1, "v": "__debezium_unavailable_value"})
    db.change("t", "u", {"id": 1, "v": None})
    pipeline.sync()
    assert pipeline.changes() == [("I", 1, "large"), ("U", 1, "large"), ("U", 1, None)]


def test_an_unavailable_value_that_was_never_seen_is_flagged_and_stops_nothing(pipeline, db):
    db.change("t", "u", {"id": 1, "v": "__debezium_unavailable_value"})
    pipeline.sync()
    [(id_, value, originals)] = pipeline.rows("t", "id", "v", "hdr__originals")
    assert (id_, value, list(json.loads(originals))) == (1, None, ["v"])


def test_columns_are_added_and_widened_and_earlier_rows_keep_their_values(pipeline, db):
    db.change("t", "c", {"id": 1, "a": 5, "b": 6}, {"id": "int32", "a": "int32", "b": "int32"})
    pipeline.sync()
    fields = {"id": "int32", "a": "int64", "b": "string", "c": "boolean"}
    db.change("t", "c", {"id": 2, "a": 2**40, "b": "six", "c": True}, fields)
    pipeline.sync()
    db.change("t", "c", {"id": 3, "a": 7}, {"id": "int32", "a": "int32"})
    pipeline.sync()
    assert pipeline.rows() == [(1, 5, "6", None), (2, 2**40, "six", True), (3, 7, None, None)]


def test_a_row_keeps_its_identity_when_its_key_is_widened(pipeline, db):
    db.change("t", "c", {"id": 1, "v": "a"})
    pipeline.sync()
    db.change("t", "u", {"id": 1, "v": "b"}, {"id": "int64", "v": "string"})
    pipeline.sync()
    assert pipeline.rows() == [(1, "b")]


def test_changes_to_a_table_with_no_key_are_rejected_until_one_is_named(pipeline, db):
    db.send("t", envelope("c", {"id": 1, "v": "a"}))
    db.send("t", envelope("u", {"id": 1, "v": "b"}))
    pipeline.sync()
    assert pipeline.rows("t", "id", "v") == [(1, "a")]
    assert "name one with key" in pipeline.rows("lakehouse_rejects", "reason")[0][0]
    pipeline.configure(datasets={"t": {"key": ["id"]}})
    pipeline.sync()
    assert pipeline.rows("t", "id", "v") == [(1, "b")]


def test_a_message_with_another_key_is_rejected(pipeline, db):
    db.change("t", "c", {"id": 1, "v": "a"})
    db.send("t", envelope("c", {"id": 1, "v": "b"}), {"id": 1, "v": "b"})
    pipeline.sync()
    assert pipeline.rows() == [(1, "a")]
    assert "its key is (id, v)" in pipeline.rows("lakehouse_rejects", "reason")[0][0]


def test_a_message_that_is_rejected_changes_no_type(pipeline, db):
    db.change("t", "c", {"id": 1, "v": 5}, {"id": "int32", "v": "int32"})
    db.send("t", envelope("c", {"sku": "x", "v": "five"}, {"sku": "string", "v": "string"}), {"sku": "x"})
    db.send("t", envelope("c", {"id": 2, "v": 6}, {"id": "int32", "v": "int32"}), {"ID": 2})
    pipeline.sync()
    assert (pipeline.rows("t", "id", "v"), len(pipeline.rows("lakehouse_rejects"))) == ([(1, 5)], 2)


def test_a_key_with_no_schema_is_read_as_the_rows_schema_says(pipeline, db):
    fields = {"id": {"type": "int64", "name": "io.debezium.time.MicroTimestamp"}}
    for id_ in (1, 2):
        db.send("t", envelope("c", {"id": id_}, fields), {"id": id_})
    pipeline.sync()
    db.send("t", envelope("d", {"id": 1}, fields), {"id": 1})
    db.send("t", None, {"id": 2})
    pipeline.sync()
    assert pipeline.rows() == []


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (("int32", 1), (DECIMAL, "ZA==")),
        (({"type": "int32", "name": "date"}, 1), ({"type": "int64", "name": "io.debezium.time.Timestamp"}, 86400000)),
    ],
)
def test_a_row_keeps_its_identity_when_its_key_gains_digits(pipeline, db, first, then):
    for v, (type_, id_) in zip("ab", (first, then), strict=True):
        db.send("t", envelope("u", {"id": id_, "v": v}, {"id": type_, "v": "string"}), {"id": id_})
        pipeline.sync()
    assert pipeline.rows("t", "v") == [("b",)]


def test_a_key_that_was_named_is_followed_by_old_rows_and_without_them_nothing_is_guessed(pipeline, db):
    pipeline.configure(datasets={"t": {"key": ["v"]}})
    db.change("t", "c", {"id": 1, "v": "a"})
    db.change("t", "c", {"id": 2, "v": "x"})
    update = envelope("u", {"id": 1, "v": "b"})
    update["payload"]["before"] = {"id": 1, "v": "a"}
    db.send("t", update, key_of(1))
    db.change("t", "d", {"id": 2, "v": "x"})
    db.change("t", "u", {"id": 1, "v": "c"})
    db.change("t", "d", {"id": 1, "v": ""})
    pipeline.sync()
    assert pipeline.rows() == [(1, "b")]
    assert pipeline.rows("lakehouse_rejects", "offset") == [(4,), (5,)]


def test_a_topic_is_learnt_afresh_when_it_is_selected_again(pipeline, db):
    db.send("other", {"v": 1})
    db.send("t", {"hello": "world"})
    pipeline.sync()
    for id_ in (1, 2):
        db.change("t", "c", {"id": id_, "v": "a"})
    pipeline.configure(exclude=["t"])
    pipeline.sync()
    pipeline.configure(exclude=None)
    pipeline.sync()
    assert pipeline.rows() == [(1, "a"), (2, "a")]


def test_partitions_keep_their_order_when_more_messages_wait_than_memory_holds(pipeline, db, broker, monkeypatch):
    monkeypatch.setattr("connectors.sources.kafka.stream.BATCH_BYTES", 20_000)
    monkeypatch.setattr("connectors.sources.kafka.stream._MOST_HELD", 8_000)
    broker.create("t", 8)
    for id_ in range(200):
        db.change("t", "c", {"id": id_, "v": "a"}, partition=id_ % 8)
        if id_ == 150:
            db.change("t", "t", None, partition=3)
    pipeline.sync()
    assert pipeline.rows("t", "id") == [(id_,) for id_ in range(151, 200)]
    assert [id_ for operation, id_, _ in pipeline.changes() if operation == "I"] == list(range(200))


def test_a_backlog_keeps_its_order_its_new_column_and_the_bytes_of_its_reject(pipeline, db, monkeypatch):
    monkeypatch.setattr("connectors.sources.kafka.stream.BATCH_BYTES", 40_000)
    wider, bad = {"id": "int32", "v": "string", "w": "int32"}, encoded(envelope("c", {"id": None, "v": "a"}))
    for id_ in range(120):
        db.change("t", "c", *(({"id": id_, "v": "a"},) if id_ < 70 else ({"id": id_, "v": "a", "w": id_}, wider)))
        if id_ == 3:
            db.send("t", bad, key_of(None))
    pipeline.sync()
    assert pipeline.rows("t", "id", "w") == [(id_, id_ if id_ >= 70 else None) for id_ in range(120)]
    assert [id_ for _, id_, *_ in pipeline.changes()] == list(range(120))
    assert pipeline.rows("lakehouse_rejects", "value") == [(bad,)]
