"""Managed servers. MariaDB stands in for each, dressed to give the answers that its provider documents."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.mysql import MysqlDatabase, mysql_server, only_mariadb
from tests.support.pipeline import Pipeline

pytestmark = only_mariadb

RDS = """
    CREATE TABLE mysql.rds_configuration(name varchar(100) PRIMARY KEY, value varchar(100), description varchar(300));
    INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL, ''), ('target delay', '0', '');
    CREATE PROCEDURE mysql.rds_show_configuration() SELECT name, value, description FROM mysql.rds_configuration;
    CREATE PROCEDURE mysql.rds_set_configuration(setting varchar(30), hours int)
        UPDATE mysql.rds_configuration SET value = hours WHERE name = setting;
    CREATE TABLE mysql.rds_heartbeat2(id int PRIMARY KEY, value bigint)"""
REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"
NO_BINLOG = {"log_bin": None, "skip_log_bin": "1"}


@contextmanager
def managed(folder, provider, **settings):
    program = Path(shutil.which(mysql_server().command[-1]))
    if provider in ("rds", "aurora"):
        settings["basedir"] = folder / "rdsdbbin" / ("oscar-8.0" if provider == "aurora" else "mysql-8.0")
        settings["basedir"].parent.mkdir()
        settings["basedir"].symlink_to(program.parent.parent)
    elif provider:
        settings["version"] = f"10.11.0-MariaDB-{provider}"
    with mysql_server(**settings) as server, MysqlDatabase(server) as db, Pipeline(db, folder) as pipeline:
        db("CREATE TABLE t(id int PRIMARY KEY)")
        if provider in ("rds", "aurora", None):
            db(RDS)
        yield pipeline


def refusal(pipeline):
    said = " ".join(pipeline.cli("prepare", status=1).stderr.split())
    assert not any(each in said for each in ("SET GLOBAL", "SET PERSIST", "option file")), said
    return said


def run_statements(pipeline, said):
    for remedy in said.split("Run ")[1:]:
        pipeline.db(remedy.split(";")[0])


def test_rds_is_judged_by_its_own_retention_and_the_remedy_mends_it(tmp_path):
    with managed(tmp_path, None, binlog_expire_logs_seconds="2592000") as pipeline:
        assert "binlog retention hours is NULL" in refusal(pipeline)
        pipeline.db("CALL mysql.rds_set_configuration('binlog retention hours', 3)")
        said = refusal(pipeline)
        assert "binlog retention hours is only 3" in said
        run_statements(pipeline, said)
        pipeline.db("SET GLOBAL binlog_expire_logs_seconds = 60")
        pipeline.sync()


def test_a_retention_that_we_may_not_see_is_not_taken_for_enough_and_heartbeats_cost_nothing(tmp_path):
    with managed(tmp_path, "rds") as pipeline:
        db = pipeline.db
        pipeline.url = db.user(f"SELECT ON {db.name}.*", REPLICATION)
        pipeline.configure()
        said = refusal(pipeline)
        assert "GRANT SELECT ON mysql.rds_configuration" in said
        run_statements(pipeline, said)
        pipeline.sync()
        db("""SET binlog_format = STATEMENT; USE mysql;
            INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 5) ON DUPLICATE KEY UPDATE value = 5;
            SET STATEMENT max_statement_time = 60 FOR DELETE FROM mysql.rds_heartbeat2 where id = 2""")
        pipeline.sync()
        assert [text for text in pipeline.events() if "first load" not in text] == []


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (
            "rds",
            [
                "aws rds modify-db-parameter-group --db-parameter-group-name GROUP --parameters "
                "ParameterName=binlog_row_metadata,ParameterValue=FULL,ApplyMethod=immediate",
                "CALL mysql.rds_set_configuration('binlog retention hours', 168);",
            ],
        ),
        ("aurora", ["modify-db-cluster-parameter-group", "reboot the writer", "CALL mysql.rds_set_configuration("]),
        ("google", ["gcloud sql instances patch INSTANCE --database-flags=binlog_row_metadata=full", "other flags"]),
        (
            "azure",
            [
                "az mysql flexible-server parameter set --resource-group GROUP --server-name SERVER "
                "--name binlog_row_metadata --value FULL",
                "--name binlog_expire_logs_seconds --value 604800",
            ],
        ),
    ],
)
def test_a_managed_server_is_given_its_providers_remedies(tmp_path, provider, expected):
    with managed(tmp_path, provider, binlog_row_metadata="MINIMAL", binlog_expire_logs_seconds="0") as pipeline:
        said = refusal(pipeline)
        assert [each for each in expected if each not in said] == [], said
        assert ("binlog_expire_logs_seconds" in said) == (provider == "azure")


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("rds", "--backup-retention-period 1"),
        ("aurora", "ParameterName=binlog_format,ParameterValue=ROW,ApplyMethod=pending-reboot"),
        ("google", "--enable-bin-log"),
    ],
)
def test_a_managed_server_with_no_binlog_is_told_its_providers_way_to_start_one(tmp_path, provider, expected):
    with managed(tmp_path, provider, **NO_BINLOG) as pipeline:
        assert expected in refusal(pipeline)
