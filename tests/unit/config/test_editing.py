"""Adding an onboarding to a project file."""

import os

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.draft import ConnectionChoice, OnboardingDraft
from lakehouse.config.editing import add_onboarding
from lakehouse.config.project import load_project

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


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_existing_file_keeps_its_comments_layout_and_mode(tmp_path, ending):
    path, before = tmp_path / "lakehouse.yaml", EXISTING.replace("\n", ending).encode()
    path.write_bytes(before)
    path.chmod(0o640)
    add_onboarding(
        path,
        OnboardingDraft(name="new", connection=ConnectionChoice(name="db"), include=["%.%"], description="no"),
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
    draft = OnboardingDraft(name=name, connection=ConnectionChoice(url="postgresql://u:pw-1@h/d"), include=["%.%"])
    with pytest.raises(LakehouseError, match=words):
        add_onboarding(path, draft, refuse)
    assert (path.read_text(), dict(os.environ)) == (EXISTING, environment)
