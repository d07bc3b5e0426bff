"""Values are the same by load, by log and by reload, and are what the source holds."""

import itertools
import json
import math
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest

from connectors.sql.quoting import quoted
from lakehouse.demo.postgres import ThrowawayPostgres, find_binaries
from lakehouse.operations.reload import reload_datasets
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import QUICK, missing, postgres_binaries

pytestmark = pytest.mark.every_postgres

PATHS = ("load", "log", "reload")
LAST_INSTANT = datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)
AN_ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
OWN_TYPES = """
CREATE TYPE mood AS ENUM ('sad', 'NULL', 'so so'); CREATE TYPE pair AS (n int, s text);
CREATE DOMAIN price AS numeric(6,2); CREATE DOMAIN prices AS price[]; CREATE DOMAIN cents AS numeric(6,2)[];
CREATE DOMAIN frame AS box; CREATE DOMAIN fee AS money
"""
# The source's type, the text put in, the lake's type, and the lake's value.
EVERY_TYPE = [
    ("boolean", "yes", "boolean", True),
    ("smallint", "-32768", "int", -32768),
    ("integer", "2147483647", "int", 2147483647),
    ("bigint", "-9223372036854775808", "long", -(2**63)),
    ("oid", "4294967295", "long", 4294967295),
    ("real", "1e-45", "float", 2.0**-149),
    ("float8", "1e23", "double", 1e23),
    ("numeric", "-0.10", "string", "-0.10"),
    ("numeric", "Infinity", "string", "Infinity"),
    ("numeric(39)", "9" * 39, "string", "9" * 39),
    ("numeric(38)", "-" + "9" * 38, "decimal(38,0)", Decimal("-" + "9" * 38)),
    ("numeric(38,38)", "." + "9" * 38, "decimal(38,38)", Decimal("." + "9" * 38)),
    ("fee", "-92233720368547758.08", "decimal(19,2)", Decimal("-92233720368547758.08")),
    ("char(4)", "a", "string", "a   "),
    ("varchar(4)", "a ", "string", "a "),
    ("name", "a b", "string", "a b"),
    ('"char"', "x", "string", "x"),
    ("bytea", "", "binary", b""),
    ("uuid", AN_ID.upper(), "uuid", UUID(AN_ID)),
    ("date", "0001-01-01", "date", date.min),
    ("time", "23:59:59.999999", "time", time.max),
    ("timetz", "24:00+05:30", "string", "24:00:00+05:30"),
    ("timestamp", "1969-12-31 23:59:59.5", "timestamp", datetime.fromisoformat("1969-12-31 23:59:59.5")),
    ("timestamptz", "1850-01-01 00:00+00:53:28", "timestamptz", datetime(1849, 12, 31, 23, 6, 32, tzinfo=UTC)),
    ("interval", "-1 year 3 days 0.000001 s", "string", "P-1Y3DT0.000001S"),
    ("varbit", "001", "string", "001"),
    ("json", '{"a":  1e400, "a": 2}', "string", '{"a":  1e400, "a": 2}'),
    ("jsonb", '{"b":1.10,"a":null}', "string", '{"a": null, "b": 1.10}'),
    ("jsonpath", "$.a[*]", "string", '$."a"[*]'),
    ("inet", "::ffff:192.0.2.1", "string", "::ffff:192.0.2.1"),
    ("cidr", "192.0.2/24", "string", "192.0.2.0/24"),
    ("macaddr", "0800.2b01.0203", "string", "08:00:2b:01:02:03"),
    ("macaddr8", "08002b0102030405", "string", "08:00:2b:01:02:03:04:05"),
    ("point", "0.1,2", "string", "(0.1,2)"),
    ("line", "{1,2,3}", "string", "{1,2,3}"),
    ("lseg", "0,0,1,1", "string", "[(0,0),(1,1)]"),
    ("box", "0,0,1,1", "string", "(1,1),(0,0)"),
    ("frame", "0,0,1,1", "string", "(1,1),(0,0)"),
    ("path", "[(0,0),(1,1)]", "string", "[(0,0),(1,1)]"),
    ("polygon", "0,0,1,1,2,0", "string", "((0,0),(1,1),(2,0))"),
    ("circle", "0,0,2", "string", "<(0,0),2>"),
    ("tsvector", "b:2 a:1A", "string", "'a':1A 'b':2"),
    ("tsquery", "a & !b", "string", "'a' & !'b'"),
    ("pg_lsn", "16/B374D848", "string", "16/B374D848"),
    ("tid", "(1,2)", "string", "(1,2)"),
    ("xid8", "18446744073709551615", "string", "18446744073709551615"),
    ("regtype", "int4", "string", "integer"),
    ("int2vector", "1 2", "string", "1 2"),
    ("int4range", "(1,5]", "string", "[2,6)"),
    ("numrange", "empty", "string", "empty"),
    ("tstzrange", "[2024-01-01 02:00+02,)", "string", '["2024-01-01 00:00:00+00",)'),
    ("datemultirange", "{[2024-01-01,2024-01-02]}", "string", "{[2024-01-01,2024-01-03)}"),
    ("mood", "NULL", "string", "NULL"),
    ("pair", '(,"a ""b"" \\\\")', "string", '(,"a ""b"" \\\\")'),
    ("pair", "(,)", "string", "(,)"),
    ("price", "1.5", "decimal(6,2)", Decimal("1.50")),
]


def by_every_path(pipeline, columns, rows, *, key="id", **settings):
    """Put the rows, as SQL or as tuples of text, into a table for each path. Nothing may differ between them."""

    def fill(name):
        if isinstance(rows, str):
            pipeline.db(f"INSERT INTO {name} VALUES {rows}")
        for row in [] if isinstance(rows, str) else rows:
            pipeline.db(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(row))})", row)

    datasets = {f"public.{name}": dict(settings) for name in PATHS}
    datasets["public.reload"]["update_method"] = "reload_and_compare"
    pipeline.configure(datasets=datasets)
    for name in PATHS:
        pipeline.db(f"CREATE TABLE {name}({columns}, PRIMARY KEY ({key}))")
    fill("load")
    pipeline.sync()
    fill("log")
    fill("reload")
    pipeline.sync()
    reload_all(pipeline)
    [(count,)] = pipeline.db("SELECT count(*) FROM log")
    for name, operation in zip(PATHS, "LIi", strict=True):
        assert operations(pipeline, name) == [operation] * count
    loaded, logged, reloaded = (repr(stored(pipeline, name)) for name in PATHS)
    assert loaded == logged == reloaded


def reload_all(pipeline):
    assert reload_datasets(pipeline.project, pipeline.project.datasets([]), "a test") == []


def operations(pipeline, name):
    return pipeline.table(f"{name}__changes").scan().to_arrow()["hdr__operation"].to_pylist()


def stored(pipeline, name="log"):
    """Rows in order of key, then their originals. Dates and timestamps beyond Python's years are numbers."""
    rows = pipeline.table(name).scan().to_arrow().sort_by("hdr__key")
    columns = [[python(value) for value in rows[n]] for n in rows.column_names if not n.startswith("hdr__")]
    return list(zip(*columns, [json.loads(text or "{}") for text in rows["hdr__originals"].to_pylist()], strict=True))


def python(value):
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return value.value


def lake_types(pipeline):
    fields = pipeline.table("log").schema().fields
    return [str(field.field_type).replace(" ", "") for field in fields if not field.name.startswith("hdr__")]


def assert_types_arrive(pipeline, cases):
    """Each value alone, and twice in an array with a NULL, then a row of NULLs."""
    columns = ", ".join(f"c{n} {source}, a{n} {source}[]" for n, (source, *_) in enumerate(cases))
    literals = [f"$v${text}$v$::{source}" for source, text, *_ in cases]
    values = ", ".join(
        f"{each}, format('{{%s{delimiter}NULL{delimiter}%1$s}}', to_json(format('%s', {each})))::{source}[]"
        for each, (source, *_) in zip(literals, cases, strict=True)
        for [(delimiter,)] in [pipeline.db("SELECT typdelim::text FROM pg_type WHERE oid = %s::regtype", [source])]
    )
    by_every_path(pipeline, f"id int, {columns}", f"(1, {values}), (2{', NULL' * 2 * len(cases)})")
    assert lake_types(pipeline)[1:] == [each for _, _, type_, _ in cases for each in (type_, f"list<{type_}>")]
    assert stored(pipeline) == [
        (1, *(each for *_, value in cases for each in (value, [value, None, value])), {}),
        (2, *[None] * 2 * len(cases), {}),
    ]
    pipeline.assert_equal()


def test_every_built_in_type_arrives_alone_and_in_an_array(pipeline):
    pipeline.db(OWN_TYPES)
    cases = list(EVERY_TYPE)
    if pipeline.db("SELECT current_setting('server_version_num')::int >= 150000") == [(True,)]:
        cases += [
            ("numeric(2,-3)", "98765", "decimal(5,0)", Decimal(99000)),
            ("numeric(2,5)", "-0.00099", "decimal(5,5)", Decimal("-0.00099")),
            ("numeric(2,-37)", "1e38", "string", "1" + "0" * 38),
        ]
    assert_types_arrive(pipeline, cases)


@pytest.fixture
def full_pipeline(postgres, tmp_path):
    with psycopg.connect(postgres.url()) as connection:
        is_full = connection.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'hstore'").fetchone()
    with ExitStack() as stack:
        # The builds that come in wheels have neither extensions nor XML. An installed one is found first.
        server = postgres if is_full else stack.enter_context(ThrowawayPostgres(find_binaries(), QUICK))
        db = stack.enter_context(Database(server))
        if not db("SELECT 1 FROM pg_available_extensions WHERE name = 'hstore'"):
            missing("No PostgreSQL with its contrib extensions is installed")
        yield stack.enter_context(Pipeline(db, tmp_path))


def test_xml_and_extension_types_arrive_as_their_text(full_pipeline):
    for extension in ("hstore", "citext", "ltree", "cube"):
        full_pipeline.db(f"CREATE EXTENSION {extension}")
    cases = [
        ("xml", '<a b="1">&amp;</a>', "string", '<a b="1">&amp;</a>'),
        ("hstore", 'a=>NULL, "b c"=>"\\""', "string", '"a"=>NULL, "b c"=>"\\""'),
        ("citext", "MiXed", "string", "MiXed"),
        ("ltree", "a.b", "string", "a.b"),
        ("cube", "(1,2),(3,4)", "string", "(1, 2),(3, 4)"),
    ]
    assert_types_arrive(full_pipeline, cases)


def test_an_array_is_split_at_its_own_types_delimiter(pipeline):
    # PostGIS declares its types like this.
    pipeline.db("""
        CREATE TYPE shape;
        CREATE FUNCTION shape_in(cstring) RETURNS shape LANGUAGE internal IMMUTABLE STRICT AS 'textin';
        CREATE FUNCTION shape_out(shape) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
        CREATE TYPE shape (INPUT = shape_in, OUTPUT = shape_out, LIKE = text, DELIMITER = ':')""")
    by_every_path(pipeline, "id int, v shape[]", """(1, '{a,b:c:"d:e"}')""")
    assert stored(pipeline) == [(1, ["a,b", "c", "d:e"], {})]


def test_a_numeric_with_no_precision_is_exact_text(pipeline):
    by_every_path(pipeline, "id int, n numeric", "(1, 3), (2, 0.12345678901234567890123456789), (3, 1e45)")
    assert pipeline.rows("log") == [(1, "3"), (2, "0.12345678901234567890123456789"), (3, "1" + "0" * 45)]


def test_floats_keep_nan_and_a_decimal_nan_is_kept_as_text_and_counted(pipeline):
    rows = "(1, 'NaN', '-Infinity'), (2, 1, 'NaN'), (3, NULL, '-0')"
    by_every_path(pipeline, "id int, n numeric(8,2), f float8", rows)
    expected = [(1, None, -math.inf, {"n": "NaN"}), (2, Decimal("1.00"), math.nan, {}), (3, None, -0.0, {})]
    assert repr(stored(pipeline)) == repr(expected)
    assert [pipeline.dataset(f"public.{name}").originals for name in PATHS] == [1, 1, 1]


def test_far_dates_are_exact_and_infinities_differ_from_null(pipeline):
    rows = """(1, '0001-12-31 BC', 'infinity', '24:00:00'), (2, '10000-01-01', '-infinity', '00:00'),
              (3, 'infinity', '294276-12-31 00:00+00', NULL), (4, '-infinity', '0001-12-31 23:59:59+00 BC', NULL),
              (5, '9999-12-31', NULL, NULL)"""
    by_every_path(pipeline, "id int, d date, ts timestamptz, tm time", rows)
    assert stored(pipeline) == [
        (1, -719163, LAST_INSTANT, None, {"ts": "infinity", "tm": "24:00:00"}),
        (2, 2932897, datetime(1, 1, 1, tzinfo=UTC), time(0), {"ts": "-infinity"}),
        (3, date.max, None, None, {"d": "infinity", "ts": "294276-12-31 00:00:00+00"}),
        (4, date.min, -62135596801_000000, None, {"d": "-infinity"}),
        (5, date.max, None, None, {}),
    ]


def test_money_and_bit_strings_lose_no_digit(pipeline):
    by_every_path(pipeline, "id int, m money, b bit(16)", "(1, '-90071992547409.93', B'0000001110000000')")
    assert pipeline.rows("log") == [(1, Decimal("-90071992547409.93"), "0000001110000000")]


def test_the_databases_own_output_settings_change_nothing(pipeline):
    settings = "bytea_output='escape'", "DateStyle='SQL, DMY'", "IntervalStyle='sql_standard'", "extra_float_digits=0"
    for setting in (*settings, "TimeZone='Asia/Kathmandu'"):
        pipeline.db(f"ALTER DATABASE {pipeline.db.name} SET {setting}")
    row = r"(1, '\x00ff5c', '2024-02-03', '1 month -2 days', 0.1::float8 + 0.2::float8, '[2024-02-03 00:00+00,)')"
    by_every_path(pipeline, "id int, b bytea, d date, i interval, f float8, r tstzrange", row)
    assert pipeline.rows("log") == [
        (1, b"\x00\xff\x5c", date(2024, 2, 3), "P1M-2D", 0.30000000000000004, '["2024-02-03 00:00:00+00",)')
    ]


def test_a_new_enum_label_arrives_with_no_reload(pipeline):
    pipeline.db("CREATE TYPE e AS ENUM ('a'); CREATE DOMAIN dm AS numeric(6,2)")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, es e[], d dm)")
    pipeline.sync()
    pipeline.db("ALTER TYPE e ADD VALUE 'b'")
    pipeline.db("INSERT INTO t VALUES (1, '{b}', 1.5)")
    pipeline.sync()
    assert pipeline.changes() == [("I", 1, ["b"], Decimal("1.50"))]


def test_arrays_keep_nulls_and_quoting_and_other_shapes_are_kept_as_text(pipeline):
    odd = r'{"","\\","\"","\\\"","{",",",null," a ","é"}'
    texts = [None, "{}", '{NULL,"NULL","a,b"}', "{{a,b},{c,d}}", "[0:1]={a,b}", odd, '{""}', "{NULL}"]
    by_every_path(pipeline, "id int, s text[]", list(enumerate(texts)))
    assert [row[1:] for row in stored(pipeline)] == [
        (None, {}),
        ([], {}),
        ([None, "NULL", "a,b"], {}),
        (None, {"s": "{{a,b},{c,d}}"}),
        (None, {"s": "[0:1]={a,b}"}),
        (["", "\\", '"', '\\"', "{", ",", None, " a ", "é"], {}),
        ([""], {}),
        ([None], {}),
    ]


def test_domains_over_arrays_are_lists_and_an_odd_element_costs_only_itself(pipeline):
    pipeline.db(OWN_TYPES)
    row = """(1, '{1.5,NaN}', '{2}', '{"{1,2}","{}"}', '{infinity,2024-01-01}')"""
    by_every_path(pipeline, "id int, p prices, c cents, pp prices[], d date[]", row)
    originals = {"p": "{1.50,NaN}", "d": "{infinity,2024-01-01}"}
    assert stored(pipeline) == [
        (1, [Decimal("1.5"), None], [Decimal(2)], ["{1.00,2.00}", "{}"], [date.max, date(2024, 1, 1)], originals)
    ]
    pipeline.assert_equal()


def test_text_that_csv_could_mistake_is_kept_in_a_table_of_one_column(pipeline):
    texts = ["\ufeffmark", "", "\\.", "\\N", "NULL", "\r", "\n", "a\r\nb\n\\.\n", '"', '""', ",", " ", "\\", "😀\x1a"]
    by_every_path(pipeline, "v text", [(text,) for text in texts], key="v")
    assert pipeline.rows("log") == sorted((text,) for text in texts)


def test_empty_text_and_null_stay_apart_in_a_keyless_table_of_one_column(pipeline):
    pipeline.db(r"CREATE TABLE t(v text); INSERT INTO t VALUES (NULL), (''), ('\N'), (NULL), (''), (NULL)")
    pipeline.sync()
    reload_all(pipeline)
    assert pipeline.rows() == [(None,)] * 3 + [("",)] * 2 + [("\\N",)]
    assert operations(pipeline, "t") == ["L"] * 6


def test_a_key_of_any_type_finds_its_row_again(pipeline):
    pipeline.db(OWN_TYPES)
    unordered = {"json", "jsonpath", "point", "line", "lseg", "box", "frame", "path", "polygon", "circle"}
    keys = [(source, text) for source, text, *_ in EVERY_TYPE if source not in unordered]
    keys += [("float8", "NaN"), ("numeric(4,1)", "NaN"), ("date", "infinity"), ("time", "24:00"), ("int[]", "{{1}}")]
    # An index takes at most 32 columns.
    for name, some in (("t", keys[::2]), ("u", keys[1::2])):
        columns = ", ".join(f"k{n} {source} DEFAULT $v${text}$v$" for n, (source, text) in enumerate(some))
        key = ", ".join(f"k{n}" for n in range(len(some)))
        pipeline.db(f"CREATE TABLE {name}(id int, v int, {columns}, PRIMARY KEY (id, {key}))")
        pipeline.db(f"INSERT INTO {name}(id) VALUES (1), (2), (3)")
    pipeline.sync()
    for name in "tu":
        pipeline.db(f"UPDATE {name} SET v = 1 WHERE id = 1; DELETE FROM {name} WHERE id = 2")
    pipeline.sync()
    reload_all(pipeline)
    pipeline.assert_equal()
    assert [sorted(operations(pipeline, name)) for name in "tu"] == [list("DLLLU")] * 2


def test_keys_that_the_lake_holds_alike_are_still_different_rows(pipeline):
    rows = r"""('infinity', 'a', 'b'), ('9999-12-31', 'a', 'b'), ('2024-01-01', 'a|', 'b'), ('2024-01-01', 'a', '|b'),
               ('2024-01-01', 'a\', '|b'), ('2024-01-01', 'a|\', 'b')"""
    by_every_path(pipeline, "d date, a text, b text", rows, key="d, a, b")
    pipeline.db("DELETE FROM log WHERE d = 'infinity' OR a = 'a|'")
    pipeline.sync()
    pipeline.assert_equal()


def test_a_key_respelt_as_an_equal_value_leaves_one_row(pipeline):
    pipeline.db("CREATE TABLE t(n numeric, f float8, i interval, PRIMARY KEY (n, f, i))")
    pipeline.db("INSERT INTO t VALUES (1.0, 0, '1 day')")
    pipeline.sync()
    pipeline.db("UPDATE t SET n = 1.00; UPDATE t SET f = '-0'; UPDATE t SET i = '24 hours'")
    pipeline.sync()
    assert repr(pipeline.rows()) == repr([("1.00", -0.0, "PT24H")])


@pytest.mark.parametrize(("encoding", "text"), [("LATIN1", "é ÿ"), ("WIN1252", "€ œ"), ("EUC_JP", "表 ｿ")])
def test_names_and_text_in_another_server_encoding_arrive_as_utf8(postgres, tmp_path, encoding, text):
    with Database(postgres, f"ENCODING '{encoding}'") as db, Pipeline(db, tmp_path) as pipeline:
        by_every_path(pipeline, f'id text, "{text}" text[]', f"('{text}', ARRAY['{text}'])")
        assert pipeline.rows("log", "id", text) == [(text, [text])]


def test_bytes_that_are_not_utf8_are_kept_as_escapes_that_no_other_row_shares(postgres, tmp_path):
    def raw(value):
        return f"convert_from('\\x{value.hex()}', 'SQL_ASCII')"

    values = [b"\xff", b"\\xff", b"\\xff\xff", b"\xff\\xff", "é".encode()]
    rows = ", ".join(f"({raw(value)}, {n}, ARRAY[{raw(value)}])" for n, value in enumerate(values))
    with Database(postgres, "ENCODING 'SQL_ASCII'") as db, Pipeline(db, tmp_path) as pipeline:
        by_every_path(pipeline, "id text, n int, a text[]", rows)
        assert sorted(stored(pipeline), key=lambda row: row[1]) == [
            (None, 0, None, {"id": r"\xff", "a": r"{\xff}"}),
            (r"\xff", 1, [r"\xff"], {}),
            (None, 2, None, {"id": r"\\xff\xff", "a": r'{"\\\\xff\xff"}'}),
            (None, 3, None, {"id": r"\xff\\xff", "a": r'{"\xff\\\\xff"}'}),
            ("é", 4, ["é"], {}),
        ]


def test_odd_column_names_stay_distinct(pipeline):
    names = ["Id", "id", "a.b", "a b", "a_b", "$x", 'q"q', "a_x2Eb", "1", "é", "back\\slash", "select", "a"]
    columns = ", ".join(f"{quoted(name)} int" for name in names)
    by_every_path(pipeline, columns, str(tuple(range(len(names)))), key='"Id"')
    assert pipeline.rows("log", *names) == [tuple(range(len(names)))]


def test_columns_named_like_ours_get_a_prefix(pipeline):
    columns = 'hdr__key int, src__hdr__key int, "HDR__operation" int, hdr__originals numeric(2), hdr__position int'
    by_every_path(pipeline, columns, "(1, 2, 3, 'NaN', 5)", key="hdr__key")
    names = ["src__src__hdr__key", "src__hdr__key", "src__HDR__operation", "src__hdr__originals", "src__hdr__position"]
    assert pipeline.rows("log", *names, "hdr__originals") == [(1, 2, 3, None, 5, '{"src__hdr__originals":"NaN"}')]
    pipeline.assert_equal()


def test_a_table_of_a_thousand_columns_is_followed(pipeline):
    pipeline.db(f"CREATE TABLE t({', '.join(f'c{n} int DEFAULT {n}' for n in range(1000))}, PRIMARY KEY (c0))")
    pipeline.db("INSERT INTO t(c0) VALUES (0), (1)")
    pipeline.sync()
    pipeline.db("INSERT INTO t(c0) VALUES (2); UPDATE t SET c999 = NULL WHERE c0 = 1")
    pipeline.sync()
    reload_all(pipeline)
    assert pipeline.rows() == [(0, *range(1, 1000)), (1, *range(1, 999), None), (2, *range(1, 1000))]
    assert sorted(operations(pipeline, "t")) == list("ILLU")


NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
# The source's type, the type named, what fits with its value, and what doesn't, as the source prints it.
NAMED = [
    ("numeric", "decimal(5,2)", {"1.500": Decimal("1.5"), "-999.99": Decimal("-999.99")}, ["1.005", "1000", "NaN"]),
    ("numeric", "decimal(38,0)", {"9" * 38 + ".00": Decimal("9" * 38)}, ["1" + "0" * 38, "Infinity"]),
    ("float8", "decimal(30,6)", {"1e-05": Decimal("0.00001"), "1e+20": Decimal(10**20)}, ["1e-07", "1e+300"]),
    ("numeric", "long", {"5.00": 5, str(2**63 - 1): 2**63 - 1}, ["5.5", str(2**63)]),
    ("float8", "long", {"1e+15": 10**15}, ["1e+19", "NaN"]),
    ("text", "int", {"007": 7, "+1": 1}, ["0x10", "", "1 ", "2147483648", "1.2.0"]),
    ("bigint", "double", {str(2**53): 2.0**53, str(2**62): 2.0**62}, [str(2**53 + 1)]),
    ("numeric", "double", {"0.10": 0.1, "0.000": 0.0, "-Infinity": -math.inf}, ["0.12345678901234567890123"]),
    ("float8", "float", {"0.5": 0.5, "1e+10": 1e10}, ["16777217", "1e-50", "1e+39", "0.30000000000000004"]),
    ("money", "double", {"-$1,234.50": -1234.5}, ["$92,233,720,368,547,758.07"]),
    ("integer", "boolean", {"0": False, "1": True}, ["2"]),
    ("text", "uuid", {AN_ID: UUID(AN_ID)}, ["a0ee", "z" * 32]),
    ("text", "binary", {"\\x00ff": b"\x00\xff"}, ["\\x0", "abc"]),
    ("timestamp", "date", {"2024-01-02 00:00:00": NOON.date()}, ["2024-01-02 12:00:00", "1969-12-31 12:00:00"]),
    ("timestamp", "timestamptz", {"2024-01-02 12:00:00": NOON}, []),
    ("text", "timestamptz", {"2024-01-02T14:30+02:30": NOON}, ["2024-02-30", "2024-01-02 12:00+99", "now"]),
    ("text", "timestamp", {}, ["2024-01-02 12", "2024-01-02 12:00:00.0000001"]),
    ("text", "time", {"12:00:00.0000000": time(12)}, ["12:00:00.0000001", "12:00:00+02", "12:60"]),
    ("text", "list<string>", {'{a,"b c"}': ["a", "b c"]}, ['{"a}', '{"a": 1}', "{a,{b}}", "{a,}", "a"]),
    ("integer[]", "string", {"{{1},{2}}": "{{1},{2}}"}, []),
    ("numeric[]", "list<int>", {"{1.0,NULL}": [1, None]}, ["{{1}}"]),
]


def test_a_named_type_takes_what_fits_and_rounds_nothing(pipeline):
    # What doesn't fit comes first, so that it would show if it upset the rows after it.
    texts = [[*unfit, *fit] for *_, fit, unfit in NAMED]
    rows = [(n, *row) for n, row in enumerate(itertools.zip_longest(*texts))]
    columns = ", ".join(f"c{n} {source}" for n, (source, *_) in enumerate(NAMED))
    by_every_path(pipeline, f"id int, {columns}", rows, types={f"c{n}": case[1] for n, case in enumerate(NAMED)})
    assert lake_types(pipeline)[1:] == [named for _, named, *_ in NAMED]
    found = stored(pipeline)
    for n, (*_, fit, unfit) in enumerate(NAMED):
        cells = [(row[1 + n], row[-1].get(f"c{n}")) for row in found[: len(texts[n])]]
        assert cells == [*((None, text) for text in unfit), *((value, None) for value in fit.values())], NAMED[n][:2]


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+pg8000"])
def test_money_has_the_decimal_places_of_the_databases_currency(monkeypatch, tmp_path, scheme):
    with tempfile.TemporaryDirectory() as locales:
        os.chmod(locales, 0o755)
        command = ["localedef", "-i", "ja_JP", "-f", "UTF-8", f"{locales}/ja_JP.UTF-8"]
        if not shutil.which("localedef") or subprocess.run(command, capture_output=True, check=False).returncode:
            missing("The locales package is not installed")
        monkeypatch.setenv("LOCPATH", locales)
        with ThrowawayPostgres(postgres_binaries(), QUICK) as server, Database(server) as db:
            db(f"ALTER DATABASE {db.name} SET lc_monetary = 'ja_JP.UTF-8'")
            db.reconnect()
            db("CREATE TABLE t(id int PRIMARY KEY, m money, ms money[]); INSERT INTO t VALUES (1, 1234, '{-5}')")
            with Pipeline(db, tmp_path, url=db.url.replace("postgresql", scheme)) as pipeline:
                pipeline.sync()
                db("INSERT INTO t VALUES (2, 7)")
                pipeline.sync()
                assert pipeline.rows() == [(1, 1234, [-5]), (2, 7, None)]


def test_a_column_may_have_the_name_that_iceberg_gives_a_lists_elements(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, l int[], "l.element" int); INSERT INTO t VALUES (1, '{2}', 3)""")
    pipeline.sync()
    assert pipeline.rows("t", "id", "src__l.element") == [(1, 3)]
