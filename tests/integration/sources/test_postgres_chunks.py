"""PostgreSQL's chunk reader, beyond what every source promises."""

import pyarrow as pa
import pytest

from connectors.errors import LakehouseError
from connectors.sources.postgres import log, replication
from connectors.sources.problems import AlteredError
from tests.support.database import Database
from tests.support.postgres_reads import reads_of
from tests.support.servers import wait_until

FILL = "INSERT INTO t SELECT i, repeat('x', 500) FROM generate_series(1, 300) i"
ALL = list(range(1, 301))


@pytest.fixture
def reads(db):
    with reads_of(db.url) as made:
        yield made


def partitioned(db, by="RANGE", count=3):
    db(f"CREATE TABLE t(id int PRIMARY KEY, v text) PARTITION BY {by} (id)")
    step = 300 // count
    for at in range(count):
        ranged = f"FROM ({at * step + 1}) TO ({at * step + step + 1})"
        bounds = ranged if by == "RANGE" else f"WITH (MODULUS {count}, REMAINDER {at})"
        db(f"CREATE TABLE t{at} PARTITION OF t FOR VALUES {bounds}")
    db(FILL)


def statistic(db, name):
    """Of the readers that have closed."""
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not db(others))
    return db(f"SELECT sum({name}) FROM pg_stat_user_tables JOIN pg_statio_user_tables USING (relid)")[0][0]


def test_a_read_waits_for_the_tables_own_writers_but_not_for_strangers_or_later_ones(db, reads):
    partitioned(db)
    db("CREATE TABLE other(id int PRIMARY KEY)")
    with db.connect(autocommit=False) as stranger, db.connect(autocommit=False) as a, db.connect(autocommit=False) as b:
        stranger.execute("INSERT INTO other SELECT count(*) FROM t")
        a.execute("DELETE FROM t0 WHERE id = 1")
        writers, reasons = [a, b], []

        def relay(reason):
            """The table is never without a writer."""
            reasons.append(reason)
            writers.reverse()
            writers[0].execute("DELETE FROM t0 WHERE id = %s", [len(reasons) + 1])
            writers[1].commit()

        version = reads.version()
        start = reads.begin(version, relay)
        assert reads.ids(version, start) == ALL[2:]
        pids = [f"pid {each.info.backend_pid} " for each in (a, b)]
        assert [pid in reason and "public.t" in reason for pid, reason in zip(pids, reasons, strict=True)] == [True] * 2


def test_an_old_release_reconnects_once_for_many_tables_and_again_after_an_early_writer(db, monkeypatch):
    monkeypatch.setattr(log, "_FIRST_SOUND_VERSIONS", dict.fromkeys(range(14, 100), 10**7))
    emitted, emit = [], replication.emit_watermark
    monkeypatch.setattr(replication, "emit_watermark", lambda *given: emitted.append(given[1]) or emit(*given))
    db("; ".join(f"CREATE TABLE {name}(id int PRIMARY KEY)" for name in "abct"))
    with reads_of(db.url) as reads, db.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES (1)")
        db("CREATE PUBLICATION p FOR TABLE a, b, t")
        for name in "ab":
            reads.begin(reads.version(name))
        assert emitted == ["lakehouse_reads:reconnect"]
        writer.commit()
        for name in "tta":
            reads.begin(reads.version(name))
        assert len(emitted) == 2
        db("ALTER PUBLICATION p ADD TABLE c")
        reads.begin(reads.version("c"))
        assert len(emitted) == 3


def test_a_rewritten_partition_is_begun_again_and_ddl_on_others_costs_nothing(db, reads):
    partitioned(db)
    version = reads.version()
    start, ranges = reads.begin(version), reads.ranges(version, 16384)
    first, second = next(ranges), next(ranges)
    db("DROP TABLE t2; CREATE TABLE t9 PARTITION OF t FOR VALUES FROM (900) TO (999); CREATE INDEX ON t(v)")
    assert reads.ids(version, start, [first]) == ALL[:30]
    assert reads.ids(version, start, reads.ranges(version, 16384, first.resume_token)) == ALL[30:200]
    with pytest.raises(AlteredError):
        reads.begin(version)
    db("DELETE FROM t WHERE id <= 10")
    db("VACUUM FULL t0")
    for stale in (version, later := reads.version()):
        with pytest.raises(AlteredError):
            reads.ids(stale, start, [second])
    assert reads.ids(later, start, reads.ranges(later, 16384, first.resume_token)) == ALL[10:200]


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE t ALTER v TYPE text USING 'other'",
        "ALTER TABLE t DROP v, ADD v text",
        "ALTER TABLE t RENAME TO u; CREATE TABLE t(LIKE u)",
        "ALTER SCHEMA public RENAME TO old; CREATE SCHEMA public; CREATE TABLE t(LIKE old.t)",
    ],
)
def test_a_chunk_refuses_rows_that_are_not_those_of_its_schema_version(db, reads, ddl):
    db(f"CREATE TABLE t(id int PRIMARY KEY, v text); {FILL}")
    version = reads.version()
    start, ranges = reads.begin(version), list(reads.ranges(version))
    db(ddl)
    with pytest.raises(AlteredError):
        reads.ids(version, start, ranges)
    with pytest.raises(AlteredError), reads.reader.read_keys(version, start, [pa.array(["1"])]) as chunk:
        list(chunk.rows)


@pytest.mark.parametrize("by", ["RANGE", "HASH"])
def test_partitions_that_only_their_parent_opens_are_read_in_ranges_and_row_security_is_an_error(db, by):
    partitioned(db, by, 10)
    role, url = db.role()
    db(f"GRANT SELECT ON t TO {role}")
    db.reconnect()
    before = statistic(db, "heap_blks_read + heap_blks_hit")
    with reads_of(url) as reads:
        version = reads.version()
        start, ranges = reads.begin(version), list(reads.ranges(version, 16384))
        assert len(ranges) > 1
        assert reads.ids(version, start, ranges) == ALL
    [(pages,)] = db("SELECT sum(pg_relation_size(relid)) / 8192 FROM pg_partition_tree('t')")
    assert statistic(db, "heap_blks_read + heap_blks_hit") - before <= 2 * pages
    with reads_of(url) as reads:
        db("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
        with pytest.raises(LakehouseError, match="BYPASSRLS"):
            reads.ids(version, start, ranges)


def test_many_partitions_or_only_some_are_read_whole(db, reads):
    partitioned(db, count=75)
    version = reads.version()
    start = reads.begin(version)
    assert (len(list(reads.ranges(version))), reads.ids(version, start)) == (2, ALL)
    [(last,)] = db("SELECT 't74'::regclass::oid::text")
    assert reads.ids(version, start, reads.ranges(version, parts=[last, "1"])) == ALL[-4:]


KEYS = {
    "char(4)": ["'a'", "'b c'"],
    'varchar(9) COLLATE "POSIX"': ["'NULL'", "E'\\\\\"{,''é%s'"],
    "bit(3)": ["'101'", "'001'"],
    "bytea": ["'\\x00ff'", "''"],
    "numeric": ["1.50", "'NaN'"],
    "float8": ["0.1 + 0.2::float8", "'-Infinity'"],
    "money": ["1234.5", "-1"],
    "boolean": ["true", "false"],
    "timestamptz": ["now()", "'infinity'"],
    "interval": ["'1 month 2 sec'", "'-3 days'"],
    "int[]": ["'{1,NULL}'", "'{{1},{2}}'"],
    "int4range": ["'[1,5)'", "'empty'"],
    "jsonb": ["'{\"a\": [1]}'", "'null'"],
    "mood": ["'glad'", "'so, so'"],
    "some_mood": ["'glad'", "'so, so'"],
    "pair": ["(1, 'a b')", "(2, NULL)"],
    "positive": ["1", "2"],
}


@pytest.mark.every_postgres
def test_keys_of_any_type_are_found_through_their_index(db):
    db("""CREATE TYPE mood AS ENUM ('glad', 'so, so'); CREATE DOMAIN some_mood AS mood;
          CREATE TYPE pair AS (a int, b text); CREATE DOMAIN positive AS int NOT NULL""")
    keys = KEYS | (
        {"citext": ["'Ab'", "'c'"]} if db("SELECT 1 FROM pg_available_extensions WHERE name = 'citext'") else {}
    )
    db("CREATE EXTENSION citext" if "citext" in keys else "SELECT")
    for at, (type_, values) in enumerate(keys.items()):
        db(f"CREATE TABLE t{at}(id int, k {type_}, PRIMARY KEY (k, id))")
        db(f"INSERT INTO t{at} VALUES (1, {values[0]}), (2, {values[1]}), (3, {values[0]})")
    db("ALTER DOMAIN positive ADD CHECK (VALUE > 5) NOT VALID")
    db.reconnect()
    scans = statistic(db, "seq_scan")
    with reads_of(db.url) as reads:
        for at, type_ in enumerate(keys):
            version = reads.version(f"t{at}")
            start = reads.begin(version)
            with reads.reader.read_range(version, start, next(reads.ranges(version))) as chunk:
                [rows] = chunk.rows
            with reads.reader.read_keys(version, start, [each[:2] for each in rows.identity]) as chunk:
                assert sorted(i for some in chunk.rows for i in some.values["id"].to_pylist()) == [1, 2], type_
    assert statistic(db, "seq_scan") == scans


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252"])
def test_a_key_that_is_not_valid_text_is_found(postgres, encoding):
    with Database(postgres, f"ENCODING '{encoding}'") as db, reads_of(db.url) as reads:
        db("CREATE TABLE t(k text PRIMARY KEY, id int)")
        db(r"INSERT INTO t VALUES (E'\x81\\x81', 1), ('é', 2), ('\x81', 3)")
        version = reads.version()
        start = reads.begin(version)
        with reads.reader.read_range(version, start, next(reads.ranges(version))) as chunk:
            [rows] = chunk.rows
        with reads.reader.read_keys(version, start, [rows.identity[0][:2]]) as chunk:
            assert sorted(i for some in chunk.rows for i in some.values["id"].to_pylist()) == [1, 2]
