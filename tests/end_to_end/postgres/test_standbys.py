"""Reading rows from a standby, with read_from, and changes too, where the source is one."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from connectors.errors import LakehouseError, TransientError
from connectors.sources.postgres import row_server
from lakehouse.demo.postgres import ThrowawayPostgres, find_binaries
from tasks.prepare.prepare import check, plan
from tasks.verify.verify import verify
from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.postgres_reads import reads_of
from tests.support.servers import QUICK, missing, postgres_binaries, wait_until
from tests.support.standby import Standby, set_system
from tests.support.traffic import Traffic

TABLES = """
CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'in a row');
CREATE TABLE keyless(v text); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES ('in a row');
CREATE VIEW shown AS SELECT * FROM t
"""
NAMES = ["public.keyless", "public.shown", "public.t"]
HAS_SLOT = "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL AND wal_status <> 'lost'"


@pytest.fixture(scope="module")
def primary():
    with ThrowawayPostgres(postgres_binaries(), QUICK | {"max_prepared_transactions": "2"}) as server:
        yield server


@pytest.fixture
def db(primary):
    with Database(primary) as database:
        database(TABLES)
        yield database


def refusal(pipeline):
    with pytest.raises(LakehouseError) as raised:
        check([plan(pipeline.project.onboardings[0])])
    return str(raised.value)


def verified(pipeline, names):
    return {each.dataset: each.result for each in verify(pipeline.project.onboardings[0], names, 30)}


def read_from(pipeline, url):
    pipeline.sections["connections"] = {"shop_db": pipeline.url, "shop_replica": url}
    pipeline.configure(read_from="shop_replica")


@pytest.mark.every_postgres
def test_loads_reloads_and_verify_read_no_row_from_the_primary(primary, db, tmp_path):
    db("CREATE UNLOGGED TABLE unlogged AS SELECT 'unlogged' v")
    with (
        Standby(primary) as standby,
        Traffic(primary.port) as traffic,
        Pipeline(db, tmp_path, url=db.url.replace(f":{primary.port}/", f":{traffic.port}/")) as pipeline,
    ):
        read_from(pipeline, standby.url(db.name))
        pipeline.sync()
        db("UPDATE t SET v = 'changed'; INSERT INTO keyless VALUES ('new')")
        pipeline.project.onboardings[0].zone().request("public.t", "asked for")
        pipeline.sync()
        with pipeline.daemon_in_a_thread():
            wait_until(lambda: all(each.state != "stopped" for each in pipeline.status().tasks))
            assert verified(pipeline, NAMES) == dict.fromkeys(NAMES, "equal")
        assert traffic.take().count("in a row") == 0
        pipeline.assert_equal()
        assert pipeline.changes() == [("L", 1, "in a row"), ("U", 1, "changed")]
        pipeline.configure(read_from=None)
        traffic.take()
        pipeline.sync("shop_landing")
        assert traffic.take().count("in a row") == 0, "removing read_from caused a reload"


def test_a_read_waits_for_its_replica_and_says_so(primary, db, monkeypatch):
    monkeypatch.setattr(row_server, "STALL_LIMIT", 0)
    with Standby(primary) as standby, reads_of(db.url, replica=standby.url(db.name)) as reads:
        reasons, version = [], reads.version()
        with standby.paused():
            db("INSERT INTO t VALUES (2)")
            start = reads.begin(version, lambda why: reasons.append(why) or standby("SELECT pg_wal_replay_resume()"))
        assert reasons[0].startswith("shop_replica to replay the log up to ")
        with standby.paused():
            db("INSERT INTO t VALUES (3)")
            [(written,)] = db("SELECT pg_current_wal_lsn() - '0/0'")
            part = next(reads.ranges(version))
            with pickle.loads(pickle.dumps(reads.reader)).read_range(version, start, part) as chunk:
                assert [each.values.num_rows for each in chunk.rows] == [2]
            assert start.position <= chunk.position < written
            # A later description needs a later catalog.
            db("ALTER TABLE t ADD extra int")
            with pytest.raises(TransientError, match="waiting for shop_replica to replay"):
                reads.ids(reads.version(), start)
        version = reads.version()
        assert reads.ids(version, start) == [1, 2, 3]
        set_system(standby, max_standby_streaming_delay="0")
        with (
            pytest.raises(TransientError, match="conflict with recovery"),
            reads.reader.read_range(version, start, next(reads.ranges(version))) as chunk,
        ):
            db("TRUNCATE t")
            standby.catch_up()
            list(chunk.rows)


def test_a_connection_that_is_not_a_replica_of_the_source_is_refused(primary, db, postgres, tmp_path):
    role, _ = db.role()
    with Standby(primary) as first, Standby(first) as second, Pipeline(db, tmp_path) as pipeline:
        read_from(pipeline, postgres.url())
        assert "shop_replica is not a physical replica of shop_db" in refusal(pipeline)
        read_from(pipeline, first.url())
        assert 'leads to the database "postgres"' in refusal(pipeline)
        db(f"ALTER ROLE {role} PASSWORD '{primary.password}'; GRANT SELECT ON t TO {role}")
        first.catch_up()
        second.catch_up()
        with reads_of(db.url, replica=second.url(db.name).replace("postgres:", f"{role}:")) as reads:
            version = reads.version()
            assert reads.ids(version, reads.begin(version)) == [1]
        with reads_of(db.url, replica=second.url(db.name)) as reads:
            start = reads.begin(version)
            first.promote()
            first("INSERT INTO t VALUES (666)", database=db.name)
            second.catch_up()
            with pytest.raises(LakehouseError, match="has diverged from shop_db: it is on timeline 2"):
                reads.ids(version, start)
        read_from(pipeline, first.url(db.name))
        assert "has been promoted" in refusal(pipeline)


@pytest.mark.parametrize("commit", ["COMMIT", "PREPARE TRANSACTION 'late'"])
def test_a_read_waits_for_a_commit_that_a_synchronous_standby_has_yet_to_confirm(primary, db, commit):
    with Standby(primary, is_synchronous=True) as standby, reads_of(db.url) as reads, db.connect() as writer:
        reasons, version = [], reads.version()
        writer.execute("BEGIN; INSERT INTO t VALUES (2)")
        if is_prepared := commit != "COMMIT":
            writer.execute(commit)
        with standby.paused():
            writer.pgconn.send_query(b"COMMIT PREPARED 'late'" if is_prepared else b"COMMIT")
            wait_until(lambda: db("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
            start = reads.begin(version, lambda why: reasons.append(why) or standby("SELECT pg_wal_replay_resume()"))
            assert reads.ids(version, start) == [1, 2]
        while writer.pgconn.get_result():
            pass
    assert ("prepared transaction 'late'" if is_prepared else "pid ") in reasons[0]


def test_a_standby_before_16_is_refused_as_the_source_of_changes_but_can_be_reloaded(primary, db, tmp_path):
    if db("SELECT current_setting('server_version_num')::int >= 160000")[0][0]:
        pytest.skip("it can decode")
    with Standby(primary) as standby, Pipeline(db, tmp_path, url=standby.url(db.name)) as pipeline:
        assert "Upgrade to PostgreSQL 16 or later, or connect to the primary" in refusal(pipeline)
        pipeline.configure(update_method="reload_and_compare")
        pipeline.sync()
        pipeline.assert_equal()


def test_a_standby_is_the_source_of_changes_through_an_invalidated_slot_and_its_promotion(tmp_path):
    with (
        ThrowawayPostgres(find_binaries(18) or missing("PostgreSQL 18 is not installed"), QUICK) as primary,
        Database(primary) as db,
        Standby(primary) as standby,
        Pipeline(db, tmp_path, url=standby.url(db.name)) as pipeline,
    ):

        def write(sql):
            db(sql)
            standby.catch_up()

        def nudge():
            """An idle primary logs nothing by itself that a new slot could start from."""
            db("SELECT pg_log_standby_snapshot(), pg_logical_emit_message(true, 'flush', '')")
            return standby(HAS_SLOT)

        def sync():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(wait_until, nudge)
                pipeline.sync()

        write(TABLES)
        assert "CREATE PUBLICATION lakehouse" in refusal(pipeline)
        write("CREATE PUBLICATION lakehouse FOR TABLE t, keyless")
        pipeline.configure(publication="lakehouse")
        sync()
        write("UPDATE t SET v = 'a'; ALTER TABLE t ADD n int; INSERT INTO keyless VALUES ('b')")
        pipeline.sync()
        pipeline.assert_equal()

        write("CREATE TABLE u(id int PRIMARY KEY)")
        with db.connect(autocommit=False) as early, reads_of(pipeline.url, publication="lakehouse") as reads:
            early.execute("INSERT INTO u VALUES (1)")
            write("ALTER PUBLICATION lakehouse ADD TABLE u")
            start = reads.begin(version := reads.version("u"), lambda reason: early.commit())
            assert reads.ids(version, start) == [1]
            early.execute("INSERT INTO u VALUES (2)")
            write("DELETE FROM keyless")
            reads.begin(version, pytest.fail)
            early.rollback()

        standby.stop()
        standby.settings["hot_standby_feedback"] = "off"
        standby.start()
        assert "hot_standby_feedback is off" in refusal(pipeline)
        for sql in (
            "DROP TABLE u",
            "UPDATE t SET v = 'unseen'",
            "VACUUM pg_class, pg_attribute",
            "DELETE FROM keyless",
        ):
            write(sql)
        wait_until(lambda: not standby(HAS_SLOT))
        standby.stop()
        standby.settings["hot_standby_feedback"] = "on"
        standby.start()
        sync()
        assert pipeline.rows() == [(1, "unseen", None)]

        with pipeline.daemon_in_a_thread():
            write("UPDATE t SET v = 'before'")
            wait_until(lambda: pipeline.rows() == [(1, "before", None)])
            assert verified(pipeline, ["public.t"]) == {"public.t": "equal"}
            standby.promote()
            standby("UPDATE t SET v = 'after'", database=db.name)
            wait_until(lambda: pipeline.rows() == [(1, "after", None)])
        pipeline.sync()
        gaps = [each for each in pipeline.events() if "gap" in each]
        assert len(gaps) == 1 and "the standby had invalidated the replication slot" in gaps[0]
