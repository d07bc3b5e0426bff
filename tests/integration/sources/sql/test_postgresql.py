"""PostgreSQL through pg8000."""

import json

import pytest

from connectors.errors import LakehouseError
from tests.support.database import Database
from tests.support.pipeline import Pipeline

pytestmark = pytest.mark.every_postgres


def through_pg8000(url):
    return url.replace("postgresql:", "postgresql+pg8000:")


@pytest.mark.parametrize("driver", ["pg8000", "psycopg"])
def test_values_equal_the_source_whatever_its_output_settings(db, tmp_path, driver):
    db(f"""
        ALTER DATABASE {db.name} SET TimeZone = 'Asia/Kathmandu'; ALTER DATABASE {db.name} SET DateStyle = 'German';
        ALTER DATABASE {db.name} SET extra_float_digits = -3; ALTER DATABASE {db.name} SET bytea_output = 'escape';
        CREATE TYPE pair AS (a int, b int); CREATE DOMAIN price AS numeric(6,2);
        CREATE TABLE t(i int8, n numeric, p price, f float8, r real, d date, at timestamptz, t time, iv interval,
                       j json, u uuid, b bytea, a int[], s text[], c char(4), o pair, m money, ok bool);
        INSERT INTO t VALUES
          (9223372036854775807, 1e-50, 'NaN', 'NaN', 0.1, 'infinity', '0044-03-15 12:00+01 BC', '24:00', '1 mon 1 s',
           '{{"a":  1.10}}', gen_random_uuid(), '\\x00ff', '{{{{1}},{{2}}}}', '{{"a,b",NULL}}', 'x', '(,)',
           1234.5, true),
          (-1, 'NaN', 1.5, 0.1::float8 + 0.2, '-inf', '12000-01-01', '-infinity', '01:02:03.000004', '0',
           'null', NULL, '', '{{1,NULL}}', '{{}}', '', '(1,2)', -1, false);
        INSERT INTO t DEFAULT VALUES""")
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql:", f"postgresql+{driver}:")) as pipeline:
        pipeline.sync()
        pipeline.assert_equal("public.t")
        originals = [sorted(json.loads(text or "{}")) for _, text in pipeline.rows("t", "i", "hdr__originals")]
        assert originals == [[], ["at"], ["a", "d", "p", "t"]]
        pipeline.sync()
        assert len(pipeline.changes("t", "i")) == 3


def test_tables_and_views_are_datasets_and_partitions_are_not(pg8000):
    pg8000.db("""
        CREATE TABLE t(id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
        CREATE TABLE parent(id int PRIMARY KEY); CREATE TABLE child() INHERITS (parent);
        INSERT INTO t VALUES (1); INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1);
        CREATE SCHEMA other; CREATE VIEW other.v AS TABLE t; CREATE MATERIALIZED VIEW m AS TABLE t;
        CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA""")
    problems = pg8000.try_sync()
    assert list(problems) == ["public.unfilled"]
    assert "REFRESH MATERIALIZED VIEW" in problems["public.unfilled"]
    readable = {"other.v", "public.child", "public.m", "public.parent", "public.t"}
    assert {each.name for each in pg8000.status().datasets} == readable | {"public.unfilled"}
    pg8000.assert_equal(*readable)
    assert (pg8000.db.slots(), pg8000.db.published()) == ([], [])


def test_row_level_security_is_an_error_and_deletes_nothing(db, tmp_path):
    role, url = db.role()
    db(f"""CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); GRANT SELECT ON t TO {role};
           CREATE VIEW v AS TABLE t; ALTER VIEW v OWNER TO {role}""")
    with Pipeline(db, tmp_path, url=through_pg8000(url)) as pipeline:
        pipeline.sync()
        db("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id = 1)")
        problems = pipeline.try_sync()
        assert "BYPASSRLS" in problems["public.t"]
        assert "BYPASSRLS" in problems["public.v"]
        assert pipeline.rows("t") == pipeline.rows("v") == [(1,), (2,)]


def test_prepare_names_a_table_that_may_not_be_read(db, tmp_path):
    db("CREATE TABLE t(id int)")
    with Pipeline(db, tmp_path, url=through_pg8000(db.role()[1])) as pipeline:
        said = pipeline.cli("prepare", status=1).stderr
    assert "public.t" in said
    assert "Grant SELECT" in said


def test_a_view_cannot_write_to_the_source(pg8000):
    pg8000.db("CREATE SEQUENCE s; CREATE VIEW v AS SELECT nextval('s')")
    assert list(pg8000.try_sync()) == ["public.v"]
    assert pg8000.db("SELECT is_called FROM s") == [(False,)]


def test_an_error_about_a_value_does_not_quote_it(pg8000):
    pg8000.db("CREATE TABLE t(a text); INSERT INTO t VALUES ('confidential'); CREATE VIEW v AS SELECT a::int FROM t")
    problem = pg8000.try_sync()["public.v"]
    assert "22P02" in problem
    assert "confidential" not in problem


def test_bytes_that_are_not_utf8_are_kept_as_text(postgres, tmp_path):
    with (
        Database(postgres, "ENCODING 'SQL_ASCII' LOCALE 'C'") as db,
        Pipeline(db, tmp_path, url=through_pg8000(db.url)) as pipeline,
    ):
        db(r"CREATE TABLE t(v text); INSERT INTO t VALUES (E'a\xff'), ('é')")
        pipeline.sync()
        assert pipeline.rows("t", "v", "hdr__originals") == [(None, r'{"v":"a\\xff"}'), ("é", None)]


def test_another_database_is_refused(pg8000, postgres):
    pg8000.db("CREATE TABLE t(id int)")
    pg8000.sync()
    with Database(postgres) as other:
        other("CREATE TABLE t(id int)")
        pg8000.url = through_pg8000(other.url)
        pg8000.configure()
        assert "--replace-source" in pg8000.cli("prepare", status=1).stderr


def test_a_wrong_password_is_named_but_not_shown(db, source):
    role, _ = db.role()
    with pytest.raises(LakehouseError, match="Check the user, password") as caught:
        # The password is the role's name, which the server's message quotes.
        source(f"postgresql+pg8000://{role}:{role}@127.0.0.1:{db.server.port}/{db.name}").discover()
    assert role not in str(caught.value)
