import os
import time
import tracemalloc
from collections import Counter

import pyarrow as pa
import pytest

from connectors.errors import LakehouseError
from connectors.object_store.local import LocalStore
from connectors.object_store.store import MissingObjectError
from connectors.threads import map_in_threads
from tasks.landing_zone.packs import PackWriter, erase_packed, packed_changes, read_index, read_slice
from tasks.landing_zone.records import START
from tasks.maintenance.pack_cleanup import PackCleanup
from tests.support.leaks import leaks
from tests.support.records import record_log


@pytest.fixture
def log(tmp_path):
    return record_log(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    counts, read = Counter(), LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda store, key: counts.update([key]) or read(store, key))
    return counts


def packed(log, record, **values):
    writer = PackWriter(log)
    files = {name: writer.add(name, (1, record), pa.table({"v": [value]}), 0) for name, value in values.items()}
    writer.flush()
    return files


def left(log):
    return sorted(
        (each.record, each.dataset) for f in log.store.list(log.packs) for each in read_index(log.store, f.key)
    )


def written(log, record, *datasets):
    log.state.number, log.state.heads = record, dict.fromkeys(datasets, (1, record))


def prune(cleanup, needed):
    return cleanup.prune(lambda dataset, _: dataset in needed, time.time() + 1, time.time() - 60)


def test_many_datasets_share_one_file_which_is_fetched_once(log, reads):
    files = packed(log, 1, **{f"t{n}": n for n in range(100)})
    found = map_in_threads("test", 8, lambda file: read_slice(log.store, file)["v"][0].as_py(), files.values())
    assert (found, list(reads.values())) == (list(range(100)), [1])


def test_a_full_pack_is_followed_by_another(log):
    values = {f"t{n}": os.urandom(60_000) for n in range(6)}
    files = packed(log, 1, **values)
    assert len(list(log.store.list(log.packs))) == 2
    assert {name: read_slice(log.store, file)["v"][0].as_py() for name, file in files.items()} == values


def test_what_lies_under_a_null_or_beside_a_slice_of_an_array_is_not_written(log, tmp_path):
    text = pa.array(["a", "SECRET", "b", "SECRET"])
    numbers = pa.array([b"12345678", b"SECRET12", b"12345678", b"SECRET12"], pa.binary(8))
    lists, validity = pa.array([["a"], ["SECRET"], ["b"], ["SECRET"]]), pa.py_buffer(b"\x0d")
    columns = [
        pa.Array.from_buffers(text.type, 4, [validity, *text.buffers()[1:]]),
        pa.Array.from_buffers(pa.int64(), 4, [validity, numbers.buffers()[1]]),
        pa.Array.from_buffers(lists.type, 4, [validity, lists.buffers()[1]], children=[lists.values]),
    ]
    rows, writer = pa.table(columns, names=["text", "number", "list"])[:3], PackWriter(log)
    file = writer.add("t", (1, 1), rows, 0)
    writer.flush()
    assert (read_slice(log.store, file), leaks(tmp_path, "SECRET")) == (rows, [])


def test_an_erased_slice_is_missing_and_every_other_stays(log, tmp_path):
    first, second = packed(log, 1, a="SECRET", b="kept"), packed(log, 2, a="later", b="kept too")
    read_slice(log.store, first["a"])
    assert leaks(tmp_path, "SECRET")
    erase_packed(log, "a", lambda place: place <= (1, 1))
    with pytest.raises(MissingObjectError):
        read_slice(log.store, first["a"])
    others = [read_slice(log.store, file)["v"][0].as_py() for file in (first["b"], *second.values())]
    assert (others, leaks(tmp_path, "SECRET")) == (["kept", "later", "kept too"], [])
    assert [rows["v"][0].as_py() for rows in packed_changes(log, "a", START)] == ["later"]
    assert [rows["v"][0].as_py() for rows in packed_changes(log, "b", (1, 1))] == ["kept too"]


def test_an_erasure_that_was_cut_short_reads_as_missing_and_is_finished_by_the_next(log):
    file = packed(log, 1, a="gone", b="kept")["a"]
    log.store.blank(file.key, [(file.offset + 20, 10)])
    with pytest.raises(MissingObjectError):
        read_slice(log.store, file)
    assert left(log) == [(1, "a"), (1, "b")]
    erase_packed(log, "a", lambda _: True)
    assert left(log) == [(1, "b")]


def test_erasure_deletes_a_pack_that_a_crash_left_unfinished(log, tmp_path):
    log.store.replace(key := f"{log.packs}/.1.tmp", b"SECRET")
    os.utime(tmp_path / key, (0, 0))
    erase_packed(log, "a", lambda _: True)
    assert log.store.read(key) is None


def test_a_damaged_pack_is_not_taken_for_erased(log):
    log.store.replace(packed(log, 1, a=1)["a"].key, b"cut short")
    with pytest.raises(LakehouseError, match="is damaged"):
        erase_packed(log, "a", lambda _: True)


def test_a_stalled_dataset_keeps_only_its_own_slices_and_they_are_not_read_at_every_round(log, reads):
    packed(log, 1, a=1, stalled=1), packed(log, 2, a=2, b=2)
    written(log, 2, "a", "b", "stalled")
    assert (prune(PackCleanup(log, dry_run=True), {"stalled"}), len(left(log))) == (3, 4)
    cleanup = PackCleanup(log, dry_run=False)
    assert (prune(cleanup, {"stalled"}), left(log)) == (3, [(1, "stalled")])
    reads.clear()
    assert (prune(cleanup, {"stalled"}), prune(cleanup, ()), reads) == (0, 1, {})
    assert list(log.store.list(log.packs)) == []


def test_datasets_that_catch_up_by_turns_lose_just_the_slices_that_they_have_passed(log):
    records, cleanup = range(1, 7), PackCleanup(log, dry_run=False)
    slices = [(record, name) for record in records for name in ("abc" if record % 3 else "ab")]
    for record in records:
        packed(log, record, **{name: 0 for each, name in slices if each == record})
    written(log, 6, *"abc")
    for steps in [(0, 0, 0), (2, 0, 0), (2, 3, 1), (2, 3, 1), (6, 4, 2), (6, 6, 4), (6, 6, 6)]:
        passed, before = dict(zip("abc", steps, strict=True)), len(left(log))
        count = cleanup.prune(lambda name, place, passed=passed: place[1] > passed[name], time.time() + 1, 0)
        assert left(log) == [(record, name) for record, name in slices if record > passed[name]]
        assert count == before - len(left(log))


def test_many_stalled_datasets_take_no_memory_for_each_of_their_slices(log):
    names, cleanup = [f"t{n}" for n in range(40)], PackCleanup(log, dry_run=False)
    for record in range(1, 26):
        packed(log, record, **dict.fromkeys(names, 0))
    written(log, 25, *names)
    tracemalloc.start()
    try:
        prune(cleanup, names)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50 * len(left(log)) == 50_000


def test_a_slice_that_its_record_lacks_goes_but_not_one_whose_record_is_still_to_come(log):
    packed(log, 1, a=1, orphan=1), packed(log, 2, a=2, orphan=2)
    written(log, 1, "a")
    prune(cleanup := PackCleanup(log, dry_run=False), {"a", "orphan"})
    assert left(log) == [(1, "a"), (2, "a"), (2, "orphan")]
    written(log, 2, "a")
    prune(cleanup, {"a", "orphan"})
    assert left(log) == [(1, "a"), (2, "a")]


def test_a_recent_pack_stays_for_those_who_still_read_it(log):
    packed(log, 1, a=1, b=1)
    PackCleanup(log, dry_run=False).prune(lambda *_: False, time.time() - 60, 0)
    assert len(left(log)) == 2
