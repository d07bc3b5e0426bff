"""Whatever is done to a table, the lake ends equal to it and keeps its history."""

import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres

PARTITIONED = """
    CREATE TABLE t(id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c')"""


@pytest.fixture
def one_row(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    return t


@pytest.fixture
def partitioned(pipeline):
    pipeline.db(PARTITIONED)
    pipeline.sync()
    return pipeline


def field_id(pipeline, column, table="t"):
    return pipeline.table(table).schema().find_field(column).field_id


def reads(pipeline):
    return [event for event in pipeline.events() if event.startswith("Read")]


def test_a_new_column_with_no_default_needs_no_reload(one_row):
    one_row.db("UPDATE t SET v = 'b'; ALTER TABLE t ADD c int; INSERT INTO t VALUES (2, 'x', 5)")
    one_row.sync()
    assert one_row.changes() == [("I", 1, "a", None), ("U", 1, "b", None), ("I", 2, "x", 5)]
    assert len(reads(one_row)) == 1


def test_columns_added_one_after_another_lose_no_version(one_row):
    one_row.db("ALTER TABLE t ADD c int; UPDATE t SET c = 1; ALTER TABLE t ADD d int; UPDATE t SET d = 2")
    one_row.sync()
    assert one_row.changes()[1:] == [("U", 1, "a", 1, None), ("U", 1, "a", 1, 2)]


@pytest.mark.parametrize("default", ["9", "(random() * 0 + 9)"])
def test_a_new_columns_default_reaches_the_old_rows_of_an_idle_table(one_row, default):
    one_row.db(f"ALTER TABLE t ADD c int DEFAULT {default}")
    one_row.sync()
    assert one_row.rows() == [(1, "a", 9)]
    assert one_row.changes() == [("I", 1, "a", None), ("u", 1, "a", 9)]


def test_a_default_reaches_the_old_rows_of_partitions(partitioned):
    partitioned.db("ALTER TABLE t ADD c int DEFAULT 9")
    partitioned.sync()
    assert partitioned.rows("t", "c") == [(9,)] * 3


def test_a_renamed_column_keeps_its_field_and_its_values(one_row):
    before = field_id(one_row, "v")
    one_row.db("INSERT INTO t VALUES (2, 'b'); ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (3, 'c')")
    one_row.sync()
    assert one_row.changes("t", "w") == [("I", "a"), ("I", "b"), ("I", "c")]
    assert field_id(one_row, "w") == before
    assert len(reads(one_row)) == 1


def test_two_columns_can_swap_names(one_row):
    one_row.db("ALTER TABLE t ADD w text; UPDATE t SET w = 'W'")
    one_row.sync()
    one_row.db("ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w")
    one_row.sync()
    assert one_row.rows("t", "v", "w") == [("W", "a")]


def test_a_rename_is_followed_in_the_originals(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, d date); INSERT INTO t VALUES (1, 'infinity')")
    pipeline.sync()
    pipeline.db("ALTER TABLE t RENAME d TO e")
    pipeline.sync()
    assert pipeline.rows("t", "hdr__originals") == [('{"e":"infinity"}',)]


def test_a_dropped_column_stays_in_the_history_only(one_row):
    one_row.db("UPDATE t SET v = 'b'; ALTER TABLE t DROP v; INSERT INTO t VALUES (2)")
    one_row.sync()
    assert one_row.rows() == [(1,), (2,)]
    assert one_row.changes("t", "id", "v__v1") == [("I", 1, "a"), ("U", 1, "b"), ("I", 2, None)]


def test_a_column_that_is_dropped_and_added_again_is_a_new_field(one_row):
    before = field_id(one_row, "v")
    for _ in range(2):
        one_row.db("ALTER TABLE t DROP v; ALTER TABLE t ADD v text")
        one_row.sync()
    assert one_row.rows() == [(1, None)]
    assert field_id(one_row, "v") != before
    assert one_row.changes("t", "v", "v__v1", "v__v2") == [("I", None, "a", None)]


def test_widening_keeps_the_field_and_makes_no_versions(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, n numeric(6,2), f real, s varchar(5))")
    pipeline.db("INSERT INTO t VALUES (1, 1.5, 0.1, 'a')")
    pipeline.sync()
    before = [field.field_id for field in pipeline.table().schema().fields]
    pipeline.db(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE numeric(30,2), ALTER f TYPE float8, ALTER s TYPE text"
    )
    pipeline.db("INSERT INTO t VALUES (9000000000, 1e20, 0.1, 'longer than five')")
    pipeline.sync()
    pipeline.assert_equal()
    assert [field.field_id for field in pipeline.table().schema().fields] == before
    assert pipeline.changes("t", "id") == [("L", 1), ("I", 9_000_000_000)]


@pytest.mark.parametrize(("type_", "expected"), [("bigint", 400), ("int", 400), ("text", "400")])
def test_a_rewrite_brings_the_new_values(pipeline, type_, expected):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amt int); INSERT INTO t VALUES (1, 4)")
    pipeline.sync()
    pipeline.db(f"ALTER TABLE t ALTER amt TYPE {type_} USING amt * 100")
    pipeline.sync()
    assert pipeline.rows() == [(1, expected)]
    assert pipeline.changes("t", "amt__v1" if type_ == "text" else "amt")[0] == ("L", 4)


def test_a_new_key_closes_and_reopens_every_row(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, code int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 5)")
    pipeline.sync()
    pipeline.db("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code); UPDATE t SET id = 3 WHERE id = 2")
    pipeline.sync()
    pipeline.db("DELETE FROM t WHERE code = 1")
    pipeline.sync()
    assert pipeline.rows() == [(3, 5)]
    assert pipeline.changes("t", "hdr__key")[2:] == [("d", "1"), ("d", "2"), ("i", "1"), ("i", "5"), ("D", "1")]


def test_a_renamed_enum_label_reaches_rows_that_hold_it(pipeline):
    pipeline.db(
        "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t(id int PRIMARY KEY, es e[]); INSERT INTO t VALUES (1, '{a}')"
    )
    pipeline.sync()
    pipeline.db("ALTER TYPE e ADD VALUE 'b'")
    pipeline.sync()
    assert len(reads(pipeline)) == 1
    pipeline.db("ALTER TYPE e RENAME VALUE 'a' TO 'z'")
    pipeline.sync()
    assert pipeline.rows() == [(1, ["z"])]


def test_a_changed_composite_type_reaches_rows_that_hold_it(pipeline):
    pipeline.db("CREATE TYPE c AS (a int); CREATE TABLE t(id int PRIMARY KEY, v c); INSERT INTO t VALUES (1, '(5)')")
    pipeline.sync()
    pipeline.db("ALTER TYPE c ADD ATTRIBUTE b int")
    pipeline.sync()
    assert pipeline.rows() == [(1, "(5,)")]


def test_a_new_partition_costs_a_read_of_that_partition_alone(partitioned):
    partitioned.db("CREATE TABLE t3(id int PRIMARY KEY, v text); INSERT INTO t3 VALUES (21, 'd')")
    partitioned.db("ALTER TABLE t ATTACH PARTITION t3 FOR VALUES FROM (20) TO (30)")
    partitioned.db("CREATE TABLE t4 PARTITION OF t FOR VALUES FROM (30) TO (40); INSERT INTO t VALUES (31, 'e')")
    partitioned.sync()
    partitioned.assert_equal()
    assert partitioned.changes()[3:] == [("I", 31, "e"), ("i", 21, "d")]
    assert reads(partitioned)[1:] == ["Read 2 rows: a partition was added."]


@pytest.mark.parametrize("statement", ["ALTER TABLE t DETACH PARTITION t1", "TRUNCATE t1", "DROP TABLE t1"])
def test_a_partition_that_goes_takes_its_rows(partitioned, statement):
    partitioned.db(statement)
    partitioned.sync()
    assert partitioned.rows() == [(11, "c")]
    assert partitioned.changes("t", "id")[3:] == [("d", 1), ("d", 2)]


def test_a_partition_that_was_changed_while_detached_is_read_again(partitioned):
    partitioned.db("ALTER TABLE t DETACH PARTITION t1; DELETE FROM t1 WHERE id = 1")
    partitioned.db("ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (0) TO (10)")
    partitioned.sync()
    assert partitioned.rows() == [(2, "b"), (11, "c")]


def test_a_partition_that_came_and_went_unseen_leaves_no_rows(partitioned):
    partitioned.db("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'x')")
    partitioned.db("DROP TABLE t3")
    partitioned.sync()
    partitioned.assert_equal()


def test_a_dropped_table_stays_in_the_lake_with_its_last_changes(one_row):
    one_row.db("UPDATE t SET v = 'last'")
    one_row.db("DROP TABLE t")
    one_row.sync()
    assert one_row.rows() == [(1, "last")]
    assert one_row.dataset().state == "dropped"
    assert "dropped" in one_row.cli("verify", status=1).stdout


@pytest.mark.parametrize("noticed_between", [False, True])
def test_a_table_that_is_created_again_continues_its_history(one_row, noticed_between):
    one_row.db("INSERT INTO t VALUES (2, 'b'); DROP TABLE t")
    if noticed_between:
        one_row.sync()
    one_row.db("CREATE TABLE t(v text, id int PRIMARY KEY, c int); INSERT INTO t VALUES ('a', 1), ('n', 3)")
    one_row.sync()
    one_row.db("UPDATE t SET c = 7 WHERE id = 3")
    one_row.sync()
    one_row.assert_equal()
    assert one_row.changes("t", "id") == [("I", 1), ("I", 2), ("d", 2), ("i", 3), ("U", 3)]


def test_a_renamed_table_is_followed_under_its_new_name_with_its_settings(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 's')")
    pipeline.configure(include=None, tables=["public.t"], datasets={"public.t": {"exclude_columns": ["secret"]}})
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (2, 's'); ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3, 's')")
    pipeline.sync()
    pipeline.cli("prepare")
    pipeline.db("INSERT INTO u VALUES (4, 's')")
    pipeline.sync()
    assert pipeline.rows("u") == [(1,), (2,), (3,), (4,)]
    assert pipeline.changes("u") == [("L", 1), ("I", 2), ("I", 3), ("I", 4)]
    assert {each.name: each.state for each in pipeline.status().datasets} == {"public.u": "current"}


def test_a_table_that_is_swapped_in_by_renames_takes_over(one_row):
    one_row.db("CREATE TABLE fresh(id int PRIMARY KEY, v text, c int); INSERT INTO fresh VALUES (1, 'a', 3)")
    one_row.db("ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t; INSERT INTO old VALUES (9, 'no')")
    one_row.sync()
    assert one_row.changes() == [("I", 1, "a", None), ("u", 1, "a", 3)]
    assert one_row.db.published() == ["t"]


def test_changes_in_a_shape_that_was_never_seen_are_found_by_a_reload(one_row):
    one_row.db("""ALTER TABLE t ALTER v SET NOT NULL; CREATE UNIQUE INDEX by_v ON t(v);
        ALTER TABLE t REPLICA IDENTITY USING INDEX by_v; UPDATE t SET v = 'b';
        ALTER TABLE t REPLICA IDENTITY DEFAULT""")
    one_row.sync()
    assert one_row.changes() == [("I", 1, "a"), ("u", 1, "b")]


def test_a_table_that_loses_its_key_is_unpublished_and_then_reloaded(one_row):
    one_row.db("UPDATE t SET v = 'b'")
    one_row.sync("shop_landing")
    one_row.db("ALTER TABLE t DROP CONSTRAINT t_pkey")
    one_row.sync()
    one_row.db("UPDATE t SET v = 'c'")
    one_row.sync()
    assert (one_row.dataset().method, one_row.rows(), one_row.db.slots()) == ("reload_and_compare", [(1, "c")], [])
    one_row.db("ALTER TABLE t ADD PRIMARY KEY (id)")
    one_row.sync()
    one_row.db("UPDATE t SET v = 'd'")
    one_row.sync()
    assert (one_row.dataset().method, one_row.rows()) == ("cdc", [(1, "d")])
    versions = [(operation, v) for operation, v in one_row.changes("t", "v") if operation != "d"]
    assert versions == [("I", "a"), ("U", "b"), ("i", "b"), ("i", "c"), ("i", "c"), ("U", "d")]


def test_a_running_daemon_notices_changes_to_an_idle_table(one_row):
    statements = ["ADD c int DEFAULT 9", "RENAME v TO w", "ADD d int", "ALTER c TYPE text USING c * 2", "DROP w"]
    with one_row.daemon():
        for statement in statements:
            one_row.db(f"ALTER TABLE t {statement}")
            wait_until(one_row.is_equal)
    assert one_row.rows() == [(1, "18", None)]


def test_suspend_holds_one_dataset_until_it_is_resumed(pipeline):
    pipeline.configure(on_schema_change="suspend")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); CREATE TABLE u(id int PRIMARY KEY)")
    pipeline.sync()
    pipeline.db("ALTER TABLE t ADD c int; INSERT INTO t VALUES (1, 'a', 1); INSERT INTO u VALUES (1)")
    assert "c was added" in pipeline.try_sync()["public.t"]
    pipeline.db("UPDATE t SET c = 2")
    assert "lakehouse resume" in pipeline.try_sync()["public.t"]
    assert (pipeline.dataset().state, pipeline.rows("t"), pipeline.rows("u")) == ("suspended", [], [(1,)])
    with pipeline.daemon():
        wait_until(lambda: "on_schema_change" in pipeline.log)
        pipeline.cli("resume", "public.t")
        wait_until(pipeline.is_equal)
    assert pipeline.changes() == [("I", 1, "a", 1), ("U", 1, "a", 2)]
    pipeline.db("ALTER TABLE t DROP c")
    assert "c was dropped" in pipeline.try_sync()["public.t"]
