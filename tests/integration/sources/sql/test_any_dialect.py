"""The path that a database takes when all that we know of it is its dialect."""

import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite


def test_a_drivers_objects_become_exact_values(unknown):
    unknown.db(f"""
        ALTER DATABASE {unknown.db.name} SET TimeZone = 'Asia/Kathmandu';
        CREATE TABLE t(id int PRIMARY KEY, n numeric(38,10), big numeric, f float8, d date, at timestamptz, t time,
                       j json, u uuid, b bytea, a numeric(3,1)[], ok bool);
        INSERT INTO t VALUES (1, 1234567890123456789012345678.0123456789, 1e-40, '-inf', '0001-01-01',
            '2024-01-02 03:04:05.000006+00', '01:02:03', '[0.12345678901234567890]', '{uuid.UUID(int=1)}',
            '\\x00ff', '{{1.5,NULL}}', true);
        INSERT INTO t(id, n, d, a) VALUES (2, 'NaN', 'infinity', '{{{{1}},{{2}}}}')""")
    unknown.sync()
    assert unknown.rows()[0] == (
        *(1, Decimal("1234567890123456789012345678.0123456789"), "0." + "0" * 39 + "1", float("-inf"), date.min),
        *(datetime(2024, 1, 2, 3, 4, 5, 6, UTC), time(1, 2, 3), "[0.12345678901234567890]", uuid.UUID(int=1)),
        *(b"\0\xff", [Decimal("1.5"), None], True),
    )
    *values, originals = unknown.rows("t", "id", "n", "d", "a", "hdr__originals")[1]
    assert values == [2, None, date.max, None]
    assert json.loads(originals) == {"n": "NaN", "d": "infinity", "a": '[["1.0"], ["2.0"]]'}


def test_a_key_is_the_same_in_every_session_time_zone(unknown):
    unknown.db("CREATE TABLE t(at timestamptz PRIMARY KEY); INSERT INTO t VALUES ('2024-01-01 00:00+00')")
    unknown.sync()
    unknown.db(f"ALTER DATABASE {unknown.db.name} SET TimeZone = 'Asia/Kathmandu'")
    unknown.sync()
    assert unknown.changes("t", "hdr__key") == [("L", "2024-01-01 00:00:00+00:00")]


def test_a_key_is_in_the_columns_order_whatever_order_the_dialect_gives(unknown):
    unknown.db("CREATE TABLE t(a int, b int, PRIMARY KEY (b, a)); INSERT INTO t VALUES (1, 2)")
    unknown.sync()
    assert unknown.rows("t", "hdr__key") == [("1|2",)]


def test_a_declared_key_is_not_taken_on_trust(unknown):
    unknown.db("""CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE child() INHERITS (t);
                  INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)""")
    assert "is not unique" in unknown.try_sync()["public.t"]


def test_views_and_materialized_views_are_read(unknown):
    unknown.db("CREATE VIEW v AS SELECT 1 AS a; CREATE MATERIALIZED VIEW m AS SELECT 2 AS a")
    unknown.sync()
    assert (unknown.rows("v"), unknown.rows("m")) == ([(1,)], [(2,)])


def test_a_view_that_cannot_be_reflected_does_not_stop_discovery(lite, source, monkeypatch):
    monkeypatch.setitem(registry.impls, "otherdb", lambda: SQLiteDialect_pysqlite)
    lite.db("CREATE VIEW broken AS SELECT b FROM gone; CREATE VIEW sound AS SELECT 1 AS a")
    broken, sound = source(lite.db.url.replace("sqlite:", "otherdb:")).discover()
    assert "no such table" in broken.problem.cause
    assert (sound.problem, sound.layout.names) == (None, ["a"])
