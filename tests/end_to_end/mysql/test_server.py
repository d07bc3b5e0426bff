"""Readiness, TLS, locks, and logs that do not go on from ours."""

import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from connectors.errors import LakehouseError
from connectors.sources.mysql import consistent_snapshot
from tests.support.mysql import MysqlDatabase, mysql_server, only_mariadb, only_mysql
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until


def gaps(pipeline):
    return [text for text in pipeline.events() if "gap" in text]


def test_prepare_gives_the_statements_that_make_a_server_ready(own):
    db = own.db
    own.lake, own.url = {"location": "./another"}, db.user(f"SELECT ON {db.name}.*")
    own.configure()
    db("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_row_image = MINIMAL")
    db("SET GLOBAL binlog_expire_logs_seconds = 600")
    said = own.cli("prepare", status=1).stderr
    mending = [each + ";" for line in said.split("Run ")[1:] for each in line.split(";")[:-1]]
    assert len(mending) == (5 if db.server.is_mariadb else 6), said
    db(" ".join(mending))
    db.reconnect()
    db("INSERT INTO t VALUES (1, 'a')")
    own.sync()
    assert own.dataset().rows == 1


def test_prepare_asks_for_the_lock_that_loads_need_once_xa_is_in_use(own):
    db = own.db
    own.url = db.user(f"SELECT ON {db.name}.*", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    own.configure()
    db("XA START 'x'; INSERT INTO t VALUES (1, 'a'); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
    assert "GRANT SELECT, LOCK TABLES" in own.cli("prepare", status=1).stderr


def test_a_server_with_no_binlog_is_refused_for_cdc_and_can_be_compared(tmp_path):
    settings = {"log_bin": None, "skip_log_bin": "1", "gtid_mode": None}
    with mysql_server(**settings) as server, MysqlDatabase(server) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        with pytest.raises(LakehouseError, match="its binlog is off"):
            pipeline.sync()
        pipeline.configure(update_method="reload_and_compare")
        pipeline.sync()
        assert pipeline.rows() == [(1,)]


def test_tls_is_used_and_a_certificate_is_checked(tmp_path):
    for name in ("ours", "other"):
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    settings = {"ssl_cert": tmp_path / "ours.pem", "ssl_key": tmp_path / "ours.key", "require_secure_transport": "ON"}
    with mysql_server(**settings) as server, MysqlDatabase(server) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY, v longtext)")
        for number, options in enumerate(["", f"?ssl-ca={tmp_path}/ours.pem"]):
            pipeline.url = db.url + options
            pipeline.configure()
            db(f"INSERT INTO t VALUES ({number}, REPEAT('x', 300000))")
            pipeline.sync()
            pipeline.assert_equal()
        for options in (f"?ssl-ca={tmp_path}/other.pem", "?ssl-mode=verify_identity", "?ssl-mode=disabled"):
            pipeline.url = db.url + options
            pipeline.configure()
            [problem] = pipeline.try_sync().values()
            assert "Cannot connect" in problem
            assert server.password not in problem


def test_a_long_query_holds_up_neither_the_load_nor_writers(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    with db.connect() as reader, ThreadPoolExecutor() as pool:
        sleeping = pool.submit(reader.query, "SELECT SLEEP(600) FROM t")
        wait_until(lambda: db("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE = 'User sleep'"))
        pipeline.sync()
        db("INSERT INTO t VALUES (2, 'b')")
        pipeline.sync()
        assert not sleeping.done()
        db(f"KILL QUERY {reader.thread_id()}")
    assert pipeline.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(("key", "locking"), [("", "begin_at_position"), ("PRIMARY KEY", "hold")])
def test_a_load_that_stalls_lets_go_of_its_lock_and_is_done_again(pipeline, monkeypatch, key, locking):
    db, waits = pipeline.db, []
    db(f"CREATE TABLE t(id int {key}) ENGINE = MyISAM; INSERT INTO t VALUES (1); SET lock_wait_timeout = 20")
    begin = getattr(consistent_snapshot, locking)

    def stalling(*arguments):
        begun = begin(*arguments)
        if not waits:
            waits.append(db("UPDATE t SET id = 2"))
        return begun

    monkeypatch.setattr("connectors.sources.mysql.snapshot.STALL_WITH_LOCK", 1)
    monkeypatch.setattr("connectors.sources.mysql.chunks.STALL", 1)
    monkeypatch.setattr(consistent_snapshot, locking, stalling)
    pipeline.sync()
    assert (len(waits), pipeline.changes()) == (1, [("L", 2)])


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM", pytest.param("Aria", marks=only_mariadb)])
def test_a_parallel_load_under_live_writes_has_each_change_once(pipeline, engine):
    pipeline.configure(chunk_size="20kB")
    db, stop = pipeline.db, threading.Event()
    db(f"CREATE TABLE t(id int PRIMARY KEY, n int) ENGINE = {engine}")
    db(f"INSERT INTO t VALUES {', '.join(f'({id_}, 0)' for id_ in range(5000))}; ANALYZE TABLE t")

    def write(seed):
        rng = random.Random(seed)
        with closing(db.connect()) as connection:
            while not stop.is_set():
                connection.query(f"UPDATE t SET n = n + 1 WHERE id = {rng.randrange(50) * 100}")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in range(2)]
        try:
            pipeline.sync()
        finally:
            stop.set()
    assert [writer.result() for writer in writers] == [None, None]
    pipeline.sync()
    pipeline.assert_equal()
    latest, changes = {}, pipeline.changes()
    for _, id_, n in changes:
        assert n == latest.get(id_, n - 1) + 1
        latest[id_] = n
    assert {operation for operation, _, _ in changes} == {"L", "U"}
    # The writes began before the load did.
    assert sum(latest.values()) > sum(operation == "U" for operation, _, _ in changes)


def test_a_purge_of_only_what_we_have_is_no_gap(own):
    own.db("INSERT INTO t VALUES (1, 'a')")
    own.sync()
    own.db.purge_binlog()
    own.db("INSERT INTO t VALUES (2, 'b')")
    own.sync()
    own.db.server.stop()
    own.db.server.start()
    own.db.reconnect()
    own.db("INSERT INTO t VALUES (3, 'c')")
    own.sync()
    assert (own.changes(), gaps(own)) == ([("I", 1, "a"), ("I", 2, "b"), ("I", 3, "c")], [])


@only_mysql
def test_without_gtids_an_idle_reader_records_a_rotation_and_survives_the_purge(tmp_path):
    with mysql_server(gtid_mode="OFF") as server, MysqlDatabase(server) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY)")
        pipeline.sync()
        log = pipeline.project.onboardings[0].zone().log("cdc")
        with pipeline.daemon_in_a_thread():
            before = log.refresh().position
            db("FLUSH BINARY LOGS")
            wait_until(lambda: log.refresh().position >> 40 > before >> 40, 20)
        db("PURGE BINARY LOGS TO %s", [db("SHOW BINARY LOGS")[-1][0]])
        db("INSERT INTO t VALUES (1)")
        pipeline.sync()
        assert (pipeline.changes(), gaps(pipeline)) == ([("I", 1)], [])


def test_a_server_that_is_restored_and_then_passes_our_place_is_a_gap(own, tmp_path):
    db, server = own.db, own.db.server
    server.stop()
    shutil.copytree(server.data, tmp_path / "backup")
    for restores, values in enumerate(["(1, 'lost')", "(2, 'kept'), (3, 'kept')"]):
        if restores:
            server.stop()
            shutil.rmtree(server.data)
            shutil.copytree(tmp_path / "backup", server.data)
            # The binlog's times are whole seconds.
            time.sleep(1)
        server.start()
        db.reconnect()
        db(f"INSERT INTO t VALUES {values}")
        own.sync()
    assert (own.rows(), len(gaps(own))) == ([(2, "kept"), (3, "kept")], 1)


def test_a_promoted_replica_goes_on_by_gtid_and_an_unrelated_server_is_refused(own):
    db, primary = own.db, own.db.server
    with mysql_server(log_slave_updates="ON") as replica:
        with closing(replica.connect()) as admin:
            unrelated = replica.url(db.name)
            own.url, url = unrelated, own.url
            own.configure()
            assert "--replace-source" in own.try_sync()[""]
            own.url = url
            own.configure()
            source = f"HOST = '127.0.0.1', _PORT = {primary.port}, _USER = 'app', _PASSWORD = '{primary.password}'"
            if primary.is_mariadb:
                admin.query(f"CHANGE MASTER TO MASTER_{source.replace(' _', ' MASTER_')}, MASTER_USE_GTID = slave_pos")
            else:
                automatic = "SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
                admin.query(f"CHANGE REPLICATION SOURCE TO SOURCE_{source.replace(' _', ' SOURCE_')}, {automatic}")
            admin.query("START REPLICA")
            db("FLUSH LOCAL BINARY LOGS; FLUSH LOCAL BINARY LOGS; INSERT INTO t VALUES (1, 'a')")
            own.sync()
            db("ALTER TABLE t RENAME COLUMN v TO w; INSERT INTO t VALUES (2, 'b'); CREATE TABLE done(id int)")
            query = "SELECT 1 FROM information_schema.TABLES WHERE TABLE_NAME = 'done'"
            wait_until(lambda: admin.query(query))
            admin.query("STOP REPLICA")
        db.reconnect()
        db.server, own.url = replica, unrelated
        own.configure()
        for id_ in (3, 4):
            db(f"INSERT INTO t VALUES ({id_}, 'c')")
            own.sync()
        own.assert_equal()
        assert own.changes("t", "id")[:3] == [("I", 1), ("I", 2), ("I", 3)]
        assert gaps(own) == []
        db.reconnect()


def test_a_restart_that_empties_a_memory_table_reaches_the_lake_and_one_that_filters_the_binlog_is_refused(own):
    db, server = own.db, own.db.server
    db("ALTER TABLE t MODIFY v int, ENGINE = MEMORY; INSERT INTO t VALUES (1, 1)")
    own.sync()
    server.stop()
    server.start()
    own.sync()
    assert own.rows() == []
    server.stop()
    server.settings["binlog-ignore-db"] = db.name
    server.start()
    assert "its binlog leaves out" in "".join(own.try_sync().values())
