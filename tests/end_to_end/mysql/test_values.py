"""Every type and character set is the same by load and by log, and is what the server says it is."""

import json
import random
import struct
from decimal import Decimal

import pytest

from tests.support.mysql import only_mariadb, only_mysql
from tests.support.seeds import seeds


def by_load_and_by_log(pipeline, columns, rows, settings="SET sql_mode = 'ALLOW_INVALID_DATES'"):
    """`rows` are SQL. Both tables must equal the source, and a reload of the logged one find nothing."""
    db = pipeline.db
    db(f"{settings}; CREATE TABLE loaded(id int PRIMARY KEY, {columns}); CREATE TABLE logged LIKE loaded")
    values = ", ".join(f"({number}, {row})" for number, row in enumerate(rows))
    db(f"INSERT INTO loaded VALUES {values}")
    pipeline.sync()
    db(f"INSERT INTO logged VALUES {values}; UPDATE logged SET id = id + 100000; UPDATE logged SET id = id - 100000")
    pipeline.sync()
    assert {operation for operation, _ in pipeline.changes("logged", "id")} == {"I", "D"}
    loaded, logged = (pipeline.table(name).scan().to_arrow().sort_by("id") for name in ("loaded", "logged"))
    same = [name for name in loaded.column_names if name in ("hdr__key", "hdr__originals") or "hdr__" not in name]
    assert [name for name in same if loaded[name] != logged[name]] == []
    return logged.to_pylist()


def random_digits(rng, count):
    return "".join(rng.choices(rng.choice(["0123456789", "09", "0001"]), k=count))


def generators(rng):
    def integer(bits, signed):
        low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
        return lambda: rng.choice([low, high, 0, 1, rng.randint(low, high)])

    def decimal(precision, scale):
        return lambda: f"{rng.choice('+-')}0{random_digits(rng, precision - scale)}.{random_digits(rng, scale)}0"

    def clock(hours, scale):
        return f"{rng.randint(0, hours)}:{rng.randint(0, 59)}:{rng.randint(0, 59)}.{random_digits(rng, scale)}0"

    def date(first, last):
        return f"{rng.randint(first, last):04}-{rng.randint(1, 12)}-{rng.randint(2, 28)}"

    def text(longest):
        alphabet = "a Z\0\\'\n|é😀€"
        return lambda: f"_utf8mb4 x'{''.join(rng.choices(alphabet, k=rng.randint(0, longest))).encode().hex()}'"

    def binary(longest):
        return lambda: f"x'{bytes(rng.choices([0, 32, 255, 65], k=rng.randint(0, longest))).hex()}'"

    def real(code, size):
        numbers = iter(lambda: struct.unpack(code, rng.randbytes(size))[0], None)
        return lambda: rng.choice(["0", "-0e0", "0.1", repr(next(each for each in numbers if abs(each) < 1e308))])

    sizes = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
    digits = [(1, 0), (5, 5), (9, 0), (10, 1), (18, 9), (20, 10), (38, 30), (39, 2), (65, 30), (65, 0), (12, 2)]
    labels = [f"l{number}" for number in range(300)]
    return {
        "year": lambda: rng.choice([0, 1901, 2155, 2024]),
        **{name: integer(bits, True) for name, bits in sizes.items()},
        **{f"{name} unsigned": integer(bits, False) for name, bits in sizes.items()},
        **{f"decimal({p},{s})": decimal(p, s) for p, s in digits},
        **{f"bit({bits})": integer(bits, False) for bits in (1, 2, 8, 9, 16, 63, 64)},
        **{f"time({n})": lambda n=n: f"'{rng.choice(['', '-'])}{clock(rng.choice([0, 837]), n)}'" for n in range(7)},
        **{f"datetime({n})": lambda n=n: f"'{date(1, 9999)} {clock(23, n)}'" for n in range(7)},
        **{f"timestamp({n}) NULL": lambda n=n: f"'{date(1971, 2037)} {clock(23, n)}'" for n in range(7)},
        "float": real("f", 4),
        "double": real("d", 8),
        "float(7,2)": lambda: round(rng.uniform(-999, 999), 2),
        "date": lambda: f"'{date(1, 9999)}'",
        "point": lambda: f"POINT({rng.random()}, 2)",
        **{f"{name}({size})": text(size) for name in ("char", "varchar") for size in (1, 63, 64, 255)},
        **{f"{name}({size})": binary(size) for name in ("binary", "varbinary") for size in (1, 16, 255)},
        **{f"{size}text": text(60) for size in ("tiny", "", "medium", "long")},
        **{f"{size}blob": binary(255) for size in ("tiny", "", "medium", "long")},
        "int(8) zerofill": integer(32, False),
        "decimal(8,2) zerofill": lambda: rng.randint(0, 9999) / 4,
        "enum('é','b''c','') CHARSET latin1": lambda: rng.randint(1, 3),
        f"enum({str(labels)[1:-1]})": lambda: rng.randint(1, 300),
        "set('é','b','c') CHARSET utf16": integer(3, False),
        f"set({str(labels[:64])[1:-1]})": integer(63, False),
    }


@pytest.mark.parametrize("seed", seeds(1))
def test_generated_values_of_every_type_equal_the_source(pipeline, seed):
    rng = random.Random(seed)
    types = list(generators(rng).items())
    rng.shuffle(types)
    rows = [", ".join("NULL" if rng.random() < 0.15 else str(make()) for _, make in types) for _ in range(150)]
    by_load_and_by_log(pipeline, ", ".join(f"c{at} {name}" for at, (name, _) in enumerate(types)), rows)
    pipeline.assert_equal()


def test_zero_and_impossible_dates_are_null_with_their_text(pipeline):
    rows = ["'0000-00-00', 0, 0, 0", "'2021-00-09', NULL, 2021, '2021-02-31 01:02:03.5'"]
    first, second = by_load_and_by_log(pipeline, "d date NOT NULL, ts timestamp NULL, y year, dt datetime(1)", rows)
    assert [first[name] for name in ("d", "ts", "y", "dt")] == [None, None, 0, None]
    assert json.loads(first["hdr__originals"]) == {
        "d": "0000-00-00",
        "ts": "0000-00-00 00:00:00",
        "dt": "0000-00-00 00:00:00.0",
    }
    assert json.loads(second["hdr__originals"]) == {"d": "2021-00-09", "dt": "2021-02-31 01:02:03.5"}


def test_extreme_numbers_times_bits_and_labels_are_exact(pipeline):
    columns = "u bigint unsigned, tm time(6), b bit(16), a enum('lo','hi'), s set('x','y')"
    rows = ["18446744073709551615, '-00:00:01.25', b'1110000000', 'hi', 'y,x'", "1, '838:59:59', 0, 'nope', ''"]
    found = by_load_and_by_log(pipeline, columns, [*rows, "NULL, NULL, NULL, NULL, NULL"])
    assert [[row[name] for name in ("u", "tm", "b", "a", "s")] for row in found] == [
        [Decimal(18446744073709551615), -1250000, "0000001110000000", "hi", "x,y"],
        [1, 3020399000000, "0" * 16, "", ""],
        [None] * 5,
    ]
    assert str(pipeline.table("logged").schema().find_type("u")) == "decimal(20, 0)"


def test_every_character_set_gives_the_servers_own_characters(pipeline):
    charsets = [name for name, *_ in pipeline.db("SHOW CHARACTER SET") if name != "binary"]
    sample = "".join(map(chr, [*range(32, 0x500), *range(0x2010, 0x2030), *range(0x4E00, 0x4E80), 0x20AC]))
    texts = [sample, "表\\ソ~\uff5e―¥ｱ丂가😀?", "plain", ""]
    # In two steps, since a character that the set lacks then becomes a question mark with no error.
    rows = [
        ", ".join(f"CONVERT(_utf8mb4 x'{text.encode().hex()}' USING {name})" for name in charsets) for text in texts
    ]
    columns = ", ".join(f"c_{name} text CHARSET {name}" for name in charsets)
    by_load_and_by_log(pipeline, columns, rows)
    pipeline.assert_equal()


def test_latin1_is_the_servers_and_a_byte_with_no_meaning_is_kept_as_text(pipeline):
    columns = "a varchar(9) CHARSET latin1, b char(9) CHARSET utf16, c varchar(9) CHARSET cp1251"
    [row] = by_load_and_by_log(pipeline, columns, ["x'E98081', 'A ', x'E098'"])
    assert (row["a"], row["b"], row["c"]) == ("é€\x81", "A", None)
    assert json.loads(row["hdr__originals"]) == {"c": "а\\xff\\x98"}  # noqa: RUF001


def test_a_binary_key_keeps_its_trailing_zeros(pipeline):
    pipeline.db("CREATE TABLE b(k binary(4) PRIMARY KEY); INSERT INTO b VALUES (x'ABCD0000')")
    pipeline.sync()
    pipeline.db("DELETE FROM b")
    pipeline.sync()
    assert pipeline.rows("b") == []
    assert pipeline.changes("b") == [("L", b"\xab\xcd\0\0"), ("D", b"\xab\xcd\0\0")]


def test_keys_of_every_kind_identify_the_same_row_by_load_and_by_log(pipeline):
    types = {"decimal(6,2)": -0.5, "float": 0.1, "time(1)": "'-1:02:03.4'", "datetime(3)": "'2020-01-02'", "year": 0}
    types |= {"timestamp": "'2020-01-02'", "date": "'0000-00-00'", "char(5) CHARSET sjis": "'表 '", "bit(3)": 5}
    types |= {"enum('a','b')": "'b'", "int(5) zerofill": 7, "varbinary(5)": "x'00'", "bigint unsigned": 2**64 - 1}
    names = [f"k{at}" for at in range(len(types))]
    columns = ", ".join(map("{} {}".format, names, types))
    pipeline.db(f"SET sql_mode = ''; CREATE TABLE t({columns}, v int, PRIMARY KEY({', '.join(names)}))")
    pipeline.db(f"INSERT INTO t VALUES ({', '.join(map(str, types.values()))}, 0)")
    pipeline.sync()
    pipeline.db("UPDATE t SET v = 1")
    pipeline.sync()
    assert (pipeline.rows("t", "v"), pipeline.changes("t", "v")) == ([(1,)], [("L", 0), ("U", 1)])


def test_a_value_larger_than_a_packet_is_whole(pipeline):
    rows = by_load_and_by_log(pipeline, "b longblob", ["REPEAT(x'FF', 17000000)", "REPEAT('a', 70000)"])
    assert [row["b"] for row in rows] == [b"\xff" * 17_000_000, b"a" * 70_000]


def test_named_types_read_the_same_text_by_load_and_by_log(pipeline):
    types = {"flag": "boolean", "at": "time", "n": "string", "s": "int"}
    pipeline.configure(datasets={f"{pipeline.db.name}.{name}": {"types": types} for name in ("loaded", "logged")})
    columns = "flag tinyint(1), at time, n double, s varchar(9)"
    rows = by_load_and_by_log(pipeline, columns, ["1, '01:02:03', 0.5, '7'", "2, '25:00:00', 1e30, 'x'"])
    assert [(row["flag"], str(row["at"]), row["n"], row["s"]) for row in rows] == [
        (True, "01:02:03", "0.5", 7),
        (None, "None", "1e+30", None),
    ]
    assert json.loads(rows[1]["hdr__originals"]) == {"flag": "2", "at": "25:00:00", "s": "x"}


def test_generated_invisible_and_hidden_columns_follow_the_source(pipeline):
    hidden = "UNIQUE KEY(body)" if pipeline.db.server.is_mariadb else "KEY((a + 1))"
    pipeline.db(f"""CREATE TABLE t(id int PRIMARY KEY, a int, kept int AS (a * 3) STORED, shown int AS (a * 4) VIRTUAL,
        quiet int DEFAULT 7 INVISIBLE, body text, {hidden}); INSERT INTO t(id, a) VALUES (1, 2)""")
    pipeline.sync()
    pipeline.db("UPDATE t SET a = 5; INSERT INTO t(id, a, body) VALUES (2, 1, 'x')")
    pipeline.sync()
    assert pipeline.changes()[1:] == [("U", 1, 5, 15, 20, 7, None), ("I", 2, 1, 3, 4, 7, "x")]


@only_mariadb
def test_mariadbs_own_types_equal_the_source(pipeline):
    columns = "u uuid, a inet6, b inet4, j json, z text COMPRESSED, y varchar(300) COMPRESSED, x blob COMPRESSED"
    rows = [
        "'123e4567-e89b-12d3-a456-426655440000', '2001:db8::1:0:0:1', '1.2.0.0', '[1,  2]', REPEAT('é', 999), '', 'a'",
        "'00000001-0002-4003-8004-000000000000', '::', '0.0.0.0', 'null', 'short', REPEAT('y', 300), REPEAT('b', 999)",
        "UUID(), '::ffff:1.2.3.4', NULL, NULL, NULL, NULL, NULL",
        "NULL, '1:0:0:2::', NULL, NULL, NULL, NULL, NULL",
    ]
    by_load_and_by_log(pipeline, columns, [row.replace("UUID()", f"'{'f' * 12}1{'f' * 19}'") for row in rows])
    pipeline.assert_equal()


@only_mysql
@pytest.mark.parametrize("seed", seeds(1))
def test_binary_json_is_spelt_as_the_server_spells_it(pipeline, seed):
    rng = random.Random(seed)

    def document(depth):
        scale = 10.0 ** rng.randint(-25, 25)
        scalars = [None, True, False, rng.random() * scale, scale, -0.0, 5.0, rng.randint(-(2**63), 2**64 - 1)]
        scalars += [
            rng.randint(-70000, 70000),
            "".join(rng.choices('a"\\/\b\0\x1f\x7f\né😀', k=rng.choice([0, 5, 200]))),
        ]
        members = [document(depth - 1) for _ in range(rng.randrange(5) if depth else 0)]
        return rng.choice([rng.choice(scalars), members, {f"k{'é' * at}": each for at, each in enumerate(members)}])

    documents = [document(3) for _ in range(300)] + [[document(1) for _ in range(9000)], {"a": "x" * 70000, "b": 70000}]
    rows = [f"CAST(_utf8mb4 x'{json.dumps(each).encode().hex()}' AS JSON)" for each in documents]
    typed = ["1.50", "-0.001", "DATE '2020-01-02'", "TIME '-100:02:03.5'", "TIMESTAMP '2020-01-02 03:04:05.6'"]
    rows += [f"JSON_ARRAY({each})" for each in [*typed, "x'00ff'", "CAST(REPEAT('ab', 100) AS BINARY)"]]
    by_load_and_by_log(pipeline, "j json", rows)
    pipeline.assert_equal()


@only_mariadb
def test_a_year_of_two_digits_is_whole_by_load_and_by_log(pipeline):
    pipeline.db(
        "CREATE TABLE t(id int PRIMARY KEY, y year(2)); INSERT INTO t VALUES (1, 69), (2, 70), (3, 0), (4, '0')"
    )
    pipeline.sync()
    loaded = pipeline.rows("t", "y")
    pipeline.db("UPDATE t SET id = id + 10")
    pipeline.sync()
    assert pipeline.rows("t", "y") == loaded
    assert {(2069,), (1970,)} < {*loaded}


def test_keys_that_an_earlier_release_took_for_one_are_told_apart_by_one_reload(pipeline, monkeypatch):
    pipeline.db("SET sql_mode = ''; CREATE TABLE t(k enum('z','') PRIMARY KEY, v int)")
    with monkeypatch.context() as earlier:
        earlier.setattr("connectors.sources.mysql.datasets.ambiguous_bits", lambda *_: 0)
        pipeline.sync()
        pipeline.db("INSERT INTO t VALUES ('z', 1), ('invalid', 0), ('', 2)")
        pipeline.sync()
    before = pipeline.changes()
    for _ in range(2):
        pipeline.sync()
    pipeline.assert_equal()
    assert pipeline.changes() == [*before, ("i", "", 0)]
    assert len([text for text in pipeline.events() if "print alike" in text]) == 1
