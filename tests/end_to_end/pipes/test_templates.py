"""Templates take values by structure, and each instance stands or falls by itself."""

import pytest
import yaml

from connectors.errors import LakehouseError, Problem
from lakehouse.config.rendering import rendered
from lakehouse.pipes.instances import pipes_named
from lakehouse.status.collect import read_status
from tests.support.sqlite import SqliteFile

TEMPLATE = """
parameters:
  supplier: text
  note: {type: text, default: none}
  least: {type: integer, default: 0}
  file: path
  kept: {type: list, default: []}
  rules: {type: list, optional: true}
pipe:
  description: "{{note}}"
  sources:
    s: {file: "in/{{file}}"}
  steps:
    - sql: SELECT *, $note AS note FROM s WHERE id >= $least
    - select: [id, note, "{{kept}}"]
    - validate: "{{rules}}"
  target: {table: "out.{{supplier}}"}
"""


@pytest.fixture
def suppliers(pipes):
    pipes.write("t.yaml", TEMPLATE)
    pipes.write("in/a.csv", "id,v,w\n1,x,y\n2,z,\n")
    pipes.configure(template="t.yaml")
    return pipes


def instance(pipes, **values):
    [pipe] = pipes_named(pipes.project, "p", {"supplier": "a", "file": "a.csv"} | values).values()
    return pipe


def test_each_row_is_an_instance_and_one_failure_stops_only_its_own(suppliers):
    note = "x: [${HOME}] {{file}} ') --"
    suppliers.write(
        "list.csv",
        "Supplier;File;Kept;Rules;Least;Note;Contact\n"
        f"007;a.csv;v, w;;2;{note};someone\n"
        "gone;nothing.csv;;;;;\nbad;a.csv;;;many;;\n"
        "strict;a.csv;[w];[{column: w, not_null: true}];;;\n"
        "b;a.csv;;;;;\n",
    )
    suppliers.configure(for_each={"file": "list.csv"}, **{"with": {"note": "usual"}})
    said = suppliers.cli("pipe", "run", "p", status=1).stderr
    assert suppliers.rows("out.007") == [(2, note, "z", None)]
    assert suppliers.rows("out.b") == [(1, "usual"), (2, "usual")]
    assert all(
        each in said
        for each in ("p_gone: ", "p_bad: The parameter least takes a whole number", "p_strict: Rows failed")
    )
    states = {each.name: each.state for each in read_status(suppliers.project).pipes}
    assert states == {"p_007": "done", "p_gone": "failed", "p_bad": "failed", "p_strict": "failed", "p_b": "done"}

    text, faults = rendered(suppliers.project, suppliers.file, "p", {})
    suppliers.write("rendered.yaml", text.replace("out.", "again."))
    suppliers.cli("-p", "rendered.yaml", "pipe", "run", "p_007")
    assert (list(faults), suppliers.rows("again.007")) == (["p_bad"], suppliers.rows("out.007"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"file": "../secret.csv"}, "file leads out of its folder"),
        ({"file": "/etc/passwd"}, "file leads out of its folder"),
        ({"supplier": "a.b"}, "supplier could change the table"),
        ({"least": "1 OR true"}, "least takes a whole number"),
        ({"kept": "{a: b}"}, "kept takes a list"),
        ({"rules": "[{colum: id}]"}, "t.yaml, line 16: pipe.steps.validate.colum: unknown key: did you mean column?"),
    ],
)
def test_a_value_cannot_change_what_is_around_it(suppliers, values, message):
    assert message in str(instance(suppliers, **values))


def test_a_missing_or_mistyped_parameter_is_named_and_none_is_pasted_into_sql(suppliers):
    [problem] = pipes_named(suppliers.project, "p", {"file": "a.csv"}).values()
    assert problem.cause == "The parameter supplier has no value."
    with pytest.raises(LakehouseError, match=r"no parameter laest.\nDid you mean least"):
        instance(suppliers, laest="1")
    suppliers.write("t.yaml", TEMPLATE.replace("$least", "{{least}}"))
    assert isinstance(problem := instance(suppliers), Problem)
    assert "Write $least there" in problem.remedy


def test_an_onboarding_for_each_row_of_a_query_and_rendering_keeps_secrets_in_the_environment(pipes, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    SqliteFile(pipes.folder / "db.db")("CREATE TABLE tenants(name); INSERT INTO tenants VALUES ('north'), ('south')")
    pipes.write(
        "o.yaml",
        "parameters: {name: text, masked: list}\n"
        'onboarding: {source: shop, include: "{{name}}.%", datasets: {"{{name}}.t": {exclude_columns: "{{masked}}"}}}',
    )
    use = {
        "template": "o.yaml",
        "with": {"masked": ["a", "b"]},
        "for_each": {"connection": "db", "query": "SELECT * FROM tenants"},
    }
    connections = {"db": "sqlite:///db.db", "shop": "postgresql://app:${PASSWORD}@127.0.0.1:9/shop"}
    pipes.file.write_text(yaml.safe_dump({"connections": connections, "onboardings": {"shop": use}}))
    before = [(each.name, each.settings, each.url) for each in pipes.project.onboardings]
    assert [(name, each.include) for name, each, _ in before] == [
        ("shop_north", ["north.%"]),
        ("shop_south", ["south.%"]),
    ]
    pipes.file.write_text(rendered(pipes.project, pipes.file, "shop", {})[0])
    assert [(each.name, each.settings, each.url) for each in pipes.project.onboardings] == before
    assert ("hunter2" in pipes.file.read_text(), "template" in pipes.file.read_text()) == (False, False)
