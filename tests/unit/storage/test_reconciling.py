"""How a read's chunks are joined to the changes that raced them."""

import numpy as np
import pyarrow as pa
import pytest

from tasks.header_columns import KEY, MOVED, OPERATION, ORIGINALS, UNSENT
from tasks.storage.target import lost_keys
from tasks.storage.target.corrections import corrections, rolled_forward
from tasks.storage.target.lost_keys import AwaitedKeys, LostKeys
from tasks.storage.target.touched import NEVER, TouchedKeys, Touches
from tasks.storage.target.unsent import filled

NAMES, KEPT = ["x", "y"], ...
"""`KEPT` stands for a value that was not sent."""


def rows(*listed):
    """Each is a key, an operation, and its values of x and y. A key that starts with > was moved to."""
    keys, operations, *values = zip(*listed, strict=True)
    columns = {KEY: [key.lstrip(">") for key in keys], OPERATION: operations, MOVED: [key[0] == ">" for key in keys]}
    for at, (name, some) in enumerate(zip(NAMES, values, strict=True)):
        columns[name] = pa.array([None if each is KEPT else each for each in some], pa.string())
        columns[f"{UNSENT}{at}"] = [each is KEPT for each in some]
    return pa.table(columns | {ORIGINALS: pa.nulls(len(keys), pa.string())})


def seen(*listed):
    return rows(*listed).select([KEY, OPERATION, ORIGINALS, *NAMES])


def values(table):
    return sorted(zip(*(table[name].to_pylist() for name in (KEY, *NAMES)), strict=True))


def forward(chunk, *changes):
    latest, unknown = rolled_forward(chunk, map(rows, changes), lambda some, lookup: filled(some, NAMES, lookup))
    return values(latest), unknown.to_pylist()


@pytest.mark.parametrize("x_in_the_chunk", ["old", "new"])
def test_any_version_that_a_chunk_saw_leads_to_the_last_one(x_in_the_chunk):
    changes = [("1", "U", KEPT, KEPT), ("1", "U", "new", KEPT), ("2", "U", KEPT, "b"), ("1", "U", KEPT, KEPT)]
    assert forward(seen(("1", "L", x_in_the_chunk, "y")), *changes) == ([("1", "new", "y")], [])


def test_a_row_that_was_deleted_is_not_brought_back():
    assert forward(seen(("1", "L", "x", "y")), ("1", "U", KEPT, "b"), ("1", "D", None, None)) == ([], [])


def test_a_row_that_came_from_another_key_takes_nothing_from_the_one_that_had_its_key():
    assert forward(seen(("1", "L", "x", "y")), ("1", "D", None, None), (">1", "I", KEPT, "b")) == ([], ["1"])


def test_only_rows_that_differ_from_the_table_are_corrected():
    table = seen(("1", "L", "a", "b"), ("2", "L", "a", "b"))
    read = seen(("1", "L", "a", "b"), ("2", "L", "a", None), ("3", "L", "a", "b"))
    found = corrections(read, NAMES, lambda _, names: iter([table.select(names)]), lambda some: some)
    assert list(zip(found[KEY].to_pylist(), found[OPERATION].to_pylist(), strict=True)) == [("2", "u"), ("3", "i")]


def test_a_touched_key_has_its_first_position_and_whether_any_change_lacked_a_value(tmp_path):
    def touches(keys, positions, lacks):
        return Touches(pa.chunked_array([list(keys)]), np.array(positions), np.array(lacks, bool))

    touched = TouchedKeys([touches("ab", [5, 6], [0, 0]), touches("ac", [7, 8], [1, 0])], tmp_path)
    asked = pa.array(list("abz"))
    assert touched.first_changes(asked).tolist() == [5, 6, NEVER]
    assert touched.had_unsent(asked).tolist() == [True, False, False]
    assert not TouchedKeys([], tmp_path).holds(asked).any()


def test_lost_keys_are_too_many_only_if_they_are_distinct(monkeypatch):
    monkeypatch.setattr(lost_keys, "_MOST", 10)
    lost = LostKeys()
    for _ in range(9):
        lost.add(pa.array(list("abc")))
    lost.discard(pa.array(["b"]))
    assert (lost.are_too_many, lost.distinct().to_pylist()) == (False, ["a", "c"])
    lost.add(pa.array(list("defghijklm")))
    assert (lost.are_too_many, bool(lost), len(lost.distinct())) == (True, True, 0)


def test_a_key_is_left_lost_unless_a_later_change_sends_its_whole_row():
    changes = rows(("1", "U", KEPT, "b"), ("2", "U", KEPT, "b"), ("1", "U", "a", KEPT))
    [whole] = filled(changes, NAMES, lambda *_: iter(()))
    assert (whole.lost_keys.to_pylist(), whole.keys_left_lost.to_pylist()) == (["1", "2"], ["2"])


def test_a_row_that_missed_a_change_lends_no_value_until_it_is_read_or_written_whole():
    awaited, asked = AwaitedKeys(lambda: [pa.array(["from before"])]), pa.array(["a", "b", "c", "from before"])
    awaited.add(pa.array(["a", "b"]))
    assert awaited.others(asked).to_pylist() == ["c"]
    awaited.discard(pa.array(["a"]))
    awaited.note_written(pa.chunked_array([["from before"]]))
    assert awaited.others(asked).to_pylist() == ["a", "c", "from before"]
