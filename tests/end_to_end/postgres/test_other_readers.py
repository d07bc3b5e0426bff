"""Spark (Iceberg's Java library), ClickHouse, DuckDB and PyIceberg read from our tables what the source holds."""

import math
from collections import Counter
from datetime import UTC, datetime, time
from hashlib import md5
from unittest import mock
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import ManifestContent

from lakehouse.query.engine import connect
from tasks.maintenance.compaction import Compactor
from tasks.pipes.runs import RunLog
from tests.support import readers
from tests.support.bank import SUM, TOTAL, TRANSFER, UNLOGGED_TRANSFER, Bank
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.writers import writing

# PySpark leaves a socket unclosed for each result.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")

BATCHES = 14
ARRANGED = {"merged": "merge_on_read", "copied": "copy_on_write"}
"""Copies of everyday, which are renamed, partitioned, partitioned otherwise and compacted on the way."""
TABLES = ("everyday", "emptied", "refilled", "evolved", "odd", "bounded", "compacted", *ARRANGED)
LOW_ID, HIGH_ID = "00000000-0000-0000-0000-000000000001", "f0000000-0000-0000-0000-000000000001"
EVERYDAY = """
INSERT INTO everyday SELECT n, n % 2 = 0, n * -10000000000, n / 4.0, n / 3.0, n / -7.0, n * 1e9 / 7, n * -1e20 / 7,
    'é ' || n, decode('ff00' || md5(n::text), 'hex'), md5(n::text)::uuid, DATE '1969-12-25' + n,
    TIMESTAMP '2024-01-01' + n * INTERVAL '1.000001 s', TIMESTAMPTZ '2024-01-01 00:00+02' + n * INTERVAL '1 h',
    ARRAY[n, NULL], ARRAY['a,b', '', NULL], ARRAY[n / 8.0], ARRAY[md5(n::text)::uuid]
FROM generate_series({}, {}) n"""


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    plan = Compactor.plan

    def plan_for_one(compactor, table, effort):
        # Compaction would take away the deletes, small files and old schemas that are being tested.
        return (
            plan(compactor, table, effort)
            if any(name in table.table.name for name in ("compacted", *ARRANGED))
            else None
        )

    with (
        mock.patch.object(Compactor, "plan", plan_for_one),
        Database(postgres) as db,
        Pipeline(db, tmp_path_factory.mktemp("readers")) as pipeline,
    ):
        db(f"""
            CREATE TABLE everyday(id int PRIMARY KEY, flag boolean, big bigint, r real, f float8, n9 numeric(9,2),
                n18 numeric(18,4), n38 numeric(38,10), s text, b bytea, u uuid, d date, ts timestamp, tz timestamptz,
                ints int[], texts text[], amounts numeric(9,3)[], ids uuid[]);
            {EVERYDAY.format(1, 50)};
            INSERT INTO everyday(id, ints, texts, amounts, ids) VALUES (0, '{{}}', '{{}}', '{{}}', '{{}}');
            CREATE TABLE compacted(id int PRIMARY KEY, v int); INSERT INTO compacted VALUES (1, 0), (2, 0);
            CREATE TABLE emptied(id int PRIMARY KEY); INSERT INTO emptied VALUES (1), (2);
            CREATE TABLE refilled(id int PRIMARY KEY); INSERT INTO refilled VALUES (1), (2);
            CREATE TABLE evolved(id int PRIMARY KEY, i int, n numeric(9,2), f real, gone text, was text);
            INSERT INTO evolved VALUES (1, -1, -1.5, 1.5, 'g', 'one'), (2, 2, 2.5, 2.5, 'g', 'two');
            CREATE TABLE odd("Id" int PRIMARY KEY, id int, "a.b" int, "a b" int, a_b int, "$x" int, "q`""\\" int);
            INSERT INTO odd VALUES (1, 2, 3, 4, 5, 6, 7), (8, 0, 0, 0, 0, 0, 0);
            CREATE TABLE bounded(id int PRIMARY KEY, n numeric(9,2), wide numeric(38,2), f float8, u uuid, s text,
                d date, flag boolean);
            INSERT INTO bounded VALUES (1, -1.29, -1e30, 1, '{LOW_ID}', repeat('é', 20), '1969-12-31', true),
                (2, 1.28, 1.28, 'NaN', '{HIGH_ID}', repeat('é', 20) || 'z', '2024-01-01', true);
            CREATE TABLE clock(id int PRIMARY KEY, t time); INSERT INTO clock VALUES (1, '00:00:01.5')""")
        for name in ARRANGED:
            db(f"CREATE TABLE {name}(LIKE everyday INCLUDING ALL, was int DEFAULT 1)")
            db(f"INSERT INTO {name} TABLE everyday")

        def arrange(**settings):
            pipeline.configure(datasets={f"public.{k}": {"write_mode": v, **settings} for k, v in ARRANGED.items()})

        arrange(partition_by=["was", "month(d)"])
        pipeline.sync()
        db("""
            TRUNCATE emptied, refilled; INSERT INTO refilled VALUES (2), (3); DELETE FROM odd WHERE "Id" = 8;
            ALTER TABLE evolved RENAME was TO renamed;
            ALTER TABLE evolved ADD added int, DROP gone, ALTER i TYPE bigint, ALTER n TYPE numeric(20,2),
                ALTER f TYPE float8;
            INSERT INTO evolved VALUES (3, 1e10, 1e12, 0.1, 'three', 3); DELETE FROM evolved WHERE id = 2""")
        # Each of these gets a file, and so bounds, of its own.
        later = [
            "(3, 'a'), (4, repeat('z', 9000))",
            "(5, repeat('b', 9000)), (6, 'c')",
            "(7, repeat(chr(1114111), 20))",
            "(8, NULL)",
        ]
        for batch in range(1, BATCHES + 1):
            db(EVERYDAY.format(100 + batch, 100 + batch))
            db(f"UPDATE everyday SET s = s || '!' WHERE id IN (1, {batch + 1}, {batch + 99})")
            db(f"DELETE FROM everyday WHERE id = {20 + batch}")
            for name in ARRANGED if batch % 3 == 2 else ():
                db(f"UPDATE {name} SET d = d + 40, s = 'moved', flag = NOT flag WHERE id IN (1, {batch})")
                db(f"DELETE FROM {name} WHERE id = {20 + batch}")
                db(EVERYDAY.format(100 + batch, 100 + batch).replace("everyday", name))
                if change := {2: "RENAME r TO renamed", 5: "DROP was"}.get(batch):
                    db(f"ALTER TABLE {name} {change}")
            if batch == 7:
                arrange(partition_by=["flag", "bucket(3, n18)", "year(tz)", "truncate(1, s)"], sort_by=["n9 desc"])
            db("UPDATE compacted SET v = v + 1 WHERE id = 1")
            if later:
                db(f"INSERT INTO bounded(id, s) VALUES {later.pop()}")
            pipeline.sync()
        yield pipeline


@pytest.fixture(scope="module", params=["spark", "clickhouse", "duckdb"])
def engine(request, shop, tmp_path_factory):
    folder = shop.folder if request.param == "clickhouse" else tmp_path_factory.mktemp("spark")
    with getattr(readers, request.param)(folder) as reader:
        for name in TABLES:
            reader.attach(shop.table(name))
            reader.attach(shop.table(f"{name}__changes"))
        yield reader


def comparable(value):
    """Engines differ in the Python types that they give, most of all for text, bytes and UUIDs."""
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    if isinstance(value, str | UUID):
        return str(value).encode()
    return bytes(value) if isinstance(value, bytearray) else value


def bag(rows):
    return Counter(map(comparable, rows))


def history_by_query(shop, name):
    sql = f"SELECT * FROM shop_public.{name}__history"
    with connect(shop.project, sql) as (connection, _):
        return rows_of(connection, sql)


def rows_of(connection, sql):
    connection.execute("SET arrow_lossless_conversion = true")
    return bag(readers.tuples(connection.sql(sql).to_arrow_table()))


def views(shop, dialect):
    statements = shop.cli("views", "--dialect", dialect).stdout.split("\n\n")
    return [statement for statement in statements if "clock__" not in statement]


def test_the_tables_have_position_deletes_merged_manifests_and_compacted_files(shop):
    table = shop.table("everyday")
    manifests = table.current_snapshot().manifests(table.io)
    assert {each.content for each in manifests if each.existing_files_count} == set(ManifestContent)
    assert len(manifests) < BATCHES
    assert len(list(shop.table("compacted__changes").scan().plan_files())) < BATCHES


def test_pyiceberg_reads_what_the_source_holds(shop):
    shop.assert_equal()


@pytest.mark.parametrize("name", TABLES)
def test_an_engine_reads_what_the_source_holds(shop, engine, name):
    source = shop.db(f"SELECT * FROM {name}")
    width = sum(not field.name.startswith("hdr__") for field in shop.table(name).schema().fields)
    assert bag(row[:width] for row in engine.run(f"SELECT * FROM shop_public.{name}")) == bag(source)
    assert engine.run(f"SELECT count(*) FROM shop_public.{name}") == [(len(source),)]


FILTERS = [
    ("bounded", "n = -1.29", [1]),
    ("bounded", "n >= 1.28", [2]),
    ("bounded", "wide < -5", [1]),
    ("bounded", "wide = 1.28", [2]),
    ("bounded", f"u = '{LOW_ID}'", [1]),
    ("bounded", f"u = '{HIGH_ID}'", [2]),
    ("bounded", f"s = '{'é' * 20}z'", [2]),
    ("bounded", "s > 'y' AND s < 'zzz~'", [4]),
    ("bounded", "s < 'bc'", [3, 5]),
    ("bounded", f"s = '{chr(0x10FFFF) * 20}'", [7]),
    ("bounded", "s IS NULL", [8]),
    ("bounded", "f IS NULL", [3, 4, 5, 6, 7, 8]),
    ("bounded", "d < '1970-01-01'", [1]),
    ("bounded", "flag = true", [1, 2]),
    ("everyday", "big = -1140000000000", [114]),
    ("everyday", "ts >= '2024-01-01T00:01:54.000114'", [114]),
    ("everyday", "id >= 34 AND id <= 35", [35]),
    *((name, f"u = '{UUID(md5(b'7').hexdigest())}'", [7]) for name in ARRANGED),
    *((name, "s = 'moved' AND flag = true", [1, 5, 11]) for name in ARRANGED),
    *((name, "n18 = 1000000000", [7]) for name in ARRANGED),
    *((name, "flag IS NULL", [0]) for name in ARRANGED),
    ("evolved", "i = -1", [1]),
    ("evolved", "n < 0", [1]),
    ("evolved", "f = 1.5", [1]),
    ("evolved", "renamed = 'one'", [1]),
    ("evolved", "added IS NULL", [1]),
]


def test_an_engines_filters_lose_no_rows(engine):
    filters = [*FILTERS, ("bounded", "NOT (f < 5)", [2])]
    found = [
        (name, where, sorted(id_ for (id_,) in engine.run(f"SELECT id FROM shop_public.{name} WHERE {where}")))
        for name, where, _ in filters
    ]
    assert found == filters


def test_pyicebergs_filters_lose_no_rows_and_skip_files(shop):
    def ids(name, where):
        return sorted(shop.table(name).scan(where, ("id",)).to_arrow()["id"].to_pylist())

    assert [(name, where, ids(name, where)) for name, where, _ in FILTERS] == FILTERS
    assert len(list(shop.table("everyday").scan("id = 114").plan_files())) == 1


def test_the_printed_views_give_an_engine_the_same_history_as_query(shop, engine):
    for statement in views(shop, type(engine).__name__.lower()):
        engine.run(statement)
    for name in ("evolved", "odd", "refilled", "everyday", "merged"):
        assert bag(engine.run(f"SELECT * FROM shop_public.{name}__history")) == history_by_query(shop, name)


def test_our_own_query_loses_no_rows_to_its_filters(shop):
    def ids(name, where):
        sql = f"SELECT id FROM shop_public.{name} WHERE {where} ORDER BY id"
        with connect(shop.project, sql) as (connection, _):
            return [id_ for (id_,) in connection.sql(sql).fetchall()]

    filters = [*FILTERS, *(("bounded", where, [2]) for where in ("NOT (f < 5)", "f > 5", "f = 'NaN'", "id IN (2, 99)"))]
    assert [(name, where, ids(name, where)) for name, where, _ in filters] == filters


def test_every_files_counts_and_bounds_are_true_of_its_rows(shop):
    bounded = set()
    for table in map(shop.table, ("everyday", "bounded", "merged")):
        for file in (task.file for task in table.scan().plan_files()):
            rows = pq.read_table(file.file_path.removeprefix("file://"))
            for column, values in zip(rows.schema, rows.columns, strict=True):
                id_ = int(column.metadata[b"PARQUET:field_id"])
                assert file.null_value_counts.get(id_, values.null_count) == values.null_count
                if id_ in file.lower_bounds and id_ in file.upper_bounds:
                    type_ = next(
                        filter(None, (s._lazy_id_to_field.get(id_) for s in table.metadata.schemas))
                    ).field_type
                    ends = (from_bytes(type_, each[id_]) for each in (file.lower_bounds, file.upper_bounds))
                    least, greatest = (pa.scalar(end, column.type) for end in ends)
                    assert pc.all(pc.and_(pc.greater_equal(values, least), pc.less_equal(values, greatest))).as_py()
                    bounded.add(str(type_).partition("(")[0])
    assert bounded == {"boolean", "int", "long", "decimal", "date", "timestamp", "timestamptz", "string"}


def test_spark_refuses_a_time_column_and_the_others_read_it(shop, engine):
    if isinstance(engine, readers.Spark):
        with pytest.raises(Exception, match="Spark does not support time fields"):
            engine.attach(shop.table("clock"))
    else:
        engine.attach(shop.table("clock"))
        assert engine.run("SELECT t FROM shop_public.clock") == [
            (1_500_000 if isinstance(engine, readers.ClickHouse) else time(0, 0, 1, 500_000),)
        ]


@pytest.mark.parametrize("engine", ["spark"], indirect=True)
def test_money_adds_up_in_every_query_pipe_run_and_pinned_read_through_kills_upkeep_and_reloads(pipeline, engine):
    bank = Bank(pipeline, engine)
    bank.open()
    runs = RunLog(pipeline.project.store(), "audit")

    def done():
        return [run for run in runs.recent(1000) if run.state == "done"]

    with writing(pipeline.db, TRANSFER, pause=0.02):
        for failpoint in ("current_committed:4", "compaction_committed", "snapshots_expired"):
            bank.run_until_killed(failpoint)
        with pipeline.served() as api:
            wait_until(lambda: bank.latest_total() != TOTAL)
            api.post("datasets/shop_public.savings/reload")
            bank.query_until(lambda: sum("Read 20 rows" in each for each in pipeline.events()) == 4)
            pipeline.db(UNLOGGED_TRANSFER)
            wait_until(lambda: bank.read_by_spark(api.get("point", onboarding="shop")))
            bank.query_until(lambda: sum("Read 20 rows" in each for each in pipeline.events()) == 5)
            bank.query_more(5)
            wait_until(lambda: bank.read_by_spark(api.get("point", onboarding="shop")))
            assert pipeline.query(SUM) == [{"total": TOTAL}]
            earlier = len(done())
            bank.query_until(lambda: len(done()) > earlier + 1)
    pipeline.sync()
    pipeline.assert_equal()
    assert set(pipeline.rows("out.totals")) == {(TOTAL,)}
    assert [run.error for run in runs.recent(1000) if run.error] == []
    assert all(run.point for run in done())
    assert len(bank.pinned) > 2
