"""A new rule reaches the tables of datasets that no longer follow the source."""

import signal

import pytest

from connectors.errors import LakehouseError
from tests.support.leaks import leaks
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.sqlite import SqliteFile

MASK = {"method": "mask", "keep_last": 1}
RULES = {"%.t": {"email": "tokenize", "card": MASK}}


def filled(pipeline):
    """With history, and with a change that has landed and is not stored."""
    pipeline.db("""CREATE TABLE t(email text PRIMARY KEY, card text, n int); CREATE TABLE other(id int PRIMARY KEY);
        INSERT INTO t VALUES ('SECRETa', 'SECRET1', 1)""")
    pipeline.sync()
    pipeline.db("UPDATE t SET card = 'SECRET2'")
    pipeline.sync()
    pipeline.db("UPDATE t SET card = 'SECRET3'")
    pipeline.sync("shop_landing", "shop_reload_landing")
    return pipeline


def assert_rewritten(pipeline, table="t"):
    assert leaks(pipeline.folder, "SECRET") == []
    assert [card for _, card in pipeline.changes(table, "card")][:2] == ["******1", "******2"]


@pytest.mark.parametrize("method", ["cdc", "reload_and_compare"])
@pytest.mark.parametrize("end", ["deselected", "deselected with the rule", "dropped", "dropped and deselected"])
def test_a_new_rule_rewrites_a_dataset_that_was_deselected_or_dropped(pipeline, method, end):
    pipeline.configure(update_method=method)
    filled(pipeline)
    if "dropped" in end:
        pipeline.db("DROP TABLE t")
    if "deselected" in end:
        pipeline.configure(exclude=["public.t"])
    if "with the rule" not in end:
        pipeline.sync()
    pipeline.configure(privacy=RULES)
    pipeline.sync()
    assert_rewritten(pipeline)


def test_a_deselected_table_takes_the_rules_of_its_present_names_and_can_come_back(pipeline):
    filled(pipeline).configure(include=["public.other"])
    pipeline.sync()
    pipeline.db("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME card TO pan")
    pipeline.configure(privacy={"public.u": {"email": "tokenize", "pan": MASK}})
    pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": "past_expired"}, status=-signal.SIGKILL)
    pipeline.sync()
    assert_rewritten(pipeline)
    pipeline.db("ALTER TABLE u RENAME TO t")
    pipeline.configure(include=["%.%"])
    pipeline.sync()
    assert pipeline.rows("t", "pan") == [("******3",)]
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_rule_reaches_a_deselected_table_through_a_foreign_key_while_the_daemon_runs(pipeline):
    pipeline.db("""CREATE TABLE users(email text PRIMARY KEY); INSERT INTO users VALUES ('SECRETa');
        CREATE TABLE notes(id int PRIMARY KEY, owner text REFERENCES users); INSERT INTO notes VALUES (1, 'SECRETa')""")
    pipeline.sync()
    with pipeline.daemon():
        pipeline.configure(exclude=["public.notes"], privacy={"public.users": {"email": "tokenize"}})
        wait_until(
            lambda: all(
                "tokenize" in (own := pipeline.table(name).properties)["lakehouse.layout"]
                and "lakehouse.erasing" not in own
                for name in ("notes", "notes__changes", "users")
            )
        )
    pipeline.sync()
    assert pipeline.rows("notes", "owner") == pipeline.rows("users")
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_rule_may_name_a_column_that_only_the_history_has(pipeline):
    filled(pipeline).db("ALTER TABLE t DROP card")
    pipeline.sync()
    pipeline.configure(privacy={"public.t": {"crad": MASK}})
    with pytest.raises(LakehouseError, match="matches no column"):
        pipeline.sync()
    pipeline.configure(privacy=RULES)
    pipeline.sync()
    assert leaks(pipeline.folder, "SECRET") == []
    assert pipeline.changes("t", "card__v1")[0] == ("L", "******1")


def test_a_rule_under_a_tables_old_name_protects_its_new_one_too(pipeline):
    filled(pipeline).db("ALTER TABLE t RENAME TO u")
    pipeline.sync()
    pipeline.configure(privacy=RULES)
    pipeline.sync()
    assert_rewritten(pipeline, "u")


def test_a_renamed_onboardings_rules_reach_its_old_tables(pipeline):
    filled(pipeline).configure(privacy=RULES)
    pipeline.file.write_text(pipeline.file.read_text().replace("  shop:", "  store:"))
    pipeline.sync()
    assert_rewritten(pipeline)


def test_the_tables_of_an_onboarding_that_ran_beside_this_one_keep_their_own_rules(pipeline):
    pipeline.others["raw"] = pipeline.url, {"include": ["%.%"]}
    pipeline.configure()
    filled(pipeline).others.clear()
    pipeline.configure(privacy=RULES)
    pipeline.sync()
    assert pipeline.rows("raw_public.t", "card") == [("SECRET2",)]


def test_where_the_source_shows_no_renames_a_rule_reaches_the_table_that_had_the_same_rows(tmp_path):
    with Pipeline(SqliteFile(tmp_path / "source.db"), tmp_path / "project") as pipeline:
        pipeline.configure(new_tables="add")
        filled(pipeline).db("ALTER TABLE t RENAME TO u")
        pipeline.sync()
        pipeline.configure(privacy={"main.u": RULES["%.t"]})
        pipeline.sync()
        assert_rewritten(pipeline)
