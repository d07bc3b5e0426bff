"""Real servers and sample data for tests, and what happens when one is missing."""

import os
import time
from pathlib import Path

import pytest

from lakehouse.demo.postgres import find_binaries

ROOT = Path(__file__).parents[2]
QUICK = {"fsync": "off", "max_replication_slots": "20", "max_wal_senders": "20", "autovacuum": "off"}


def missing(reason):
    """On a user's machine the test is skipped. In CI nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def postgres_binaries():
    version = os.environ.get("LAKEHOUSE_TEST_POSTGRES")
    return find_binaries(int(version) if version else None) or missing(f"PostgreSQL {version or ''} is not installed")


def sample(name):
    folder = Path(os.environ.get("LAKEHOUSE_SAMPLES", ROOT.parent / "shared" / "samples"), name)
    return folder if folder.is_dir() else missing(f"The sample database is not at {folder}")


def wait_until(condition, seconds=60, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "waited in vain"
        # A costly condition is tried less often, or it would take the processor from what it waits for.
        time.sleep(max(pause, min(3 * (time.thread_time() - before), 10 * pause)))
