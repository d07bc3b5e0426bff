"""What becomes of a template's instances, from the command line and on a schedule."""

import json
import subprocess

import pytest
import yaml

from lakehouse.daemon import pipe_scheduler as scheduler
from lakehouse.status.collect import read_status
from tests.support.sqlite import SqliteFile

TEMPLATE = """
parameters: {name: text, sample: {type: layout, default: a.csv}}
pipe:
  sources: {s: {file: "{{sample.file}}"}}
  target: {table: "out.{{name}}"}
  schedule: 30d
"""


@pytest.fixture
def use(pipes):
    pipes.write("t.yaml", TEMPLATE)
    pipes.write("a.csv", "id\n1\n")
    pipes.write("rows.csv", "name,sample\na,\nb,b.csv\n")
    pipes.configure(template="t.yaml", for_each={"file": "rows.csv"})
    return pipes


@pytest.fixture
def tick(use, monkeypatch):
    """Reads for_each again, and gives the pipes whose processes are started. Those die at once."""
    started, project = [], use.project
    daemon = scheduler.PipeScheduler(lambda: project, dict, None)

    def start(pipe, *_):
        started.append(pipe.name)
        with subprocess.Popen(["false"]) as process:
            return process

    def tick():
        started.clear()
        daemon._tick()
        return started

    monkeypatch.setattr(scheduler, "_EXPAND_EVERY", -1)
    monkeypatch.setattr(scheduler, "start_run", start)
    return tick


def states(pipes):
    return {each.name: each.state for each in read_status(pipes.project).pipes}


@pytest.mark.parametrize(("name", "expected"), [("p_a", ("done", "new")), ("p_%", ("done", "failed"))])
def test_an_instance_that_is_run_by_its_own_name_is_in_the_status(use, name, expected):
    use.cli("pipe", "run", name, status=int("failed" in expected))
    assert states(use) == dict(zip(["p_a", "p_b"], expected, strict=True))
    assert "p_a" in [each["pipe"] for each in json.loads(use.cli("pipe", "runs", "p", "--json").stdout)]
    assert {each.schedule for each in read_status(use.project).pipes} != {None}


def test_a_for_each_that_cannot_be_read_is_a_failure_until_it_can(use):
    (use.folder / "rows.csv").unlink()
    use.cli("pipe", "run", "p", status=1)
    assert states(use) == {"p": "failed"}
    use.write("rows.csv", "name\na\n")
    use.cli("pipe", "run", "p")
    assert states(use) == {"p_a": "done"}


def test_an_instance_that_could_not_be_made_keeps_its_turn(use, tick):
    assert (tick(), states(use)["p_b"]) == (["p_a"], "failed")
    use.write("b.csv", "id\n2\n")
    assert tick() == ["p_b"]


def test_an_instance_leaves_the_status_with_its_row(use, tick):
    tick()
    use.write("rows.csv", "name\na\n")
    tick()
    assert list(states(use)) == ["p_a"]


def test_a_process_that_dies_before_its_run_is_on_record_has_failed(use, tick):
    tick()
    tick()
    assert states(use)["p_a"] == "failed"


def test_two_uses_never_share_an_instance(use):
    use.write("rows.csv", "name\neu_a\n")
    use.write("eu.csv", "name\na\n")
    use.file.write_text(yaml.safe_dump({"pipes": {"p": use.pipe, "p_eu": use.pipe | {"for_each": {"file": "eu.csv"}}}}))
    assert "Another pipe has this instance's name" in use.cli("pipe", "run", "p%", status=1).stderr
    assert states(use) == {"p-p_eu_a": "failed", "p_eu_a": "done"}


def test_an_empty_cell_does_not_make_a_purge_take_every_row(pipes):
    SqliteFile(pipes.folder / "s.db")("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pipes.connect("shop", "sqlite:///s.db", "delete")
    purge = {"action": "purge", "sources": {"s": {"connection": "shop", "table": "t", "where": "{{old}}"}}}
    pipes.write("t.yaml", yaml.safe_dump({"parameters": {"old": {"type": "sql", "optional": True}}, "pipe": purge}))
    pipes.write("rows.csv", "name,old\na,\nb,true\n")
    pipes.configure(template="t.yaml", for_each={"file": "rows.csv"})
    done = pipes.cli("pipe", "run", "p", "--yes", status=1)
    assert "p_a: where has no value" in done.stderr
    assert "p_b: 2 rows of main.t removed" in done.stdout
