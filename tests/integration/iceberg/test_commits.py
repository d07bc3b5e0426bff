"""Whatever becomes of a commit, each change is stored once, and every file that a table names is there."""

import json
from unittest import mock

import pytest
from pyiceberg.exceptions import CommitFailedException

from connectors.iceberg.catalog import Lake
from connectors.iceberg.table import LakeTable
from tasks.maintenance.manual import keep_up
from tasks.tables.target_table import TargetTable
from tests.support.catalogs import assert_whole, live_files, rest_lake
from tests.support.gateway import Answer, Gateway, after_landing, rest_error
from tests.support.pipeline import Pipeline

TABLES = ("t", "t__changes")
LOADED = [("L", 1, "a"), ("L", 2, "b")]


@pytest.fixture
def catalog(s3):
    with Gateway(s3.catalog_endpoint) as gateway:
        yield gateway


@pytest.fixture
def on_rest(db, tmp_path, s3, catalog):
    db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    with Pipeline(db, tmp_path, lake=rest_lake(s3, catalog.url)) as pipeline:
        yield pipeline


@pytest.fixture(params=["sqlite", "rest"])
def loaded(request):
    pipeline = request.getfixturevalue("on_rest" if request.param == "rest" else "pipeline")
    if request.param == "sqlite":
        pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pipeline.sync()
    return pipeline


def commit_to(name, saying=b""):
    return lambda request: (
        request.path.endswith(f"/tables/{name}") and request.method == "POST" and saying in request.body
    )


def assert_stored(pipeline, *changes):
    pipeline.assert_equal()
    assert pipeline.changes() == [*LOADED, *changes]
    for name in TABLES:
        assert_whole(pipeline.table(name))


def staged_rewrite(pipeline, name):
    """Another writer's compaction, which knows nothing of our progress."""
    draft = TargetTable(Lake(pipeline.project.lake).table(f"shop_public.{name}")).pending
    draft.rewrite(draft.data_files, draft.deleted())
    draft.remove(draft.delete_files)
    return lambda: draft.commit({}, {}, rewrite=True)


@pytest.mark.parametrize("status", [504, 409])
def test_a_commit_that_lands_and_reports_failure_is_applied_once(on_rest, catalog, status):
    def creation_of(name):
        return lambda request: request.path.endswith("/tables") and json.loads(request.body)["name"] == name

    pending = [creation_of(name) for name in TABLES]

    def rule(request):
        for matches in [each for each in pending if each(request)]:
            pending.remove(matches)
            return after_landing(rest_error(status))(request)
        return None

    catalog.rule = rule
    on_rest.sync()
    assert pending == []
    pending += map(commit_to, TABLES)
    on_rest.db("INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = 'x' WHERE id = 1")
    on_rest.sync()
    assert pending == []
    assert_stored(on_rest, ("I", 3, "c"), ("U", 1, "x"))
    assert [len(on_rest.table(name).snapshots()) for name in TABLES] == [2, 2]


def test_a_commit_that_lands_after_it_was_given_up_is_applied_once(on_rest, catalog):
    on_rest.sync()
    commits = []

    def delay_the_first(request):
        if commit_to("t__changes")(request):
            commits.append(request)
            if len(commits) == 1:
                return rest_error(504)
            if len(commits) == 2:
                assert commits[0].forward().status == 200
        return None

    catalog.rule = delay_the_first
    on_rest.db("UPDATE t SET v = 'x' WHERE id = 1")
    on_rest.sync()
    assert len(commits) == 2
    assert_stored(on_rest, ("U", 1, "x"))


@pytest.mark.parametrize("status", [504, 409])
def test_upkeep_that_lands_and_reports_failure_loses_nothing(on_rest, catalog, status):
    on_rest.lake["upkeep"] = {"keep_snapshots": 1, "keep_files": "1ms"}
    on_rest.configure()
    on_rest.sync()
    on_rest.db("UPDATE t SET v = 'x' WHERE id = 1")
    on_rest.sync()
    for chore in (commit_to("t", b'"replace"'), commit_to("t", b"remove-snapshots")):
        on_rest.db("UPDATE t SET v = v || 'x' WHERE id = 1")
        on_rest.sync()
        lost = catalog.once(chore, after_landing(rest_error(status)))
        outcomes = keep_up(on_rest.project.datasets([]), dry_run=False)
        problems = [str(outcome) for _, outcome in outcomes if not isinstance(outcome, str)]
        assert lost
        assert ["did not say whether a commit landed" in each for each in problems] == [True] * (status == 504)
    on_rest.upkeep()
    assert [len(live_files(on_rest.table(name))) for name in TABLES] == [1, 1]
    assert_stored(on_rest, ("U", 1, "x"), ("U", 1, "xx"), ("U", 1, "xxx"))


@pytest.mark.parametrize("name", TABLES)
def test_a_delete_is_planned_again_if_its_file_is_rewritten_before_it_commits(loaded, name):
    rewrites, update = [staged_rewrite(loaded, name)], LakeTable.update

    def after_a_rewrite(table, *updates):
        if table.name == f"shop_public.{name}" and rewrites:
            rewrites.pop()()
        update(table, *updates)

    loaded.db("DELETE FROM t WHERE id = 1")
    with mock.patch.object(LakeTable, "update", after_a_rewrite):
        loaded.sync()
    assert loaded.table(name).snapshots()[1].summary.operation.value == "replace"
    assert_stored(loaded, ("D", 1, None))


def test_a_rewrite_that_was_planned_before_a_delete_is_refused(loaded):
    rewrite = staged_rewrite(loaded, "t")
    loaded.db("DELETE FROM t WHERE id = 1")
    loaded.sync()
    with pytest.raises(CommitFailedException):
        rewrite()
    staged_rewrite(loaded, "t")()
    loaded.db("UPDATE t SET v = 'x'")
    loaded.sync()
    assert_stored(loaded, ("D", 1, None), ("U", 2, "x"))


def test_an_answer_that_shows_a_later_commit_is_not_built_on(on_rest, catalog):
    on_rest.sync()
    ours = staged_rewrite(on_rest, "t")

    def answer_late(request):
        request.forward()
        staged_rewrite(on_rest, "t")()
        table = on_rest.table()
        late = {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}
        return Answer(200, json.dumps(late).encode())

    catalog.once(commit_to("t"), answer_late)
    with pytest.raises(CommitFailedException, match="changed again"):
        ours()
