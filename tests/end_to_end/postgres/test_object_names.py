"""A value that prints another object's name follows that name."""

import uuid

import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.every_postgres


def test_a_rename_reaches_the_values_that_print_the_name(pipeline):
    db, role = pipeline.db, f"role_{uuid.uuid4().hex[:12]}"
    db(f"""
        CREATE SCHEMA s; CREATE TABLE s.a(); CREATE FUNCTION s.f(int) RETURNS int RETURN 1; CREATE ROLE {role};
        CREATE DOMAIN s.d AS int; CREATE TEXT SEARCH CONFIGURATION s.c (COPY = simple);
        CREATE TYPE pair AS (n int, f regprocedure);
        CREATE TABLE relations(id int PRIMARY KEY, v regclass); INSERT INTO relations VALUES (1, 's.a');
        CREATE TABLE functions(id int PRIMARY KEY, v pair); INSERT INTO functions VALUES (1, (1, 's.f(int)'));
        CREATE TABLE types(id int PRIMARY KEY, v regtype[]); INSERT INTO types VALUES (1, '{{s.d}}');
        CREATE TABLE configs(id int PRIMARY KEY, v regconfig); INSERT INTO configs VALUES (1, 's.c');
        CREATE TABLE grants(id int PRIMARY KEY, v aclitem); INSERT INTO grants VALUES (1, '{role}=r/postgres');
        CREATE TABLE rest(id int PRIMARY KEY, a regnamespace, b regrole, c regoper, d regoperator, e regproc,
                          f regdictionary, g regcollation); INSERT INTO rest VALUES (1, 's')""")
    pipeline.configure(include=["public.%"])
    pipeline.sync()
    db(f"""
        ALTER TABLE s.a RENAME TO b; ALTER FUNCTION s.f RENAME TO g; ALTER DOMAIN s.d RENAME TO e;
        ALTER TEXT SEARCH CONFIGURATION s.c RENAME TO k; ALTER ROLE {role} RENAME TO {role}_2;
        ALTER SCHEMA s RENAME TO z""")
    pipeline.sync()
    values = [pipeline.rows(name)[0][1] for name in ("relations", "functions", "types", "configs", "grants", "rest")]
    assert values == ["z.b", '(1,"z.g(integer)")', ["z.e"], "z.k", f"{role}_2=r/postgres", "z"]


def test_a_running_daemon_sees_such_a_rename_and_reloads_nothing_for_a_temporary_table(pipeline):
    pipeline.db("""
        CREATE FUNCTION f() RETURNS int RETURN 1;
        CREATE TABLE t(id int PRIMARY KEY, v regproc, r regclass, y regtype); INSERT INTO t VALUES (1, 'f')""")
    pipeline.sync()
    pipeline.db("CREATE TEMP TABLE scratch(v text PRIMARY KEY)")
    pipeline.sync()
    assert [event for event in pipeline.events() if event.startswith("Read")] == ["Read 1 rows: first load."]
    with pipeline.daemon_in_a_thread():
        pipeline.db("INSERT INTO t VALUES (2)")
        wait_until(lambda: len(pipeline.rows()) == 2)
        pipeline.db("ALTER FUNCTION f RENAME TO g")
        wait_until(lambda: pipeline.rows("t", "id", "v")[0] == (1, "public.g"), 30)
