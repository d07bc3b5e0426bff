"""What holds for the catalog and for reads on every kind of database."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from connectors.errors import TransientError
from connectors.sources.contract import SchemaVersion
from connectors.sql.quoting import quoted
from tests.support.servers import wait_until

SERIES = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"


@pytest.fixture(params=["lite", "pg8000", "unknown"])
def any_(request):
    return request.getfixturevalue(request.param)


def url_of(pipeline):
    return pipeline.project.onboardings[0].url


def read(snapshot, dataset):
    [chunk] = snapshot.read(SchemaVersion(dataset=dataset, wanted=dataset.layout)).chunks
    return chunk()


def test_any_identifier_works(any_):
    table, columns = 'Odd "t" %s :a ?\'\\.é', ["select", 'a"b', "%(x)s", ":y", "100%", "a.b", "Ünï ?"]
    any_.db(f"""CREATE TABLE {quoted(table)}({", ".join(f"{quoted(name)} int" for name in columns)},
                PRIMARY KEY (":y", "100%")); INSERT INTO {quoted(table)} VALUES (1, 2, 3, 4, 5, 6, 7)""")
    any_.sync()
    [dataset] = any_.status().datasets
    assert any_.rows(dataset.table, *columns, "hdr__key") == [(1, 2, 3, 4, 5, 6, 7, "4|5")]


def test_a_new_column_reaches_the_lake(any_):
    any_.db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    any_.sync()
    any_.db("ALTER TABLE t ADD COLUMN v text DEFAULT 'x'")
    any_.sync()
    assert any_.rows(any_.status().datasets[0].table) == [(1, "x")]


@pytest.mark.parametrize("change", ["ALTER TABLE t ADD COLUMN c int", "ALTER TABLE t DROP COLUMN b", "DROP TABLE t"])
def test_a_change_since_discovery_fails_the_read_and_is_then_discovered(any_, source, change):
    any_.db("CREATE TABLE t(a int, b text); INSERT INTO t VALUES (1, 'x')")
    opened = source(url_of(any_))
    found = opened.discover()
    assert opened.discover() is found
    any_.db(change)
    with closing(opened.snapshot()) as snapshot, pytest.raises(TransientError, match="was altered"):
        list(read(snapshot, found[0]))
    assert ["a", "b"] not in [each.layout.names for each in opened.discover()]


@pytest.mark.parametrize("kind", ["lite", "pg8000"])
def test_a_new_table_is_discovered_at_the_next_poll(request, source, kind):
    pipeline = request.getfixturevalue(kind)
    pipeline.db("CREATE TABLE t(a int)")
    opened = source(url_of(pipeline))
    opened.discover()
    pipeline.db("CREATE TABLE u(a int)")
    assert [each.table for each in opened.discover()] == ["t", "u"]


def test_large_values_after_small_ones_are_not_all_held_at_once(any_, source):
    large = "hex(zeroblob(500000))" if any_.url.startswith("sqlite") else "repeat('0', 1000000)"
    any_.db(f"CREATE VIEW v AS {SERIES.format(3500)} SELECT CASE WHEN i > 3000 THEN {large} ELSE '' END AS v FROM n")
    opened = source(url_of(any_))
    tracemalloc.start()
    try:
        with closing(opened.snapshot()) as snapshot:
            sizes = [(len(rows.values), rows.values.nbytes) for rows in read(snapshot, opened.discover()[0])]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(count for count, _ in sizes) == 3500
    assert max(size for _, size in sizes) < 30e6
    assert peak < 200e6


@pytest.mark.parametrize(("kind", "lock"), [("lite", "BEGIN EXCLUSIVE"), ("pg8000", "BEGIN; LOCK t")])
def test_a_lock_is_not_waited_for_without_end(request, source, kind, lock):
    pipeline = request.getfixturevalue(kind)
    pipeline.db("CREATE TABLE t(a int)")
    opened = source(url_of(pipeline))
    [dataset] = opened.discover()
    with closing(pipeline.db.connect()) as other, closing(opened.snapshot()) as snapshot:
        other.execute(lock)
        with pytest.raises(TransientError, match="held a lock"):
            list(read(snapshot, dataset))


def test_closing_a_snapshot_frees_the_lock_of_an_unfinished_read(lite, source):
    lite.db(f"CREATE TABLE t AS {SERIES.format(50)} SELECT zeroblob(1000000) AS b FROM n")
    opened = source(lite.db.url)
    with closing(opened.snapshot()) as snapshot:
        unfinished = read(snapshot, opened.discover()[0])
        next(unfinished)
    lite.db("DROP TABLE t")


@pytest.mark.parametrize("kind", ["lite", "pg8000"])
def test_cancel_ends_a_query_that_gives_no_row(request, source, kind):
    pipeline = request.getfixturevalue(kind)
    endless = f"{SERIES.format(10**15)} SELECT i FROM n WHERE i < 0" if kind == "lite" else "SELECT pg_sleep(999)::text"
    pipeline.db(f"CREATE VIEW v AS {endless}")
    opened = source(url_of(pipeline))
    with closing(opened.snapshot()) as snapshot, ThreadPoolExecutor() as pool:
        outcome = pool.submit(list, read(snapshot, opened.discover()[0]))
        # The pause only makes it likely that the query has begun: the outcome is the same if not.
        threading.Event().wait(0.5)
        wait_until(lambda: snapshot.cancel() or outcome.done())
        with pytest.raises(TransientError):
            outcome.result()


def test_a_connection_lost_midway_is_a_passing_error(pg8000, source):
    pg8000.db("CREATE VIEW v AS SELECT repeat('x', 1000000) FROM generate_series(1, 100)")
    opened = source(pg8000.url)
    with closing(opened.snapshot()) as snapshot:
        rows = read(snapshot, opened.discover()[0])
        next(rows)
        pg8000.db("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                     WHERE datname = current_database() AND pid <> pg_backend_pid()""")
        with pytest.raises(TransientError):
            list(rows)
    assert len(opened.discover()) == 1
