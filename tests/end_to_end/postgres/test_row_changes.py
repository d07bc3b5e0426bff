"""Each kind of change that the log carries, from the source to both tables."""

import pytest

pytestmark = pytest.mark.every_postgres

BIG = "q" * 20_000


def test_a_load_then_changes_give_current_rows_and_every_version(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.sync()
    pipeline.db("INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = 'B' WHERE id = 2; DELETE FROM t WHERE id = 1")
    pipeline.sync()
    assert pipeline.rows() == [(2, "B"), (3, "c")]
    assert pipeline.changes("t", "id", "v", "hdr__key", "hdr__change_seq") == [
        ("L", 1, "a", "1", 0),
        ("L", 2, "b", "2", 0),
        ("I", 3, "c", "3", 1),
        ("U", 2, "B", "2", 2),
        ("D", 1, None, "1", 3),
    ]
    status = pipeline.dataset()
    assert (status.state, status.rows, status.loaded, status.inserts, status.updates, status.deletes) == (
        ("current", 2, 2, 1, 1, 1)
    )


def test_a_version_starts_at_its_transactions_commit_time(t):
    [(before,)] = t.db("SELECT clock_timestamp()")
    t.db("INSERT INTO t VALUES (1, 'a'); SELECT pg_sleep(0.05); INSERT INTO t VALUES (2, 'b')")
    [(after,)] = t.db("SELECT clock_timestamp()")
    t.sync()
    [(_, first), (_, second)] = t.changes("t", "hdr__from_timestamp")
    assert before < first == second < after


@pytest.mark.parametrize("stored_first", [False, True])
def test_truncate_closes_every_live_row(t, stored_first):
    t.db("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'gone'); DELETE FROM t WHERE id = 3")
    if stored_first:
        t.sync()
    t.db("TRUNCATE t; INSERT INTO t VALUES (2, 'c')")
    t.sync()
    assert t.rows() == [(2, "c")]
    assert t.changes()[4:] == [("D", 1, None), ("D", 2, None), ("I", 2, "c")]


def test_one_truncate_of_several_tables_empties_each(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY REFERENCES t); INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1)")
    t.cli("prepare")
    t.sync()
    t.db("TRUNCATE t CASCADE")
    t.sync()
    assert (t.rows("t"), t.rows("u")) == ([], [])
    assert t.changes("u") == [("L", 1), ("D", 1)]


def test_the_last_change_in_a_batch_wins(t):
    t.db("INSERT INTO t VALUES (7, 'old'); DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (7, 'new')")
    t.db("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b' WHERE id = 1")
    t.sync()
    assert t.rows() == [(1, "b"), (7, "new")]
    assert t.changes() == [("I", 7, "old"), ("D", 7, None), ("I", 7, "new"), ("I", 1, "a"), ("U", 1, "b")]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_key_change_is_a_delete_and_an_insert(t, identity):
    t.db(f"ALTER TABLE t REPLICA IDENTITY {identity}")
    t.db("INSERT INTO t VALUES (1, 'a'); UPDATE t SET id = 2; INSERT INTO t VALUES (1, 'b')")
    t.db("UPDATE t SET v = 'c' WHERE id = 1")
    t.sync()
    assert t.rows() == [(1, "c"), (2, "a")]
    assert t.changes() == [("I", 1, "a"), ("D", 1, None), ("I", 2, "a"), ("I", 1, "b"), ("U", 1, "c")]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
@pytest.mark.parametrize("stored_first", [False, True])
def test_update_keeps_a_toasted_value_that_was_not_sent(pipeline, identity, stored_first):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, v text, n int); ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    db(f"ALTER TABLE t REPLICA IDENTITY {identity}")
    pipeline.sync()
    db("INSERT INTO t VALUES (1, %s, 0)", [BIG])
    if stored_first:
        pipeline.sync()
    db("UPDATE t SET n = 1; UPDATE t SET id = 2; UPDATE t SET n = 2")
    pipeline.sync()
    assert pipeline.rows() == [(2, BIG, 2)]
    db("UPDATE t SET v = NULL")
    pipeline.sync()
    assert pipeline.changes()[1:] == [
        ("U", 1, BIG, 1),
        ("D", 1, None, None),
        ("I", 2, BIG, 1),
        ("U", 2, BIG, 2),
        ("U", 2, None, 2),
    ]


def test_a_toasted_key_that_was_not_sent_still_finds_its_row(pipeline):
    pipeline.db("CREATE TABLE t(id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL")
    pipeline.db("INSERT INTO t VALUES (repeat('k', 2500), 0)")
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 1")
    pipeline.sync()
    assert pipeline.changes() == [("L", "k" * 2500, 0), ("U", "k" * 2500, 1)]
    pipeline.assert_equal()


def test_an_unsent_value_that_its_type_cannot_hold_keeps_its_text(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, grid int[], n int); ALTER TABLE t ALTER grid SET STORAGE EXTERNAL")
    pipeline.db("INSERT INTO t VALUES (1, array_fill(7, '{50,50}'), 0)")
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 1; UPDATE t SET n = 2")
    pipeline.sync()
    pipeline.assert_equal()
    assert pipeline.changes("t", "n") == [("L", 0), ("U", 1), ("U", 2)]


def test_an_unsent_value_with_no_earlier_version_is_found_by_a_reload(t):
    t.db("ALTER TABLE t ADD n int; ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    t.db("INSERT INTO t VALUES (1, %s, 0)", [BIG])
    t.sync()
    t.table().delete()
    t.db("UPDATE t SET n = 1")
    t.sync()
    assert t.rows() == [(1, BIG, 1)]
    assert t.changes() == [("I", 1, BIG, 0), ("i", 1, BIG, 1)]


def test_composite_keys_that_would_join_to_the_same_text_stay_apart(pipeline):
    pipeline.db("CREATE TABLE t(a text, b text, n int, PRIMARY KEY (b, a))")
    pairs = [("x|y", "z"), ("y", "z|x"), ("\\", "|"), ("|", "\\"), ("", "|"), ("|", ""), ("", "")]
    for pair in pairs:
        pipeline.db("INSERT INTO t VALUES (%s, %s, 0)", pair)
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 1; DELETE FROM t WHERE a = 'y'")
    pipeline.sync()
    assert pipeline.rows() == sorted((a, b, 1) for a, b in pairs if a != "y")
    assert ("z|x\\|y",) in pipeline.rows("t", "hdr__key")


def test_every_row_of_a_large_table_with_a_composite_key_can_change(pipeline):
    pipeline.db("CREATE TABLE t(a int, b int, v int, PRIMARY KEY (a, b))")
    pipeline.db("INSERT INTO t SELECT g, g, 0 FROM generate_series(1, 50000) g")
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 1")
    pipeline.sync()
    assert pipeline.rows("t", "v") == [(1,)] * 50_000


def test_the_key_follows_a_replica_identity_index(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, code text NOT NULL); CREATE UNIQUE INDEX by_code ON t(code)")
    pipeline.db("ALTER TABLE t REPLICA IDENTITY USING INDEX by_code; INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.sync()
    pipeline.db("UPDATE t SET id = 9 WHERE code = 'a'; DELETE FROM t WHERE code = 'b'")
    pipeline.sync()
    assert pipeline.rows("t", "id", "hdr__key") == [(9, "a")]
    assert pipeline.changes()[2:] == [("U", 9, "a"), ("D", None, "b")]


def test_a_partitioned_table_is_one_dataset_whatever_its_partitions_layout(pipeline):
    pipeline.db("""
        CREATE TABLE t(id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE t2(v text, gone int, id int PRIMARY KEY); ALTER TABLE t2 DROP gone;
        ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (12, 'c')""")
    pipeline.sync()
    pipeline.db("UPDATE t SET id = 11 WHERE id = 1; UPDATE t2 SET v = 'C' WHERE id = 12")
    pipeline.sync()
    assert [each.name for each in pipeline.status().datasets] == ["public.t"]
    assert pipeline.rows() == [(2, "b"), (11, "a"), (12, "C")]
    assert pipeline.changes()[3:] == [("D", 1, None), ("I", 11, "a"), ("U", 12, "C")]


def test_an_inheritance_parent_holds_only_its_own_rows(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE child() INHERITS (t)")
    pipeline.db("INSERT INTO t VALUES (1); INSERT INTO child VALUES (1), (2)")
    pipeline.sync()
    pipeline.db("UPDATE t SET id = id + 10")
    pipeline.sync()
    assert (pipeline.rows("t"), pipeline.rows("child")) == ([(11,)], [(11,), (12,)])


def test_rolled_back_work_never_arrives(t):
    t.db("BEGIN; INSERT INTO t VALUES (1, 'no'); ROLLBACK")
    t.db("BEGIN; INSERT INTO t VALUES (2, 'yes'); SAVEPOINT s; INSERT INTO t VALUES (3, 'no'); ROLLBACK TO s; COMMIT")
    t.sync()
    assert t.changes() == [("I", 2, "yes")]


def test_transactions_are_ordered_by_commit_across_a_restart(t):
    with t.db.connect(autocommit=False) as slow:
        slow.execute("INSERT INTO t VALUES (1, 'a')")
        t.db("INSERT INTO t VALUES (2, 'b')")
        t.sync()
    t.sync()
    assert t.changes() == [("I", 2, "b"), ("I", 1, "a")]


def test_a_transaction_larger_than_a_piece_is_one_record_and_one_commit(t, monkeypatch):
    monkeypatch.setattr("connectors.sources.postgres.stream.BATCH_BYTES", 20_000)
    snapshots = len(t.table().snapshots())
    t.db("INSERT INTO t SELECT g, repeat('x', 50) FROM generate_series(1, 2000) g; UPDATE t SET id = -id")
    t.sync()
    t.assert_equal()
    assert len(t.changes()) == 6000
    assert len(t.table().snapshots()) == snapshots + 1


def test_history_false_keeps_only_the_current_table(pipeline):
    pipeline.configure(history=False)
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 'A' WHERE id = 1; DELETE FROM t WHERE id = 2")
    pipeline.sync()
    assert pipeline.rows() == [(1, "A")]
    assert pipeline.catalog.list_tables("shop_public") == [("shop_public", "t")]


def test_history_that_is_turned_on_again_continues_from_the_current_rows(t):
    t.db("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    t.sync()
    t.configure(history=False)
    t.db("UPDATE t SET v = 'unseen' WHERE id = 1; UPDATE t SET v = 'A' WHERE id = 1; DELETE FROM t WHERE id = 2")
    t.sync()
    t.configure(history=True)
    t.db("UPDATE t SET v = 'C' WHERE id = 3")
    t.sync()
    assert t.changes("t", "hdr__key", "v")[3:] == [("U", "1", "A"), ("d", "2", None), ("U", "3", "C")]
    assert t.query("SELECT id, v FROM shop_public.t__history WHERE hdr__is_current ORDER BY id") == [
        {"id": 1, "v": "A"},
        {"id": 3, "v": "C"},
    ]


def test_an_idle_source_makes_no_commits(t):
    t.db("CREATE VIEW w AS SELECT 1 AS n")
    t.cli("prepare")
    t.sync()
    before = [t.table(name).metadata_location for name in ("t", "t__changes", "w", "w__changes")]
    t.sync()
    t.sync()
    assert [t.table(name).metadata_location for name in ("t", "t__changes", "w", "w__changes")] == before
