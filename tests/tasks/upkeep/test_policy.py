import pytest

from tasks.upkeep.policy import ROUTINE, FileFacts, to_rewrite

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("deleted", "age", "is_rewritten"), [(290, 499, False), (300, 0, True), (99, 500, False), (100, 500, True)]
)
def test_a_file_that_has_lasted_is_rewritten_with_fewer_deletes(deleted, age, is_rewritten):
    file = FileFacts("a", size=50 << 20, rows=1000, deleted=deleted, age=age)
    assert to_rewrite([file], ROUTINE) == [file] * is_rewritten
