"""What a preview of a source may show, given the steps after it."""

from tasks.pipes.lineage import ColumnLineage, PreviewMask
from tasks.privacy.rules import Protection

RULE = Protection(method="constant", value="x")


def people():
    lineage = ColumnLineage()
    lineage.read("people", ["id", "email"])
    return lineage


def test_a_column_is_shown_under_the_rule_that_it_gets_by_another_name():
    lineage = people()
    lineage.passed_on("renamed", "people", {"id": "id", "contact": "email"})
    lineage.protected("safe", "renamed", {"contact": RULE})
    assert lineage.mask("people", {}) == PreviewMask({"email": [RULE]}, [])


def test_a_column_that_a_protected_one_is_computed_from_is_withheld():
    lineage = people()
    lineage.derived("computed", {"domain": [lineage.columns["people"]["email"]]})
    lineage.protected("safe", "computed", {"domain": RULE})
    assert lineage.mask("people", {}) == PreviewMask({}, ["email"])


def test_every_column_is_withheld_if_a_protected_one_could_come_from_any():
    lineage = people()
    lineage.derived("computed", {"anything": None})
    lineage.protected("safe", "computed", {"anything": RULE})
    assert lineage.mask("people", {}).withheld == ["id", "email"]
