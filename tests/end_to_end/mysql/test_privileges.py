"""The catalog hides what the user may not read. That must not be taken for a drop."""

import pytest

from tests.support.mysql import mysql_server
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def mysql():
    """Once another test has committed an XA transaction on the shared server, loads there need LOCK TABLES."""
    with mysql_server() as server:
        yield server


@pytest.fixture
def granted(pipeline):
    """A pipeline whose user has SELECT on each table by itself: t has a key, and keyless has none."""
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, v text); CREATE TABLE keyless(v int); CREATE TABLE kept(id int PRIMARY KEY)")
    db("INSERT INTO t VALUES (1, 'a'); INSERT INTO keyless VALUES (1)")
    grants = [f"SELECT ON {db.name}.{table}" for table in ("t", "keyless", "kept")]
    grants += [] if db.server.is_mariadb else [f"LOCK TABLES ON {db.name}.*"]
    pipeline.url = db.user(*grants, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    pipeline.user = pipeline.url.split("/")[2].split(":")[0]
    pipeline.configure()
    pipeline.sync()
    return pipeline


def apply_remedy(pipeline, problem):
    pipeline.db(problem.split("Run ")[1].split(";")[0])


def test_a_revoked_select_is_an_error_whose_remedy_brings_the_table_back(granted):
    db, names = granted.db, [f"{granted.db.name}.{table}" for table in ("keyless", "t")]
    db(" ".join(f"REVOKE SELECT ON {name} FROM {granted.user};" for name in names))
    db("ALTER TABLE t ADD c int; UPDATE t SET c = 7; INSERT INTO kept VALUES (1)")
    said = granted.cli("run", "--once", status=1).stderr
    assert "GRANT SELECT ON" in said
    assert ([granted.dataset(name).state for name in names], granted.rows("kept")) == (["error", "error"], [(1,)])
    granted.cli("verify", status=1)
    problems = granted.try_sync()
    assert sorted(problems) == names
    for problem in problems.values():
        apply_remedy(granted, problem)
    granted.sync()
    assert (granted.rows(), granted.dataset().method) == ([(1, "a", 7)], "cdc")


@pytest.mark.parametrize("left", ["SELECT (id)", "INSERT"])
def test_a_column_that_we_may_no_longer_read_is_an_error_and_stays_in_the_lake(granted, left):
    name = f"{granted.db.name}.t"
    granted.db(f"REVOKE SELECT ON {name} FROM {granted.user}; GRANT {left} ON {name} TO {granted.user}")
    problems = granted.try_sync()
    assert (list(problems), granted.rows()) == ([name], [(1, "a")])
    apply_remedy(granted, problems[name])
    granted.sync()


def test_a_revoked_table_or_column_can_be_left_out(granted):
    db = granted.db
    db(f"REVOKE SELECT ON t FROM {granted.user}; GRANT SELECT (id) ON t TO {granted.user}")
    db(f"REVOKE SELECT ON keyless FROM {granted.user}")
    assert len(granted.try_sync()) == 2
    granted.configure(exclude=["%.keyless"], datasets={f"{db.name}.t": {"exclude_columns": ["v"]}})
    granted.try_sync()
    granted.configure(datasets=None)
    granted.sync()
    assert granted.rows() == [(1,)]


def test_what_was_really_dropped_is_no_error(granted):
    granted.db("DROP TABLE keyless; ALTER TABLE t DROP v")
    granted.sync()
    granted.db(f"REVOKE SELECT ON keyless FROM {granted.user}")
    granted.sync()
    assert (granted.dataset(f"{granted.db.name}.keyless").state, granted.rows()) == ("dropped", [(1,)])


def test_a_whole_database_that_is_revoked_under_a_daemon_is_an_error_until_it_is_granted(t):
    db, grant = t.db, f"SELECT, LOCK TABLES ON {t.db.name}.*"
    t.url = db.user(grant, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*")
    t.configure()
    user = t.url.split("/")[2].split(":")[0]
    with t.daemon_in_a_thread():
        db("INSERT INTO t VALUES (1, 'a')")
        wait_until(t.is_equal)
        db(f"REVOKE {grant} FROM {user}")
        wait_until(lambda: t.dataset().state in ("error", "dropped"))
        assert t.dataset().state == "error"
        db(f"INSERT INTO t VALUES (2, 'b'); GRANT {grant} TO {user}")
        wait_until(lambda: t.dataset().state == "current" and t.is_equal())
