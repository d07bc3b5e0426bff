"""The dashboard's previews never show in clear what the pipe protects later."""

import pytest

from tests.support.pipes import Pipes

MASK = {"method": "mask", "keep_last": 2}
FUNCTIONS = "def renamed(batch):\n    return batch.rename_columns(['id', 'out', 'age'])\n"


@pytest.fixture
def people(tmp_path):
    pipes = Pipes(tmp_path)
    pipes.write("in.csv", "id,name,age\n1,SECRETann,30\n2,SECRETbob,200\n")
    pipes.write("own.py", FUNCTIONS)
    pipes.configure(sources={"s": {"file": "in.csv"}}, target={"table": "out.t"})
    return pipes


@pytest.mark.parametrize(
    "steps",
    [
        [{"rename": {"name": "out"}}],
        [{"rename": {"name": "a"}}, {"filter": "id > 0"}, {"select": ["id", "a"]}, {"rename": {"a": "out"}}],
        [{"rename": {"name": "age", "age": "name"}}, {"rename": {"age": "out"}}],
        [{"sql": "SELECT id, name || '!' AS out FROM s"}],
        [{"sql": "SELECT id, name AS out, name || '!' AS spare FROM s"}, {"select": ["id", "out"]}],
        [{"sql": "SELECT s::VARCHAR AS out FROM s"}],
        [{"sql": "SELECT * REPLACE (name AS id) FROM s"}, {"select": ["id"]}, {"rename": {"id": "out"}}],
        [{"sql": "SELECT name AS out, * FROM s t(out, name, age)"}, {"sql": "SELECT name AS out FROM s"}],
        [{"sql": "SELECT #2 AS out FROM previous"}],
        [{"sql": "SELECT COLUMNS('na.*') AS out FROM query_table('s')"}],
        [{"sql": "SELECT 'x' AS out UNION ALL SELECT max(name) FROM s"}],
        [{"sql": "SELECT {'n': name} AS packed FROM s"}, {"sql": "SELECT packed.n AS out FROM previous"}],
        [{"python": "own.py:renamed"}],
        [{"privacy": {"name": {"method": "regex", "pattern": "b"}}}, {"sql": "SELECT name AS out FROM previous"}],
    ],
)
def test_no_preview_shows_what_is_protected_under_another_name(people, steps):
    people.configure(steps=[*steps, {"privacy": {"out": MASK}}])
    for step in ("s", *map(str, range(1, len(steps) + 2))):
        sample = people.preview(step, hides=True)
        assert sample.rows
        assert "SECRET" not in repr(sample), step


def test_a_preview_shows_the_other_columns_and_says_what_it_did(people):
    steps = [{"rename": {"name": "out"}}, {"sql": "SELECT out, age + 1 AS n FROM previous"}, {"privacy": {"n": "mask"}}]
    sample = people.preview("s", hides=True, steps=steps)
    assert sample.rows[0] == ["1", "SECRETann", "(withheld)"]
    assert sample.note == "Withheld, as they may hold what a privacy step protects: age."
    sample = people.preview("s", hides=True, steps=[steps[0], {"privacy": {"out": MASK}}])
    assert sample.rows[0] == ["1", "*******nn", "30"]
    assert sample.note == "Shown under their later privacy rules: name."


@pytest.mark.parametrize(
    "sql", ["FROM s", "SELECT id, age, name FROM previous WHERE age > 0", "SELECT *, 1 one FROM s"]
)
def test_a_column_that_sql_only_passes_on_is_shown_under_its_rule(people, sql):
    sample = people.preview("s", hides=True, steps=[{"sql": sql}, {"privacy": {"name": MASK}}])
    assert sample.rows[0] == ["1", "*******nn", "30"]


def test_a_preview_shows_nothing_while_a_broken_step_hides_what_is_protected(people):
    sample = people.preview("s", hides=True, steps=[{"sql": "SELECT nmae AS out FROM s"}, {"privacy": {"out": MASK}}])
    assert sample.rows[0] == ["(withheld)"] * 3
    assert "a later step fails" in sample.note


def test_a_preview_of_a_branch_that_goes_past_the_privacy_step_hides_too(people):
    steps = [{"privacy": {"name": MASK}}, {"input": "s", "filter": "age < 99"}, {"input": "step_1", "select": ["name"]}]
    assert people.preview("2", hides=True, steps=steps).rows == [["1", "*******nn", "30"]]
