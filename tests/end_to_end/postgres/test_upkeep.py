"""Upkeep bounds what the lake holds, and never touches what is needed."""

import copy
import os
import time
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq

from tasks.landing_zone.packs import slices_in
from tests.support.servers import wait_until

DAY = 86_400


def with_upkeep(pipeline, upkeep):
    pipeline.lake["upkeep"] = upkeep
    pipeline.configure(batch_interval="1ms")
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t SELECT g, '' FROM generate_series(0, 49) g")
    pipeline.sync()
    return pipeline


def update_one_by_one(pipeline, count):
    """Each in a batch of its own."""
    with pipeline.daemon_in_a_thread() as daemon:
        done = pipeline.dataset().updates
        for n in range(1, count + 1):
            pipeline.db("UPDATE t SET v = %s WHERE id = %s", [str(done + n), n % 50])

            def is_stored(total=done + n):
                report = daemon.reports["shop_storage"].datasets.get("public.t")
                return report and report.counts and report.counts.updates == total

            wait_until(is_stored, pause=0.002)


def live_files(table):
    entries = (
        entry for each in table.current_snapshot().manifests(table.io) for entry in each.fetch_manifest_entry(table.io)
    )
    return [entry.data_file for entry in entries]


def on_disk(pipeline, folder=""):
    return {path for path in (pipeline.folder / "lake" / folder).rglob("*") if path.is_file()}


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def assert_every_snapshot_reads(table):
    for snapshot in table.snapshots():
        table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()


def test_many_small_batches_leave_bounded_files_manifests_and_snapshots(pipeline, monkeypatch):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 10)
    with_upkeep(pipeline, {"keep_files": "1s"})
    update_one_by_one(pipeline, 200)
    pipeline.assert_equal()
    assert [v for _, v in pipeline.changes("t", "v")[50:]] == [str(n) for n in range(1, 201)]
    for table in (pipeline.table("t"), pipeline.table("t__changes")):
        assert len(live_files(table)) <= 20
        assert len(table.current_snapshot().manifests(table.io)) <= 24
        assert len(table.snapshots()) <= 36
        assert_every_snapshot_reads(table)
    time.sleep(1)
    pipeline.sync()
    assert len(on_disk(pipeline, "shop_public")) < 400
    assert on_disk(pipeline, "landing/shop/cdc/data") == set()
    assert len(on_disk(pipeline, "landing/shop/cdc/records")) <= 10
    before = pipeline.table().metadata_location
    pipeline.sync()
    assert pipeline.table().metadata_location == before


def test_no_delete_file_names_a_data_file_that_is_gone(pipeline):
    with_upkeep(pipeline, {})
    for _ in range(4):
        update_one_by_one(pipeline, 5)
        table = pipeline.table()
        files = live_files(table)
        named = {
            path
            for file in files
            if file.content == 1
            for path in pq.read_table(file.file_path.removeprefix("file://"))["file_path"].to_pylist()
        }
        assert named <= {file.file_path for file in files}
    assert "replace" in {snapshot.summary.operation.value for snapshot in table.snapshots()}


def test_a_data_file_with_many_deletes_gets_one_delete_file_of_its_own(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.db("INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 30000) g")
    pipeline.sync()
    [loaded] = live_files(pipeline.table())
    pipeline.db("INSERT INTO t SELECT g, md5(g::text) FROM generate_series(30001, 31000) g")
    pipeline.sync()
    for step in range(15):
        pipeline.db("DELETE FROM t WHERE id %% 100 = %s", [step])
        pipeline.sync()
    named = [
        (set(pq.read_table(file.file_path.removeprefix("file://"))["file_path"].to_pylist()), file.record_count)
        for file in live_files(pipeline.table())
        if file.content == 1
    ]
    assert [count for paths, count in named if loaded.file_path in paths] == [15 * 300]
    assert ({loaded.file_path}, 15 * 300) in named
    pipeline.assert_equal()


def test_a_file_is_rewritten_only_once_enough_of_it_is_deleted(pipeline):
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY, v text)")
    pipeline.db("INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 20000) g")
    pipeline.sync()
    [loaded] = live_files(pipeline.table())
    pipeline.db("DELETE FROM t WHERE id % 10 = 0")
    pipeline.sync()
    assert loaded in live_files(pipeline.table())
    pipeline.db("DELETE FROM t WHERE id % 2 = 0")
    pipeline.sync()
    assert [(file.content, file.record_count) for file in live_files(pipeline.table())] == [(0, 10_000)]
    pipeline.db("UPDATE t SET v = 'x' WHERE id < 100")
    pipeline.sync()
    pipeline.assert_equal()


def test_it_can_be_turned_off_and_run_by_hand(pipeline):
    with_upkeep(pipeline, "false")
    update_one_by_one(pipeline, 30)
    assert len(pipeline.table().snapshots()) == 31
    before, history = on_disk(pipeline), pipeline.changes()
    planned = pipeline.cli("upkeep", "--dry-run").stdout
    assert "shop_public.t: would rewrite 31 data files and 30 delete files" in planned
    assert "would expire" in planned
    assert "public.t: would prune 31 landing files" in planned
    assert on_disk(pipeline) == before
    assert "shop_public.t: rewrite 31 data files" in pipeline.cli("upkeep").stdout
    assert [len(live_files(pipeline.table(name))) for name in ("t", "t__changes")] == [1, 1]
    assert {path for path in before if "shop_public" in path.parts} <= on_disk(pipeline)
    assert pipeline.cli("upkeep").stdout == "Nothing needs doing.\n"
    assert pipeline.changes() == history
    update_one_by_one(pipeline, 1)
    pipeline.assert_equal()


def test_files_go_only_when_no_reader_of_the_last_keep_files_can_need_them(pipeline):
    with_upkeep(pipeline, {"keep_snapshots": 1})
    update_one_by_one(pipeline, 3)
    reader, expected = pipeline.table(), pipeline.rows()
    needed = [Path(file.file_path.removeprefix("file://")) for file in live_files(reader)]
    update_one_by_one(pipeline, 1)
    pipeline.upkeep()
    assert reader.current_snapshot() not in pipeline.table().snapshots()
    rows = reader.scan().to_arrow()
    assert sorted(zip(rows["id"].to_pylist(), rows["v"].to_pylist(), strict=True)) == expected
    age(needed, 3600)
    with mock.patch("time.time", return_value=time.time() + 2 * 3600):
        pipeline.upkeep()
    assert [path for path in needed if path.exists()] == []
    pipeline.assert_equal()


def test_only_old_orphans_of_this_table_are_removed(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    root = t.folder / "lake" / "shop_public"
    kept = [root / "t2/data/a.parquet", root / "t/notes.txt", root / "t/metadata/version-hint.text"]
    orphan, fresh = root / "t/data/orphan.parquet", root / "t/data/uncommitted.parquet"
    for path in (*kept, orphan, fresh):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    age(on_disk(t) - {fresh}, 10 * DAY)
    age([fresh], DAY)
    before = on_disk(t, "shop_public")
    t.upkeep()
    assert before - on_disk(t, "shop_public") == {orphan}


def test_a_live_file_is_kept_however_its_path_is_spelt(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    table = t.table()
    [file] = live_files(table)
    other = Path(file.file_path.removeprefix("file://")).with_name("theirs.parquet")
    other.write_bytes(Path(file.file_path.removeprefix("file://")).read_bytes())
    with table.transaction() as transaction, transaction.update_snapshot().overwrite() as overwrite:
        overwrite.delete_data_file(file)
        respelt = copy.deepcopy(file)
        respelt[1] = f"file:{other.parent}/../data/{other.name}"
        overwrite.append_data_file(respelt)
    age(on_disk(t), 10 * DAY)
    t.upkeep()
    assert t.rows() == [(1, "a")]


def test_a_shared_location_is_refused(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    theirs = t.catalog.create_table("shop_public.theirs", t.table().schema(), t.table().location())
    theirs.append(t.table().scan().to_arrow())
    age(on_disk(t), 10 * DAY)
    before = on_disk(t, "shop_public")
    assert "shares its location" in t.cli("upkeep", status=1).stderr
    assert before <= on_disk(t, "shop_public")


def test_a_tagged_snapshot_stays_readable(pipeline):
    with_upkeep(pipeline, {"keep_snapshots": 1, "keep_files": "1ms"})
    table = pipeline.table()
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    update_one_by_one(pipeline, 10)
    age(on_disk(pipeline), 10 * DAY)
    pipeline.upkeep()
    table = pipeline.table()
    assert len(table.snapshots()) == 2
    assert set(table.scan().use_ref("first").to_arrow()["v"].to_pylist()) == {""}


def test_progress_survives_a_rewrite_and_expiry_by_others(t):
    t.db("INSERT INTO t VALUES (1, 'a')")
    t.sync()
    for name in ("t", "t__changes"):
        table = t.table(name)
        table.overwrite(table.scan().to_arrow())
        table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in table.snapshots()[:-1]]).commit()
    t.db("UPDATE t SET v = 'b'")
    t.sync()
    assert (t.rows(), t.changes()) == ([(1, "b")], [("I", 1, "a"), ("U", 1, "b")])


def test_what_storage_has_not_passed_is_never_pruned_and_pins_no_other_datasets_files(pipeline, monkeypatch):
    monkeypatch.setattr("tasks.landing_zone.log.CHECKPOINT_EVERY", 2)
    pipeline.configure(datasets={"public.held": {"on_schema_change": "suspend"}})
    pipeline.db("CREATE TABLE t(id int PRIMARY KEY); CREATE TABLE held(id int PRIMARY KEY)")
    pipeline.sync()
    pipeline.db("ALTER TABLE held ADD v text")
    for id_ in range(4):
        pipeline.db(f"INSERT INTO t VALUES ({id_}); INSERT INTO held VALUES ({id_})")
        assert list(pipeline.try_sync()) == ["public.held"]
        pipeline.upkeep()
    files = on_disk(pipeline, "landing/shop/cdc/data")
    packs = {path for path in files if path.suffix == ".pack"}
    assert {path.parent.name.rpartition("-")[0] for path in files - packs} <= {"public_held"}
    assert {each.dataset for path in packs for each in slices_in(path.read_bytes(), "")} == {"public.held"}
    pipeline.cli("resume")
    pipeline.sync()
    assert pipeline.changes("held", "id") == [("I", id_) for id_ in range(4)]


def test_a_removed_datasets_landing_files_go_and_it_can_still_come_back(t):
    t.db("CREATE TABLE u(id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a')")
    t.sync("shop_landing")
    t.configure(exclude=["public.t"])
    t.sync()
    t.upkeep()
    assert on_disk(t, "landing/shop/cdc/data") == set()
    t.configure(exclude=None)
    t.sync()
    assert t.changes() == [("i", 1, "a")]


def test_retention_removes_only_versions_that_had_ended_before_it(t):
    t.db("INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old'), (4, 'open')")
    t.db("UPDATE t SET v = 'ended lately' WHERE id = 1; DELETE FROM t WHERE id = 2")
    t.sync()
    first = t.table().current_snapshot().parent_snapshot_id
    t.db("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 3")
    t.sync()
    t.upkeep()
    assert len(t.changes()) == 8
    [*_, (_, old), _, (_, new)] = t.changes("t", "hdr__from_timestamp")
    t.configure(history_retention="1d")
    with mock.patch("tasks.maintenance.table_maintenance.time") as clock:
        clock.time.return_value = (old + (new - old) / 2).timestamp() + DAY
        t.sync()
    assert t.changes() == [("I", 3, "old"), ("I", 4, "open"), ("U", 1, "ended lately"), ("U", 1, "new"), ("D", 3, None)]
    t.configure(history_retention=None)
    t.table().manage_snapshots().rollback_to_snapshot(first).commit()
    t.sync()
    assert t.rows() == [(1, "new"), (4, "open")]
