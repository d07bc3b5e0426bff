"""What happens to a partition costs at most that partition."""

from contextlib import suppress

import psycopg
import pytest

from connectors.iceberg.pending_commit import PendingCommit
from connectors.sources.postgres.chunk_reader import PostgresChunkReader
from tests.support.partitions import Case, check

pytestmark = pytest.mark.every_postgres

TENS = "RANGE (k); FROM (MINVALUE) TO (10); FROM (10) TO (20); FROM (20) TO (MAXVALUE)"
WITH_DEFAULT = "RANGE (k); FROM (0) TO (10); FROM (10) TO (20); DEFAULT"
MONTHS = "RANGE (k); FROM (MINVALUE) TO ('2026-01-01 02:00+02'); FROM ('2026-01-01 02:00+02') TO (MAXVALUE)"
NEW_YEAR = ["'2025-12-31 23:59:59.999999Z'", "'2026-01-01Z'"]
WORDS = "RANGE (k); FROM (MINVALUE) TO ('b''s'); FROM ('b''s') TO (MAXVALUE)"
HASHES = "HASH (id); WITH (MODULUS 2, REMAINDER 0); WITH (MODULUS 2, REMAINDER 1)"
AGAIN = "CREATE TABLE {t}_new PARTITION OF {t} FOR VALUES FROM (10) TO (20)"
FILLED = """CREATE TABLE {t}_x(v text, id int, k int, PRIMARY KEY (k, id));
    INSERT INTO {t}_x VALUES ('x', 2, 10), ('y', 9, 19)"""
ATTACH = "ALTER TABLE {t} ATTACH PARTITION {t}_x FOR VALUES FROM (10) TO (20)"
ROWS = [9, 10, 19, 20]
CASES = {
    "dropped": Case("int", TENS, ROWS, "DROP TABLE {t}_2", "d2 d3", has_bulk=True),
    "ends": Case("bigint", TENS, [-5, *ROWS], "DROP TABLE {t}_1, {t}_3", "d1 d2 d5"),
    "detached": Case("timestamptz", MONTHS, NEW_YEAR, "ALTER TABLE {t} DETACH PARTITION {t}_1 CONCURRENTLY", "d1"),
    "listed": Case(
        "text",
        "LIST (k); IN ('a, b', 'it''s', NULL); IN ('A')",
        ["'a, b'", "'it''s'", "'A'"],
        "DROP TABLE {t}_1",
        "d1 d2",
    ),
    "bytewise": Case('text COLLATE "C"', WORDS, ["'Z'", "'b'", "'b''s'", "'é'"], "DROP TABLE {t}_1", "d1 d2"),
    "decimals": Case("numeric(5,2)", TENS, [9.99, 10, 19.99, 20], "DROP TABLE {t}_2", "d2 d3"),
    "uuids": Case(
        "uuid",
        f"RANGE (k); FROM (MINVALUE) TO ('8{'0' * 31}'); FROM ('8{'0' * 31}') TO (MAXVALUE)",
        [f"'{each * 32}'" for each in "7f"],
        "DROP TABLE {t}_2",
        "d2",
    ),
    "pairs": Case(
        "int",
        "RANGE (k, id); FROM (1, MINVALUE) TO (1, 2); FROM (1, 2) TO (3, MAXVALUE); FROM (3, MAXVALUE) TO (9, 0)",
        [1, 1, 2, 3, 4],
        "DROP TABLE {t}_2",
        "d2 d3 d4",
    ),
    "nested": Case(
        "int",
        f"RANGE (k); FROM (0) TO (10) BY {HASHES}; FROM (10) TO (20)",
        [1, 2, 3, 10],
        "DROP TABLE {t}_1",
        "d1 d2 d3",
    ),
    "no_default": Case("int", WITH_DEFAULT, [-1, 0, 19, 20], "DROP TABLE {t}_3", "d1 d4"),
    "to_default": Case(
        "int",
        WITH_DEFAULT,
        [1, 2, 30],
        "DROP TABLE {t}_1; INSERT INTO {t} VALUES (2, 2, 'again')",
        "I2 d1",
        reads=("Read 1 keys",),
        has_bulk=True,
    ),
    "written": Case(
        "int",
        TENS,
        ROWS,
        "INSERT INTO {t} VALUES (11, 5, 'x'); UPDATE {t} SET k = 1 WHERE id = 2; "
        "UPDATE {t} SET k = 12 WHERE id = 4; DROP TABLE {t}_2",
        "I5 D2 I2 D4 I4 d3 d4 d5",
        sent=(2, 4),
    ),
    "remade": Case(
        "int",
        TENS,
        ROWS,
        f"DROP TABLE {{t}}_2; {AGAIN}; INSERT INTO {{t}} VALUES (10, 2, 'new'), (11, 5, 'new')",
        "I2 I5 d3",
        reads=("Read 2 rows",),
    ),
    "unseen": Case(
        "int",
        "RANGE (k); FROM (0) TO (10)",
        [1],
        f"{AGAIN}; INSERT INTO {{t}} VALUES (11, 5, 'x'); DROP TABLE {{t}}_new",
        "I5 d5",
    ),
    "wandering": Case(
        "int",
        "RANGE (k); FROM (0) TO (10); FROM (90) TO (99)",
        [90],
        """ALTER TABLE {t} DETACH PARTITION {t}_1; ALTER TABLE {t} ATTACH PARTITION {t}_1 FOR VALUES FROM (20) TO (30);
        INSERT INTO {t} VALUES (21, 5, 'x'); DROP TABLE {t}_1""",
        "I5 d5",
    ),
    "truncated": Case(
        "int",
        TENS,
        ROWS,
        "TRUNCATE {t}_2; INSERT INTO {t} VALUES (11, 5, 'x')",
        "d2 d3 I5",
        reads=("Read 1 rows",),
        has_bulk=True,
    ),
    "rewritten": Case("int", TENS, ROWS, "VACUUM FULL {t}_2", "", (2, 3), ("Read 2 rows",)),
    "swapped": Case("int", TENS, ROWS, f"{FILLED}; DROP TABLE {{t}}_2; {ATTACH}", "u2 d3 i9", reads=("Read 2 rows",)),
    "created": Case("int", "RANGE (k); FROM (0) TO (10)", [1], AGAIN, ""),
    "hashed": Case("int", HASHES, [1, 1, 1], "TRUNCATE {t}_1", "d1 d2", reads=("Read 1 keys",)),
    "collated": Case("text", WORDS, ["'a'", "'c'"], "DROP TABLE {t}_1", "d1", reads=("Read 1 keys",)),
    "protected": Case(
        "int", "LIST (k); IN (71717171); IN (2)", [71717171, 2], "DROP TABLE {t}_1", "d1", reads=("Read 1 keys",)
    ),
    "retyped": Case("int", TENS, [9, 10, 100], "DROP TABLE {t}_2", "d2", reads=("Read 2 keys",)),
    "far_times": Case(
        "timestamptz",
        MONTHS,
        ["'0044-03-15 BC'", "'-infinity'", "'infinity'", "'12026-01-01'"],
        "DROP TABLE {t}_1",
        "d1 d2",
    ),
    "nan_stays": Case("numeric(5,2)", TENS, [1, "'NaN'"], "DROP TABLE {t}_1", "d1", sent=(2,)),
    "nan_goes": Case("numeric(5,2)", TENS, [1, "'NaN'"], "DROP TABLE {t}_3", "d2"),
}


def create(db, name, type_, partitions):
    """Partitions are numbered from 1. One that has its own takes all those that begin with WITH."""
    key, *bounds = partitions.split("; ")
    db(f"CREATE TABLE {name}(k {type_}, id int, v text, PRIMARY KEY (k, id)) PARTITION BY {key}")
    is_nested = " BY " in partitions
    for number, each in enumerate(bounds, 1):
        parent = f"{name}_1" if is_nested and each.startswith("WITH") else name
        clause = each if each == "DEFAULT" else f"FOR VALUES {each.replace(' BY ', ' PARTITION BY ')}"
        db(f"CREATE TABLE {name}_{number} PARTITION OF {parent} {clause}")


def test_only_the_partition_that_changed_is_read_and_one_that_went_is_not(pipeline):
    pipeline.configure(
        privacy={"public.protected": {"k": "tokenize"}},
        datasets={"public.retyped": {"types": {"k": "string"}}},
    )
    sent = check(pipeline, CASES, lambda *table: create(pipeline.db, *table), "generate_series(101, {}) n")
    assert sent.size < 600_000
    assert not any(b"71717171" in path.read_bytes() for path in pipeline.folder.rglob("*") if path.is_file())


def test_a_dropped_partition_is_looked_for_only_in_the_files_that_may_have_it(pipeline, monkeypatch):
    create(pipeline.db, "t", "int", WITH_DEFAULT)
    for k in (1, 11, 21):
        pipeline.db(f"INSERT INTO t VALUES ({k}, 1, 'a'), ({k + 1}, 2, 'b')")
        pipeline.sync()
    files = {each.file.file_path for each in pipeline.table().scan().plan_files()}
    opened, batches = set(), PendingCommit._batches

    def noting(table, path, *arguments, **options):
        opened.add(path)
        return batches(table, path, *arguments, **options)

    monkeypatch.setattr(PendingCommit, "_batches", noting)
    pipeline.db("DROP TABLE t_3")
    pipeline.sync()
    # The key index is still of use to the next change.
    pipeline.db(
        "DELETE FROM t WHERE k = 12; CREATE TABLE t_4 PARTITION OF t DEFAULT; INSERT INTO t VALUES (21, 1, 'c')"
    )
    pipeline.sync()
    assert pipeline.rows("t", "k") == [(1,), (2,), (11,), (21,)]
    assert pipeline.dataset().rows == 4
    assert len(opened & files) == 1


def test_a_column_that_is_added_after_a_drop_gives_the_dropped_rows_no_version(pipeline):
    create(pipeline.db, "t", "int", TENS)
    pipeline.db("INSERT INTO t VALUES (1, 1, 'a'), (11, 2, 'b')")
    pipeline.sync()
    pipeline.db("DROP TABLE t_1; ALTER TABLE t ADD n int DEFAULT 7")
    pipeline.sync()
    assert pipeline.changes("t", "id", "n")[2:] == [("d", 1, None), ("u", 2, 7)]


def test_a_partition_is_gone_once_a_concurrent_detach_has_begun(pipeline):
    create(pipeline.db, "t", "int", TENS)
    pipeline.db("INSERT INTO t VALUES (1, 1, 'a'), (11, 2, 'b')")
    pipeline.sync()
    with pipeline.db.connect(autocommit=False) as reader, pipeline.db.connect() as detaching:
        reader.execute("SELECT * FROM t")
        detaching.execute("SET lock_timeout = '100ms'")
        with suppress(psycopg.errors.LockNotAvailable):
            detaching.execute("ALTER TABLE t DETACH PARTITION t_1 CONCURRENTLY")
    assert pipeline.db("SELECT count(*) FROM pg_inherits WHERE inhdetachpending") == [(1,)]
    pipeline.sync()
    assert pipeline.changes("t", "id")[2:] == [("d", 1)]
    pipeline.assert_equal()


def test_upkeep_of_partitions_does_not_restart_a_load(pipeline, monkeypatch):
    create(pipeline.db, "t", "int", "RANGE (k); FROM (0) TO (10); FROM (10) TO (20); FROM (20) TO (30)")
    pipeline.db("INSERT INTO t SELECT n % 30, n, repeat('x', 200) FROM generate_series(1, 600) n")
    pipeline.configure(chunk_size="16kB", load_workers=1)
    next_range, tokens = PostgresChunkReader.next_range, []

    def with_upkeep(reader, version, parts, token, size):
        tokens.extend([token] if parts is None else [])
        if parts is None and len(tokens) == 6:
            pipeline.db("DROP TABLE t_1; CREATE TABLE t_4 PARTITION OF t FOR VALUES FROM (30) TO (40)")
            pipeline.db("INSERT INTO t VALUES (31, 601, 'new')")
        return next_range(reader, version, parts, token, size)

    monkeypatch.setattr(PostgresChunkReader, "next_range", with_upkeep)
    pipeline.sync()
    pipeline.assert_equal()
    assert tokens.count(None) == 1 < len(tokens) - 6
    assert {operation for operation, k in pipeline.changes("t", "k") if k >= 10} == {"L", "I"}
    assert {operation for operation, k in pipeline.changes("t", "k") if k < 10} == {"L", "d"}
