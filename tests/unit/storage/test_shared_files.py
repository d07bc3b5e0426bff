"""A large batch is encoded once for the current table and the changes table."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from connectors.iceberg import pending_commit
from connectors.iceberg.catalog import Lake
from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.parquet import numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.settings import LakeSettings
from tasks.header_columns import KEY, OPERATION
from tasks.storage.target.current import apply_with_history

COLUMNS = [(KEY, "string"), (OPERATION, "string"), ("n", "long"), ("note", "string")]
MIXED = ["aI", "bI", "aU", "cI", "bD"]


def stored(tmp_path, changes, *, history_columns=COLUMNS, size=1 << 20):
    """Checks both tables' rows. Returns the number of names that each of the history's files has on the disk."""
    lake = Lake(LakeSettings(location=str(tmp_path)))
    tables = [lake.create(name, numbered(each), {}) for name, each in (("n.t", COLUMNS), ("n.h", history_columns))]
    rows = [{KEY: key, OPERATION: op, "n": n, "note": str(n) * size} for n, (key, op) in enumerate(changes)]
    marked = [row | {"note": "moved"} if row[OPERATION] == "D" else row for row in rows]
    current, history = map(PendingCommit, tables)
    added = apply_with_history(
        current, history, KeyIndex(tmp_path / "index", KEY), *map(pa.Table.from_pylist, (rows, marked))
    )
    for each in (current, history):
        each.commit({}, {})
    found = [each.iceberg.scan().to_arrow().sort_by("n").to_pylist() for each in tables]
    live = [row for row in {row[KEY]: row for row in rows}.values() if row[OPERATION] != "D"]
    assert (added, found) == (len(live), [live, marked])
    paths = [Path(file.file_path.removeprefix("file://")) for file in tables[1].files()]
    assert [file.file_size_in_bytes for file in tables[1].files()] == list(map(os.path.getsize, paths))
    return sorted(path.stat().st_nlink for path in paths)


@pytest.mark.parametrize(
    ("changes", "links"),
    [(MIXED, [1, 2]), (["aI", "bI", "cI", "dI", "eI"], [2]), (["aI", "aU", "aU", "aU", "aD"], [1])],
)
def test_the_history_shares_the_live_rows_and_has_the_others_in_a_file_of_its_own(tmp_path, changes, links):
    assert stored(tmp_path, changes) == links


def test_a_file_that_cannot_be_linked_is_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(pending_commit, "hard_link", lambda *_: False)
    assert stored(tmp_path, MIXED) == [1, 1]


def test_tables_whose_field_ids_differ_share_no_file(tmp_path):
    assert stored(tmp_path, MIXED, history_columns=COLUMNS[::-1]) == [1]


def test_a_small_batch_adds_one_file_to_the_history(tmp_path):
    assert stored(tmp_path, MIXED, size=10) == [1]
