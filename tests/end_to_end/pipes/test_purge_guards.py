"""A move or purge removes the rows that it showed and no others, whatever its condition reads or its delete fires."""

import pytest

from tests.support.mysql import only_mariadb

TABLES = """
CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE doomed(id int PRIMARY KEY); CREATE TABLE kept(id int);
INSERT INTO t VALUES (1), (2), (3); INSERT INTO doomed VALUES (1); INSERT INTO kept VALUES (1), (2)"""
WIPE = "CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM kept; RETURN OLD; END'"
TRIGGERS = {
    "postgresql": f"{WIPE}; CREATE TRIGGER tidy AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION wipe()",
    "mariadb": "CREATE TRIGGER tidy AFTER DELETE ON t FOR EACH ROW DELETE FROM kept",
    "sqlite": "CREATE TRIGGER tidy /* INSERT */ DELETE ON T BEGIN DELETE FROM kept; END",
}
VIEWS = "CREATE VIEW near AS SELECT id FROM doomed; CREATE VIEW far AS SELECT id FROM near"
PARTITIONED = """DROP TABLE {0}; CREATE TABLE {0}(id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE middle PARTITION OF {0} DEFAULT PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF middle DEFAULT;
INSERT INTO {0} VALUES (1)"""
CHILD = "CREATE TABLE child(id int REFERENCES t ON DELETE {})"


def cases(*rows):
    return [pytest.param(*row, marks=[pytest.mark.every_postgres] * (row[0] == "postgresql")) for row in rows]


@pytest.fixture
def source(pipes, database, kind):
    run = database(kind, "shop", "delete")
    run(TABLES)
    pipes.configure(action="purge")
    return run


def where(**conditions):
    return {name: {"connection": "shop", "table": name, "where": text} for name, text in conditions.items()}


def ids(source, table):
    return [id_ for (id_,) in source(f"SELECT id FROM {table} ORDER BY id")]


@pytest.mark.parametrize(
    ("kind", "setup", "condition"),
    cases(
        ("postgresql", "SELECT", "id IN (TABLE doomed)"),
        ("postgresql", VIEWS, "id IN (SELECT id FROM far)"),
        (
            "postgresql",
            """CREATE FUNCTION is_doomed(n int) RETURNS boolean STABLE LANGUAGE plpgsql AS
               $$ DECLARE found_it boolean; BEGIN
                  EXECUTE 'SELECT $1 IN (TABLE doo' || 'med)' INTO found_it USING n; RETURN found_it; END $$""",
            "is_doomed(id)",
        ),
        ("postgresql", PARTITIONED.format("doomed"), "id IN (SELECT id FROM leaf)"),
        ("postgresql", "CREATE TABLE up(id int); ALTER TABLE doomed INHERIT up", "id IN (SELECT id FROM up)"),
        ("mariadb", VIEWS, "id IN (SELECT id FROM far)"),
        ("mariadb", "DO 1", "id IN (WITH w AS (SELECT id FROM/**/`doomed`) SELECT id FROM w)"),
        ("sqlite", VIEWS, "id IN (SELECT id FROM far)"),
        ("sqlite", "", "id IN doomed"),
    ),
)
def test_a_purge_removes_all_that_it_showed_however_its_condition_reads_another_table(pipes, source, setup, condition):
    source(setup)
    run = pipes.run(sources=where(t=condition, doomed="true"))
    assert (ids(source, "t"), ids(source, "doomed"), sum(run.removed.values())) == ([2, 3], [], 2)


@pytest.mark.parametrize(
    ("kind", "setup", "condition", "cause"),
    cases(
        ("postgresql", "SELECT", "random() < 2", "volatile function"),
        ("postgresql", "CREATE VIEW v AS SELECT id FROM kept ORDER BY random()", "id IN (TABLE v)", "volatile"),
        ("postgresql", "SELECT", "id IN (SELECT id FROM kept TABLESAMPLE SYSTEM (100))", "takes a sample"),
        (
            "postgresql",
            """CREATE FUNCTION inner_(n int) RETURNS boolean LANGUAGE sql AS 'DELETE FROM kept; SELECT n = 1';
               CREATE FUNCTION f(n int) RETURNS boolean STABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_(n); END'""",
            "f(id)",
            "read-only transaction",
        ),
        ("mariadb", "DO 1", "rand() < 2", "calls RAND"),
        ("mariadb", "DO 1", "id = 0 /*! OR id IN (SELECT id FROM doomed) */", "cannot parse whole"),
        (
            "mariadb",
            """CREATE FUNCTION f(n int) RETURNS int READS SQL DATA RETURN n IN (SELECT id FROM doomed);
               CREATE VIEW v AS SELECT id FROM kept WHERE f(id)""",
            "id IN (SELECT id FROM v)",
            "which calls the stored function f",
        ),
        (
            "mariadb",
            "CREATE FUNCTION levenshtein(n int, m int) RETURNS int READS SQL DATA RETURN n IN (SELECT id FROM doomed)",
            "levenshtein(id, 1)",
            "stored function levenshtein",
        ),
        ("sqlite", "CREATE VIEW v AS SELECT id FROM kept ORDER BY random()", "id IN v", "calls random"),
        (
            "sqlite",
            "CREATE VIRTUAL TABLE words USING fts5(id, content=doomed)",
            "id IN (SELECT id FROM words)",
            "virtual table words",
        ),
    ),
)
def test_a_condition_that_cannot_be_accounted_for_removes_nothing(pipes, source, setup, condition, cause):
    source(setup)
    assert cause in pipes.failure(sources=where(t=condition, doomed="true"))
    assert (ids(source, "t"), ids(source, "doomed"), ids(source, "kept")) == ([1, 2, 3], [1], [1, 2])


@pytest.mark.parametrize("kind", cases(["postgresql"], ["mariadb"], ["sqlite"]))
def test_a_row_that_came_to_match_after_the_question_does_not_take_the_place_of_one_that_was_shown(pipes, source):
    def change(_):
        source("INSERT INTO t VALUES (0); DELETE FROM t WHERE id = 2")
        return True

    run = pipes.attempt(change, sources=where(t="id < 3"))
    assert (run.state, ids(source, "t")) == ("done", [0, 3])
    assert "were changed or deleted after they were shown" in str(run)


@pytest.mark.parametrize("kind", cases(["postgresql"], ["mariadb"], ["sqlite"]))
def test_a_shortfall_that_our_own_deletes_may_have_caused_fails_the_run(pipes, source, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.removal.CHUNK_ROWS", 1)
    source("CREATE VIEW total AS SELECT count(*) AS n FROM t")
    assert "2 rows of" in pipes.failure(sources=where(t="3 IN (SELECT n FROM total)"))


@pytest.mark.parametrize("kind", cases(["postgresql"], ["mariadb"], ["sqlite"]))
def test_a_delete_trigger_is_refused_until_it_is_allowed_by_name(pipes, source, kind):
    def add_trigger(_):
        source(TRIGGERS[kind])
        return True

    assert "would fire the trigger tidy" in str(pipes.attempt(add_trigger, sources=where(t="id = 1")).error)
    assert "would fire the trigger tidy" in pipes.failure(action="move", target={"layer": "out"})
    assert "would fire the trigger tidy" in pipes.cli("pipe", "run", "p", "--dry-run", status=1).stderr
    assert (ids(source, "t"), ids(source, "kept")) == ([1, 2, 3], [1, 2])
    pipes.run(sources={"t": where(t="id = 1")["t"] | {"allow_triggers": "tidy"}})
    assert (ids(source, "t"), ids(source, "kept")) == ([2, 3], [])


@pytest.mark.every_postgres
@pytest.mark.parametrize("kind", ["postgresql"])
@pytest.mark.parametrize(
    "setup",
    [
        "CREATE RULE tidy AS ON DELETE TO t DO ALSO DELETE FROM kept",
        "CREATE CONSTRAINT TRIGGER tidy AFTER DELETE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wipe()",
        PARTITIONED.format("t") + "; CREATE TRIGGER tidy AFTER DELETE ON leaf FOR EACH ROW EXECUTE FUNCTION wipe()",
        CHILD.format("CASCADE") + "; CREATE TRIGGER tidy AFTER DELETE ON child EXECUTE FUNCTION wipe()",
        CHILD.format("SET NULL") + "; CREATE TRIGGER tidy BEFORE UPDATE ON child EXECUTE FUNCTION wipe()",
        CHILD.format("CASCADE") + "; CREATE RULE tidy AS ON DELETE TO child DO ALSO DELETE FROM kept",
    ],
    ids=["rule", "deferred", "partition", "cascade", "set null", "rule of a child"],
)
def test_rules_and_the_triggers_of_partitions_and_children_are_refused(pipes, source, setup):
    source(f"{WIPE}; {setup}")
    run = pipes.attempt(sources=where(t="id = 1"))
    assert (ids(source, "kept"), "tidy on public." in str(run.error)) == ([1, 2], True)


@pytest.mark.every_postgres
@pytest.mark.parametrize("kind", ["postgresql"])
def test_triggers_that_the_delete_cannot_fire_are_no_obstacle(pipes, source):
    source(f"""{WIPE}; {CHILD.format("CASCADE")}; CREATE TABLE heir() INHERITS (t); INSERT INTO heir VALUES (1);
        CREATE TRIGGER a AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION wipe();
        CREATE TRIGGER b AFTER DELETE ON t EXECUTE FUNCTION wipe(); ALTER TABLE t DISABLE TRIGGER b;
        CREATE TRIGGER c AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION wipe();
        CREATE TRIGGER d AFTER DELETE ON heir FOR EACH ROW EXECUTE FUNCTION wipe()""")
    pipes.run(sources=where(t="id = 1"))
    assert (ids(source, "ONLY t"), ids(source, "heir"), ids(source, "kept")) == ([2, 3], [1], [1, 2])


@pytest.mark.parametrize("kind", cases(["postgresql"], ["mariadb"], ["sqlite"]))
def test_a_foreign_key_that_came_after_the_question_does_not_cascade(pipes, source):
    def add_child(_):
        source("CREATE TABLE child(id int, FOREIGN KEY (id) REFERENCES t(id) ON DELETE CASCADE)")
        source("INSERT INTO child VALUES (1)")
        return True

    run = pipes.attempt(add_child, sources=where(t="id = 1"))
    assert (run.state, ids(source, "t"), ids(source, "child")) == ("failed", [1, 2, 3], [1])


@only_mariadb
@pytest.mark.parametrize("kind", cases(["mariadb"]))
def test_a_user_who_may_not_see_every_foreign_key_and_trigger_is_told_what_to_grant(pipes, source, maria):
    source("CREATE TABLE child(id int, FOREIGN KEY (id) REFERENCES t(id) ON DELETE CASCADE)")
    source("INSERT INTO child VALUES (1)")
    pipes.connect("shop", maria.user("SELECT, DELETE ON t"), "delete")
    run = pipes.attempt(sources=where(t="id < 3"))
    assert (run.state, ids(source, "child")) == ("failed", [1])
    source(run.error.remedy.removeprefix("Run "))
    assert "child" in pipes.failure()
    source("DROP TABLE child")
    pipes.run()
    assert ids(source, "t") == [3]


@pytest.mark.parametrize(
    ("kind", "setup", "cause"),
    cases(
        (
            "postgresql",
            f"{WIPE}; CREATE TRIGGER newest BEFORE INSERT ON kept EXECUTE FUNCTION wipe()",
            "trigger newest",
        ),
        ("mariadb", "CREATE TRIGGER newest AFTER INSERT ON kept FOR EACH ROW DELETE FROM doomed", "trigger newest"),
        ("sqlite", "CREATE TRIGGER newest BEFORE INSERT ON kept BEGIN DELETE FROM kept; END", "trigger newest"),
        ("sqlite", "DROP TABLE kept; CREATE TABLE kept(id int, k DEFAULT 0 UNIQUE ON CONFLICT REPLACE)", "UNIQUE"),
    ),
)
def test_a_target_that_would_displace_moved_rows_loses_none(pipes, database, kind, setup, cause, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.removal.CHUNK_ROWS", 1)
    source, target = database("sqlite", "shop", "delete"), database(kind, "to", "write")
    source(TABLES)
    target(f"{TABLES}; DELETE FROM kept; {setup}")
    said = pipes.failure(action="move", sources=where(t="true"), target={"connection": "to", "table": "kept"})
    assert (cause in said, ids(target, "kept") + ids(source, "t")) == (True, [1, 2, 3])


def test_a_row_that_an_allowed_trigger_of_the_target_drops_stays_at_the_source(pipes, database):
    source, target = database("sqlite", "shop", "delete"), database("sqlite", "to", "write")
    source(TABLES)
    target("""CREATE TABLE t(id int PRIMARY KEY);
        CREATE TRIGGER odd BEFORE INSERT ON t WHEN new.id = 2 BEGIN SELECT raise(IGNORE); END""")
    allowed = {"connection": "shop", "table": "t", "allow_triggers": ["odd"]}
    assert "did not read back" in pipes.failure(action="move", sources={"t": allowed}, target={"connection": "to"})
    assert (ids(source, "t"), ids(target, "t")) == ([1, 2, 3], [])
    pipes.run(sources={"t": allowed | {"where": "id <> 2"}})
    assert (ids(source, "t"), ids(target, "t")) == ([2], [1, 3])
