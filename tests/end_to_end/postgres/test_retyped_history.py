"""The history view has a column's values from before it changed type, wherever they convert without loss."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
import sqlglot

import lakehouse
from tests.support import readers
from tests.support.database import Database
from tests.support.mirrored import mirrored
from tests.support.pipeline import Pipeline

AN_ID = "f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NOON, MIDNIGHT = map(datetime.fromisoformat, ("2024-01-02 12:00:00.5", "2024-01-02"))
# The old type, the new one, and for each of two rows its old value and what the view should show.
RETYPES = [
    ("numeric(10,2)", "numeric(14,4)", ("10.25", Decimal("10.25")), ("-99999999.99", Decimal("-99999999.99"))),
    ("numeric(14,4)", "numeric(6,2)", ("1.5", Decimal("1.5")), ("1.2345", None)),
    ("numeric(14,4)", "numeric(6,2)", ("-0.29", Decimal("-0.29")), ("123456", None)),
    ("int", "numeric(12,2)", ("7", Decimal(7)), ("-2147483648", Decimal(-2147483648))),
    ("numeric(10,2)", "int", ("7", 7), ("7.5", None)),
    ("bigint", "int", ("7", 7), ("4294967297", None)),
    ("bigint", "float8", ("7", 7.0), ("9007199254740993", None)),
    ("numeric(10,2)", "float8", ("0.29", 0.29), ("NULL", None)),
    ("float8", "numeric(10,2)", ("0.29", Decimal("0.29")), ("'NaN'", None)),
    ("float8", "real", ("0.5", 0.5), ("0.1", None)),
    ("int", "boolean", ("1", True), ("2", None)),
    ("boolean", "int", ("true", 1), ("false", 0)),
    ("int", "text", ("7", "7"), ("-7", "-7")),
    ("numeric(20,10)", "text", ("10.5", "10.5000000000"), ("0", "0.0000000000")),
    ("float8", "text", ("0.25", "0.25"), ("NULL", None)),
    ("boolean", "text", ("true", "true"), ("false", "false")),
    ("uuid", "text", (f"'{AN_ID}'", AN_ID), ("NULL", None)),
    ("date", "text", ("'2024-01-02'", "2024-01-02"), ("NULL", None)),
    ("timestamp", "text", (f"'{NOON}'", "2024-01-02 12:00:00.5"), (f"'{MIDNIGHT}'", "2024-01-02 00:00:00")),
    ("timestamptz", "text", (f"'{NOON}+02'", "2024-01-02 10:00:00.5+00"), ("NULL", None)),
    ("text", "int", ("'12'", 12), ("'007'", None)),
    ("text", "int", ("'twelve'", None), ("'4294967297'", None)),
    ("numeric", "numeric(6,2)", ("1.5", Decimal("1.5")), ("1.505", None)),
    ("numeric", "numeric(6,2)", ("-9999.990", Decimal("-9999.99")), ("10000", None)),
    ("text", "float8", ("'0.25'", 0.25), ("'9007199254740993'", None)),
    ("text", "boolean", ("'true'", True), ("'maybe'", None)),
    ("text", "uuid", (f"'{AN_ID}'", AN_ID), ("'x'", None)),
    ("text", "date", ("'2024-01-02'", date(2024, 1, 2)), ("'2024-02-30'", None)),
    ("text", "timestamp", (f"'{NOON}'", NOON), (f"'{NOON}+02'", None)),
    ("text", "timestamptz", ("'2024-01-02 14:00:00.5+02'", NOON), ("'soon'", None)),
    ("date", "timestamp", ("'2024-01-02'", MIDNIGHT), ("NULL", None)),
    ("date", "timestamptz", ("'2024-01-02'", MIDNIGHT), ("NULL", None)),
    ("timestamp", "date", (f"'{MIDNIGHT}'", date(2024, 1, 2)), (f"'{NOON}'", None)),
    ("timestamp", "timestamptz", (f"'{NOON}'", NOON), ("NULL", None)),
    ("timestamptz", "timestamp", (f"'{NOON}+00'", NOON), ("NULL", None)),
    ("int[]", "bigint[]", ("'{1,NULL}'", [1, None]), ("'{2}'", [2])),
    ("bytea", "int", ("'x'", None), ("NULL", None)),
]
LOADED = f"""SELECT {", ".join(f"c{at}" for at in range(len(RETYPES)))} FROM shop_public.kinds__history
             WHERE hdr__operation = 'L' ORDER BY id"""
SUM_AT = """SELECT sum({}) AS total FROM shop_public.t__history
            WHERE hdr__from_timestamp <= '{at}' AND (hdr__to_timestamp > '{at}' OR hdr__is_current)"""


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("retyped")) as pipeline:
        columns = ", ".join(f"c{at} {each[0]}" for at, each in enumerate(RETYPES))
        db(f"CREATE TABLE kinds(id int PRIMARY KEY, {columns})")
        for row in (2, 3):
            db(f"INSERT INTO kinds VALUES ({row}, {', '.join(each[row][0] for each in RETYPES)})")
        pipeline.sync()
        changes = (f"ALTER c{at} TYPE {each[1]} USING NULL" for at, each in enumerate(RETYPES))
        db(f"ALTER TABLE kinds {', '.join(changes)}")
        pipeline.sync()
        yield pipeline


def plain(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if value == UUID(AN_ID).bytes else value.decode()
    return str(value) if isinstance(value, UUID) else value


def assert_carried(rows):
    found = [(*each[:2], *map(plain, values)) for each, *values in zip(RETYPES, *rows, strict=True)]
    assert found == [(old, new, first[1], second[1]) for old, new, first, second in RETYPES]


def test_query_carries_each_value_that_converts_without_loss_and_no_other(shop):
    assert_carried(readers.tuples(lakehouse.open_project(shop.file).query(LOADED)))


@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
@pytest.mark.parametrize("engine", ["duckdb", "clickhouse", "spark"])
def test_the_printed_view_carries_the_same_values(shop, engine, tmp_path):
    with getattr(readers, engine)(shop.folder if engine == "clickhouse" else tmp_path) as reader:
        reader.attach(shop.table("kinds__changes"))
        reader.run(shop.cli("views", "--dialect", engine).stdout)
        assert_carried(reader.run(LOADED))


@pytest.mark.parametrize("dialect", ["trino", "athena", "snowflake"])
def test_the_views_for_engines_that_cannot_run_here_parse_as_their_dialects(shop, dialect):
    view = sqlglot.parse_one(shop.cli("views", "--dialect", dialect).stdout, dialect=dialect)
    assert {"c0", "c0__v1"} == {each.name for each in view.expression.selects[1].find_all(sqlglot.exp.Column)} - {
        "hdr__next_operation"
    }


def test_a_column_that_a_change_of_type_emptied_is_null_from_then_on(shop):
    sql = "SELECT c0 FROM shop_public.kinds__history WHERE id = 2 ORDER BY hdr__change_seq"
    assert lakehouse.open_project(shop.file).query(sql)["c0"].to_pylist() == [Decimal("10.25"), None]


def test_the_point_in_time_query_sums_as_the_source_did_through_retypes_and_renames(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amount numeric(10,2), other int)")
    times = []
    for change in (
        "INSERT INTO t VALUES (1, 10, 1), (2, 20, 2)",
        "ALTER TABLE t ALTER amount TYPE numeric(14,4); UPDATE t SET amount = amount + 1",
        "ALTER TABLE t RENAME amount TO price",
        "ALTER TABLE t RENAME price TO cost; ALTER TABLE t ALTER cost TYPE bigint; UPDATE t SET cost = cost + 1",
        "ALTER TABLE t DROP other; ALTER TABLE t ADD other bigint",
        "CREATE TABLE n AS SELECT id, (cost + 1)::numeric(9,1) AS cost FROM t; ALTER TABLE n ADD PRIMARY KEY (id);"
        "ALTER TABLE n ADD other bigint; DROP TABLE t; ALTER TABLE n RENAME TO t",
    ):
        pipeline.db(change)
        pipeline.sync()
        times.append(datetime.now(UTC))
    project = lakehouse.open_project(pipeline.file)

    def totals(column, some, **options):
        return [project.query(SUM_AT.format(column, at=at), **options)["total"][0].as_py() for at in some]

    assert totals("cost", times) == [30, 32, 32, 34, 34, 36]
    assert totals("price", times[:2], as_of=times[2]) == [30, 32]
    # A column that was dropped is not the one that was added under its name.
    assert totals("other", times[:1]) == [None]


def test_retypes_that_an_earlier_release_stored_are_carried_too(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amount numeric(10,2)); INSERT INTO t VALUES (1, 10), (2, 20)")
    pipeline.sync()
    at = datetime.now(UTC)
    for change in ("ALTER amount TYPE numeric(14,4)", "RENAME amount TO cost", "ALTER cost TYPE bigint"):
        pipeline.db(f"ALTER TABLE t {change}")
        pipeline.sync()
    table, key = pipeline.table("t__changes"), "lakehouse.former-columns"
    former = json.loads(table.properties[key])
    former["reshapings"] = [{k: each[k] for k in ("time", "is_dated", "came", "went")} for each in former["reshapings"]]
    table.transaction().set_properties({key: json.dumps(former)}).commit_transaction()
    assert pipeline.query(SUM_AT.format("cost", at=at)) == [{"total": 30}]


def test_between_a_retype_and_its_reload_unchanged_rows_keep_their_values(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amount numeric(10,2)); INSERT INTO t VALUES (1, 10), (2, 20)")
    pipeline.sync()
    pipeline.db("ALTER TABLE t ALTER amount TYPE numeric(14,4)")
    pipeline.db("UPDATE t SET amount = 11 WHERE id = 1")
    between = datetime.now(UTC)
    pipeline.sync()
    rows = lakehouse.open_project(pipeline.file).query("SELECT amount FROM shop_public.t ORDER BY id", as_of=between)
    assert rows["amount"].to_pylist() == [11, 20]


@pytest.mark.parametrize("type_", ["numeric(14,4)", "bigint"])
def test_between_a_retype_that_changed_the_values_and_its_reload_the_old_ones_are_not_shown(pipeline, type_):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, amount int); INSERT INTO t VALUES (1, 10), (2, 20)")
    pipeline.sync()
    pipeline.db(f"ALTER TABLE t ALTER amount TYPE {type_} USING amount * 100")
    pipeline.db("UPDATE t SET amount = 1100 WHERE id = 1")
    between = datetime.now(UTC)
    pipeline.sync()
    with pytest.raises(lakehouse.LakehouseError, match=r"other values|was not kept"):
        lakehouse.open_project(pipeline.file).query("SELECT amount FROM shop_public.t", as_of=between)


def test_the_mirrors_history_view_carries_them_too(db, s3, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY, a numeric(10,2), b bigint); INSERT INTO t VALUES (1, 10.25, 7)")
    with mirrored(db, tmp_path, s3.lake(tmp_path) | {"landing": "./landing"}) as m:
        m.sync()
        db("ALTER TABLE t ALTER a TYPE numeric(14,4), ALTER b TYPE int")
        m.sync()
        assert m.select("a, b", "t__history") == [(Decimal("10.25"), 7)] * 2
