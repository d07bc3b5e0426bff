"""The chunk reader against a real server. The oracle is one query of the whole table."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

from connectors.errors import TransientError
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.mysql.source import MysqlSource
from connectors.sources.problems import AlteredError
from tests.support.mysql import COMMAND, MysqlDatabase, mysql_server, only_mariadb, only_mysql
from tests.support.servers import wait_until

TEXTS = ["''", "'a'", "'B'", "'c d'", "'é'", "'it''s'", r"'\\'", "'%'", "'z|y'", r"'\0a'"]
MOMENTS = ["'0000-00-00'", "'1999-12-31 23:59:59.5'", "'2020-02-28'", "'2020-03-01'", "'2037-01-01'"]
IS_WAITING = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%'"
KEYS = {
    "bigint": [-(2**63), -1, 0, 1, 2, 3, 2**53, 2**53 + 1, 2**63 - 1],
    "bigint unsigned": [0, 2**63, 2**64 - 2, 2**64 - 1],
    "int(5) zerofill": [0, 8, 9, 10],
    "decimal(40,20)": ["-1.5", 0, "1.00000000000000000001", "1.00000000000000000002", "9" * 20],
    "float": ["-1e30", 0, "0.1", "0.10000001", "16777216", "1e-30"],
    "float(7,3)": ["-1.001", 0, "0.1", "0.101"],
    "double": ["-1e300", 0, "0.1", "0.10000000000000002", "1e22"],
    "year": [0, 1901, 2000, 2155],
    "bit(64)": [0, 1, 255, 256, 2**64 - 1],
    "bit(1)": [0, 1],
    "date": [*MOMENTS, "'2020-02-31'", "'2020-00-00'"],
    "datetime(6)": [*MOMENTS, "'2020-02-31 01:02:03'"],
    "timestamp(3)": MOMENTS,
    "time(2)": ["'-838:59:59'", "'-00:00:00.01'", "'0:0:0'", "'9:00:00'", "'100:00:00'"],
    "varchar(9) COLLATE utf8mb4_general_ci": [*TEXTS, "'😀'"],
    "char(9) CHARACTER SET latin1 COLLATE latin1_german2_ci": TEXTS,
    "varchar(9) CHARACTER SET utf16": TEXTS,
    "varchar(9) CHARACTER SET cp932": ["'a'", "x'81e0'", "x'8790'", "x'615c8790'", "'z'"],
    "binary(3)": ["x''", "x'01'", "x'0020'", "x'ffffff'"],
    "varbinary(3)": ["x''", "x'00'", "x'0000'", "x'20'", "x'ff'"],
    "enum('z', 'a', 'A', '1', 'it''s', '😀')": [0, 1, 2, 3, 4, 5, 6],
    "enum('b', '', 'b')": [0, 1, 2, 3],
    "set('z', 'a', 'é')": [0, 1, 2, 3, 7],
}
if not COMMAND:
    KEYS["varchar(9) CHARACTER SET ascii COLLATE ascii_bin"] = ["'a'", "x'61ff'", "x'80'"]
    KEYS["uuid"] = [f"'{a}0000000-0000-1000-8000-00000000000{b}'" for a, b in ("0f", "f0", "55")]
    KEYS["inet6"] = ["'::'", "'::ffff:1.2.3.4'", "'2001:db8::1'", "'a::'"]


class Reading:
    def __init__(self, db):
        self.db = db
        self.source = MysqlSource(SourceContext(connection="db", url=db.url, name="test"))
        self.reader = self.source.chunk_reader()

    def version(self, table="t"):
        [dataset] = [each for each in self.source.discover() if each.table == table]
        assert self.source.reads_in_chunks(dataset)
        return SchemaVersion(dataset=dataset, wanted=dataset.layout)

    def chunks(self, version, size, token=None):
        """Each range, with its keys."""
        start = self.reader.begin(version, print)
        while True:
            part = self.reader.next_range(version, None, token, size)
            with self.reader.read_range(version, start, part) as chunk:
                keys = keys_in(chunk.rows)
            yield part, keys
            if (token := part.resume_token) is None:
                return

    def by_keys(self, version, keys):
        start = self.reader.begin(version, print)
        with self.reader.read_keys(version, start, [pa.array(each) for each in zip(*keys, strict=True)]) as chunk:
            return sorted(keys_in(chunk.rows))

    def whole(self, version):
        with closing(self.source.snapshot()) as snapshot:
            return sorted(key for chunk in snapshot.read(version).chunks for key in keys_in(chunk()))

    def close(self):
        self.reader.close()
        self.source.close()


def keys_in(blocks):
    return [key for rows in blocks for key in zip(*(each.to_pylist() for each in rows.identity), strict=True)]


def rows_read(db):
    return sum(int(count) for _, count in db("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))


@pytest.fixture
def reading(mysql):
    with MysqlDatabase(mysql) as db, closing(Reading(db)) as made:
        db("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
        yield made


@pytest.mark.parametrize(("type_", "values"), KEYS.items(), ids=list(KEYS))
def test_each_row_is_in_one_range_and_is_found_by_its_key(reading, type_, values):
    reading.db(f"CREATE TABLE t(k {type_}, n int, PRIMARY KEY (k, n))")
    reading.db(f"INSERT INTO t VALUES {', '.join(f'({each}, {n})' for each in values for n in (1, 2))}")
    version = reading.version()
    keys, chunks = reading.whole(version), [keys for _, keys in reading.chunks(version, 1)]
    assert (sorted(chunks), len(keys)) == ([[key] for key in keys], 2 * len(values))
    assert [reading.by_keys(version, [key]) for key in keys[::2]] == [[key] for key in keys[::2]]
    assert reading.by_keys(version, [*keys, *keys, ("' OR ''='", "1"), (keys[0][0], "3")]) == keys


@pytest.mark.parametrize(
    ("definition", "row"),
    [
        ("a bigint PRIMARY KEY, b int)", "{n}, 0"),
        ("a bigint PRIMARY KEY, b int)", "IF({n} % 1000, {n}, {n} * 1000000000000), 0"),
        ("a bigint PRIMARY KEY, b int) PARTITION BY HASH (a) PARTITIONS 3", "{n} * 1000, 0"),
        ("a int, b varchar(9), PRIMARY KEY (a, b DESC), KEY (b))", "{n} > 10, {n}"),
        ("a enum('y', 'x', 'w'), b int, PRIMARY KEY (a, b))", "{n} % 3 + 1, {n}"),
        ("a int, b int, PRIMARY KEY (a, b))", "{n} DIV 20 * 7, {n}"),
        ("a text, b int, PRIMARY KEY (a(8)))", "MD5({n}), 0"),
        ("a int, b datetime NOT NULL, UNIQUE (b))", "0, FROM_UNIXTIME({n})"),
        ("a bigint PRIMARY KEY, b char(50)) ENGINE = MyISAM", "{n}, ''"),
        ("a char(32), b int, PRIMARY KEY (a, b)) ENGINE = MyISAM", "MD5({n}), 0"),
    ],
)
def test_ranges_are_even_and_the_index_serves_them_and_keys(reading, definition, row):
    db = reading.db
    db(f"CREATE TABLE t({definition}; INSERT INTO t VALUES " + ", ".join(f"({row.format(n=n)})" for n in range(3000)))
    db("ANALYZE TABLE t")
    version = reading.version()
    [(size,)] = db("SELECT DATA_LENGTH FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()")
    keys, before = reading.whole(version), rows_read(db)
    parts, chunks = zip(*reading.chunks(version, size // 10), strict=True)
    assert rows_read(db) - before < 3 * 3000
    assert (sorted(itertools.chain(*chunks)), max(map(len, chunks)) < 450, len(chunks) < 20) == (keys, True, True)
    assert [each.has_values for each in parts] == [True] * (len(parts) - 1) + [False]
    assert [each.share for each in parts] == sorted({each.share for each in parts} | {1})
    before = rows_read(db)
    assert reading.by_keys(version, keys[::100]) == keys[::100]
    assert rows_read(db) - before < 1000
    assert reading.by_keys(version, keys) == keys


def test_an_impossible_day_is_found_by_its_key_in_the_partition_of_the_next_month(reading):
    march = "PARTITION a VALUES LESS THAN (0), PARTITION b VALUES LESS THAN (TO_DAYS('2021-03-01'))"
    reading.db(f"""CREATE TABLE t(k datetime PRIMARY KEY)
            PARTITION BY RANGE (TO_DAYS(k)) ({march}, PARTITION c VALUES LESS THAN MAXVALUE);
        INSERT INTO t VALUES ('2020-02-29'), ('2021-02-29'), ('2021-02-31 23:59:59'), ('2021-03-01'), ('2021-11-31')""")
    version = reading.version()
    keys = reading.whole(version)
    assert ([reading.by_keys(version, [key]) for key in keys], len(keys)) == ([[key] for key in keys], 5)


@pytest.mark.parametrize("tenant", [1, 2])
def test_a_table_that_grows_faster_than_it_is_read_still_ends(reading, tenant):
    reading.db("CREATE TABLE t(a int, b int, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 0), (1, 1), (2, 0)")
    numbers, seen = itertools.count(2), []
    for _, keys in itertools.islice(reading.chunks(reading.version(), 1), 150):
        seen += keys
        reading.db(f"INSERT INTO t VALUES ({tenant}, {next(numbers)}), ({tenant}, {next(numbers)})")
    assert (seen[-1], len(seen)) == (("2", "0"), len({*seen}))


@pytest.mark.parametrize(
    "change", ["RENAME COLUMN k TO renamed", "MODIFY k varchar(9) COLLATE utf8mb4_bin", "ADD COLUMN more int"]
)
def test_a_token_outlasts_ddl_even_if_the_order_changes(reading, change):
    reading.db("CREATE TABLE t(k varchar(9) PRIMARY KEY); INSERT INTO t VALUES ('a'), ('B'), ('c'), ('D')")
    version = reading.version()
    part, first = next(reading.chunks(version, 1))
    reading.db(f"ALTER TABLE t {change}")
    if "COLLATE" not in change:
        with pytest.raises(AlteredError):
            reading.reader.next_range(version, None, part.resume_token, 1)
    rest = [key for _, keys in reading.chunks(reading.version(), 1, part.resume_token) for key in keys]
    assert sorted(first + rest) == [("B",), ("D",), ("a",), ("c",)]


def test_a_read_begins_with_no_wait_for_an_open_transaction(reading):
    reading.db("CREATE TABLE t(k int PRIMARY KEY); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)")
    if not reading.db.server.is_mariadb and reading.db("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'")[0][1] != "0":
        pytest.skip("MySQL needs a lock once XA is in use")
    assert [keys for _, keys in reading.chunks(reading.version(), 1 << 20)] == [[("1",)]]


@pytest.mark.parametrize("engine", ["MyISAM", "MEMORY", pytest.param("Aria", marks=only_mariadb)])
def test_a_chunk_of_a_table_with_no_snapshots_has_what_was_logged_before_it_and_nothing_later(reading, engine):
    db, reader = reading.db, reading.reader
    db(f"CREATE TABLE t(k int, PRIMARY KEY USING BTREE (k)) ENGINE = {engine}; CREATE TABLE other(k int)")
    db("INSERT INTO t VALUES (1)")
    version = reading.version()
    start = reader.begin(version, print)
    part = reader.next_range(version, None, None, 1 << 20)
    # The row is visible at once, so the log must not wait for the transaction. MySQL's GTIDs forbid mixing engines.
    db(f"BEGIN; {'INSERT INTO other VALUES (1);' * db.server.is_mariadb} INSERT INTO t VALUES (2)")
    with db.connect() as writer, ThreadPoolExecutor() as pool:
        with reader.read_range(version, start, part) as chunk:
            late = pool.submit(writer.query, "INSERT INTO t VALUES (3)")
            wait_until(lambda: late.done() or db(IS_WAITING))
            assert (keys_in(chunk.rows), chunk.position > start.position) == ([("1",), ("2",)], True)
        late.result()
    db("ROLLBACK")
    assert [keys for _, keys in reading.chunks(version, 1)] == [[("1",)], [("2",)], [("3",)]]


def test_a_chunk_outwaits_a_writer_that_another_chunk_holds_up(reading, monkeypatch):
    db, reader = reading.db, reading.reader
    db("CREATE TABLE t(k int PRIMARY KEY) ENGINE = MyISAM; INSERT INTO t VALUES (1)")
    version, timeouts = reading.version(), []
    start, part = reader.begin(version, print), reader.next_range(version, None, None, 1 << 20)
    monkeypatch.setattr("connectors.sources.mysql.consistent_snapshot.LOCK_WAIT", 1)
    with db.connect() as writer, ThreadPoolExecutor() as pool:
        with reader.read_range(version, start, part):
            pool.submit(writer.query, "UPDATE t SET k = 2")
            wait_until(lambda: db(IS_WAITING))
            monkeypatch.setattr(reader, "_require_not_cancelled", lambda: timeouts.append(None))
            cut = pool.submit(reader.next_range, version, None, None, 1 << 20)
            wait_until(lambda: len(timeouts) > 1 or cut.done())
        assert cut.result() == part


@only_mariadb
def test_a_read_waits_for_a_logged_commit_to_its_own_table_and_for_no_other(monkeypatch):
    monkeypatch.setattr("connectors.sources.mysql.low_watermark._PAUSES", [0])

    def give_up(reason):
        raise TimeoutError(reason)

    settings = {"rpl_semi_sync_master_wait_point": "AFTER_SYNC", "rpl_semi_sync_master_timeout": "600000"}
    with mysql_server(**settings) as server, MysqlDatabase(server) as db, closing(Reading(db)) as reading:
        db("CREATE TABLE t(k int PRIMARY KEY); CREATE TABLE other(k int PRIMARY KEY)")
        db("XA START 'x'; INSERT INTO t VALUES (2); XA END 'x'; XA PREPARE 'x'")
        db.reconnect()
        version = reading.version()
        for count, statement in enumerate(["XA COMMIT 'x'", "INSERT INTO t VALUES (1)"], 1):
            db("SET GLOBAL rpl_semi_sync_master_enabled = ON")
            logged = db("SHOW MASTER STATUS")
            with db.connect() as writer, ThreadPoolExecutor() as pool:
                try:
                    pool.submit(writer.query, statement)
                    wait_until(lambda: db("SHOW MASTER STATUS") != logged)  # noqa: B023
                    with pytest.raises(TimeoutError, match="not yet visible"):
                        reading.reader.begin(version, give_up)
                    reading.reader.begin(reading.version("other"), give_up)
                finally:
                    db("SET GLOBAL rpl_semi_sync_master_enabled = OFF")
            assert len(next(reading.chunks(version, 1 << 20))[1]) == count


@only_mysql
def test_a_read_waits_for_a_logged_commit_though_another_joins_it_and_for_an_xa_commit(monkeypatch):
    monkeypatch.setattr("connectors.sources.mysql.low_watermark._PAUSES", [0])

    def log(connection, statement):
        logged = db("SHOW BINARY LOG STATUS")
        pool.submit(connection.query, statement)
        wait_until(lambda: db("SHOW BINARY LOG STATUS") != logged)

    def join_then_give_up(reason):
        if reasons:
            raise TimeoutError(reason)
        reasons.append(reason)
        log(second, "INSERT INTO other VALUES (1)")

    with mysql_server() as server, MysqlDatabase(server) as db, closing(Reading(db)) as reading:
        db("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
        db("CREATE TABLE t(k int PRIMARY KEY); CREATE TABLE other LIKE t; CREATE TABLE idle LIKE t")
        db("SET GLOBAL rpl_semi_sync_source_timeout = 600000")
        version, reasons = reading.version(), []
        for count, statement in enumerate(["INSERT INTO t VALUES (1)", "XA COMMIT 'x'"], 1):
            if "XA" in statement:
                db("XA START 'x'; INSERT INTO t VALUES (2); XA END 'x'; XA PREPARE 'x'")
            db("SET GLOBAL rpl_semi_sync_source_enabled = ON")
            with db.connect() as first, db.connect() as second, ThreadPoolExecutor() as pool:
                try:
                    log(first, statement)
                    with pytest.raises((TimeoutError, TransientError), match=r"not yet visible|could not lock"):
                        reading.reader.begin(version, join_then_give_up)
                    reading.reader.begin(reading.version("idle"), join_then_give_up)
                finally:
                    db("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
            assert len(next(reading.chunks(version, 1 << 20))[1]) == count
