"""Rows that were landed before a schema change are taken to the later schema."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

from connectors.types.arrays import arrow_type
from connectors.types.schema import Column, Schema
from tasks.landing_zone.edits import Converted, Filled, Relabeled
from tasks.landing_zone.records import Altered
from tasks.storage.schema.forward import brought_forward, sliced_for_defaults


def schema(*columns):
    """Each column is "id name type"."""
    parts = (each.split() for each in columns)
    return Schema(columns=tuple(Column(id=id_, name=name, type=type_, source_type="") for id_, name, type_ in parts))


def rows(columns, **values):
    types = {each.name: arrow_type(each.type) for each in columns.columns} | {"hdr__originals": pa.string()}
    return pa.table({name: pa.array(each, types.get(name)) for name, each in values.items()})


def forward(table, old, new, *edits):
    return brought_forward(table, old, [Altered(columns=new, edits=edits, position=1, time=1)], new).to_pydict()


def test_values_originals_and_unsent_flags_follow_their_columns_ids():
    old, new = schema("1 a date", "2 b date", "3 c int"), schema("2 a date", "3 b long", "4 c int")
    table = rows(old, a=[None], b=[None], c=[7], hdr__originals=['{"a":"x","b":"y"}'], hdr__unsent_2=[True])
    found = brought_forward(table, old, [], new)
    assert found.to_pylist() == [{"a": None, "b": 7, "c": None, "hdr__originals": '{"a":"y"}', "hdr__unsent_1": True}]
    assert found["b"].type == pa.int64()


def test_a_default_reaches_only_live_rows_that_lacked_the_column():
    old, new = schema("1 a int"), schema("1 a int", "2 b list<int>", "3 c decimal(5,2)")
    edits = Filled(column="2", text="{1,NULL}", items=("1", None)), Filled(column="3", text="NaN")
    found = forward(rows(old, hdr__operation=["U", "D"], hdr__originals=[None, None]), old, new, *edits)
    assert (found["b"], found["hdr__originals"], "a" in found) == ([[1, None], None], ['{"c":"NaN"}', None], False)
    assert forward(rows(new, b=[None]), new, new, *edits) == {"b": [None]}


def test_a_default_is_never_given_in_clear_to_a_protected_column():
    new = Schema(columns=(Column(id="1", name="a", type="string", source_type="", protection="{}"),))
    assert forward(pa.table({"hdr__key": ["1"]}), schema(), new, Filled(column="1", text="x"))["a"] == [None]


def test_a_large_default_is_given_to_few_rows_at_a_time():
    entry = Altered(columns=schema("1 a string"), edits=[Filled(column="1", text="x" * 10_000_000)], position=1, time=1)
    assert [len(each) for each in sliced_for_defaults([pa.table({"hdr__key": list("abcde")})], [entry])] == [2, 2, 1]


def test_conversions_keep_what_the_old_type_could_not_hold():
    old, new = schema("1 t timestamp", "2 n decimal(5,2)"), schema("1 t timestamptz", "2 n string")
    odd = '{"n":"NaN","t":"294276-12-31 23:59:59.5"}'
    table = rows(old, t=[datetime(2020, 1, 2), None], n=[Decimal("1.50"), None], hdr__originals=[None, odd])  # noqa: DTZ001
    assert forward(table, old, new, Converted(column="1"), Converted(column="2")) == {
        "t": [datetime(2020, 1, 2, tzinfo=UTC), None],
        "n": ["1.50", "NaN"],
        "hdr__originals": [None, '{"t":"294276-12-31 23:59:59.5+00"}'],
    }
    assert forward(table, old, new) == {"t": [None] * 2, "n": [None] * 2, "hdr__originals": [None] * 2}


def test_labels_can_swap_in_lists_and_in_arrays_that_are_no_lists():
    columns = schema("1 e list<string>")
    table = rows(columns, e=[["a", None, "b c", "x"], None], hdr__originals=[None, r'{"e":"{{a,NULL},{\"b c\",x}}"}'])
    assert forward(table, columns, columns, Relabeled(column="1", labels={"a": "b c", "b c": "a"})) == {
        "e": [["b c", None, "a", "x"], None],
        "hdr__originals": [None, r'{"e":"{{\"b c\",NULL},{a,x}}"}'],
    }
