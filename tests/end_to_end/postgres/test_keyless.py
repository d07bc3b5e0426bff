"""Tables with no key, which CDC serves if their replica identity is FULL."""

import random

import pytest

from tests.support.keyless import KeylessModel, reads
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
