"""The wheel, installed as a user would install it: alone, and away from the checkout."""

import json
import os
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.timeout(900)


def run(*command, folder, env=None):
    outside = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=folder, env=outside | (env or {}), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so a file that either of them lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The command, in an environment that has only the wheel and what it asks for."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel, folder=folder)
    return folder / "bin" / "lakehouse"


def test_wheel_holds_every_source_file_and_nothing_else(wheel):
    files = (path for package in ("lakehouse", "tasks", "connectors") for path in (ROOT / package).rglob("*"))
    sources = {path.relative_to(ROOT).as_posix() for path in files if path.is_file() and path.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_installed_wheel_follows_a_database(db, installed, tmp_path):
    def lakehouse(*arguments):
        return run(installed, *arguments, folder=tmp_path, env={f"{db.name.upper()}_PASSWORD": db.server.password})

    def query(sql):
        return [tuple(row.values()) for row in json.loads(lakehouse("query", sql, "--format", "json"))]

    db("CREATE TABLE t(id int PRIMARY KEY, v text, at timestamptz DEFAULT now()); CREATE VIEW w AS SELECT v FROM t")
    db("INSERT INTO t VALUES (1, 'first'), (2, 'doomed')")
    lakehouse("init", db.url)
    lakehouse("run", "--once")
    db("UPDATE t SET v = 'second' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'new')")
    lakehouse("run", "--once")

    namespace = f"{db.name}_public"
    assert query(f"SELECT id, v FROM {namespace}.t ORDER BY id") == [(1, "second"), (3, "new")]
    history = f"SELECT v, hdr__is_current FROM {namespace}.t__history WHERE id = 1 ORDER BY hdr__change_seq"
    assert query(history) == [("first", False), ("second", True)]
    findings = json.loads(lakehouse("verify", "--json"))
    assert {each["dataset"]: each["result"] for each in findings} == {"public.t": "equal", "public.w": "equal"}
