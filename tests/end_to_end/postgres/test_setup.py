"""Getting started: init, prepare and teardown, and what they say when the source is not ready."""

from urllib.parse import quote

import pytest

from lakehouse.demo.postgres import free_port
from tests.support.database import Database
from tests.support.pipeline import Pipeline

pytestmark = pytest.mark.every_postgres

TABLE = "CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)"


def refusal(db, folder, url=None, **settings):
    """What `prepare` says. It must leave nothing at the source."""
    publications = db("SELECT pubname FROM pg_publication")
    slots = db.slots()
    with Pipeline(db, folder, url=url) as pipeline:
        pipeline.configure(**settings)
        said = pipeline.cli("prepare", status=1).stderr
    assert (db.slots(), db("SELECT pubname FROM pg_publication")) == (slots, publications)
    return said


def test_init_then_run_works_and_no_password_is_written_or_shown(pipeline):
    password = "p@ss/w:rd?#%41 $x"
    role, _ = pipeline.db.role("SUPERUSER")
    pipeline.db(f"{TABLE}; ALTER ROLE {role} PASSWORD '{password}'")
    pipeline.file.unlink()
    name, address = pipeline.db.name, f"127.0.0.1:{pipeline.db.server.port}/{pipeline.db.name}"
    said = pipeline.cli("init", f"postgresql://{role}:{quote(password, safe='')}@{address}").stdout
    variable = f"{name.upper()}_PASSWORD"
    assert f"export {variable}=" in said
    assert f"{variable} is not set" in pipeline.cli("run", "--once", status=1).stderr
    for command in (["preview"], ["run", "--once"], ["status"], ["status", "--json"], ["verify"]):
        done = pipeline.cli(*command, env={variable: password})
        said += done.stdout + done.stderr
    assert pipeline.rows(f"{name}_public.t") == [(1,)]
    written = said.encode() + b"".join(path.read_bytes() for path in pipeline.folder.rglob("*") if path.is_file())
    assert password.encode() not in written
    assert quote(password, safe="").encode() not in written
    assert "File exists" in pipeline.cli("init", "postgresql:///other", status=1).stderr


def test_an_unreachable_source_names_the_connection(db, tmp_path):
    said = refusal(db, tmp_path, f"postgresql://app:hunter22@127.0.0.1:{free_port()}/shop")
    assert "Check the host and port of connections.shop_db" in said
    assert "hunter22" not in said


def test_a_wrong_password_is_named_but_not_shown(db, tmp_path):
    said = refusal(db, tmp_path, db.url.replace(db.server.password, "hunter22"))
    assert "password authentication failed" in said
    assert "ALTER ROLE" in said
    assert "hunter22" not in said


@pytest.mark.parametrize("password", ["hun@ter22", "hun/ter22", "hun%ter22", "12/ter22"])
def test_a_password_that_breaks_the_url_is_not_shown(db, tmp_path, password):
    said = refusal(db, tmp_path, db.url.replace(db.server.password, password))
    assert "percent-encoded" in said
    assert "ter22" not in said


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"wal_level": "replica"}, "ALTER SYSTEM SET wal_level = logical"),
        ({"max_replication_slots": "1"}, "ALTER SYSTEM SET max_replication_slots"),
        ({"max_wal_senders": "1"}, "ALTER SYSTEM SET max_wal_senders"),
    ],
)
def test_a_server_that_cannot_stream_gets_the_setting_to_change(own_postgres, tmp_path, settings, words):
    own_postgres.stop()
    own_postgres.settings |= settings
    own_postgres.start()
    with Database(own_postgres) as db:
        db(TABLE)
        assert words in refusal(db, tmp_path)


def test_each_missing_privilege_comes_with_sql_that_mends_it(db, tmp_path):
    role, url = db.role()
    db("CREATE SCHEMA s; CREATE TABLE s.t(id int PRIMARY KEY); INSERT INTO s.t VALUES (1)")
    generated = ", publish_generated_columns = stored" * (int(db("SHOW server_version_num")[0][0]) >= 180_000)
    for statement in (
        f'GRANT USAGE ON SCHEMA "s" TO "{role}"; GRANT SELECT ON "s"."t" TO "{role}";',
        f'ALTER ROLE "{role}" REPLICATION;',
        f'CREATE PUBLICATION lakehouse FOR TABLE ONLY "s"."t" WITH (publish_via_partition_root = true{generated});',
    ):
        assert statement in refusal(db, tmp_path, url)
        db(statement)
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.configure(publication="lakehouse")
        pipeline.sync()
        db("UPDATE s.t SET id = 2")
        pipeline.sync()
        assert pipeline.changes("shop_s.t") == [("L", 1), ("D", 1), ("I", 2)]
        pipeline.cli("teardown", "--yes")
    assert (db.slots(), db.published()) == ([], ["s.t"])


def test_an_owner_who_is_no_superuser_needs_no_dba(db, tmp_path):
    role, url = db.role("REPLICATION")
    db(f"{TABLE}; ALTER TABLE t OWNER TO {role}; ALTER ROLE {role} SET statement_timeout = '1s'")
    grant = f'GRANT CREATE ON DATABASE "{db.name}" TO "{role}";'
    assert grant in refusal(db, tmp_path, url)
    db(grant)
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.sync()
        db("INSERT INTO t VALUES (2)")
        pipeline.sync()
        assert pipeline.changes() == [("L", 1), ("I", 2)]


def test_a_dbas_publication_of_all_tables_serves_partitions_too(pipeline):
    pipeline.db("""
        CREATE TABLE t(id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE other(id int PRIMARY KEY);
        CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE t2(v text, id int PRIMARY KEY); ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20);
        CREATE PUBLICATION "It's all" FOR ALL TABLES""")
    pipeline.configure(include=["public.t"], publication="It's all")
    pipeline.sync()
    pipeline.db(
        "INSERT INTO t VALUES (11, 'a'), (2, 'b'); UPDATE t SET id = 1 WHERE id = 11; INSERT INTO other VALUES (1)"
    )
    pipeline.sync()
    assert pipeline.changes() == [("I", 11, "a"), ("I", 2, "b"), ("D", 11, None), ("I", 1, "a")]
    pipeline.db("INSERT INTO t VALUES (12, 'c'); TRUNCATE t1")
    pipeline.sync()
    assert pipeline.rows() == [(12, "c")]


@pytest.mark.parametrize(
    ("clause", "words"),
    [
        ("", "ADD TABLE"),
        ("FOR TABLE t WITH (publish = 'insert')", "SET (publish = 'insert, update, delete, truncate')"),
        ("FOR TABLE t WHERE (id > 5)", "only some rows or columns"),
    ],
)
def test_a_dbas_publication_that_would_hide_changes_is_refused(db, tmp_path, clause, words):
    if "WHERE" in clause and db("SELECT current_setting('server_version_num')::int < 150000")[0][0]:
        pytest.skip("Row filters came with PostgreSQL 15")
    db(f"{TABLE}; CREATE PUBLICATION theirs {clause}")
    assert words in refusal(db, tmp_path, publication="theirs")


def test_a_failure_late_in_prepare_leaves_no_slot(pipeline):
    pipeline.db(f"{TABLE}; CREATE TABLE locked(id int PRIMARY KEY)")
    pipeline.configure(include=["public.t"])
    pipeline.file.write_text(pipeline.file.read_text() + "  second: {source: shop_db, tables: [public.locked]}\n")
    with pipeline.db.connect(autocommit=False) as holder:
        holder.execute("LOCK TABLE locked IN SHARE MODE")
        said = pipeline.cli("prepare", status=1).stderr
    assert "held a lock" in said
    assert (pipeline.db.slots(), pipeline.db.published()) == ([], [])


def test_a_lake_that_cannot_be_written_stops_prepare_first(db, tmp_path):
    db(TABLE)
    (tmp_path / "lake").write_text("a file")
    assert "could not be read or written" in refusal(db, tmp_path)


def test_teardown_asks_then_removes_ours_and_a_later_run_catches_up(t):
    t.cli("teardown", stdin="n\n", status=1)
    assert len(t.db.slots()) == 1
    assert "replication slot" in t.cli("teardown", "--yes").stdout
    assert (t.db.slots(), t.db("SELECT * FROM pg_publication")) == ([], [])
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    assert t.changes() == [("i", 1, "a")]


def test_two_projects_with_the_same_names_never_share_a_slot(t, tmp_path):
    with Pipeline(t.db, tmp_path / "twin") as twin:
        twin.sync()
        t.db("INSERT INTO t VALUES (1, 'a')")
        twin.sync()
        t.sync()
        assert twin.changes() == t.changes() == [("I", 1, "a")]
    assert len(t.db.slots()) == 2


def test_a_different_database_is_refused_until_it_is_accepted(t, postgres):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    with Database(postgres) as other:
        other("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'b')")
        t.cli("teardown", "--yes")
        t.url = other.url
        t.configure()
        assert "--replace-source" in t.cli("run", status=1).stderr
        assert (t.rows(), other.slots()) == ([(1, "a")], [])
        t.cli("prepare", "--replace-source")
        t.sync()
        assert t.changes() == [("I", 1, "a"), ("d", 1, None), ("i", 2, "b")]


def test_landing_and_storage_run_apart_and_storage_needs_no_source(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.cli("run", "shop_landing", "--once")
    assert (t.rows(), t.dataset().state) == ([], "storing")
    t.url = f"postgresql://127.0.0.1:{free_port()}/nowhere"
    t.configure()
    t.cli("run", "shop_storage", "--once")
    assert (t.rows(), t.dataset().state) == ([(1, "a")], "current")
    assert "The tasks are shop_landing" in t.cli("run", "landing", status=1).stderr


def test_a_second_daemon_is_refused(t):
    with t.daemon():
        assert "already running" in t.cli("run", "--once", status=1).stderr
        assert {task.state for task in t.status().tasks} == {"running"}
    assert {task.state for task in t.status().tasks} == {"stopped"}
