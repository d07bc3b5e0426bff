import json
import re

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from connectors.errors import LakehouseError
from lakehouse.config.json_schema import project_schema, schema_text
from lakehouse.config.project import parse_project
from lakehouse.config.starter import starter_for
from lakehouse.config.templates.settings import Parameter, Template
from tests.support.servers import ROOT

VARIABLES = {"METHOD": "cdc", "FLAG": "false", "COUNT": "3", "RULE": "public.%"}


def as_an_editor_reads(text):
    return YAML(typ="safe", pure=True).load(text)


def complaints(value):
    return [error.message for error in jsonschema_rs.Draft7Validator(project_schema()).iter_errors(value)]


def shop(keys):
    return f"connections: {{db: 'sqlite:///a.db'}}\nonboardings:\n  shop: {{source: db, tables: [a.b], {keys}}}"


def test_every_key_has_a_description():
    keys = []
    json.loads(schema_text(), object_hook=lambda node: keys.extend(node.get("properties", {}).items()) or node)
    assert "exclude_columns" in dict(keys)
    assert [name for name, schema in keys if not schema.get("description")] == []


def test_every_key_of_a_templates_file_has_a_description():
    fields = [*Template.model_fields.items(), *Parameter.model_fields.items()]
    assert [name for name, field in fields if not field.description] == []


def test_defaults_are_shown_as_they_would_be_written():
    keys = project_schema()["definitions"]["AlertSettings"]["properties"]
    assert (keys["lag"]["default"], keys["retained_log"]["default"]) == ("900s", "10.0GB")


def test_an_entry_that_names_a_template_has_the_keys_of_a_use():
    assert complaints({"pipes": {"p": {"template": "t.yaml", "with": {"a": [1]}, "schedule": "15m"}}}) == []
    assert complaints({"pipes": {"p": {"template": "t.yaml", "steps": []}}})
    assert complaints({"onboardings": {"o": {"template": "t.yaml", "schedule": "15m"}}})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "lake:\nconnections:\nonboardings:\napi:\nalerts:\nstatus_store:",
        "lake: {upkeep: false}",
        "lake: {upkeep: off}",
        "lake: {upkeep: '${FLAG}'}",
        "lake: {upkeep: {keep_snapshots: 5, keep_files: 1h30m}}",
        "lake: {catalog: {type: rest, rest.sigv4-enabled: true, retries: 3, prefix: }, storage: {timeout: 1.5}}",
        "api: {listen: off, token: 12345}",
        "alerts: {to: 'json://localhost/hook', lag: 10 Minutes, retained_log: 1.5 GiB}",
        "alerts: {retained_log: 1000000}",
        shop("include: public.%, exclude: ['%.tmp_%']"),
        shop("batch_interval: 500ms, history_retention: 90d, reload_schedule: '30 2 * * *'"),
        shop("update_method: '${METHOD}', history: '${FLAG}', load_workers: '${COUNT}', include: '${RULE}'"),
        shop("batch_interval: '${COUNT}s'"),
        shop("update_method: , history: , batch_interval: , include: , tasks: , datasets: "),
        shop("history: no, load_workers: '8', description: 2024, tasks: {landing: first-half}"),
        shop("history: 0"),
        shop("reload_schedule: {daily: '02:00', time_zone: Europe/Paris}, verify_schedule: weekly"),
        "pipes: {p: {sources: {a: {file: a.csv, separator: tab}}, target: {table: a.b}, memory: 1GB}}",
        shop("datasets: {a.b: {key: id, exclude_columns: [2024, true], types: {n: 'decimal(9,2)'}}, a.c: }"),
        shop("datasets: {a.b: {key: []}}"),
    ],
)
def test_what_the_loader_accepts_the_schema_accepts(text, tmp_path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    parse_project(text.encode(), tmp_path / "lakehouse.yaml")
    assert complaints(as_an_editor_reads(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "lakes: {location: here}",
        "lake: here",
        "lake: {locaton: here}",
        "lake: {upkeep: {keep_snapshot: 5}}",
        "lake: {upkeep: {keep_snapshots: 0}}",
        "lake: {upkeep: sometimes}",
        "lake: {catalog: {type: [rest]}}",
        "alerts: {retained_log: plenty}",
        "connections: {1st: 'sqlite:///a.db'}",
        "onboardings: {shop: {tables: [a.b]}}",
        "onboardings: {shop: {source: , tables: [a.b]}}",
        shop("inclde: a.b"),
        shop("reload_schedule: {dayly: '02:00'}"),
        shop("update_method: reload"),
        shop("history: maybe"),
        shop("history: 2"),
        shop("batch_interval: 5"),
        shop("history_retention: '90'"),
        shop("load_workers: 65"),
        shop("include: [[a.b]]"),
        shop("tasks: {landing: two words}"),
        shop("datasets: {a.b: {keys: [id]}}"),
        shop("datasets: {a.b: {missing_rows: drop}}"),
    ],
)
def test_a_misspelt_key_or_a_wrong_value_is_refused_by_both(text, tmp_path):
    with pytest.raises(LakehouseError):
        parse_project(text.encode(), tmp_path / "lakehouse.yaml")
    assert complaints(as_an_editor_reads(text))


def test_every_example_in_the_docs_and_the_starter_file_fit_the_schema():
    examples = [("lakehouse init", starter_for("postgresql://app:secret@db.example.com/shop")[0])]
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        examples += [(page.name, text) for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert "project-file.md" in dict(examples)
    for page, text in examples:
        example = as_an_editor_reads(text)
        if "parameters" in (example or {}):  # A template's own file, which is no project file.
            continue
        # An example may show only the keys that its page is about.
        for onboarding in ((example or {}).get("onboardings") or {}).values():
            onboarding.setdefault("source", "db")
        assert complaints(example) == [], page
