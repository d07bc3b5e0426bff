"""A table that is renamed at the source goes on in the same lake tables, under its new name, with no read."""

import re
import signal
from contextlib import closing

import pytest

from connectors.sources.contract import SourceContext
from connectors.sources.mysql.connection import MysqlServer
from connectors.sources.mysql.source import MysqlSource
from tests.support.renames import HISTORY, assert_a_load_outlives_a_rename, create, lake_tables, update
from tests.support.servers import wait_until
from tests.support.traffic import metered


def own_tables(pipeline):
    return [name.partition(".")[2] for name in lake_tables(pipeline)]


def test_tables_renamed_while_stopped_keep_their_history_and_are_not_read(pipeline):
    before = ["t", "altered", "twice", "back", "a", "b"]
    create(pipeline, *before)
    pipeline.db("CREATE TABLE retyped(id int PRIMARY KEY, v text); INSERT INTO retyped VALUES (1, '01')")
    # A new stream may be sent some of its file again.
    pipeline.db("FLUSH BINARY LOGS")
    with metered(pipeline) as traffic:
        pipeline.sync()
        update(pipeline, "before", *before)
        pipeline.db("CREATE TABLE u LIKE t; INSERT INTO u VALUES (8, 'stranger'); DROP TABLE u")
        pipeline.db("""RENAME TABLE t TO u, twice TO once, back TO away; RENAME TABLE a TO tmp, b TO a, tmp TO b;
            ALTER TABLE altered RENAME TO other, ADD n int; ALTER TABLE retyped RENAME TO ints, MODIFY v int""")
        pipeline.db("CREATE TABLE back LIKE u; INSERT INTO back VALUES (9, 'stranger'); DROP TABLE back")
        update(pipeline, "after", "u", "other", "once", "away", "a", "b")
        pipeline.db("RENAME TABLE once TO thrice, away TO back; INSERT INTO a VALUES (3, 'b')")
        pipeline.cli("run", "--once", env={"LAKEHOUSE_FAILPOINT": "selection_written"}, status=-signal.SIGKILL)
        assert traffic.of(pipeline.sync).count("UNREAD") == 0
    assert own_tables(pipeline) == ["a", "b", "back", "ints", "other", "thrice", "u"]
    for table in ("a", "b", "back", "other", "thrice", "u"):
        assert pipeline.changes(table, "id", "v") == HISTORY + [("I", 3, "b")] * (table == "a"), table
    assert pipeline.changes("ints", "v__v1")[0] == ("L", "01")
    pipeline.assert_equal()


def test_a_running_daemon_follows_a_rename_and_gives_the_old_name_to_a_new_table(pipeline):
    create(pipeline, "t", "a", "b")
    with metered(pipeline) as traffic, pipeline.daemon_in_a_thread():
        wait_until(lambda: len(pipeline.status().datasets) == 3 and pipeline.is_equal())
        traffic.take()
        update(pipeline, "before", "t", "a", "b")
        pipeline.db("RENAME TABLE t TO u, a TO tmp, b TO a, tmp TO b")
        wait_until(lambda: own_tables(pipeline) == ["a", "b", "u"])
        pipeline.db("CREATE TABLE t LIKE u; INSERT INTO t VALUES (7, 'new')")
        update(pipeline, "after", "u", "a", "b")
        wait_until(lambda: pipeline.is_equal(*(f"{pipeline.db.name}.{each}" for each in "tuab")))
        assert traffic.take().count("UNREAD") == 0
    assert pipeline.changes("u") == pipeline.changes("a") == pipeline.changes("b") == HISTORY
    assert [row[1:] for row in pipeline.changes("t")] == [(7, "new")]


def test_myisam_tables_that_exchange_names_are_reloaded_and_get_none_of_each_others_changes(pipeline):
    pipeline.db("CREATE TABLE a(id int PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE b LIKE a")
    pipeline.sync()
    pipeline.db("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2); RENAME TABLE a TO tmp, b TO a, tmp TO b")
    pipeline.sync()
    assert (pipeline.changes("a"), pipeline.changes("b")) == ([("i", 2)], [("i", 1)])


def test_a_swap_that_gh_ost_makes_in_two_steps_leaves_the_history_with_the_name(pipeline):
    create(pipeline, "t")
    pipeline.sync()
    pipeline.db("CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT * FROM t; RENAME TABLE t TO _t_del")
    pipeline.sync()
    pipeline.db("RENAME TABLE _t_gho TO t; UPDATE t SET v = 'later' WHERE id = 1")
    pipeline.sync()
    assert own_tables(pipeline) == ["t"]
    assert [row[1:] for row in pipeline.changes()] == [(1, "first"), (2, "UNREAD"), (1, "later")]


def test_a_load_goes_on_where_it_was_under_the_new_name(pipeline):
    digits = " UNION ALL ".join(f"SELECT {each} AS n" for each in range(15))
    numbers = f"SELECT 1 + a.n + 15 * b.n + 225 * c.n AS seq FROM ({digits}) a, ({digits}) b, ({digits}) c"
    assert_a_load_outlives_a_rename(pipeline, f"({numbers}) numbers WHERE seq <= 3000")


@pytest.mark.parametrize(
    ("query", "ddl"),
    [
        ("SHOW CREATE", "RENAME TABLE parent TO p, child TO c"),
        ("SHOW CREATE .*child", "RENAME TABLE parent TO p"),
        ("STATISTICS", "ALTER TABLE child RENAME COLUMN id TO renamed"),
        ("TABLE_ROWS", "RENAME TABLE child TO c"),
    ],
)
def test_a_rename_while_the_catalog_is_read_takes_no_table_out_of_cdc_and_no_key_away(db, monkeypatch, query, ddl):
    db("""CREATE TABLE parent(id int PRIMARY KEY);
        CREATE TABLE child(id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES parent(id) ON DELETE CASCADE)""")
    ask, pending = MysqlServer.ask, [ddl]

    def after_ddl(server, sql, *arguments, **options):
        if pending and re.search(query, sql):
            db(pending.pop())
        return ask(server, sql, *arguments, **options)

    monkeypatch.setattr(MysqlServer, "ask", after_ddl)
    with closing(MysqlSource(SourceContext(connection="db", url=db.url, name="test"))) as source:
        found = [(each.no_cdc, each.problem, len(each.layout.key)) for each in source.discover()]
    assert (found, pending) == ([(None, None, 1)] * 2, [])
