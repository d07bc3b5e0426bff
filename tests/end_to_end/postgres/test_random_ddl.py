"""Random DML and DDL on a real server, with the daemon sometimes up and sometimes down.

Invariants after each sync: every table equals its source, and the open versions of its history are
exactly its current rows.
"""

import random
import time

import pytest

from tests.support.mutations import SETUP, TABLES, Mutator
from tests.support.seeds import seeds
from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres


def assert_history_ends_in_current(pipeline, table):
    columns = [field.name for field in pipeline.table(table).schema().fields]
    key = columns.index("hdr__key")
    latest = {row[key]: (operation, row) for operation, *row in pipeline.changes(table, *columns)}
    current = pipeline.table(table).scan().to_arrow().to_pylist()
    assert {row["hdr__key"]: list(row.values()) for row in current} == {
        key: row for key, (operation, row) in latest.items() if operation not in "Dd"
    }


@pytest.mark.parametrize("seed", seeds(4))
def test_the_lake_equals_the_source_after_each_sync(pipeline, capsys, seed):
    rng = random.Random(seed)
    mutator = Mutator(pipeline.db, rng)

    def mutate(pause):
        for _ in range(rng.randint(1, 25)):
            (mutator.ddl if rng.random() < 0.2 else mutator.dml)()
            time.sleep(pause * rng.random() ** 3)

    pipeline.db(SETUP)
    pipeline.configure(include=[f"public.{table}" for table in TABLES], reload_schedule="500ms")
    pipeline.sync()
    try:
        for _ in range(10):
            mode = rng.choice(["down", "down", "landing only", "up"])
            if mode == "up":
                with pipeline.daemon_in_a_thread():
                    mutate(0.2)
                    wait_until(pipeline.is_equal)
            else:
                mutate(0)
            if mode == "landing only":
                pipeline.sync("shop_landing", "shop_reload_landing")
                continue
            pipeline.sync()
            pipeline.assert_equal()
            for table in TABLES:
                assert_history_ends_in_current(pipeline, table)
        assert [line for line in capsys.readouterr().err.splitlines() if "Unexpected" in line] == []
    finally:
        print(";\n".join(mutator.done))
