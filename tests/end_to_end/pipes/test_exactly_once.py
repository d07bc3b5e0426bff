"""A move or an append that is killed and run again leaves each row in its target once."""

import csv
import json

import deltalake
import duckdb
import pyarrow as pa
import pytest

from lakehouse.daemon import pipe_scheduler as scheduler
from tasks.pipes.run import run_pipe
from tests.support.database import Database
from tests.support.pipes import ordered
from tests.support.pooler import pgbouncer
from tests.support.servers import ROOT

ICEBERG = {"table": "out.t", "mode": "append"}


@pytest.fixture
def appended(pipes, database, kind):
    """Gives the ids in the target of a pipe that appends in.csv."""
    pipes.write("in.csv", "id,v\n1,a\n2,b\n2,b\n")
    pipes.configure(sources={"s": {"file": "in.csv"}})
    if kind == "iceberg":
        pipes.configure(target=ICEBERG)
        return lambda: [row[0] for row in pipes.rows()]
    if kind == "delta":
        pipes.configure(target=ICEBERG | {"format": "delta"})
        place = pipes.folder / "lake/delta/out/t"
        return lambda: [row[0] for row in ordered(deltalake.DeltaTable(place).to_pyarrow_table(engine="datafusion"))]
    if kind in ("append", "timestamp"):
        pipes.configure(target={"file": "out/t.csv", "if_exists": kind})
        texts = lambda: (each.read_text().splitlines() for each in pipes.folder.glob("out/t*.csv"))  # noqa: E731
        return lambda: sorted(int(row["id"]) for lines in texts() for row in csv.DictReader(lines))
    run = database(kind, "to", "write")
    pipes.configure(target={"connection": "to", "table": "t", "mode": "append"})
    return lambda: [id_ for (id_,) in run("SELECT id FROM t ORDER BY id")]


@pytest.mark.parametrize("kind", ["iceberg", "delta", "postgresql", "mariadb", "sqlite", "append", "timestamp"])
def test_an_append_that_is_killed_after_its_commit_is_not_repeated_and_the_next_is_new(pipes, appended):
    pipes.kill_at("target_committed")
    run = pipes.run()
    assert appended() == [1, 2, 2]
    assert "run 1 had already added its 3 rows" in str(run)
    pipes.run()
    assert (appended(), pipes.tree("lake/landing/_pipes/p/appending")) == ([1, 1, 2, 2, 2, 2], {})


@pytest.mark.parametrize("kind", ["iceberg", "delta", "postgresql", "mariadb", "append"])
def test_an_append_that_is_killed_just_before_its_commit_is_not_taken_for_an_earlier_one(pipes, appended):
    pipes.run()
    pipes.kill_at("append_noted")
    pipes.run()
    assert appended() == [1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("kind", ["iceberg"])
def test_rows_that_came_after_a_killed_append_are_added_and_no_others(pipes, appended):
    pipes.kill_at("target_committed")
    pipes.write("in.csv", "id,v\n2,b\n3,c\n2,b\n1,a\n2,b\n")
    pipes.kill_at("target_committed")
    with pipes.catalog() as catalog:
        table = catalog.load_table("out.t")
        table.overwrite(table.scan().to_arrow())
    pipes.write("in.csv", "id,v\n3,c\n4,d\n")
    assert (pipes.run().rows, appended()) == (1, [1, 2, 2, 2, 3, 4])


@pytest.mark.parametrize("kind", ["iceberg"])
@pytest.mark.parametrize(
    ("extra", "content", "expected"),
    [("uuid()", "1,a\n2,b\n2,b\n", [1, 2, 2]), ("now()", "1,a\n2,c\n2,b\n3,d\n", [1, 2, 2, 2, 3])],
)
def test_columns_that_differ_at_each_run_do_not_hide_which_rows_are_new(pipes, appended, extra, content, expected):
    steps = [{"privacy": {"v": "encrypt"}}, {"sql": f"SELECT id, v AS w, {extra} AS x FROM previous"}]
    pipes.kill_at("target_committed", steps=steps)
    pipes.write("in.csv", f"id,v\n{content}")
    pipes.run()
    assert appended() == expected


@pytest.mark.parametrize("kind", ["iceberg"])
def test_an_append_stops_if_its_new_rows_cannot_be_told_from_a_killed_runs(pipes, appended):
    pipes.kill_at("target_committed", steps=[{"sql": "SELECT *, uuid() AS x FROM s"}])
    pipes.write("in.csv", "id,v\n1,a\n3,c\n")
    assert ("x differs at every run" in pipes.failure(), appended()) == (True, [1, 2, 2])
    (pipes.folder / "lake/landing/_pipes/p/appending/note.json").unlink()
    assert pipes.run().rows == 2


@pytest.mark.parametrize("kind", ["iceberg"])
def test_a_killed_append_is_not_repeated_because_its_columns_have_changed(pipes, appended):
    pipes.kill_at("target_committed")
    for content, column in (("id,v\n1,a\n2,b\n2,b\n3.0,c\n", "id"), ("id,v,w\n1,a,\n2,b,\n2,b,\n3,c,x\n", "w")):
        pipes.write("in.csv", content)
        assert (f"The column {column} has since" in pipes.failure(), appended()) == (True, [1, 2, 2])


@pytest.mark.parametrize("kind", ["iceberg"])
def test_invalid_rows_are_appended_once_when_the_target_was_not_reached(pipes, appended):
    checks = [{"validate": [{"column": "id", "min": 2}]}]
    pipes.kill_at("target_committed", steps=checks, invalid={"table": "out.bad", "mode": "append"})
    pipes.run()
    assert (appended(), len(pipes.rows("out.bad"))) == ([2, 2], 1)


@pytest.mark.parametrize("kind", ["iceberg"])
def test_a_run_with_other_variables_does_not_make_us_forget_a_killed_one(pipes, appended):
    pipes.kill_at("target_committed", steps=[{"filter": "id = $n"}], variables={"n": "1"})
    pipes.run(variables={"n": "2"})
    pipes.run(variables={"n": "1"})
    assert appended() == [1, 2, 2]


@pytest.mark.parametrize("kind", ["iceberg"])
def test_a_killed_append_that_was_rolled_back_is_made_again(pipes, appended):
    pipes.run()
    pipes.kill_at("target_committed")
    with pipes.catalog() as catalog:
        table = catalog.load_table("out.t")
        table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()
    assert (pipes.run().rows, len(appended())) == (3, 6)


@pytest.mark.parametrize("kind", ["append"])
def test_a_file_that_was_edited_after_a_killed_append_is_not_guessed_at(pipes, appended):
    pipes.kill_at("target_committed")
    pipes.write("out/t.csv", "id,v\n2,b\n1,a\n2,b\n")
    assert ("has been changed since" in pipes.failure(), appended()) == (True, [1, 2, 2])


@pytest.mark.parametrize("kind", ["iceberg"])
@pytest.mark.parametrize(
    ("kills", "expected"), [(["target_committed"], [1, 2, 2]), (["target_committed", "target_staged"], [1, 1, 2, 2])]
)
def test_the_daemon_gives_each_turn_of_a_schedule_one_append(pipes, appended, monkeypatch, kills, expected):
    pipes.configure(schedule="30d")
    for failpoint in kills:
        with monkeypatch.context() as patch:
            patch.setenv("LAKEHOUSE_FAILPOINT", failpoint)
            patch.setenv("PYTHONPATH", str(ROOT))
            assert scheduler.start_run(pipes.project.pipes["p"], "schedule", "").wait() < 0
    pipes.write("in.csv", "id,v\n1,changed\n")
    runs = []
    monkeypatch.setattr(scheduler, "start_run", lambda pipe, trigger, _: runs.append(run_pipe(pipe, trigger, bool)))
    scheduler.PipeScheduler(lambda: pipes.project, dict, None)._tick()
    assert ([(run.trigger, run.state) for run in runs], appended()) == ([("retry", "done")], expected)


@pytest.mark.parametrize("kind", ["append"])
def test_a_schedule_goes_on_though_the_file_of_a_killed_turn_has_been_rotated(pipes, appended, monkeypatch):
    pipes.configure(schedule="30d")
    with monkeypatch.context() as patch:
        patch.setenv("LAKEHOUSE_FAILPOINT", "target_committed")
        patch.setenv("PYTHONPATH", str(ROOT))
        assert scheduler.start_run(pipes.project.pipes["p"], "schedule", "").wait() < 0
    first = (pipes.folder / "out/t.csv").read_bytes().splitlines(keepends=True)[0]
    pipes.write("out/t.csv", first)
    assert (run_pipe(pipes.project.pipes["p"], "schedule", bool).error, appended()) == (None, [1, 2, 2])


@pytest.mark.parametrize("kind", ["append"])
def test_an_append_that_met_another_writer_can_be_run_again(pipes, appended, monkeypatch):
    def write(failpoint):
        if failpoint.name == "TARGET_STAGED":
            lines = (pipes.folder / "out/t.csv").read_bytes().splitlines(keepends=True)
            pipes.write("out/t.csv", b"".join([*lines, lines[1]]))

    pipes.run()
    with monkeypatch.context() as patch:
        patch.setattr("connectors.failpoints.Failpoint.reach", write)
        assert "changed while it was appended to" in pipes.failure()
    pipes.run()
    assert appended() == [1, 1, 1, 2, 2, 2, 2]


def test_each_of_several_tables_is_appended_once(pipes, database):
    database("sqlite", "shop")(
        "CREATE TABLE a(n int); CREATE TABLE b(n int); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)"
    )
    everything = {"all": {"connection": "shop", "tables": "%.%"}}
    pipes.kill_at("target_committed", sources=everything, target={"layer": "out", "mode": "append"})
    pipes.run()
    assert (pipes.rows("out.a"), pipes.rows("out.b")) == ([(1,)], [(2,)])


def test_an_append_is_found_after_postgresql_has_restarted_and_needs_no_privilege_to_create(pipes, own_postgres):
    with Database(own_postgres) as db:
        role, url = db.role()
        db(f"CREATE TABLE t(id int); GRANT SELECT, INSERT ON t TO {role}; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        pipes.connect("to", url, "write")
        pipes.write("in.csv", "id\n1\n")
        target = {"connection": "to", "table": "t", "mode": "append"}
        pipes.kill_at("target_committed", sources={"s": {"file": "in.csv"}}, target=target)
        db.reconnect()
        own_postgres.stop()
        own_postgres.start()
        pipes.run()
        assert db("SELECT * FROM t") == [(1,)]


@pytest.fixture
def moving(pipes, database):
    """Sets up a move of all of t. Gives functions that run SQL at the source, and that read the target."""

    def set_up(source_kind, target_kind):
        source = database(source_kind, "shop", "delete")
        source("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
        pipes.configure(action="move", sources={"t": {"connection": "shop", "table": "t"}})
        if target_kind == "iceberg":
            pipes.configure(target={"table": "out.t"})
            return source, pipes.rows
        if target_kind == "files":
            pipes.configure(target={"folder": "out"})
            return source, lambda: duckdb.sql(f"FROM '{pipes.folder}/out/*/*.parquet' ORDER BY ALL").fetchall()
        target = database(target_kind, "to", "write")
        pipes.configure(target={"connection": "to", "table": "t"})
        return source, lambda: target("SELECT * FROM t ORDER BY id")

    return set_up


@pytest.mark.parametrize(
    ("source_kind", "target_kind", "failpoint"),
    [
        ("sqlite", "iceberg", "chunk_verified"),
        ("mariadb", "files", "chunk_verified"),
        ("sqlite", "postgresql", "chunk_verified"),
        ("postgresql", "mariadb", "chunk_verified"),
        ("postgresql", "iceberg", "delete_noted"),
    ],
)
def test_a_chunk_that_changed_after_the_kill_is_moved_once_as_it_is_now(
    pipes, moving, source_kind, target_kind, failpoint
):
    source, moved = moving(source_kind, target_kind)
    pipes.kill_at(failpoint)
    source("UPDATE t SET v = 'new'; DELETE FROM t WHERE id = 3")
    pipes.run()
    assert (moved(), source("SELECT * FROM t")) == ([(1, "new"), (2, "new"), (3, "c")], [])


@pytest.mark.parametrize("source_kind", ["postgresql", "sqlite"])
def test_rows_that_took_the_keys_of_moved_ones_do_not_displace_them(pipes, moving, source_kind):
    source, moved = moving(source_kind, "iceberg")
    pipes.kill_at("rows_deleted")
    source("INSERT INTO t VALUES (1, 'a'), (2, 'y'), (3, 'z')")
    run = pipes.run()
    assert moved() == [(1, "a"), (2, "b"), (2, "y"), (3, "c"), (3, "z")]
    assert ("They may be new rows" in str(run)) == (source_kind == "sqlite")


@pytest.mark.parametrize(("failpoint", "count"), [("chunk_verified", 3), ("delete_noted", 3), ("rows_deleted", 6)])
def test_rows_with_a_random_ciphertext_are_neither_doubled_nor_lost(pipes, moving, failpoint, count):
    source, moved = moving("sqlite", "iceberg")
    pipes.kill_at(failpoint, steps=[{"privacy": {"v": "encrypt"}}])
    is_gone = failpoint == "rows_deleted"
    source("INSERT INTO t VALUES (1, 'x'), (2, 'y'), (3, 'z')" if is_gone else "DELETE FROM t WHERE id = 3")
    pipes.run()
    assert len(moved()) == count


@pytest.mark.parametrize("target_kind", ["iceberg", "files"])
def test_a_killed_chunk_is_found_after_another_engine_has_compacted_it_with_older_rows(pipes, moving, target_kind):
    source, moved = moving("sqlite", target_kind)
    pipes.run()
    source("INSERT INTO t VALUES (1, 'second'), (4, 'd')")
    pipes.kill_at("target_committed")
    if target_kind == "iceberg":
        with pipes.catalog() as catalog:
            table = catalog.load_table("out.t")
            table.overwrite(pa.table(table.scan().to_arrow()))
    else:
        files = list(pipes.folder.glob("out/*/*.parquet"))
        duckdb.sql(f"COPY (FROM '{files[0].parent}/*.parquet') TO '{files[0].parent}/all.parquet'")
        for each in files:
            each.unlink()
    source("UPDATE t SET v = 'e' WHERE id = 4")
    pipes.kill_at("chunk_withdrawn")
    pipes.run()
    assert moved() == [(1, "a"), (1, "second"), (2, "b"), (3, "c"), (4, "e")]


def test_a_chunk_that_was_never_committed_takes_back_no_rows_of_another_writer(pipes, moving, db):
    source, moved = moving("sqlite", "postgresql")
    pipes.kill_at("target_staged")
    source("DELETE FROM t WHERE id = 3")
    db("INSERT INTO t VALUES (3, 'theirs')")
    pipes.run()
    assert moved() == [(1, "a"), (2, "b"), (3, "theirs")]


@pytest.mark.parametrize(("failpoint", "target_kind"), [("target_committed", "files"), ("chunk_verified", "iceberg")])
def test_a_chunk_that_the_first_release_left_half_moved_is_resumed(pipes, moving, failpoint, target_kind):
    source, moved = moving("sqlite", target_kind)
    pipes.kill_at(failpoint)
    # Its note has three streams, and a heading with no stage or marks.
    note = pipes.folder / "lake/landing/_pipes/p/moving.arrows"
    stored = pa.BufferReader(note.read_bytes())
    marks, *others = (pa.ipc.open_stream(stored).read_all() for _ in range(3))
    heading = json.loads(marks.schema.metadata[b"heading"])
    known = {key: heading[key] for key in ("format", "target", "name", "columns", "places", "is_deleting")}
    with note.open("wb") as file:
        for table in (marks.replace_schema_metadata({"heading": json.dumps(known)}), *others):
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
    source("UPDATE t SET v = 'new' WHERE id = 2")
    pipes.run()
    assert moved() == [(1, "a"), (2, "new"), (3, "c")]


@pytest.mark.parametrize("kind", ["iceberg", "delta", "sqlite", "append"])
def test_an_append_of_no_rows_adds_none(pipes, appended):
    pipes.run()
    assert (pipes.run(steps=[{"filter": "id > 9"}]).rows, appended()) == (0, [1, 2, 2])


def test_a_killed_move_resumes_through_a_pooler_and_leaves_nothing_in_its_session(pipes, moving, db):
    source, moved = moving("postgresql", "iceberg")
    with pgbouncer(db) as pooler:
        before = pooler.sessions()
        pipes.connect("shop", pooler.url, "delete")
        pipes.kill_at("delete_noted", sources={"t": {"connection": "shop", "table": "t", "where": "id IN (SELECT 1)"}})
        source("UPDATE t SET v = 'new'")
        pipes.run()
        assert (moved(), pooler.sessions()) == ([(1, "new")], before)
