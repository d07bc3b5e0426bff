"""What holds a read back, and what it then says. test_other_readers.py has money moving through kills and reloads."""

import json
import time
import warnings
from contextlib import ExitStack

import pytest
import yaml

import lakehouse
from lakehouse.daemon import pipe_scheduler
from lakehouse.operations.reload import reload_datasets
from tasks.landing import poller
from tasks.landing.follower import Follower
from tasks.landing_zone.points import read_points
from tasks.pipes.run import preview_pipe, run_pipe
from tasks.selection.settings import OnboardingSettings
from tasks.storage.apply import deferred_read
from tasks.storage.scheduler import budget
from tests.support.database import Database
from tests.support.servers import wait_until
from tests.support.writers import writing

BOTH = "SELECT a.v AS a, b.v AS b FROM shop_public.a a JOIN shop_public.b b USING (id) WHERE id = 1"
JOINING = {
    "sources": {name: {"table": f"shop_public.{name}"} for name in "ab"},
    "steps": [{"sql": "SELECT a.v AS a, b.v AS b FROM a JOIN b USING (id) WHERE id = 1"}],
    "target": {"table": "out.joined"},
}


def create(db, names):
    for name in names:
        db(f"CREATE TABLE {name}(id int PRIMARY KEY, v int); INSERT INTO {name} VALUES (1, 0), (2, 0)")


def count_up(db, names):
    db("; ".join(f"UPDATE {name} SET v = v + 1 WHERE id = 1" for name in names))


def read(pipeline, sql, **options):
    """The rows, and the notes up to their times."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lakehouse.PointWarning)
        rows = lakehouse.open_project(pipeline.file).query(sql, **options).to_pylist()
    return [tuple(each.values()) for each in rows], [str(each.message).partition(" was at ")[0] for each in caught]


def held(cause):
    return [f"shop_public.{cause}, so this is the source as it"]


@pytest.fixture
def paused(pipeline):
    """b is suspended, and a and c have gone on without it."""
    create(pipeline.db, "abc")
    pipeline.db("ALTER TABLE a ADD secret text DEFAULT 's'")
    pipeline.lake["upkeep"] = {"keep_snapshots": 1, "keep_files": "1ms"}
    pipeline.sections["pipes"] = {"joining": JOINING | {"schedule": {"after": "shop"}}}
    pipeline.configure(datasets={"public.b": {"on_schema_change": "suspend"}})
    pipeline.sync()
    pipeline.db("ALTER TABLE b ADD extra int")
    count_up(pipeline.db, "abc")
    assert list(pipeline.try_sync()) == ["public.b"]
    return pipeline


def test_a_paused_dataset_holds_back_only_the_reads_that_name_it_through_upkeep_and_schema_changes(paused):
    assert read(paused, BOTH) == ([(0, 0)], held("b is paused"))
    assert read(paused, BOTH, latest=True) == ([(1, 0)], [])
    assert read(paused, BOTH.replace("public.b", "public.c")) == ([(1, 1)], [])
    paused.db("ALTER TABLE a ALTER v TYPE text USING v || '!', DROP secret, ADD later int")
    paused.try_sync()
    paused.upkeep()

    assert paused.rows("a", "v") == [("0!",), ("1!",)]
    for format_, output in (("json", [{"a": 0, "b": 0}]), ("csv", ["a,b", "0,0"])):
        done = paused.cli("query", BOTH, "--format", format_)
        assert (json.loads(done.stdout) if format_ == "json" else done.stdout.split()) == output
        assert "shop_public.b is paused" in done.stderr
    assert read(paused, BOTH.replace("public.a", "public.a__history"))[0] == [(0, 0)]
    for column in ("secret", "later"):
        with pytest.raises(lakehouse.LakehouseError, match=rf"(?s){column}.*b is paused"):
            read(paused, BOTH.replace("a.v", column))

    point = lakehouse.open_project(paused.file).point("public.a", "shop_public.b")
    paused.cli("resume")
    paused.sync()
    assert read(paused, BOTH) == ([("1!", 1)], [])
    a = point.dataset("public.a")
    assert (point.notes[0].startswith("shop_public.b is paused"), point.time.timestamp() < time.time()) == (True, True)
    assert a.to_arrow(["v"]).to_pylist() == a.iceberg().scan().select("v").to_arrow().to_pylist() == [{"v": 0}] * 2
    assert point.snapshots["shop_public.a__changes"] == a.changes().current_snapshot().snapshot_id
    assert point.query(BOTH.replace("public.b", "public.b__history")).to_pylist() == [{"a": 0, "b": 0}]
    with pytest.raises(lakehouse.LakehouseError, match=r"This point has no shop_public\.c"):
        point.query("FROM shop_public.c")


def test_a_pipe_reads_at_one_point_says_so_and_runs_again_only_when_that_has_moved(paused, monkeypatch, tmp_path):
    runs = []
    monkeypatch.setattr(pipe_scheduler, "start_run", lambda pipe, why, at: runs.append(run_pipe(pipe, why, bool, at)))

    def new_runs():
        runs.clear()
        pipe_scheduler.PipeScheduler(lambda: paused.project, dict, None)._tick()
        return [(each.state, [note.partition(" was at ")[0] for note in each.notes]) for each in runs]

    assert (new_runs(), paused.rows("out.joined")) == ([("done", held("b is paused"))], [(0, 0)])
    assert runs[0].point == read_points(paused.project.onboardings[0].zone()).points[0].time / 1e6
    assert ", as of 20" in paused.status().pipes[0].summary
    sample = preview_pipe(paused.project.pipes["joining"], "a", 10, hides=False)
    assert ({row[1] for row in sample.rows}, "b is paused" in sample.note) == ({"0"}, True)

    other = tmp_path / "other" / "lakehouse.yaml"
    other.parent.mkdir()
    sources = {name: each | {"project": str(paused.file)} for name, each in JOINING["sources"].items()}
    other.write_text(yaml.safe_dump({"pipes": {"p": JOINING | {"sources": sources}}}))
    assert "b is paused" in " ".join(paused.cli("pipe", "run", "p", "--project", str(other)).stdout.split())
    assert lakehouse.open_project(other).query("FROM out.joined").to_pylist() == [{"a": 0, "b": 0}]

    count_up(paused.db, "ac")
    paused.try_sync()
    assert new_runs() == []
    paused.cli("resume")
    paused.sync()
    assert (new_runs(), paused.rows("out.joined")) == ([("done", [])], [(2, 1)])
    count_up(paused.db, "c")
    paused.sync()
    assert new_runs() == []


def test_a_held_point_never_gives_a_row_that_was_forgotten_or_a_value_that_is_now_protected(paused):
    paused.db("DELETE FROM a WHERE id = 2")
    paused.configure(privacy={"public.c": {"v": "tokenize"}})
    paused.try_sync()
    paused.cli("forget", "public.a", "2")
    for sql in (BOTH, BOTH.replace("public.a", "public.c")):
        with pytest.raises(lakehouse.LakehouseError, match=r"no point in common yet, since shop_public\.b is paused"):
            read(paused, sql)
    assert read(paused, "SELECT id FROM shop_public.a__changes GROUP BY id") == ([(1,)], [])
    paused.cli("resume")
    paused.sync()
    assert read(paused, BOTH) == ([(1, 1)], [])


def test_a_dataset_that_fails_or_cannot_be_reloaded_holds_back_the_reads_that_name_it(pipeline):
    create(pipeline.db, "abc")
    pipeline.sync()
    pipeline.table("b").update_schema().rename_column("id", "other").commit()
    pipeline.db("ALTER TABLE c ALTER v TYPE bigint USING v + 100")
    count_up(pipeline.db, "abc")
    with pipeline.db.connect(autocommit=False) as writer, ExitStack() as stack:
        # Its reload waits for this lock.
        writer.execute("LOCK c")
        stack.enter_context(pipeline.daemon_in_a_thread())
        zone = pipeline.project.onboardings[0].zone()
        wait_until(lambda: read_points(zone).held == {"public.b": "error", "public.c": "loading"})
        assert read(pipeline, "SELECT max(v) FROM shop_public.a") == ([(1,)], [])
        assert read(pipeline, BOTH.replace("USING (id)", "ON true")) == ([(0, 0)] * 2, held("b has an error"))
        with_c = BOTH.replace("public.b", "public.c")
        assert read(pipeline, with_c) == ([(0, 0)], held("c is being loaded"))
        writer.rollback()
        wait_until(lambda: read(pipeline, with_c) == ([(1, 101)], []))


def test_a_table_that_has_outgrown_its_settings_holds_reads_back_and_is_said_to_have_an_error(pipeline):
    """The log has nothing of b's rewrite. It has c's update, which calls for a reload that cannot begin."""
    create(pipeline.db, "abc")
    pipeline.db("ALTER TABLE b ADD made date; ALTER TABLE c ADD made date")
    pipeline.configure(datasets={f"public.{name}": {"partition_by": ["day(made)"]} for name in "bc"})
    pipeline.sync()
    pipeline.db("""ALTER TABLE b ALTER made TYPE text, ALTER v TYPE bigint USING v + 1;
        ALTER TABLE c ALTER made TYPE text; UPDATE a SET v = 1; UPDATE c SET v = 1""")
    assert sorted(pipeline.try_sync()) == ["public.b", "public.c"]
    joins = {name: BOTH.replace("public.b", f"public.{name}") for name in "bc"}
    for name, sql in joins.items():
        assert read(pipeline, sql) == ([(0, 0)], held(f"{name} has an error"))
    assert pipeline.status().points[0].held_back_by == {f"shop_public.{name}": "has an error" for name in "bc"}
    pipeline.configure(datasets=None)
    pipeline.sync()
    assert [read(pipeline, sql) for sql in joins.values()] == [([(1, 1)], [])] * 2


def test_no_point_has_a_label_under_both_its_old_name_and_its_new(pipeline, monkeypatch):
    """Only the poll before a record finds the rename, and the lake's rows are edited in a later record."""
    pipeline.db("CREATE TYPE e AS ENUM ('old'); CREATE TABLE a(id int PRIMARY KEY, v e)")
    pipeline.db("INSERT INTO a VALUES (1, 'old')")
    pipeline.sync()
    labels, zone = "SELECT v FROM shop_public.a ORDER BY id", pipeline.project.onboardings[0].zone()
    monkeypatch.setattr(poller, "_POLL_RANGE", (3600, 3600))
    with monkeypatch.context() as slow_stream, pipeline.daemon_in_a_thread() as daemon:
        slow_stream.setattr(Follower, "settle", lambda _: None)
        wait_until(lambda: any(each.position for each in daemon.reports.values()))
        pipeline.db("ALTER TYPE e RENAME VALUE 'old' TO 'new'; INSERT INTO a VALUES (2, 'new')")
        wait_until(lambda: read(pipeline, labels, latest=True)[0] == [("old",), ("new",)])
    assert (read(pipeline, labels)[0], read_points(zone).held) == ([("old",)], {"public.a": "behind"})
    pipeline.sync()
    assert read(pipeline, labels) == ([("new",), ("new",)], [])


def test_after_a_gap_a_join_stays_before_it_until_all_its_tables_are_reloaded(pipeline):
    create(pipeline.db, "ab")
    pipeline.sync()
    pipeline.db("SELECT pg_drop_replication_slot(%s)", pipeline.db.slots())
    count_up(pipeline.db, "ab")
    pipeline.db("ALTER TABLE b ADD extra int")
    pipeline.configure(datasets={"public.b": {"on_schema_change": "suspend"}})
    assert list(pipeline.try_sync()) == ["public.b"]
    assert (read(pipeline, BOTH), read(pipeline, BOTH, latest=True)) == (
        ([(0, 0)], held("b is paused")),
        ([(1, 0)], []),
    )
    pipeline.cli("resume")
    pipeline.sync()
    assert read(pipeline, BOTH) == ([(1, 1)], [])


def test_a_read_says_which_of_its_tables_have_no_point_in_common(pipeline, postgres):
    create(pipeline.db, "a")
    pipeline.db("CREATE VIEW b AS TABLE a")
    with Database(postgres) as crm:
        create(crm, "b")
        pipeline.others["crm"] = crm.url, {"include": ["%.%"]}
        pipeline.configure(include=["public.a", "public.b"])
        pipeline.sync()
        reloaded = "shop_public.b is reloaded and compared, so it has no point in common with other tables."
        assert read(pipeline, BOTH) == ([(0, 0)], [reloaded])
        assert read(pipeline, "SELECT count(*) FROM shop_public.b") == ([(2,)], [])
        different = "crm and shop are different onboardings, so they have no point in common."
        assert read(pipeline, BOTH.replace("shop_public.b", "crm_public.b")) == ([(0, 0)], [different])


def test_a_read_finds_what_a_large_reload_repaired_though_the_source_has_been_idle_since(pipeline, monkeypatch):
    monkeypatch.setattr(deferred_read, "LARGE_ROWS", 1)
    create(pipeline.db, "a")
    pipeline.sync()
    pipeline.table("a").delete("id = 2")
    monkeypatch.setattr(deferred_read, "SLICE_SECONDS", 0)
    assert reload_datasets(pipeline.project, pipeline.project.datasets([]), "a test") == []
    assert read(pipeline, "SELECT id FROM shop_public.a ORDER BY id") == ([(1,), (2,)], [])
    snapshots = lakehouse.open_project(pipeline.file).point().snapshots
    assert snapshots["shop_public.a"] == pipeline.table("a").current_snapshot().snapshot_id


def test_with_no_batch_interval_many_records_make_one_commit(pipeline, monkeypatch):
    monkeypatch.setattr(OnboardingSettings, "record_interval", 0.1)
    monkeypatch.setattr(budget, "_MOST_SAVED", 2.0)
    create(pipeline.db, "abc")
    pipeline.configure(batch_interval=None)
    pipeline.sync()
    with writing(pipeline.db, "UPDATE a SET v = {n}; UPDATE b SET v = {n}; UPDATE c SET v = {n}", pause=0.02):
        began = time.monotonic()
        with pipeline.daemon_in_a_thread():
            wait_until(lambda: len(pipeline.table("a").snapshots()) > 4)
        allowed = (time.monotonic() - began + 2.0) / budget.interval_for(3)
    # The load, and the first batch after a start, are free.
    assert len(pipeline.table("a").snapshots()) - 2 <= allowed
    [(a, b)], _ = read(pipeline, BOTH)
    assert a == b > 0
