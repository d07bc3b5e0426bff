"""`forget` reaches a row under every key and name that it has had, and no other row."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.operations.forget import forget_row
from tasks.storage.target import writer
from tasks.tables.target_table import Progress
from tests.support.leaks import leaks
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.sqlite import SqliteFile

CUSTOMERS = """CREATE TABLE customer(id int PRIMARY KEY, name varchar(20), n int);
    INSERT INTO customer VALUES (1, 'ann', 0), (2, 'SECRET', 0), (3, 'cy', 0)"""


def after(pipeline, *statements):
    """Each is synced before the next."""
    for each in statements:
        pipeline.db(each)
        pipeline.sync()
    return pipeline


def forget(pipeline, name, *key):
    count = forget_row(pipeline.project, name, list(map(str, key)))
    assert leaks(pipeline.folder, "SECRET") == []
    return count


def names(pipeline, table):
    return [name for _, name in pipeline.changes(table, "name") if name]


def renamed_onboarding(pipeline):
    pipeline.file.write_text(pipeline.file.read_text().replace("  shop:", "  store:"))


@pytest.mark.parametrize("name", ["public.customer", "crm.member", "shop_public.client"])
def test_forget_reaches_a_table_under_every_name_that_it_has_had(pipeline, name):
    after(pipeline, CUSTOMERS, "UPDATE customer SET n = 1", "ALTER TABLE customer RENAME TO client")
    pipeline.configure(datasets={"public.client": {"table": "lake.people"}})
    after(pipeline, "CREATE SCHEMA crm; ALTER TABLE client SET SCHEMA crm; ALTER TABLE crm.client RENAME TO member")
    with pytest.raises(LakehouseError, match="still has a row"):
        forget(pipeline, name, 2)
    after(pipeline, "DELETE FROM crm.member WHERE id = 2")
    assert forget(pipeline, name, 2) == 3
    assert pipeline.rows("lake.people") == [(1, "ann", 1), (3, "cy", 1)]
    after(pipeline, "UPDATE crm.member SET n = 2").assert_equal()
    assert pipeline.dataset("crm.member").rows == 2


def test_the_command_erases_a_row_from_both_datasets_that_an_earlier_release_made_of_a_table(pipeline, monkeypatch):
    pipeline.configure(new_tables="add")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("tasks.selection.renames.new_names", lambda *_: {})
        after(pipeline, CUSTOMERS, "ALTER TABLE customer RENAME TO client; DELETE FROM client WHERE id = 2")
    after(pipeline, "UPDATE client SET n = 1 WHERE id = 1")
    assert (names(pipeline, "customer"), names(pipeline, "client")) == (["ann", "SECRET", "cy"], ["ann", "cy", "ann"])
    assert "Erased the row" in pipeline.cli("forget", "public.client", "2").stdout
    assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.parametrize("method", ["cdc", "reload_and_compare"])
@pytest.mark.parametrize("end", ["dropped", "deselected", "removed", "onboarding renamed"])
def test_forget_reaches_tables_that_no_longer_follow_the_source(pipeline, method, end):
    pipeline.configure(update_method=method)
    after(pipeline, f"{CUSTOMERS}; CREATE TABLE other(id int PRIMARY KEY); INSERT INTO other VALUES (2)")
    pipeline.db("UPDATE customer SET n = 1")
    pipeline.sync("shop_landing", "shop_reload_landing")
    if end == "dropped":
        after(pipeline, "DROP TABLE customer")
    elif end == "deselected":
        pipeline.configure(exclude=["public.customer"])
        pipeline.sync()
    elif end == "removed":
        pipeline.file.write_text("lake: {location: ./lake}")
    else:
        renamed_onboarding(pipeline)
        after(pipeline, "DELETE FROM customer WHERE id = 2")
    forget(pipeline, "public.customer", 2)
    assert [row[:2] for row in pipeline.rows("customer")] == [(1, "ann"), (3, "cy")]
    assert pipeline.rows("other") == [(2,)]


def test_forget_follows_earlier_keys_and_spares_those_who_had_them_before_or_since(pipeline):
    after(
        pipeline,
        CUSTOMERS,
        "DELETE FROM customer WHERE id = 1; UPDATE customer SET id = 1, n = 1 WHERE id = 2",
        "UPDATE customer SET id = 20, name = 'SECRET2' WHERE id = 1; INSERT INTO customer VALUES (2, 'dee', 0)",
    )
    with pytest.raises(LakehouseError, match="no history"):
        forget(pipeline, "public.customer", 9)
    after(pipeline, "DELETE FROM customer WHERE id = 20; INSERT INTO customer VALUES (21, 'eve', 1)")
    assert forget(pipeline, "public.customer", 20) == 6
    assert names(pipeline, "customer") == ["ann", "cy", "dee", "eve"]
    after(pipeline, "UPDATE customer SET n = 5").assert_equal()


def test_forget_refuses_an_old_key_while_the_row_lives_under_a_new_one(pipeline):
    after(pipeline, CUSTOMERS, "UPDATE customer SET id = 20 WHERE id = 2")
    with pytest.raises(LakehouseError, match="under the key 20"):
        forget_row(pipeline.project, "public.customer", ["2"])
    after(pipeline, "DELETE FROM customer WHERE id = 20")
    assert forget(pipeline, "public.customer", 2) == 4


def test_a_delete_and_an_insert_of_equal_values_are_two_rows(pipeline):
    after(pipeline, CUSTOMERS, "DELETE FROM customer WHERE id = 3; INSERT INTO customer VALUES (4, 'cy', 0)")
    after(pipeline, "DELETE FROM customer WHERE id = 4")
    assert forget_row(pipeline.project, "public.customer", ["4"]) == 2
    assert pipeline.changes("customer", "id")[-2:] == [("L", 3), ("D", 3)]


@pytest.mark.parametrize("has_landing_files", [True, False])
def test_forget_follows_keys_in_history_that_has_no_marks(pipeline, monkeypatch, has_landing_files):
    with monkeypatch.context() as unmarked:
        dump = Progress.model_dump_json
        unmarked.setattr(writer, "with_moves_marked", lambda versions, _: versions)
        unmarked.setattr(Progress, "model_dump_json", lambda self: dump(self, exclude={"moves_marked_after"}))
        after(
            pipeline,
            CUSTOMERS,
            "DELETE FROM customer WHERE id = 3; INSERT INTO customer VALUES (4, 'SECRET4', 0)",
            "UPDATE customer SET id = 5, n = 1 WHERE id = 4; UPDATE customer SET id = 6 WHERE id = 5",
            "UPDATE customer SET name = 'bo' WHERE id = 2; DELETE FROM customer WHERE id = 6",
        )
    if has_landing_files:
        forget_row(pipeline.project, "public.customer", ["6"])
    else:
        pipeline.upkeep()
        assert "--same shop_public.customer:4" in pipeline.cli("forget", "public.customer", "6", status=1).stderr
        pipeline.cli(
            "forget", "public.customer", "6", "--same", "shop_public.customer:4", "--other", "shop_public.customer:3"
        )
    assert leaks(pipeline.folder, "SECRET4") == []
    assert names(pipeline, "customer") == ["ann", "SECRET", "cy", "bo"]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ("DROP CONSTRAINT customer_pkey, ADD PRIMARY KEY (name, n)", ["SECRET", 0]),
        ("DROP id, ADD PRIMARY KEY (name)", ["SECRET"]),
        ("DROP id, ADD code serial PRIMARY KEY", [2]),
        ("ALTER id TYPE text USING 'c' || id", ["c2"]),
    ],
)
def test_forget_follows_a_row_through_a_change_of_the_keys_columns(pipeline, change, key):
    after(pipeline, CUSTOMERS, f"ALTER TABLE customer {change}", "DELETE FROM customer WHERE name = 'SECRET'")
    forget(pipeline, "public.customer", *key)
    assert sorted(names(pipeline, "customer")) == ["ann", "ann", "cy", "cy"]


def test_forget_follows_a_new_key_across_a_rename(pipeline):
    after(
        pipeline,
        CUSTOMERS,
        "UPDATE customer SET id = 12 WHERE id = 2",
        "ALTER TABLE customer RENAME TO client; ALTER TABLE client RENAME id TO number",
        "UPDATE client SET number = 22 WHERE number = 12; INSERT INTO client VALUES (12, 'dee', 0)",
        "DELETE FROM client WHERE number IN (12, 22)",
    )
    assert forget_row(pipeline.project, "public.client", ["12"]) == 2
    assert "SECRET" in names(pipeline, "client")
    assert forget(pipeline, "public.client", 22) == 6


@pytest.mark.parametrize(
    ("name", "secret", "kept"), [("client", "SECRET", "stranger"), ("customer", "stranger", "SECRET")]
)
def test_forget_spares_a_new_table_that_has_taken_the_old_name(pipeline, name, secret, kept):
    after(
        pipeline,
        CUSTOMERS,
        "ALTER TABLE customer RENAME TO client",
        CUSTOMERS.replace("SECRET", "stranger"),
        f"DELETE FROM {name} WHERE id = 2",
    )
    forget_row(pipeline.project, f"public.{name}", ["2"])
    assert leaks(pipeline.folder, secret) == []
    assert kept in names(pipeline, "client" if name == "customer" else "customer")
    after(pipeline, "UPDATE customer SET n = 1; UPDATE client SET n = 1").assert_equal()


def test_forget_reaches_a_table_that_was_renamed_and_renamed_back(pipeline):
    renames = "ALTER TABLE customer RENAME TO client", "UPDATE client SET n = 1; ALTER TABLE client RENAME TO customer"
    after(pipeline, CUSTOMERS, *renames, "DELETE FROM customer WHERE id = 2")
    forget(pipeline, "public.customer", 2)


def test_forget_reaches_the_table_that_a_partition_was_detached_from(pipeline):
    pipeline.configure(new_tables="add")
    after(
        pipeline,
        """CREATE TABLE p(id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'ann'), (2, 'SECRET')""",
        "ALTER TABLE p DETACH PARTITION p1",
        "DELETE FROM p1 WHERE id = 2",
    )
    forget(pipeline, "public.p1", 2)


def test_forget_reaches_another_onboarding_of_the_same_table_under_its_own_rules(pipeline):
    pipeline.others["safe"] = pipeline.url, {"include": ["%.%"], "privacy": {"public.customer": {"id": "tokenize"}}}
    pipeline.configure()
    after(pipeline, CUSTOMERS, "DELETE FROM customer WHERE id = 2")
    assert forget(pipeline, "shop_public.customer", 2) == 4


def test_with_no_history_no_file_keeps_the_row_under_an_earlier_key(pipeline):
    pipeline.configure(history=False)
    more = "INSERT INTO customer SELECT n, 'x', 0 FROM generate_series(100, 300) n"
    after(
        pipeline,
        f"{CUSTOMERS}; {more}",
        "UPDATE customer SET id = 20 WHERE id = 2",
        "DELETE FROM customer WHERE id = 20",
    )
    forget(pipeline, "public.customer", 20)
    pipeline.assert_equal()


@pytest.mark.parametrize("keeps_old_key", [True, False])
def test_forget_reaches_versions_from_before_a_key_was_rotated(pipeline, monkeypatch, keeps_old_key):
    pipeline.configure(privacy={"public.customer": {"id": "tokenize"}})
    after(pipeline, CUSTOMERS)
    monkeypatch.setenv("NEW", "n" * 32)
    pipeline.sections["keys"] = {"default": {"env": "NEW", "previous": {"env": "LAKEHOUSE_KEY"}}}
    pipeline.configure()
    after(pipeline, "UPDATE customer SET n = 1" if keeps_old_key else "SELECT 1", "DELETE FROM customer WHERE id = 2")
    if not keeps_old_key:
        pipeline.sections["keys"] = {"default": {"env": "NEW"}}
        pipeline.configure()
    forget(pipeline, "public.customer", 2)
    assert set(names(pipeline, "customer")) == {"ann", "cy"}


def test_forget_follows_a_rename_and_a_new_key_in_mysql(mysql, tmp_path):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        after(pipeline, CUSTOMERS, "RENAME TABLE customer TO client", "UPDATE client SET id = 20, n = 1 WHERE id = 2")
        after(pipeline, CUSTOMERS.replace("SECRET", "stranger"), "DELETE FROM client WHERE id = 20")
        forget(pipeline, f"{db.name}.client", 20)
        pipeline.assert_equal()


def test_where_the_source_shows_no_renames_forget_goes_by_the_rows_and_asks_in_doubt(tmp_path):
    with Pipeline(SqliteFile(tmp_path / "source.db"), tmp_path / "project") as pipeline:
        pipeline.configure(new_tables="add")
        suppliers = CUSTOMERS.replace("customer", "supplier").replace("0)", "9)").replace("SECRET", "stranger")
        after(pipeline, f"{CUSTOMERS}; {suppliers}", "DROP TABLE supplier; ALTER TABLE customer RENAME TO client")
        after(pipeline, "UPDATE client SET id = 20 WHERE id = 2", "DELETE FROM client WHERE id = 20")
        with pytest.raises(LakehouseError, match=r"--same shop_main\.client:2 "):
            forget_row(pipeline.project, "main.client", ["20"])
        forget_row(pipeline.project, "main.client", ["20"], ["shop_main.client:2"], ["shop_main.supplier:2"])
        assert leaks(pipeline.folder, "SECRET") == []
        assert "stranger" in names(pipeline, "supplier")
