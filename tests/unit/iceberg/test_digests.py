import numpy as np
import pyarrow as pa
import pytest

from connectors.iceberg import sorted_runs as runs
from connectors.iceberg.digests import digest


@pytest.mark.parametrize(
    "values",
    [
        pa.array([None, "", "\0", "\0\0\0\0", "a", "a\0", "x" * 511, "x" * 512, "x" * 5000, "x" * 4999 + "y"]),
        pa.array([None, 0, 1, 2**32, -1, 2**63 - 1]),
        pa.array([None, 0.0, -0.0, float("nan"), float("inf")]),
        pa.array([None, True, False]),
        pa.array([None, [], [None], [""], ["", ""], ["a", "b"], ["b", "a"], ["ab"]]),
    ],
    ids=lambda values: str(values.type),
)
def test_a_digest_tells_values_apart_and_does_not_depend_on_their_neighbours(values):
    together = digest([values], b"seed")
    assert len(np.unique(together, axis=0)) == len(values)
    assert together.tolist() == [digest([values[at : at + 1]], b"seed")[0].tolist() for at in range(len(values))]


def test_a_digest_tells_which_column_a_value_is_in():
    rows = digest([pa.array(["ab", "a", None, "a"]), pa.array(["", "b", "a", None])], b"seed")
    assert len(np.unique(rows, axis=0)) == 4


def test_digests_that_share_their_first_half_are_still_told_apart():
    entries = runs.in_order(np.array([[5, 9, 0], [5, 1, 1], [5, 9, 2], [2, 2, 3], [5, 4, 4]], np.uint64))
    assert entries[:, 2].tolist() == [3, 1, 4, 0, 2]
    assert runs.repeats(entries).tolist() == [False, False, False, False, True]
    assert runs.find(entries, np.array([[5, 4], [5, 5], [9, 9], [2, 2]], np.uint64)).tolist() == [2, -1, -1, 0]


@pytest.mark.parametrize("spread", [4, 2**12, 2**64])
def test_entries_are_sorted_by_every_bit_and_equal_ones_keep_their_order(spread):
    digests = np.random.default_rng(0).integers(0, (spread, 2), (3000, 2), np.uint64)
    entries = np.column_stack([np.tile(digests, (2, 1)), np.arange(6000, dtype=np.uint64)])
    assert runs.in_order(entries).tolist() == sorted(entries.tolist())


@pytest.mark.parametrize(("count", "greatest"), [(1, 2**64), (40, 2**64), (100_000, 2**64), (5000, 1000)])
def test_every_digest_of_a_run_is_found_however_they_are_spread_and_no_other(count, greatest):
    entries = runs.in_order(np.random.default_rng(0).integers(0, (greatest, 2**64), (count, 2), np.uint64))
    assert runs.find(entries, entries).tolist() == list(range(count))
    assert set(runs.find(entries, entries + np.uint64(1)).tolist()) == {-1}
