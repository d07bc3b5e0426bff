import pytest

from connectors.errors import LakehouseError
from tasks.selection.choose import refreshed
from tasks.selection.columns import schema_version_of
from tests.unit.selection.catalog import check, choose, chooser, table, view

A, B = table("a"), table("b")


def targets(selection):
    return {name: each.target for name, each in selection.datasets.items()}


def test_exclude_comes_before_include_and_a_listed_table_before_both():
    found = [A, table("tmp_1"), table("tmp_2")]
    selection = choose(found, exclude="%.tmp_%", tables="public.tmp_2")
    rules = {name: each.rule for name, each in selection.datasets.items()}
    assert rules == {"public.a": "include %.%", "public.tmp_2": "tables"}


def test_a_later_table_is_only_listed_until_newcomers_are_let_in():
    first = choose([A])
    assert chooser([A, B], first)[0].later_matches() == ["public.b"]
    assert list(choose([A, B], first, newcomers=False).datasets) == ["public.a"]
    assert list(choose([A, B], first).datasets) == ["public.a", "public.b"]


def test_choosing_again_from_the_same_source_changes_only_the_number():
    first = choose([A, B])
    assert choose([A, B], first) == first.model_copy(update={"number": 2})


def test_a_dropped_table_stays_selected():
    first = choose([A, B])
    assert choose([A], first).datasets == first.datasets


def test_a_rule_that_matches_nothing_is_named():
    assert chooser([A], exclude="x.%")[0].idle_rules() == ["exclude x.%"]


def test_a_renamed_table_stays_one_dataset_with_the_settings_of_its_old_name():
    settings = {"include": [], "tables": "public.a", "datasets": {"public.a": {"history": False, "table": "own"}}}
    renamed = choose([table("c", origin="oid-a")], choose([A], **settings), newcomers=False, **settings)
    assert targets(renamed) == {"public.a": "shop_public.own"}
    new = renamed.by_source_name["public.c"]
    assert (new.renamed_from, new.rule, new.config.history) == (("public", "a"), "tables, renamed", False)


def test_a_table_that_is_swapped_out_is_no_rename_but_keeps_its_columns_left_out():
    settings = {"datasets": {"public.a": {"exclude_columns": "v"}}}
    first, swapped = choose([A], **settings), [table("a", origin="new"), table("a_old", origin="oid-a")]
    assert list(choose(swapped, first, newcomers=False, **settings).datasets) == ["public.a"]
    assert choose(swapped, first, **settings).datasets["public.a_old"].config.exclude_columns == ("v",)


def test_an_excluded_column_stays_out_when_it_is_renamed():
    settings, renamed = {"datasets": {"public.a": {"exclude_columns": "v"}}}, table("a", "id w")
    selected = choose([renamed], choose([A], **settings), **settings).datasets["public.a"]
    assert schema_version_of(selected, renamed).wanted.names == ["id"]


@pytest.mark.parametrize(
    ("dataset", "own", "method", "reason"),
    [
        (A, {}, "cdc", "the log carries its key (id)"),
        (A, {"key": "ID"}, "cdc", "the log carries its key (id)"),
        (A, {"key": "v"}, "reload_and_compare", "its key setting is not the key that the log carries"),
        (A, {"update_method": "reload_and_compare"}, "reload_and_compare", "update_method is reload_and_compare"),
        (A, {"missing_rows": "keep"}, "reload_and_compare", "missing_rows is keep, and the log would delete them"),
        (view("a", "id"), {}, "reload_and_compare", "it is a view"),
        (table("a", loadable=False), {}, "cdc", "it is a log"),
    ],
)
def test_each_dataset_gets_the_method_that_can_serve_it_and_says_why(dataset, own, method, reason):
    selected = choose([dataset], datasets={"public.a": own}).datasets["public.a"]
    assert (selected.method, selected.reason) == (method, reason)


def test_only_the_dataset_that_changes_method_starts_a_new_epoch():
    first, keyless = choose([A, B]), [table("a", key=(), no_cdc="it has no key"), B]
    for later in (choose(keyless, first), refreshed(first, keyless)):
        assert later.datasets["public.a"].method == "reload_and_compare"
        assert later.datasets["public.a"].epoch > first.datasets["public.a"].epoch
        assert later.datasets["public.b"] == first.datasets["public.b"]


def test_a_refresh_lets_no_table_in():
    assert list(refreshed(choose([A]), [A, B]).datasets) == ["public.a"]


def test_a_plain_name_wins_its_table_but_never_takes_one_that_is_in_use():
    upper = table("A")
    assert targets(choose([upper, A]))["public.a"] == "shop_public.a"
    later = targets(choose([upper, A], choose([upper])))
    assert later['public."A"'] == "shop_public.a" != later["public.a"]


def test_a_removed_dataset_keeps_its_table_and_has_it_again_when_it_returns():
    upper = table("A")
    removed = choose([upper, A], choose([upper]), exclude='public."A"')
    assert (removed.retired, list(removed.departed)) == ({'public."A"': "shop_public.a"}, ['public."A"'])
    assert targets(removed)["public.a"] != "shop_public.a"
    returned = choose([upper, A], removed)
    assert (targets(returned)['public."A"'], returned.retired, returned.departed) == ("shop_public.a", {}, {})


def test_a_new_table_setting_remembers_the_name_to_rename_from():
    selected = choose([A], choose([A]), datasets={"public.a": {"table": "x.y"}}).datasets["public.a"]
    assert (selected.target, selected.former_targets) == ("x.y", ("shop_public.a",))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"include": "x.%"}, "select nothing. Schemas with tables: public"),
        ({"tables": "public.c"}, "names public.c, which the source does not have"),
        ({"datasets": {"public.a": {"key": "nope"}}}, "has no column nope"),
        ({"datasets": {"public.a": {"exclude_columns": "id"}}}, "part of the key"),
        ({"datasets": {"public.a": {"sort_by": "v", "exclude_columns": "v"}}}, "exclude_columns leaves it out"),
        ({"datasets": {"public.a": {"table": "x"}, "public.b": {"table": "x"}}}, "would share the table"),
    ],
)
def test_settings_that_do_not_fit_the_source_are_refused(settings, message):
    with pytest.raises(LakehouseError, match=message):
        check([A, B], **settings)
