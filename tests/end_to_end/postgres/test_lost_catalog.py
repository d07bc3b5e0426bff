"""A catalog that was lost, or restored from a backup, gets its tables back with their history."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import requests

from tests.support.catalogs import glue_lake, lake_on, moto, rest_lake
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.pipes import Pipes
from tests.support.servers import wait_until

HISTORY = [("L", 1, "a"), ("U", 1, "b"), ("U", 1, "c")]


def start(pipeline):
    pipeline.lake["upkeep"] = {"keep_snapshots": 1, "keep_files": "1ms"}
    pipeline.configure()
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    pipeline.sync()
    change(pipeline, "b")
    return pipeline


def change(pipeline, value):
    """Upkeep prunes the landing files, so that only the tables have the history."""
    pipeline.db("UPDATE t SET v = %s", [value])
    pipeline.sync()
    pipeline.upkeep()


def lose(pipeline, *, pointers=False):
    """With `pointers`, the lake is as it would be had only an earlier release written to it."""
    pipeline.catalog.close()
    pipeline._catalog = None
    (pipeline.folder / "lake/catalog.db").unlink()
    if pointers:
        shutil.rmtree(pipeline.folder / "lake/landing/_tables", ignore_errors=True)


def names(pipeline):
    catalog = pipeline.catalog
    return sorted(".".join(name) for each in catalog.list_namespaces() for name in catalog.list_tables(each))


@pytest.fixture
def shop(pipeline):
    return start(pipeline)


@pytest.mark.parametrize(
    ("first", "pointers"),
    [(["run", "--once"], False), (["query", "FROM shop_public.t"], True), (["verify"], False), (["upkeep"], True)],
    ids=["run", "query", "verify", "upkeep"],
)
def test_a_lost_catalog_gets_its_tables_back_whatever_runs_first(shop, first, pointers):
    uuid = shop.table().metadata.table_uuid
    lose(shop, pointers=pointers)
    shop.cli(*first)
    assert (names(shop), shop.table().metadata.table_uuid) == (["shop_public.t", "shop_public.t__changes"], uuid)
    change(shop, "c")
    assert (shop.rows(), shop.changes()) == ([(1, "c")], HISTORY)
    assert sorted(each.name for each in (shop.folder / "lake/shop_public").iterdir()) == ["t", "t__changes"]


@pytest.mark.parametrize("pointers", [False, True], ids=["catalog", "catalog and pointers"])
def test_renamed_deselected_dropped_and_remade_tables_come_back_as_they_were(shop, pointers):
    shop.db("CREATE TABLE gone(id int PRIMARY KEY); CREATE TABLE left_out(id int PRIMARY KEY)")
    shop.db("CREATE TABLE taker(id int PRIMARY KEY); INSERT INTO taker VALUES (7)")
    shop.configure(new_tables="add", exclude=["public.taker"], datasets={"public.t": {"table": "other.u"}})
    shop.sync()
    shop.catalog.drop_table("shop_public.gone")
    shop.sync()
    shop.db("DROP TABLE gone")
    shop.configure(exclude=["public.left_out"], datasets=shop.settings["datasets"] | {"public.taker": {"table": "t"}})
    shop.sync()
    before = {name: shop.table(name).metadata.table_uuid for name in names(shop)}
    assert len(before) == 8
    lose(shop, pointers=pointers)
    change(shop, "c")
    assert {name: shop.table(name).metadata.table_uuid for name in names(shop)} == before
    assert (shop.changes("other.u"), shop.rows("t")) == (HISTORY, [(7,)])


@pytest.mark.parametrize("since", ["commits", "commits and no pointers", "a rename", "its creation"])
def test_a_catalog_from_a_backup_is_brought_up_to_date(pipeline, since):
    catalog, backup = pipeline.folder / "lake/catalog.db", pipeline.folder / "backup.db"
    if since == "its creation":
        pipeline.db("CREATE TABLE older(id int PRIMARY KEY)")
        pipeline.configure(new_tables="add")
        pipeline.sync()
        shutil.copy(catalog, backup)
    start(pipeline)
    if since != "its creation":
        shutil.copy(catalog, backup)
    name = "u" if since == "a rename" else "t"
    pipeline.configure(datasets={"public.t": {"table": name}})
    change(pipeline, "c")
    before = names(pipeline)
    lose(pipeline, pointers="no pointers" in since)
    shutil.copy(backup, catalog)
    assert pipeline.query(f"SELECT v FROM shop_public.{name}") == [{"v": "c"}]
    change(pipeline, "d")
    assert (names(pipeline), pipeline.changes(name)) == (before, [*HISTORY, ("U", 1, "d")])


def test_a_damaged_catalog_says_how_to_get_its_tables_back(shop):
    (shop.folder / "lake/catalog.db").write_bytes(b"rubbish" * 1000)
    assert "move that file away" in shop.cli("query", "FROM shop_public.t", status=1).stderr


def test_a_query_needs_no_access_to_the_landing_zone(shop):
    # Permissions would not stop root.
    shop.lake["landing"] = "./lakehouse.yaml"
    shop.configure()
    sql = "SELECT count(*) AS n FROM shop_public.t JOIN shop_public.t__history USING (id)"
    assert shop.query(sql) == [{"n": 2}]


def test_a_running_daemon_goes_on_when_its_catalog_is_deleted(shop):
    with shop.daemon_in_a_thread():
        shop.db("UPDATE t SET v = 'c'")
        wait_until(lambda: shop.dataset().updates == 2)
        lose(shop)
        shop.db("UPDATE t SET v = 'd'")
        wait_until(lambda: shop.dataset().updates == 3)
    assert shop.changes() == [*HISTORY, ("U", 1, "d")]


def test_a_metadata_file_whose_commit_failed_is_not_registered(shop):
    committed = shop.table("t__changes").metadata_location
    with closing(sqlite3.connect(shop.folder / "lake/catalog.db")) as connection:
        connection.execute("CREATE TRIGGER no BEFORE UPDATE ON iceberg_tables BEGIN SELECT raise(ABORT, 'no'); END")
    shop.db("UPDATE t SET v = 'c'")
    assert list(shop.try_sync()) == ["public.t"]
    folder = Path(committed.removeprefix("file://")).parent
    assert max(folder.glob("*.json")).name > Path(committed).name
    (folder / f"99999-{'0' * 8}-0000-0000-0000-{'0' * 12}.metadata.json").write_text('{"format-version": 2, "tab')
    lose(shop)
    assert shop.query("SELECT max(v) AS v FROM shop_public.t__changes") == [{"v": "b"}]
    assert shop.table("t__changes").metadata_location == committed
    shop.sync()
    assert shop.changes() == HISTORY


def test_another_engines_commit_that_nothing_vouches_for_is_refused_with_a_remedy(shop):
    shop.table("t__changes").transaction().set_properties(theirs="1").commit_transaction()
    theirs = shop.table("t__changes").metadata_location
    lose(shop)
    assert theirs in shop.try_sync()["public.t"]
    assert "shop_public.t__changes" not in names(shop)
    shop.catalog.register_table("shop_public.t__changes", theirs)
    change(shop, "c")
    assert shop.changes() == HISTORY


def test_tables_that_were_dropped_on_purpose_stay_dropped(shop):
    uuid = shop.table("t__changes").metadata.table_uuid
    for name in names(shop):
        shop.catalog.drop_table(name)
    shop.catalog.drop_namespace("shop_public")
    shop.sync()
    lose(shop)
    shop.sync()
    assert (shop.table("t__changes").metadata.table_uuid != uuid, shop.changes()) == (True, [("L", 1, "b")])


@pytest.mark.parametrize("pointers", [False, True], ids=["catalog", "catalog and pointers"])
def test_a_pipe_appends_to_the_table_that_it_had(tmp_path, pointers):
    pipes = Pipes(tmp_path)
    pipes.write("in.csv", "id\n1\n")
    pipes.run(sources={"rows": {"file": "in.csv"}}, target={"table": "out.t", "mode": "append"})
    (tmp_path / "lake/catalog.db").unlink()
    if pointers:
        shutil.rmtree(tmp_path / "lake/landing/_tables", ignore_errors=True)
    pipes.run()
    assert len(pipes.rows()) == 2


@pytest.mark.parametrize("catalog", ["postgresql", "glue"])
def test_a_lake_on_s3_fills_an_empty_catalog(db, postgres, s3, tmp_path, catalog):
    with moto() as glue, Database(postgres) as first, Database(postgres) as second:
        lake = glue_lake(s3, glue) if catalog == "glue" else lake_on(s3, {"uri": first.url})
        with Pipeline(db, tmp_path, lake=lake) as pipeline:
            start(pipeline)
            if catalog == "glue":
                requests.post(f"{glue}/moto-api/reset", timeout=10).raise_for_status()
            else:
                lake["catalog"]["uri"] = second.url
                pipeline.configure()
            change(pipeline, "c")
            assert pipeline.changes() == HISTORY


def test_a_rest_catalogs_tables_can_be_taken_into_another_catalog(db, s3, tmp_path):
    with Pipeline(db, tmp_path, lake=rest_lake(s3)) as pipeline:
        start(pipeline)
        pipeline.lake["catalog"] = {"uri": f"sqlite:///{tmp_path}/catalog.db"}
        pipeline.configure()
        change(pipeline, "c")
        assert pipeline.changes() == HISTORY
