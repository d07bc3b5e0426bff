"""A virtual column that depends on the session is computed by ours, so each version has what a read would give."""

from tests.support.traffic import metered

INPUTS = """id int AUTO_INCREMENT PRIMARY KEY, n int, u int unsigned, price decimal(9,3), ts timestamp(3) NULL,
    dt datetime(6), fixed char(5) CHARSET latin1, s text CHARSET utf8mb4 COLLATE utf8mb4_bin, note text"""
COMPUTED = [
    "date AS (date(ts))",
    "datetime(1) AS (ts + interval n hour)",
    "datetime AS (dt)",
    "tinyint AS (hour(ts))",
    "int AS (week(dt))",
    "int AS (n / 2)",
    "bigint AS (u - 1)",
    "decimal(14,9) AS (price / n)",
    "double AS (n / 7)",
    "varchar(9) AS (monthname(dt))",
    "char(20) AS (date_format(ts, '%Y\\\\%m''%d %H '))",
    "varchar(9) CHARSET latin1 AS (lpad(fixed, 6, '.'))",
    "text AS (concat(fixed, '|', s, s = upper(s), fixed = upper(fixed), price, dt))",
]
ROWS = """(7, 1, 1.005, '2020-01-01 23:00:00.987', '2021-01-03 23:59:59.999999', 'é ', 'a"\\\\\\n😀 '),
    (-5, 4294967295, -999.999, '2038-01-01 00:00:00', '0000-00-00', '', ''),
    (0, 2, 0, NULL, '2020-00-05', 'null', 'null'), (NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""
NAMES = "n, u, price, ts, dt, fixed, s"


def test_every_version_has_what_a_read_gives_and_the_table_is_not_read(pipeline):
    db = pipeline.db
    virtual = {f"g{at}": each for at, each in enumerate(COMPUTED)}
    if "mariadb" in db("SELECT VERSION()")[0][0].lower():
        # It is logged from before the row has its number.
        virtual["numbered"] = "varchar(20) AS (concat('no. ', lpad(id, 4, '0')))"
    db("SET sql_mode = '', time_zone = '+00:00'")
    db(f"CREATE TABLE t({INPUTS}, {', '.join(f'{name} {each} VIRTUAL' for name, each in virtual.items())})")
    db(f"INSERT INTO t({NAMES}) VALUES {ROWS}; UPDATE t SET note = 'untouched'")
    db("CREATE TABLE u(id int PRIMARY KEY, ts timestamp NULL, day date AS (date(ts)) VIRTUAL)")
    with metered(pipeline) as traffic:
        pipeline.configure(datasets={f"{db.name}.u": {"exclude_columns": ["ts"]}})
        pipeline.sync()
        db("INSERT INTO u(id) VALUES (1)")
        pipeline.sync()
        db("SET time_zone = '+09:00', default_week_format = 3, lc_time_names = de_DE, div_precision_increment = 0")
        db(f"FLUSH LOCAL TABLES; INSERT INTO t({NAMES}) SELECT {NAMES} FROM t ORDER BY id")
        db("UPDATE t SET note = 'again' WHERE id > 4; DELETE FROM t WHERE id > 4")
        db("TRUNCATE u; INSERT INTO u(id, ts) VALUES (2, '2020-01-02 08:00'); FLUSH LOCAL TABLES")
        sent = traffic.of(pipeline.sync)
    reads = [each for each in pipeline.events() if each.startswith("Read") and "first load" not in each]
    assert (reads, sent.count("untouched"), pipeline.dataset().method) == ([], 0, "cdc")
    versions = pipeline.changes("t", *(f"g{at}" for at in range(len(COMPUTED))), "hdr__originals")
    loaded, inserted, updated = ([row[1:] for row in versions if row[0] == each] for each in "LIU")
    assert len(loaded) == 4
    assert loaded == inserted == updated
    assert [str(day) for (day,) in pipeline.rows("u", "day")] == ["2020-01-01"]
    if "numbered" in virtual:
        assert all(text == f"no. {id_:04}" for op, id_, text in pipeline.changes("t", "id", "numbered") if op != "D")
