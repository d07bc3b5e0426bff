"""What happens wholly between two polls of the catalog, or on the way from one method or source to another."""

import shutil

import pytest

from connectors.errors import FatalError, LakehouseError, TransientError
from connectors.sources.postgres.log import PostgresLog
from lakehouse.demo.postgres import ThrowawayPostgres
from tests.support.database import Database
from tests.support.leaks import decoded
from tests.support.pipeline import Pipeline
from tests.support.servers import QUICK, postgres_binaries, wait_until

pytestmark = pytest.mark.every_postgres

PARTITIONED = """CREATE TABLE t(id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 'hush-hush')"""
BOUNDS = "FOR VALUES FROM (10) TO (20)"


def in_data_files(pipeline):
    files = (path for path in pipeline.folder.rglob("*") if path.suffix in (".parquet", ".pack"))
    return repr([content for path in files for content in decoded(path.read_bytes())])


@pytest.mark.parametrize(
    "emptying",
    ["TRUNCATE t2", f"ALTER TABLE t DETACH PARTITION t2; DELETE FROM t2; ALTER TABLE t ATTACH PARTITION t2 {BOUNDS}"],
)
def test_a_new_partition_that_lost_rows_before_we_saw_it_leaves_none(pipeline, emptying):
    pipeline.db(PARTITIONED)
    pipeline.sync()
    for statement in (f"CREATE TABLE t2 PARTITION OF t {BOUNDS}", "INSERT INTO t VALUES (11, 'x')", emptying):
        pipeline.db(statement)
    pipeline.sync()
    assert pipeline.rows("t", "id") == [(1,)]


def test_duplicates_that_came_and_went_while_the_key_was_off_lose_no_row(t):
    t.db("ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a')")
    t.sync()
    t.db("""ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 'b'); DELETE FROM t WHERE v = 'a';
            ALTER TABLE t ADD PRIMARY KEY (id)""")
    t.sync()
    assert t.rows() == [(1, "b")]


@pytest.mark.parametrize(("type_", "value"), [("e", "shiped"), ("e[]", "{shiped}"), ("c", "(shiped)")])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_label_that_was_added_and_used_is_right_and_needs_a_reload_only_in_a_composite(
    pipeline, type_, value, renamed
):
    pipeline.db(f"CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (f e); CREATE TABLE t(id int PRIMARY KEY, v {type_})")
    pipeline.sync()
    pipeline.db("ALTER TYPE e ADD VALUE 'shiped'")
    pipeline.db(f"INSERT INTO t VALUES (1, '{value}')")
    if renamed:
        pipeline.db("ALTER TYPE e RENAME VALUE 'shiped' TO 'shipped'")
    pipeline.sync()
    pipeline.assert_equal()
    assert len(pipeline.events()) == 1 + (type_ == "c")


def test_originals_in_the_backlog_follow_a_rename(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, d date)")
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (1, 'infinity'); ALTER TABLE t RENAME d TO e")
    pipeline.sync()
    assert pipeline.rows("t", "hdr__originals") == [('{"e":"infinity"}',)]


def test_columns_can_swap_names_where_partitions_are_published_under_their_own(pipeline):
    pipeline.db(f"{PARTITIONED}; ALTER TABLE t ADD w text; CREATE PUBLICATION dba FOR TABLE t")
    pipeline.configure(publication="dba")
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (2, 'V', 'W')")
    pipeline.db("ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w")
    pipeline.sync()
    pipeline.assert_equal()


@pytest.mark.parametrize("then", ["ALTER TABLE t ADD c int", "DROP TABLE t", "ALTER TABLE t DROP CONSTRAINT t_pkey"])
def test_a_column_that_was_just_left_out_is_not_read_by_an_older_shape(t, then):
    t.configure(datasets={"public.t": {"exclude_columns": ["v"]}})
    t.cli("prepare")
    t.db(f"INSERT INTO t VALUES (1, 'hush-hush'); {then}")
    t.sync()
    assert t.changes("t", "id")[0] == ("I", 1)
    assert "hush-hush" not in in_data_files(t)


@pytest.mark.parametrize(
    ("statement", "newcomer"),
    [
        ("ALTER TABLE t RENAME TO old; CREATE TABLE t(LIKE old INCLUDING ALL)", "old"),
        ("ALTER TABLE t DETACH PARTITION t1", "t1"),
    ],
)
def test_rows_that_become_another_dataset_keep_their_column_left_out(pipeline, statement, newcomer):
    pipeline.db(PARTITIONED)
    pipeline.configure(new_tables="add", datasets={"public.t": {"exclude_columns": ["v"]}})
    pipeline.sync()
    pipeline.db(statement)
    pipeline.sync()
    pipeline.cli("prepare")
    pipeline.sync()
    assert pipeline.rows(newcomer) == [(1,)]
    assert "hush-hush" not in in_data_files(pipeline)


@pytest.mark.parametrize("why", ["no replica identity", "the settings"])
def test_a_move_to_reload_keeps_the_changes_that_were_still_in_the_log(t, why):
    t.db("INSERT INTO t VALUES (1, 'a'), (2, 'x'); UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2")
    if why == "the settings":
        t.configure(update_method="reload_and_compare")
    else:
        t.db("ALTER TABLE t REPLICA IDENTITY NOTHING")
    t.sync()
    t.assert_equal()
    assert t.changes("t", "id", "v")[:4] == [("I", 1, "a"), ("I", 2, "x"), ("U", 1, "b"), ("D", 2, None)]
    assert (t.db.slots(), t.db.published()) == ([], [])


def test_a_move_to_reload_does_not_wait_for_a_log_that_cannot_be_read(db, tmp_path):
    role, url = db.role("REPLICATION")
    db(f"CREATE TABLE t(id int PRIMARY KEY); ALTER TABLE t OWNER TO {role}")
    db(f"GRANT CREATE ON DATABASE {db.name} TO {role}")
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.sync()
        db(f"ALTER ROLE {role} NOREPLICATION; INSERT INTO t VALUES (1)")
        pipeline.configure(update_method="reload_and_compare")
        [problem] = pipeline.try_sync().values()
        assert "could not drop the replication slot" in problem
        assert pipeline.rows() == [(1,)]


def test_a_move_to_cdc_repeats_nothing_that_reloads_had_stored(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, v text); CREATE TABLE u(id int PRIMARY KEY);
                   INSERT INTO t VALUES (1, 'a'); CREATE PUBLICATION dba FOR TABLE t, u""")
    pipeline.configure(publication="dba", datasets={"public.t": {"update_method": "reload_and_compare"}})
    pipeline.sync()
    for value in "bc":
        pipeline.db("UPDATE t SET v = %s", [value])
        pipeline.sync("shop_reload_landing", "shop_reload_storage")
    pipeline.configure(datasets=None)
    pipeline.sync()
    assert pipeline.changes("t", "v") == [("L", "a"), ("u", "b"), ("u", "c")]


def test_a_table_that_loses_its_key_after_prepare_leaves_no_slot(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.cli("prepare")
    pipeline.db("ALTER TABLE t DROP CONSTRAINT t_pkey")
    pipeline.sync()
    assert (pipeline.db.published(), pipeline.db.slots()) == ([], [])


def test_letting_go_of_the_slot_is_tried_again(t, monkeypatch):
    release, faults = PostgresLog.release, [TransientError("cut off")]

    def failing_once(log):
        if faults:
            raise faults.pop()
        return release(log)

    monkeypatch.setattr(PostgresLog, "release", failing_once)
    t.db("ALTER TABLE t DROP CONSTRAINT t_pkey")
    t.sync()
    assert (faults, t.db.published(), t.db.slots()) == ([], [], [])


def test_naming_a_dbas_publication_removes_our_own(t):
    t.db("CREATE PUBLICATION dba FOR TABLE t; INSERT INTO t VALUES (1, 'a')")
    t.configure(publication="dba")
    t.sync()
    assert (t.db("SELECT pubname FROM pg_publication"), t.rows()) == ([("dba",)], [(1, "a")])


def test_a_replacement_on_the_same_server_gets_a_slot_of_its_own_and_the_old_one_is_named(t, postgres):
    [old] = t.db.slots()
    with Database(postgres) as other:
        other("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (5, 'x')")
        t.url = other.url
        t.configure()
        assert f"lakehouse teardown {old}" in t.cli("prepare", "--replace-source").stderr
        t.sync()
        assert t.rows() == [(5, "x")]


def test_a_restored_dump_matches_columns_by_name_even_with_the_same_oid(own_postgres, tmp_path):
    with (
        Database(own_postgres) as db,
        Pipeline(db, tmp_path) as pipeline,
        ThrowawayPostgres(postgres_binaries(), QUICK) as server,
        Database(server) as restored,
    ):
        for each, columns in ((db, "junk int, "), (restored, "")):
            each(
                f"CREATE TABLE t(id int PRIMARY KEY, {columns}name text, city text); ALTER TABLE t DROP IF EXISTS junk"
            )
            each("INSERT INTO t VALUES (1, 'Ann', 'Oslo')")
        assert db("SELECT 't'::regclass::oid") == restored("SELECT 't'::regclass::oid")
        pipeline.sync()
        pipeline.url = restored.url
        pipeline.configure()
        pipeline.cli("prepare", "--replace-source")
        pipeline.sync()
        assert pipeline.changes() == [("L", 1, "Ann", "Oslo")]


def test_starting_afresh_names_the_slot_that_the_deleted_lake_left(t):
    [old] = t.db.slots()
    shutil.rmtree(t.folder / "lake")
    assert f"pg_drop_replication_slot('{old}')" in t.cli("run", "--once").stderr


def test_a_copied_lake_is_refused_and_a_moved_one_works_through_a_link(db, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Pipeline(db, tmp_path / "a") as original:
        original.sync()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with Pipeline(db, tmp_path / "b") as copy:
        for attempt in (copy.sync, copy.upkeep):
            with pytest.raises(FatalError, match="was made at"):
                attempt()
        copy.cli("teardown", "--yes", status=1)
        shutil.rmtree(tmp_path / "a")
        (tmp_path / "a").symlink_to(tmp_path / "b")
        db("INSERT INTO t VALUES (1)")
        copy.sync()
        assert copy.changes() == [("I", 1)]


def test_we_never_become_the_synchronous_standby(own_postgres, tmp_path):
    with Database(own_postgres) as db, Pipeline(db, tmp_path) as pipeline:
        db(f"ALTER DATABASE {db.name} SET synchronous_commit = local; CREATE TABLE t(id int PRIMARY KEY)")
        db("SET synchronous_commit = local")
        with pipeline.daemon_in_a_thread():
            wait_until(lambda: pipeline.status().datasets and pipeline.dataset().state == "current")
            db("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (a, *)'")
            db("SELECT pg_reload_conf()")
            assert "synchronous_standby_names" in wait_until(lambda: pipeline.status().tasks[0].error).cause
            wait_until(lambda: not db("SELECT 1 FROM pg_stat_replication"))
        pipeline.configure(history=False)
        with pytest.raises(LakehouseError, match="List the standbys by name"):
            pipeline.sync()
        db("ALTER SYSTEM RESET synchronous_standby_names")
        db("SELECT pg_reload_conf()")


def test_once_is_one_reload_however_short_the_schedule(pipeline):
    pipeline.db("CREATE VIEW quick AS SELECT clock_timestamp(); CREATE VIEW slow AS SELECT 1 FROM pg_sleep(1)")
    pipeline.configure(reload_schedule="100ms")
    pipeline.sync()
    assert len(pipeline.changes("quick")) == 1


def test_sigterm_ends_a_wait_for_an_open_transaction(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    with pipeline.db.connect(autocommit=False) as holder:
        holder.execute("INSERT INTO t VALUES (1)")
        daemon = pipeline.start("run")
        wait_until(lambda: "Waiting for" in pipeline.log)
        daemon.terminate()
        assert daemon.wait(60) == 0
    assert pipeline.db.slots() == []


def test_storage_alone_never_prepares_its_own_project_file(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync("shop_landing")
    t.configure(exclude=["public.t"])
    t.sync("shop_storage")
    assert t.rows() == [(1, "a")]


def test_reloading_a_dropped_dataset_says_so(t):
    t.db("DROP TABLE t")
    assert "no longer has it" in t.cli("reload", "public.t", status=1).stderr


def test_one_attempt_names_every_missing_privilege(db, tmp_path):
    _, url = db.role()
    db("CREATE TABLE t(id int PRIMARY KEY)")
    with Pipeline(db, tmp_path, url=url) as pipeline:
        said = pipeline.cli("prepare", status=1).stderr
    assert [words in said for words in ("GRANT SELECT", "REPLICATION;", "CREATE PUBLICATION")] == [True] * 3
