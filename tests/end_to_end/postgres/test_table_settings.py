"""write_mode, partition_by, sort_by, comments, descriptions and tags."""

import itertools
import random
from unittest import mock

import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent

from connectors.iceberg import partitioning
from tasks.maintenance.manual import keep_up
from tests.support.catalogs import live_files
from tests.support.seeds import seeds

TABLE = """CREATE TABLE t(id int PRIMARY KEY, at date, v int);
    INSERT INTO t SELECT g, DATE '2024-01-01' + g, g % 7 FROM generate_series(1, 90) g"""


@pytest.fixture
def dated(pipeline):
    pipeline.db(TABLE)
    return pipeline


def settle(pipeline, **settings):
    pipeline.configure(datasets={"public.t": settings})
    pipeline.sync()
    pipeline.assert_equal()


def paths(pipeline, where="true"):
    return {task.file.file_path for task in pipeline.table().scan(where).plan_files()}


def has_deletes(table, snapshot=None):
    return any(file.content != DataFileContent.DATA for file in live_files(table, snapshot))


def test_copying_rewrites_only_the_files_that_changed_and_no_snapshot_has_a_delete_file(dated):
    settle(dated, write_mode="copy_on_write", partition_by=["month(at)"])
    before = paths(dated)
    dated.db("UPDATE t SET v = -1 WHERE id = 1; DELETE FROM t WHERE id = 2")
    dated.sync()
    assert (len(before), len(before - paths(dated))) == (3, 1)
    dated.db("UPDATE t SET v = -2 WHERE id IN (1, 3); ALTER TABLE t ADD n int DEFAULT 5")
    dated.sync()
    dated.assert_equal()
    assert not any(has_deletes(dated.table(), each) for each in dated.table().snapshots())


def test_the_write_mode_of_a_live_table_can_be_switched_with_no_new_version(dated):
    settle(dated)
    dated.db("UPDATE t SET v = -1 WHERE id < 9")
    dated.sync()
    history = dated.changes()
    assert has_deletes(dated.table())
    dated.configure(write_mode="copy_on_write")
    settle(dated)
    assert (has_deletes(dated.table()), dated.changes()) == (False, history)
    dated.db("DELETE FROM t WHERE id = 1")
    settle(dated, write_mode="merge_on_read")
    assert has_deletes(dated.table())


def test_a_row_moves_between_partitions_and_a_new_partitioning_reaches_every_file(dated):
    settle(dated, partition_by="month(at)")
    dated.db("UPDATE t SET at = '2030-01-01' WHERE id = 1; UPDATE t SET at = NULL WHERE id = 2")
    dated.sync()
    assert dated.table().scan("at >= '2030-01-01'").to_arrow()["id"].to_pylist() == [1]
    assert len(paths(dated, "at IS NULL")) == 1
    settle(dated, partition_by=["bucket(4, id)"], sort_by=["v desc", "id"])
    files = live_files(dated.table())
    assert sorted(file.partition[0] for file in files) == [0, 1, 2, 3]
    assert len(paths(dated, "id = 5")) == 1
    for rows in (pq.read_table(file.file_path.removeprefix("file://")) for file in files):
        assert rows.equals(rows.sort_by([("v", "descending"), ("id", "ascending")]))
    settle(dated)
    assert len(paths(dated)) == 1


@pytest.mark.parametrize("change", ["RENAME v TO w", "DROP v", "ALTER v TYPE bigint", "ALTER v TYPE text"])
def test_a_partitions_column_may_be_renamed_dropped_or_retyped(dated, change):
    settle(dated, partition_by=["v"], sort_by=["v"])
    dated.db(f"DELETE FROM t WHERE id = 1; ALTER TABLE t {change}")
    dated.sync()
    dated.db("DELETE FROM t WHERE id = 2")
    dated.sync()
    dated.assert_equal()
    assert len(dated.table().spec().fields) == (change != "DROP v")


@pytest.mark.parametrize("seed", seeds(1))
def test_any_mix_of_settings_changes_and_upkeep_leaves_the_sources_rows(dated, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(partitioning, "_SPILL_BYTES", 1)
    for _ in range(10):
        low = rng.randrange(100)
        dated.db(f"""UPDATE t SET at = at + 20, v = v + 1 WHERE id % 9 = {low % 9};
            DELETE FROM t WHERE id % 23 = {low % 23};
            INSERT INTO t SELECT g, '2024-06-01', 0 FROM generate_series({low}, {low + 9}) g ON CONFLICT DO NOTHING""")
        settle(
            dated,
            write_mode=rng.choice(["copy_on_write", "merge_on_read", "merge_on_read"]),
            partition_by=rng.choice([[], ["month(at)"], ["month(at)"], ["v", "bucket(2, id)"]]),
            sort_by=rng.choice([[], ["at desc"]]),
            update_method=rng.choice(["cdc", "cdc", "cdc", "reload_and_compare"]),
        )
        if rng.random() < 0.3:
            dated.upkeep()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"partition_by": ["month(v)"]}, "month takes only date"),
        ({"partition_by": ["month(att)"]}, "Did you mean at?"),
        ({"sort_by": ["v"], "exclude_columns": ["v"]}, "exclude_columns leaves it out"),
    ],
)
def test_a_term_that_does_not_fit_is_refused(dated, settings, said):
    dated.configure(datasets={"public.t": settings})
    with pytest.raises(Exception, match=said):
        dated.sync()


def test_too_many_partitions_stop_the_dataset_until_the_setting_is_mended(dated):
    dated.configure(datasets={"public.t": {"partition_by": ["id"]}})
    with mock.patch.object(partitioning, "MOST_PARTITIONS", 50):
        assert "coarser transform" in dated.try_sync()["public.t"]
        settle(dated, partition_by=["v"])


def test_a_query_by_time_skips_most_files_of_the_changes_table(t):
    t.db("INSERT INTO t VALUES (1, 'early')")
    t.sync()
    [(noon,)] = t.db("SELECT now()")
    t.db("UPDATE t SET v = 'late'")
    t.sync()
    changes = t.table("t__changes")
    assert len(list(changes.scan().plan_files())) == 2
    assert len(list(changes.scan(f"hdr__from_timestamp > '{noon.isoformat()}'").plan_files())) == 1


def test_comments_descriptions_and_tags_reach_both_tables_and_leave_others_alone(dated):
    dated.db("COMMENT ON TABLE t IS 'All of it'; COMMENT ON COLUMN t.v IS 'A ''value''\nin é'")
    dated.configure(description="The shop", tags=["sales"])
    settle(dated, tags="pii")
    for table in map(dated.table, ("t", "t__changes")):
        assert [field.doc for field in table.schema().fields[:3]] == [None, None, "A 'value'\nin é"]
        said = {"comment": "All of it", "lakehouse.description": "The shop", "lakehouse.tags": "pii,sales"}
        assert table.properties.items() >= said.items()
    with dated.table().update_schema() as update:
        update.update_column("id", doc="A steward's")
    dated.db("COMMENT ON TABLE t IS NULL; COMMENT ON COLUMN t.v IS NULL; COMMENT ON COLUMN t.at IS 'When'")
    dated.configure(description=None, tags=None)
    settle(dated)
    assert [field.doc for field in dated.table().schema().fields[:3]] == ["A steward's", "When", None]
    assert not dated.table().properties.keys() & said.keys()
    snapshots = dated.table().snapshots()
    dated.sync()
    assert dated.table().snapshots() == snapshots


def test_upkeep_comes_to_an_end_on_sorted_rows_that_compress_well(pipeline):
    rows = "SELECT g, repeat('x', 100000) FROM generate_series(1, 1600) g"
    pipeline.db(f"CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t {rows}")
    pipeline.configure(history=False, datasets={"public.t": {"sort_by": ["id"]}})
    pipeline.sync()
    assert len(paths(pipeline)) > 2
    chores = list(itertools.islice(keep_up(pipeline.project.datasets([]), dry_run=False), 5))
    assert len(chores) < 5
