"""Which renames keep a dataset, and what goes with it."""

import pytest

from tasks.selection.columns import schema_version_of
from tasks.selection.renames import known_by_owners
from tasks.selection.selection import Selection
from tests.unit.selection.catalog import choose, chooser, table

A, B = table("a"), table("b")


def at(name, origin, columns="id v"):
    return table(name, columns, origin=f"oid-{origin}")


def after(*catalogs, first=None, newcomers=False, **settings):
    """The selection once it has seen each catalog in turn, and has been stored each time."""
    selection = first
    for found in catalogs:
        selection = choose(found, selection, newcomers=newcomers or selection is None, **settings)
        selection = Selection.model_validate_json(selection.model_dump_json())
    assert choose(catalogs[-1], selection, newcomers=newcomers, **settings).datasets == selection.datasets
    return selection


def shown(selection):
    """Each dataset's table at the source, and in the lake."""
    return {name[7:]: (each.table, each.target.partition(".")[2]) for name, each in selection.datasets.items()}


def landed(selection, dataset):
    wanted = schema_version_of(selection.by_source_name[dataset.name], dataset).wanted
    return [column.name for column in wanted.columns if not column.protection]


@pytest.mark.parametrize("newcomers", [False, True])
@pytest.mark.parametrize(
    ("catalogs", "expected"),
    [
        ([[A], [at("c", "a")]], {"a": ("c", "c")}),
        ([[A], [at("c", "a")], [at("d", "a")]], {"a": ("d", "d")}),
        ([[A], [at("c", "a")], [A]], {"a": ("a", "a")}),
        ([[A, B], [at("b", "a"), at("a", "b")]], {"a": ("b", "b"), "b": ("a", "a")}),
        ([[A], [at("c", "a")], [at("c", "a"), at("a", "new")]], {"a": ("c", "c"), "a#2": ("a", "a")}),
        ([[A, B], [at("b", "a")]], {"a": ("a", "a"), "b": ("b", "b")}),
        ([[A, B], [A], [at("b", "a")], [at("c", "a")]], {"a": ("a", "a"), "b": ("c", "c")}),
        ([[A], [at("A", "a")]], {"a": ("A", "a")}),
    ],
)
def test_a_dataset_follows_its_table_unless_that_takes_another_datasets_name(catalogs, expected, newcomers):
    assert shown(after(*catalogs, newcomers=newcomers)) == expected


def test_a_rename_starts_no_new_epoch_and_is_no_later_match():
    first, found = choose([A]), [at("c", "a")]
    renamed = after(found, first=first).datasets["public.a"]
    assert (renamed.epoch, renamed.former_targets) == (first.datasets["public.a"].epoch, ("shop_public.a",))
    assert chooser(found, first)[0].later_matches() == []


@pytest.mark.parametrize("rules", [{"exclude": "%.c"}, {"include": "public.a"}])
def test_a_name_that_the_rules_leave_out_is_not_followed(rules):
    assert shown(after([A], [at("c", "a")], **rules)) == {"a": ("a", "a")}


def test_a_table_that_takes_a_removed_datasets_name_is_still_followed():
    removed = after([A, B], first=choose([A, B]), include=[], tables="public.a")
    assert shown(after([at("b", "a")], first=removed, include=[], tables="public.a"))["b"] == ("b", "b")


def test_a_fixed_table_stays_with_the_renamed_dataset_when_a_new_table_takes_the_name():
    catalogs = [A], [at("c", "a")], [at("c", "a"), at("a", "new")]
    assert shown(after(*catalogs, datasets={"public.a": {"table": "own"}})) == {"a": ("c", "own"), "a#2": ("a", "a")}


def test_settings_under_the_new_name_come_first_one_by_one():
    old = {"public.a": {"history": False, "description": "old"}}
    renamed = after([A], [at("c", "a")], datasets=old)
    config = after([at("c", "a")], first=renamed, datasets=old | {"public.c": {"description": "new"}})
    assert config.datasets["public.a"].config.model_dump(include={"history", "description"}) == {
        "history": False,
        "description": "new",
    }


def test_an_excluded_column_stays_out_until_the_new_name_is_given_a_list():
    found = [at("c", "a", "id w")]
    renamed = after([A], found, datasets={"public.a": {"exclude_columns": "v"}})
    assert landed(after(found, first=renamed), found[0]) == ["id"]
    assert landed(after(found, first=renamed, datasets={"public.c": {"exclude_columns": []}}), found[0]) == ["id", "w"]


@pytest.mark.parametrize(
    "settings",
    [
        {"datasets": {"public.a": {"exclude_columns": "v"}, "public.b": {"exclude_columns": "w"}}},
        {"privacy": {"public.a": {"v": "mask"}, "public.b": {"w": "mask"}}},
        {"privacy": {"public.a": {"v": "mask"}}, "datasets": {"public.b": {"history": False}}},
    ],
)
@pytest.mark.parametrize("other", [[], [at("a", "b", "id v w")]], ids=["dropped", "exchanged"])
def test_a_table_that_takes_another_datasets_name_brings_its_protection(settings, other):
    moved = at("b", "a", "id v w")
    selection = after([at("a", "a", "id v w"), at("b", "b", "id v w")], [moved, *other], **settings)
    assert "v" not in landed(selection, moved)


def test_a_renamed_column_stays_protected_when_its_table_takes_another_datasets_name():
    renamed, moved = [at("a", "a", "id pan w"), at("b", "b", "id w")], at("b", "a", "id pan w")
    privacy = {"public.a": {"card": "mask"}, "public.b": {"w": "mask"}}
    assert landed(after([at("a", "a", "id card w"), renamed[1]], renamed, [moved], privacy=privacy), moved) == ["id"]


def test_both_datasets_that_an_earlier_release_made_stay_and_the_later_one_is_followed():
    first = choose([A])
    old = first.datasets["public.a"]
    update = {"table": "c", "target": "shop_public.c", "renamed_from": ("public", "a"), "epoch": old.epoch + 1}
    both = first.model_copy(update={"datasets": {"public.a": old, "public.c": old.model_copy(update=update)}})
    assert after([at("c", "a")], first=both).datasets["public.c"] == both.datasets["public.c"]
    assert shown(after([at("d", "a")], first=both)) == {"a": ("a", "a"), "c": ("d", "d")}


def test_a_new_landing_zone_knows_each_dataset_as_its_tables_do():
    selection = known_by_owners(choose([A, table("c")]), {"public.c": "public.a"})
    assert shown(selection) == {"a": ("c", "c"), "a#2": ("a", "a")}
