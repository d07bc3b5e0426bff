"""Which equal rows were there at a read's start."""

import random

import numpy as np

from tasks.storage.target.keyless_rows import DELETED, INSERTED, READ, at_start


def test_equal_rows_begin_with_the_true_count_wherever_their_chunk_was_read():
    rng, entries, expected = random.Random(1), [], []
    for group in range(2000):
        counts, changes = [rng.randrange(3)], []
        for position in range(rng.randrange(9)):
            is_delete = counts[-1] > 0 and rng.random() < 0.6
            counts.append(counts[-1] + (-1 if is_delete else 1))
            changes.append((group, DELETED if is_delete else INSERTED, position))
        read_at = rng.randrange(len(counts))
        entries += [(group, READ, read_at)] * counts[read_at] + changes
        expected.append(counts[0])
    groups, kinds, positions = np.array(entries, np.uint64).T
    kept = at_start(np.append(False, groups[1:] == groups[:-1]), kinds, positions)
    assert np.bincount(groups[kept].astype(int), minlength=len(expected)).tolist() == expected
    assert INSERTED not in kinds[kept]
