"""Rows that change, or differ, in ways that their own events don't show."""

import pytest

from tests.support.chunks import BetweenChunks
from tests.support.mysql import only_mariadb

REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


def reloads(pipeline):
    return [text for text in pipeline.events() if text.startswith("Read") and "first load" not in text]


def methods(pipeline):
    return {each.name.split(".")[1]: each.method for each in pipeline.status().datasets}


def each_on_its_own_table(pipeline, definition, rows, statements):
    """One sync for them all. `{t}` stands for each one's table."""
    for number in range(len(statements)):
        pipeline.db(f"CREATE TABLE t{number}{definition}; INSERT INTO t{number}{rows}")
    pipeline.sync()
    for number, statement in enumerate(statements):
        pipeline.db(statement.format(t=f"t{number}"))
        pipeline.db.reconnect()
    pipeline.sync()
    pipeline.assert_equal()


@only_mariadb
def test_values_that_clauses_give_to_old_rows_together_reach_the_lake(pipeline):
    statements = [
        "ALTER TABLE {t} ADD c int, ALTER c SET DEFAULT 5",
        "ALTER TABLE {t} ADD c int /*M!100100 , ALTER COLUMN C SET DEFAULT (id + 1) */",
        """SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE "{t}" ADD ("c" text), ALTER "c" SET DEFAULT 'x'""",
        "ALTER TABLE {t} ADD c int DEFAULT NULL DEFAULT 4",
        "SET explicit_defaults_for_timestamp = 0; ALTER TABLE {t} ADD c timestamp",
        "ALTER TABLE {t} COMMENT 'x' ENGINE = MEMORY, ADD c int DEFAULT 2",
    ]
    each_on_its_own_table(pipeline, "(id int PRIMARY KEY, v int)", " VALUES (1, NULL)", statements)
    assert pipeline.rows("t0") == [(1, None, 5)]


@only_mariadb
def test_a_primary_key_that_came_and_went_leaves_the_values_that_it_gave(pipeline):
    statements = [
        f"SET sql_mode = ''; ALTER TABLE {{t}} ADD {start} PRIMARY KEY(v); ALTER TABLE {{t}} DROP PRIMARY KEY"
        for start in ("", "CONSTRAINT", "CONSTRAINT p")
    ]
    each_on_its_own_table(pipeline, "(id int NOT NULL, v int, UNIQUE a(id))", " VALUES (1, NULL)", statements)
    assert pipeline.rows("t1") == [(1, 0)]


@only_mariadb
def test_a_rebuild_that_computes_a_stored_column_again_reaches_the_lake(pipeline):
    statements = ["SET time_zone = '+09:00'; ALTER TABLE {t} FORCE, ALGORITHM = COPY"]
    definition = "(id int PRIMARY KEY, ts timestamp NULL, day date AS (date(ts)) STORED)"
    pipeline.db("SET time_zone = '+00:00'")
    each_on_its_own_table(pipeline, definition, "(id, ts) VALUES (1, '2020-01-01 23:00:00')", statements)
    assert (str(pipeline.rows("t0", "day")[0][0]), methods(pipeline)) == ("2020-01-02", {"t0": "cdc"})


def test_ddl_that_leaves_the_rows_alone_costs_no_reload(pipeline):
    statements = [
        "ALTER TABLE {t} ADD c varchar(9) CHARACTER SET latin1 NULL DEFAULT NULL COMMENT 'not null' AFTER id",
        "ALTER TABLE {t} ADD COLUMN (c int unsigned, d timestamp(3) NULL), ADD INDEX i (v), ALGORITHM = INPLACE",
        "ALTER TABLE {t} ALTER v SET DEFAULT 5, COMMENT = 'x' ROW_FORMAT = DYNAMIC",
        "ALTER TABLE {t} ADD CONSTRAINT u UNIQUE (v), ADD CHECK (v > 0); DROP INDEX u ON {t}",
        "CREATE INDEX i ON {t}(v); OPTIMIZE TABLE {t}; ANALYZE TABLE {t}",
        "CREATE TRIGGER g BEFORE INSERT ON {t} FOR EACH ROW SET @a = 1; CREATE VIEW w AS SELECT 1; DROP VIEW w",
    ]
    each_on_its_own_table(pipeline, "(id int PRIMARY KEY, v int)", " VALUES (1, 1)", statements)
    assert reloads(pipeline) == []


def test_values_written_between_two_alters_reach_the_lake_in_their_own_columns(pipeline):
    statements = [
        "ALTER TABLE {t} ADD c int; UPDATE {t} SET c = 7; ALTER TABLE {t} ADD d int",
        "ALTER TABLE {t} ADD c int; UPDATE {t} SET c = 7; ALTER TABLE {t} RENAME COLUMN c TO d",
        "ALTER TABLE {t} RENAME COLUMN v TO w, ADD v int; UPDATE {t} SET v = 7; ALTER TABLE {t} RENAME COLUMN v TO d",
    ]
    each_on_its_own_table(pipeline, "(id int PRIMARY KEY, v int)", " VALUES (1, 1)", statements)
    assert {w for _, w in pipeline.changes("t2", "w")} == {1}


@only_mariadb
def test_an_alter_that_is_logged_in_two_phases_counts_once(pipeline):
    swap = "RENAME COLUMN a TO b, RENAME COLUMN b TO a, ALGORITHM = COPY"
    statements = [f"SET binlog_alter_two_phase = 1; ALTER TABLE {{t}} {swap}"]
    each_on_its_own_table(pipeline, "(id int PRIMARY KEY, a int, b int)", " VALUES (1, 2, 3)", statements)
    assert pipeline.rows("t0", "a", "b") == [(3, 2)]


@pytest.fixture
def part(pipeline):
    """A pipeline that follows the MyISAM table t, and no table that comes later."""
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v int) ENGINE = MyISAM; INSERT INTO t VALUES (1, 1)")
    pipeline.configure(include=["%.t"])
    return pipeline


def merge(name, part):
    return f"CREATE TABLE {name}(id int PRIMARY KEY, v int) ENGINE = MERGE UNION = ({part}) INSERT_METHOD = LAST"


def test_writes_through_a_merge_table_reach_its_parts(part):
    part.db(merge("m", "t"))
    part.sync()
    part.db("INSERT INTO m VALUES (2, 2); UPDATE m SET v = 5 WHERE id = 1")
    part.sync()
    assert (part.rows(), methods(part)) == ([(1, 5), (2, 2)], {"t": "reload_and_compare"})


def test_writes_through_a_merge_table_that_we_may_not_see_reach_its_parts(part):
    db, hidden = part.db, f"{part.db.name}_hidden"
    db(f"CREATE DATABASE {hidden}; {merge(f'{hidden}.m', f'{db.name}.t')}")
    part.url = db.user(f"SELECT, LOCK TABLES ON {db.name}.*", REPLICATION)
    part.configure()
    part.sync()
    for statement, expected in [
        (f"INSERT INTO {hidden}.m VALUES (2, 2)", [(1, 1), (2, 2)]),
        (f"TRUNCATE {hidden}.m", []),
        (f"SET binlog_format = STATEMENT; USE {hidden}; INSERT INTO m VALUES (3, 3)", [(3, 3)]),
    ]:
        db(statement)
        part.sync()
        assert part.rows() == expected


def test_a_trigger_that_writes_to_a_myisam_table_costs_no_reload(part):
    part.db("CREATE TABLE fires(id int) ENGINE = MyISAM")
    part.db("CREATE TRIGGER g AFTER INSERT ON fires FOR EACH ROW INSERT INTO t VALUES (NEW.id, 0)")
    part.sync()
    part.db("INSERT INTO fires VALUES (2); TRUNCATE fires")
    part.sync()
    assert (part.rows(), reloads(part)) == ([(1, 1), (2, 0)], [])


@only_mariadb
@pytest.mark.parametrize("key", ["PRIMARY KEY", "NOT NULL UNIQUE"])
def test_system_versioning_adds_no_false_versions_to_a_history(pipeline, key):
    period = "ADD s timestamp(6) AS ROW START, ADD e timestamp(6) AS ROW END, ADD PERIOD FOR SYSTEM_TIME(s, e)"
    statements = [
        "ALTER TABLE {t} ADD SYSTEM VERSIONING; UPDATE {t} SET v = 5",
        "ALTER TABLE {t} COMMENT 'x' WITH SYSTEM VERSIONING; UPDATE {t} SET v = 5; "
        "ALTER TABLE {t} DROP SYSTEM VERSIONING",
        f"ALTER TABLE {{t}} {period}, ADD SYSTEM VERSIONING; UPDATE {{t}} SET v = 5",
    ]
    each_on_its_own_table(pipeline, f"(id int {key}, v int)", " VALUES (1, 1)", statements)
    for table in ("t0", "t1", "t2"):
        assert [v for operation, v in pipeline.changes(table, "v") if operation not in "Dd"] == [1, 5]


@only_mariadb
def test_a_cascade_from_a_parent_that_was_versioned_for_a_while_reaches_the_child(pipeline):
    pipeline.db("""CREATE TABLE p(id int PRIMARY KEY); INSERT INTO p VALUES (1);
        CREATE TABLE t(id int PRIMARY KEY REFERENCES p(id) ON DELETE CASCADE); INSERT INTO t VALUES (1)""")
    pipeline.sync()
    pipeline.db("ALTER TABLE p ADD SYSTEM VERSIONING; DELETE FROM p; ALTER TABLE p DROP SYSTEM VERSIONING")
    pipeline.sync()
    pipeline.assert_equal()


BY_SESSION = [
    "date AS (date(ts))",
    "timestamp AS (dt)",
    "int AS (week(dt))",
    "text AS (monthname(dt))",
    "double AS (n / 7)",
    "text AS (concat(fixed, '|'))",
    "datetime AS (dt)",
]
BY_ROW = [
    "int AS (n * 2 - id)",
    "text AS (concat(upper(s), '-', n, md5(s), trim(s)))",
    "text AS (json_unquote(json_extract(j, '$.a')))",
    "text AS (case when n > 1 and s is not null then cast(n as char) else substr(s, 1, 2) end)",
    "date AS (date(dt))",
    "int AS (year(dt) * 100 + month(dt))",
    "decimal(9,1) AS (round(n * 1.25, 1) + n div 2 + n % 2)",
]


def test_a_virtual_column_has_the_value_that_a_read_gives_whoever_wrote_the_row(pipeline):
    db, columns = (
        pipeline.db,
        "id int PRIMARY KEY, n int, ts timestamp NULL, dt datetime(3), s text, fixed char(5), j json",
    )
    tables = {f"t{number}": each for number, each in enumerate([*BY_SESSION, *BY_ROW])}
    db("SET sql_mode = '', time_zone = '+00:00'")
    for table, generated in tables.items():
        db(f"CREATE TABLE {table}({columns}, g {generated} VIRTUAL)")
        db(f"""INSERT INTO {table}(id, n, ts, dt, s, fixed, j) VALUES (2, 1, NULL, '0000-00-00', NULL, NULL, NULL),
            (1, 1, '2020-01-01 23:00:00', '2021-01-03 23:59:59.900', ' é', 'a', '{{"a": ""}}'),
            (3, 1, NULL, '2020-00-05', '', '', 'null')""")
    pipeline.sync()
    own = "ORACLE,TIME_ROUND_FRACTIONAL,EMPTY_STRING_IS_NULL" if db.server.is_mariadb else "TIME_TRUNCATE_FRACTIONAL"
    modes = f"{own},PAD_CHAR_TO_FULL_LENGTH,NO_ZERO_DATE,NO_ZERO_IN_DATE"
    db(f"""SET time_zone = '+09:00', default_week_format = 3, lc_time_names = de_DE, div_precision_increment = 0,
        sql_mode = '{modes}', collation_connection = latin1_bin; FLUSH LOCAL TABLES""")
    for table in tables:
        db(f"UPDATE {table} SET n = 3")
    db("FLUSH LOCAL TABLES")
    pipeline.sync()
    pipeline.assert_equal()
    followed = methods(pipeline)
    assert [tables[name] for name in tables if followed[name] != "cdc"] == ["timestamp AS (dt)"]
    assert len(reloads(pipeline)) <= 2


@only_mariadb
def test_a_column_that_comes_to_depend_on_the_session_adds_no_false_version(pipeline):
    statement = """SET time_zone = '+09:00'; ALTER TABLE {t} MODIFY day date AS (date(ts)) VIRTUAL;
        UPDATE {t} SET n = 2"""
    definition = "(id int PRIMARY KEY, n int, ts timestamp NULL, day date AS (NULL) VIRTUAL)"
    pipeline.db("SET time_zone = '+00:00'")
    each_on_its_own_table(pipeline, definition, "(id, n, ts) VALUES (1, 1, '2020-01-01 23:00:00')", [statement])
    assert [str(day) for _, day in pipeline.changes("t0", "day")] == ["None", "2020-01-01"]


def test_a_reduced_row_image_does_not_leave_a_virtual_column_behind(pipeline):
    statements = [f"SET binlog_row_image = {image}; UPDATE {{t}} SET n = 2" for image in ("MINIMAL", "NOBLOB")]
    definition = "(id int PRIMARY KEY, n int, g text AS (concat(n, 'x')) VIRTUAL)"
    each_on_its_own_table(pipeline, definition, "(id, n) VALUES (1, 1)", statements)


def keys(pipeline, table="t"):
    return {row["v"]: row["hdr__key"] for row in pipeline.table(table).scan().to_arrow().to_pylist()}


@pytest.mark.parametrize(
    ("type_", "numbers"),
    [("enum('z','a','')", (0, 1, 3)), ("enum('a','b','a')", (0, 1, 3)), ("set('','a','b')", (0, 1, 2, 3, 7))],
)
def test_keys_that_print_alike_stay_apart_by_load_and_by_log(pipeline, type_, numbers):
    db, values = pipeline.db, ", ".join(f"({each}, {each})" for each in numbers)
    db(f"SET sql_mode = ''; CREATE TABLE loaded(k {type_} PRIMARY KEY, v int); CREATE TABLE t LIKE loaded")
    db(f"INSERT INTO loaded VALUES {values}")
    pipeline.sync()
    db(f"INSERT INTO t VALUES {values}")
    pipeline.sync()
    pipeline.assert_equal()
    assert keys(pipeline) == keys(pipeline, "loaded")
    db("DELETE FROM t WHERE v = 0; UPDATE loaded SET v = 9 WHERE v = 3")
    pipeline.sync()
    pipeline.assert_equal()
    assert reloads(pipeline) == []


def test_a_key_that_is_a_member_of_its_enum_is_its_label_alone(pipeline):
    pipeline.db("""SET sql_mode = ''; CREATE TABLE t(k enum('z','a','') PRIMARY KEY, v int);
        CREATE TABLE u(k enum('z','a') PRIMARY KEY, v int);
        INSERT INTO t VALUES ('z', 1), ('', 2); INSERT INTO u VALUES ('z', 1), ('invalid', 2)""")
    pipeline.sync()
    assert keys(pipeline) == keys(pipeline, "u") == {1: "z", 2: ""}


def test_a_logged_statement_reaches_our_table_through_a_trigger_that_we_may_not_see(t):
    db, hidden = t.db, f"{t.db.name}_hidden"
    db(f"CREATE DATABASE {hidden}; CREATE TABLE {hidden}.fires(id int)")
    db(f"CREATE TRIGGER {hidden}.g AFTER INSERT ON {hidden}.fires FOR EACH ROW INSERT {db.name}.t VALUES (NEW.id, 'g')")
    t.url = db.user(f"SELECT, LOCK TABLES, TRIGGER, EXECUTE ON {db.name}.*", REPLICATION)
    t.configure()
    t.sync()
    db(f"SET binlog_format = STATEMENT; USE {hidden}; INSERT INTO fires VALUES (2)")
    t.sync()
    assert t.rows() == [(2, "g")]


@pytest.mark.parametrize("removal", ["DROP TRIGGER g", "DROP TABLE fires", "RENAME TABLE fires TO fired"])
def test_a_logged_statement_reaches_our_table_through_a_trigger_that_is_gone_by_now(t, removal):
    t.db("CREATE TABLE fires(id int)")
    t.db("CREATE TRIGGER g AFTER INSERT ON fires FOR EACH ROW INSERT INTO t VALUES (NEW.id, 'g')")
    t.db(f"SET binlog_format = STATEMENT; INSERT INTO fires VALUES (2); {removal}")
    t.sync()
    assert t.rows() == [(2, "g")]


@only_mariadb
@pytest.mark.parametrize(
    "statement", ["ANALYZE INSERT INTO t VALUES (2, 'f')", "CREATE TABLE x SELECT f()", "INSERT INTO y SELECT * FROM w"]
)
def test_a_logged_statement_that_looks_like_a_read_or_ddl_is_seen_to_write(t, statement):
    t.db("CREATE FUNCTION f() RETURNS int DETERMINISTIC BEGIN INSERT INTO t VALUES (2, 'f'); RETURN 1; END")
    t.db("CREATE TABLE y(n int); CREATE VIEW w AS SELECT f() n")
    t.sync()
    t.db(f"SET binlog_format = STATEMENT; {statement}")
    t.sync()
    assert t.rows() == [(2, "f")]


@only_mariadb
def test_a_virtual_column_has_the_number_that_an_insert_gave_its_row(pipeline):
    definition = "(id int PRIMARY KEY AUTO_INCREMENT, v int, g text AS (concat('INV-', id)) VIRTUAL)"
    each_on_its_own_table(pipeline, definition, "(v) VALUES (1)", ["INSERT INTO {t}(v) VALUES (2)"])
    assert pipeline.rows("t0", "g") == [("INV-1",), ("INV-2",)]


@only_mariadb
def test_a_virtual_column_follows_what_a_trigger_set_and_other_writes_cost_no_reload(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, v int, w int, g int AS (v + 1) VIRTUAL)")
    db("CREATE TRIGGER i BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 1")
    db("CREATE TRIGGER u BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = IF(NEW.w = 9, 100, NEW.v)")
    pipeline.sync()
    db("INSERT INTO t(id) VALUES (1), (2), (3); UPDATE t SET w = 1; DELETE FROM t WHERE id = 3")
    pipeline.sync()
    assert (pipeline.rows("t", "g"), reloads(pipeline)) == ([(2,), (2,)], [])
    db("UPDATE t a, t b SET a.w = b.w + 8 WHERE a.id = 2 AND b.id = 1")
    pipeline.sync()
    assert pipeline.changes("t", "id", "g")[-1][1:] == (2, 101)


@pytest.mark.parametrize("rule", ["tokenize", {"method": "encrypt", "deterministic": True}])
def test_keys_that_print_alike_stay_apart_under_a_privacy_rule(pipeline, rule):
    db = pipeline.db
    db("SET sql_mode = ''; CREATE TABLE t(k enum('z','') PRIMARY KEY, v int); CREATE TABLE later LIKE t")
    db("INSERT INTO later VALUES (0, 0), (2, 2)")
    pipeline.configure(privacy={f"{db.name}.t": {"k": rule}})
    pipeline.sync()
    pipeline.configure(privacy={f"{db.name}.{table}": {"k": rule} for table in ("t", "later")})
    db("INSERT INTO t VALUES (0, 0), (2, 2)")
    pipeline.sync()
    assert keys(pipeline) == keys(pipeline, "later")
    assert len({*keys(pipeline).values()}) == 2
    assert not any("\0" in key for key in keys(pipeline).values())


def test_a_logged_statement_and_ddl_that_is_not_on_its_way_cost_no_reload(t):
    other = f"{t.db.name}_other"
    t.db(f"CREATE DATABASE {other}; CREATE TABLE {other}.a(id int)")
    t.db(f"""SET binlog_format = STATEMENT; USE {other}; INSERT INTO a VALUES (1); ANALYZE TABLE a; FLUSH TABLES;
        CREATE TABLE b(id int); DROP TABLE b; CREATE INDEX i ON a(id);
        USE {t.db.name}; CREATE VIEW w AS SELECT 1; DROP VIEW w""")
    t.sync()
    assert reloads(t) == []


@pytest.mark.parametrize("more", ["", ", DROP PRIMARY KEY"])
def test_the_load_of_a_table_that_leaves_innodb_between_two_chunks_ends(pipeline, monkeypatch, more):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text) ENGINE = InnoDB")
    pipeline.db("INSERT INTO t VALUES " + ", ".join(f"({id_}, REPEAT('.', 100))" for id_ in range(1000)))
    pipeline.db("ANALYZE TABLE t")
    pipeline.configure(chunk_size="20kB", load_workers=1)
    chunks = BetweenChunks(monkeypatch)
    chunks.after(2, lambda: pipeline.db(f"ALTER TABLE t ENGINE = MyISAM{more}"))
    pipeline.sync()
    assert chunks.all_ran
    pipeline.assert_equal()
    # Upkeep would keep the window of a read that never ends.
    [state] = pipeline.project.onboardings[0].zone().log("cdc").refresh().states.values()
    assert state.read is None
