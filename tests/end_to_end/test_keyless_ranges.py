"""Loads and reloads of tables that have no key, in ranges of an indexed column, under writes and kills."""

import random
import signal
import threading
from collections import Counter

import pytest

from connectors.sources import value_ranges
from tests.support.chunks import BetweenChunks
from tests.support.database import Database
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.traffic import metered

ROWS, VALUES = 3000, 300
WORD = "word" + "." * 60


class Log:
    """A table t(at, n, v), indexed by `at`, in which each row has about four equals."""

    def __init__(self, pipeline):
        self.pipeline, self.db, self.rng = pipeline, pipeline.db, random.Random(17)
        self.is_mysql = isinstance(self.db, MysqlDatabase)
        self._lock = threading.Lock()
        rows = ", ".join(f"({self.value()}, {self.rng.randrange(2)}, '{WORD}')" for _ in range(ROWS))
        self.db("CREATE TABLE t(at int, n int, v varchar(80))")
        self.db("CREATE INDEX by_at ON t(at)")
        self.db(f"INSERT INTO t VALUES {rows}")
        self.db("ANALYZE TABLE t" if self.is_mysql else "ALTER TABLE t REPLICA IDENTITY FULL; ANALYZE t")

    def value(self):
        return self.rng.choices(["NULL", 7, self.rng.randrange(VALUES)], [1, 3, 60])[0]

    def write(self):
        """Rows come, go and move between ranges, and beyond the last. New ones lack the word, which is counted."""
        with self._lock:
            for _ in range(3):
                at, to = self.rng.randrange(VALUES), self.rng.choice([self.value(), self.value(), VALUES + 5])
                self.db(f"INSERT INTO t VALUES ({to}, 0, ''), ({to}, 0, ''), ({at}, 0, '')")
                self.db(f"UPDATE t SET at = {self.value()} WHERE " + self._one("v = ''"))
                self.db("DELETE FROM t WHERE " + self._one(self.rng.choice(["v = ''", f"at = {VALUES + 5}"])))
            self.db(f"UPDATE t SET at = {to} WHERE {self._one(f'at = {at}')}")
            self.db(f"DELETE FROM t WHERE {self._one(f'at = {self.rng.randrange(VALUES)}')}")

    def run_until_killed(self, visit):
        process = self.pipeline.start("run", "--once", env={"LAKEHOUSE_FAILPOINT": f"load_file_written:{visit}"})
        while process.poll() is None:
            self.write()
            threading.Event().wait(0.3)
        assert process.returncode == -signal.SIGKILL, self.pipeline.log

    def assert_followed(self):
        self.pipeline.sync()
        rows = Counter(self.pipeline.rows("t"))
        assert rows == Counter(map(tuple, self.db("SELECT * FROM t")))
        counts = Counter(key.split("-")[0] for (key,) in self.pipeline.rows("t", "hdr__key"))
        numbered = [f"{each}-{at + 1}" for each, count in counts.items() for at in range(count)]
        assert sorted(key for (key,) in self.pipeline.rows("t", "hdr__key")) == sorted(numbered)

    def reads(self):
        return [each for each in self.pipeline.events() if each.startswith("Read ")]

    def _one(self, where):
        return f"{where} LIMIT 1" if self.is_mysql else f"ctid = (SELECT ctid FROM t WHERE {where} LIMIT 1)"


@pytest.fixture(params=["postgres", "mysql"])
def pipeline(request, tmp_path):
    database = Database if request.param == "postgres" else MysqlDatabase
    with database(request.getfixturevalue(request.param)) as db, Pipeline(db, tmp_path) as pipeline:
        yield pipeline


@pytest.fixture
def log(pipeline):
    pipeline.configure(chunk_size="20kB", load_workers=1)
    return Log(pipeline)


def test_a_load_and_a_reload_resume_after_kills_and_count_equal_rows_exactly(log, monkeypatch):
    pipeline, chunks = log.pipeline, BetweenChunks(monkeypatch)
    monkeypatch.setattr(value_ranges, "SNAPSHOT_SECONDS", 0.05)
    chunks.before_each = log.write
    with metered(pipeline) as traffic:
        for count in (1, 2):
            log.run_until_killed(9)
            assert traffic.take().count(WORD) > ROWS * 0.3
            assert traffic.of(pipeline.sync).count(WORD) < ROWS * 0.8
            log.assert_followed()
            assert len(log.reads()) == count
            pipeline.project.onboardings[0].zone().request(f"{log.db.schema}.t", "a test asked")
            traffic.take()
    # The reload found no difference, so the history has only the first load and the source's own changes.
    assert {each[0] for each in pipeline.changes("t")} == {"L", "I", "D"}


def test_a_load_goes_on_past_a_rename_a_dropped_index_and_a_truncation(log, monkeypatch):
    pipeline, db, chunks = log.pipeline, log.db, BetweenChunks(monkeypatch)
    # In MySQL, DDL waits for the snapshot.
    monkeypatch.setattr(value_ranges, "SNAPSHOT_SECONDS", 0.2)
    chunks.after(3, lambda: (log.write(), db("DELETE FROM t WHERE at % 50 = 9")))
    at_start = Counter(("L", *row) for row in db("SELECT * FROM t"))
    chunks.after(7, lambda: db("ALTER TABLE t RENAME COLUMN n TO m"))
    chunks.after(10, lambda: db("DROP INDEX by_at" + " ON t" * log.is_mysql))
    with metered(pipeline) as traffic:
        assert traffic.of(pipeline.sync).count(WORD) < ROWS * 1.3
    assert chunks.all_ran
    log.assert_followed()
    history = pipeline.changes("t")
    assert Counter(history[:ROWS]) == at_start
    assert {each[0] for each in history[ROWS:]} == {"I", "D"}

    def reload():
        pipeline.project.onboardings[0].zone().request(f"{db.schema}.t", "a test asked")
        log.assert_followed()

    reload()
    assert pipeline.changes("t") == history
    assert sum("Add a primary key, or an index" in each for each in pipeline.events()) == 1
    db("CREATE INDEX by_at ON t(at)")
    chunks.after(4, log.write)
    chunks.after(6, lambda: db("ALTER TABLE t RENAME COLUMN m TO n"))
    reload()
    assert {each[0] for each in pipeline.changes("t")[len(history) :]} == {"I", "D"}
    chunks.after(4, lambda: (log.write(), db("TRUNCATE t"), log.write()))
    reload()
    assert chunks.all_ran


def test_ranges_of_every_type_have_each_row_once_however_odd_its_value(pipeline, monkeypatch):
    db, chunks = pipeline.db, BetweenChunks(monkeypatch)
    is_mysql, times = isinstance(db, MysqlDatabase), [f"2020-01-{day:02} 01:02:03.5" for day in range(1, 9)]
    kinds = {
        "date NOT NULL": ["0000-00-00", "2020-02-30", "2020-00-00", *(each[:10] for each in times)],
        "datetime(1)": ["0000-00-00", "2020-02-30", None, *times],
        "timestamp(1) NULL": ["0000-00-00", None, *times],
        "bigint unsigned": [0, 1, 2, 2**63, 2**64 - 2, 2**64 - 1],
        "decimal(30, 20)": [None, -1, 0, *(f"0.1000000000000000000{each}" for each in range(5))],
    }
    if is_mysql:
        db("SET sql_mode = 'ALLOW_INVALID_DATES'")
    else:
        kinds = {
            "timestamptz": ["-infinity", "0044-03-15 BC", "20000-01-01", "infinity", None, *times],
            "numeric": ["NaN", "1.0", "1.00", "1", "-1e-30", "1e50", None],
            "uuid": [f"{each:x}" * 32 for each in range(9)],
            "date": [None],
        }
    for number, (kind, values) in enumerate(kinds.items()):
        rows = ", ".join(f"({'NULL' if each is None else repr(str(each))}, '{WORD}')" for each in values * 40)
        db(f"CREATE TABLE t{number}(at {kind}, v varchar(80))")
        db(f"CREATE INDEX by_at{number} ON t{number}(at DESC)")
        db(f"INSERT INTO t{number} VALUES {rows}")
        db(f"ANALYZE TABLE t{number}" if is_mysql else f"ALTER TABLE t{number} REPLICA IDENTITY FULL; ANALYZE")
    pipeline.configure(chunk_size="3kB", load_workers=3)
    with metered(pipeline) as traffic:
        sent = traffic.of(pipeline.sync)
    assert sent.count(WORD) == 40 * sum(map(len, kinds.values()))
    for number, values in enumerate(kinds.values()):
        keys = pipeline.table(f"t{number}").scan(selected_fields=("hdr__key",)).to_arrow()[0].to_pylist()
        assert Counter(key.split("-")[1] for key in keys) == {str(each + 1): len(values) for each in range(40)}
    assert chunks.count > 3 * len(kinds)
