"""Managed services, as a real server with their roles and a proxy that refuses what they are reported to."""

from tests.support.database import Database
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.wire_proxy import WireProxy

RDS = "CREATE ROLE rds_superuser; CREATE ROLE rds_replication"
SERVICES = [
    (RDS, ["RDS instance's custom parameter group, set rds.logical_replication = 1", "GRANT rds_replication TO"]),
    (
        f"{RDS}; CREATE FUNCTION aurora_version() RETURNS text RETURN '15.4.1'",
        ["DB cluster parameter group, set rds.logical_replication = 1", "GRANT rds_replication TO"],
    ),
    (
        "CREATE ROLE cloudsqlsuperuser",
        ["database flags, set cloudsql.logical_decoding = on", "member of cloudsqlsuperuser, run ALTER ROLE"],
    ),
    (
        "CREATE ROLE azure_pg_admin",
        ["Azure server's parameters, set wal_level = logical", "member of azure_pg_admin, run ALTER ROLE"],
    ),
]


def test_each_remedy_is_the_providers_own(own_postgres, tmp_path):
    own_postgres.stop()
    own_postgres.settings |= {"wal_level": "replica", "max_replication_slots": "1"}
    own_postgres.start()
    for signs, remedies in SERVICES:
        with Database(own_postgres) as db:
            db("DROP ROLE IF EXISTS rds_superuser, rds_replication, cloudsqlsuperuser")
            db(f"{signs}; CREATE TABLE t(id int PRIMARY KEY)")
            with Pipeline(db, tmp_path, url=db.role()[1]) as pipeline:
                said = " ".join(pipeline.cli("prepare", status=1).stderr.split())
        assert [each for each in [*remedies, "set max_replication_slots = "] if each not in said] == [], said
        assert "ALTER SYSTEM" not in said
        assert ("REPLICATION;" in said) == ("rds" not in signs)


def promote(db):
    """It starts a new timeline, and keeps its slots."""
    db.server.stop()
    (db.server.data / "standby.signal").touch()
    db.server.start()
    db.reconnect()
    wait_until(lambda: db("SELECT NOT pg_is_in_recovery() OR pg_promote()")[0][0])


def test_cdc_runs_where_timeline_history_is_refused_and_a_new_timeline_is_then_a_gap(own_postgres, tmp_path):
    with (
        Database(own_postgres) as db,
        WireProxy(own_postgres.port, refuses=b"TIMELINE_HISTORY") as proxy,
        Pipeline(db, tmp_path, url=proxy.url(db)) as pipeline,
    ):
        promote(db)
        db("CREATE TABLE t(id int PRIMARY KEY)")
        pipeline.sync()
        db("INSERT INTO t VALUES (1)")
        pipeline.sync()
        assert (pipeline.changes(), proxy.refused) == ([("I", 1)], 0)
        promote(db)
        for id_ in (2, 3):
            db("INSERT INTO t VALUES (%s)", [id_])
            pipeline.sync()
        assert (pipeline.changes(), proxy.refused) == ([("I", 1), ("i", 2), ("I", 3)], 1)
        assert "would not say from which position" in " ".join(pipeline.events())


def test_a_new_timeline_that_goes_on_from_our_position_is_no_gap(own_postgres, tmp_path):
    with Database(own_postgres) as db, Pipeline(db, tmp_path) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY)")
        pipeline.sync()
        promote(db)
        promote(db)
        db("INSERT INTO t VALUES (1)")
        pipeline.sync()
        assert pipeline.changes() == [("I", 1)]
