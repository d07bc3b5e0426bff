"""Storing only what differs between full reads."""

import threading

import pytest

from connectors.sources.postgres.snapshot import PostgresSnapshot
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres


@pytest.fixture
def reloaded(pipeline):
    pipeline.configure(update_method="reload_and_compare")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    pipeline.sync()
    return pipeline


def test_only_the_differences_are_stored(reloaded):
    reloaded.db("UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, '')")
    reloaded.sync()
    reloaded.sync()
    assert reloaded.rows() == [(1, None), (3, "c"), (4, "")]
    assert sorted(reloaded.changes()[3:]) == [("d", 2, None), ("i", 4, ""), ("u", 1, None)]


def test_it_needs_only_select_and_creates_nothing_at_the_source(db, tmp_path):
    role, url = db.role()
    db(f"CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1); GRANT SELECT ON t TO {role}")
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.configure(update_method="reload_and_compare")
        pipeline.sync()
        assert pipeline.rows() == [(1,)]
        pipeline.cli("verify")
    assert (db.slots(), db("SELECT * FROM pg_publication")) == ([], [])


def test_a_partitioned_table_is_read_through_its_parent_when_only_that_is_granted(db, tmp_path):
    role, url = db.role()
    db("CREATE TABLE t(id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT")
    db("INSERT INTO t VALUES (1)")
    db(f"GRANT SELECT ON t TO {role}")
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.sync()
        assert pipeline.rows() == [(1,)]


def test_a_row_that_returns_gets_a_new_version(reloaded):
    for statement in ("DELETE FROM t", "INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'b'", "UPDATE t SET v = 'a'"):
        reloaded.db(statement)
        reloaded.sync()
    history = reloaded.query(
        "SELECT v, hdr__is_current, hdr__deleted FROM shop_public.t__history WHERE id = 1 ORDER BY hdr__change_seq"
    )
    assert [tuple(row.values()) for row in history] == [
        ("a", False, True),
        ("a", False, False),
        ("b", False, False),
        ("a", True, False),
    ]


def test_keyless_rows_are_compared_with_their_duplicate_counts(pipeline):
    pipeline.db(
        "CREATE TABLE n(x int, y text); INSERT INTO n VALUES (5), (5), (5), (NULL); INSERT INTO n VALUES (NULL, '')"
    )
    pipeline.sync()
    pipeline.db("DELETE FROM n WHERE ctid = (SELECT ctid FROM n WHERE x = 5 LIMIT 1)")
    pipeline.sync()
    assert pipeline.rows("n") == [(None, None), (None, ""), (5, None), (5, None)]
    assert pipeline.changes("n")[5:] == [("d", 5, None)]


def test_tables_that_cdc_cannot_serve_are_never_published_and_still_follow(pipeline):
    pipeline.db("""
        CREATE TABLE t(id int PRIMARY KEY);
        CREATE TABLE keyless(x int); INSERT INTO keyless VALUES (1);
        CREATE TABLE deferred(id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO deferred VALUES (1, 'a'), (2, 'b');
        CREATE TABLE derived(id int PRIMARY KEY, a int, b int GENERATED ALWAYS AS (a * 3) STORED);
        INSERT INTO derived(id, a) VALUES (1, 2);
        CREATE UNLOGGED TABLE unlogged(id int PRIMARY KEY); INSERT INTO unlogged VALUES (1);
        CREATE TABLE faceless(id int PRIMARY KEY); ALTER TABLE faceless REPLICA IDENTITY NOTHING;
        INSERT INTO faceless VALUES (1);
        CREATE VIEW seen AS SELECT x FROM keyless; CREATE MATERIALIZED VIEW kept AS SELECT x FROM keyless""")
    pipeline.sync()
    assert pipeline.db.published() == ["derived", "t"]
    pipeline.db("""UPDATE keyless SET x = 2; UPDATE deferred SET id = 3 - id; UPDATE derived SET a = 5;
        UPDATE unlogged SET id = 2; UPDATE faceless SET id = 2; REFRESH MATERIALIZED VIEW kept""")
    pipeline.sync()
    pipeline.assert_equal()
    assert (pipeline.rows("deferred"), pipeline.rows("derived")) == ([(1, "b"), (2, "a")], [(1, 5, 15)])
    assert {each.name: each.reason for each in pipeline.status().datasets if each.method != "cdc"} == {
        "public.keyless": "it has no primary key, and its replica identity is not FULL",
        "public.deferred": "it has a deferrable primary key",
        "public.unlogged": "it is unlogged",
        "public.faceless": "it has no replica identity",
        "public.seen": "a view has no change log",
        "public.kept": "a materialized view has no change log",
    }


@pytest.mark.parametrize(("row", "fault"), [("(1, 'again')", "is not unique"), ("(NULL, 'x')", "is NULL")])
def test_a_named_key_that_proves_wrong_leaves_the_table_as_it_was(pipeline, row, fault):
    pipeline.db("CREATE TABLE t(id int, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.configure(datasets={"public.t": {"key": ["id"]}})
    pipeline.sync()
    pipeline.db(f"DELETE FROM t WHERE id = 2; INSERT INTO t VALUES {row}")
    assert fault in pipeline.try_sync()["public.t"]
    assert (pipeline.dataset().state, pipeline.rows()) == ("error", [(1, "a"), (2, "b")])
    pipeline.db("DELETE FROM t WHERE v <> 'a'; UPDATE t SET v = 'A'")
    pipeline.sync()
    assert pipeline.changes()[2:] == [("d", 2, None), ("u", 1, "A")]


def test_missing_rows_keep_keeps_what_the_source_purges(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.configure(datasets={"public.t": {"missing_rows": "keep"}})
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'B'")
    pipeline.sync()
    assert pipeline.rows() == [(1, "a"), (2, "B")]
    pipeline.cli("verify")
    pipeline.db("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)")
    assert "lakehouse resume" in pipeline.try_sync()["public.t"]
    assert pipeline.rows() == [(1, "a"), (2, "B")]


@pytest.mark.parametrize("write_mode", ["merge_on_read", "copy_on_write"])
def test_kept_rows_keep_their_values_when_a_column_changes_type(pipeline, write_mode):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amount numeric(10,2), code text)")
    pipeline.db("INSERT INTO t VALUES (1, 10.25, '7'), (2, 20, 'x'), (3, 30, '9')")
    pipeline.configure(datasets={"public.t": {"missing_rows": "keep", "write_mode": write_mode}})
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE id < 3; ALTER TABLE t RENAME amount TO price")
    pipeline.db("ALTER TABLE t ALTER price TYPE numeric(14,4), ALTER code TYPE int USING code::int, ADD note text")
    pipeline.sync()
    rows = [(1, 10.25, 7, None), (2, 20, None, '{"code":"x"}'), (3, 30, 9, None)]
    columns = "id", "price", "code", "hdr__originals"
    assert (pipeline.rows("t", *columns), pipeline.dataset().rows) == (rows, 3)
    assert sorted(pipeline.changes("t", *columns)[3:]) == [("u", *row) for row in rows]


def test_a_read_that_is_cut_off_deletes_nothing(pipeline):
    pipeline.db("""CREATE TABLE base AS SELECT g AS id FROM generate_series(1, 100) g; CREATE TABLE cut(at int);
        CREATE VIEW t AS SELECT id, CASE WHEN id IN (SELECT at FROM cut) THEN pg_terminate_backend(pg_backend_pid()) END
        FROM base""")
    pipeline.sync()
    pipeline.db("INSERT INTO cut VALUES (50)")
    assert "could not read public.t" in pipeline.try_sync()["public.t"]
    assert len(pipeline.rows()) == 100
    pipeline.db("DELETE FROM base")
    pipeline.sync()
    assert pipeline.rows() == []


def test_rows_hidden_by_row_level_security_are_an_error(db, tmp_path):
    role, url = db.role()
    db(f"CREATE TABLE t(id int); INSERT INTO t VALUES (1); CREATE VIEW w AS TABLE t; GRANT SELECT ON t, w TO {role}")
    db(f"ALTER VIEW w OWNER TO {role}")
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.sync()
        db("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
        problems = pipeline.try_sync()
        assert "BYPASSRLS" in problems["public.t"]
        assert "BYPASSRLS" in problems["public.w"]
        assert (pipeline.rows("t"), pipeline.rows("w")) == ([(1,)], [(1,)])


@pytest.mark.parametrize("dataset", ["t", "w"])
def test_a_rewrite_after_the_snapshot_is_not_taken_for_an_empty_table(pipeline, monkeypatch, dataset):
    pipeline.db("CREATE TABLE t(id int); INSERT INTO t VALUES (1), (2); CREATE VIEW w AS TABLE t")
    pipeline.configure(include=[f"public.{dataset}"])
    pipeline.sync()
    read, once = PostgresSnapshot.read, threading.Lock()

    def rewriting(*arguments):
        planned = read(*arguments)
        if once.acquire(blocking=False):
            pipeline.db("TRUNCATE t; INSERT INTO t VALUES (1), (2)")
        return planned

    monkeypatch.setattr(PostgresSnapshot, "read", rewriting)
    pipeline.sync()
    assert once.locked()
    assert sorted(pipeline.changes(dataset)) == [("L", 1), ("L", 2)]


@pytest.mark.parametrize(("seconds", "snapshots"), [(30, 1), (0, 3)])
def test_many_tables_share_a_snapshot_only_while_it_is_young(pipeline, monkeypatch, seconds, snapshots):
    monkeypatch.setattr("tasks.landing.loads.SNAPSHOT_SECONDS", seconds)
    pipeline.configure(update_method="reload_and_compare")
    pipeline.db(";".join(f"CREATE TABLE {name} AS SELECT 1 AS id" for name in "abc"))
    pipeline.sync()
    assert len({pipeline.dataset(f"public.{name}").updated_to for name in "abc"}) == snapshots
    assert [pipeline.rows(name) for name in "abc"] == [[(1,)]] * 3


def test_an_error_about_data_does_not_quote_it(pipeline):
    pipeline.db("CREATE TABLE base AS SELECT 'private' AS v; CREATE VIEW t AS SELECT v::int FROM base")
    done = pipeline.cli("run", "--once", status=1)
    assert "InvalidTextRepresentation" in done.stderr
    assert "private" not in done.stderr


def test_comparing_spills_to_many_runs_and_reads_in_many_chunks(pipeline, monkeypatch):
    monkeypatch.setattr("connectors.iceberg.sorted_runs.ENTRIES_AT_ONCE", 700)
    monkeypatch.setattr("connectors.sources.postgres.snapshot.CHUNK_BYTES", 32_768)
    monkeypatch.setattr("connectors.sources.postgres.chunks.BLOCK_BYTES", 3000)
    pipeline.db("CREATE TABLE t AS SELECT g AS id, 0 AS v FROM generate_series(1, 5000) g")
    pipeline.db("CREATE TABLE n AS SELECT g % 700 AS x FROM generate_series(1, 5000) g")
    pipeline.configure(datasets={"public.t": {"key": "id"}})
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 1 WHERE id % 100 = 0; DELETE FROM t WHERE id % 100 = 1; INSERT INTO n VALUES (3)")
    pipeline.sync()
    pipeline.assert_equal()
    counts = [(each.inserts, each.updates, each.deletes) for each in pipeline.status().datasets]
    assert counts == [(1, 0, 0), (0, 50, 50)]


def test_the_daemon_reloads_on_the_schedule(reloaded):
    reloaded.configure(reload_schedule="1s")
    with reloaded.daemon():
        for value in "xy":
            reloaded.db("UPDATE t SET v = %s", [value])
            wait_until(reloaded.is_equal)


def test_reload_works_with_the_daemon_down_or_up_and_touches_only_its_dataset(reloaded):
    reloaded.db("CREATE TABLE u(id int)")
    reloaded.cli("prepare")
    reloaded.sync()
    reloaded.db("DELETE FROM t WHERE id = 1; INSERT INTO u VALUES (1)")
    reloaded.cli("reload", "public.t")
    assert (reloaded.rows("t", "id"), reloaded.rows("u")) == ([(2,), (3,)], [])
    with reloaded.daemon():
        reloaded.cli("reload", "shop_public.u")
        assert reloaded.rows("u") == [(1,)]
    assert "Did you mean public.t?" in reloaded.cli("reload", "public.tt", status=1).stderr


def test_reloading_a_cdc_dataset_costs_no_history(t):
    t.db("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'")
    t.cli("reload", "public.t")
    assert t.changes() == [("I", 1, "a"), ("U", 1, "b")]
    assert "Read 1 rows: lakehouse reload." in t.events()
