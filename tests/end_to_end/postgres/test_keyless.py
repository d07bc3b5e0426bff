"""Tables with no key, which CDC serves if their replica identity is FULL."""

import random

import pytest

from lakehouse.operations.forget import forget_row
from tasks.verify.verify import verify
from tests.end_to_end.postgres.test_values import EVERY_TYPE, OWN_TYPES
from tests.support.keyless import KeylessModel, reads
from tests.support.leaks import leaks
from tests.support.seeds import seeds
from tests.support.traffic import metered

ONE_ROW = "ctid = (SELECT ctid FROM n WHERE {} LIMIT 1)"


def create(db, name, columns):
    db(f"CREATE TABLE {name}({columns}); ALTER TABLE {name} REPLICA IDENTITY FULL")


def methods(pipeline):
    return {each.name.split(".")[1]: each.method for each in pipeline.status().datasets}


@pytest.mark.every_postgres
@pytest.mark.parametrize("seed", seeds(1))
def test_random_changes_to_equal_rows_give_the_models_table_and_history(pipeline, seed):
    create(pipeline.db, "n", "a int, b text")
    model = KeylessModel(pipeline, random.Random(seed), ONE_ROW)
    pipeline.sync()
    for _ in range(3):
        model.run(80)
        pipeline.sync()
        model.assert_followed()
    assert reads(pipeline) == ["first load."]


def test_a_table_changes_over_to_cdc_with_its_history_and_leaves_when_it_loses_full(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE n(a int, b text)")
    db("INSERT INTO n SELECT 0, 'untouched' FROM generate_series(1, 2000); INSERT INTO n VALUES (5), (5), (5), (6)")
    with metered(pipeline) as traffic:
        pipeline.sync()
        db("DELETE FROM n WHERE a = 6; ALTER TABLE n REPLICA IDENTITY FULL")
        pipeline.sync()
        assert (methods(pipeline)["n"], db.published()) == ("cdc", ["n", "t"])
        db(f"UPDATE n SET a = 7 WHERE {ONE_ROW.format('a = 5')}; DELETE FROM n WHERE {ONE_ROW.format('a = 0')}")
        assert traffic.of(pipeline.sync).count("untouched") == 1
    db("INSERT INTO n VALUES (8); ALTER TABLE n REPLICA IDENTITY DEFAULT")
    pipeline.sync()
    assert (methods(pipeline)["n"], db.published()) == ("reload_and_compare", ["t"])
    pipeline.assert_equal()
    assert pipeline.changes("n", "a")[2004:] == [("d", 6), ("D", 5), ("I", 7), ("D", 0), ("I", 8)]
    db("UPDATE n SET a = 9")


@pytest.mark.every_postgres
def test_a_logged_delete_finds_a_loaded_row_of_every_type_and_with_toasted_values(pipeline):
    db, columns = pipeline.db, [f"c{at} {each[0]}" for at, each in enumerate(EVERY_TYPE)]
    db(OWN_TYPES)
    create(db, "n", ", ".join([*columns, "list mood[]", "odd date", "big text", "a int"]))
    db("ALTER TABLE n ALTER big SET STORAGE EXTERNAL")
    row = [*(each[1] for each in EVERY_TYPE), "{{sad},{NULL}}", "infinity", "q" * 20_000, 0]
    for values in (row, row, [None] * len(row)):
        db(f"INSERT INTO n VALUES ({', '.join(['%s'] * len(row))})", values)
    db("ALTER TABLE n ADD later int DEFAULT 9")
    pipeline.sync()
    db(f"UPDATE n SET a = 1; UPDATE n SET a = a; DELETE FROM n WHERE {ONE_ROW.format('big IS NOT NULL')}")
    pipeline.sync()
    assert pipeline.rows("n", "big", "a", "later") == [(None, 1, 9), ("q" * 20_000, 1, 9)]
    assert "".join(operation for operation, _ in pipeline.changes("n", "a")) == "LLLDIDIDID"
    assert [each.result for each in verify(pipeline.project.onboardings[0], ["public.n"], 0)] == ["equal"]
    assert reads(pipeline) == ["first load."]


def test_rows_are_equal_by_what_the_lake_may_hold_of_them(pipeline):
    db = pipeline.db
    create(db, "n", "a int, omitted text, masked text, hidden text")
    db("INSERT INTO n SELECT 1, 'SECRET' || g, 'SECRET' || g, 'SECRET' FROM generate_series(1, 3) g")
    rules = {"public.n": {"masked": "mask", "hidden": "encrypt"}}
    pipeline.configure(datasets={"public.n": {"exclude_columns": ["omitted"]}}, privacy=rules)
    pipeline.sync()
    db("UPDATE n SET omitted = 'SECRET'; UPDATE n SET a = 2 WHERE masked = 'SECRET1'")
    db("UPDATE n SET masked = 'SECRET9' WHERE masked = 'SECRET2'; DELETE FROM n WHERE masked = 'SECRET3'")
    pipeline.sync()
    assert pipeline.rows("n", "a", "masked") == [(1, "*******"), (2, "*******")]
    assert pipeline.changes("n", "a")[3:] == [("D", 1), ("I", 2), ("D", 1)]
    assert (reads(pipeline), leaks(pipeline.folder, "SECRET")) == (["first load."], [])


def test_forget_follows_a_row_through_its_updates(pipeline):
    create(pipeline.db, "n", "a int, b text")
    pipeline.db("INSERT INTO n VALUES (0, 'kept'), (0, 'SECRET')")
    pipeline.sync()
    pipeline.db("UPDATE n SET a = 1; DELETE FROM n WHERE b = 'SECRET'")
    pipeline.sync()
    [*_, (_, last_key)] = pipeline.changes("n", "hdr__key")
    assert forget_row(pipeline.project, "public.n", [last_key]) == 4
    assert pipeline.changes("n") == [("L", 0, "kept"), ("D", 0, "kept"), ("I", 1, "kept")]
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_change_to_the_text_of_its_rows_reloads_it_and_no_other_change_does(pipeline):
    db = pipeline.db
    db("CREATE TYPE mood AS ENUM ('sad')")
    changes = {
        "added": "ALTER TABLE added ADD c int",
        "dropped": "ALTER TABLE dropped DROP b",
        "retyped": "SET LOCAL TimeZone = UTC; ALTER TABLE retyped ALTER b TYPE timestamptz",
        "relabelled": "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
        "renamed": "ALTER TABLE renamed RENAME b TO c",
        "longer": "ALTER TABLE longer ALTER b TYPE varchar(20)",
        "wider": "ALTER TABLE wider ALTER b TYPE numeric(12,2)",
        "keyed": "DELETE FROM keyed WHERE ctid = '(0,1)'; ALTER TABLE keyed ADD PRIMARY KEY (a)",
    }
    columns = {"relabelled": ("mood", "sad"), "longer": ("varchar(5)", "x "), "wider": ("numeric(4,2)", "1.5")}
    for name in changes:
        type_, value = columns.get(name, ("timestamp", "2020-01-01"))
        create(db, name, f"a int, b {type_}")
        db(f"INSERT INTO {name} SELECT a, '{value}' FROM unnest(ARRAY[1, 1, 2]) a")
    pipeline.sync()
    for name, change in changes.items():
        db(f"{change}; UPDATE {name} SET a = 3 WHERE a = 2")
    pipeline.sync()
    later = reads(pipeline)[len(changes) :]
    assert len(later) == len(changes) - 3
    assert "the column c was added, and with no key its rows are known by all their values." in later
    for name in changes:
        db(f"DELETE FROM {name} WHERE ctid = (SELECT ctid FROM {name} WHERE a = 1 LIMIT 1)")
    pipeline.sync()
    pipeline.assert_equal()
    assert reads(pipeline)[len(changes) :] == later
    for name in ("renamed", "longer", "wider"):
        assert pipeline.changes(name, "a")[3:] == [("D", 2), ("I", 3), ("D", 1)]


PARTITIONED = """CREATE TABLE p(a int, b text) PARTITION BY LIST (a);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); ALTER TABLE p1 REPLICA IDENTITY FULL;
    CREATE TABLE p2(b text, a int); ALTER TABLE p2 REPLICA IDENTITY FULL;
    ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2); INSERT INTO p VALUES (1, 'x'), (1, 'x'), (2, 'x')"""


def test_a_partitioned_table_is_never_published_since_a_new_partition_would_refuse_updates(pipeline):
    pipeline.db(f"CREATE TABLE t(id int PRIMARY KEY); {PARTITIONED}")
    pipeline.sync()
    pipeline.db("CREATE TABLE p3 PARTITION OF p DEFAULT; INSERT INTO p VALUES (3); UPDATE p SET b = 'y'")
    assert (methods(pipeline)["p"], pipeline.db.published()) == ("reload_and_compare", ["t"])


@pytest.mark.every_postgres
@pytest.mark.parametrize("via_root", [True, False])
def test_a_dbas_publication_serves_the_tables_that_it_has_even_partitioned_ones(pipeline, via_root):
    db = pipeline.db
    create(db, "n", "a int")
    db(f"{PARTITIONED}; CREATE PUBLICATION theirs FOR TABLE p WITH (publish_via_partition_root = {via_root})")
    pipeline.configure(publication="theirs")
    pipeline.sync()
    assert methods(pipeline) == {"n": "reload_and_compare", "p": "cdc"}
    db("UPDATE p SET b = 'y' WHERE a = 2; UPDATE p SET a = 2 WHERE a = 1 AND ctid = '(0,1)'")
    pipeline.sync()
    assert pipeline.changes("p")[3:] == [("D", 2, "x"), ("I", 2, "y"), ("D", 1, "x"), ("I", 2, "x")]
    db("""CREATE TABLE p3(LIKE p); ALTER TABLE p3 REPLICA IDENTITY FULL; INSERT INTO p3 VALUES (3), (3);
        ALTER TABLE p ATTACH PARTITION p3 FOR VALUES IN (3); INSERT INTO p VALUES (3); DROP TABLE p1""")
    pipeline.sync()
    db("DELETE FROM p WHERE a = 3 AND ctid = '(0,1)'; TRUNCATE p2; INSERT INTO p VALUES (2, 'x')")
    pipeline.sync()
    pipeline.assert_equal()
