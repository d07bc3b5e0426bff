"""`verify` finds every kind of difference, and none that isn't there."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from connectors.object_store.local import LocalStore
from tasks.verify.verify import verify
from tests.support.servers import wait_until
from tests.support.writers import writing

pytestmark = pytest.mark.every_postgres


@pytest.fixture
def filled(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text, n int)")
    pipeline.db("INSERT INTO t SELECT g, 'v' || g, g FROM generate_series(1, 500) g")
    pipeline.sync()
    return pipeline


def tamper(pipeline):
    """Through PyIceberg: change a value of row 1, drop row 2, double row 3 and invent row 999."""
    table = pipeline.table()
    rows = table.scan().to_arrow()
    edited = [row for row in rows.to_pylist() if row["id"] != 2]
    edited[0]["n"] = -1
    edited += [edited[1], edited[1] | {"id": 999, "hdr__key": "999"}]
    table.overwrite(rows.from_pylist(edited, rows.schema))


def findings(pipeline, *arguments, status=0):
    return json.loads(pipeline.cli("verify", "--json", *arguments, status=status).stdout)


def test_it_names_the_keys_and_columns_that_differ_and_repair_mends_them(filled):
    assert [(each["result"], each["rows"]) for each in findings(filled)] == [("equal", 500)]
    tamper(filled)
    [finding] = findings(filled, status=1)
    assert [(each["fault"], each["key"], each["columns"]) for each in finding["examples"]] == [
        ("missing", "2", []),
        ("extra", "999", []),
        ("doubled", "3", []),
        ("changed", "1", ["n"]),
    ]
    assert filled.dataset().last_verification.differing == 4
    shown = filled.cli("verify", "--repair").stdout
    assert "changed key 1: n" in shown
    filled.assert_equal()
    filled.db("UPDATE t SET n = 0 WHERE id <= 3")
    filled.sync()
    filled.assert_equal()


def test_with_the_tasks_down_a_change_at_the_source_is_a_difference(filled):
    filled.db("UPDATE t SET v = NULL WHERE id = 7")
    assert "changed key 7: v" in filled.cli("verify", status=1).stdout
    filled.db("ALTER TABLE t ADD c int")
    assert "c was added" in filled.cli("verify", status=1).stdout


@pytest.mark.parametrize("method", ["cdc", "reload_and_compare"])
def test_under_live_writes_it_passes_and_still_finds_tampering(filled, method):
    filled.configure(update_method=method)
    filled.sync()
    change = """UPDATE t SET n = n + 1 WHERE id = 10 + {n} % 400; INSERT INTO t VALUES (1000 + {n});
                DELETE FROM t WHERE id = 1000 + {n} - 5"""
    with filled.daemon(), writing(filled.db, change):
        wait_until(lambda: findings(filled)[0]["left_out" if method == "cdc" else "was_reloaded"])
    filled.sync()
    filled.table().append(filled.table().scan(row_filter="id = 3").to_arrow())
    with filled.daemon(), writing(filled.db, "UPDATE t SET n = n + 1 WHERE id = 10 + {n} % 400"):
        [finding] = findings(filled, status=1)
    assert [(each["fault"], each["key"]) for each in finding["examples"]] == [("doubled", "3")]


def test_it_runs_on_a_schedule(filled):
    tamper(filled)
    filled.configure(verify_schedule="1s")
    with filled.daemon():
        assert wait_until(lambda: filled.dataset().last_verification).result == "different"
    assert "differed from the source" in filled.cli("status").stdout


def test_a_view_whose_rows_have_all_changed_is_brought_up_to_date_and_then_compared(filled):
    filled.db("CREATE VIEW v AS SELECT id, n FROM t WHERE id <= 2")
    filled.cli("prepare")
    filled.sync()
    with filled.daemon():
        filled.db("UPDATE t SET n = 0")
        [finding] = findings(filled, "public.v")
        assert filled.rows("v") == [(1, 0), (2, 0)]
    assert (finding["result"], finding["compared"], finding["left_out"]) == ("equal", 2, 0)


def test_nothing_is_proved_of_a_table_whose_every_row_keeps_changing(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    with t.daemon(), writing(t.db, "UPDATE t SET v = '{n}'", pause=0):
        finding = wait_until(
            lambda: (found := next(verify(t.project.onboardings[0], ["public.t"], 60))).left_out and found
        )
    assert finding.result == "unproved"


def test_it_does_not_pass_when_nothing_that_was_asked_for_could_be_compared(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    t.cli("prepare")
    t.sync()
    t.db("DROP TABLE u")
    assert [each["result"] for each in findings(t)] == ["equal", "dropped"]
    assert [each["result"] for each in findings(t, "public.t", "public.u", status=1)] == ["equal", "dropped"]


def test_a_dataset_that_was_removed_does_not_make_every_start_verify(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    t.cli("prepare")
    t.sync()
    [onboarding] = t.project.onboardings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tasks.verify.verify.time", SimpleNamespace(time=lambda: time.time() - 7200, monotonic=time.monotonic)
        )
        list(verify(onboarding, ["public.u"], 60))
    list(verify(onboarding, ["public.t"], 60))
    verified = t.dataset().last_verification
    t.configure(exclude=["public.u"], verify_schedule="1h")
    with t.daemon_in_a_thread():
        for n in range(3):
            t.db(f"INSERT INTO t VALUES ({n})")
            wait_until(t.is_equal)
        wait_until(lambda: t.dataset().updated_to.timestamp() > verified.time + 4)
    assert t.dataset().last_verification == verified


def test_verifications_that_end_together_lose_no_result(t, monkeypatch):
    t.db("CREATE TABLE u(id int PRIMARY KEY)")
    t.cli("prepare")
    t.sync()
    together, waited = threading.Barrier(2, timeout=60), threading.local()

    def after_both_have_read(write):
        def patched(store, key, content):
            if "status/verify" in key and not hasattr(waited, "turn"):
                waited.turn = together.wait()
            return write(store, key, content)

        return patched

    for method in ("create", "replace"):
        monkeypatch.setattr(LocalStore, method, after_both_have_read(getattr(LocalStore, method)))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: list(verify(t.project.onboardings[0], [name], 60)), ["public.t", "public.u"]))
    assert [each.last_verification and each.last_verification.result for each in t.status().datasets] == ["equal"] * 2


def test_results_that_were_kept_in_one_file_are_carried_on(t):
    zone = t.project.onboardings[0].zone()
    stored = {"public.t": {"time": 1.0, "result": "different", "differing": 3, "has_failed": True}}
    zone.store.replace("shop/status/verify.json", json.dumps(stored).encode())
    list(verify(t.project.onboardings[0], [], 60))
    assert t.dataset().last_verification.differing == 3
