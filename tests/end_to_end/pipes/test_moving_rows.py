"""Duplicating, moving and purging tables, between PostgreSQL, MariaDB, SQLite, files and the lake."""

import datetime
import json
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal
from unittest import mock

import duckdb
import psycopg
import pytest

from tasks.maintenance.policy import THOROUGH
from tasks.pipes.catalog import resources_in
from tasks.pipes.run import run_pipe
from tasks.pipes.targets.iceberg import IcebergTarget
from tasks.pipes.transfers.removal import Removal
from tests.support.database import Database
from tests.support.failpoints import WHILE_MOVING_ROWS, WHILE_WRITING
from tests.support.leaks import leaks
from tests.support.sqlite import SqliteFile

SHOP = """
CREATE TABLE orders(id int PRIMARY KEY, card text, is_old boolean);
CREATE TABLE items(n int, order_id int, PRIMARY KEY (order_id, n),
                   FOREIGN KEY (order_id) REFERENCES orders(id) ON DELETE CASCADE);
INSERT INTO orders VALUES (1, 'SECRET1111', true), (2, 'SECRET2222', true), (3, NULL, false);
INSERT INTO items VALUES (1, 1), (2, 1), (1, 3)"""
OLD_ORDERS = {"connection": "shop", "table": "orders", "where": "is_old"}
OLD_ITEMS = {"connection": "shop", "table": "items", "where": "order_id IN (SELECT id FROM orders WHERE is_old)"}
ID = uuid.UUID(int=7)


@pytest.fixture
def shop(pipes, db):
    db(SHOP)
    pipes.connect("shop", db.url, "delete")
    return pipes


@pytest.fixture(params=["mariadb", "lake", "files"])
def archive(request, shop, db):
    """Gives what the target of a move of the old orders has."""
    db("DELETE FROM items")
    shop.configure(action="move", sources={"old": OLD_ORDERS})
    if request.param == "mariadb":
        maria = request.getfixturevalue("maria")
        shop.connect("archive", maria.url, "write")
        shop.configure(target={"connection": "archive"})
        return lambda: maria("SELECT id, card FROM orders ORDER BY id")
    shop.configure(target={"layer": "out"} if request.param == "lake" else {"folder": "out"})
    files = f"SELECT id, card FROM '{shop.folder}/out/public.orders/*.parquet' ORDER BY id"
    return lambda: (
        [row[:2] for row in shop.rows("out.orders")] if request.param == "lake" else duckdb.sql(files).fetchall()
    )


def test_every_type_goes_to_mariadb_and_sqlite_and_back_to_postgresql(pipes, db, maria, postgres):
    db(f"""CREATE TABLE "Odd %s"(k text PRIMARY KEY, b boolean, f real, d float8, n numeric(30,10), day date, tm time,
              at timestamptz, u uuid, raw bytea, tags text[], j jsonb);
           INSERT INTO "Odd %s" VALUES (E'a''\\\\\\t😀', true, 0.5, 0.30000000000000004,
              12345678901234567890.0123456789, '2024-02-29', '23:59:59.000001', '2024-01-02 03:04:05.000006+00',
              '{ID}', '\\x00ff5c', '{{"a\\"",NULL}}', '{{"a": 1}}'),
              ('A', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)""")
    everything, query = (
        {"all": {"connection": "from", "tables": "%.%"}},
        'SELECT * FROM "Odd %s" ORDER BY k COLLATE "C"',
    )
    at = datetime.datetime(2024, 1, 2, 3, 4, 5, 6)  # noqa: DTZ001
    with Database(postgres) as back:
        for source, target in [(db.url, maria.url), (db.url, "sqlite:///copy.db"), (db.url, back.url)]:
            pipes.connect("from", source)
            pipes.connect("to", target, "write")
            pipes.run(sources=everything, target={"connection": "to"})
            assert pipes.run().rows == 2
        assert back(query) == db(query)
        assert maria("SELECT k, b, d, n, at, u, raw, tags FROM `Odd %s` WHERE b") == [
            (
                "a'\\\t😀",
                1,
                0.1 + 0.2,
                Decimal("12345678901234567890.0123456789"),
                at,
                str(ID),
                b"\0\xff\\",
                '["a\\"", null]',
            )
        ]
        for source in (maria.url, "sqlite:///copy.db"):
            pipes.connect("from", source)
            pipes.run(
                sources={
                    "all": everything["all"]
                    | {"columns": ["k", "b", "f", "d", "n", "day", "tm", "at", "u", "raw", "j"]}
                }
            )
            assert [row[:10] for row in back(query)] == [row[:10] for row in db(query)]


@pytest.mark.parametrize("failpoint", WHILE_WRITING)
def test_a_masked_copy_replaces_all_its_tables_or_none(shop, maria, failpoint):
    maria(SHOP.replace("SECRET", "before"))
    shop.connect("staging", maria.url, "write")
    privacy = {"public.orders": {"card": {"method": "mask", "keep_last": 4}}}
    shop.kill_at(
        failpoint,
        sources={"all": {"connection": "shop", "tables": "public.%"}},
        privacy=privacy,
        target={"connection": "staging"},
    )
    query = "SELECT min(card), (SELECT count(*) FROM items) FROM orders"
    assert maria(query) == [("before1111" if failpoint == "target_staged" else "******1111", 3)]
    shop.run()
    assert (maria(query), leaks(shop.folder, "SECRET")) == ([("******1111", 3)], [])
    assert "items (order_id) in staging refers" in shop.failure(
        sources={"one": {"connection": "shop", "tables": "%.orders"}}
    )
    assert "crad of public.orders matches no column" in shop.failure(privacy={"public.orders": {"crad": "mask"}})


def test_a_value_that_the_target_would_round_or_cut_is_an_error(pipes, db, maria):
    pipes.write("in.csv", "n\n1\n")
    both = {"decimal(3,1)": "1.25", "decimal(50,1)": "1.25", "int": "1.25", "varchar(3)": "'ab  '", "bigint": "'007'"}
    own = {"datetime": "TIMESTAMP '2024-01-02 03:04:05.5'", "double(9,1)": "1.25", "year": "5"}
    for database, values in ((maria, both | own), (db, both)):
        pipes.connect("to", database.url, "write")
        for column, value in values.items():
            database(f"DROP TABLE IF EXISTS t; CREATE TABLE t(v {column})")
            pipes.configure(sources={"s": {"file": "in.csv"}}, target={"connection": "to", "table": "t"})
            assert "does not fit" in pipes.failure(steps=[{"sql": f"SELECT {value} AS v"}]), column
            assert database("SELECT * FROM t") == []


def test_tables_are_duplicated_to_files_and_the_lake(shop):
    source = {
        "all": {"connection": "shop", "tables": "public.%", "exclude": "%.items", "columns": ["id"], "where": "id > 1"}
    }
    shop.run(sources=source, target={"folder": "out", "format": "csv"})
    shop.run(target={"layer": "out", "mode": "merge"})
    assert (shop.tree("out"), shop.rows("out.orders")) == ({"public.orders.csv": b"id\n2\n3\n"}, [(2,), (3,)])


@pytest.mark.parametrize("failpoint", WHILE_MOVING_ROWS)
def test_a_move_that_is_killed_loses_and_doubles_nothing_though_the_rows_change_meanwhile(shop, db, archive, failpoint):
    if failpoint == "chunk_withdrawn":
        shop.kill_at("target_committed")
    shop.kill_at(failpoint)
    is_moved = failpoint == "rows_deleted"
    # If they are gone, a new row takes an old key. It must not be taken for the one that was moved.
    db("INSERT INTO orders VALUES (2, 'new', false)" if is_moved else "UPDATE orders SET is_old = false WHERE id = 2")
    shop.run()
    assert archive() == [(1, "SECRET1111"), (2, "SECRET2222")][: 1 + is_moved]
    assert db("SELECT id FROM orders ORDER BY id") == [(2,), (3,)]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb", "sqlite"])
def test_rows_that_others_refer_to_go_only_with_those_and_after_them(pipes, request, kind, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.removal.CHUNK_ROWS", 1)
    source = (
        SqliteFile(pipes.folder / "s.db")
        if kind == "sqlite"
        else request.getfixturevalue("db" if kind == "postgresql" else "maria")
    )
    source(SHOP)
    source("""CREATE TABLE tree(id char(9) PRIMARY KEY, up char(9),
                  FOREIGN KEY (up) REFERENCES tree(id) ON DELETE CASCADE);
              INSERT INTO tree VALUES ('a', 'a'), ('b''', 'a'), ('c', 'b''')""")
    pipes.connect("shop", source.url, "delete")
    assert "items (order_id) refer to rows" in pipes.failure(
        action="move", sources={"o": OLD_ORDERS}, target={"layer": "out"}
    )
    tree = {"connection": "shop", "table": "tree"}
    assert "tree (up) refer to rows" in pipes.failure(sources={"t": tree | {"where": "id < 'c'"}})
    run = pipes.run(sources={"o": OLD_ORDERS, "i": OLD_ITEMS, "t": tree}, steps=[{"privacy": {"card": "encrypt"}}])
    assert sorted(run.removed.values()) == [2, 2, 3]
    assert (pipes.rows("out.items"), len(pipes.rows("out.orders")), len(pipes.rows("out.tree"))) == (
        [(1, 1), (2, 1)],
        2,
        3,
    )
    assert sorted(row[1] for row in pipes.preview(sources={"all": {"connection": "shop", "tables": "%.%"}}).rows) == [
        "0",
        "1",
        "1",
    ]
    assert leaks(pipes.folder / "lake", "SECRET") == []


def test_rows_cannot_change_while_they_move_and_stay_if_their_copy_differs(shop, db):
    def holds(*_):
        with db.connect() as other, pytest.raises(psycopg.errors.LockNotAvailable):
            other.execute("SET lock_timeout = 50; UPDATE orders SET card = '' WHERE id = 2")
        return False

    with mock.patch.object(IcebergTarget, "holds", holds):
        moving = {"action": "move", "sources": {"o": OLD_ORDERS | {"where": "id = 2"}}, "target": {"table": "out.t"}}
        assert "did not read back" in shop.failure(**moving)
    assert (shop.rows(), len(db("SELECT * FROM orders"))) == ([], 3)


def test_a_move_overwrites_no_row_and_refuses_its_own_source(shop, db, maria):
    db("DELETE FROM items")
    maria("CREATE TABLE orders(id int PRIMARY KEY, card text, is_old boolean)")
    maria("INSERT INTO orders VALUES (2, 'other', true)")
    shop.connect("archive", maria.url, "write")
    assert "has another row with the key" in shop.failure(
        action="move", sources={"o": OLD_ORDERS}, target={"connection": "archive"}
    )
    shop.connect("archive", db.url.replace("127.0.0.1", "localhost"), "write")
    assert "one of the pipe's own sources" in shop.failure()
    assert "one of the pipe's own sources" in shop.failure(action="duplicate")
    assert "one of the pipe's own sources" in shop.failure(target={"connection": "archive", "table": "orders"})
    assert (len(db("SELECT * FROM orders")), maria("SELECT card FROM orders")) == (3, [("other",)])
    shop.run(action="move", target={"connection": "archive", "schema": "archive"})
    assert db("SELECT id FROM archive.orders ORDER BY id") == [(1,), (2,)]


def test_a_purge_removes_no_more_than_it_showed_and_resumes_after_a_kill(shop, db, monkeypatch):
    db("CREATE TABLE log(n int); INSERT INTO log SELECT generate_series(1, 5)")
    oldest = {
        "connection": "shop",
        "table": "items",
        "where": "(order_id, n) IN (SELECT order_id, n FROM items ORDER BY 1, 2 LIMIT 1)",
    }
    shown = []
    assert shop.attempt(lambda plan: shown.append(plan.rows), action="purge", sources={"i": oldest}).state == "declined"
    assert (shown, shop.run().removed, db("SELECT count(*) FROM items")) == (
        [[["public.items", "1"]]],
        {"public.items": 1},
        [(2,)],
    )
    shop.kill_at(
        "rows_deleted",
        sources={"o": OLD_ORDERS, "i": OLD_ITEMS, "l": {"connection": "shop", "table": "log", "where": "n < 5"}},
    )
    shop.run()
    assert db("SELECT o.id, i.n, l.n FROM orders o, items i, log l") == [(3, 1, 5)]
    assert "no primary key" in shop.failure(
        action="move", sources={"l": {"connection": "shop", "table": "log"}}, target={"layer": "out"}
    )
    shop.connect("shop", db.url)
    assert "does not allow delete" in shop.failure(action="purge", target=None)


@pytest.fixture
def small(pipes):
    pipes.connect("shop", "sqlite:///s.db", "delete")
    change = SqliteFile(pipes.folder / "s.db")

    def run(sql):
        with closing(sqlite3.connect(pipes.folder / "s.db")) as connection:
            return connection.execute(sql).fetchall() if sql.startswith("SELECT") else change(sql)

    return run


def where(**conditions):
    return {name: {"connection": "shop", "table": name, "where": text} for name, text in conditions.items()}


def test_a_condition_that_reads_its_own_table_takes_only_the_rows_that_were_shown(pipes, small, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.removal.CHUNK_ROWS", 1)
    small("CREATE TABLE t(id int PRIMARY KEY, day int); INSERT INTO t VALUES (1, 1), (2, 3), (3, 2), (4, 9), (5, 9)")
    pipes.run(action="purge", sources=where(t="id IN (SELECT id FROM t ORDER BY day LIMIT 2)"))
    assert small("SELECT id FROM t") == [(2,), (4,), (5,)]
    twice = "day IN (SELECT day FROM t GROUP BY day HAVING count(*) > 1)"
    assert "1 rows of main.t no longer meet" in pipes.failure(sources=where(t=twice))


def test_a_table_goes_before_one_that_its_condition_reads(pipes, small):
    small(SHOP + "; CREATE TABLE notes(id int PRIMARY KEY); INSERT INTO notes VALUES (2), (3); DELETE FROM items")
    childless = where(orders="NOT EXISTS (SELECT 1 FROM items WHERE order_id = id)", items="true")
    assert "condition of main.orders reads main.items" in pipes.failure(action="purge", sources=childless)
    pipes.run(sources=where(notes="id IN (SELECT id FROM orders WHERE is_old)", orders="is_old"))
    assert small("SELECT * FROM notes") == [(3,)]


@pytest.mark.parametrize(
    ("failpoint", "change"),
    [("rows_deleted", "INSERT INTO t VALUES (1, 'a')"), ("chunk_verified", "DELETE FROM t WHERE id = 2")],
)
def test_a_copy_stays_if_the_source_has_only_some_of_its_rows_after_a_kill(pipes, small, failpoint, change):
    small("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipes.configure(steps=[{"privacy": {"v": "mask"}}])
    pipes.kill_at(failpoint, action="move", sources=where(t="true"), target={"table": "out.t"})
    small(change)
    pipes.run()
    assert (pipes.rows(), small("SELECT * FROM t")) == ([(1, "*"), (2, "*")], [])


def test_another_pipe_does_not_compact_a_chunk_that_is_in_doubt(pipes, small, monkeypatch):
    small("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pipes.kill_at("target_committed", action="move", sources=where(t="true"), target={"table": "out.t"})
    pipes.write("more.csv", "id\n2\n")
    adding = {"sources": {"s": {"file": "more.csv"}}, "target": {"table": "out.t", "mode": "append"}}
    pipes.file.write_text(json.dumps({"pipes": {"other": adding}}))
    monkeypatch.setattr("tasks.pipes.targets.iceberg.ROUTINE", THOROUGH)
    assert run_pipe(pipes.project.pipes["other"], "test", bool).state == "done"
    pipes.run()
    assert pipes.rows() == [(1,), (2,)]


def test_a_child_that_came_while_its_parent_was_being_locked_is_not_deleted_with_it(shop, db):
    db("CREATE TABLE t(id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE); INSERT INTO t VALUES (1, NULL)")
    # The statement that waited for the lock does not see the child.
    with mock.patch.object(Removal, "_is_leaf", return_value="true"):
        run = shop.attempt(
            lambda _: db("INSERT INTO t VALUES (2, 1)") or True, action="purge", sources=where(t="id = 1")
        )
    assert (run.state, len(db("SELECT * FROM t"))) == ("failed", 2)


def test_the_catalog_has_the_folder_of_moved_rows_and_no_file_to_overwrite(pipes, small, monkeypatch):
    monkeypatch.setattr("tasks.pipes.transfers.removal.CHUNK_ROWS", 1)
    small("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pipes.run(action="move", sources=where(t="true"), target={"folder": "out"})
    assert [(each.name, each.target) for each in resources_in(pipes.project.store())] == [("main.t", None)]


def test_a_move_refuses_a_table_with_a_column_that_it_may_not_read(pipes, maria):
    user, name = f"u{uuid.uuid4().hex[:8]}", maria("SELECT DATABASE()")[0][0]
    maria(f"""CREATE TABLE t(id int PRIMARY KEY, hidden int); INSERT INTO t VALUES (1, 2);
              CREATE USER {user} IDENTIFIED BY 'letmein'; GRANT SELECT (id), DELETE ON t TO {user}""")
    pipes.connect("shop", f"mysql://{user}:letmein@{maria.url.rpartition('@')[2]}", "delete")
    message = pipes.failure(action="move", sources=where(t="true"), target={"table": "out.t"})
    assert (f"every column of {name}.t" in message, maria("SELECT * FROM t")) == (True, [(1, 2)]), message


def test_a_number_that_sqlite_would_compare_as_text_purges_nothing(pipes, small):
    small("CREATE TABLE t(id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    assert "CAST($n AS" in pipes.failure(action="purge", variables={"n": 3}, sources=where(t="id * 2 < $n"))
    assert pipes.run(sources=where(t="id * 2 < CAST($n AS NUMERIC) OR id = $n")).removed == {"main.t": 2}
    query = {"q": {"connection": "shop", "query": "SELECT * FROM t WHERE id * 2 < $n"}}
    assert "CAST($n AS" in pipes.failure(action=None, sources=query, target={"table": "out.t"})
