"""The real daemon follows PostgreSQL, MySQL and Kafka under live writes and DDL, and suffers seeded faults.

Invariants, checked every few faults and at the end:
1. Each current table equals its source.
2. The history of each audited table has each committed change exactly once, in the order of commit. A table
   that is first loaded under writes may lack only those that such a load leaves out, and has no version made up.
3. Every history is numbered without a gap or a repeat, and its open versions are the current rows.
4. A history made by comparing never repeats a version, goes back, or makes one up.
5. No file that a snapshot refers to is missing.
6. The daemon recovers by itself. It ends only when it is killed, or stands down for another.
7. Its log has no unexplained error, no row's value and no password.

LAKEHOUSE_TEST_SEED is the seed. LAKEHOUSE_TEST_FAULTS is how many, in both lakes together.
Without it, each kind of fault comes once.
"""

import os
import random
import time
from collections import Counter

import pytest

from tests.chaos import faults
from tests.chaos.rig import on_disk, on_s3
from tests.support.database import Database

SEED = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0"))
FAULTS = int(os.environ.get("LAKEHOUSE_TEST_FAULTS", "0"))
_CHECK_EVERY = 25
_TRIES = 8

pytestmark = [
    pytest.mark.timeout(300 + 20 * FAULTS),
    pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning"),
]


@pytest.fixture
def db(own_postgres):
    with Database(own_postgres) as database:
        yield database


def test_nothing_is_lost_or_doubled_on_s3(db, tmp_path, s3):
    with on_s3(db, tmp_path, SEED, s3) as rig:
        suffer(
            rig,
            schedule(faults.ON_S3, FAULTS - FAULTS // 2)
            if FAULTS
            else schedule(dict.fromkeys(faults.ON_S3, 1), len(faults.ON_S3)),
        )


def test_nothing_is_lost_or_doubled_on_a_disk_shared_with_spark(db, tmp_path):
    only_here = [faults.standby_pause, *faults.BY_SPARK, faults.full_disk]
    with on_disk(db, tmp_path, SEED) as rig:
        suffer(
            rig,
            schedule(faults.ON_DISK, FAULTS // 2) if FAULTS else only_here,
        )


def schedule(weights, count):
    """Round after round, each in a random order. A shorter run is the start of a longer one."""
    rng, kinds = random.Random(SEED), list(Counter(weights).elements())
    return [kind for _ in range(count // len(kinds) + 1) for kind in rng.sample(kinds, len(kinds))][:count]


def suffer(rig, kinds):
    started, recoveries = time.monotonic(), []
    for number, fault in enumerate(kinds):
        if number % _CHECK_EVERY == 0:
            rig.workload.reshape_accounts()
            with rig.workload.paused():
                rig.loads.add_table()
        rig.loads.keep_busy(random.Random(f"{SEED}/{number}/loads"))
        rig.workload.ddl_owed += number % 2
        print(f"{time.strftime('%T', time.gmtime())} seed {SEED}, fault {number + 1}: {fault.__name__}", flush=True)
        for attempt in range(_TRIES):
            rig.revive()
            under_way = rig.loads.under_way()
            if fault(rig, random.Random(f"{SEED}/{number}/{attempt}")):
                rig.loads.count_fault(under_way)
                break
        else:
            pytest.fail(f"{fault.__name__} never struck")
        # Otherwise the next fault falls on a daemon that is still recovering from this one.
        if random.Random(f"{SEED}/{number}").random() < 0.2:
            ended = time.monotonic()
            rig.await_recovery()
            recoveries.append(time.monotonic() - ended)
        if (number + 1) % _CHECK_EVERY == 0 or number + 1 == len(kinds):
            rig.check(is_last=number + 1 == len(kinds))
    print(f"\n{len(kinds)} faults in {time.monotonic() - started:.0f} s, with nothing lost or doubled")
    for name, count in sorted(Counter(fault.__name__ for fault in kinds).items()):
        print(f"{count:6} {name}")
    for kind, count in sorted(rig.loads.faults_during.items()):
        print(f"{count} faults ({count / len(kinds):.0%}) began in the middle of {kind}")
    print(f"Those were {rig.loads.count} different loads")
    print(f"PostgreSQL: {rig.db('SELECT count(*) FROM audit')[0][0]:,} audited changes, {rig.workload.ddl_count} DDL")
    print(f"MySQL: {rig.mysql.changes:,} audited changes. Kafka: {rig.kafka.changes:,}")
    if recoveries := sorted(recoveries):
        print(f"Caught up after a fault in {recoveries[len(recoveries) // 2]:.1f} s, at most {recoveries[-1]:.1f} s")
    print("The disk was filled" if rig.disk.is_real else "A limit on file sizes stood in for a full disk")
    assert rig.unexplained_exits == []
