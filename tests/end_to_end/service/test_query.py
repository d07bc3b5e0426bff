"""lakehouse query: its formats, its history views, and what it reads."""

import json
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from connectors.errors import LakehouseError
from connectors.iceberg.catalog import Lake
from connectors.iceberg.pending_commit import PendingCommit
from lakehouse.cli.main import app
from tests.support.database import Database
from tests.support.pipeline import Pipeline

AN_ID = "f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("query")) as pipeline:
        db(rf"""
            CREATE TABLE v(id int PRIMARY KEY, n numeric(38,20), f float8, s text, b bytea, u uuid,
                           at timestamptz, d date, tm time, l numeric(3,3)[]);
            INSERT INTO v VALUES
                (1, 123456789012345678.00000000000000000001, 'NaN', '', '\x00ff', '{AN_ID}',
                 '2024-01-02 05:00:00.000001+02', '10000-01-01', '12:00:00.5', '{{-0.5,NULL}}'),
                (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
            INSERT INTO v(id, f, s, l) VALUES (3, 0.30000000000000004, E'a,"b"\n', '{{}}');
            CREATE TABLE t(id int PRIMARY KEY, v text, w int); INSERT INTO t VALUES (1, 'a', 7), (2, 'b', 8);
            CREATE TABLE odd("Id" int PRIMARY KEY, id int, "a.b" int); INSERT INTO odd VALUES (1, 2, 3);
            CREATE TABLE big(id int PRIMARY KEY, v text);
            INSERT INTO big SELECT n, repeat('x', 200) FROM generate_series(1, 200000) n;
            CREATE TABLE empty(id int PRIMARY KEY)""")
        pipeline.configure(datasets={"public.big": {"history": False}})
        pipeline.sync()
        db("UPDATE t SET v = 'A' WHERE id = 1; UPDATE t SET v = 'AA' WHERE id = 1")
        db("DELETE FROM t WHERE id = 2")
        db("INSERT INTO t VALUES (2, 'back', 9), (3, 'c', 9)")
        db("DELETE FROM t WHERE id = 3")
        pipeline.sync()
        yield pipeline


@pytest.fixture
def printed(shop):
    def run(sql, format_):
        arguments = ["query", sql, "--format", format_, "-p", str(shop.file)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


@pytest.fixture
def objects(printed):
    return lambda sql: json.loads(printed(sql, "json"), parse_float=Decimal, parse_constant=pytest.fail)


@pytest.fixture
def rows(objects):
    return lambda sql: [tuple(row.values()) for row in objects(sql)]


def test_json_rounds_nothing_and_is_strictly_json(rows):
    assert rows("SELECT id, n, f, s, l FROM shop_public.v ORDER BY id") == [
        (1, Decimal("123456789012345678.00000000000000000001"), "nan", "", [Decimal("-0.5"), None]),
        (2, None, None, None, None),
        (3, None, Decimal("0.30000000000000004"), 'a,"b"\n', []),
    ]
    assert rows("SELECT b, u, v.at, d, tm FROM shop_public.v WHERE id = 1") == [
        (r"\x00\xFF", AN_ID, "2024-01-02 03:00:00.000001+00", "10000-01-01", "12:00:00.5")
    ]


def test_json_is_as_exact_inside_lists_structs_and_maps(rows):
    n = Decimal("123456789012345678.00000000000000000001")
    nested = """[[n], [], NULL], {'it''s': [{'f': f}], 'n': n}, MAP {1: n}, array_value(f), (n, f), CASE WHEN id = 0
                THEN {'a': 1} END"""
    assert rows(f"SELECT {nested} FROM shop_public.v WHERE id = 1") == [
        ([[n], [], None], {"it's": [{"f": "nan"}], "n": n}, {"1": n}, ["nan"], {"1": n, "2": "nan"}, None)
    ]


def test_csv_tells_null_from_empty_text(printed):
    assert printed("SELECT id, n, f, s FROM shop_public.v ORDER BY id", "csv") == (
        'id,n,f,s\n1,123456789012345678.00000000000000000001,nan,""\n2,,,\n3,,0.30000000000000004,"a,""b""\n"\n'
    )


def test_csv_gives_a_spreadsheet_no_formula_and_leaves_numbers_alone(printed):
    sql = """SELECT '=1+1' AS "=a", ' @x' AS "b,c", '-2+3' AS d, '-2.5' AS e, -2 AS f, 'x;=1' AS g"""
    assert printed(sql, "csv") == """'=a,"b,c",d,e,f,g\n'=1+1,' @x,'-2+3,-2.5,-2,"x;=1"\n"""


def test_a_table_shows_exact_values_and_no_control_code(printed):
    shown = printed("SELECT n, l, '[red]' || chr(27) AS s FROM shop_public.v WHERE id < 3 ORDER BY id", "table")
    assert "123456789012345678.00000000000000000001" in shown
    assert shown.split()[-3:] == ["NULL", "NULL", r"[red]\x1b"]


def test_a_table_says_when_it_is_cut_short(printed):
    assert "Only the first 1,000 rows" in printed("FROM range(1001)", "table")
    assert "Only the first" not in printed("FROM range(1000)", "table")


def test_no_rows_is_a_header_or_an_empty_list(printed):
    sql = "SELECT id FROM shop_public.empty"
    assert (printed(sql, "json"), printed(sql, "csv"), printed(sql, "table").split()[0]) == ("[]\n", "id\n", "id")


def test_columns_of_one_name_all_appear(objects, printed):
    sql = "SELECT a.id, b.id FROM shop_public.t a JOIN shop_public.t b ON a.id < b.id"
    assert objects(sql) == [{"id": 1, "id_1": 2}]
    assert printed(sql, "csv") == "id,id\n1,2\n"


@pytest.mark.parametrize("table", ["odd", "odd__history"])
def test_columns_that_differ_only_by_case_are_numbered(rows, table):
    assert rows(f'SELECT "Id", id_1, "a.b" FROM shop_public.{table}') == [(1, 2, 3)]


@pytest.mark.parametrize(
    ("condition", "ids"),
    [("f > 1", [1]), ("f = 'nan'", [1]), ("f < 1", [3]), (f"u = '{AN_ID}'", [1]), ("d > '9999-12-31'", [1])],
)
def test_a_filter_means_what_it_does_in_the_source(rows, condition, ids):
    assert rows(f"SELECT id FROM shop_public.v WHERE {condition}") == [(id_,) for id_ in ids]


def test_history_has_each_version_once_and_each_ends_where_the_next_change_starts(rows):
    history = rows("""SELECT id, v, hdr__is_current, hdr__deleted, hdr__from_timestamp, hdr__to_timestamp
                      FROM shop_public.t__history ORDER BY id, hdr__change_seq""")
    assert [row[:4] for row in history] == [
        (1, "a", False, False),
        (1, "A", False, False),
        (1, "AA", True, False),
        (2, "b", False, True),
        (2, "back", True, False),
        (3, "c", False, True),
    ]
    [(first,), (second,)] = rows(
        "SELECT hdr__from_timestamp FROM shop_public.t__changes WHERE hdr__operation = 'D' ORDER BY id"
    )
    updated = history[1][4]
    assert [row[5] for row in history] == [updated, updated, None, first, None, second]


def test_a_filter_on_history_does_not_reopen_an_old_version(rows):
    assert rows("SELECT hdr__is_current FROM shop_public.t__history WHERE v = 'a'") == [(False,)]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(*) FROM SHOP_PUBLIC.T", [(2,)]),
        ("WITH x AS (SELECT W FROM shop_public.t) SELECT sum(w), (SELECT max(w) FROM x) FROM x", [(16, 9)]),
        ("SELECT count(*) FROM shop_public.t JOIN shop_public.t__changes USING (w)", [(5,)]),
        ("SELECT count(*) FROM shop_public.t NATURAL JOIN (SELECT 7 AS w)", [(1,)]),
        ("SELECT #3 FROM shop_public.t WHERE id = 1", [(7,)]),
        ("SELECT c FROM shop_public.t x(a, b, c) WHERE a = 1", [(7,)]),
        ("SELECT to_json(x) ->> 'w' FROM shop_public.t x WHERE id = 1", [("7",)]),
        ("SELECT max(COLUMNS('^w$')) FROM shop_public.t", [(9,)]),
        ("SELECT v.upper() FROM shop_public.t WHERE id = 2", [("BACK",)]),
        ("SELECT list_transform([1], lambda x: x + w) FROM shop_public.t WHERE id = 1", [([8],)]),
        ("SELECT column_name FROM (DESCRIBE shop_public.t) LIMIT 3", [("id",), ("v",), ("w",)]),
    ],
)
def test_a_column_is_found_however_the_sql_refers_to_it(rows, sql, expected):
    assert rows(sql) == expected


def test_only_the_tables_and_columns_named_are_read(rows, monkeypatch):
    opened, read = [], set()
    table, scan = Lake.table, PendingCommit.scan
    monkeypatch.setattr(Lake, "table", lambda lake, name: opened.append(name) or table(lake, name))
    monkeypatch.setattr(
        PendingCommit, "scan", lambda d, fields, **rest: read.update(f.name for f in fields) or scan(d, fields, **rest)
    )
    assert rows("SELECT sum(w) FROM shop_public.t WHERE id > 0 AND 'shop_public.v' <> ''") == [(16,)]
    assert (opened, read) == (["shop_public.t"], {"id", "w"})


def test_a_limit_on_a_large_table_exits_cleanly(shop):
    done = shop.cli("query", "FROM shop_public.big LIMIT 2", "--format", "csv")
    assert (len(done.stdout.splitlines()), done.stderr) == (3, "")


def test_no_extension_is_ever_fetched_or_loaded_unasked(rows):
    settings = "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
    assert rows(f"SELECT {settings}") == [(False, False)]


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("FROM shop_public.emty", "Did you mean shop_public.empty?"),
        ("FROM shop_public.big__history", "history is false for public.big"),
        ("FROM t", "with its namespace"),
        ("SELECT hdr__keys FROM shop_public.t", '"hdr__key"'),
        ("SELEC 1", "syntax error"),
        ("DELETE FROM shop_public.t", "one statement that reads"),
        ("INSTALL nothing", "one statement that reads"),
        ("SELECT 1; SELECT 2", "one statement that reads"),
        ("", "one statement that reads"),
        ("SELECT v::int FROM shop_public.t", "Could not convert"),
    ],
)
def test_a_mistake_is_explained(printed, sql, said):
    with pytest.raises(LakehouseError) as raised:
        printed(sql, "json")
    assert said in str(raised.value)


def test_a_missing_data_file_is_an_error_and_not_a_short_answer(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    [file] = (t.folder / "lake/shop_public/t/data").glob("*.parquet")
    file.unlink()
    done = t.cli("query", "FROM shop_public.t", "--format", "json", status=1)
    assert (done.stdout, file.name in done.stderr) == ("", True)
