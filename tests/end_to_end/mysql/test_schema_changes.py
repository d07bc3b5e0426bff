"""DDL, seen at once or long after."""

import random

import pymysql
import pytest

from tests.support.seeds import seeds
from tests.support.servers import wait_until


def field_id(pipeline, name):
    return pipeline.table().schema().find_field(name).field_id


@pytest.fixture
def one(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    return t


def test_a_column_with_a_default_gives_old_rows_their_value_though_it_is_gone_by_now(one):
    one.db("ALTER TABLE t ADD c int DEFAULT 9, ADD d int NOT NULL; ALTER TABLE t ALTER c DROP DEFAULT")
    one.sync()
    assert one.rows() == [(1, "a", 9, 0)]


def test_old_events_are_read_by_the_schema_that_they_had(t):
    t.db("INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ADD w text AFTER id; INSERT INTO t VALUES (2, 'w', 'b')")
    t.sync()
    assert t.changes() == [("I", 1, None, "a"), ("I", 2, "w", "b")]
    assert not [text for text in t.events() if "Read" in text and "first load" not in text]


def test_a_renamed_column_keeps_its_field_and_one_that_is_added_again_does_not(one):
    was = field_id(one, "v")
    one.db("UPDATE t SET v = 'aa'; ALTER TABLE t RENAME COLUMN v TO w; INSERT INTO t VALUES (2, 'b')")
    one.sync()
    assert (field_id(one, "w"), one.changes()) == (was, [("I", 1, "a"), ("U", 1, "aa"), ("I", 2, "b")])
    one.cli("verify")
    one.db("INSERT INTO t VALUES (3, 'c'); ALTER TABLE t DROP COLUMN w; ALTER TABLE t ADD w text")
    one.sync()
    assert one.rows() == [(1, None), (2, None), (3, None)]
    assert field_id(one, "w") != was
    assert one.changes("t", "w__v1")[:4] == [("I", "a"), ("U", "aa"), ("I", "b"), ("I", "c")]


def test_a_type_that_changes_and_changes_back_leaves_the_sources_values(one):
    one.db("UPDATE t SET v = '002'; ALTER TABLE t MODIFY v int; ALTER TABLE t MODIFY v text")
    one.sync()
    assert one.rows() == [(1, "2")]


@pytest.mark.parametrize(("shadow", "old"), [("_t_gho", "_t_del"), ("_t_new", "_t_old")])
def test_an_online_schema_change_goes_on_in_the_same_tables(one, shadow, old):
    one.configure(new_tables="add")
    one.db(f"CREATE TABLE {shadow} LIKE t; ALTER TABLE {shadow} ADD c int DEFAULT 3")
    one.db(f"INSERT INTO {shadow}(id, v) SELECT id, v FROM t")
    one.sync()
    one.db(f"RENAME /* swap */ TABLE t TO {old}, {shadow} TO t; INSERT INTO t VALUES (2, 'b', 4)")
    one.sync()
    assert one.changes() == [("I", 1, "a", None), ("I", 2, "b", 4), ("u", 1, "a", 3)]
    assert len(one.status().datasets) == 1


def test_a_table_that_is_dropped_and_made_again_loses_its_old_rows(one):
    one.db("DROP TABLE t; CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'b')")
    one.sync()
    assert one.rows() == [(2, "b")]


def test_a_renamed_table_goes_on_under_its_new_name(one):
    one.db("RENAME TABLE t TO u; INSERT INTO u VALUES (2, 'b')")
    one.sync()
    assert (len(one.status().datasets), one.changes("u")) == (1, [("I", 1, "a"), ("I", 2, "b")])


@pytest.mark.parametrize(
    ("statement", "is_followed"),
    [
        ("ALTER TABLE t CHANGE secret s2 varchar(50) FIRST, ADD secret text", True),
        ("SET sql_log_bin = 0; ALTER TABLE t RENAME COLUMN secret TO s2; SET sql_log_bin = 1", False),
        ("CREATE TABLE n(id int PRIMARY KEY, s2 text); DROP TABLE t; RENAME TABLE n TO t", False),
    ],
)
def test_a_column_that_is_left_out_stays_out_under_another_name(pipeline, statement, is_followed):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'classified')")
    pipeline.configure(include=["%.t"], datasets={f"{pipeline.db.name}.t": {"exclude_columns": ["secret"]}})
    pipeline.sync()
    pipeline.db(f"{statement}; INSERT INTO t(id, s2) VALUES (2, 'classified')")
    assert (pipeline.try_sync() == {}) == is_followed
    assert [name for name in pipeline.table("t__changes").schema().column_names if "hdr__" not in name] == ["id"]


@pytest.mark.parametrize("seed", seeds(1))
def test_random_ddl_under_a_running_daemon_ends_equal(t, seed):
    rng, db = random.Random(seed), t.db
    types = ["int", "bigint", "varchar(9) CHARSET latin1", "text", "decimal(9,2)", "enum('1','2')"]
    db("SET sql_mode = ''")
    with t.daemon_in_a_thread():
        for _ in range(40):
            old, new, type_ = rng.choice("vabc"), rng.choice("vabc"), rng.choice(types)
            changes = [f"ADD {new} {type_} {rng.choice(['', 'NOT NULL', 'FIRST'])}"] * 2
            changes += [f"DROP {old}", f"RENAME COLUMN {old} TO {new}", f"CHANGE {old} {new} {type_}", "FORCE"]
            changes += [f"RENAME COLUMN {old} TO {new}, RENAME COLUMN {new} TO {old}", "DROP PRIMARY KEY, ADD KEY(id)"]
            changes += ["ADD PRIMARY KEY(id)"] * 2
            statements = [*(f"ALTER TABLE t {each}" for each in changes), "TRUNCATE t", "DELETE FROM t LIMIT 1"]
            try:
                db(rng.choice(statements))
                db(f"INSERT INTO t(id) VALUES ({rng.randrange(10**6)}); UPDATE t SET {old} = 1 LIMIT 2")
            except pymysql.MySQLError:
                continue
            if rng.random() < 0.15:
                wait_until(lambda: t.dataset().state == "current")
    t.sync()
    t.assert_equal()


def test_a_column_named_as_a_kind_of_index_gets_its_default(one):
    one.db("ALTER TABLE t ADD vector varchar(9) NOT NULL DEFAULT 'x'")
    one.sync()
    assert one.rows("t", "vector") == [("x",)]


@pytest.mark.parametrize("scheme", ["mysql", "mysql+pymysql"])
def test_comments_become_docs(pipeline, scheme):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY COMMENT 'Its number') COMMENT 'All of it'")
    pipeline.url = pipeline.url.replace("mysql", scheme, 1)
    pipeline.configure(include=[f"{pipeline.db.name}.t"])
    pipeline.sync()
    table = pipeline.table()
    assert (table.properties["comment"], table.schema().fields[0].doc) == ("All of it", "Its number")
