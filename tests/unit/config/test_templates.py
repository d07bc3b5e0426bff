"""A template's parameters are typed, and their values are put in by structure, never parsed."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.project import parse_project
from lakehouse.config.templates.injection import Value, injected
from lakehouse.config.templates.settings import Parameter
from lakehouse.config.templates.values import typed
from lakehouse.config.yaml_tree import Expanded

TEMPLATE = """\
parameters: {name: text, limit: {type: integer, default: 5}, keep: {type: list, optional: true}}
pipe:
  sources: {rows: {file: "in/{{name}}.csv"}}
  steps: [{filter: n < $limit}, {select: "{{keep}}"}]
  target: {table: "out.{{name}}"}
"""


@pytest.fixture
def instance(tmp_path):
    def instance(values, **from_the_command_line):
        (tmp_path / "t.yaml").write_text(TEMPLATE)
        project = parse_project(f"pipes: {{p: {{template: t.yaml, with: {values}}}}}".encode(), tmp_path / "p.yaml")
        return project.pipes["p"].pipes(from_the_command_line)["p"]

    return instance


def test_a_value_fills_its_placeholders_and_is_bound_in_sql(instance):
    settings = instance("{name: a, keep: [n]}").settings
    assert (settings.sources["rows"].file, settings.target.table) == ("in/a.csv", "out.a")
    assert (settings.steps[0].filter, settings.variables, settings.steps[1].select) == (
        "n < $limit",
        {"limit": "5"},
        ["n"],
    )


def test_the_command_line_comes_before_the_project_file(instance):
    assert instance("{name: a, limit: 7}", limit="9").settings.variables == {"limit": "9"}


def test_a_step_that_is_only_an_optional_parameter_goes_without_it(instance):
    assert [step.kind for step in instance("{name: a}").settings.steps] == ["filter"]


def test_a_missing_value_is_the_instances_fault_and_a_misspelt_parameter_the_uses(instance):
    assert instance("{}").cause == "The parameter name has no value."
    with pytest.raises(LakehouseError, match="Did you mean limit"):
        instance("{name: a, limt: 1}")


@pytest.mark.parametrize(
    ("type_", "given", "value"),
    [
        ("integer", " -12 ", "-12"),
        ("number", "1.5", "1.5"),
        ("boolean", "Yes", "true"),
        ("date", "20270131", "2027-01-31"),
        ("list", "a, b", ["a", "b"]),
        ("mapping", "a: '${HOME}'", {"a": "${HOME}"}),
    ],
)
def test_text_is_read_as_its_parameters_type_and_never_reads_the_environment(type_, given, value):
    assert typed("v", Parameter(type=type_), given, None) == value


@pytest.mark.parametrize(("type_", "given"), [("integer", "1.5"), ("boolean", "maybe"), ("date", "soon"), ("text", [])])
def test_a_value_of_another_type_is_refused(type_, given):
    with pytest.raises(LakehouseError, match="The parameter v takes"):
        typed("v", Parameter(type=type_), given, None)


@pytest.mark.parametrize(
    ("node", "type_", "content", "message"),
    [
        ({"file": "{{v}}/etc/x"}, "path", "", "leads out"),
        ({"file": ".{{v}}"}, "path", "./x", "leads out"),
        ({"files": "in/{{v}}/*"}, "path", ".", "leads out"),
        ({"files": "in/{{v}}/*"}, "path", "**", "wildcard"),
        ({"sources": {"types": {"where": "{{v}}"}}}, "text", "true", "into the SQL"),
        ({"older_than": "{{v.age}}"}, "mapping", {"aeg": "9d"}, "has no age"),
    ],
)
def test_a_value_cannot_widen_a_scope(node, type_, content, message):
    with pytest.raises(LakehouseError, match=message):
        injected(node, {"v": Value(type_, content, is_from_data=True)})


def test_a_value_is_not_rendered_as_a_name_in_the_environment():
    node = {"description": Expanded.of("a {{v}}", "${A} {{v}}")}
    made = injected(node, {"v": Value("text", "${SECRET}", is_from_data=True)})
    assert made["description"].written == "${A} $${SECRET}"
