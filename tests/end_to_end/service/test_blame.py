"""An error names what is really at fault, and is retried only if it may pass."""

import errno
import json
import os
import resource
import sqlite3
import struct
from concurrent.futures.process import BrokenProcessPool

import duckdb
import kafka.errors
import psycopg
import pyarrow as pa
import pymysql
import pytest
import sqlalchemy as sa

from connectors.errors import TransientError, explain, in_plain
from connectors.object_store.faults import catalog_problem
from connectors.retry import failed
from tests.chaos.disk import Disk
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path / "disk") as made:
        yield made


def test_status_shows_that_the_disk_of_the_lake_and_the_cache_is_full(db, disk, tmp_path):
    db("CREATE TABLE t(id int PRIMARY KEY)")
    lake = {"location": str(disk.folder / "lake"), "cache": str(disk.folder / "cache")}
    with Pipeline(db, tmp_path, lake=lake) as pipeline:
        pipeline.sync()
        with pipeline.daemon() as daemon:
            with disk.full(daemon.pid) as fill:
                db("INSERT INTO t VALUES (1)")
                error = wait_until(lambda: fill() or pipeline.status().tasks[0].error, 30)
                assert error.cause.startswith("The lake")
                assert "shop_landing: The lake" in pipeline.cli("status").stdout
            wait_until(lambda: pipeline.dataset().rows == 1 and not pipeline.status().tasks[0].error)


def test_status_shows_why_a_daemon_that_can_write_no_file_is_failing(t):
    with t.daemon() as daemon:
        before = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        assert "File too large" in wait_until(lambda: t.status().tasks[0].error, 30).cause
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, before)


def test_a_full_cache_is_blamed_and_not_the_lake(db, disk, tmp_path):
    if not disk.is_real:
        pytest.skip("a small disk cannot be mounted")
    db("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with Pipeline(db, tmp_path, lake={"cache": str(disk.folder)}) as pipeline:
        pipeline.sync()
        db("DELETE FROM t; INSERT INTO t SELECT generate_series(2, 5000)")
        with disk.full(os.getpid()):
            [said] = set(pipeline.try_sync().values())
            assert said.startswith(f"The cache at {disk.folder} cannot be written, as its disk is full")
            assert "The cache at" in pipeline.cli("status").stdout


def test_a_cache_that_cannot_be_made_is_blamed_and_not_the_lake(t):
    t.lake["cache"] = "./lakehouse.yaml/cache"
    t.configure()
    said = t.cli("run", "--once", status=1).stderr
    assert ("lakehouse.yaml" in said, "The lake" in said) == (True, False)


@pytest.mark.parametrize("opening", ["the lake", "the source", "SQLite"])
def test_too_many_open_files_are_blamed_on_the_limit(t, opening):
    [shop], limits = t.project.onboardings, resource.getrlimit(resource.RLIMIT_NOFILE)
    attempt = {
        "the lake": lambda: shop.zone().store.read("shop/status/landing.json"),
        "the source": shop.source(None).identity,
        "SQLite": lambda: sqlite3.connect(t.folder / "lake/catalog.db"),
    }[opening]
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        attempt()
    except Exception as error:
        failure = failed(error, None)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert ("ulimit -n" in failure.problem.remedy, failure.is_transient) == (True, True)


def test_a_socket_that_fails_in_a_source_is_blamed_on_the_source(t, monkeypatch):
    def reset(*_):
        raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")

    monkeypatch.setattr("connectors.sources.postgres.catalog.PostgresCatalog.contents", reset)
    assert t.try_sync("shop_landing")[""].startswith("The source could not be read")


def test_a_full_catalog_is_not_blamed_on_its_address(tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/c.db", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(sa.exc.OperationalError) as raised:
            connection.exec_driver_sql("CREATE TABLE t(n)")
    assert "is out of space" in catalog_problem("c.db", raised.value).cause


@pytest.mark.parametrize(
    "where", ["tasks.landing.poller.Poller.poll", "tasks.storage.apply.dataset.DatasetApplier.advance"]
)
def test_a_mistake_of_ours_is_not_retried_as_if_it_would_pass(t, monkeypatch, where):
    attempts = []

    def mistaken(*_, **__):
        attempts.append(1)
        raise TypeError

    t.db("INSERT INTO t VALUES (1, 'a')")
    monkeypatch.setattr(where, mistaken)
    [said] = t.try_sync("shop_landing", "shop_storage").values()
    assert ("This is a fault in lakehouse" in said, len(attempts)) == (True, 1)


@pytest.mark.parametrize(
    ("error", "is_passing"),
    [
        *((each, False) for each in (KeyError(), AssertionError(), pa.ArrowInvalid(), duckdb.BinderException())),
        *((each, True) for each in (OSError("down"), TimeoutError(), psycopg.OperationalError(), duckdb.IOException())),
        *((each, True) for each in (pa.ArrowMemoryError(), RuntimeError("can't start new thread"))),
    ],
    ids=repr,
)
def test_a_librarys_passing_faults_are_retried_here_and_from_a_worker(error, is_passing):
    assert failed(error, None).is_transient == isinstance(in_plain(error), TransientError) == is_passing


def test_whatever_a_client_raises_when_its_server_misbehaves_is_retried():
    cut_short = pymysql.protocol.MysqlPacket(b"\x01", "utf8")
    for attempt in (cut_short.read_uint32, lambda: cut_short.read(9), lambda: json.loads("<html>Bad Gateway")):
        with pytest.raises((struct.error, AssertionError, ValueError)) as raised:
            attempt()
        assert failed(raised.value, None).is_transient
    for error in (kafka.errors.KafkaTimeoutError(), pymysql.InternalError(), psycopg.errors.ReadOnlySqlTransaction()):
        assert failed(error, None).is_transient
    assert failed(BrokenProcessPool(), None).is_transient
    assert not failed(psycopg.errors.SyntaxError(), None).is_transient


def test_running_out_of_memory_is_no_fault_to_report():
    assert "out of memory" in explain(MemoryError()).cause
