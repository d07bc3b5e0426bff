"""Rules and dataset settings, on a real database."""

import json

import pytest

from connectors.errors import LakehouseError
from tests.support.leaks import decoded
from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres


@pytest.fixture
def shop(pipeline):
    pipeline.db("""
        CREATE SCHEMA audit; CREATE TABLE audit.logins(id int PRIMARY KEY); CREATE TABLE audit.other(id int);
        CREATE TABLE orders(id int PRIMARY KEY); CREATE TABLE tmp_a(id int); CREATE TABLE tmpxa(id int PRIMARY KEY);
        CREATE VIEW totals AS SELECT count(*) FROM orders""")
    pipeline.configure(include=["PUBLIC.%", "sales.%"], exclude=["%.tmp_%"], tables=["audit.logins"])
    return pipeline


def names(pipeline):
    return sorted(each.name for each in pipeline.status().datasets)


def everything_written(pipeline):
    files = [path for path in pipeline.folder.rglob("*") if path.is_file() and path != pipeline.file]
    return b"".join(content for path in files for content in decoded(path.read_bytes()))


def test_preview_explains_each_dataset_and_changes_nothing(shop):
    shop.configure(tasks={"landing": "capture"})
    preview = json.loads(shop.cli("preview", "--json").stdout)
    assert [(each["name"], each["rule"], each["method"], each["table"]) for each in preview["datasets"]] == [
        ("audit.logins", "tables", "cdc", "shop_audit.logins"),
        ("public.orders", "include PUBLIC.%", "cdc", "shop_public.orders"),
        ("public.tmpxa", "include PUBLIC.%", "cdc", "shop_public.tmpxa"),
        ("public.totals", "include PUBLIC.%", "reload_and_compare", "shop_public.totals"),
    ]
    assert [(each["name"], each["rule"]) for each in preview["excluded"]] == [("public.tmp_a", "exclude %.tmp_%")]
    assert [each["name"] for each in preview["tasks"]] == [
        *("capture", "shop_storage", "shop_reload_landing", "shop_reload_storage")
    ]
    assert "the rule include sales.% matches nothing" in shop.cli("preview").stdout
    assert list(shop.folder.iterdir()) == [shop.file]
    assert (shop.db.slots(), shop.db("SELECT * FROM pg_publication")) == ([], [])


def test_a_later_table_is_listed_until_prepare_adds_it(shop):
    shop.sync()
    shop.db("CREATE TABLE later(id int PRIMARY KEY); INSERT INTO later VALUES (1)")
    shop.configure(history=False)
    shop.sync()
    assert shop.status().later_matches == {"shop": ["public.later"]}
    assert "public.later" not in names(shop)
    shop.cli("prepare")
    shop.sync()
    assert (shop.rows("later"), shop.status().later_matches) == ([(1,)], {})


def test_new_tables_add_takes_later_matches_in_a_running_daemon(shop):
    shop.configure(new_tables="add")
    with shop.daemon():
        shop.db("CREATE TABLE later(id int PRIMARY KEY); INSERT INTO later VALUES (1); CREATE TABLE tmp_b(id int)")
        shop.db("CREATE VIEW seen AS SELECT 1 AS n")
        wait_until(lambda: shop.is_equal("public.later", "public.seen"))
    assert "public.tmp_b" not in names(shop)


def test_editing_the_rules_adds_and_removes_while_the_others_keep_their_position(shop):
    shop.db("INSERT INTO tmpxa VALUES (1)")
    shop.sync()
    shop.db("INSERT INTO orders VALUES (1); INSERT INTO audit.other VALUES (1)")
    shop.configure(exclude=["%.tmp%"], tables=["audit.logins", "audit.other"], tasks={"storage": "renamed"})
    shop.sync()
    assert names(shop) == ["audit.logins", "audit.other", "public.orders", "public.totals"]
    assert shop.db.published() == ["audit.logins", "orders"]
    assert (shop.changes("orders"), shop.rows("shop_audit.other"), shop.rows("tmpxa")) == ([("I", 1)], [(1,)], [(1,)])
    shop.db("UPDATE tmpxa SET id = 2")
    shop.configure(exclude=None)
    shop.sync()
    assert shop.changes("tmpxa") == [("L", 1), ("d", 1), ("i", 2)]


def test_two_datasets_never_share_a_table(pipeline):
    tables = ['"Orders"', "orders", '"or ders"', "or_ders", "orders__changes", '"日本"', '"中国"']
    for number, table in enumerate(tables):
        pipeline.db(f"CREATE TABLE {table}(id int PRIMARY KEY); INSERT INTO {table} VALUES ({number})")
    pipeline.sync()
    pipeline.assert_equal()
    targets = {each.name: each.table for each in pipeline.status().datasets}
    assert len(set(targets.values())) == len(tables)
    assert (targets["public.orders"], targets["public.or_ders"]) == ("shop_public.orders", "shop_public.or_ders")


def test_a_table_that_is_not_ours_is_left_alone(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')")
    theirs = t.catalog.create_table("shop_public.u", t.table().schema(), str(t.folder / "theirs"))
    t.cli("prepare")
    assert "belongs to something other than lakehouse" in t.try_sync()["public.u"]
    assert (t.table("u").metadata_location, t.rows()) == (theirs.metadata_location, [(1, "a")])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tables": ["audit.login"]}, "Did you mean audit.logins?"),
        ({"datasets": {"public.order": {"key": ["id"]}}}, "Did you mean public.orders?"),
        ({"datasets": {"public.orders": {"exclude_columns": ["idd"]}}}, "has no column idd"),
        ({"datasets": {"public.orders": {"exclude_columns": ["id"]}}}, "part of the key"),
        ({"datasets": {"public.orders": {"table": "x"}, "public.totals": {"table": "x"}}}, "would share the table"),
        ({"include": ["nothing.%"], "tables": None}, "select nothing"),
    ],
)
def test_settings_that_name_nothing_stop_prepare_before_it_creates_anything(shop, settings, words):
    shop.configure(**settings)
    with pytest.raises(LakehouseError) as raised:
        shop.sync()
    assert words in str(raised.value)
    assert (shop.db.slots(), shop.status().unprepared) == ([], ["shop"])


@pytest.mark.parametrize("method", ["cdc", "reload_and_compare"])
def test_a_column_that_is_left_out_reaches_no_file_even_when_renamed(pipeline, method):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, card text, v text); ALTER TABLE t REPLICA IDENTITY FULL")
    pipeline.configure(update_method=method, datasets={"public.t": {"exclude_columns": ["Card"]}})
    for id_, change in enumerate(
        ["SELECT", "SELECT", "ALTER TABLE t RENAME card TO pan", "ALTER TABLE t ADD card text"]
    ):
        pipeline.db(f"{change}; INSERT INTO t VALUES ({id_}, 'hush-hush', 'shown'); UPDATE t SET v = 'shown'")
        pipeline.sync()
    pipeline.cli("verify")
    assert pipeline.rows() == [(id_, "shown") for id_ in range(4)]
    written = everything_written(pipeline)
    assert b"shown" in written
    assert b"hush-hush" not in written


def test_a_new_table_without_the_left_out_name_is_held(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, card text)")
    pipeline.configure(datasets={"public.t": {"exclude_columns": ["card"]}})
    pipeline.sync()
    pipeline.db("DROP TABLE t; CREATE TABLE t(id int PRIMARY KEY, pan text); INSERT INTO t VALUES (1, 'hush-hush')")
    assert "has no column card" in pipeline.try_sync()["public.t"]
    assert b"hush-hush" not in everything_written(pipeline)


def test_letting_a_column_back_in_brings_its_values(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    pipeline.configure(datasets={"public.t": {"exclude_columns": ["v"]}})
    pipeline.sync()
    pipeline.configure(datasets=None)
    pipeline.sync()
    assert pipeline.rows() == [(1, "a")]


def test_renaming_the_target_takes_the_history_along(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    t.configure(datasets={"public.t": {"table": "sales.things"}})
    t.db("UPDATE t SET v = 'b'")
    t.sync()
    assert t.changes("sales.things") == [("I", 1, "a"), ("U", 1, "b")]
    assert t.catalog.list_tables("shop_public") == []
