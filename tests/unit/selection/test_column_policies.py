import pytest

from connectors.errors import LakehouseError
from connectors.sources.dataset_facts import ForeignKey
from tasks.privacy.rules import protection_of
from tasks.selection.privacy.policies import why_held, with_protection
from tests.unit.selection.catalog import check, choose, table, view

PEOPLE = table("people", "id email name")
TO_PEOPLE = ForeignKey(columns=("person",), parent=("public", "people"), parent_columns=())
ORDERS = table("orders", "id person", foreign_keys=(TO_PEOPLE,))
MASKED = {"public.people": {"email": "mask"}}
TOKENIZED = {"public.people": {"id": "tokenize"}}


def methods(selection, dataset):
    selected = selection.by_source_name.get(dataset.name) or selection.departed[dataset.name]
    schema = with_protection(selected.privacy, dataset.layout)
    return {column.name: rule.method for column in schema.columns if (rule := protection_of(column))}


def hold(selection, dataset):
    problem = why_held(selection.by_source_name[dataset.name], dataset)
    return problem.cause if problem else None


@pytest.mark.parametrize(
    ("privacy", "expected"),
    [
        ({"%.%": {"%e%": "mask"}}, {"email": "mask", "name": "mask"}),
        ({"%.%": {"%e%": "mask", "name": "keep"}}, {"email": "mask"}),
        ({"%.%": {"email": "mask"}, "public.people": {"email": "nullify"}}, {"email": "nullify"}),
        ({"%.%": {"email": "mask"}, "public.people": {"e%": "nullify"}}, {"email": "mask"}),
    ],
)
def test_a_columns_own_name_comes_before_a_pattern_and_then_a_tables(privacy, expected):
    assert methods(choose([PEOPLE], privacy=privacy), PEOPLE) == expected


@pytest.mark.parametrize(
    ("privacy", "message"),
    [
        ({"public.people": {"emial": "mask"}}, "matches no column"),
        ({"public.people": {"e%": "mask", "%l": "nullify"}}, "both match email, and differ"),
        ({"public.people": {"id": "mask"}}, "would not keep keys apart"),
    ],
)
def test_a_rule_that_is_unused_ambiguous_or_unfit_for_a_key_is_refused(privacy, message):
    with pytest.raises(LakehouseError, match=message):
        check([PEOPLE], privacy=privacy)


@pytest.mark.parametrize(
    ("renamed", "column"),
    [(table("people", "id contact name"), "contact"), (table("users", "id email name", origin="oid-people"), "email")],
)
def test_a_rule_outlives_a_rename_of_its_column_or_table(renamed, column):
    later = choose([renamed], choose([PEOPLE], privacy=MASKED), privacy=MASKED)
    assert (methods(later, renamed), hold(later, renamed)) == ({column: "mask"}, None)


def test_a_replaced_table_is_held_if_its_protected_column_may_have_another_name():
    first, replaced = choose([PEOPLE], privacy=MASKED), table("people", "id contact name", origin="new")
    assert "email of public.people is gone, and contact is new" in hold(first, replaced)
    answered = {"public.people": {"contact": "keep"}}
    assert hold(choose([replaced], first, privacy=answered), replaced) is None


def test_a_dataset_that_is_no_longer_selected_takes_new_rules():
    later = choose([PEOPLE, ORDERS], choose([PEOPLE, ORDERS]), exclude="public.people", privacy=MASKED)
    assert methods(later, PEOPLE) == {"email": "mask"}


def test_a_rule_follows_a_foreign_key_even_from_a_table_that_is_not_selected():
    selection = choose([PEOPLE, ORDERS], exclude="public.people", privacy=TOKENIZED)
    assert methods(selection, ORDERS) == {"person": "tokenize"}


def test_a_rule_that_came_through_a_foreign_key_outlives_the_key_but_not_its_rule():
    first, found = choose([PEOPLE, ORDERS], privacy=TOKENIZED), [PEOPLE, table("orders", "id person")]
    assert methods(choose(found, first, privacy=TOKENIZED), ORDERS) == {"person": "tokenize"}
    assert methods(choose(found, first), ORDERS) == {}


@pytest.mark.parametrize(("method", "expected"), [("tokenize", {"id": "tokenize"}), ("nullify", {})])
def test_a_rule_goes_up_to_the_referenced_column_unless_it_only_hides_the_reference(method, expected):
    assert methods(choose([PEOPLE, ORDERS], privacy={"public.orders": {"person": method}}), PEOPLE) == expected


def test_a_generated_column_that_is_made_from_a_protected_one_needs_a_rule():
    people = table("people", "id email domain", derived={"domain": "split_part(email, '@', 2)"})
    privacy = choose([people], privacy=MASKED).datasets["public.people"].privacy
    assert privacy.has_clear_copy
    assert privacy.hold.cause == "domain of public.people is made from email, which is protected."


EXCLUDED = {"public.people": {"exclude_columns": "email"}}
PROTECTED = "The view public.v reads public.people.email, which is protected."
LEFT_OUT = "The view public.v reads public.people.email, which exclude_columns leaves out."


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, None),
        ({"privacy": {"public.people": {"name": "mask"}}}, None),
        ({"privacy": MASKED}, PROTECTED),
        ({"privacy": {"%.%": {"email": "mask"}}}, PROTECTED),
        ({"privacy": MASKED | {"public.v": {"id": "keep"}}}, PROTECTED),
        ({"privacy": MASKED | {"public.v": {"email": "mask"}}}, None),
        ({"privacy": MASKED, "datasets": {"public.v": {"exclude_columns": "email"}}}, PROTECTED),
        ({"datasets": EXCLUDED}, LEFT_OUT),
        ({"datasets": EXCLUDED | {"public.v": {"exclude_columns": "id"}}}, LEFT_OUT),
        ({"datasets": EXCLUDED | {"public.v": {"exclude_columns": "email"}}}, None),
        ({"datasets": EXCLUDED, "privacy": {"public.v": {"%": "keep"}}}, None),
    ],
)
def test_a_view_is_held_until_its_own_settings_answer_for_what_it_reads(settings, cause):
    shown = view("v", "id email", reads={"public.people": ("id", "email")})
    assert hold(choose([PEOPLE, shown], **settings), shown) == cause


@pytest.mark.parametrize(
    ("sql", "is_held"),
    [
        ("SELECT id FROM people", False),
        ("SELECT count(*) AS id FROM people", False),
        ("SELECT email AS id FROM people", True),
        ("SELECT * FROM people", True),
        ("SELECT id FROM elsewhere", True),
        ("SELECT (", True),
    ],
)
def test_a_view_that_is_known_only_by_its_sql_may_read_whatever_that_does_not_rule_out(sql, is_held):
    shown = view("v", "id", definition=sql, dialect="sqlite")
    assert bool(hold(choose([PEOPLE, shown], privacy=MASKED), shown)) == is_held
