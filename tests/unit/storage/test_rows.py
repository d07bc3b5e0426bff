"""Which version of a row is kept, and where a value that was not sent comes from."""

import random

import numpy as np
import pyarrow as pa
import pytest

from tasks.header_columns import KEY, MOVED, ORIGINALS, UNSENT
from tasks.storage.target.current import last_of_each_key
from tasks.storage.target.unsent import filled


@pytest.mark.parametrize("count", [1, 2, 10, 500])
def test_the_last_version_of_each_key_is_chosen(count):
    rng = random.Random(count)
    keys = [tuple(rng.choices([0, 1, 2**63, 2**64 - 1], k=2)) for _ in range(count)]
    digests, rows = last_of_each_key(np.array(keys, np.uint64))
    chosen = list(zip(map(tuple, digests.tolist()), rows.tolist(), strict=True))
    assert chosen == sorted({key: row for row, key in enumerate(keys)}.items())


def rows_of(keys, values):
    return pa.table({KEY: keys, ORIGINALS: pa.nulls(len(keys), pa.string()), "v": pa.array(values, pa.string())})


def fill(changes, stored, moved=None):
    """`changes` are keys with their values, of which ... was not sent."""
    keys, values = zip(*changes, strict=True)
    rows = rows_of(keys, [None if each is ... else each for each in values])
    rows = rows.append_column(f"{UNSENT}0", pa.array([each is ... for each in values]))
    rows = rows.append_column(MOVED, pa.array([at == moved for at in range(len(keys))]))
    table = rows_of(list(stored), list(stored.values()))
    [whole] = filled(rows, ["v"], lambda _, names: iter([table.select(names)]))
    return whole


def test_an_unsent_value_is_that_of_the_version_before_it_in_the_batch_or_else_in_the_table():
    whole = fill([("a", ...), ("a", "new"), ("b", ...), ("a", ...), ("a", ...)], {"a": "old", "b": "other"})
    assert whole.rows["v"].to_pylist() == ["old", "new", "other", "new", "new"]
    assert not whole.lost


def test_an_unsent_value_follows_its_row_to_a_new_key():
    assert fill([("a", None), ("b", ...)], {"a": "old"}, moved=1).rows["v"].to_pylist() == [None, "old"]


def test_a_change_whose_unsent_value_is_nowhere_is_left_out_or_flagged():
    whole = fill([("a", ...), ("b", "sent")], {"c": "other"})
    assert whole.without_losses()[KEY].to_pylist() == ["b"]
    assert "(not sent)" in whole.with_losses_noted()[ORIGINALS][0].as_py()


def test_unsent_values_that_fill_many_slices_are_not_read_over_and_over(monkeypatch):
    monkeypatch.setattr("tasks.storage.target.unsent._FILL_BYTES", 10_000)
    keys, asked = [str(n) for n in range(200)], []
    rows = rows_of(keys, [None] * 200).append_column(f"{UNSENT}0", pa.repeat(True, 200))

    def lookup(wanted, names):
        for key in wanted.to_pylist():
            asked.append(key)
            yield rows_of([key], [key.zfill(1000)]).select(names)

    slices = [each.rows for each in filled(rows.append_column(MOVED, pa.repeat(False, 200)), ["v"], lookup)]
    assert pa.concat_tables(slices)["v"].to_pylist() == [key.zfill(1000) for key in keys]
    assert max(map(len, slices)) <= 10
    assert len(asked) <= 210
