"""`--as-of` answers only for times whose changes the lake has."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest

import lakehouse
from tests.support.broker import Broker
from tests.support.mysql import MysqlDatabase
from tests.support.pipeline import Pipeline
from tests.support.topics import Topics, envelope, key_of


def now():
    return datetime.now(UTC)


def ask(pipeline, at, table="t"):
    rows = lakehouse.open_project(pipeline.file).query(f"SELECT v FROM shop_public.{table}", as_of=at)
    return rows["v"].to_pylist()


def refusal(pipeline, at, table="t"):
    with pytest.raises(lakehouse.LakehouseError) as raised:
        ask(pipeline, at, table)
    return str(raised.value)


def time_reached(text):
    return datetime.fromisoformat(re.search(r"has reached only (.*)\.\n", text)[1])


@pytest.fixture
def old(t):
    t.db("INSERT INTO t VALUES (1, 'old')")
    t.sync()
    return t


def test_a_time_that_the_lake_has_not_reached_is_refused_with_the_time_that_it_has(old):
    before = now()
    old.sync()
    old.db("UPDATE t SET v = 'new'")
    later = now()
    done = old.cli("query", "FROM shop_public.t", "--as-of", str(later), status=1)
    assert (done.stdout, "has reached only" in done.stderr) == ("", True)
    for table in ("t", "t__changes", "t__history"):
        assert before <= (reached := time_reached(refusal(old, later, table))) < later
    assert ask(old, reached) == ["old"]
    old.sync("shop_landing")
    assert time_reached(refusal(old, later)) < later
    old.sync()
    assert ask(old, later) == ["new"]


def test_a_query_waits_for_a_running_daemon_but_not_for_the_future(old):
    old.configure(batch_interval="2s")
    with old.daemon():
        old.db("UPDATE t SET v = 'new'")
        assert ask(old, now()) == ["new"]
        assert "in the future" in refusal(old, now() + timedelta(hours=1))


def test_a_time_beyond_the_calendar_is_refused(old):
    assert "not a time that can be read" in refusal(old, "9999-12-31 23:59-10:00")


def test_a_suspended_dataset_is_not_waited_for(old):
    old.configure(on_schema_change="suspend")
    old.db("ALTER TABLE t ADD n int; UPDATE t SET v = 'new'")
    later = now()
    assert list(old.try_sync()) == ["public.t"]
    assert "held up" in refusal(old, later)


def test_a_reloaded_dataset_reaches_its_last_read(t):
    t.configure(update_method="reload_and_compare")
    t.db("INSERT INTO t VALUES (1, 'old')")
    t.sync()
    between = now()
    t.sync()
    t.db("UPDATE t SET v = 'new'")
    assert ask(t, between) == ["old"]
    assert "lakehouse reload 'public.t'" in refusal(t, now())


def test_a_topic_has_not_reached_a_time_just_because_one_message_has(tmp_path):
    with Broker() as broker, Pipeline(Topics(broker), tmp_path) as pipeline:

        def send(v, at):
            message = envelope("u", {"id": len(v), "v": v})
            message["payload"]["source"]["ts_ms"] = int(at.timestamp() * 1000)
            pipeline.db.send("t", message, key_of(len(v)))

        def values(at):
            return lakehouse.open_project(pipeline.file).query("SELECT v FROM shop.t", as_of=at)["v"].to_pylist()

        send("old", now() - timedelta(minutes=1))
        send("from a fast clock", now() + timedelta(hours=1))
        pipeline.sync()
        send("new", now())
        later = now()
        with pytest.raises(lakehouse.LakehouseError, match="has reached only"):
            values(later)
        pipeline.sync()
        assert values(later) == ["new"]


def test_a_dropped_table_is_not_shown_after_its_drop_was_seen(old):
    before = now()
    old.db("DROP TABLE t")
    old.sync()
    after = now()
    old.sync()
    assert ask(old, before) == ["old"]
    assert "no longer has this table" in refusal(old, after)


def test_a_deselected_datasets_time_away_is_refused_even_once_it_is_back(old):
    old.db("CREATE TABLE u(id int PRIMARY KEY)")
    old.configure(exclude=["public.t"])
    old.sync()
    old.db("UPDATE t SET v = 'new'")
    away = now()
    old.sync()
    assert ask(old, time_reached(refusal(old, away))) == ["old"]
    old.configure(exclude=None)
    old.sync()
    assert "was not kept" in refusal(old, away)


def test_a_time_inside_a_gap_in_the_log_is_refused(old):
    before = now()
    old.sync()
    old.db.await_idle_slots()
    old.db("SELECT pg_drop_replication_slot(%s)", old.db.slots())
    old.db("UPDATE t SET v = 'new'")
    inside = now()
    old.sync()
    after = now()
    old.sync()
    assert "was not kept" in refusal(old, inside)
    assert (ask(old, before), ask(old, after)) == (["old"], ["new"])


def test_a_new_column_is_not_shown_as_null_in_rows_that_had_its_default(old):
    before = now()
    old.db("ALTER TABLE t ADD n int DEFAULT 5")
    old.db("INSERT INTO t VALUES (2, 'new')")
    between = now()
    old.sync()
    then = lakehouse.open_project(old.file).query("SELECT n FROM shop_public.t", as_of=between)
    assert then["n"].to_pylist() == [5, 5]
    assert ask(old, before) == ["old"]


def test_a_label_is_not_shown_under_its_old_name_after_it_was_renamed(pipeline):
    pipeline.db("CREATE TYPE e AS ENUM ('old'); CREATE TABLE t(id int PRIMARY KEY, v e)")
    pipeline.db("INSERT INTO t VALUES (1, 'old')")
    pipeline.sync()
    pipeline.db("ALTER TYPE e RENAME VALUE 'old' TO 'new'")
    between = now()
    pipeline.sync()
    assert "was not kept" in refusal(pipeline, between)


@pytest.mark.parametrize("then", ["DO 0", "INSERT INTO t VALUES (2, 2, 'new')", "INSERT INTO t VALUES (1, 2, 'new')"])
def test_a_row_that_a_foreign_key_cascaded_away_is_not_shown_after_that(mysql, tmp_path, then):
    with MysqlDatabase(mysql) as db, Pipeline(db, tmp_path) as pipeline:
        # With a foreign key on text, only a read can tell.
        db("""CREATE TABLE p(id char PRIMARY KEY); INSERT INTO p VALUES (1), (2);
            CREATE TABLE t(id int PRIMARY KEY, p char, v text, FOREIGN KEY (p) REFERENCES p(id) ON DELETE CASCADE);
            INSERT INTO t VALUES (1, 1, 'old')""")
        pipeline.sync()

        def values(at):
            sql = f"SELECT v FROM {pipeline.namespace}.t"
            return lakehouse.open_project(pipeline.file).query(sql, as_of=at)["v"].to_pylist()

        db("DELETE FROM p WHERE id = 1")
        gone = now()
        # The binlog's times are whole seconds.
        time.sleep(1)
        db(then)
        for tasks in (["shop_landing"], ["shop_storage"], []):
            pipeline.sync(*tasks)
            with pytest.raises(lakehouse.LakehouseError, match=r"has reached only|is whole only|was not kept"):
                values(gone)
        after = now()
        pipeline.sync()
        assert values(after) == ([] if then == "DO 0" else ["new"])


def test_the_history_view_is_refused_while_history_is_off(old):
    old.configure(history=False)
    old.db("UPDATE t SET v = 'new'")
    old.sync()
    assert "history is false" in old.cli("query", "FROM shop_public.t__history", status=1).stderr
    assert old.query("SELECT v FROM shop_public.t__changes") == [{"v": "old"}]
