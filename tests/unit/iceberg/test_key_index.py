"""The key index alone, beside a table that is only dictionaries."""

import random
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest

from connectors.iceberg import sorted_runs
from connectors.iceberg.key_index import NOWHERE, KeyIndex
from connectors.iceberg.pending_commit import Scanned

File = namedtuple("File", "file_path")
KEYS = [f"key {number}" for number in range(200)]


class Table:
    """What the index asks of a `PendingCommit`. `live` is the model: each key's file and position."""

    def __init__(self):
        self.live, self.rows, self.delete_files, self.scanned, self.written = {}, {}, [], [], 0

    @property
    def data_files(self):
        return list(map(File, self.rows))

    def named(self, names):
        return names

    def scan(self, _, files, deleted):
        for (path,) in files:
            self.scanned.append(path)
            keys = self.rows[path]
            kept = [at for at, key in enumerate(keys) if deleted == {} or self.live.get(key) == (path, at)]
            if kept:
                yield Scanned(path, np.array(kept), pa.table({"id": [keys[at] for at in kept]}))

    def append(self, keys):
        self.written += 1
        path = f"data-{self.written}"
        self.rows[path] = keys
        self.live |= {key: (path, at) for at, key in enumerate(keys)}
        return File(path)

    def delete(self, keys):
        if [self.live.pop(key) for key in keys if key in self.live]:
            self.written += 1
            self.delete_files.append(File(f"deletes-{self.written}"))

    def compact(self):
        self.rows, self.delete_files = {}, []
        self.append(list(self.live))


def apply(index, table, written=(), deleted=()):
    """One batch of changes, as storage makes it."""
    index.follow(table)
    table.delete([*written, *deleted])
    data = [(table.append(list(written)), np.arange(len(written)))] if written else []
    index.record(index.digests(pa.array([*written, *deleted])), data, table)


def located(index):
    places, paths = index.locate(index.digests(pa.array(KEYS))).tolist(), index.paths()
    found = ((key, place) for key, place in zip(KEYS, places, strict=True) if place != NOWHERE)
    return {key: (paths[place >> 32], place & 0xFFFFFFFF) for key, place in found}


def reopened(folder, table):
    index, table.scanned = KeyIndex(folder, "id"), []
    index.follow(table)
    return index


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(sorted_runs, "ENTRIES_AT_ONCE", 32)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def table():
    return Table()


@pytest.fixture
def index(tmp_path, table):
    """A saved one, of a table that has a load, a later data file and a delete file."""
    table.append(KEYS[:100])
    made = KeyIndex(tmp_path, "id")
    apply(made, table, written=KEYS[:5], deleted=KEYS[5:10])
    made.save()
    return made


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_a_dictionary_through_changes_compactions_and_restarts(tmp_path, table, seed, monkeypatch):
    if seed % 2:
        # Its larger runs are then searched a slice at a time.
        monkeypatch.setattr("connectors.iceberg.key_index._KEPT_MAPPED_BYTES", 1000)
        monkeypatch.setattr("connectors.iceberg.key_index._SLICE_BYTES", 300)
    chance, index = random.Random(seed), KeyIndex(tmp_path, "id")
    for _ in range(40):
        keys = chance.sample(KEYS, chance.choice([1, 3, 10, 80]))
        match chance.choice(["change"] * 5 + ["load", "compact", "another writer", "restart", "crash"]):
            case "change":
                cut = chance.randint(0, len(keys))
                apply(index, table, keys[:cut], keys[cut:])
            case "load":
                table.append([key for key in keys if key not in table.live])
            case "compact":
                table.compact()
                index.note_rewrites(table)
            case "another writer":
                table.delete(keys)
            case "restart":
                index.save()
                index = KeyIndex(tmp_path, "id")
            case "crash":
                index = KeyIndex(tmp_path, "id")
        index.follow(table)
        assert located(index) == table.live


def test_a_key_has_its_newest_place_and_a_deleted_one_has_none(index):
    places = located(index)
    assert (places[KEYS[4]], places[KEYS[10]]) == (("data-3", 4), ("data-1", 10))
    assert places.keys() == {*KEYS[:5], *KEYS[10:100]}


def test_runs_are_merged_so_that_they_stay_few(tmp_path, index, table):
    for key in KEYS[100:]:
        apply(index, table, [key])
    index.save()
    assert len(list(tmp_path.glob("*.run"))) <= 4
    assert located(index) == table.live


def test_deleted_keys_take_no_room_once_all_runs_are_merged(tmp_path, index, table):
    apply(index, table, deleted=KEYS)
    index.save()
    assert (located(index), list(tmp_path.glob("*.run"))) == ({}, [])


def test_a_reopened_index_reads_only_the_data_files_that_are_new(tmp_path, index, table):
    new = table.append(KEYS[100:110])
    assert located(reopened(tmp_path, table)) == table.live
    assert table.scanned == [new.file_path]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda _, table: table.delete(KEYS[20:21]), id="another delete file"),
        pytest.param(lambda _, table: table.compact(), id="other data files"),
        pytest.param(lambda folder, _: next(folder.glob("*.run")).unlink(), id="a lost run"),
        pytest.param(lambda folder, _: next(folder.glob("*.run")).write_bytes(bytes(24)), id="a short run"),
        pytest.param(lambda folder, _: next(folder.glob("*.json")).write_text("{"), id="a damaged state"),
    ],
)
def test_it_is_rebuilt_when_it_cannot_be_true_of_the_table(tmp_path, index, table, spoil):
    spoil(tmp_path, table)
    assert located(reopened(tmp_path, table)) == table.live
    assert table.scanned == list(table.rows)


def test_it_is_rebuilt_when_copies_that_it_never_took_in_are_gone(tmp_path, index, table):
    table.compact()
    index.note_rewrites(table)
    index.save()
    del table.live[KEYS[20]]
    table.compact()
    assert located(reopened(tmp_path, table)) == table.live


def test_a_discarded_index_leaves_no_digest_and_no_seed(tmp_path, index):
    before = index.digests(pa.array(KEYS))
    index.discard()
    assert list(tmp_path.glob("*.run")) == []
    assert not np.array_equal(KeyIndex(tmp_path, "id").digests(pa.array(KEYS)), before)


def test_digests_that_share_their_first_half_are_told_apart():
    entries = sorted_runs.in_order(np.array([[7, 3], [7, 1], [2**63, 0], [7, 2]], np.uint64))
    wanted = np.array([[7, 3], [7, 4], [2**63, 0], [0, 0], [2**64 - 1, 0]], np.uint64)
    assert sorted_runs.find(entries, wanted).tolist() == [2, -1, 3, -1, -1]
