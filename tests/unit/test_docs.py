"""The manual points only at things that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TOP_FOLDERS = "benchmarks|connectors|deploy|docs|examples|lakehouse|tasks|tests"
# Not the end of a longer path or of a URL, as in /var/lib/lakehouse/cache.
SOURCE_PATH = re.compile(rf"(?<![\w/.:~-])(?:{TOP_FOLDERS})/[\w/.*-]*(?<!\.)")
NAMED_FUNCTION = re.compile(r"`([\w.]+)`\s+in\s+`([\w/]+\.py)`")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def relative_links(page):
    """Each link as it is written, the file that it leads to, and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        link
        for link, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@each_page
def test_every_source_path_that_a_page_names_exists(page):
    paths = SOURCE_PATH.findall(re.sub(r"```yaml.*?```", "", page.read_text(), flags=re.DOTALL))
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("/")))] == []


@each_page
def test_a_name_that_is_said_to_be_in_a_file_is_defined_there(page):
    absent = [
        (name, path)
        for name, path in NAMED_FUNCTION.findall(prose(page))
        for part in name.split(".")
        if not re.search(rf"\b(def|class) {part}\b|^{part}\b", (ROOT / path).read_text(), re.MULTILINE)
    ]
    assert absent == []


def test_the_readme_leads_to_every_page():
    linked = {target for _, target, _ in relative_links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()
