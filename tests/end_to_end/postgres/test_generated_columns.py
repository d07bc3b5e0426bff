"""Tables with generated columns are followed by CDC, and each version has the value that the source had."""

import pytest

from tests.support.pipeline import Pipeline
from tests.support.traffic import metered

pytestmark = pytest.mark.every_postgres

LONG = "(SELECT string_agg(md5(n || '{}'), ' ') FROM generate_series(1, 400) n)"
"""Text that is stored out of line, and so is not sent with an update that leaves it alone."""
DOCUMENTS = """(id int PRIMARY KEY, title text, body text, views int,
    words tsvector GENERATED ALWAYS AS (to_tsvector('english', title || ' ' || body)) STORED,
    size int GENERATED ALWAYS AS (length(body)) STORED)"""


def version_of(db):
    return int(db("SHOW server_version_num")[0][0]) // 10_000


def without_generated_columns(pipeline):
    """Use a DBA's publication, in which no version of PostgreSQL has them."""
    pipeline.db("CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish_via_partition_root = true)")
    pipeline.configure(publication="theirs")


def write(db, table, columns, *statements):
    """Run each statement, and give the rows that they wrote."""
    return [row for each in statements for row in db(f"{each.format(t=table)} RETURNING {columns}")]


def logged(pipeline, table, *columns):
    return [row[1:] for row in pipeline.changes(table, *columns) if row[0] in "IU"]


def methods(pipeline):
    return {each.name.removeprefix("public."): each.method for each in pipeline.status().datasets}


def reads(pipeline):
    return [each for each in pipeline.events() if each.startswith("Read ") and "first load" not in each]


EXACT = {
    "plain": ("int", "int", "a * 3", "2", "5"),
    "padded": ("char(5)", "char(8)", "a || 'x' || octet_length(a)::text", "'a'", "NULL"),
    "rounded": ("numeric(6,3)", "numeric(4,1)", "a / 3", "1.5", "'NaN'"),
    "collated": ('text COLLATE "C"', "text", "upper(a) || '%s $1 {{}}'", "'é\"\\,{{}}'", "'NULL'"),
    "truth": ("float8", "boolean", "a > 0.1", "0.1", "0.10000000000000002"),
    "listed": ("text[]", "text[]", "a[2:]", "ARRAY['a', 'b\"', NULL, '']", "'{{{{a,b}},{{c,d}}}}'"),
    "bytes": ("bytea", "bytea", "sha256(a)", "'\\x00ff'", "''"),
    "dated": ("timestamptz", "date", "(a AT TIME ZONE 'Asia/Tokyo')::date", "'2020-01-01 20:00Z'", "'infinity'"),
    "own": ("int", "int", "twice(a)", "1", "2"),
    "placed": ("int", "bigint", "tableoid::bigint + a", "1", "2"),
    "constant": ("int", "text", "''", "1", "2"),
}


@pytest.mark.parametrize("publication", ["ours", "theirs"])
def test_every_version_has_the_value_that_the_source_computed_and_no_table_is_read(pipeline, publication):
    db = pipeline.db
    if publication == "theirs":
        if version_of(db) < 18:
            pytest.skip("no publication has generated columns")
        without_generated_columns(pipeline)
    db("""CREATE FUNCTION plus(a int, b int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT a + b';
        CREATE FUNCTION twice(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN plus(a, a); END'""")
    for table, (given, made, expression, first, _) in EXACT.items():
        generated = f"g {made} GENERATED ALWAYS AS ({expression.format()}) STORED"
        db(f"CREATE TABLE {table}(id int PRIMARY KEY, {generated}, a {given}, note text)")
        db(f"INSERT INTO {table}(id, a, note) VALUES (0, {first.format()}, 'untouched')")
    db(f"""CREATE TABLE docs{DOCUMENTS}; CREATE TABLE parted{DOCUMENTS} PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    for table in ("docs", "parted"):
        db(f"INSERT INTO {table} VALUES (0, 'untouched', '', 0), (1, 'first', {LONG.format('a')}, 0)")
    with metered(pipeline) as traffic:
        pipeline.sync()
        for table, (*_, first, second) in EXACT.items():
            db(
                f"""INSERT INTO {table}(id, a) VALUES (1, {first}), (2, {second}), (3, NULL);
                DELETE FROM {table} WHERE id = 3; UPDATE {table} SET id = 4, a = {second} WHERE id = 1""".format()
            )
        edits = [
            "title = 'second'",
            "views = 1",
            f"body = {LONG.format('b')}",
            "id = 2, title = 'third'",
            "title = 'x'",
        ]
        updates = [f"UPDATE {{t}} SET {each} WHERE id > 0" for each in edits]
        written = {table: write(db, table, "id, title, words::text, size", *updates) for table in ("docs", "parted")}
        sent = traffic.of(pipeline.sync)
    assert (sent.count("untouched"), reads(pipeline), {*methods(pipeline).values()}) == (0, [], {"cdc"})
    pipeline.assert_equal()
    for table, rows in written.items():
        assert logged(pipeline, table, "id", "title", "words", "size") == rows
    for table in EXACT:
        now = dict(pipeline.rows(table, "id", "g"))
        versions = logged(pipeline, table, "id", "g")
        assert [*versions[:2], *versions[3:]] == [(1, now[0]), (2, now[2]), (4, now[2])]


def test_a_value_whose_input_the_lake_lacks_is_read_and_no_version_is_false(pipeline):
    db = pipeline.db
    without_generated_columns(pipeline)
    tables = ("excluded", "masked", "retyped")
    for table in tables:
        db(f"CREATE TABLE {table}{DOCUMENTS}; INSERT INTO {table} VALUES (1, 'first', {LONG.format('a')}, 0)")
    kept = {"words": "keep", "size": "keep"}
    pipeline.configure(
        datasets={"public.excluded": {"exclude_columns": ["body"]}, "public.retyped": {"types": {"body": "binary"}}},
        privacy={"public.masked": {"body": "mask", **kept}},
    )
    pipeline.sync()
    statements = ["INSERT INTO {t} VALUES (2, 'short', 'text', 0)", "UPDATE {t} SET title = 'second' WHERE id = 1"]
    written = {table: write(db, table, "id, title, words::text", *statements) for table in tables}
    pipeline.sync()
    pipeline.sync()
    for table, rows in written.items():
        assert [row[1:] for row in pipeline.changes(table, "id", "title", "words")][1:] == rows


def test_adding_and_dropping_a_generated_column_keep_a_table_in_cdc(pipeline):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1), (2, 2)")
    pipeline.sync()
    db("UPDATE t SET a = 0 WHERE id = 1")
    db("UPDATE t SET a = 3 WHERE id = 1")
    db(f"ALTER TABLE t ADD g int GENERATED ALWAYS AS (12 / a) {'VIRTUAL' if version_of(db) >= 18 else 'STORED'}")
    db("UPDATE t SET a = 4 WHERE id = 1")
    pipeline.sync()
    pipeline.assert_equal()
    assert logged(pipeline, "t", "a", "g") == [(0, None), (3, None), (4, 3)]
    db("UPDATE t SET a = 6 WHERE id = 1")
    db("ALTER TABLE t DROP g")
    db("UPDATE t SET a = 0 WHERE id = 1")
    pipeline.sync()
    pipeline.assert_equal()
    [dropped] = [each.name for each in pipeline.table("t__changes").schema().fields if each.name.startswith("g")]
    assert (logged(pipeline, "t", "a", dropped)[3:], methods(pipeline)) == ([(6, 2), (0, None)], {"t": "cdc"})
    assert len(reads(pipeline)) == 1


def test_a_change_to_how_a_column_is_computed_adds_no_false_version(pipeline):
    db = pipeline.db
    without_generated_columns(pipeline)
    db("""CREATE FUNCTION factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2';
        CREATE FUNCTION scaled(a int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT a * factor()'""")
    changes = {
        "replaced": "CREATE OR REPLACE FUNCTION factor() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 7'",
        "ordinary": "ALTER TABLE ordinary ALTER g DROP EXPRESSION",
        "remade": "ALTER TABLE remade DROP g, ADD g int GENERATED ALWAYS AS (a * 7) STORED",
    }
    if version_of(db) >= 17:
        changes["reset"] = "ALTER TABLE reset ALTER g SET EXPRESSION AS (a * 7)"
    if version_of(db) >= 18:
        changes["virtual"] = "ALTER TABLE virtual ALTER g SET EXPRESSION AS (a * 7)"
    for table in changes:
        expression, kind = "scaled(a)" if table == "replaced" else "a * 2", "" if table == "virtual" else "STORED"
        db(f"CREATE TABLE {table}(id int PRIMARY KEY, a int, n int, g int GENERATED ALWAYS AS ({expression}) {kind})")
        db(f"INSERT INTO {table} VALUES (1, 1, 0), (2, 1, 0), (3, 1, 0)")
    pipeline.sync()
    had = {table: {*db(f"SELECT * FROM {table}")} for table in changes}

    def run(table, *statements):
        for each in statements:
            db(each)
            had[table] |= {*db(f"SELECT * FROM {table}")}

    for table, ddl in changes.items():
        run(table, f"UPDATE {table} SET a = 2, n = 1 WHERE id = 1", ddl, f"UPDATE {table} SET a = 3 WHERE id = 1")
    pipeline.sync()
    for table in changes:
        # This leaves a stored value as an earlier function made it.
        run(table, f"UPDATE {table} SET n = 2 WHERE id = 2", f"INSERT INTO {table} VALUES (4, 4, 4)")
    pipeline.sync()
    pipeline.sync()
    pipeline.assert_equal()
    assert {*methods(pipeline).values()} == {"cdc"}
    for table in changes:
        assert {row[1:] for row in pipeline.changes(table, "id", "a", "n", "g")[3:]} <= had[table], table
    assert logged(pipeline, "ordinary", "a", "g") == [(2, 4), (3, 4), (1, 2), (4, None)]


def test_a_generated_key_is_followed_where_the_log_shows_it_and_no_update_is_ever_refused(db, tmp_path):
    role, url = db.role("REPLICATION")
    is_18 = version_of(db) >= 18
    db(f"""GRANT CREATE ON DATABASE {db.name} TO {role}; GRANT CREATE ON SCHEMA public TO {role};
        CREATE FUNCTION secret(a int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT a';
        REVOKE EXECUTE ON FUNCTION secret FROM PUBLIC""")
    key = "k text GENERATED ALWAYS AS (coalesce(lower(a), 'none')) STORED"
    db(f"""CREATE TABLE whole(id int, a text, {key} PRIMARY KEY); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE bare(id int, a text, {key} PRIMARY KEY);
        CREATE TABLE barred(id int PRIMARY KEY, a text, g int GENERATED ALWAYS AS (secret(id)) STORED)""")
    expected = {"whole": "cdc"} | dict.fromkeys(["bare", "barred"], "cdc" if is_18 else "reload_and_compare")
    if is_18:
        db("CREATE TABLE virtual(id int PRIMARY KEY, a text, g int GENERATED ALWAYS AS (id * 2))")
        db("CREATE TABLE unfit(LIKE virtual INCLUDING ALL); ALTER TABLE unfit REPLICA IDENTITY FULL")
        expected |= {"virtual": "cdc", "unfit": "reload_and_compare"}
    for table in expected:
        db(f"ALTER TABLE {table} OWNER TO {role}; INSERT INTO {table} VALUES (1, 'a'), (2, NULL), (3, 'c')")
    db(f"CREATE TABLE unowned(LIKE whole INCLUDING ALL); GRANT SELECT ON unowned TO {role}")
    db("ALTER TABLE unowned REPLICA IDENTITY FULL")
    expected["unowned"] = "reload_and_compare"
    with Pipeline(db, tmp_path, url=url) as pipeline:
        pipeline.sync()
        for table in expected:
            db(f"UPDATE {table} SET a = 'A' WHERE id = 1; UPDATE {table} SET a = 'b' WHERE id = 2")
            db(f"DELETE FROM {table} WHERE id = 3")
        pipeline.sync()
        pipeline.assert_equal()
        assert methods(pipeline) == expected
        assert pipeline.changes("whole", "a", "k")[3:] == [
            ("U", "A", "a"), ("D", None, "none"), ("I", "b", "b"), ("D", None, "c")
        ]  # fmt: skip


def test_a_dataset_that_was_reloaded_for_its_generated_column_changes_over_with_its_history(pipeline, monkeypatch):
    db = pipeline.db
    db("CREATE TABLE t(id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a * 3) STORED)")
    db("CREATE TABLE other(id int PRIMARY KEY); INSERT INTO other VALUES (1); INSERT INTO t VALUES (1, 1)")
    with monkeypatch.context() as earlier:
        earlier.setattr("connectors.sources.postgres.datasets.why_not_computable", lambda *_, **__: "it is generated")
        earlier.setattr("connectors.sources.postgres.publication.PUBLISHES_STORED", 10**9)
        pipeline.sync()
        db("UPDATE t SET a = 2")
        pipeline.sync()
    assert methods(pipeline) == {"t": "reload_and_compare", "other": "cdc"}
    pipeline.sync()
    db("UPDATE t SET a = 3")
    pipeline.sync()
    assert (pipeline.changes(), reads(pipeline)) == ([("L", 1, 1, 3), ("u", 1, 2, 6), ("U", 1, 3, 9)], [])
    if version_of(db) >= 18:
        assert db("SELECT pubgencols::text FROM pg_publication") == [("s",)]
