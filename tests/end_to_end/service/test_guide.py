"""Guided onboarding on a terminal, and what it writes."""

import os

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.draft import Connection, OnboardingDraft
from lakehouse.config.editing import add_onboarding
from lakehouse.config.project import load_project

pytestmark = pytest.mark.once

EXISTING = """\
# Ours.
connections:
  db: "postgresql://h/d"   # the main one

onboardings:
  # The first.
  old:
    source: db
    include:
      - "a.%"              # why
"""


def test_the_interview_recovers_from_mistakes_and_writes_a_project_that_runs(pipeline):
    db = pipeline.db
    db("CREATE TABLE a(id int PRIMARY KEY); CREATE TABLE tmp_b(id int); CREATE SCHEMA s; CREATE TABLE s.c(id int)")
    pipeline.file.unlink()
    url = db.url.replace(f":{db.server.password}", "")
    answers = ["my shop", "shop", "Orders", url, "wrong", url, db.server.password]
    answers += ["orders", "public.%", "y", "%.tmp_%", "n", "s.c", "y", "", "y", "n"]
    answers += ["y", "capture", "", "", "", "y"]
    done = pipeline.cli("init", stdin="\n".join(answers) + "\n")
    assert "2 match: public.a, public.tmp_b" in done.stdout
    assert "password authentication failed" in done.stderr
    assert db.server.password not in pipeline.file.read_text()
    pipeline.cli(
        "run",
        "capture",
        "shop_storage",
        "shop_reload_landing",
        "shop_reload_storage",
        "--once",
        env={"SHOP_DB_PASSWORD": db.server.password},
    )
    assert pipeline.catalog.list_tables("shop_public") + pipeline.catalog.list_tables("shop_s") == [
        *(("shop_public", "a"), ("shop_s", "c"))
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_existing_file_keeps_its_comments_layout_and_mode(tmp_path, ending):
    path, before = tmp_path / "lakehouse.yaml", EXISTING.replace("\n", ending).encode()
    path.write_bytes(before)
    path.chmod(0o640)
    add_onboarding(
        path,
        OnboardingDraft(name="new", connection=Connection(name="db"), include=["%.%"], description="no"),
        lambda _: None,
    )
    assert path.read_bytes().startswith(before)
    assert path.stat().st_mode & 0o777 == 0o640
    new = load_project(path).onboardings[1].settings
    assert (new.include, new.description) == (["%.%"], "no")


@pytest.mark.parametrize(
    ("name", "words"), [("old", "already has old"), ("a b", "expected a name"), ("new", "not ready")]
)
def test_a_refused_onboarding_leaves_the_file_and_the_environment_alone(tmp_path, name, words):
    def refuse(_):
        raise LakehouseError("The source is not ready.")

    path, environment = tmp_path / "lakehouse.yaml", dict(os.environ)
    path.write_text(EXISTING)
    draft = OnboardingDraft(name=name, connection=Connection(url="postgresql://u:pw-1@h/d"), include=["%.%"])
    with pytest.raises(LakehouseError, match=words):
        add_onboarding(path, draft, refuse)
    assert (path.read_text(), dict(os.environ)) == (EXISTING, environment)
