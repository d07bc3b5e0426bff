"""A rule follows foreign keys, so that no table repeats a protected value in clear and the joins still work."""

import pytest

from connectors.errors import LakehouseError
from lakehouse.config.preview import preview_of
from tests.support.broker import Broker
from tests.support.leaks import leaks
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.pipes import Pipes
from tests.support.sqlite import SqliteFile
from tests.support.topics import Topics

TABLES = """
    CREATE TABLE users(email varchar(40) PRIMARY KEY);
    CREATE TABLE notes(n int, owner varchar(40), PRIMARY KEY (n, owner), FOREIGN KEY (owner) REFERENCES users(email));
    CREATE TABLE tags(id int PRIMARY KEY, who varchar(40), note int,
                      FOREIGN KEY (note, who) REFERENCES notes(n, owner));
    INSERT INTO users VALUES ('SECRETa'); INSERT INTO notes VALUES (7, 'SECRETa');
    INSERT INTO tags VALUES (1, 'SECRETa', 7)
"""
RULE = {"%.users": {"email": "tokenize"}}


def assert_joined(pipeline):
    [(token,)] = pipeline.rows("users")
    assert (pipeline.rows("notes"), pipeline.rows("tags")) == ([(7, token)], [(1, token, 7)])
    assert leaks(pipeline.folder, "SECRET") == []


@pytest.mark.every_postgres
@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+pg8000"])
@pytest.mark.parametrize("rule", [RULE, {"%.tags": {"who": "tokenize"}}], ids=["down", "up"])
def test_a_rule_follows_a_chain_of_foreign_keys_either_way(db, tmp_path, scheme, rule):
    db(TABLES)
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql", scheme, 1)) as pipeline:
        pipeline.configure(privacy=rule)
        pipeline.sync()
        assert_joined(pipeline)


def test_a_rule_follows_mysqls_foreign_keys(mysql, tmp_path):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        db(TABLES)
        pipeline.configure(privacy=RULE)
        pipeline.sync()
        assert_joined(pipeline)


def test_a_rule_follows_sqlites_foreign_keys_however_they_are_spelt(tmp_path):
    db = SqliteFile(tmp_path / "source.db")
    db(TABLES.replace("users(email))", "USERS)").replace("notes(n, owner)", "Notes(N, OWNER)"))
    with Pipeline(db, tmp_path / "project") as pipeline:
        pipeline.configure(privacy=RULE)
        pipeline.sync()
        assert_joined(pipeline)


def test_preview_names_the_column_whose_rule_is_followed(pipeline):
    pipeline.db(TABLES)
    pipeline.configure(privacy=RULE, exclude=["public.users", "public.notes"])
    assert [each.protected for each in preview_of(pipeline.project).datasets] == [{"who": "tokenize"}]
    assert "follows public.users.email" in pipeline.cli("preview").stdout
    pipeline.sync()
    assert leaks(pipeline.folder, "SECRET") == []


def test_tokens_join_across_columns_of_other_types(pipeline):
    pipeline.db("""
        CREATE TABLE p(n numeric(12,2) PRIMARY KEY, c char(9) UNIQUE, v text UNIQUE, d date UNIQUE, t timestamp UNIQUE);
        CREATE TABLE c(id int PRIMARY KEY, n int REFERENCES p, c varchar REFERENCES p(c), v char(9) REFERENCES p(v),
                       d timestamp REFERENCES p(d), t date REFERENCES p(t), m numeric(14,4) REFERENCES p);
        INSERT INTO p VALUES (7894561, 'SECRET', 'SECRET', '2024-01-31', '2024-01-31');
        INSERT INTO c VALUES (1, 7894561, 'SECRET', 'SECRET', '2024-01-31', '2024-01-31', 7894561)""")
    pipeline.configure(privacy={"public.p": {"%": "tokenize"}})
    pipeline.sync()
    pipeline.db("INSERT INTO c SELECT 2, n, c, v, d, t, m FROM c")
    pipeline.sync()
    [parent] = pipeline.rows("p")
    assert pipeline.rows("c") == [(id_, *parent, parent[0]) for id_ in (1, 2)]


@pytest.mark.every_postgres
def test_a_foreign_key_that_comes_later_rewrites_the_lake_and_one_that_goes_leaves_the_rule(pipeline):
    pipeline.db("""CREATE TABLE users(email text PRIMARY KEY); INSERT INTO users VALUES ('SECRETa'), ('SECRETb');
        CREATE TABLE notes(id int PRIMARY KEY, owner text) PARTITION BY RANGE (id);
        CREATE TABLE notes1 PARTITION OF notes DEFAULT; INSERT INTO notes VALUES (1, 'SECRETa')""")
    pipeline.configure(privacy=RULE)
    pipeline.sync()
    pipeline.db("UPDATE notes SET owner = 'SECRETb'; ALTER TABLE notes1 ADD FOREIGN KEY (owner) REFERENCES users")
    pipeline.sync()
    assert sorted(pipeline.rows("notes__changes", "owner")) == pipeline.rows("users")
    pipeline.db("ALTER TABLE notes1 DROP CONSTRAINT notes1_owner_fkey; ALTER TABLE notes RENAME owner TO author")
    pipeline.db("INSERT INTO notes VALUES (2, 'SECRETa')")
    pipeline.sync()
    assert pipeline.rows("notes", "author") == pipeline.rows("users")
    assert leaks(pipeline.folder, "SECRET") == []
    pipeline.configure(privacy=None)
    pipeline.sync()
    pipeline.assert_equal()


def test_a_view_of_a_follower_is_held_and_keep_exempts_a_follower(pipeline):
    pipeline.db(f"{TABLES}; CREATE VIEW w AS SELECT who FROM tags")
    pipeline.configure(privacy=RULE | {"%.%": {"%": "keep"}})
    assert "public.tags.who, which is protected" in pipeline.try_sync()["public.w"]
    assert_joined(pipeline)
    pipeline.configure(privacy=RULE | {"public.tags": {"who": "keep"}})
    pipeline.sync()
    assert pipeline.rows("w") == pipeline.rows("tags", "who") == [("SECRETa",)]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"public.tags": {"who": "mask"}}, "owner of public.notes has the values of public.tags.who"),
        ({"public.tags": {"who": "tokenize"}, "public.more": {"who": "mask"}}, "whose rule differs"),
    ],
)
def test_a_rule_that_cannot_follow_is_refused_before_a_row_is_read(pipeline, rules, message):
    pipeline.db(f"{TABLES}; CREATE TABLE more(n int, who text, FOREIGN KEY (n, who) REFERENCES notes)")
    pipeline.configure(privacy=rules, include=["public.notes"])
    with pytest.raises(LakehouseError, match=message):
        pipeline.sync()
    assert list(pipeline.folder.rglob("*.parquet")) == []


def test_a_foreign_table_is_held_as_a_view_is(pipeline):
    pipeline.db(f"""{TABLES}; CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER elsewhere FOREIGN DATA WRAPPER nothing;
        CREATE FOREIGN TABLE f(address text) SERVER elsewhere""")
    pipeline.configure(privacy=RULE)
    assert "foreign table public.f may read" in pipeline.try_sync()["public.f"]


def test_sqlite_views_that_reach_a_protected_column_indirectly_are_held(tmp_path):
    db = SqliteFile(tmp_path / "source.db")
    db("""CREATE TABLE t(id integer PRIMARY KEY, n int); INSERT INTO t VALUES (7894561, 1);
        CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('secret');
        CREATE VIRTUAL TABLE terms USING fts5vocab(docs, row); CREATE VIRTUAL TABLE unrelated USING fts5(line);
        CREATE VIEW inside AS SELECT c0 FROM docs_content; CREATE VIEW by_rowid AS SELECT rowid AS r FROM t;
        CREATE VIEW harmless(m) AS WITH c AS (SELECT n FROM t) SELECT count(*) * 2 FROM c, json_each('[1]')""")
    with Pipeline(db, tmp_path / "project") as pipeline:
        pipeline.configure(privacy={"main.t": {"id": "tokenize"}, "main.docs": {"body": "mask"}})
        assert sorted(pipeline.try_sync()) == ["main.by_rowid", "main.inside", "main.terms"]
        assert leaks(pipeline.folder, "secret", "7894561") == []


def test_mysql_views_and_merge_tables_that_may_reach_a_protected_column_are_held(mysql, tmp_path):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        db("""CREATE TABLE t(id int PRIMARY KEY, card varchar(9)) ENGINE=MyISAM; INSERT INTO t VALUES (1, 'SECRET');
            CREATE TABLE merged(id int PRIMARY KEY, card varchar(9)) ENGINE=MERGE UNION=(t);
            CREATE FUNCTION peek() RETURNS text READS SQL DATA RETURN (SELECT max(card) FROM t);
            CREATE VIEW quoted AS SELECT peek() AS c;
            CREATE VIEW harmless AS SELECT count(*) AS n, inet_ntoa(max(id)) AS a FROM t WHERE id IN (SELECT id FROM t);
            SET sql_quote_show_create = 0; CREATE VIEW bare AS SELECT peek() AS c; SET sql_quote_show_create = 1""")
        pipeline.configure(privacy={"%.t": {"card": "mask"}})
        assert sorted(name.split(".")[1] for name in pipeline.try_sync()) == ["bare", "merged", "quoted"]
        assert leaks(pipeline.folder, "SECRET") == []


def test_a_topic_whose_protected_field_may_have_been_renamed_is_held(tmp_path):
    with Broker() as broker, Pipeline(Topics(broker), tmp_path) as pipeline:
        pipeline.configure(privacy={"t": {"card": "mask", "kafka_key": "nullify"}})
        for message in ({"n": 1, "card": "SECRET"}, {"n": 2, "card": "SECRET", "added": 1}):
            pipeline.db.send("t", message)
            pipeline.sync()
        pipeline.db.send("t", {"n": 3, "pan": "SECRET"})
        assert "pan of t never came with the protected field card" in pipeline.try_sync()["t"]
        pipeline.configure(privacy={"t": {"card": "mask", "pan": "mask", "kafka_key": "nullify"}})
        pipeline.configure(datasets={"t": {"types": {"pan": "string"}}})
        pipeline.sync()
        assert pipeline.rows("t", "n", "pan") == [(1, None), (2, None), (3, "******")]
        assert leaks(pipeline.folder, "SECRET") == []


def test_a_view_that_reads_an_excluded_column_is_held_until_it_leaves_that_out(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'SECRET');
        CREATE VIEW w AS SELECT id, upper(card) AS c FROM t; CREATE VIEW harmless AS SELECT id FROM t""")
    datasets = {"public.t": {"exclude_columns": ["card"]}}
    pipeline.configure(datasets=datasets)
    assert list(pipeline.try_sync()) == ["public.w"]
    pipeline.configure(datasets=datasets | {"public.w": {"exclude_columns": ["c"]}})
    pipeline.sync()
    assert pipeline.rows("w") == [(1,)]
    assert leaks(pipeline.folder, "SECRET") == []


def test_a_rule_follows_foreign_keys_among_the_tables_that_a_pipe_duplicates(db, tmp_path):
    db(TABLES)
    pipes = Pipes(tmp_path)
    pipes.connect("shop", db.url)
    source = {"connection": "shop", "tables": ["public.%"]}
    pipes.run(sources={"s": source}, privacy=RULE, target={"layer": "out"})
    assert pipes.rows("out.notes") == [(7, *pipes.rows("out.users")[0])]
    assert leaks(tmp_path, "SECRET") == []


def test_a_rule_does_not_pass_unasked_to_columns_that_only_share_a_referenced_table(pipeline):
    pipeline.db("""CREATE TABLE land(code text PRIMARY KEY); INSERT INTO land VALUES ('fr'), ('de');
        CREATE TABLE patient(id int PRIMARY KEY, land text REFERENCES land); INSERT INTO patient VALUES (1, 'fr');
        CREATE TABLE maker(id int PRIMARY KEY, land text REFERENCES land); INSERT INTO maker VALUES (1, 'de')""")
    pipeline.sync()
    pipeline.configure(privacy={"public.patient": {"land": "tokenize"}})
    with pytest.raises(LakehouseError, match=r"would go on from there to public\.maker\.land"):
        pipeline.sync()
    pipeline.configure(privacy={"public.patient": {"land": "nullify"}})
    pipeline.sync()
    assert pipeline.rows("patient") == [(1, None)]
    assert pipeline.changes("maker") == [("L", 1, "de")]
    pipeline.assert_equal("public.land", "public.maker")


def test_a_view_that_is_not_understood_is_held_for_an_excluded_column(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'SECRET');
        CREATE FUNCTION f() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(card) FROM t); END';
        CREATE VIEW w AS SELECT f() AS c""")
    pipeline.configure(datasets={"public.t": {"exclude_columns": ["card"]}})
    assert "may read public.t.card" in pipeline.try_sync()["public.w"]
    assert leaks(pipeline.folder, "SECRET") == []
