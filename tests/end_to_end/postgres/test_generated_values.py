"""Generated values of each type go by load, log and reload, and the server says what they must be.

To run it long: LAKEHOUSE_TEST_SEED=1 LAKEHOUSE_TEST_ROUNDS=200 make test-all ARGS="-k generated_values"
"""

import json
import os
import random
import struct
import uuid
from collections import Counter
from datetime import date
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pytest

from lakehouse.operations.reload import reload_datasets
from tests.support.database import Database
from tests.support.oracle import assert_equals_source
from tests.support.pipeline import Pipeline

pytestmark = pytest.mark.every_postgres

FIRST_SEED = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0"))
ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "2"))
ROWS = 200
PIECES = [*"ab 1,;:\"\\'{}()[]|$.\t\r\n\x01\x7f\ufeff\u2028é表😀\U0010ffff", "NULL", "\\.", "\\N", '""', "\\x"]
NAMED = {"to_decimal": "decimal(12,4)", "to_long": "long", "to_int": "int"}


def text(r):
    return "".join(r.choices(PIECES, k=r.choice([0, 1, 1, 2, 5, 30, 30, 30, r.randrange(1500)])))


def quote(item):
    return '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"'


def sometimes(odd, make):
    return lambda r: r.choice(odd) if r.random() < 0.1 else make(r)


def integer(bits):
    most = 2 ** (bits - 1)
    return sometimes([str(-most), str(most - 1)], lambda r: str(r.randrange(-most, most) >> r.randrange(bits)))


def floating(code):
    def any_bits(r):
        return repr(struct.unpack(code, r.randbytes(struct.calcsize(code)))[0])

    return sometimes(["NaN", "inf", "-inf", "-0", "0.1", "1e23"], any_bits)


def decimal(r, precision, scale):
    digits = r.choice([precision, r.randint(1, precision)])
    units = r.choice([10**digits - 1, 10 ** (digits - 1), 0, *[r.randrange(10**digits)] * 5])
    return f"{r.choice('+-')}{units}e{-scale}"


def day(r, last_year):
    year, era = r.choice([(r.randint(1, 9999), "")] * 6 + [(r.randint(1, 4712), " BC"), (r.randint(1, last_year), "")])
    year = last_year if not era and r.random() < 0.03 else year
    month = r.randint(1, 12)
    last = 30 if month != 2 else 28 if era or year % 4 or (year % 400 and not year % 100) else 29
    return f"{year:04}-{month:02}-{r.choice([1, last, r.randint(1, last)]):02}", era


def clock(r):
    return f"{r.randrange(24):02}:{r.randrange(60):02}:{r.randrange(60):02}.{r.randrange(10 ** r.randint(0, 6)):06}"


def zone(r):
    return f"{r.choice('+-')}{r.randrange(15):02}:{r.randrange(60):02}"


def instant(r, offset=""):
    spelt, era = day(r, 294275)
    return f"{spelt} {clock(r)}{offset}{era}"


def array(make, delimiter):
    def flat(r, count):
        return "{" + delimiter.join("NULL" if r.random() < 0.15 else quote(make(r)) for _ in range(count)) + "}"

    def made(r):
        count, shape = r.randint(1, 4), r.random()
        if shape < 0.05:
            return "{" + flat(r, count) + delimiter + flat(r, count) + "}"
        if shape < 0.1:
            lower = r.randint(-2, 2)
            return f"[{lower}:{lower + count - 1}]={flat(r, count)}"
        return flat(r, count - 1)

    return made


def columns_for(r, version):
    """By name, each column's type and the maker of its text."""
    infinities = ["infinity", "-infinity"]
    makers = {
        "boolean": lambda r: r.choice("tf"),
        "smallint": integer(16),
        "integer": integer(32),
        "bigint": integer(64),
        "oid": lambda r: str(r.getrandbits(32)),
        "real": floating("f"),
        "float8": floating("d"),
        "numeric": sometimes(["NaN", *infinities], lambda r: decimal(r, 60, r.randint(-30, 80))),
        "money": lambda r: str(Decimal(integer(63)(r)).scaleb(-2)),
        "text": text,
        "char(3)": lambda r: text(r)[:3],
        "name": lambda r: text(r)[:15],
        "bytea": lambda r: "\\x" + r.randbytes(r.choice([0, 1, 20, r.randrange(3000)])).hex(),
        "uuid": lambda r: str(uuid.UUID(int=r.getrandbits(128))),
        "date": sometimes(infinities, lambda r: "".join(day(r, 5874897))),
        "time": sometimes(["24:00", "00:00"], clock),
        "timetz": lambda r: clock(r) + zone(r),
        "timestamp": sometimes(infinities, instant),
        "timestamptz": sometimes(infinities, lambda r: instant(r, zone(r))),
        "interval": lambda r: f"{integer(24)(r)} months {integer(32)(r)} days {integer(31)(r)} microseconds",
        "varbit": lambda r: "".join(r.choices("01", k=r.randrange(20))),
        "jsonb": lambda r: json.dumps({text(r): [text(r), r.random(), None]}),
        "inet": lambda r: f"2001:db8::{r.getrandbits(16):x}/{r.randint(0, 128)}",
        "box": lambda r: ",".join(str(r.uniform(-9, 9)) for _ in range(4)),
        "tsvector": lambda r: " ".join(r.choices(["a", "b:1A", "'c d'", "'e''\\\\'"], k=r.randrange(4))),
        "tstzrange": sometimes(["empty"], lambda r: f"[{quote(instant(r, zone(r)))},)"),
        "int8multirange": lambda r: f"{{(,{integer(60)(r)}],[{integer(60)(r)},)}}",
        "mood": lambda r: r.choice(["", "NULL", 'a "b"']),
        "pair": lambda r: f"({r.choice(['', integer(32)(r)])},{r.choice(['', quote(text(r))])})",
        "price": sometimes(["NaN"], lambda r: decimal(r, 6, 2)),
    }
    for precision in (r.randint(1, 9), r.randint(10, 18), r.randint(19, 37), 38, r.randint(39, 60)):
        scale = r.randint(-5, precision + 5) if version >= 150_000 else r.randint(0, precision)
        makers[f"numeric({precision},{scale})"] = sometimes(["NaN"], partial(decimal, precision=precision, scale=scale))
    columns = dict.fromkeys(NAMED, ("numeric", sometimes(["NaN"], lambda r: decimal(r, 20, r.choice([0, 4, 5])))))
    for number, (type_, make) in enumerate(makers.items()):
        columns[f"c{number}"] = type_, make
        columns[f"a{number}"] = f"{type_}[]", array(make, ";" if type_ == "box" else ",")
    return columns


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + ROUNDS))
def test_generated_values_equal_the_source_by_load_log_and_reload(pipeline, seed):
    r, db = random.Random(seed), pipeline.db
    columns = columns_for(r, int(db("SHOW server_version_num")[0][0]))
    db("""CREATE TYPE mood AS ENUM ('', 'NULL', 'a "b"'); CREATE TYPE pair AS (n int, s text)""")
    db("CREATE DOMAIN price AS numeric(6,2)")
    listed = ", ".join(f"{name} {type_}" for name, (type_, _) in columns.items())
    db(f"CREATE TABLE t(id int PRIMARY KEY, {listed}); CREATE VIEW v AS TABLE t")
    db(f"ALTER TABLE t REPLICA IDENTITY {r.choice(['DEFAULT', 'FULL'])}")
    pipeline.configure(datasets={"public.t": {"types": NAMED}, "public.v": {"types": NAMED, "key": "id"}})

    def insert(ids):
        # Some columns are nearly all NULL and some have none, since those take different paths.
        nulls = [r.choice([0, 0.1, 0.1, 0.99]) for _ in columns]
        with db.connect() as connection, connection.cursor().copy("COPY t FROM STDIN") as copy:
            for id_ in ids:
                makers = zip(columns.values(), nulls, strict=True)
                copy.write_row([id_, *(None if r.random() < share else make(r) for (_, make), share in makers)])

    insert(range(ROWS))
    pipeline.sync()
    insert(range(ROWS, 2 * ROWS))
    # These rows were loaded, and now the log carries them, apart from their large values.
    moved = len(db("UPDATE t SET id = -id WHERE id BETWEEN 1 AND 50 RETURNING id"))
    pipeline.sync()
    assert reload_datasets(pipeline.project, pipeline.project.datasets(["public.t"]), "a test") == []
    pipeline.assert_equal()
    assert operations(pipeline, "t") == {"L": ROWS, "I": ROWS + moved, "D": moved}
    assert operations(pipeline, "v") == {"L": ROWS, "i": ROWS + moved, "d": moved}


def operations(pipeline, name):
    changes = pipeline.table(f"{name}__changes").scan(selected_fields=("hdr__operation",)).to_arrow()
    return Counter(changes.column(0).to_pylist())


@pytest.mark.parametrize(
    "tampered",
    [
        {"n": [Decimal("1.51"), None]},
        {"n": [Decimal("1.50"), Decimal(0)]},
        {"f": [0.0, None]},
        {"s": [None, None]},
        {"d": [date(2024, 1, 1), None]},
        {"hdr__originals": [None, None]},
        {"hdr__originals": [None, '{"d":"infinity","n":"nan"}']},
        # A value that fits has no excuse, even with its right text.
        {"n": [None, None], "hdr__originals": ['{"n":"1.50"}', '{"d":"infinity","n":"NaN"}']},
    ],
    ids=str,
)
def test_the_oracle_notices_a_wrong_value_or_a_needless_original(tampered, stored):
    db, table = stored
    rows = table.scan().to_arrow()
    for name, values in tampered.items():
        rows = rows.set_column(rows.column_names.index(name), name, pa.array(values, rows[name].type))
    forged = SimpleNamespace(schema=table.schema, scan=lambda: SimpleNamespace(to_arrow=lambda: rows))
    with pytest.raises(AssertionError, match="only in lake"):
        assert_equals_source(forged, db, "t")


@pytest.fixture(scope="module")
def stored(postgres, tmp_path_factory):
    with Database(postgres) as db, Pipeline(db, tmp_path_factory.mktemp("oracle")) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY, n numeric(4,2), f float8, s text, d date)")
        db("INSERT INTO t VALUES (1, 1.5, '-0', '', '2024-01-01'), (2, 'NaN', NULL, NULL, 'infinity')")
        pipeline.sync()
        pipeline.assert_equal()
        yield db, pipeline.table()
