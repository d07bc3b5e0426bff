"""Seeds for property tests. LAKEHOUSE_TEST_SEED is the first, and LAKEHOUSE_TEST_ROUNDS how many."""

import os


def seeds(rounds):
    first = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0"))
    return range(first, first + int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", rounds)))
