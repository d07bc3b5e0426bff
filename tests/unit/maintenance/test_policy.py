import pytest

from tasks.maintenance.policy import (
    REWRITE_BYTES,
    ROUTINE,
    SPARING,
    THOROUGH,
    FileStats,
    anchor_time,
    held_by,
    one_step,
    own_delete_files,
    spanning,
    to_expire,
    to_merge,
    to_rewrite,
    to_set_apart,
)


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


def files(count, size, deleted=0):
    return [FileStats(f"{size}-{number}", size, rows=1000, deleted=deleted) for number in range(count)]


def test_small_files_wait_until_their_own_tier_has_enough_of_them():
    assert to_merge(files(7, 1 << 10) + files(7, 512 << 10), ROUTINE) == []
    assert to_merge(files(7, 1 << 10) + files(8, 512 << 10), ROUTINE) == files(8, 512 << 10)


def test_the_smallest_files_merge_first():
    assert to_merge(files(8, 512 << 10) + files(8, 1 << 10), ROUTINE) == files(8, 1 << 10)


def test_upkeep_by_hand_merges_small_files_of_any_tier_but_no_large_ones():
    small = files(1, 1 << 10) + files(1, 4 << 20)
    assert to_merge(small + files(20, 8 << 20), THOROUGH) == small


def test_a_file_is_as_large_as_its_live_rows():
    assert [files(1, 10 << 20, deleted)[0].is_small for deleted in (0, 500)] == [False, True]


def test_a_tiny_file_keeps_its_deleted_rows_until_it_merges_or_upkeep_is_run_by_hand():
    tiny = files(1, 1 << 10, deleted=900)
    assert (to_rewrite(tiny, ROUTINE), to_rewrite(tiny, THOROUGH)) == ([], tiny)


def test_a_step_is_bounded_but_always_takes_one_file():
    assert len(one_step(files(5, REWRITE_BYTES // 2))) == 2
    assert len(one_step(files(2, REWRITE_BYTES * 2))) == 1


def test_a_data_files_own_delete_file_is_the_largest_that_names_no_other():
    named = {"small": {"a": 2000}, "large": {"a": 3000}, "shared": {"a": 9000, "b": 9000}, "few": {"c": 10}}
    assert own_delete_files(named) == {"a": "large"}


def test_deletes_are_set_apart_only_when_that_makes_their_file_larger_by_a_fixed_share():
    merging, already = {"few": 1023, "new": 1024, "early": 2000, "due": 4000}, {"early": 128_000, "due": 128_000}
    assert to_set_apart(merging, already) == ["new", "due"]


def test_a_pin_holds_its_snapshot_and_a_bounded_number_after_it():
    assert held_by([10], {each: each for each in range(200)}) == set(range(10, 75))


def test_a_table_that_is_younger_than_the_window_has_no_snapshot_before_it():
    assert [anchor_time([100, 200], window=50, now=now) for now in (149, 150, 300)] == [None, 100, 200]


def test_sparing_upkeep_lets_only_the_tiniest_data_files_pile_up_for_longer():
    assert to_rewrite(files(19, 1 << 10), SPARING) == []
    assert to_rewrite(files(20, 1 << 10), SPARING) == files(20, 1 << 10)
    assert to_rewrite(files(19, 1 << 10) + files(8, 512 << 10), SPARING) == files(8, 512 << 10)
    assert to_merge(files(8, 1 << 10), SPARING) == files(8, 1 << 10)
