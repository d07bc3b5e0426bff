"""`verify` reads in chunks: an interruption costs only those in flight, and what changes between them is left out."""

import itertools
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import psycopg
import pytest

from connectors.errors import TransientError
from tasks.verify.folders import KEPT_SECONDS, folder_of
from tasks.verify.kept_chunks import KeptChunks
from tasks.verify.scheduled import Verifications
from tasks.verify.verify import verify
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.traffic import metered

ROWS = 2000


def fill(pipeline, analyze="ANALYZE"):
    pipeline.db("CREATE TABLE a(id int PRIMARY KEY, v text)")
    pipeline.db("INSERT INTO a VALUES (1, 'finished')")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text, n int)")
    pipeline.db("INSERT INTO t VALUES " + ", ".join(f"({n}, 'payload{n:040}', 0)" for n in range(1, ROWS + 1)))
    pipeline.db(f"{analyze} t")
    pipeline.sync()
    pipeline.configure(chunk_size="16kB", load_workers=1)
    return pipeline


@pytest.fixture
def filled(pipeline):
    return fill(pipeline)


def verified(pipeline, *names):
    return list(verify(pipeline.project.onboardings[0], names or ["public.t"], 60))


def kept_files(pipeline):
    return list(Path(pipeline.project.onboardings[0].lake.cache).glob("*/verify/*/*"))


def after_chunks(monkeypatch, actions):
    """Call each action once that many chunks have been kept, over all tries."""
    add, numbers = KeptChunks.add, itertools.count(1)

    def add_and_act(*arguments):
        add(*arguments)
        actions.get(next(numbers), lambda: None)()

    monkeypatch.setattr(KeptChunks, "add", add_and_act)


def interrupt(pipeline, *names):
    def press_control_c():
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        after_chunks(patch, {3: press_control_c})
        verified(pipeline, *names)
    assert kept_files(pipeline)


def kill_and_resume(pipeline):
    with metered(pipeline) as traffic:
        pipeline.cli("verify", env={"LAKEHOUSE_FAILPOINT": "load_file_written:7"}, status=-signal.SIGKILL)
        first = traffic.take()
        done = pipeline.cli("verify", "--json")
        second = traffic.take()
    found = [(each["result"], each["compared"], bool(each["resumed_from"])) for each in json.loads(done.stdout)]
    assert found == [("equal", 1, True), ("equal", ROWS, True)]
    assert "Resuming the verification" in done.stderr
    assert first.count("finished") > second.count("finished") == 0
    assert second.count("payload") < 0.8 * ROWS
    assert first.count("payload") + second.count("payload") < 1.3 * ROWS
    assert not kept_files(pipeline)


def test_a_killed_verify_of_postgresql_reads_only_the_rest(filled):
    kill_and_resume(filled)


def test_a_killed_verify_of_mysql_reads_only_the_rest(mysql, tmp_path):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        # Connecting reads some of the binlog, whose rows must not be counted.
        db("SET sql_log_bin = 0")
        kill_and_resume(fill(pipeline, "ANALYZE TABLE"))


@pytest.mark.parametrize("history", [True, False])
def test_a_chain_of_cascades_between_chunks_is_no_difference(mysql, tmp_path, monkeypatch, history):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        pipeline.configure(history=history)
        db("CREATE TABLE p(id int PRIMARY KEY)")
        for child, parent in (("c", "p"), ("g", "c")):
            reference = f"FOREIGN KEY (up) REFERENCES {parent}(id) ON DELETE CASCADE"
            db(f"CREATE TABLE {child}(id int PRIMARY KEY, up int, {reference})")
        db("INSERT INTO p VALUES (1), (2), (3)")
        db("INSERT INTO c VALUES (1, 1), (2, 2), (3, 3)")
        db(f"INSERT INTO g VALUES (1, 1), {', '.join(f'({n}, 2)' for n in range(2, ROWS))}, ({ROWS}, 3)")
        db("ANALYZE TABLE g")
        pipeline.sync()
        pipeline.configure(chunk_size="8kB", load_workers=1)
        with pipeline.daemon():
            after_chunks(monkeypatch, {1: lambda: db("DELETE FROM p WHERE id <> 2")})
            [finding] = verified(pipeline, f"{db.name}.g")
    assert (finding.result, finding.left_out, finding.compared) == ("equal", 2, ROWS - 2)


def test_writes_ddl_and_a_lost_connection_between_chunks_cost_no_chunk_and_make_no_difference(filled, monkeypatch):
    def write():
        filled.db(f"UPDATE t SET n = 1 WHERE id IN (1, {ROWS}); DELETE FROM t WHERE id IN (2, {ROWS - 1})")
        filled.db("INSERT INTO t VALUES (0, '', 0)")

    def lose_connection():
        raise TransientError("The connection was lost.")

    actions = {1: write, 3: lambda: filled.db("ALTER TABLE t ADD c int DEFAULT 7"), 7: lose_connection}
    with filled.daemon():
        after_chunks(monkeypatch, actions)
        [finding] = verified(filled)
    assert (finding.result, finding.left_out, finding.compared) == ("equal", 5, ROWS - 4)


def test_changes_whose_landing_files_were_pruned_are_found_in_the_tables(filled):
    interrupt(filled)
    filled.db("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    filled.sync()
    zone = filled.project.onboardings[0].zone()
    zone.store.delete([file.key for file in zone.store.list(zone.log("cdc").files_of("public.t"))])
    [finding] = verified(filled)
    assert (finding.result, finding.left_out, bool(finding.resumed_from)) == ("equal", 2, True)


def test_a_difference_in_a_kept_chunk_is_found_and_a_stale_chunk_is_read_again(filled):
    filled.db("UPDATE t SET n = 1 WHERE id = 1")
    filled.sync()
    filled.db("DELETE FROM t WHERE id = 3")
    interrupt(filled)
    [finding] = verified(filled)
    assert (finding.result, finding.extra, bool(finding.resumed_from)) == ("different", 1, True)
    interrupt(filled)
    filled.db("TRUNCATE t; INSERT INTO t VALUES (5000)")
    filled.sync()
    [finding] = verified(filled)
    assert (finding.result, finding.compared, finding.resumed_from) == ("equal", 1, None)


def test_chunks_that_are_old_erased_or_in_use_are_not_resumed(filled, monkeypatch):
    [onboarding] = filled.project.onboardings
    interrupt(filled)
    other = folder_of(onboarding, "public.t")
    assert [(each.result, each.resumed_from) for each in verified(filled)] == [("equal", None)]
    other.is_kept = True
    other.close()
    assert kept_files(filled)
    os.utime(other.path, (0, time.time() - KEPT_SECONDS - 1))
    verified(filled, "public.a")
    assert not kept_files(filled)

    after_chunks(monkeypatch, {2: lambda: shutil.rmtree(other.path.parent, ignore_errors=True)})
    assert [(each.result, each.compared) for each in verified(filled)] == [("equal", ROWS)]
    assert not kept_files(filled)


def test_an_open_transaction_holds_up_only_the_table_that_it_writes_to(filled, monkeypatch):
    monkeypatch.setattr("tasks.verify.verify._PATIENCE", 0)
    with filled.daemon(), psycopg.connect(filled.url) as stranger:
        stranger.execute("INSERT INTO a VALUES (2)")
        findings = verify(filled.project.onboardings[0], ["public.a", "public.t"], 60)
        first = next(findings)
        stranger.commit()
        [second] = findings
    assert [(each.dataset, each.result) for each in (first, second)] == [("public.t", "equal"), ("public.a", "equal")]


def test_the_daemon_tells_how_much_a_verification_has_read(filled, monkeypatch):
    verifications, shares, stop = Verifications(), [], threading.Event()

    def look():
        shares.append(verifications.share_read("shop", "public.t"))
        stop.set()

    after_chunks(monkeypatch, {2: look, 4: look})
    verifications.ask(filled.project.onboardings[0], "public.t")
    verifications.keep_running(stop)
    assert 0 < shares[0] < shares[1] < 1
    assert verifications.share_read("shop", "public.t") is None
