"""Which field holds which column, as a source's schema changes."""

import pytest

from connectors.iceberg.parquet import numbered
from connectors.types.schema import Column, Schema
from tasks.header_columns import HEADERS, lake_columns
from tasks.tables.layout import advance, evolved_fields, reprotected, retyped_columns

ID, V = Column(id="1", name="id", type="int", source_type=""), Column(id="2", name="v", type="int", source_type="")
FIRST_NEW_ID = 3 + len(HEADERS)


def schema(*columns, key=("id",), origin=""):
    return Schema(columns=columns, key=key, origin=origin)


def but(column, **fields):
    return column.model_copy(update=fields)


def fields_after(*schemas, keep_dropped=False):
    """The ids, by name, of a table that has had these schemas in turn."""
    layout = advance(None, schemas[0])
    fields = numbered(lake_columns(layout.columns).items())
    for each in schemas[1:]:
        old, layout = layout, advance(layout, each)
        fields = evolved_fields(fields, max(field.id for field in fields), old, layout, keep_dropped=keep_dropped)
    return {field.name: field.id for field in fields if field.name not in HEADERS}


def test_a_renamed_column_keeps_its_field():
    assert fields_after(schema(ID, V), schema(ID, but(V, name="w"))) == {"id": 1, "w": 2}


def test_a_column_that_was_dropped_and_added_again_gets_a_new_field():
    assert fields_after(schema(ID, V), schema(ID, but(V, id="3"))) == {"id": 1, "v": FIRST_NEW_ID}


def test_the_columns_of_a_table_that_was_made_again_are_matched_by_name():
    assert fields_after(schema(ID, V), schema(but(V, id="1"), but(ID, id="2"), origin="new")) == {"v": 2, "id": 1}


@pytest.mark.parametrize(
    ("old", "new", "keeps_field"),
    [
        ("int", "long", True),
        ("float", "double", True),
        ("decimal(5,2)", "decimal(9,2)", True),
        ("long", "int", False),
        ("decimal(5,2)", "decimal(9,3)", False),
        ("int", "string", False),
    ],
)
def test_a_column_keeps_its_field_only_if_iceberg_can_widen_that(old, new, keeps_field):
    before = advance(None, schema(ID, but(V, type=old)))
    after = advance(before, schema(ID, but(V, type=new)))
    assert (after.lineages == before.lineages) == keeps_field
    assert list(retyped_columns(before, after)) == ([] if keeps_field else ["v"])


def test_history_keeps_each_old_field_under_a_name_of_its_own():
    schemas = [schema(ID, but(V, type=each)) for each in ("int", "string", "date")]
    assert fields_after(*schemas, keep_dropped=True) == {
        "id": 1,
        "v": FIRST_NEW_ID + 1,
        "v__v1": 2,
        "v__v2": FIRST_NEW_ID,
    }


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (schema(ID, V), schema(but(ID, name="n", type="long"), key=("n",)), True),
        (schema(ID, V), schema(but(ID, type="string"), V), False),
        (schema(ID, V), schema(ID, V, key=("id", "v")), False),
        (schema(ID, key=()), schema(ID, V, key=()), False),
    ],
)
def test_rows_keep_their_identity_while_their_keys_are_made_of_the_same_fields(before, after, is_same):
    layout = advance(None, before)
    assert (advance(layout, after).identity == layout.identity) == is_same


def test_a_privacy_rule_on_a_keyless_table_leaves_its_keys_stale_until_the_next_load():
    protected = schema(ID, but(V, protection='{"method": "mask"}'), key=())
    layout = reprotected(advance(None, schema(ID, V, key=())), protected)
    assert layout.has_stale_keys
    assert not advance(layout, protected).has_stale_keys
