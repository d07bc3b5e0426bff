"""Which DDL the lake repeats, and where among the changes."""

from dataclasses import replace

import pytest

from connectors.sources.dataset_facts import Label, StoredDefault
from tasks.landing.alterations import entry_before, is_out_of_step, last_entry, response_to_ddl, with_ambiguous_rows
from tasks.landing.drift import required_load
from tasks.landing_zone.dataset_state import Alteration, DatasetState, LoadRequest
from tasks.landing_zone.edits import Filled, Relabeled
from tests.support import records
from tests.support.records import schema

FILL, RELABEL = Filled(column="b", text="9"), Relabeled(column="a", labels={"x": "y"})
NINE = {"b": StoredDefault(text="9")}


def version(*columns, file="1", touched=(), **facts):
    ids = [each.id for each in schema(*columns).columns]
    known = {
        "value_forms": dict.fromkeys(ids, "form"),
        "column_versions": {id_: str(id_ in touched) for id_ in ids},
        "fingerprints": {"file": file},
        "storage_fingerprint": "file",
    }
    return records.version(*columns, **known | facts)


def labelled(column, *texts, **facts):
    return version("id", "a", labels={column: {str(at): Label(text=t) for at, t in enumerate(texts)}}, **facts)


def protected(found):
    columns = tuple(each.model_copy(update={"protection": "{}" * (each.id != "id")}) for each in found.wanted.columns)
    return found.model_copy(update={"wanted": found.wanted.model_copy(update={"columns": columns})})


TABLE, FILLED = version("id", "a"), version("id", "a", "b", backfilled=("b",), defaults={"": NINE})


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (version("id:timestamp"), version("id:timestamptz"), "is part of the key"),
        (labelled("id", "x"), labelled("id", "y"), "identifies a row"),
        (protected(labelled("a", "x")), protected(labelled("a", "y")), "privacy rule"),
        (protected(TABLE), protected(FILLED), "privacy rule"),
        (protected(version("id", "a:timestamp")), protected(version("id", "a:timestamptz")), "changed type"),
        (labelled("a", "x", "y"), labelled("a", "y", "x", is_being_written=True), "traded names"),
        (TABLE, version("id", "a", value_forms={"id": "form", "a": "other"}), "printed differently"),
        (
            version("id", parts={"p": "1"}),
            version("id", "b", parts={"p": "1", "q": "1"}, backfilled=("b",), defaults={"q": NINE}),
            "only a read can tell",
        ),
    ],
)
def test_what_the_lake_cannot_repeat_exactly_is_read_with_its_reason(old, new, reason):
    assert reason in required_load(old, new).reason


def test_a_rewrite_doubts_only_the_columns_that_ddl_touched():
    assert required_load(TABLE, version("id", "a", file="2")).doubted == ()
    assert required_load(TABLE, version("id", "a", file="2", touched=["a"])).doubted == ("a",)


@pytest.mark.parametrize(
    ("before", "after", "can_be_unlogged", "doubted"),
    [
        ({"t": 1}, {"t": 1}, True, ("b",)),
        ({"t": 1}, {"t": 2}, False, ("a", "b")),
        ({"t": 1}, {"t": 2}, True, None),
        ({}, {"t": 1}, True, ("a", "b")),
        ({}, {}, True, ("a", "b")),
    ],
)
def test_the_toast_table_tells_a_copy_from_a_rewrite_that_may_change_values(before, after, can_be_unlogged, doubted):
    new = version("id", "a", "b", file="2", touched=["a"], toast_tables=after, can_be_unlogged=can_be_unlogged)
    assert required_load(version("id", "a", toast_tables=before), new).doubted == doubted


def test_a_dataset_of_format_1_is_compared_by_the_fingerprints_that_it_had():
    old = records.version("id", "a", fingerprints={"file": "1", "label": "x"})
    assert required_load(old, version("id", "a", former_fingerprints={"label": "x"})) is None
    assert required_load(old, version("id", "a", former_fingerprints={"label": "y"})).reason == "label changed"


def test_no_edit_is_made_to_rows_that_a_rewrite_has_left_stale():
    alteration, request = response_to_ddl(DatasetState(1, (TABLE,)), FILLED)
    assert (alteration.edits, request) == ((FILL,), None)
    settling = DatasetState(1, (TABLE, FILLED), alteration=alteration)
    alteration, request = response_to_ddl(settling, version("id", "a", "b", file="2"))
    assert (alteration, request.doubted) == (None, ("b",))
    given_up = replace(settling, schema_versions=(TABLE, TABLE), alteration=None)
    assert (response_to_ddl(given_up, FILLED)[1].doubted, with_ambiguous_rows(given_up, 5)) == (("b",), None)


@pytest.mark.parametrize(("loaded_at", "doubted", "is_edited"), [(1, None, False), (1, (), True), (None, None, True)])
def test_no_edit_is_made_to_rows_that_a_gap_has_left_stale(loaded_at, doubted, is_edited):
    state = DatasetState(1, (TABLE,), load_request=LoadRequest(reason="", doubted=doubted), loaded_at=loaded_at)
    alteration, request = response_to_ddl(state, FILLED)
    assert (alteration is not None, request is None) == (is_edited, is_edited)


def test_a_default_comes_before_the_first_row_with_its_column_and_labels_come_last():
    pending, filled = Alteration(columns=TABLE.wanted, edits=(FILL, RELABEL)), FILLED.wanted
    assert entry_before(pending, schema("id", "a", "c"), 1, 1) is None
    assert entry_before(pending, filled, 1, 1).edits == (FILL,)
    assert last_entry(pending, filled, 1, 1).edits == (FILL, RELABEL)
    assert last_entry(pending.model_copy(update={"columns": filled}), filled, 1, 1).edits == (RELABEL,)


def test_rows_may_not_take_away_a_column_that_the_table_still_has():
    assert is_out_of_step(FILLED.wanted, TABLE.wanted, FILLED.wanted)
    assert not is_out_of_step(FILLED.wanted, TABLE.wanted, TABLE.wanted)
