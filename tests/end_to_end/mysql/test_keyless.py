"""Tables with no key."""

import random

import pytest

from tests.end_to_end.mysql.test_values import generators
from tests.support.keyless import KeylessModel, reads
from tests.support.seeds import seeds
from tests.support.traffic import metered


@pytest.mark.parametrize("seed", seeds(1))
def test_random_changes_to_equal_rows_give_the_models_table_and_history(pipeline, seed):
    pipeline.db("CREATE TABLE n(a int, b text)")
    model = KeylessModel(pipeline, random.Random(seed), "{} LIMIT 1")
    pipeline.sync()
    for image in ("FULL", "MINIMAL", "NOBLOB"):
        pipeline.db(f"SET binlog_row_image = {image}")
        model.run(80)
        pipeline.sync()
        model.assert_followed()
    assert reads(pipeline) == ["first load."]


@pytest.mark.parametrize("seed", seeds(1))
def test_a_logged_delete_finds_a_loaded_row_of_every_type(pipeline, seed):
    db, rng = pipeline.db, random.Random(seed)
    documents = ['{"b": [1.50, 1e30, 18446744073709551615], "a": "é"}', "null", "-0.0"]
    types = generators(rng) | {
        "json": lambda: f"'{rng.choice(documents)}'",
        "datetime(2) NULL": lambda: rng.choice(["0", "'2021-00-09'"]),
        "varchar(3) CHARSET latin1": lambda: "x'E98081'",
        "varchar(3) CHARSET ascii": lambda: "x'80'",
    }
    columns = ", ".join(f"c{at} {name}" for at, name in enumerate(types))
    db("SET sql_mode = ''")
    db(f"CREATE TABLE n(a int, v int AS (a + 1) VIRTUAL, s int AS (a + 2) STORED, {columns})")
    rows = [", ".join("NULL" if rng.random() < 0.15 else str(make()) for make in types.values()) for _ in range(40)]
    db(f"INSERT INTO n VALUES {', '.join(f'(0, DEFAULT, DEFAULT, {row})' for row in rows)}")
    pipeline.sync()
    db("UPDATE n SET a = 1; DELETE FROM n")
    pipeline.sync()
    assert "".join(operation for operation, _ in pipeline.changes("n", "a")) == "L" * 40 + "DI" * 40 + "D" * 40
    assert (pipeline.rows("n", "a"), reads(pipeline)) == ([], ["first load."])


def test_a_table_that_was_reloaded_changes_over_with_no_new_version_and_is_not_read_again(pipeline):
    db = pipeline.db
    db("CREATE TABLE n(a int, b text); INSERT INTO n VALUES (5, ''), (5, '')" + ", (0, 'untouched')" * 500)
    pipeline.configure(update_method="reload_and_compare")
    with metered(pipeline) as traffic:
        pipeline.sync()
        pipeline.configure(update_method=None)
        pipeline.sync()
        # Each connect reads the binlog from the last change that was streamed, or else from its start.
        db("INSERT INTO n VALUES (6, '')")
        pipeline.sync()
        db("UPDATE n SET a = 7 WHERE a = 5 LIMIT 1; DELETE FROM n WHERE a = 0 LIMIT 1")
        assert traffic.of(pipeline.sync).count("untouched") < 5
    pipeline.assert_equal()
    assert pipeline.changes("n", "a")[502:] == [("I", 6), ("D", 5), ("I", 7), ("D", 0)]


def test_cascades_partial_inserts_and_ddl_leave_it_equal_to_its_source(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    children = {"cascaded": "ON DELETE CASCADE ON UPDATE CASCADE", "nulled": "ON DELETE SET NULL ON UPDATE SET NULL"}
    for name, rule in children.items():
        db(f"CREATE TABLE {name}(a int, b int, FOREIGN KEY (a) REFERENCES t(id) {rule})")
    changes = {
        "defaulted": "SET binlog_row_image = MINIMAL; INSERT INTO defaulted(a) VALUES (4); SET binlog_row_image = FULL",
        "added": "ALTER TABLE added ADD c int DEFAULT 3",
        "reordered": "ALTER TABLE reordered MODIFY a int AFTER b",
        "keyed": "ALTER TABLE keyed ADD id int AUTO_INCREMENT PRIMARY KEY",
    }
    db(" ".join(f"CREATE TABLE {name}(a int, b int DEFAULT 8);" for name in changes))
    names = [*children, *changes]
    db(" ".join(f"INSERT INTO {name} VALUES (1, 0), (1, 0), (2, 0), (3, 0), (3, 0), (3, 0);" for name in names))
    pipeline.sync()
    db("DELETE FROM t WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; " + "; ".join(changes.values()))
    for _ in range(2):
        before = reads(pipeline)
        db(" ".join(f"DELETE FROM {name} WHERE a = 3 LIMIT 1;" for name in names))
        pipeline.sync()
        pipeline.assert_equal()
    assert reads(pipeline) == before


def test_a_delete_that_finds_no_row_causes_a_reload_that_says_so(pipeline):
    pipeline.db("CREATE TABLE n(a int); INSERT INTO n VALUES (1)")
    pipeline.sync()
    pipeline.db("SET sql_log_bin = 0; INSERT INTO n VALUES (2), (2); SET sql_log_bin = 1")
    pipeline.db("DELETE FROM n WHERE a = 2 LIMIT 1")
    pipeline.sync()
    assert pipeline.changes("n") == [("L", 1), ("i", 2)]
    assert reads(pipeline)[1:] == ["it has no key, and a row that was deleted or updated was not in the lake."]
