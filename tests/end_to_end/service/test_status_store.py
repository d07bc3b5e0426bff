"""The status store, on SQLite and on PostgreSQL."""

import json
import time

import pytest
import sqlalchemy as sa

from lakehouse.config.settings import check_store_url
from lakehouse.demo.postgres import free_port
from lakehouse.status.store import StatusStore


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return (
        f"sqlite:///{tmp_path}/new/status.db"
        if request.param == "sqlite"
        else check_store_url(request.getfixturevalue("db").url)
    )


def test_two_machines_share_one_history(url):
    one, other, now = StatusStore(url), StatusStore(url), time.time()
    event = {"time": now, "onboarding": "shop", "dataset": "public.t", "text": "'; --"}
    old = event | {"time": now - 100 * 86_400, "dataset": None}
    assert one.add_events([event, old]) and other.add_events([event, event | {"dataset": "public.u"}])
    assert other.add_events([event | {"dataset": "public.renamed"}], {("shop", "public.renamed"): "public.t"})
    assert [row["dataset"] for row in other.events(10, "shop", ["public.t", "public.renamed"])] == ["public.t", None]
    one.end_run(one.start_run("a"), "It broke.")
    assert [(row["task"], row["error"]) for row in other.runs(10)] == [("a", "It broke.")]
    start = now // 1000 * 1000
    one.add_samples([{"time": start + n, "onboarding": "shop", "lag": n, "rows_per_second": n} for n in (1, 3, 201)])
    assert [(row["lag"], row["rows_per_second"]) for row in other.samples(0, 100)] == [(3, 2), (201, 201)]
    recovery = {"onboarding": "shop", "dataset": None, "text": "Better."}
    assert [store.open_incident("k", recovery) for store in (one, other)] == [True, False]
    assert [store.close_incident("k") for store in (other, one)] == [True, False]
    for text in ("first", "second"):
        one.save_status(text)
    one.forget_old()
    assert (other.last_status()["content"], len(other.events(10)), one.fault) == ("second", 2, None)


def test_a_newer_format_is_left_alone(url):
    StatusStore(url).save_status("theirs")
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE lakehouse_documents SET content = '2' WHERE id = 'format'")
    store = StatusStore(url)
    store.save_status("ours")
    assert "format 2" in store.fault
    with engine.connect() as connection:
        assert (
            connection.exec_driver_sql("SELECT content FROM lakehouse_documents WHERE id = 'status'").scalar()
            == "theirs"
        )


def test_a_store_that_cannot_be_reached_stops_nothing_and_shows_no_password(t):
    t.file.write_text(t.file.read_text() + f"status_store: postgresql://u:hunter22@127.0.0.1:{free_port()}/d\n")
    t.db("INSERT INTO t VALUES (1, 'a')")
    said = t.cli("run", "--once").stderr
    assert ("status store cannot be used" in said, "hunter22" in said, t.rows()) == (True, False, [(1, "a")])


def test_with_the_lake_out_of_reach_status_gives_what_was_last_stored(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    [selection] = (t.folder / "lake/landing/shop/selection").iterdir()
    selection.unlink()
    selection.symlink_to(selection)
    done = t.cli("status", "--json", status=1)
    status = json.loads(done.stdout)
    assert [(each["state"], each["rows"]) for each in status["datasets"]] == [("stale", 1)]
    assert (status["daemon"], list(status["faults"])) == ("stopped", ["shop"])


def test_status_starts_without_the_libraries_that_read_rows(t):
    imported = t.cli("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " lakehouse.status.health\n" in imported
    assert [name for name in ("pyarrow", "numpy", "duckdb", "sqlglot") if f" {name}\n" in imported] == []
