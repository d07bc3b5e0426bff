import re
from importlib.metadata import version

import pytest
from typer.core import TyperOption
from typer.main import get_command
from typer.testing import CliRunner

from lakehouse.cli.main import app


def commands_under(command, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands_under(each, (*words, name))


COMMANDS = {" ".join(words): command for words, command in commands_under(get_command(app))}


def printed(*arguments):
    result = CliRunner().invoke(app, arguments, env={"COLUMNS": "200", "NO_COLOR": "1"})
    assert result.exit_code == 0, result.output
    return result.output


def test_help_lists_every_command_in_one_of_five_panels():
    text = printed("--help")
    assert re.findall(r"─ (\w[\w ]*) ─", text) == ["Options", "Set up", "Run", "Read", "Maintain", "Pipes"]
    assert sorted(re.findall(r"^│ (\w+)", text, re.MULTILINE)) == sorted(COMMANDS[""].commands)


@pytest.mark.parametrize("name", COMMANDS)
def test_no_help_shows_a_python_type(name):
    assert re.findall(r"<[\w\[\]|, ]+>|\b(?:bool|str|float|int)\b", printed(*name.split(), "--help")) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_is_explained_and_every_value_has_a_placeholder(name):
    parameters = COMMANDS[name].params
    assert [each.name for each in parameters if not each.help] == []
    with_values = [each for each in parameters if isinstance(each, TyperOption) and not each.is_flag]
    text = printed(*name.split(), "--help")
    assert [each.name for each in with_values if not each.metavar or each.metavar not in text] == []


def test_version_prints_the_installed_version():
    assert printed("--version") == f"lakehouse {version('lakehouse')}\n"


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("status", "lakehouse.yaml"),
        ("-p a.yaml status", "a.yaml"),
        ("status -p b.yaml", "b.yaml"),
        ("-p a.yaml status -p lakehouse.yaml", "lakehouse.yaml"),
        ("-p a.yaml pipe runs x", "a.yaml"),
        ("-p a.yaml pipe runs x -p b.yaml", "b.yaml"),
    ],
)
def test_the_project_file_may_be_named_before_the_command_or_after_it(typed, read, monkeypatch):
    def load_project(path):
        raise LookupError(str(path))

    monkeypatch.setattr("lakehouse.config.project.load_project", load_project)
    monkeypatch.setattr("connectors.logs.configure_logs", lambda: None)
    assert CliRunner().invoke(app, typed.split()).exception.args == (read,)
