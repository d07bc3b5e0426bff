"""A table with no key is loaded at an exact position, and only its own writers are waited for."""

from contextlib import ExitStack

import pytest

from connectors.sources.postgres import log, table_snapshots
from tasks.verify.verify import verify
from tests.support.keyless import reads
from tests.support.servers import wait_until
from tests.support.writers import writing

pytestmark = pytest.mark.every_postgres

CHURN = """INSERT INTO n VALUES ({n} % 5), (100 + {n});
    DELETE FROM n WHERE ctid = (SELECT ctid FROM n WHERE a = ({n} + 1) % 5 LIMIT 1 FOR UPDATE SKIP LOCKED)"""


@pytest.fixture
def keyless(t):
    t.configure(new_tables="add")
    t.sync()
    t.db("CREATE TABLE n(a int); ALTER TABLE n REPLICA IDENTITY FULL")
    t.db("INSERT INTO n SELECT g % 5 + 10 * (g % 2) FROM generate_series(1, 500) g")
    return t


def is_loaded(pipeline, name="public.n"):
    return any(each.name == name and each.rows for each in pipeline.status().datasets)


def forbid_slots(monkeypatch):
    def refuse(*_):
        raise AssertionError("a temporary slot was made")

    monkeypatch.setattr(log.PostgresLog, "_snapshot_by_slot", refuse)


@pytest.mark.parametrize("way", ["lock", "slot"])
def test_a_load_and_verify_under_writes_lose_and_double_nothing(keyless, monkeypatch, way):
    if way == "lock":
        forbid_slots(monkeypatch)
        monkeypatch.setattr(table_snapshots, "_TRIES_WITHOUT_LOCK", 0)
    else:
        monkeypatch.setattr(table_snapshots, "_ROUNDS", 0)
    with writing(keyless.db, CHURN), writing(keyless.db, CHURN), keyless.daemon_in_a_thread():
        wait_until(lambda: is_loaded(keyless))
        [finding] = verify(keyless.project.onboardings[0], ["public.n"], 60)
    assert (finding.result, finding.compared >= 250) == ("equal", True)
    keyless.sync()
    keyless.assert_equal()
    assert reads(keyless) == ["first load."] * 2


def test_a_load_waits_neither_for_other_transactions_nor_for_a_vacuum(keyless, monkeypatch):
    forbid_slots(monkeypatch)
    keyless.cli("prepare")
    with keyless.db.connect(autocommit=False) as stranger:
        stranger.execute("INSERT INTO t VALUES (1, 'open'); LOCK TABLE n IN SHARE UPDATE EXCLUSIVE MODE")
        keyless.sync()
        keyless.assert_equal("public.n")


def test_a_load_waits_for_its_own_writer_and_holds_up_no_other_writer_or_load(keyless):
    db = keyless.db
    db("CREATE TABLE other(a int); ALTER TABLE other REPLICA IDENTITY FULL")
    db("INSERT INTO other SELECT generate_series(1, 900); ANALYZE")
    with ExitStack() as stack:
        writer = stack.enter_context(db.connect(autocommit=False))
        writer.execute("INSERT INTO n VALUES (-1)")
        stack.enter_context(keyless.daemon_in_a_thread())
        wait_until(lambda: is_loaded(keyless, "public.other"))
        assert f"pid {writer.info.backend_pid}" in wait_until(lambda: keyless.dataset("public.n").waiting_for)
        db("SET LOCAL lock_timeout = '1ms'; INSERT INTO n VALUES (-2)")
        writer.commit()
        wait_until(lambda: keyless.is_equal("public.n"))
