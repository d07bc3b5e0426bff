"""A cascade costs the rows that it reached. Rows that are marked `bystander` must not be sent again."""

import time
from datetime import UTC, datetime

import pytest

import lakehouse
from connectors.sources.mysql.chunks import MysqlChunkReader
from connectors.sources.mysql.connection import ServerError
from tasks.verify.verify import verify
from tests.support.servers import wait_until
from tests.support.traffic import metered


def refers(column, parent, on_delete="CASCADE", on_update="CASCADE"):
    return f"FOREIGN KEY ({column}) REFERENCES {parent} ON DELETE {on_delete} ON UPDATE {on_update}"


def create(db, name, definition, rows, bystander):
    """`bystander` is a row, with {n} for a number from 1000 on."""
    db(f"CREATE TABLE {name}(v varchar(20), {definition})")
    others = [f"('bystander', {bystander.format(n=n)})" for n in range(1000, 1050)]
    db(f"INSERT INTO {name} VALUES " + ", ".join([*(f"('', {row})" for row in rows), *others]))
    # A stream that starts again is sent the beginning of its binlog file.
    db("FLUSH BINARY LOGS")


def sync_with_no_reload(pipeline, traffic):
    sent = traffic.of(pipeline.sync)
    assert [text for text in pipeline.events() if text.startswith("Read") and "first load" not in text] == []
    assert sent.count("bystander") == 0
    pipeline.assert_equal()


def changes(pipeline, table, *columns):
    return [each for each in pipeline.changes(table, *columns) if each[0] != "L"]


def test_chains_diamonds_and_new_keys_read_only_their_rows(pipeline):
    db = pipeline.db
    create(db, "p", "id int PRIMARY KEY", range(1, 41), "{n}")
    chain = {
        "c": ("p", "CASCADE", [f"{n}, {n}" for n in range(1, 41)]),
        "g": ("c", "CASCADE", [f"{n}, {n}" for n in range(1, 41)]),
        "nulled": ("g", "SET NULL", ["1, 1", "2, 40"]),
        "tree": ("tree", "CASCADE", ["1, NULL", "2, 1", "3, 2", "4, 3", "5, NULL"]),
    }
    for name, (parent, rule, rows) in chain.items():
        create(db, name, f"id int PRIMARY KEY, up int, {refers('up', f'{parent}(id)', rule)}", rows, "{n}, {n}")
    both = f"{refers('p', 'p(id)', 'SET NULL', 'SET NULL')}, {refers('g', 'g(id)')}"
    create(
        db,
        "diamond",
        f"id int PRIMARY KEY, p int, g int, {both}",
        ["1, 1, 2", "2, 1, 40", "3, 35, 40"],
        "{n}, {n}, {n}",
    )
    create(db, "line", f"p int, n int, PRIMARY KEY (p, n), {refers('p', 'p(id)')}", ["1, 1", "35, 1"], "{n}, 1")
    part = f"p int, n int, PRIMARY KEY (n, p), {refers('p, n', 'line(p, n)')}"
    create(db, "part", part, ["1, 1", "35, 1"], "{n}, 1")
    create(db, "word", "k varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY", ["'zoé'", "'other'"], "'b{n}'")
    used = f"id int PRIMARY KEY, k varchar(20) COLLATE utf8mb4_general_ci, {refers('k', 'word(k)')}"
    create(db, "used", used, ["1, 'ZOE'", "2, 'Other '"], "{n}, 'b{n}'")
    with metered(pipeline) as traffic:
        pipeline.sync()
        for id_ in range(1, 31):
            db(f"DELETE FROM p WHERE id = {id_}")
        db("UPDATE p SET id = 55 WHERE id = 35; UPDATE p SET id = 56 WHERE id = 55; DELETE FROM tree WHERE id = 1")
        db("DELETE FROM word WHERE k = 'zoe'; UPDATE word SET k = 'öther' WHERE k = 'other'")
        sync_with_no_reload(pipeline, traffic)
    gone = [("d", id_, None) for id_ in range(1, 31)]
    # The update leaves c with a row to read, so until then nothing below it is certain.
    assert sorted(changes(pipeline, "c", "id", "up")) == [*(("D", *each[1:]) for each in gone), ("u", 35, 56)]
    assert sorted(changes(pipeline, "g", "id", "up")) == gone
    assert changes(pipeline, "nulled", "id", "up") == [("u", 1, None)]
    assert changes(pipeline, "tree", "id") == [("D", 1), ("d", 2), ("d", 3), ("d", 4)]
    assert sorted(changes(pipeline, "diamond", "id", "p")) == [("d", 1, None), ("u", 2, None), ("u", 3, None)]
    assert sorted(changes(pipeline, "part", "p")) == [("d", 1), ("d", 35), ("i", 56)]
    assert sorted(changes(pipeline, "used", "id", "k")) == [("d", 1, None), ("u", 2, "öther")]


@pytest.mark.parametrize(("type_", "is_read"), [("decimal(9)", True), ("int", False)])
def test_keys_that_are_used_again_hide_no_cascade_from_the_table_or_from_as_of(pipeline, type_, is_read):
    db = pipeline.db
    create(db, "p", f"id {type_} PRIMARY KEY", [1, 2, 3], "{n}")
    create(
        db,
        "c",
        f"id int PRIMARY KEY, up {type_}, u int UNIQUE, {refers('up', 'p(id)')}",
        ["1, 1, 1", "2, 2, 2"],
        "{n}, {n}, {n}",
    )
    create(db, "g", f"id int PRIMARY KEY, u int, {refers('u', 'c(u)')}", ["1, 1", "2, 2"], "{n}, {n}")
    create(db, "nulled", f"id int PRIMARY KEY, up {type_}, {refers('up', 'p(id)', 'SET NULL')}", ["1, 1"], "{n}, {n}")
    with metered(pipeline) as traffic:
        pipeline.sync()
        db("REPLACE INTO p VALUES ('again', 1), ('again', 2)")
        between = datetime.now(UTC)
        # The binlog's times are whole seconds.
        time.sleep(1)
        db("INSERT INTO c VALUES ('new', 1, 3, 7), ('new', 3, 2, 2); INSERT INTO g VALUES ('new', 3, 2)")
        db("UPDATE nulled SET up = 3 WHERE id = 1")
        sync_with_no_reload(pipeline, traffic)
    inserts, found = [("I", 1, 7), ("I", 3, 2)], changes(pipeline, "c", "id", "u")
    assert found == ([*inserts, ("d", 2, None)] if is_read else [("D", 1, None), ("D", 2, None), *inserts])
    gone = "d" if is_read else "D"
    assert sorted(changes(pipeline, "g", "id")) == sorted([("I", 3), (gone, 1), (gone, 2)])
    after = datetime.now(UTC)
    pipeline.sync()
    project = lakehouse.open_project(pipeline.file)
    for table, count in (("c", 2), ("g", 1), ("nulled", 1)):
        sql = f"SELECT count(*) AS n FROM {pipeline.namespace}.{table} WHERE id < 1000"
        if is_read:
            with pytest.raises(lakehouse.LakehouseError, match="was not kept"):
                project.query(sql, as_of=between)
        else:
            assert project.query(f"{sql} AND {'up' if table != 'g' else 'u'} > 0", as_of=between)["n"][0].as_py() == 0
        assert project.query(sql, as_of=after)["n"].to_pylist() == [count]


def test_where_the_lake_cannot_follow_a_cascade_the_source_is_asked_or_the_reload_says_why(pipeline):
    db = pipeline.db
    create(db, "p", "id int PRIMARY KEY", [1, 2], "{n}")
    for name, parent in {"hidden": "p", "below": "hidden", "masked": "p", "left": "p", "tokens": "p"}.items():
        definition = f"id int PRIMARY KEY, up int, {refers('up', f'{parent}(id)')}"
        create(db, f"`{name}`", definition, ["1, 1", "2, 2"], "{n}, {n}")
    privacy = {"%.masked": {"up": "nullify"}, "%.tokens": {"up": "tokenize"}, "%.p": {"id": "tokenize"}}
    pipeline.configure(exclude=["%.hidden"], privacy=privacy, datasets={f"{db.name}.left": {"exclude_columns": ["up"]}})
    with metered(pipeline) as traffic:
        pipeline.sync()
        db("UPDATE p SET id = 3 WHERE id = 2")
        assert traffic.of(pipeline.sync).count("bystander") == 0
        assert pipeline.rows("tokens", "up") == pipeline.rows("p", "id")
        db("DELETE FROM p WHERE id = 1")
        assert traffic.of(pipeline.sync).count("bystander") == 3 * 50
    assert [pipeline.rows(name, "id")[0] for name in ("below", "masked", "left", "tokens")] == [(2,)] * 4
    reasons = " ".join(pipeline.events())
    assert f"{db.name}.hidden is not followed by CDC" in reasons
    assert "the lake does not hold up as the source does" in reasons
    assert "privacy rules hide to which rows" in reasons


def test_a_cascade_during_a_first_load_reaches_rows_that_were_read_before_it(pipeline, monkeypatch):
    db, cut = pipeline.db, MysqlChunkReader.next_range
    create(db, "t", f"id int PRIMARY KEY, up int, {refers('up', 't(id)')}", [], "{n}, NULL")
    db("INSERT INTO t VALUES ('', 1, NULL), ('', 2, 1), ('', 5000, 1), ('', 3, 5000); ANALYZE TABLE t")
    calls = []

    def cascading(*arguments):
        calls.append(arguments)
        if len(calls) == 6:
            with db.connect() as connection:
                connection.query("DELETE FROM t WHERE id = 1")
        return cut(*arguments)

    monkeypatch.setattr(MysqlChunkReader, "next_range", cascading)
    pipeline.configure(chunk_size="2kB", load_workers=1)
    pipeline.sync()
    assert len(calls) > 6
    pipeline.assert_equal()


def test_verify_waits_for_a_cascade_that_goes_round_a_cycle_of_tables(pipeline):
    db = pipeline.db
    db("SET foreign_key_checks = 0")
    for name, parent, first in (("a", "b", 1), ("b", "a", 2)):
        rows = [f"{n}, {n - 1 or 'NULL'}" for n in range(first, 9, 2)]
        create(db, name, f"id int PRIMARY KEY, up int, {refers('up', f'{parent}(id)')}", rows, "{n}, NULL")
    db("SET foreign_key_checks = 1")
    pipeline.sync()
    with pipeline.daemon_in_a_thread():
        db("INSERT INTO a VALUES ('', 0, NULL)")
        wait_until(pipeline.is_equal)
        db("DELETE FROM a WHERE id = 1")
        [finding] = verify(pipeline.project.onboardings[0], [f"{db.name}.a"], 60)
    assert (finding.result, finding.is_live, finding.compared) == ("equal", True, 51)


def test_a_reload_for_want_of_a_cascades_new_keys_quotes_no_value(pipeline, monkeypatch):
    db = pipeline.db
    create(db, "p", "k varchar(20) PRIMARY KEY", ["'old'"], "'b{n}'")
    create(db, "c", f"k varchar(20) PRIMARY KEY, {refers('k', 'p(k)')}", ["'old'"], "'b{n}'")
    pipeline.sync()

    def refuse(*_):
        error = ServerError("You have an error in your SQL syntax near 'a secret'.")
        error.code = 1064
        raise error

    monkeypatch.setattr(MysqlChunkReader, "read_matching", refuse)
    db("UPDATE p SET k = 'a secret' WHERE k = 'old'")
    pipeline.sync()
    pipeline.assert_equal()
    reasons = " ".join(pipeline.events())
    assert "its rows could not be found (the server's error 1064)" in reasons
    assert "secret" not in reasons
