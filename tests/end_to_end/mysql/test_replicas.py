"""`read_from`, with a real replica."""

from contextlib import closing

import pytest

from connectors.errors import LakehouseError
from connectors.sources.contract import SchemaVersion
from tests.support.mysql import MysqlDatabase, mysql_server
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.traffic import Traffic, metered


@pytest.fixture(scope="module")
def servers():
    """A primary, a replica of it, and a session on the replica."""
    with mysql_server() as primary, mysql_server() as replica, closing(replica.connect()) as admin:
        word = "MASTER" if primary.is_mariadb else "SOURCE"
        options = {"HOST": "'127.0.0.1'", "PORT": primary.port, "USER": "'app'", "PASSWORD": f"'{primary.password}'"}
        source = ", ".join(f"{word}_{name} = {value}" for name, value in options.items())
        if primary.is_mariadb:
            admin.query(f"CHANGE MASTER TO {source}, MASTER_USE_GTID = slave_pos")
        else:
            admin.query(f"CHANGE REPLICATION SOURCE TO {source}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1")
        admin.query("START REPLICA")
        yield primary, replica, admin


@pytest.fixture
def replicated(servers, tmp_path):
    primary, replica, admin = servers
    with MysqlDatabase(primary) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'loaded'), (2, 'loaded');")
        wait_until(lambda: admin.query(f"SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = '{db.name}'"))
        read_from(pipeline, replica.url(db.name))
        yield pipeline
    admin.query("START REPLICA")


def read_from(pipeline, url):
    pipeline.sections = {"connections": {"shop_db": pipeline.url, "shop_replica": url}}
    pipeline.configure(read_from="shop_replica")


@pytest.mark.parametrize("method", ["cdc", "reload_and_compare"])
def test_rows_are_read_from_the_replica(replicated, servers, method):
    replicated.db("CREATE TABLE isam(id int PRIMARY KEY, v text) ENGINE = MyISAM; INSERT INTO isam SELECT * FROM t")
    with metered(replicated) as primary, Traffic(servers[1].port) as replica:
        url = servers[1].url(f"{replicated.db.name}?ssl-mode=disabled")
        read_from(replicated, url.replace(f":{servers[1].port}/", f":{replica.port}/"))
        replicated.configure(update_method=method)
        replicated.sync()
        assert (replica.take().count("\x06loaded"), primary.take().count("\x06loaded")) == (4, 0)
        replicated.assert_equal()


def test_a_read_waits_for_a_replica_that_is_behind_even_after_a_restart(replicated, servers, monkeypatch):
    monkeypatch.setattr("connectors.sources.mysql.replica.LONGEST_WAIT", 0)
    admin, reasons, onboarding = servers[2], [], replicated.project.onboardings[0]
    admin.query("STOP REPLICA")
    replicated.db("INSERT INTO t VALUES (3, 'late')")

    def resume(reason):
        reasons.append(reason)
        admin.query("START REPLICA")

    with closing(onboarding.source(None)) as source:
        [dataset] = source.discover()
        version = SchemaVersion(dataset=dataset, wanted=dataset.layout)
        with closing(source.chunk_reader()) as reader:
            start = reader.begin(version, resume)
            part = reader.next_range(version, None, None, 1 << 20)
            admin.query("STOP REPLICA")
            replicated.db("INSERT INTO t VALUES (4, 'later')")
            with reader.read_range(version, start, part) as chunk:
                assert (sum(len(each.values) for each in chunk.rows), chunk.position > start.position) == (3, True)
        with closing(source.chunk_reader()) as reader, pytest.raises(LakehouseError, match="has not caught up"):
            reader.read_range(version, start, part).__enter__()
    assert reasons[0] == "the replica shop_replica to catch up with shop_db"


def test_a_server_that_lacks_the_sources_rows_is_refused(replicated, servers, mysql):
    db, (primary, replica, admin) = replicated.db, servers
    for server, fault in ((mysql, "cannot be read as a replica of shop_db"), (primary, "is the source itself")):
        read_from(replicated, server.url(db.name).replace("mysql:", "mariadb:"))
        with pytest.raises(LakehouseError, match=fault):
            replicated.sync()
    read_from(replicated, replica.url(db.name))
    is_mariadb = primary.is_mariadb
    ignore = (
        "SET GLOBAL replicate_ignore_db = '{}'" if is_mariadb else "CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB=({})"
    )
    admin.query("STOP REPLICA")
    admin.query(ignore.format(db.name))
    try:
        with pytest.raises(LakehouseError, match=f"filters of shop_replica leave out {db.name}.t"):
            replicated.sync()
    finally:
        admin.query(ignore.format(""))
