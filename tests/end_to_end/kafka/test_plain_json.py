"""Topics of plain JSON, and the messages that no table can take."""

import codecs
import json


def test_messages_are_appended_with_their_place_and_their_types_are_inferred(pipeline, db):
    row = {"n": 1, "x": 1.5, "s": 'é"\n', "b": True, "o": {"a": [1]}, "huge": 10**30, "never": None}
    db.send("t", row, b"k")
    db.send("t", row, b"k")
    pipeline.sync()
    assert pipeline.rows() == [(0, at, "k", 1, 1.5, 'é"\n', True, '{"a": [1]}', str(10**30)) for at in (0, 1)]


def test_messages_are_upserts_by_their_key_if_that_is_named(pipeline, db):
    pipeline.configure(datasets={"t": {"key": ["kafka_key"]}})
    for key, value in [(b"a", {"v": 1}), (b"b", {"v": 2}), (b"a", {"v": 3}), (b"b", None), (None, {"v": 4})]:
        db.send("t", value, key)
    pipeline.sync()
    assert pipeline.rows("t", "kafka_key", "v") == [("a", 3)]
    assert pipeline.rows("lakehouse_rejects", "offset", "reason") == [(4, "it has no key")]


def test_a_whole_number_column_takes_fractions_later_and_a_stray_value_is_flagged(pipeline, db):
    db.send("t", {"n": 10})
    pipeline.sync()
    db.send("t", {"n": 0.5})
    pipeline.sync()
    db.send("t", {"n": "many"})
    pipeline.sync()
    assert pipeline.rows("t", "n", "hdr__originals") == [(None, '{"n":"many"}'), (0.5, None), (10.0, None)]


def test_fields_named_as_our_own_columns_keep_their_values(pipeline, db):
    db.send("t", codecs.BOM_UTF8 + json.dumps({"kafka_key": 1, "hdr__key": 2, "A": 3, "a": 4}).encode(), b"k")
    pipeline.sync()
    assert pipeline.rows() == [(0, 0, "k", 1, 2, 3, 4)]


def test_what_cannot_be_decoded_is_kept_whole_with_its_reason_and_shows_in_status(pipeline, db):
    bad = [b"{secret", b"[1]", b'{"v": "\xff"}', b"", b'{"v":' * 100_000, b'{"": 1}', b'{"v": "\\ud800"}']
    db.send("t", {"v": "first"})
    for value in bad:
        db.send("t", value, b"\xff")
    db.send("t", {"v": "last"})
    done = pipeline.cli("run", "--once")
    assert "secret" not in done.stdout + done.stderr
    assert pipeline.rows("t", "v") == [("first",), ("last",)]
    rejects = pipeline.rows("lakehouse_rejects")
    assert [each[:5] for each in rejects] == [("t", 0, at, b"\xff", value) for at, value in enumerate(bad, 1)]
    assert rejects[0][5] == "it is not valid JSON"
    assert f"{len(bad)} messages could not be" in " ".join(pipeline.cli("status").stdout.split())


def test_a_reject_does_not_carry_a_column_that_is_left_out(pipeline, db):
    pipeline.configure(datasets={"t": {"exclude_columns": ["card"]}})
    db.send("t", {"v": 1, "card": "4111"})
    db.send("t", b'{"card": "4111"')
    pipeline.sync()
    assert pipeline.rows() == [(0, 0, None, 1)]
    assert pipeline.rows("lakehouse_rejects", "offset", "value") == [(1, None)]


def test_topics_are_chosen_by_rules_and_an_empty_one_waits_for_its_first_message(pipeline, db, broker):
    for topic in ("shop.orders", "shop.tmp", "other", "__consumer_offsets"):
        db.send(topic, {"v": 1})
    broker.create("shop.empty")
    pipeline.configure(include=["shop.%", "__%"], exclude=["%tmp"])
    pipeline.sync()
    assert {each.name for each in pipeline.status().datasets} == {"shop.orders", "shop.empty", "lakehouse_rejects"}
    db.send("shop.empty", {"v": 2})
    pipeline.sync()
    assert pipeline.query(f"SELECT v FROM {pipeline.dataset('shop.empty').table}") == [{"v": 2}]
    orders, empty = (pipeline.dataset(name).table for name in ("shop.orders", "shop.empty"))
    said = " ".join(pipeline.cli("query", f"FROM {orders}, {empty}").stderr.split())
    assert f"{orders} comes from a Kafka topic, so it has no point in common with other tables." in said
    assert "nothing was proved" in pipeline.cli("verify", status=1).stdout
    pipeline.cli("preview")
    pipeline.cli("upkeep")
    pipeline.cli("teardown", "--yes")


def test_a_fraction_does_not_cost_a_column_its_large_numbers(pipeline, db):
    db.send("t", {"n": 1234567890123456789})
    pipeline.sync()
    db.send("t", {"n": 1.5})
    pipeline.sync()
    assert pipeline.rows("t", "n", "hdr__originals") == [(None, '{"n":"1.5"}'), (1234567890123456789, None)]


def test_a_flattened_row_keeps_a_value_that_was_not_sent(pipeline, db):
    pipeline.configure(datasets={"t": {"key": ["id"]}})
    db.send("t", {"id": 1, "v": "large"})
    db.send("t", {"id": 1, "v": "__debezium_unavailable_value"})
    pipeline.sync()
    assert pipeline.rows("t", "id", "v") == [(1, "large")]
