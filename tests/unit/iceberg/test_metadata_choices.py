"""Which metadata file was committed, and which entries of a snapshot log can be trusted."""

import pytest
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.snapshots import Snapshot, SnapshotLogEntry
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

from connectors.iceberg.metadata_files import MetadataFile, last_committed
from connectors.iceberg.pointers import Pointer
from connectors.iceberg.snapshot_log import unbroken_log

EMPTY = new_table_metadata(Schema(), UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, "file:///t")


def path(name):
    return name and f"file:///t/metadata/{name}.metadata.json"


@pytest.mark.parametrize(
    ("newest", "noted", "expected"),
    [
        ([("5-a", "4-a", True), ("5-b", "4-a", False)], "5-a", "5-a"),
        ([("6-a", "5-a", True), ("6-b", "5-a", True)], "5-a", "5-a"),
        ([("9-a", "8-a", True)], "5-a", "8-a"),
        ([("6-a", "5-a", False)], "5-a", None),
        ([("7-a", "6-a", True), ("7-b", "6-b", True)], "5-a", None),
        ([("6-a", "5-a", False)], None, "6-a"),
        ([("6-a", "5-a", True), ("6-b", "5-a", True)], None, None),
    ],
)
def test_a_file_is_taken_only_if_nothing_casts_doubt_on_its_commit(newest, noted, expected):
    files = [MetadataFile(Pointer.to("a.t", path(name), EMPTY), path(parent), ours) for name, parent, ours in newest]
    assert last_committed(files, path(noted)) == path(expected)


@pytest.mark.parametrize(
    ("parents", "log", "kept"),
    [
        ({}, [], []),
        ({1: None, 2: 1, 3: 2}, [1, 2, 3], [1, 2, 3]),
        ({1: None, 3: None, 4: 3}, [1, 3, 4], [3, 4]),
        ({1: None, 3: 2}, [1, 2, 3], [3]),
        ({1: None, 2: 1, 3: 1}, [1, 2, 1, 3], [1, 2, 1, 3]),
        ({1: None, 3: 1}, [1, 1, 3], [1, 3]),
        ({1: None, 2: 1, 4: 1}, [1, 2, 1, 4], [1, 4]),
    ],
    ids=["empty", "whole", "hole", "expired", "rollback", "expired rollback", "hole before a rollback"],
)
def test_the_log_starts_after_the_last_snapshot_that_may_be_missing(parents, log, kept):
    snapshots = [
        Snapshot(snapshot_id=id_, parent_snapshot_id=parent, sequence_number=id_, manifest_list="")
        for id_, parent in parents.items()
    ]
    entries = [SnapshotLogEntry(snapshot_id=id_, timestamp_ms=at) for at, id_ in enumerate(log)]
    past = {"snapshots": snapshots, "snapshot_log": entries, "last_sequence_number": max(parents, default=0)}
    assert [each.snapshot_id for each in unbroken_log(EMPTY.model_copy(update=past))] == kept
