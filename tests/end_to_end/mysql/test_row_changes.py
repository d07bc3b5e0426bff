"""Whatever form the binlog gives a change, the lake ends equal to the source."""

import pytest

from tests.support.mysql import only_mariadb, only_mysql


def reloads(pipeline):
    return [text for text in pipeline.events() if text.startswith("Read") and "first load" not in text]


def test_truncate_closes_every_row_without_a_reload(t):
    t.db("INSERT INTO t VALUES (1,'a'),(2,'b'); TRUNCATE t; INSERT INTO t VALUES (2,'c')")
    t.sync()
    assert t.changes() == [("I", 1, "a"), ("I", 2, "b"), ("D", 1, None), ("D", 2, None), ("I", 2, "c")]
    assert (t.rows(), reloads(t)) == ([(2, "c")], [])


def test_partition_ddl_reloads_the_tables_that_it_touched(pipeline):
    db = pipeline.db
    parts = ", ".join(f"PARTITION p{n} VALUES LESS THAN ({n}0)" for n in (1, 2, 3))
    db(f"CREATE TABLE p(id int PRIMARY KEY) PARTITION BY RANGE(id) ({parts}); CREATE TABLE x(id int PRIMARY KEY)")
    db("INSERT INTO p VALUES (1),(2),(21); INSERT INTO x VALUES (25)")
    pipeline.sync()
    for statement, expected in [
        ("UPDATE p SET id = 11 WHERE id = 1", [2, 11, 21]),
        ("ALTER TABLE p DROP PARTITION p1", [11, 21]),
        ("ALTER TABLE p TRUNCATE PARTITION p2", [21]),
        ("ALTER TABLE p EXCHANGE PARTITION p3 WITH TABLE x", [25]),
    ]:
        db(statement)
        pipeline.sync()
        assert pipeline.rows("p") == [(id_,) for id_ in expected]
    assert pipeline.rows("x") == [(21,)]


def test_compressed_events_are_read(t):
    setting = "GLOBAL log_bin_compress" if t.db.server.is_mariadb else "SESSION binlog_transaction_compression"
    t.db(f"SET {setting} = ON")
    try:
        t.db("BEGIN; INSERT INTO t VALUES (1, REPEAT('z', 5000)); UPDATE t SET id = 2; COMMIT")
        t.db(f"DELETE FROM t; INSERT INTO t VALUES (3, ''); TRUNCATE t /* {'long ' * 100} */")
    finally:
        t.db(f"SET {setting} = OFF")
    kinds = {row[2] for row in t.db(f"SHOW BINLOG EVENTS IN '{t.db('SHOW BINARY LOGS')[-1][0]}'")}
    assert kinds & {"Update_rows_compressed_v1", "Transaction_payload"}
    t.sync()
    assert t.changes()[:3] == [("I", 1, "z" * 5000), ("D", 1, None), ("I", 2, "z" * 5000)]
    assert t.changes()[3:] == [("D", 2, None), ("I", 3, ""), ("D", 3, None)]


@only_mysql
def test_a_partial_json_update_keeps_the_rest_of_the_document(pipeline):
    pipeline.db("CREATE TABLE j(id int PRIMARY KEY, n int, d json)")
    pipeline.db("INSERT INTO j VALUES (1, 0, JSON_OBJECT('k', 1, 'pad', REPEAT('x', 500)))")
    pipeline.sync()
    pipeline.db("SET SESSION binlog_row_value_options = 'PARTIAL_JSON'; UPDATE j SET n = 1, d = JSON_SET(d, '$.k', 2)")
    pipeline.sync()
    assert pipeline.rows("j") == [(1, 1, f'{{"k": 2, "pad": "{"x" * 500}"}}')]


def test_a_logged_statement_reloads_only_what_it_can_have_changed(t):
    t.db("CREATE TABLE other(id int); CREATE TABLE fires(id int)")
    t.db("CREATE TRIGGER g AFTER INSERT ON fires FOR EACH ROW INSERT INTO t VALUES (NEW.id, 'trigger')")
    t.db("SET SESSION binlog_format = STATEMENT; INSERT INTO other SELECT id FROM t; UPDATE other SET id = 1 -- t")
    t.sync()
    assert reloads(t) == []
    t.db("INSERT INTO t VALUES (1, 's')")
    t.sync()
    t.db("INSERT INTO fires VALUES (2)")
    t.sync()
    assert t.changes() == [("i", 1, "s"), ("i", 2, "trigger")]


def test_a_logged_statement_reloads_its_schema_when_triggers_are_hidden_from_us(t):
    t.url = t.db.user(f"SELECT, LOCK TABLES ON {t.db.name}.*", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    t.configure()
    t.db("CREATE TABLE fires(id int)")
    t.db("CREATE TRIGGER g AFTER INSERT ON fires FOR EACH ROW INSERT INTO t VALUES (NEW.id, 'trigger')")
    t.db("SET SESSION binlog_format = STATEMENT; INSERT INTO fires VALUES (2)")
    t.sync()
    assert t.rows() == [(2, "trigger")]


@pytest.mark.parametrize("image", ["NOBLOB", "MINIMAL"])
def test_a_reduced_row_image_keeps_what_it_left_out(t, image):
    t.db("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'keep', 0), (2, 'gone', 0)")
    t.db(f"SET SESSION binlog_row_image = {image}; UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    t.db("UPDATE t SET id = 3")
    t.sync()
    assert t.changes()[2:] == [("U", 1, "keep", 1), ("D", 2, None, None), ("D", 1, None, None), ("I", 3, "keep", 1)]


def test_an_insert_that_leaves_out_a_default_is_reloaded(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, n int DEFAULT 8)")
    pipeline.sync()
    pipeline.db("SET SESSION binlog_row_image = MINIMAL; INSERT INTO t(id) VALUES (1)")
    pipeline.sync()
    assert pipeline.rows() == [(1, 8)]


@pytest.mark.parametrize(("ending", "expected"), [("ROLLBACK", []), ("COMMIT", [(1, "xa")])])
def test_a_prepared_transaction_counts_only_if_it_commits_despite_a_restart(t, ending, expected):
    t.db("XA START 'q'; INSERT INTO t VALUES (1, 'xa'); XA END 'q'; XA PREPARE 'q'")
    t.sync()
    assert t.changes() == []
    t.db(f"XA {ending} 'q'")
    t.sync()
    assert t.rows() == [row[1:] for row in t.changes()] == expected


def test_xa_transactions_that_are_decided_at_once_need_no_reload(t):
    for id_, ending in enumerate(
        ["PREPARE 'q'; XA COMMIT 'q'", "PREPARE 'q'; XA ROLLBACK 'q'", "COMMIT 'q' ONE PHASE"]
    ):
        t.db(f"XA START 'q'; INSERT INTO t VALUES ({id_}, 'xa'); XA END 'q'; XA {ending}")
    t.sync()
    assert (t.changes(), reloads(t)) == ([("I", 0, "xa"), ("I", 2, "xa")], [])


@only_mariadb
def test_rows_that_a_logged_rollback_undid_reach_no_table(t):
    t.db("CREATE TABLE plain(id int PRIMARY KEY) ENGINE = MyISAM")
    t.db("BEGIN; INSERT INTO t VALUES (1, 'kept'); SAVEPOINT s; INSERT INTO t VALUES (2, 'ghost')")
    t.db("INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT")
    t.sync()
    assert t.changes() == [("I", 1, "kept")]


def test_a_key_that_changes_only_in_case_is_another_key_and_chunks_miss_nothing(pipeline):
    pipeline.configure(chunk_size="4kB")
    pipeline.db("CREATE TABLE k(s varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY)")
    pipeline.db("INSERT INTO k VALUES ('a'),('B'),('c'),('D'); ANALYZE TABLE k")
    pipeline.sync()
    assert len(list((pipeline.folder / "lake/landing").rglob("*.parquet"))) == 4
    pipeline.db("UPDATE k SET s = 'A' WHERE s = 'a'")
    pipeline.sync()
    assert pipeline.rows("k") == [("A",), ("B",), ("D",), ("c",)]


def test_a_transaction_larger_than_a_piece_is_stored_whole_and_once(t, monkeypatch):
    monkeypatch.setattr("connectors.sources.mysql.transactions.HELD_BYTES", 20_000)
    monkeypatch.setattr("connectors.sources.mysql.stream.BATCH_BYTES", 40_000)
    t.db("INSERT INTO t VALUES " + ", ".join(f"({n}, '')" for n in range(5000)))
    t.db("UPDATE t SET v = REPEAT('n', 200)")
    died = t.cli("run", "--once", status=None, env={"LAKEHOUSE_FAILPOINT": "change_file_written"})
    assert died.returncode == -9
    t.sync()
    assert t.changes() == [(op, n, v) for op, v in (("I", ""), ("U", "n" * 200)) for n in range(5000)]


@only_mariadb
def test_tables_that_the_log_cannot_serve_are_reloaded_and_compared(pipeline):
    pipeline.db("""CREATE TABLE keyless(x int); CREATE TABLE versioned(id int PRIMARY KEY) WITH SYSTEM VERSIONING;
        CREATE TABLE by_unique(x int NOT NULL UNIQUE); CREATE TABLE isam(id int PRIMARY KEY) ENGINE = MyISAM;
        CREATE VIEW seen AS SELECT x, x / 3 AS third, CONCAT(x, 'é') AS s FROM keyless; CREATE SEQUENCE numbers""")
    for statement in ("INSERT INTO {} VALUES (1), (2)", "DELETE FROM {} LIMIT 1"):
        for name in ("keyless", "versioned", "by_unique", "isam"):
            pipeline.db(statement.format(name))
        pipeline.sync()
        pipeline.assert_equal()
    followed = {each.name.split(".")[1] for each in pipeline.status().datasets if each.method == "cdc"}
    assert (followed, len(pipeline.status().datasets)) == ({"keyless", "by_unique", "isam"}, 5)
