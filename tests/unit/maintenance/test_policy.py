import pytest

from tasks.maintenance.policy import ROUTINE, FileStats, spanning, to_expire, to_rewrite

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("deleted", "age", "is_rewritten"), [(290, 499, False), (300, 0, True), (99, 500, False), (100, 500, True)]
)
def test_a_file_that_has_lasted_is_rewritten_with_fewer_deletes(deleted, age, is_rewritten):
    file = FileStats("a", size=50 << 20, rows=1000, deleted=deleted, age=age)
    assert to_rewrite([file], ROUTINE) == [file] * is_rewritten


@pytest.mark.parametrize(
    ("sequences", "pinned", "expired"),
    [
        ([1, 2, 3], [], []),
        ([1, 2, 3, 4, 5], [], [1, 2]),
        ([1, 2, 3, 4, 5], [1], [2]),
        ([1, 8, 9], [], [1]),
        ([], [], []),
    ],
)
def test_the_snapshots_that_stay_follow_one_another_unless_pinned(sequences, pinned, expired):
    assert to_expire({each: each for each in sequences}, pinned, 3) == expired


def test_a_few_snapshots_span_the_window_from_one_before_it():
    assert spanning(range(0, 1000, 10), window=400, now=995) == {500, 600, 700, 800, 900}
