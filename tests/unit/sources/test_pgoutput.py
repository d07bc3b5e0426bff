"""The pgoutput decoder, on bytes that a real server sent. tests/fixtures/record_logs.py has the SQL behind them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.postgres import pgoutput
from connectors.sources.postgres.routes import PostgresRoutes
from connectors.sources.postgres.stream import PostgresStream
from tests.support.changes import rows_of
from tests.support.servers import ROOT

RECORDING = json.loads((ROOT / "tests/fixtures/logs/postgresql.json").read_text())
WRITES = {name: list(map(bytes.fromhex, some)) for name, some in RECORDING["writes"].items()}
DATASET = Dataset.model_validate(RECORDING["dataset"])
VERSIONS = {"public.t": [SchemaVersion(dataset=DATASET, wanted=DATASET.layout)]}
BIG = "x" * 2100


class Replay:
    """In the place of the replication connection: each receive gives the next list of messages."""

    codec = "utf-8"
    server = SimpleNamespace(ask=lambda *_: [])

    def __init__(self, *arrivals):
        self.arrivals = list(arrivals)

    def receive(self, buffer, ends, *_):
        for message in self.arrivals.pop(0):
            buffer += message
            ends.append(len(buffer))


def batches(*arrivals, refresh=lambda: None):
    stream = PostgresStream(lambda _: Replay(*arrivals), 0, "marker")
    stream.follow(VERSIONS)
    return [stream.read(lambda: True, refresh) for _ in arrivals]


def batch_of(name, **options):
    """One transaction's batch, from a stream that has read those before it."""
    return batches(*list(WRITES.values())[: list(WRITES).index(name) + 1], **options)[-1]


def joined(messages):
    return pgoutput.Messages(bytearray(b"".join(messages) + pgoutput.PADDING), np.cumsum(list(map(len, messages))))


def place_of(kind, messages):
    return joined(messages).kinds.tolist().index(kind)


def test_a_relation_message_gives_the_columns_and_the_key():
    relation = joined(WRITES["insert"]).relation(place_of(pgoutput.RELATION, WRITES["insert"]))
    assert (relation.namespace, relation.name, relation.key) == ("public", "t", {"id"})
    assert relation.columns == ("id", "v", "n", "tags", "big")
    assert PostgresRoutes(VERSIONS).find(relation).dataset == "public.t"


def test_inserts_are_typed_and_empty_text_is_not_null():
    [changes] = batch_of("insert").changes
    assert rows_of(changes) == [("I", 1, "é😀", -12.5, ["a", "b,c", None], BIG), ("I", 2, "", None, None, None)]


def test_a_value_that_its_type_cannot_hold_keeps_its_text():
    [changes] = batch_of("insert").changes
    assert changes.rows.originals["n"].to_pylist() == [None, "NaN"]


def test_a_toasted_value_that_was_not_sent_is_told_from_null():
    [changes] = batch_of("update").changes
    assert rows_of(changes, "id", "v", "big") == [("U", 1, "new", None)]
    assert {name: rows.tolist() for name, rows in changes.unsent.items()} == {"big": [True]}


def test_a_key_change_is_a_delete_and_an_insert_that_continues_it():
    [changes] = batch_of("key change").changes
    assert rows_of(changes, "id", "v") == [("D", 2, None), ("I", 3, "")]
    assert changes.moved.tolist() == [False, True]


def test_the_old_tuple_supplies_an_unsent_value_and_a_delete_keeps_only_its_key():
    [changes] = batch_of("full identity").changes
    assert rows_of(changes, "id", "v", "big") == [("U", 1, "newer", BIG), ("D", 3, None, None)]
    assert not changes.unsent


def test_a_truncate_is_one_change_with_no_values():
    [changes] = batch_of("truncate").changes
    assert rows_of(changes, "id") == [("T", None)]


def test_rows_of_an_unknown_schema_ask_the_catalog_and_then_for_a_reload():
    refreshes = []
    batch = batch_of("new column", refresh=lambda: refreshes.append(1))
    so_far = list(WRITES.values())[: list(WRITES).index("new column") + 1]
    described = sum(pgoutput.RELATION in joined(each).kinds for each in so_far)
    assert (batch.changes, list(batch.missed), len(refreshes)) == ([], ["public.t"], described)


def test_each_row_has_its_commits_position_and_the_batch_ends_after_it():
    [batch] = batches(WRITES["insert"] + WRITES["update"])
    first, second, third = batch.changes[0].positions
    assert first == second < third < batch.position


def test_a_batch_that_ends_inside_a_transaction_has_no_position():
    cut = place_of(pgoutput.INSERT, WRITES["insert"]) + 1
    start, rest = batches(WRITES["insert"][:cut], WRITES["insert"][cut:])
    assert (rows_of(start.changes[0], "id"), start.position) == ([("I", 1)], None)
    assert rows_of(rest.changes[0], "id") == [("I", 2)]
    assert start.changes[0].positions[0] == rest.changes[0].positions[0] < rest.position


def test_a_transaction_that_begins_after_a_commit_waits_for_the_next_batch():
    cut = place_of(pgoutput.COMMIT, WRITES["update"])
    first, second = batches(WRITES["insert"] + WRITES["update"][:cut], WRITES["update"][cut:])
    assert rows_of(first.changes[0], "id") == [("I", 1), ("I", 2)]
    assert rows_of(second.changes[0], "id") == [("U", 1)]
    assert first.position < second.position


def test_a_row_that_is_longer_than_its_columns_is_refused():
    messages = list(WRITES["insert"])
    messages[place_of(pgoutput.INSERT, messages)] += b"n"
    with pytest.raises(ValueError, match="not as long as its columns"):
        batches(messages)
