"""First loads and reloads in tiny chunks race random writes, and are stopped, killed and cut off meanwhile.

Invariants after each load, against an audit that the source's triggers keep:
1. Each current table equals its source.
2. Each version in a history is one that the source had, in the source's order, and comes once.
3. A history lacks no change, but for those that a first load or a gap may leave out.
4. No reader sees part of a first load.
"""

import random
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from tasks.landing.chunks import run
from tests.support.connections import cut_mysql, cut_postgres
from tests.support.database import Database
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.pipeline import Pipeline
from tests.support.raced_tables import RacedTable, Writers
from tests.support.seeds import seeds
from tests.support.standby import Standby

_FAILPOINTS = ("load_file_written:9", "record_written:3", "changes_committed", "table_files_written:2")
_LONGEST_HOLD = 0.8
"""In seconds. A load that waits for a held transaction reads no chunk, so something else must end the hold."""


class Race:
    """Acts before each read begins, between chunks, and inside them. The test's own thread acts too."""

    def __init__(self, pipeline, rng, monkeypatch, standby):
        self.pipeline, self.db, self.rng, self._standby = pipeline, pipeline.db, rng, standby
        self.writers, self.tables = Writers(self.db), []
        self._turn, self._hold = threading.RLock(), ExitStack()
        self._held_since, self._chunks, self._plan, self._is_on = 0.0, 0, {}, False
        self._must_stop = False
        begin, read_chunk = run.ChunkRun._begin, run._read_chunk

        def begin_after_a_write(chunk_run):
            with self._turn:
                if self._is_on and chunk_run.start is None and chunk_run.rows_left:
                    self._begin_hold(next(t for t in self.tables if t.name == chunk_run.reading.version.dataset.table))
            begin(chunk_run)

        def read_among_writes(read, *arguments):
            @contextmanager
            def opened():
                with read() as chunk:
                    self._inside_a_chunk()
                    yield chunk

            self._between_chunks()
            return read_chunk(opened, *arguments)

        monkeypatch.setattr(run.ChunkRun, "_begin", begin_after_a_write)
        monkeypatch.setattr(run, "_read_chunk", read_among_writes)

    def round(self, start):
        """`start` gives the tables a reason to be read."""
        rng, self._chunks, self._is_on = self.rng, 0, True
        start()
        actions = [self.cut, "inside", self._stop, rng.choice(self.tables).reshape, self._truncate]
        self._plan = dict(zip(rng.sample(range(2, 25), 3), rng.sample(actions, 3), strict=True))
        if rng.random() < 0.5:
            self._run_until_killed()
        while self._run_until_stopped():
            pass
        self._is_on = False
        self._end_hold()
        self.pipeline.sync()
        for table in self.tables:
            table.check(self.pipeline, self.pipeline.namespace)

    def write(self):
        with self._turn:
            if not self._is_on:
                return
            if self.writers.is_holding and time.monotonic() > self._held_since + _LONGEST_HOLD:
                self._end_hold()
            for table in self.rng.choices(self.tables, k=self.rng.randint(1, 3)):
                self.writers.commit(table.statement(), "ROLLBACK" if self.rng.random() < 0.05 else "COMMIT")
            if self.rng.random() < 0.03:
                self._begin_hold(self.rng.choice(self.tables))

    def cut(self):
        with self._turn:
            if self._standby:
                cut_postgres(self.db, self.rng)
            else:
                cut_mysql(self.db, self.rng, {each.thread_id() for each in self.writers.sessions.values()})

    def close(self):
        self._end_hold()
        self.writers.close()

    def _run_until_killed(self):
        failpoint = {"LAKEHOUSE_FAILPOINT": self.rng.choice(_FAILPOINTS)}
        process = self.pipeline.start("run", "--once", env=failpoint)
        while process.poll() is None:
            self.write()
            time.sleep(0.1)
        assert process.returncode in (0, -signal.SIGKILL), self.pipeline.log

    def _run_until_stopped(self):
        """False once all has been read, and storage has had time to end the reads among further changes."""
        self._must_stop, zone, idle_turns = False, self.pipeline.project.onboardings[0].zone(), 0
        log, deadline = zone.log("cdc"), time.monotonic() + 120
        with self.pipeline.daemon_in_a_thread():
            while idle_turns < 10 and not self._must_stop:
                assert time.monotonic() < deadline, "the loads never ended"
                self.write()
                time.sleep(0.05)
                is_reading = any(state.load_request for state in log.refresh().states.values())
                idle_turns = 0 if is_reading else idle_turns + (1 if self._chunks else 0.2)
            self._end_hold()
        return self._must_stop

    def _between_chunks(self):
        with self._turn:
            self._chunks += 1
            self.write()
            if self._is_on and callable(self._plan.get(self._chunks)):
                self._end_hold()
                self._plan.pop(self._chunks)()

    def _inside_a_chunk(self):
        # Whoever has the turn may be running DDL, which waits for this chunk.
        if not self._turn.acquire(timeout=0.1):
            return
        try:
            self.write()
            if self._is_on and self._plan.get(self._chunks) == "inside":
                del self._plan[self._chunks]
                self.cut()
        finally:
            self._turn.release()

    def _stop(self):
        self._must_stop = True

    def _truncate(self):
        self.tables[-1].truncate()

    def _begin_hold(self, table):
        if self.writers.is_holding:
            return
        self.writers.hold(table.last_word() + (f"; {table.statement()}" if self.rng.random() < 0.5 else ""))
        self._held_since = time.monotonic()
        if self.writers.is_holding and self._standby and self.rng.random() < 0.7:
            self._hold.enter_context(self._standby.paused())
            self.writers.send_commit()

    def _end_hold(self):
        with self._turn:
            self._hold.close()
            self.writers.release()


def race_each_kind_of_load(db, folder, monkeypatch, seed, *, lose_log, standby=None):
    rng = random.Random(seed)

    def create():
        race.tables = [RacedTable(db, f"raced{number}", rng) for number in range(3)]
        copied = {f"{db.schema}.raced1": {"write_mode": "copy_on_write"}}
        pipeline.configure(include=["%.raced%"], datasets=copied)

    def request():
        for table in race.tables:
            pipeline.project.onboardings[0].zone().request(f"{db.schema}.{table.name}", "a test asked")

    def rewrite_all():
        for table in race.tables:
            db(f"VACUUM FULL {table.name}")

    def miss_changes():
        for table in race.tables:
            table.note_gap()
            for _ in range(30):
                race.writers.commit(table.statement())
        lose_log()

    # Tiny chunks are joined, and large ones are copied into the tables whole. The databases take turns at each.
    if (seed + bool(standby)) % 2:
        monkeypatch.setattr("tasks.storage.target.first_load._TINY_BYTES", 0)
    with Pipeline(db, folder) as pipeline, ExitStack() as stack:
        race = Race(pipeline, rng, monkeypatch, standby)
        stack.callback(race.close)
        pipeline.configure(chunk_size="12kB", load_workers=rng.choice([1, 2]))
        # In MySQL, a rewrite needs no read.
        reload = rng.choice([request, rewrite_all if standby else request])
        for start in (create, *rng.sample([miss_changes, reload], 2)):
            # At 0, every reload is compared in slices, between which later changes are applied.
            monkeypatch.setattr("tasks.storage.apply.deferred_read.LARGE_ROWS", rng.choice([0, 0, 10**6]))
            print(f"Round: {start.__name__}")
            race.round(start)


@pytest.mark.parametrize("seed", seeds(1))
def test_loads_from_postgresql_lose_double_and_invent_nothing(own_postgres, tmp_path, monkeypatch, capsys, seed):
    def drop_slot():
        db.await_idle_slots()
        db("SELECT pg_drop_replication_slot(%s)", db.slots())

    with Database(own_postgres) as db, Standby(own_postgres, is_synchronous=True) as standby:
        # So that only the commits which are meant to wait for the standby do.
        db(f"ALTER DATABASE {db.name} SET synchronous_commit = local; SET synchronous_commit = local")
        race_each_kind_of_load(db, tmp_path, monkeypatch, seed, lose_log=drop_slot, standby=standby)
    assert "Unexpected" not in capsys.readouterr().err


@pytest.mark.parametrize("seed", seeds(1))
def test_loads_from_mysql_lose_double_and_invent_nothing(tmp_path, monkeypatch, capsys, seed):
    with mysql_server(transaction_isolation="READ-COMMITTED") as server, MysqlDatabase(server) as db:
        race_each_kind_of_load(db, tmp_path, monkeypatch, seed, lose_log=db.purge_binlog)
    assert "Unexpected" not in capsys.readouterr().err
