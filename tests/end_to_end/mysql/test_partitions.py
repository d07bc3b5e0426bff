"""What happens to a partition costs at most that partition."""

from tests.support.partitions import Case, check

TENS = "RANGE (k); LESS THAN (10); LESS THAN (20); LESS THAN MAXVALUE"
NEW_YEAR = ["'2025-12-31 23:59:59'", "'2026-01-01'"]
DROP = "ALTER TABLE {t} DROP PARTITION p1"
FILLED = """CREATE TABLE {t}_x(k int, id int, v text, PRIMARY KEY (k, id));
    INSERT INTO {t}_x VALUES (10, 2, 'x'), (19, 9, 'y')"""
ROWS = [9, 10, 19, 20]
CASES = {
    "dropped": Case("int", TENS, ROWS, "ALTER TABLE {t} DROP PARTITION P2", "d2 d3", has_bulk=True),
    "widened": Case(
        "int",
        TENS,
        ROWS,
        f"{DROP}; INSERT INTO {{t}} VALUES (1, 5, 'x'); ALTER TABLE {{t}} DROP PARTITION p2",
        "d1 I5 d2 d3 d5",
    ),
    "refilled": Case(
        "int", TENS, [1, 2, 10], f"{DROP}; INSERT INTO {{t}} VALUES (2, 2, 'x')", "d1 I2", reads=("Read 1 keys",)
    ),
    "unseen": Case(
        "int",
        "RANGE (k); LESS THAN (10)",
        [1],
        """ALTER TABLE {t} ADD PARTITION (PARTITION p2 VALUES LESS THAN (20)); INSERT INTO {t} VALUES (11, 5, 'x');
        ALTER TABLE {t} DROP PARTITION p2""",
        "I5 d5",
    ),
    "pairs": Case(
        "date",
        "RANGE COLUMNS (k, id); LESS THAN ('2026-01-01', 2); LESS THAN ('2026-01-02', MAXVALUE); "
        "LESS THAN (MAXVALUE, MAXVALUE)",
        ["'2026-01-01'", "'2026-01-01'", "'2026-01-02'", "'2026-01-03'"],
        "ALTER TABLE {t} DROP PARTITION p2",
        "d2 d3",
    ),
    "huge": Case(
        "bigint unsigned",
        f"RANGE (k); LESS THAN ({2**64 - 2}); LESS THAN MAXVALUE",
        [1, 2**64 - 3, 2**64 - 2],
        DROP,
        "d1 d2",
    ),
    "listed": Case("int", "LIST (k); IN (-1, 3, NULL); IN (2)", [-1, 2, 3], DROP, "d1 d3"),
    "years": Case("datetime", "RANGE (YEAR(k)); LESS THAN (2026); LESS THAN MAXVALUE", NEW_YEAR, DROP, "d1"),
    "days": Case(
        "datetime(3)", "RANGE (TO_DAYS(k)); LESS THAN (TO_DAYS('2026-01-01')); LESS THAN MAXVALUE", NEW_YEAR, DROP, "d1"
    ),
    "seconds": Case(
        "timestamp NOT NULL DEFAULT '2000-01-01'",
        "RANGE (UNIX_TIMESTAMP(k)); LESS THAN (UNIX_TIMESTAMP('2026-01-01 00:00:00')); LESS THAN MAXVALUE",
        NEW_YEAR,
        DROP,
        "d1",
    ),
    "computed": Case("int", "LIST (k MOD 2); IN (0); IN (1)", [2, 3], DROP, "d1", reads=("Read 1 keys",)),
    "collated": Case(
        "char(3)", "LIST COLUMNS (k); IN ('a'); IN ('b')", ["'A'", "'b'"], DROP, "d1", reads=("Read 1 keys",)
    ),
    "truncated": Case(
        "int",
        TENS,
        ROWS,
        "ALTER TABLE {t} TRUNCATE PARTITION p1, p2; INSERT INTO {t} VALUES (11, 5, 'x')",
        "d1 d2 d3 I5",
        reads=("Read 1 rows",),
        has_bulk=True,
    ),
    "exchanged": Case(
        "int",
        TENS,
        ROWS,
        f"{FILLED}; ALTER TABLE {{t}} EXCHANGE PARTITION p2 WITH TABLE {{t}}_x; DROP TABLE {{t}}_x",
        "u2 d3 i9",
        reads=("Read 2 rows",),
    ),
    "split": Case(
        "int",
        TENS,
        ROWS,
        """ALTER TABLE {t} REORGANIZE PARTITION p3 INTO
        (PARTITION p4 VALUES LESS THAN (30), PARTITION p3 VALUES LESS THAN MAXVALUE)""",
        "",
        (4,),
        ("Read 1 rows",),
    ),
    "rebuilt": Case("int", TENS, ROWS, "ALTER TABLE {t} REBUILD PARTITION p2", ""),
}
ONLY_MARIADB = {
    "no_default": Case("int", "LIST (k); IN (1); DEFAULT", [0, 1, 2], "ALTER TABLE {t} DROP PARTITION p2", "d1 d3"),
    "detached": Case("int", TENS, ROWS, "ALTER TABLE {t} CONVERT PARTITION p1 TO TABLE {t}_x; DROP TABLE {t}_x", "d1"),
}


def test_only_the_partition_that_changed_is_read_and_one_that_went_is_not(pipeline):
    def create(name, type_, partitions):
        key, *bounds = partitions.split("; ")
        listed = (f"PARTITION p{at} {'VALUES ' * (each != 'DEFAULT')}{each}" for at, each in enumerate(bounds, 1))
        table = f"{name}(k {type_}, id int, v text, PRIMARY KEY (k, id))"
        pipeline.db(f"CREATE TABLE {table} PARTITION BY {key} ({', '.join(listed)})")

    digits = " UNION ALL ".join(f"SELECT {each} AS d" for each in range(200))
    series = f"(SELECT 101 + a.d * 200 + b.d AS n FROM ({digits}) a, ({digits}) b) numbers WHERE n <= {{}}"
    is_mariadb = "MariaDB" in pipeline.db("SELECT VERSION()")[0][0]
    assert check(pipeline, CASES | (ONLY_MARIADB if is_mariadb else {}), create, series).size < 600_000
