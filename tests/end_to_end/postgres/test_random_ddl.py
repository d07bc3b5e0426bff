"""Random DML and DDL on a real server, with the daemon sometimes up and sometimes down.
Loads are in tiny chunks, and statements and cut connections fall between those too.

Invariants after each sync: every table equals its source, and the open versions of its history are
exactly its current rows.
"""

import random
import time

import pytest

from tests.support.chunks import BetweenChunks
from tests.support.connections import cut_postgres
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
def test_the_lake_equals_the_source_after_each_sync(pipeline, capsys, monkeypatch, seed):
    rng = random.Random(seed)
    mutator = Mutator(pipeline.db, rng)

    def mutate(pause):
        for _ in range(rng.randint(1, 25)):
            (mutator.ddl if rng.random() < 0.2 else mutator.dml)()
            time.sleep(pause * rng.random() ** 3)

    def sync_among_statements(*tasks):
        for _ in range(3):
            actions = [mutator.dml, mutator.ddl, lambda: cut_postgres(pipeline.db, rng)]
            chunks.after(rng.randrange(5), rng.choices(actions, [12, 5, 1])[0])
        before = len(mutator.done)
        pipeline.sync(*tasks)
        chunks.cancel()
        if len(mutator.done) > before and not tasks:
            pipeline.sync()

    chunks = BetweenChunks(monkeypatch)
    pipeline.db(SETUP)
    # A few rows to a page, since a chunk is at least one.
    pipeline.db("ALTER TABLE plain SET (fillfactor = 10); INSERT INTO plain SELECT generate_series(15, 75)")
    pipeline.configure(chunk_size="1kB", load_workers=1)
    pipeline.configure(include=[f"public.{table}" for table in TABLES], reload_schedule="500ms")
    try:
        sync_among_statements()
        for _ in range(7):
            mode = rng.choice(["down", "down", "landing only", "up"])
            if mode == "up":
                with pipeline.daemon_in_a_thread():
                    mutate(0.2)
                    wait_until(pipeline.is_equal)
            else:
                mutate(0)
            if mode == "landing only":
                sync_among_statements("shop_landing", "shop_reload_landing")
                continue
            sync_among_statements()
            pipeline.assert_equal()
            for table in TABLES:
                assert_history_ends_in_current(pipeline, table)
        assert [line for line in capsys.readouterr().err.splitlines() if "Unexpected" in line] == []
    finally:
        print(";\n".join(mutator.done))
