"""Through a pooler, reads and writes work and leave nothing behind, and CDC is refused."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from connectors.errors import TransientError
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.registry import open_source
from lakehouse.status.store import StatusStore
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.pipes import Pipes
from tests.support.pooler import pgbouncer
from tests.support.servers import wait_until
from tests.support.wire_proxy import WireProxy

ORDERS = """
CREATE TABLE orders(id int PRIMARY KEY, at timestamptz, day date, span interval, bytes bytea, ratio float8, note text);
INSERT INTO orders
SELECT g, '2024-01-02 03:04:05+00', '2024-03-04', '1 mon -2 days', '\\x00ff', 0.1 + 0.2::float8, 'é\\'
FROM generate_series(1, 500) g;
CREATE VIEW recent AS SELECT * FROM orders WHERE id > 490
"""
ODD_DEFAULTS = {
    "TimeZone": "Asia/Kolkata",
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "bytea_output": "escape",
    "extra_float_digits": "-3",
    "standard_conforming_strings": "off",
    "statement_timeout": "1min",
}


def with_orders(db):
    db(ORDERS)
    for name, value in ODD_DEFAULTS.items():
        db(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
    return db


@pytest.mark.parametrize(
    ("driver", "mode", "size", "encoding"),
    [
        ("", "transaction", 1, "UTF8"),
        ("", "transaction", 3, "WIN1252"),
        ("", "session", 8, "UTF8"),
        ("psycopg", "transaction", 1, "UTF8"),
        ("pg8000", "transaction", 1, "WIN1252"),
    ],
)
def test_reads_through_a_pooler_are_right_and_leave_nothing_behind(
    postgres, tmp_path, monkeypatch, driver, mode, size, encoding
):
    monkeypatch.setattr("connectors.sources.postgres.snapshot.CHUNK_BYTES", 16_384)
    with (
        Database(postgres, f"ENCODING '{encoding}'") as db,
        pgbouncer(with_orders(db), mode, size) as pooler,
        Pipeline(db, tmp_path, url=pooler.through(driver)) as pipeline,
    ):
        before = pooler.sessions()
        pipeline.configure(update_method="reload_and_compare")
        pipeline.cli("preview")
        assert pooler.sessions() == before
        pipeline.sync()
        db("UPDATE orders SET note = 'new' WHERE id = 500; DELETE FROM orders WHERE id = 499")
        pipeline.sync()
        pipeline.assert_equal("public.orders", "public.recent")
        pipeline.cli("verify")
        assert pooler.sessions() == before


@pytest.mark.parametrize("driver", ["", "psycopg", "pg8000"])
def test_a_pipe_reads_through_a_pool_of_one_and_leaves_nothing_behind(db, tmp_path, driver):
    pipes = Pipes(tmp_path)
    sources = [{"table": "orders", "where": "id < 3"}, {"query": "SELECT id, note FROM orders WHERE id < 3"}]
    with pgbouncer(with_orders(db)) as pooler:
        before, read = pooler.sessions(), {}
        for url in (pooler.through(driver), db.url):
            pipes.connect("shop", url)
            for at, source in enumerate(sources):
                pipes.run(sources={"o": {"connection": "shop", **source}}, target={"table": f"out.t{at}"})
                read.setdefault(url, []).append(pipes.rows(f"out.t{at}"))
        assert read[pooler.through(driver)] == read[db.url]
        assert read[db.url][1] == [(1, "é\\"), (2, "é\\")]
        assert pooler.sessions() == before


def test_a_pipe_joins_several_sources_through_a_pool_of_one(db, tmp_path):
    pipes = Pipes(tmp_path)
    with pgbouncer(with_orders(db)) as pooler:
        pipes.connect("shop", pooler.url)
        sources = {"q": {"query": "SELECT id FROM recent"}, "o": {"table": "orders"}, "r": {"table": "recent"}}
        pipes.run(
            sources={name: {"connection": "shop", **each} for name, each in sources.items()},
            steps=[{"sql": "SELECT id FROM q JOIN o USING (id) JOIN r USING (id) WHERE id > 498"}],
            target={"table": "out.t"},
        )
    assert pipes.rows() == [(499,), (500,)]


def test_a_pool_that_is_too_small_is_named(db, tmp_path):
    pipes = Pipes(tmp_path)
    with pgbouncer(with_orders(db), query_wait_timeout=1) as pooler:
        pipes.connect("shop", pooler.url, "write")
        orders = {"connection": "shop", "table": "orders"}
        said = pipes.failure(sources={"o": orders}, target=orders | {"table": "public.copy"})
    assert "pooler had no free connection" in said


@pytest.mark.parametrize(
    "change",
    ["TRUNCATE t", "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b"],
    ids=["truncated", "names swapped"],
)
def test_a_read_through_a_pooler_lets_ddl_in_between_its_ranges_and_then_fails(db, monkeypatch, change):
    monkeypatch.setattr("connectors.sources.postgres.snapshot.CHUNK_BYTES", 8192)
    db("CREATE TABLE t AS SELECT g AS a, -g AS b FROM generate_series(1, 1000) g")
    with (
        pgbouncer(db) as pooler,
        closing(open_source(SourceContext("shop_db", pooler.url, "lakehouse_shop"))) as source,
        closing(source.snapshot()) as snapshot,
        db.connect() as migration,
        ThreadPoolExecutor(1) as thread,
    ):
        [dataset] = source.discover()
        [chunk] = snapshot.read(SchemaVersion(dataset=dataset, wanted=dataset.layout)).chunks
        next(batches := chunk())
        thread.submit(migration.execute, change)
        wait_until(lambda: db("SELECT 1 FROM pg_locks WHERE NOT granted"))
        with pytest.raises(TransientError, match="altered or rewritten"):
            list(batches)


def test_a_move_and_a_purge_through_pools_of_one_leave_nothing_behind(db, postgres, tmp_path):
    pipes, rows = Pipes(tmp_path), "SELECT * FROM orders WHERE id <= 100 ORDER BY id"
    with Database(postgres) as archive, pgbouncer(with_orders(db)) as source, pgbouncer(archive) as target:
        before, moved = (source.sessions(), target.sessions()), db(rows)
        pipes.connect("shop", source.url, "delete")
        pipes.connect("archive", target.url, "write")
        old = {"connection": "shop", "table": "orders", "where": "id <= 100"}
        pipes.run(action="move", sources={"o": old}, target={"connection": "archive"})
        pipes.run(action="purge", sources={"o": old | {"where": "id <= 200"}}, target=None)
        assert (archive(rows), db("SELECT min(id) FROM orders")) == (moved, [(201,)])
        assert (source.sessions(), target.sessions()) == before


def test_the_catalog_and_the_status_store_leave_nothing_on_a_pooler(db, postgres, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE u(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with Database(postgres) as own, pgbouncer(own) as pooler:
        before = pooler.sessions()
        lake = {"location": "./lake", "catalog": {"type": "sql", "uri": pooler.url}}
        with Pipeline(db, tmp_path, lake=lake) as pipeline:
            pipeline.sync()
            assert pipeline.query("SELECT id FROM shop_public.t") == [{"id": 1}]
        store = StatusStore(pooler.through("psycopg"))
        for at in range(2):
            store.add_samples([{"time": at, "onboarding": name, "lag": 0, "rows_per_second": 0} for name in "abc"])
        assert (store.faults, own("SELECT count(*) FROM lakehouse_samples")) == (0, [(6,)])
        assert pooler.sessions() == before


@pytest.mark.parametrize(
    ("mode", "settings"),
    [("transaction", {}), ("session", {}), ("transaction", {"ignore_startup_parameters": "replication"})],
)
def test_cdc_through_a_pooler_is_refused_before_anything_is_created(db, tmp_path, mode, settings):
    with pgbouncer(with_orders(db), mode, 4, **settings) as pooler, Pipeline(db, tmp_path, url=pooler.url) as pipeline:
        before = pooler.sessions()
        assert "through a connection pooler" in pipeline.cli("run", "--once", status=1).stderr
        assert (db.slots(), db("SELECT * FROM pg_publication"), pooler.sessions()) == ([], [], before)


def test_a_prepared_onboarding_that_is_pointed_at_a_pooler_creates_nothing_and_can_go_on_by_reloads(t):
    with pgbouncer(t.db, size=2, ignore_startup_parameters="replication") as pooler:
        t.url, before = pooler.url, pooler.sessions()
        t.configure()
        t.cli("teardown", "--yes")
        assert "through a connection pooler" in t.cli("run", "--once", status=1).stderr
        assert (t.db.slots(), t.db("SELECT * FROM pg_publication")) == ([], [])
        t.db("INSERT INTO t VALUES (1, 'a')")
        t.configure(update_method="reload_and_compare")
        t.sync()
        assert (t.rows(), t.db("SELECT * FROM pg_publication"), pooler.sessions()) == ([(1, "a")], [], before)


@pytest.mark.parametrize("driver", ["", "psycopg", "pg8000"])
def test_a_pooler_in_statement_mode_is_refused_by_name(db, tmp_path, driver):
    with pgbouncer(with_orders(db), "statement") as pooler, Pipeline(db, tmp_path, url=pooler.through(driver)) as made:
        assert "pooler is in statement mode" in made.cli("preview", status=1).stderr


def test_a_startup_parameter_that_a_pooler_refuses_is_named(db, tmp_path):
    with pgbouncer(db) as pooler, Pipeline(db, tmp_path, url=f"{pooler.url}?options=-cwork_mem%3D8MB") as pipeline:
        assert "pooler does not take that parameter" in pipeline.cli("preview", status=1).stderr


def test_a_proxy_that_shares_no_session_is_not_taken_for_a_pooler(db, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with WireProxy(db.server.port, hides_pid=True) as proxy, Pipeline(db, tmp_path, url=proxy.url(db)) as pipeline:
        pipeline.sync()
        db("INSERT INTO t VALUES (2)")
        pipeline.sync()
        assert pipeline.changes() == [("L", 1), ("I", 2)]
