"""A generated value is computed once its inputs are filled in, and is lost if the source cannot give it."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from connectors.types.batch import UNKNOWN, Rows
from connectors.types.schema import Column, Schema
from tasks.header_columns import KEY, MOVED, OPERATION, ORIGINALS, UNCOMPUTED, UNSENT
from tasks.storage.schema.forward import brought_forward
from tasks.storage.target.corrections import rolled_forward
from tasks.storage.target.uncomputed import completed

NAMES = ("title", "body", "both")
SCHEMA = Schema(columns=tuple(Column(id=name, name=name, type="string", source_type="text") for name in NAMES))
ASK = object()


def table(rows):
    keys, *columns = zip(*rows, strict=True)
    values = [pa.array([each if isinstance(each, str) else None for each in some], pa.string()) for some in columns]
    return pa.table({KEY: keys, ORIGINALS: pa.nulls(len(keys), pa.string()), **dict(zip(NAMES, values, strict=True))})


def changes_of(*rows, formula="join"):
    """Each is a key and its values, of which ... was not sent, and ASK is to be computed."""
    changes = table(rows).append_column(MOVED, pa.repeat(False, len(rows)))
    for at in range(len(NAMES)):
        changes = changes.append_column(f"{UNSENT}{at}", pa.array([row[at + 1] is ... for row in rows]))
    return changes.append_column(f"{UNCOMPUTED}2:{formula}", pa.array([row[3] is ASK for row in rows]))


def join(_, __, rows):
    return Rows(pa.table({"both": pc.binary_join_element_wise(rows.values["title"], rows.values["body"], "+")}), (), {})


def kept(changes, compute=join):
    stored = table([("a", "t", "b", "t+b")])
    slices = completed(changes, SCHEMA, lambda _, names: iter([stored.select(names)]), compute)
    return [value for each in slices for value in each.without_losses()["both"].to_pylist()]


def test_a_batch_that_is_filled_in_slices_is_computed_in_each(monkeypatch):
    monkeypatch.setattr("tasks.storage.target.unsent._FILL_BYTES", 1)
    changes = changes_of(("a", ..., ..., ...), ("a", "1", ..., ASK), ("a", "2", ..., ASK), ("a", "3", "c", "3+c"))
    assert kept(changes) == ["t+b", "1+b", "2+b", "3+c"]


def test_each_change_is_computed_from_the_inputs_that_it_had():
    changes = changes_of(("a", "1", ..., ASK), ("a", ..., ..., ...), ("a", "1", "c", "1+c"), ("a", "2", ..., ASK))
    assert kept(changes) == ["1+b", "1+b", "1+c", "2+c"]


def test_the_source_is_not_asked_about_a_row_whose_input_is_lost():
    assert kept(changes_of(("new", "1", ..., ASK)), compute=None) == []


@pytest.mark.parametrize("formula", ["join", UNKNOWN])
def test_a_value_that_cannot_be_computed_is_lost_with_those_that_repeat_it(formula):
    changes = changes_of(("a", "1", ..., ASK), ("a", ..., ..., ...), ("a", "2", "c", "2+c"), formula=formula)
    assert kept(changes, lambda *_: None) == ["2+c"]


def test_a_computed_value_that_its_type_cannot_hold_keeps_its_text():
    answer = Rows(pa.table({"both": pa.nulls(1, pa.string())}), (), {"both": pa.array(["NaN"])})
    changes = changes_of(("a", "1", "b", "x"), ("a", "2", ..., ASK), ("a", ..., ..., ...))
    [whole] = completed(changes, SCHEMA, lambda *_: iter(()), lambda *_: answer)
    assert (whole.rows[ORIGINALS].to_pylist(), whole.lost) == ([None, *['{"both":"NaN"}'] * 2], {})


@pytest.mark.parametrize(
    ("formula", "known", "unknown"),
    [("join", {"a": "1+b", "b": "2+c", "c": "2+c"}, []), (UNKNOWN, {"a": "t+b", "c": "2+c"}, ["a", "b"])],
)
def test_a_row_that_changed_while_it_was_read_never_lacks_its_value(formula, known, unknown):
    seen = table([(key, "t", "b", "t+b") for key in "abc"]).append_column(OPERATION, pa.repeat("L", 3))
    rows = [
        ("a", "1", ..., ASK),
        ("b", "1", "c", "1+c"),
        ("b", "2", ..., ASK),
        ("c", "1", ..., ASK),
        ("c", "2", "c", "2+c"),
    ]
    changes = changes_of(*rows, formula=formula).append_column(OPERATION, pa.repeat("U", len(rows)))
    latest, keys = rolled_forward(seen, [changes], lambda some, lookup: completed(some, SCHEMA, lookup, join))
    assert dict(zip(latest[KEY].to_pylist(), latest["both"].to_pylist(), strict=True)) == known
    assert sorted(keys.to_pylist()) == unknown


def test_a_value_is_still_to_be_computed_after_an_earlier_column_is_dropped():
    rows = brought_forward(changes_of(("a", "1", ..., ASK)), SCHEMA, [], Schema(columns=SCHEMA.columns[1:]))
    assert [each for each in rows.column_names if each.startswith(UNCOMPUTED)] == [f"{UNCOMPUTED}1:join"]
