"""DDL that the lake repeats with no read, and the DDL beside it that still needs one. Each case has its own table."""

import pytest

from tests.support.chunks import BetweenChunks
from tests.support.traffic import metered

ROWS = 1000
ALTER = "ALTER TABLE {t}"
LAX = "SET sql_mode = ''; "
TOKYO = "SET time_zone = '+09:00'; "
KEPT = {
    "longer": ("varchar(9)", "'a '", "MODIFY v varchar(300)"),
    "to_text": ("varchar(9)", "'a'", "MODIFY v longtext"),
    "larger": ("int", "-7", "MODIFY v bigint, MODIFY id bigint NOT NULL AUTO_INCREMENT"),
    "digits": ("decimal(5,2)", "1.5", "MODIFY v numeric(12, 2)"),
    "required": ("int", "1", "MODIFY v int NOT NULL"),
    "renamed": ("int", "1", "CHANGE v w bigint"),
    "dropped": ("int", "1", "DROP COLUMN v"),
    "last_label": ("enum('a','b')", "'b'", "MODIFY v enum('a','b','c')"),
    "mid_label": ("enum('a','b')", "'b'", "MODIFY v enum('a','c','b')"),
    "unused_label": ("enum('a','b')", "'b'", "MODIFY v enum('z','b')"),
    "rebuilt": ("int", "1", "ENGINE = InnoDB, FORCE, ADD INDEX (v); OPTIMIZE TABLE {t}"),
    "checked": ("int", "1", f"ADD CONSTRAINT c CHECK (v > 0); {ALTER} DROP CONSTRAINT c"),
}
FILLED = {
    "django": f"{ALTER} ADD COLUMN c varchar(9) DEFAULT 'it''s\\né😀' NOT NULL; {ALTER} ALTER COLUMN c DROP DEFAULT",
    "numbers": f"{ALTER} ADD c decimal(6,3) DEFAULT -1.5, ADD d bool DEFAULT TRUE, ADD e float DEFAULT '0.1', "
    "ADD f bit DEFAULT b'1', ADD g bigint unsigned DEFAULT 18446744073709551615, ADD h char(4) DEFAULT 'a '",
    "implicit": f"{ALTER} ADD c int NOT NULL, ADD d text NOT NULL, ADD e enum('x','y') NOT NULL, ADD f double NOT NULL",
    "moments": f"{TOKYO}{ALTER} ADD c date DEFAULT '2020-01-02', ADD d datetime(3) DEFAULT '2020-01-02 03:04:05.6', "
    "ADD e timestamp NULL DEFAULT '2020-01-02 03:04:05'",
    "clock": f"{TOKYO}{ALTER} ADD c timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), ADD d datetime DEFAULT now()",
}
READ = {
    "cut": ("varchar(9)", "'abc'", f"{LAX}{ALTER} MODIFY v varchar(1); {ALTER} MODIFY v varchar(20)"),
    "zeroed": ("int", "NULL", f"{LAX}{ALTER} MODIFY v int NOT NULL"),
    "recoded": ("varchar(9)", "'ж'", f"{LAX}{ALTER} MODIFY v text CHARSET latin1; {ALTER} MODIFY v text"),
    "inherited": (
        "varchar(9)",
        "'ж'",
        f"{LAX}{ALTER} CHARSET latin1; {ALTER} MODIFY v text; {ALTER} CHARSET utf8mb4; {ALTER} MODIFY v text",
    ),
    "lost_label": ("enum('a','b')", "'b'", f"{LAX}{ALTER} MODIFY v enum('a','c')"),
    "upper_label": ("enum('a','b')", "'b'", f"{ALTER} MODIFY v enum('a','B')"),
    "rounded": ("int", "1", f"{ALTER} ADD c decimal(3,1) DEFAULT 1.25"),
    "unlogged": ("int", "300", f"{LAX}SET sql_log_bin = 0; {ALTER} MODIFY v tinyint"),
}


def create(db, table, type_, value):
    db(f"CREATE TABLE {table}(id int AUTO_INCREMENT PRIMARY KEY, word text, v {type_}) CHARSET utf8mb4")
    db(f"INSERT INTO {table} VALUES (1, 'row of {table}.', {value})")


def load(pipeline):
    """The server sends the last event that we saw again, so that must come after the rows."""
    pipeline.sync()
    pipeline.db("CREATE VIEW last_event AS SELECT 1; DROP VIEW last_event")
    pipeline.sync()


def test_only_ddl_whose_effect_is_not_known_exactly_reads_the_table(pipeline):
    db = pipeline.db
    cases = {name: (type_, value, f"{ALTER} {clauses}") for name, (type_, value, clauses) in KEPT.items()}
    cases |= {name: ("int", "1", statement) for name, statement in FILLED.items()} | READ
    for name, (type_, value, _) in cases.items():
        create(db, name, type_, value)
    with metered(pipeline) as traffic:
        load(pipeline)
        for name, (_, _, statement) in cases.items():
            db("SET sql_mode = 'STRICT_TRANS_TABLES'; " + statement.format(t=name))
            db.reconnect()
        sent = traffic.of(pipeline.sync)
    pipeline.assert_equal()
    assert {name for name in cases if sent.count(f"row of {name}.")} == {*READ}
    for name in cases:
        assert [each[0] for each in pipeline.changes(name, "id")] == ["L", *([] if name in KEPT else ["u"])], name
    assert any("the column v was redefined in a way that may have changed" in text for text in pipeline.events())


def test_writes_between_statements_that_ran_while_we_were_stopped_need_no_read(pipeline):
    db = pipeline.db
    create(db, "t", "int", "1")
    create(db, "again", "int", "1")
    with metered(pipeline) as traffic:
        load(pipeline)
        db("""SET sql_mode = 'STRICT_TRANS_TABLES';
            ALTER TABLE t ADD a int DEFAULT 5 NOT NULL; ALTER TABLE t ALTER a DROP DEFAULT;
            INSERT INTO t VALUES (2, '', 2, 6);
            ALTER TABLE t ADD passing int FIRST, CHANGE v w int; UPDATE t SET w = 3, passing = 1 WHERE id = 2;
            ALTER TABLE t DROP passing, MODIFY a bigint NOT NULL, ADD b char(1) DEFAULT 'x';
            INSERT INTO t VALUES (3, '', 4, 1 << 40, 'y');
            ALTER TABLE again DROP v; ALTER TABLE again ADD v int; INSERT INTO again VALUES (2, '', 7);
            ALTER TABLE again ADD INDEX (v)""")
        sent = traffic.of(pipeline.sync)
    pipeline.assert_equal()
    assert sent.count("row of") == 0
    assert sorted(pipeline.changes("t", "id", "w", "a", "b"), key=lambda each: each[1]) == [
        *[("L", 1, 1, None, None), ("u", 1, 1, 5, None), ("u", 1, 1, 5, "x")],
        *[("I", 2, 2, 6, None), ("U", 2, 3, 6, None), ("u", 2, 3, 6, "x")],
        ("I", 3, 4, 1 << 40, "y"),
    ]


def test_a_default_is_not_given_to_rows_that_changed_unseen(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    t.db("SET binlog_format = STATEMENT; UPDATE t SET v = 'b'; ALTER TABLE t ADD c int DEFAULT 5")
    t.sync()
    assert t.changes() == [("I", 1, "a", None), ("u", 1, "b", 5)]


@pytest.fixture
def chunks(pipeline, monkeypatch):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v varchar(200), gone int)")
    pipeline.db("INSERT INTO t VALUES " + ", ".join(f"({n}, RPAD('word', 100, '.'), 0)" for n in range(ROWS)))
    pipeline.db("ANALYZE TABLE t")
    pipeline.configure(chunk_size="8kB", load_workers=1)
    return BetweenChunks(monkeypatch)


def test_harmless_ddl_does_not_restart_a_load(pipeline, chunks):
    chunks.after(6, lambda: pipeline.db("ALTER TABLE t ADD c int DEFAULT 9, DROP gone, MODIFY id bigint"))
    with metered(pipeline) as traffic:
        assert traffic.of(pipeline.sync).count("word.") <= ROWS * 1.25
    assert chunks.all_ran
    pipeline.assert_equal()


def test_a_table_that_is_replaced_during_its_load_leaves_no_row_in_the_history(pipeline, chunks):
    swap = "CREATE TABLE n LIKE t; INSERT INTO n VALUES (1, 'new', 1); DROP TABLE t; RENAME TABLE n TO t"
    chunks.after(3, lambda: pipeline.db(swap))
    pipeline.sync()
    assert chunks.all_ran
    assert pipeline.changes() == [("L", 1, "new", 1)]
