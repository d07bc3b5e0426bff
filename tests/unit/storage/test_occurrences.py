"""Numbering the equal rows of a table that has no key."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tasks.header_columns import KEY, MOVED, OPERATION
from tasks.storage.target.occurrences import count_equal_rows, with_keys
from tests.support.seeds import seeds


class Stored:
    """A table that has so many rows with each hash."""

    def __init__(self, **counts):
        self.counts = Counter(counts)
        self.probes = 0

    def is_live(self, keys):
        self.probes += len(keys)
        parts = (key.split("-") for key in keys.to_pylist())
        return np.array([int(number) <= self.counts[hash_] for hash_, number in parts], np.bool_)


def keyed(stored, *changes):
    """Each change is an operation and a hash. M is the insert that completes an update."""
    operations, hashes = zip(*changes, strict=True)
    columns = {
        KEY: hashes,
        OPERATION: [each.replace("M", "I") for each in operations],
        MOVED: [each == "M" for each in operations],
    }
    found = with_keys(pa.table(columns), stored.is_live)
    return [("M" if row[MOVED] else row[OPERATION]) + row[KEY] for row in found.rows.to_pylist()], found.lacks_rows


def test_an_insert_takes_the_next_number_and_a_delete_the_highest():
    found = keyed(Stored(a=2), "Ia", "Ib", "Da", "Da", "Mb", "Ia")
    assert found == (["Ia-3", "Ib-1", "Da-3", "Da-2", "Mb-2", "Ia-2"], False)


def test_an_update_that_changes_nothing_makes_no_version():
    assert keyed(Stored(a=1), "Da", "Ma") == ([], False)
    assert keyed(Stored(a=1), "Da", "Ma", "Da", "Ia") == (["Da-1", "Ia-1"], False)


def test_a_change_whose_old_row_is_unknown_is_left_out_and_reported():
    assert keyed(Stored(a=1), "Da", "Db", "Mc", "Ib") == (["Da-1", "Ic-1", "Ib-1"], True)
    assert keyed(Stored(a=1), "Ua") == ([], True)


def test_a_million_equal_rows_are_counted_in_forty_probes():
    stored = Stored(a=1_000_000)
    assert count_equal_rows(pa.array(["a"]), stored.is_live).tolist() == [1_000_000]
    assert stored.probes <= 40


def test_every_small_count_is_found():
    stored = Stored(**{f"h{count}": count for count in range(70)})
    assert count_equal_rows(pa.array(list(stored.counts)), stored.is_live).tolist() == list(range(70))


@pytest.mark.parametrize("seed", seeds(20))
def test_random_changes_are_numbered_as_by_a_model(seed):
    rng = random.Random(seed)
    counts = {each: rng.choice([0, 0, 1, 5]) for each in "abcd"}
    changes = [rng.choice("IDD") + rng.choice("abcd") for _ in range(rng.randint(1, 40))]
    found, expected = keyed(Stored(**counts), *changes), []
    for operation, hash_ in changes:
        counts[hash_] += operation == "I"
        expected += [f"{operation}{hash_}-{counts[hash_]}"] if counts[hash_] else []
        counts[hash_] -= operation == "D" and counts[hash_] > 0
    assert found == (expected, len(expected) < len(changes))
