"""Datasets with a cursor, in each kind of source. Old rows have the word "ancient", so that we can count them."""

import pytest

from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.servers import wait_until
from tests.support.sqlite import SqliteFile
from tests.support.traffic import metered

CURSOR = {"cursor": "at"}
OLD, LAST, LATE, NEW, FUTURE = "2020-01-01", "2020-06-01 12:00", "2020-06-01 11:50", "2020-07-01", "2999-01-01"
HISTORY = [("i", 4, "late"), ("i", 5, "tie"), ("u", 1, "changed"), ("u", 3, "changed"), ("u", 10, "changed")]


def create(db, name, type_, old, last, future):
    """Rows 10 to 29 are old, 1 has no cursor, 2 has the highest true one, and 3 has one that is far too high."""
    db(f"CREATE TABLE {name}(id int PRIMARY KEY, v text, at {type_} NULL)")
    rows = [f"({id_}, 'ancient', '{old}')" for id_ in range(10, 30)]
    db(f"INSERT INTO {name} VALUES (1, 'null', NULL), (2, 'last', '{last}'), (3, 'far', '{future}'), {', '.join(rows)}")


def write(db, name, last, late, new):
    db(f"INSERT INTO {name} VALUES (4, 'late', '{late}'), (5, 'tie', '{last}')")
    db(f"UPDATE {name} SET v = 'changed' WHERE id IN (1, 3)")
    db(f"UPDATE {name} SET v = 'changed', at = '{new}' WHERE id = 10")
    db(f"DELETE FROM {name} WHERE id = 11")


def since_load(pipeline, name):
    return sorted((each for each in pipeline.changes(name, "id", "v") if each[0] != "L"), key=lambda each: each[:2])


def snapshots(pipeline, names):
    return [pipeline.table(name + suffix).metadata_location for name in names for suffix in ("", "__changes")]


def follow_by_cursor(pipeline, types, views=()):
    """`types` are the tables, each with its cursor's type. A view is named after its table."""
    db, names = pipeline.db, [*types, *(f"{each}_view" for each in views)]
    values = {
        name: (100, 5000, 4999, 5001, 999_999_999) if "int" in type_ or "decimal" in type_ else None
        for name, type_ in types.items()
    }
    for name, type_ in types.items():
        old, last, _, _, future = values[name] or (
            OLD,
            LAST,
            LATE,
            NEW,
            "2037-01-01" if "stamp(6)" in type_ else FUTURE,
        )
        create(db, name, type_, old, last, future)
        if values[name]:
            db(f"INSERT INTO {name} VALUES {', '.join(f'({n}, NULL, {n})' for n in range(3900, 4999))}")
    for name in views:
        db(f"CREATE VIEW {name}_view AS SELECT * FROM {name}")
    datasets = {f"{db.schema}.{name}": {"cursor": "at", "key": "id"} for name in names}
    pipeline.configure(include=[f"{db.schema}.%"], datasets=datasets)
    with metered(pipeline) as traffic:
        assert traffic.of(pipeline.sync).count("ancient") == 20 * len(names)
        before = snapshots(pipeline, names)
        assert traffic.of(pipeline.sync).count("ancient") == 0
        assert snapshots(pipeline, names) == before
        for name in types:
            write(db, name, *(values[name] or (OLD, LAST, LATE, NEW))[1:4])
        assert traffic.of(pipeline.sync).count("ancient") == 0
        for name in names:
            assert since_load(pipeline, name) == HISTORY, name
        pipeline.configure(full_reload_schedule="1ms")
        assert traffic.of(pipeline.sync).count("ancient") == 18 * len(names)
    for name in names:
        assert since_load(pipeline, name) == [("d", 11, None), *HISTORY], name
    pipeline.assert_equal()


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+pg8000"])
def test_postgresql_sends_only_newer_rows_until_a_full_reload(db, tmp_path, scheme):
    db(f"ALTER DATABASE {db.name} SET timezone = 'America/Los_Angeles'; SET timezone = 'UTC'")
    with Pipeline(db, tmp_path, url=db.url.replace("postgresql", scheme)) as pipeline:
        follow_by_cursor(pipeline, {"a": "timestamptz", "b": "timestamp", "c": "date", "d": "int"}, views=["a"])
    assert db.slots() == []


@pytest.mark.parametrize("scheme", ["mysql", "mysql+pymysql"])
def test_mysql_sends_only_newer_rows_until_a_full_reload(mysql, tmp_path, scheme):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path, url=db.url.replace("mysql", scheme, 1)) as pipeline:
        db("SET time_zone = '+00:00'")
        follow_by_cursor(pipeline, {"a": "timestamp(6)", "b": "datetime", "c": "date", "d": "bigint unsigned"}, ["b"])


def test_sqlite_compares_times_in_any_spelling_and_under_any_name(tmp_path):
    with Pipeline(SqliteFile(tmp_path / "shop.db"), tmp_path) as pipeline:
        pipeline.db(f"""CREATE TABLE t(id INTEGER PRIMARY KEY, v text, "at :x %s ?" timestamptz);
            INSERT INTO t VALUES (1, 'a', '{OLD}T00:00:00Z'), (2, 'b', '{LAST}:00Z')""")
        pipeline.configure(datasets={"main.t": {"cursor": "at :x %s ?"}})
        pipeline.sync()
        pipeline.db("""UPDATE t SET v = 'unseen' WHERE id = 1;
            INSERT INTO t VALUES (3, 'west', '2020-06-01 05:00:00-08:00'), (4, 'odd', 'soon'), (5, 'number', 7)""")
        pipeline.sync()
        assert since_load(pipeline, "t") == [("i", 3, "west"), ("i", 4, "odd"), ("i", 5, "number")]


@pytest.fixture
def t(pipeline):
    create(pipeline.db, "t", "timestamptz", OLD, LAST, "infinity")
    pipeline.configure(datasets={"public.t": CURSOR})
    pipeline.sync()
    return pipeline


def test_a_transaction_that_commits_after_a_read_of_later_rows_is_found(pipeline):
    pipeline.db("""CREATE TABLE t(id int PRIMARY KEY, v text, at timestamptz DEFAULT now()) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    pipeline.configure(datasets={"public.t": CURSOR})
    with pipeline.db.connect(autocommit=False) as slow:
        slow.execute("INSERT INTO t VALUES (1, 'slow')")
        pipeline.db("INSERT INTO t VALUES (2, 'quick')")
        pipeline.sync()
    compared_to = pipeline.dataset().compared_to
    pipeline.sync()
    assert pipeline.changes("t", "id") == [("L", 2), ("i", 1)]
    assert pipeline.dataset().compared_to == compared_to < pipeline.dataset().updated_to


def test_a_new_column_cursor_or_table_in_the_lake_makes_a_full_read(t):
    causes = [
        lambda: t.db("ALTER TABLE t ADD n int DEFAULT 1"),
        lambda: t.configure(datasets={"public.t": {"cursor": "id"}}),
        lambda: t.catalog.drop_table("shop_public.t"),
    ]
    for id_, cause in enumerate(causes, 10):
        t.db(f"DELETE FROM t WHERE id = {id_}")
        cause()
        t.sync()
        t.assert_equal("public.t")


@pytest.mark.parametrize("failpoint", ["load_file_written", "changes_committed"])
def test_a_kill_loses_no_newer_row_and_doubles_none(t, failpoint):
    write(t.db, "t", LAST, LATE, NEW)
    assert t.cli("run", "--once", status=None, env={"LAKEHOUSE_FAILPOINT": failpoint}).returncode == -9
    t.sync()
    assert since_load(t, "t") == HISTORY


def test_the_daemon_reads_by_the_cursor_and_verify_has_it_find_deletes(t):
    t.configure(reload_schedule="1s")
    with t.daemon_in_a_thread():
        write(t.db, "t", LAST, LATE, NEW)
        wait_until(lambda: since_load(t, "t") == HISTORY)
    t.configure(reload_schedule="1h")
    assert "deletes are as of its last full reload" in t.cli("status", status=None).stdout
    t.sync()
    with t.daemon_in_a_thread():
        assert "after a reload" in t.cli("verify").stdout
    t.assert_equal("public.t")


def test_a_table_moves_between_cdc_and_a_cursor_with_its_history(pipeline):
    create(pipeline.db, "t", "timestamptz", OLD, LAST, FUTURE)
    for id_, (datasets, method) in enumerate([({}, "cdc"), ({"public.t": CURSOR}, "reload_and_compare"), ({}, "cdc")]):
        pipeline.db(f"DELETE FROM t WHERE id = {10 + id_}")
        pipeline.configure(datasets=datasets)
        pipeline.sync()
        assert (pipeline.dataset().method, pipeline.dataset().has_left_cdc) == (method, False)
        pipeline.assert_equal("public.t")
    assert [each[1] for each in since_load(pipeline, "t")] == [11, 12]


def test_a_read_of_much_of_the_table_gives_the_same_history(t, monkeypatch):
    monkeypatch.setattr("tasks.storage.target.newer_rows._MANY_ROWS", 0)
    write(t.db, "t", LAST, LATE, NEW)
    t.sync()
    assert since_load(t, "t") == HISTORY


def test_a_few_newer_rows_are_stored_without_a_scan_of_the_table(t, monkeypatch):
    monkeypatch.delattr("tasks.storage.target.writer.compare")
    write(t.db, "t", LAST, LATE, NEW)
    t.sync()
    assert since_load(t, "t") == HISTORY
