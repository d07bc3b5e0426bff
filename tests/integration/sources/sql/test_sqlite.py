"""A SQLite file, from the project file to the lake."""

import json
import shutil
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from tests.support.pipeline import Pipeline

T = "shop_main.t"


def at(text):
    return datetime.fromisoformat(text)


def kept(text):
    return None, text


# For each declared type and `types` setting: SQL, and the value, or the value and its original.
VALUES = {
    ("INTEGER", None): {
        "9223372036854775807": 2**63 - 1,
        "-9223372036854775808": -(2**63),
        "'abc'": kept("abc"),
        "''": kept(""),
        "'0x10'": kept("0x10"),
        "1.5": kept("1.5"),
        "1e19": kept("1e+19"),
        "x'01'": kept("\\x01"),
    },
    ("BIGINT", "int"): {"7": 7, "2147483648": kept("2147483648")},
    ("BIGINT", "double"): {"9007199254740992": 2.0**53, "9007199254740993": kept("9007199254740993")},
    ("REAL", None): {"0.1 + 0.2": 0.1 + 0.2, "1e999": float("inf"), "1e300": 1e300, "'n/a'": kept("n/a")},
    ("REAL", "float"): {"0.5": 0.5, "0.123456789012": kept("0.123456789012"), "1e-60": kept("1e-60")},
    ("REAL", "long"): {"3.0": 3, "3.5": kept("3.5"), "1e17": 10**17},
    ("DECIMAL(12,8)", None): {
        "19.99": Decimal("19.99"),
        "3": Decimal(3),
        "0.00000001": Decimal("1e-8"),
        "0.123456789": kept("0.123456789"),
        "10000": kept("10000"),
    },
    ("NUMERIC", None): {"1.5": "1.5", "9007199254740993": "9007199254740993"},
    ("TEXT", None): {
        "'é😀'": "é😀",
        "''": "",
        "'a' || char(0) || 'b'": "a\0b",
        "CAST(x'61ff' AS TEXT)": kept("a\\xff"),
        "x'61'": kept("\\x61"),
    },
    ("BLOB", None): {"x'00ff'": b"\0\xff", "x''": b"", "'\\x41'": kept("\\x41"), "5": kept("5")},
    ("", None): {"1": "1", "1.0": "1.0", "'a'": "a", "x'00'": "\\x00"},
    ("BOOLEAN", None): {"1": True, "0": False, "2": kept("2")},
    ("DATE", None): {
        "'2024-02-29'": date(2024, 2, 29),
        "'2023-02-29'": kept("2023-02-29"),
        "'2024-01-01 10:00:00'": kept("2024-01-01 10:00:00"),
    },
    ("DATETIME", None): {
        "'2024-01-02 03:04:05.678'": at("2024-01-02 03:04:05.678"),
        "'2024-01-02T03:04:05Z'": at("2024-01-02 03:04:05"),
        "'2024-01-02 03:04:05.123456000'": at("2024-01-02 03:04:05.123456"),
        "'2024-01-02 03:04:05.1234567'": kept("2024-01-02 03:04:05.1234567"),
        "'2024-01-02 03:04:05+02:00'": kept("2024-01-02 03:04:05+02:00"),
        "'infinity'": (at("9999-12-31 23:59:59.999999"), "infinity"),
        "1700000000": kept("1700000000"),
    },
    ("DATETIME", "timestamptz"): {"'2024-01-02 03:04:05+02:00'": datetime(2024, 1, 2, 1, 4, 5, tzinfo=UTC)},
    ("TIME", None): {"'23:59:59.5000000'": time(23, 59, 59, 500000), "'24:00:00'": kept("24:00:00")},
    ("UUID", None): {f"'{uuid.UUID(int=10)}'": uuid.UUID(int=10), f"x'{11:032x}'": uuid.UUID(int=11)},
    ("JSON", None): {"""'{"a": 1.10}'""": '{"a": 1.10}'},
    ("JSON", "list<long>"): {
        "'[9007199254740993, null]'": [2**53 + 1, None],
        "'[]'": [],
        "'[[1]]'": kept("[[1]]"),
        "'[1, 2.5]'": ([1, None], "[1, 2.5]"),
    },
}


def test_every_value_is_exact_or_kept_as_text(lite):
    types = {}
    for number, ((declared, type_), cases) in enumerate(VALUES.items()):
        rows = ", ".join(f"({sql})" for sql in [*cases, "NULL"])
        lite.db(f"CREATE TABLE t{number}(id INTEGER PRIMARY KEY, v {declared}); INSERT INTO t{number}(v) VALUES {rows}")
        types[f"main.t{number}"] = {"types": {"v": type_} if type_ else {}}
    lite.configure(datasets=types)
    lite.sync()
    for number, (column, cases) in enumerate(VALUES.items()):
        rows = lite.rows(f"shop_main.t{number}", "id", "v", "hdr__originals")
        found = [(value, json.loads(original)["v"]) if original else value for _, value, original in rows]
        assert found == [*cases.values(), None], column


def test_reloads_find_inserts_updates_and_deletes(lite):
    lite.db("CREATE TABLE t(id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    lite.cli("run", "--once")
    lite.db("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (4, 'd')")
    lite.cli("verify", status=1)
    lite.sync()
    assert lite.rows(T) == [(2, "B"), (3, "c"), (4, "d")]
    assert sorted(lite.changes(T, "id")[3:]) == [("d", 1), ("i", 4), ("u", 2)]
    lite.cli("verify")


def test_a_rows_identity_does_not_depend_on_the_rows_beside_it(lite):
    lite.db(
        "CREATE TABLE t(i INT, r REAL, b BLOB, s TEXT); INSERT INTO t VALUES (1, 1e22, x'00', 'é'), (1, 2, x'', '')"
    )
    lite.sync()
    lite.db("INSERT INTO t VALUES ('x', 'y', 'z', CAST(x'ff' AS TEXT))")
    lite.sync()
    assert [operation for operation, _ in lite.changes(T, "i")] == ["L", "L", "i"]


@pytest.mark.parametrize(("row", "fault"), [("'1'", "is not unique"), ("NULL", "is NULL")])
def test_a_primary_key_that_is_no_identity_leaves_the_table_as_it_was(lite, row, fault):
    lite.db("CREATE TABLE t(id PRIMARY KEY); INSERT INTO t VALUES (1)")
    lite.sync()
    lite.db(f"INSERT INTO t VALUES ({row})")
    assert fault in lite.try_sync()["main.t"]
    assert lite.rows(T, "hdr__key") == [("1",)]


def test_a_broken_view_stops_only_itself_and_recovers(lite):
    lite.db("CREATE TABLE t(a INT); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT b FROM u")
    assert "no such table: main.u" in lite.try_sync()["main.v"]
    assert lite.rows(T) == [(1,)]
    lite.db("CREATE TABLE u(b INT); INSERT INTO u VALUES (2)")
    lite.sync()
    assert lite.rows("shop_main.v") == [(2,)]


def test_a_read_that_fails_midway_deletes_nothing_and_quotes_no_value(lite):
    lite.db("""CREATE TABLE t(path TEXT); CREATE VIEW v AS SELECT json_extract('{"a": 1}', path) AS a FROM t;
               WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500) INSERT INTO t SELECT '$.a' FROM n""")
    lite.sync()
    lite.db("UPDATE t SET path = 'confidential' WHERE rowid = 400")
    problem = lite.try_sync()["main.v"]
    assert "SQLITE_ERROR" in problem
    assert "confidential" not in problem
    assert len(lite.rows("shop_main.v")) == 500


def test_internal_tables_are_not_datasets_and_generated_columns_are_read(lite, source):
    lite.db("""CREATE TABLE t(id INTEGER PRIMARY KEY AUTOINCREMENT, twice INT AS (id * 2));
               CREATE VIRTUAL TABLE words USING fts5(body); CREATE TABLE sqlitex(a)""")
    found = {each.name: each.layout.names for each in source(lite.db.url).discover()}
    assert found == {"main.sqlitex": ["a"], "main.t": ["id", "twice"], "main.words": ["body"]}


def test_a_missing_file_is_an_error_and_is_not_created(lite):
    assert "there is no file" in lite.cli("run", "--once", status=1).stderr
    assert not lite.db.path.exists()


def test_the_file_is_opened_read_only_whatever_the_url_says(lite, source):
    lite.db("PRAGMA journal_mode = wal; CREATE TABLE t(a)")
    # Closing the last connection that may write would fold this log into the file.
    writer = lite.db.connect()
    writer.execute("CREATE TABLE u(a)")
    copy = shutil.copytree(lite.folder, lite.folder.with_name("copy")) / "shop.db"
    writer.close()
    before = copy.read_bytes()
    assert len(source(f"sqlite:///file:{copy}?mode=rwc&uri=true").discover()) == 2
    assert copy.read_bytes() == before


def test_a_moved_file_is_the_same_source(lite):
    lite.db("CREATE TABLE t(id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
    lite.sync()
    moved = shutil.copytree(lite.folder, lite.folder.with_name("moved here"), ignore=shutil.ignore_patterns("lake"))
    with Pipeline(None, moved, lake={"location": str(lite.folder / "lake")}, url="sqlite:///shop.db") as pipeline:
        pipeline.cli("prepare")
