"""Random changes, cut into random batches, against a plain model of the current rows and their history.

Invariants: the current table is the model's rows; the changes table is the model's log, in order;
the history view has one row for each version, closed by whatever came next for its key.
Reloads in tiny chunks, with changes and cut connections between those, must alter none of that.
"""

import random
import shutil

import pytest

from tests.support.chunks import BetweenChunks
from tests.support.connections import cut_postgres
from tests.support.seeds import seeds

pytestmark = pytest.mark.every_postgres


class Model:
    def __init__(self):
        self.rows = {}
        self.log = []

    def put(self, operation, key, big, n):
        self.rows[key] = big, n
        self.log.append((operation, *key, big, n))

    def delete(self, key):
        self.log.append(("D", *key, None, None))
        return self.rows.pop(key)

    def history(self):
        for at, (operation, a, b, _, n) in enumerate(self.log):
            after = next((later[0] for later in self.log[at + 1 :] if later[1:3] == (a, b)), None)
            if operation != "D":
                yield a, b, n, after is None, after is None, after == "D"


def change(rng, model, run):
    key, other = ((rng.randrange(6), rng.choice(["", "|", "x"])) for _ in range(2))
    big, n = rng.choice([None, "", "small", rng.randbytes(1500).hex()]), rng.randrange(10**6)
    where = "WHERE (a, b) = (%s, %s)"
    action = rng.choices(["set", "keep", "move", "delete", "truncate"], [10, 20, 10, 10, 1])[0]
    if action == "truncate":
        run("TRUNCATE t")
        for each in list(model.rows):
            model.delete(each)
    elif key not in model.rows:
        run("INSERT INTO t VALUES (%s, %s, %s, %s)", [*key, big, n])
        model.put("I", key, big, n)
    elif action == "set":
        run(f"UPDATE t SET big = %s, n = %s {where}", [big, n, *key])
        model.put("U", key, big, n)
    elif action == "move" and other not in model.rows:
        run(f"UPDATE t SET a = %s, b = %s {where}", [*other, *key])
        model.put("I", other, *model.delete(key))
    elif action == "delete":
        run(f"DELETE FROM t {where}", key)
        model.delete(key)
    else:
        run(f"UPDATE t SET n = %s {where}", [n, *key])
        model.put("U", key, model.rows[key][0], n)


def by_key(log):
    """A truncation's markers come in no set order, but each key's own changes do."""
    return sorted(log, key=lambda row: row[1:3])


@pytest.mark.parametrize("seed", seeds(4))
def test_current_and_history_match_the_model(pipeline, monkeypatch, seed):
    rng, model = random.Random(seed), Model()
    monkeypatch.setattr("connectors.sources.postgres.stream.BATCH_BYTES", rng.choice([300, 10_000, 10**7]))
    monkeypatch.setattr("connectors.iceberg.sorted_runs.ENTRIES_AT_ONCE", rng.choice([4, 10**5]))
    monkeypatch.setattr("tasks.storage.target.unsent._FILL_BYTES", rng.choice([5000, 10**7]))
    pipeline.db("CREATE TABLE t(a int, b text, big text, n int, PRIMARY KEY (a, b)) WITH (fillfactor = 10)")
    pipeline.db(f"ALTER TABLE t ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY {rng.choice(['DEFAULT', 'FULL'])}")
    monkeypatch.setattr("tasks.storage.apply.deferred_read.LARGE_ROWS", rng.choice([0, 10**6]))
    # Tests' batches are too frequent for a tiny table to be written whole, and too small for their files to be shared.
    if seed % 2:
        monkeypatch.setattr("tasks.storage.apply.dataset._UNHURRIED_INTERVAL", 0)
    if seed % 4 > 1:
        monkeypatch.setattr("tasks.storage.target.current._SHARED_BYTES", 0)
    pipeline.configure(chunk_size="1kB", load_workers=1)
    pipeline.sync()
    chunks = BetweenChunks(monkeypatch)
    with pipeline.db.connect(autocommit=False) as connection:

        def transact():
            for _ in range(rng.randint(1, 12)):
                change(rng, model, connection.execute)
            connection.commit()

        for turn in range(30):
            transact()
            if turn % 15 == 10:
                pipeline.project.onboardings[0].zone().request("public.t", "a test asked")
                chunks.after(0, transact)
                chunks.after(1, rng.choice([transact, transact, lambda: cut_postgres(pipeline.db, rng)]))
                chunks.after(2, transact)
                pipeline.sync(*rng.choice([["shop_landing"], []]))
                chunks.cancel()
            cut = rng.choices(["none", "land", "store", "both", "lose the cache"], [8, 3, 1, 3, 1])[0]
            if cut == "lose the cache":
                shutil.rmtree(pipeline.folder / ".lakehouse", ignore_errors=True)
            elif cut != "none":
                pipeline.sync(*{"land": ["shop_landing"], "store": ["shop_storage"], "both": []}[cut])
            if cut == "both":
                assert pipeline.rows() == sorted((*key, *values) for key, values in model.rows.items())
    pipeline.sync()
    assert pipeline.rows() == sorted((*key, *values) for key, values in model.rows.items())
    changes = pipeline.changes()
    assert by_key(changes) == by_key(model.log)
    assert [row for row in changes if row[0] != "D"] == [row for row in model.log if row[0] != "D"]
    history = pipeline.query(
        "SELECT a, b, n, hdr__is_current, hdr__to_timestamp IS NULL, hdr__deleted "
        "FROM shop_public.t__history ORDER BY hdr__change_seq"
    )
    assert [tuple(row.values()) for row in history] == list(model.history())
