"""Sources in databases and lakes, steps, validation, and table targets."""

import datetime
import uuid
from decimal import Decimal
from unittest import mock

import chdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from connectors.errors import LakehouseError
from tests.support.failpoints import WHILE_WRITING
from tests.support.leaks import leaks
from tests.support.pipeline import Pipeline
from tests.support.pipes import ordered
from tests.support.sqlite import SqliteFile


@pytest.fixture
def people(pipes):
    pipes.write("in.csv", "id,name,age\n1,SECRETann,30\n2,SECRETbo,\n3,,140\n")
    pipes.configure(sources={"s": {"file": "in.csv"}}, target={"table": "out.t"})
    return pipes


def test_named_steps_are_read_by_later_ones_and_a_variable_stays_a_value(people):
    steps = [
        {"name": "safe", "privacy": {"name": {"method": "mask", "keep_last": 2}}},
        {"name": "old", "filter": "age > $least"},
        {"sql": "SELECT safe.*, $note AS note, (SELECT count(*) FROM previous) AS olds FROM safe; -- done"},
        {"rename": {"NOTE": "said"}},
        {"select": ["name", "said", "olds"]},
    ]
    people.run(steps=steps, variables={"least": 30, "note": "'; DROP --"})
    assert people.rows() == [(name, "'; DROP --", 1) for name in (None, "*******nn", "******bo")]
    assert "$least has no value" in people.failure(variables={})
    assert "not one SELECT" in people.failure(steps=[{"sql": "COPY s TO 'x.csv'"}])
    assert "not one condition" in people.failure(steps=[{"filter": "true) UNION (FROM s"}])


@pytest.mark.parametrize(
    ("rule", "failing"),
    [
        ({"column": "age", "not_null": True}, [2]),
        ({"column": "name", "min_length": 9}, [2]),
        ({"column": "name", "max_length": 8}, [1]),
        ({"column": "age", "min": 0, "max": 139.5}, [3]),
        ({"column": "name", "pattern": "SECRETb"}, [1, 2]),
        ({"column": "id", "one_of": [1, 3]}, [2]),
        ({"column": "odd", "unique": True}, [1, 3]),
        ({"column": ["odd", "id"], "unique": True}, []),
        ({"sql": "age < 100 -- alive"}, [2, 3]),
        ({"sql": "odd"}, [2]),
        ({"column": "day", "min": "2027-01-01 12:00"}, [1]),
    ],
)
def test_rows_that_fail_a_rule_go_to_invalid(people, rule, failing):
    sql = "SELECT *, id % 2 AS odd, make_date(2027, 1, id) AS day FROM s"
    run = people.run(steps=[{"sql": sql}, {"validate": [rule]}], invalid={"table": "out.bad"})
    assert [(row[0], row[-1]) for row in people.rows("out.bad")] == [(id_, False) for id_ in failing]
    assert [row[0] for row in people.rows()] == [id_ for id_ in (1, 2, 3) if id_ not in failing]
    assert (run.rules[0].failed, run.invalid, run.rows) == (len(failing), len(failing), 3 - len(failing))


def test_later_steps_see_only_the_rows_that_passed_and_invalid_gets_no_clear_text(people):
    steps = [
        {"validate": [{"column": "age", "not_null": True}]},
        {"validate": [{"column": "name", "not_null": True}]},
        {"privacy": {"name": "nullify"}},
        {"sql": "SELECT sum(age) AS total FROM previous"},
    ]
    people.run(steps=steps, invalid={"table": "out.bad"})
    assert people.rows() == [(30,)]
    assert people.rows("out.bad") == [(2, None, None, False, None), (3, None, 140, True, False)]
    assert leaks(people.folder, "SECRET") == [("in.csv", "SECRET")]
    with pytest.raises(LakehouseError, match="invalid would get clear text"):
        people.run(steps=[steps[0], {"rename": {"name": "n"}}, {"privacy": {"n": "nullify"}}])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"validate": [{"column": "age", "not_null": True}]}, "rule_1 (age: not_null): 1"),
        ({"sql": "SELECT name::INT FROM s"}, "Conversion Error"),
        ({"privacy": {"nmae": "mask"}}, "Did you mean name?"),
        ({"sql": "SELECT nothing FROM s"}, "The step step_1: Binder Error"),
        ({"python": "own.py:fails"}, "own.py:fails raised ValueError at own.py:2"),
        ({"python": "sys:exit"}, "sys:exit raised SystemExit"),
        ({"sql": "SELECT id, ['infinity'::DATE] AS ends FROM s"}, "ends has a value that the lake cannot hold"),
        ({"sql": "SELECT '24:00'::TIME AS ends"}, "ends has a value"),
        ({"sql": "SELECT '2024-01-01 00:00:00.000000001'::TIMESTAMP_NS AS ends"}, "ends has a value"),
        ({"sql": "SELECT '2024-01-01 00:00:00.000000001'::TIMESTAMPTZ_NS AS ends"}, "ends has a value"),
        ({"validate": [{"column": "age", "max": "99,5"}]}, "compares numbers with 99,5"),
    ],
)
def test_a_failed_run_leaves_the_target_as_it_was_and_quotes_no_value(people, step, message):
    people.write("own.py", "def fails(batch):\n    raise ValueError(batch.to_pylist())\n")
    assert message in (failure := people.failure(steps=[step]))
    assert ("SECRET" in failure, list(people.folder.rglob("*.parquet"))) == (False, [])
    people.run(steps=None)
    before = people.tree("lake/out")
    people.failure(steps=[step])
    assert people.tree("lake/out") == before


def test_a_variable_is_not_rounded_to_the_type_that_it_meets(people):
    people.run(steps=[{"sql": "SELECT id, id * $x, $x::text FROM s WHERE age > $x"}], variables={"x": "29.50"})
    assert people.rows() == [(1, Decimal("29.5"), "29.50"), (3, Decimal("88.5"), "29.50")]


def test_a_run_that_has_committed_is_done_though_the_catalog_cannot_be_written(people):
    refusing = mock.Mock(side_effect=OSError("No space left on device"))
    with mock.patch("tasks.pipes.job.register", refusing):
        assert (people.run().rows, len(people.rows()), refusing.call_count) == (3, 3, 1)


def test_invalid_cannot_be_the_target_in_other_letters(people):
    with pytest.raises(LakehouseError, match="another place than the target"):
        people.run(steps=[{"validate": [{"column": "age", "not_null": True}]}], invalid={"table": "OUT.t"})


def test_the_users_functions_work_on_batches_and_in_sql(people):
    people.write(
        "own.py",
        "import pyarrow.compute as pc\n"
        "def older(batch):\n    return batch.append_column('next', pc.add(batch['age'], 1))\n"
        "def shout(names):\n    return pc.utf8_upper(names)\n"
        "def twice(n: int) -> int:\n    return n and 2 * n\n",
    )
    functions = {"shout": {"python": "own.py:shout", "returns": "string"}, "twice": "own.py:twice"}
    sql = "SELECT shout(a.name), twice(b.next) FROM p1 a JOIN p1 b USING (id) WHERE id < 3"
    people.run(steps=[{"name": "p1", "python": "own.py:older"}, {"sql": sql}], functions=functions)
    assert people.rows() == [("SECRETANN", 62), ("SECRETBO", None)]


@pytest.mark.parametrize(
    "function",
    ["own.py:one", {"python": "own.py:many", "returns": "int"}, {"python": "own.py:many", "returns": "decimal(5,1)"}],
)
def test_what_a_function_returns_is_never_rounded(people, function):
    people.write(
        "own.py",
        "import pyarrow.compute as pc\n"
        "def one(n: int) -> int:\n    return n / 4\n"
        "def many(n):\n    return pc.divide(n, 4.0)\n",
    )
    assert "does not fit" in people.failure(steps=[{"sql": "SELECT f(id) FROM s"}], functions={"f": function})


@pytest.mark.parametrize("format_", ["iceberg", "delta"])
def test_replace_append_and_merge(people, format_, monkeypatch):
    def run(rows, **target):
        people.write("in.csv", rows)
        failure = people.attempt(target={"table": "out.t", "format": format_, **target}).error
        if format_ == "iceberg":
            return failure, people.rows()
        monkeypatch.chdir(people.folder)
        return failure, ordered(
            chdb.query(f"FROM deltaLakeLocal('{people.folder}/lake/delta/out/t') SELECT *", "ArrowTable")
        )

    assert run("id,v\n9,old\n") == (None, [(9, "old")])
    assert run("id,v\n1,a\n2,b\n") == (None, [(1, "a"), (2, "b")])
    assert run("id,v,w\n3,4,c\n", mode="append") == (None, [(1, "a", None), (2, "b", None), (3, "4", "c")])
    merged = [(1, "a", None), (2, "B", "x"), (3, "4", "c"), (4, "d", "y")]
    assert run("id,v,w\n2,B,x\n4,d,y\n", mode="merge", key="id") == (None, merged)
    for rows, cause in [
        ("id,v,w\n1,x,\n1,y,\n", "not unique"),
        ("id,v,w\n,x,\n1,y,\n", "is NULL"),
        ("id,v,w\n1.5,,\n", "not fit"),
        ("id,v,w\n002,,\n", "like 007"),
        ("id,v,w\n2,1.50,\n", "its spelling"),
        ("id,v,w\n1.5,1.50,\n", "its spelling"),
        ("id,v\n2,x\n", "no column w"),
    ]:
        failure, after = run(rows, mode="merge", key="id")
        assert (cause in failure.cause, after) == (True, merged)


def test_a_delta_table_is_written_and_merged_on_s3(people, s3):
    people.sections["lake"] = lake = s3.lake(people.folder)
    people.run(target={"table": "out.t", "format": "delta"})
    people.write("in.csv", "id,name,age\n3,cy,41\n")
    people.run(target={"table": "out.t", "format": "delta", "mode": "merge", "key": ["id"]})
    table = DeltaTable(
        f"{lake['location']}/delta/out/t", storage_options={"aws_endpoint_url": s3.endpoint, "allow_http": "true"}
    )
    assert ordered(pa.table(table.scan())) == [(1, "SECRETann", 30), (2, "SECRETbo", None), (3, "cy", 41)]


def test_many_runs_leave_a_tidy_table(people):
    people.sections["lake"] = {"upkeep": {"keep_snapshots": 2}}
    for _ in range(12):
        people.run(target={"table": "out.t", "mode": "merge", "key": "id"})
    with people.catalog() as catalog:
        table = catalog.load_table("out.t")
        assert (len(table.scan().plan_files()) < 8, len(table.snapshots()) < 12, len(people.rows())) == (True, True, 3)


@pytest.mark.parametrize("failpoint", WHILE_WRITING)
def test_a_killed_run_leaves_the_target_as_it_was_and_the_next_one_works(people, failpoint):
    people.run()
    before = people.rows()
    people.kill_at(failpoint, steps=[{"validate": [{"sql": "id = 1"}]}], invalid={"table": "out.bad"})
    assert people.rows() == before
    assert people.run().number == 3
    assert (len(people.rows()), len(people.rows("out.bad"))) == (1, 2)


def test_a_new_privacy_rule_erases_what_replace_left_and_stops_an_append(people):
    people.run()
    steps = [{"privacy": {"name": "tokenize"}}]
    assert "privacy rules or keys" in people.failure(steps=steps, target={"table": "out.t", "mode": "append"})
    people.run(target={"table": "out.t"})
    assert leaks(people.folder, "SECRET") == [("in.csv", "SECRET")]
    assert people.run(target={"table": "out.t", "mode": "append"}).rows == 3


def test_a_preview_writes_nothing_and_the_dashboards_hides_what_will_be_protected(people):
    steps = [{"validate": [{"column": "age", "max": 99}]}, {"privacy": {"name": {"method": "constant", "value": "x"}}}]
    assert people.preview("s", steps=steps).rows[0] == ["1", "SECRETann", "30"]
    assert people.preview("s", hides=True).rows[0] == ["1", "x", "30"]
    assert [row[-1] for row in people.preview("1").rows] == ["true", "true", "false"]
    assert people.preview().rows == [["1", "x", "30", "true"], ["2", "x", None, "true"]]
    assert sorted(people.tree(".")) == ["in.csv", "lakehouse.yaml"]


def test_tables_and_queries_of_each_kind_of_database_keep_their_types(pipes, db, maria):
    id_, lite = uuid.uuid4(), SqliteFile(pipes.folder / "lite.db")
    db(f"""CREATE TABLE t(id int, u uuid, tags text[], at timestamptz, n numeric(5,2), until date);
           INSERT INTO t VALUES (1, '{id_}', '{{a,NULL}}', '2024-01-02 03:04+01', 1.5, 'infinity')""")
    maria("CREATE TABLE t(id int, v text CHARSET latin1, n decimal(4,1)); INSERT INTO t VALUES (1, 'é\\\\''', 2.5)")
    lite("CREATE TABLE t(id INTEGER, x REAL); INSERT INTO t VALUES (1, 0.5), (2, 1)")
    for name, each in {"pg": db, "my": maria, "lite": lite}.items():
        pipes.connect(name, each.url)
    sources = {
        "a": {"connection": "pg", "table": "public.t"},
        "b": {"connection": "my", "query": "SELECT id, v, n * 2 AS twice, '$v' AS said FROM t WHERE v = $v;"},
        "c": {"connection": "lite", "query": "SELECT id, x FROM t WHERE $v <> ''"},
        "d": {"connection": "pg", "query": "SELECT id, $v::text AS echo FROM t WHERE id >= $least -- it's (one"},
    }
    joined = [{"sql": "FROM a JOIN b USING (id) JOIN c USING (id) JOIN d USING (id)"}]
    settings = {"steps": joined, "variables": {"v": "é\\'", "least": 1}, "target": {"table": "out.t"}}
    assert "types: {until: string}" in pipes.failure(sources=sources, **settings)
    sources["a"]["types"] = {"until": "string"}
    pipes.run(sources=sources)
    at = datetime.datetime(2024, 1, 2, 2, 4, tzinfo=datetime.UTC)
    assert pipes.rows() == [(1, id_, ["a", None], at, Decimal("1.5"), "infinity", "é\\'", 5, "$v", 0.5, "é\\'")]
    db("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING id'")
    assert "read-only" in pipes.failure(sources={"a": {"connection": "pg", "query": "SELECT wipe()"}}, steps=None)


def test_another_projects_history_is_a_source_and_an_onboardings_table_is_no_target(pipes, db):
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    with Pipeline(db, pipes.folder / "other") as other:
        other.sync()
        db("UPDATE t SET v = 'b'")
        other.sync()
    other.file.write_text(other.file.read_text().replace(db.url, "postgresql://app:${NOT_SET}@nowhere/db"))
    source = {"table": "shop_public.t__history", "project": "other/lakehouse.yaml", "columns": ["v", "hdr__is_current"]}
    pipes.run(sources={"h": source}, target={"table": "out.t"})
    assert pipes.rows() == [("a", False), ("b", True)]
    pipes.sections["lake"] = {"location": "other/lake"}
    assert "belongs to an onboarding" in pipes.failure(target={"table": "shop_public.t"})
