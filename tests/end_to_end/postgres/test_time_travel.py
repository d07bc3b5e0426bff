"""Another engine that reads a table as of a time gets the rows of that time, or an error."""

import time
from datetime import UTC, datetime

import pytest
from pyiceberg.table import Table

from tests.support import readers
from tests.support.catalogs import glue_lake, moto, rest_lake
from tests.support.pipeline import Pipeline
from tests.support.pipes import Pipes


def commit_rows(pipeline, ids):
    """One commit for each. Gives, by the number of rows, a time in milliseconds at which the table had them."""
    times = {}
    for id_ in ids:
        pipeline.db("INSERT INTO t VALUES (%s)", [id_])
        pipeline.sync()
        times[id_] = time.time_ns() // 1_000_000
    return times


def rows_by_pyiceberg(table, times):
    found = {count: table.snapshot_as_of_timestamp(at) for count, at in times.items()}
    return {count: len(table.scan(snapshot_id=each.snapshot_id).to_arrow()) for count, each in found.items() if each}


def rows_by_duckdb(table, times, folder):
    """It looks at the snapshots, and not at their log. Before the first, any table is empty to it."""
    found, path = {}, table.metadata_location.removeprefix("file://")
    with readers.duckdb(folder) as reader:
        for count, at in times.items():
            moment = datetime.fromtimestamp(at / 1000, UTC).replace(tzinfo=None)
            sql = f"SELECT count(*) FROM iceberg_scan('{path}', snapshot_from_timestamp = TIMESTAMP '{moment}')"
            [(found[count],)] = reader.run(sql)
    return {count: rows for count, rows in found.items() if rows}


def leave_a_hole(table: Table):
    """As PyIceberg's expiry does: the first two snapshots stay in the log, and the third goes."""
    table.maintenance.expire_snapshots().by_id(table.snapshots()[2].snapshot_id).commit()
    assert table.history()[1].snapshot_id == table.snapshots()[1].snapshot_id


def keeping(pipeline, upkeep):
    pipeline.lake["upkeep"] = upkeep
    pipeline.configure()
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY)")
    pipeline.sync()
    return pipeline


def test_time_travel_after_expiry_never_gives_an_earlier_snapshots_rows(pipeline, tmp_path):
    times = commit_rows(keeping(pipeline, {"keep_snapshots": 3}), range(1, 13))
    for table in map(pipeline.table, ("t", "t__changes")):
        for found in (rows_by_pyiceberg(table, times), rows_by_duckdb(table, times, tmp_path)):
            assert found == {count: count for count in range(min(found), 13)}
            assert 1 < min(found) <= 11


@pytest.mark.parametrize("catalog", ["sql", "glue", "rest"])
def test_time_travel_does_not_fall_back_on_a_tagged_snapshot(db, s3, tmp_path, catalog):
    with moto() as glue:
        lake = {"sql": lambda: None, "glue": lambda: glue_lake(s3, glue), "rest": lambda: rest_lake(s3)}[catalog]()
        with Pipeline(db, tmp_path, lake=lake) as pipeline:
            times = commit_rows(keeping(pipeline, {"keep_snapshots": 2}), [1])
            table = pipeline.table()
            table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
            times |= commit_rows(pipeline, [2, 3, 4])
            pipeline.upkeep()
            assert rows_by_pyiceberg(pipeline.table(), times) == {4: 4}
            assert len(pipeline.table().scan().use_ref("first").to_arrow()) == 1


@pytest.mark.parametrize("upkeep", ["by hand", "in the daemon", "turned off"])
def test_a_stored_tables_hole_is_mended_with_nothing_new_to_expire(pipeline, tmp_path, upkeep):
    times = commit_rows(keeping(pipeline, upkeep != "turned off"), range(1, 5))
    for name in ("t", "t__changes"):
        leave_a_hole(pipeline.table(name))
    pipeline.upkeep() if upkeep == "by hand" else pipeline.sync()
    for table in map(pipeline.table, ("t", "t__changes")):
        assert rows_by_pyiceberg(table, times) == {3: 3, 4: 4}
        if upkeep == "turned off":
            assert len(table.snapshots()) == 4
        else:
            assert rows_by_duckdb(table, times, tmp_path) == {3: 3, 4: 4}


@pytest.mark.parametrize("upkeep", ["by hand", "in the daemon"])
def test_a_deselected_datasets_hole_is_mended_too(pipeline, upkeep):
    times = commit_rows(keeping(pipeline, {"keep_files": "1ms"}), range(1, 5))
    pipeline.db("CREATE TABLE u(id int PRIMARY KEY)")
    pipeline.configure(exclude=["public.t"])
    pipeline.sync()
    leave_a_hole(pipeline.table())
    pipeline.cli("upkeep") if upkeep == "by hand" else pipeline.sync()
    assert rows_by_pyiceberg(pipeline.table(), times) == {3: 3, 4: 4}


@pytest.mark.parametrize("upkeep", ["by hand", "at its next run"])
def test_a_pipes_table_has_no_hole(tmp_path, upkeep):
    pipes, times = Pipes(tmp_path), {}
    pipes.write("in.csv", "id\n1\n")
    for count in range(1, 5):
        pipes.run(sources={"rows": {"file": "in.csv"}}, target={"table": "out.t", "mode": "append"})
        times[count] = time.time_ns() // 1_000_000
    with pipes.catalog() as catalog:
        leave_a_hole(catalog.load_table("out.t"))
        pipes.cli("upkeep") if upkeep == "by hand" else pipes.run()
        assert rows_by_pyiceberg(catalog.load_table("out.t"), times) == {4: 4}
