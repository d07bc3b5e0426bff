"""read_from names a replica of the onboarding's source."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.project import parse_project

FILE = """\
connections:
  db: postgresql://app:hunter22@primary/shop
  replica: postgres://app:hunter22@replica/shop
  other: mysql://app:hunter22@other/shop
  file: sqlite:///shop.db
onboardings:
  shop:
    include: ["public.%"]
"""


def onboarding(tmp_path, source, more=""):
    text = f"{FILE}    source: {source}\n    {more}\n"
    return parse_project(text.encode(), tmp_path / "lakehouse.yaml").onboardings[0]


@pytest.mark.parametrize(
    ("source", "replica", "expected"),
    [
        ("db", "replcia", "expected the name of a connection"),
        ("db", "''", "expected the name of a connection"),
        ("db", "postgresql://app:hunter22@replica/shop", "expected the name of a connection"),
        ("db", "db", "without read_from, db itself is read"),
        ("db", "other", "the URL of other does not start with postgresql://"),
        ("file", "replica", "only PostgreSQL and MySQL are read from a replica"),
        ("db", "[replica]", "expected"),
        ("db", "true", "expected"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, source, replica, expected):
    with pytest.raises(LakehouseError, match=f"line 10: onboardings.shop.read_from: .*{expected}") as raised:
        onboarding(tmp_path, source, f"read_from: {replica}")
    assert "hunter22" not in str(raised.value)


def test_naming_a_replica_makes_prepare_due_so_that_it_is_checked(tmp_path):
    plain, replicated = onboarding(tmp_path, "db"), onboarding(tmp_path, "db", "read_from: replica")
    assert replicated.replica_url.endswith("@replica/shop")
    assert replicated.settings.digest != plain.settings.digest
    assert onboarding(tmp_path, "db", "read_from:").settings.read_from is None
