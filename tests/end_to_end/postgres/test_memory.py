"""Memory follows neither how wide a table is, nor how long its values or its history are."""

import json
import os
import re
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

import lakehouse
from tests.support.database import Database
from tests.support.memory import peak_megabytes
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline

WIDE = ", ".join(f"c{number} decimal(20,2)" for number in range(400))


@pytest.fixture(params=["postgres", "mysql"])
def either_db(request):
    kind = Database if request.param == "postgres" else MysqlDatabase
    with kind(request.getfixturevalue(request.param)) as db:
        yield db


def most_values_landed_at_once(pipeline):
    footers = [pq.read_metadata(path) for path in (pipeline.folder / "lake/landing").rglob("*.parquet")]
    return max(each.row_group(at).num_rows * each.num_columns for each in footers for at in range(each.num_row_groups))


def output(pipeline):
    return (pipeline.folder / "output").read_text()


def test_columns_added_after_a_load_cost_a_query_no_memory(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 150000)")
    pipeline.sync()
    pipeline.db(f"ALTER TABLE t ADD {WIDE.replace(', ', ', ADD ')}")
    pipeline.sync()
    assert peak_megabytes(pipeline, "query", "FROM shop_public.t WHERE id = 7", "-f", "json") < 700
    [row] = json.loads(output(pipeline))
    assert (row["id"], row["c399"]) == (7, None)


@pytest.mark.parametrize("way", ["load", "changes"])
def test_a_wide_tables_nulls_are_decoded_a_bounded_number_at_a_time(either_db, tmp_path, way):
    db = either_db
    digits = "(WITH RECURSIVE d(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 159) SELECT n FROM d)"
    db(f"CREATE TABLE t(id int PRIMARY KEY, {WIDE})")
    with Pipeline(db, tmp_path) as pipeline:
        pipeline.configure(include=[f"{db.schema}.t"], batch_interval="1m")
        if way == "changes":
            pipeline.sync()
        db(f"INSERT INTO t(id) SELECT a.n * 160 + b.n FROM {digits} a, {digits} b")
        pipeline.sync("shop_landing")
        assert 1_000_000 < most_values_landed_at_once(pipeline) < 8_000_000


def test_reloading_values_of_50_mb_takes_under_a_gigabyte(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.configure(update_method="reload_and_compare")
    pipeline.sync()
    pipeline.db("INSERT INTO t SELECT g, repeat(g::text, 50000000) FROM generate_series(1, 3) g")
    assert peak_megabytes(pipeline, "reload", "public.t") < 700
    lengths = lakehouse.open_project(pipeline.file).query("SELECT length(v) n FROM shop_public.t")
    assert lengths["n"].to_pylist() == [50_000_000] * 3


def test_the_versions_of_a_large_value_are_not_all_held_by_a_query(t):
    t.db("INSERT INTO t VALUES (1, repeat('x', 10000000))")
    t.db("; ".join(f"UPDATE t SET v = repeat('x', 10000000) || {n}" for n in range(50)))
    now = datetime.now(UTC).isoformat()
    t.sync()
    lengths = "SELECT count(*) n, max(length(v)) longest FROM shop_public.t"
    assert peak_megabytes(t, "query", f"{lengths}__history", "-f", "csv") < 600
    assert output(t) == "n,longest\n51,10000002\n"
    assert peak_megabytes(t, "query", lengths, "--as-of", now, "-f", "csv") < 600
    assert output(t) == "n,longest\n1,10000002\n"


def test_a_sort_that_is_larger_than_memory_spills_and_leaves_nothing_behind(t):
    killed = t.folder / t.project.lake.cache / f"query-{2**22 + 1}-{'0' * 32}"
    running = killed.with_name(f"query-{os.getpid()}-{'0' * 32}")
    for folder in (killed, running):
        folder.mkdir()
    rows = "SELECT range n, repeat('x', 1000) || range v FROM range(900000)"
    nexts = f"SELECT lead(v) OVER (PARTITION BY n // 2 ORDER BY n) w FROM ({rows})"
    sql = f"SELECT count(w) n, min(length(w)) shortest FROM ({nexts})"
    assert peak_megabytes(t, "query", sql, "-f", "csv") < 900
    assert output(t) == "n,shortest\n450000,1001\n"
    assert list(killed.parent.glob("query*")) == [running]


def test_a_query_that_cannot_spill_is_given_the_memory_that_it_needs(t):
    sql = "SELECT len(list(range)) n FROM range(30000000)"
    assert t.query(sql) == [{"n": 30_000_000}]
    assert lakehouse.open_project(t.file).query(sql).to_pylist() == [{"n": 30_000_000}]


def test_a_large_sort_is_printed_whole_and_once(t):
    sql = "SELECT n FROM (SELECT range n, repeat('x', 1000) || -range v FROM range(10000, 70000)) ORDER BY v"
    assert t.cli("query", sql, "-f", "csv").stdout.split() == ["n", *map(str, range(10000, 70000))]


def test_a_table_shows_no_more_than_can_be_laid_out(t):
    shown = t.cli("query", "SELECT repeat('x', 10001) v FROM range(1000)").stdout
    assert "Values are cut at 10,000 characters" in shown
    assert int(re.search(r"Only the first (\d+) rows are shown", shown)[1]) < 1000
