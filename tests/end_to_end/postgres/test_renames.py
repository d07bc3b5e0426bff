"""A table that is renamed at the source goes on in the same lake tables, under its new name, with no read."""

import shutil
import signal

import pytest

from connectors.iceberg.catalog import Lake
from lakehouse.operations.forget import forget_row
from tasks.verify.verify import verify
from tests.end_to_end.postgres.test_lost_catalog import lose
from tests.support.leaks import leaks
from tests.support.renames import HISTORY, assert_a_load_outlives_a_rename, create, lake_tables, update
from tests.support.servers import wait_until
from tests.support.traffic import metered


@pytest.mark.every_postgres
def test_tables_renamed_while_stopped_keep_their_history_and_are_not_read(pipeline):
    pipeline.db("CREATE SCHEMA s; CREATE SCHEMA crm")
    before = ["t", "moved", "s.inner_t", "twice", "back", "a", "b", "fixed"]
    create(pipeline, *before)
    pipeline.db("""CREATE TABLE p(id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'first'), (2, 'UNREAD')""")
    pipeline.configure(datasets={"public.fixed": {"table": "own"}})
    with metered(pipeline) as traffic:
        pipeline.sync()
        update(pipeline, "before", *before, "p")
        pipeline.db("""ALTER TABLE t RENAME TO u; ALTER TABLE moved SET SCHEMA crm; ALTER SCHEMA s RENAME TO z;
            ALTER TABLE a RENAME TO tmp; ALTER TABLE b RENAME TO a; ALTER TABLE tmp RENAME TO b;
            ALTER TABLE twice RENAME TO once; ALTER TABLE back RENAME TO away; ALTER TABLE fixed RENAME TO free;
            ALTER TABLE p RENAME TO q; ALTER TABLE u RENAME v TO w; ALTER TABLE u RENAME w TO v""")
        update(pipeline, "after", "u", "crm.moved", "z.inner_t", "once", "away", "a", "b", "free", "q")
        pipeline.db("ALTER TABLE once RENAME TO thrice; ALTER TABLE away RENAME TO back; INSERT INTO a VALUES (3, 'b')")
        assert traffic.of(pipeline.sync).count("UNREAD") == 0
    tables = ["shop_crm.moved", *(f"shop_public.{n}" for n in ("a", "b", "back", "own", "q", "thrice", "u"))]
    assert lake_tables(pipeline) == [*tables, "shop_z.inner_t"]
    for table in lake_tables(pipeline):
        assert pipeline.changes(table) == HISTORY + [("I", 3, "b")] * (table == "shop_public.a"), table
    pipeline.assert_equal()
    assert {each.state for each in pipeline.status().datasets} == {"current"}
    assert pipeline.dataset("public.free").table == "shop_public.own"
    assert any("public.t was renamed to public.u" in each for each in pipeline.events())
    names = [each.name for _, each in pipeline.project.datasets([])]
    assert {each.result for each in verify(pipeline.project.onboardings[0], names, 10)} == {"equal"}
    pipeline.upkeep()


def test_a_running_daemon_follows_renames_and_gives_the_old_name_to_a_new_table(pipeline):
    pipeline.db("CREATE SCHEMA s")
    create(pipeline, "t", "s.x")
    pipeline.db("CREATE TABLE keyless(id int, v text); INSERT INTO keyless VALUES (1, 'a')")
    with metered(pipeline) as traffic, pipeline.daemon_in_a_thread():
        wait_until(lambda: len(pipeline.status().datasets) == 3 and pipeline.is_equal())
        traffic.take()
        update(pipeline, "before", "t", "s.x")
        pipeline.db("ALTER TABLE t RENAME TO u; ALTER SCHEMA s RENAME TO z; ALTER TABLE keyless RENAME TO k")
        wait_until(lambda: lake_tables(pipeline) == ["shop_public.k", "shop_public.u", "shop_z.x"])
        pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (7, 'new')")
        update(pipeline, "after", "u", "z.x")
        wait_until(lambda: pipeline.is_equal("public.t", "public.u", "z.x"))
        assert traffic.take().count("UNREAD") == 0
    assert pipeline.changes("u") == pipeline.changes("shop_z.x") == HISTORY
    assert pipeline.changes("k") == [("L", 1, "a")]
    assert [row[1:] for row in pipeline.changes("t")] == [(7, "new")]


@pytest.mark.parametrize("failpoint", ["selection_written", "record_written"])
def test_a_kill_loses_nothing_of_a_rename(pipeline, failpoint):
    create(pipeline, "t", "a", "b")
    pipeline.sync()
    update(pipeline, "before", "t", "a", "b")
    pipeline.db("""ALTER TABLE t RENAME TO u;
        ALTER TABLE a RENAME TO tmp; ALTER TABLE b RENAME TO a; ALTER TABLE tmp RENAME TO b""")
    update(pipeline, "after", "u", "a", "b")
    pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": failpoint}, status=-signal.SIGKILL)
    pipeline.db("ALTER TABLE u RENAME TO w")
    pipeline.sync()
    assert lake_tables(pipeline) == ["shop_public.a", "shop_public.b", "shop_public.w"]
    assert pipeline.changes("w") == pipeline.changes("a") == pipeline.changes("b") == HISTORY


def test_tables_that_were_half_renamed_or_whose_catalog_was_lost_are_found(pipeline):
    create(pipeline, "t")
    pipeline.sync()
    update(pipeline, "before", "t")
    pipeline.db("ALTER TABLE t RENAME TO u")
    pipeline.sync("shop_landing")
    pipeline.catalog.rename_table("shop_public.t", "shop_public.u")
    pipeline.sync()
    lose(pipeline, pointers=True)
    update(pipeline, "after", "u")
    pipeline.sync()
    assert (lake_tables(pipeline), pipeline.changes("u")) == (["shop_public.u"], HISTORY)


def test_a_name_that_the_rules_leave_out_drops_the_dataset_until_they_let_it_in(pipeline):
    create(pipeline, "t", "gone", "heir")
    pipeline.configure(exclude=["%.old_%"])
    pipeline.sync()
    pipeline.db("DROP TABLE gone; ALTER TABLE t RENAME TO old_t; UPDATE old_t SET v = 'later' WHERE id = 1")
    pipeline.sync()
    assert (pipeline.dataset().state, pipeline.changes()) == ("dropped", HISTORY[:2])
    pipeline.db("ALTER TABLE heir RENAME TO gone; UPDATE gone SET v = 'later' WHERE id = 1")
    pipeline.configure(exclude=None)
    pipeline.sync()
    # A dropped dataset's history stays with its name, and the table that took the name leaves its own behind.
    assert pipeline.changes("gone", "v") == [("L", "first"), ("L", "UNREAD"), ("U", "later")]
    assert pipeline.changes("old_t") == [*HISTORY[:2], ("u", 1, "later")]
    assert pipeline.changes("heir") == HISTORY[:2]


def test_settings_and_rules_under_the_old_name_go_on_applying(pipeline):
    pipeline.db(
        "CREATE TABLE t(id int PRIMARY KEY, card text, pin text); INSERT INTO t VALUES (1, 'SECRET1', 'SECRET')"
    )
    privacy, own = {"public.t": {"card": {"method": "mask", "keep_last": 1}}}, {"public.t": {"exclude_columns": "pin"}}
    pipeline.configure(include=None, tables=["public.t"], datasets=own, privacy=privacy)
    pipeline.sync()
    pipeline.db("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME card TO pan; UPDATE u SET pan = 'SECRET2'")
    pipeline.sync()
    assert any("under its old name still applies" in each for each in pipeline.events())
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO u VALUES (2, 'SECRET3', 'SECRET')")
    pipeline.configure(datasets={"public.u": {"description": "Cards"}})
    pipeline.sync()
    assert pipeline.changes("u") == [("L", 1, "******1"), ("U", 1, "******2"), ("I", 2, "******3")]
    assert leaks(pipeline.folder, "SECRET") == []


def test_readers_of_the_old_name_are_told_the_new_one_and_forget_takes_either(pipeline):
    create(pipeline, "t")
    pipeline.sections["pipes"] = {"copy": {"sources": {"t": {"table": "shop_public.t"}}, "target": {"table": "x.y"}}}
    pipeline.configure()
    pipeline.sync()
    pipeline.db("ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id = 2")
    pipeline.sync()
    assert "renamed to shop_public.u" in pipeline.cli("pipe", "run", "copy", status=1).stderr
    assert forget_row(pipeline.project, "public.t", ["2"]) == 2
    assert leaks(pipeline.folder, "UNREAD") == []


def test_a_new_landing_zone_goes_on_in_a_renamed_tables_history(pipeline):
    create(pipeline, "t")
    pipeline.sync()
    pipeline.db("ALTER TABLE t RENAME TO u")
    pipeline.sync()
    shutil.rmtree(pipeline.folder / "lake/landing/shop")
    update(pipeline, "later", "u")
    pipeline.sync()
    assert pipeline.changes("u") == [*HISTORY[:2], ("u", 1, "later")]


def test_a_load_goes_on_where_it_was_under_the_new_name(pipeline):
    assert_a_load_outlives_a_rename(pipeline, "generate_series(1, 3000) seq")


def test_a_name_that_passes_to_another_table_while_it_is_loaded_is_not_taken_for_a_lost_catalog(pipeline, monkeypatch):
    create(pipeline, "a")
    pipeline.sync()
    create(pipeline, "b")
    pipeline.configure(new_tables="add")
    pipeline.sync()
    lake, other = Lake(pipeline.project.onboardings[0].lake), Lake(pipeline.project.onboardings[0].lake)
    load = lake._recovery._load

    def after_an_exchange(name):
        monkeypatch.undo()
        other.rename("shop_public.b", "shop_public.gone")
        other.rename("shop_public.a", "shop_public.b")
        return load(name)

    monkeypatch.setattr(lake._recovery, "_load", after_an_exchange)
    assert lake.table("shop_public.b").properties["lakehouse.dataset"] == "shop/public.a"
