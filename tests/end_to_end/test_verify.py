"""`verify` finds every kind of difference, and none that isn't there."""

import json

import pytest

from tests.support.servers import wait_until
from tests.support.writers import writing

pytestmark = pytest.mark.once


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


@pytest.mark.parametrize("method", ["cdc", pytest.param("reload_and_compare", marks=pytest.mark.once)])
def test_under_live_writes_it_passes_and_still_finds_tampering(filled, method):
    filled.configure(update_method=method)
    filled.sync()
    change = """UPDATE t SET n = n + 1 WHERE id = 10 + {n} % 400; INSERT INTO t VALUES (1000 + {n});
                DELETE FROM t WHERE id = 1000 + {n} - 5"""
    with filled.daemon(), writing(filled.db, change):
        wait_until(lambda: findings(filled)[0]["left_out"])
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
