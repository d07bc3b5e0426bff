"""What a commit keeps in memory is what reading its files gives."""

from pathlib import Path

import fastavro
import numpy as np
import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException

from connectors.iceberg.catalog import Lake
from connectors.iceberg.parquet import numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.settings import LakeSettings


@pytest.fixture
def lake(tmp_path):
    lake = Lake(LakeSettings(location=str(tmp_path)))
    lake.create("n.t", numbered([("id", "long")]), {})
    return lake


def add_rows(table, *ids):
    pending = PendingCommit(table)
    [file] = pending.append([pa.table({"id": ids})], ["id"])
    pending.delete([(file.file_path, np.array([0]))])
    pending.remove(pending.data_files[:-3])
    pending.commit({}, {})


def test_a_table_that_was_committed_to_is_as_one_that_is_loaded_afresh(lake):
    table = lake.table("n.t")
    for number in range(14):
        add_rows(table, number, number + 100)
        fresh = lake.table("n.t")
        assert table.iceberg.metadata.model_dump_json() == fresh.iceberg.metadata.model_dump_json()
        assert repr(table.manifests()) == repr(fresh.manifests())
        assert (table.files(), table.ages()) == (fresh.files(), fresh.ages())
    assert sorted(fresh.iceberg.scan().to_arrow()["id"].to_pylist()) == [111, 112, 113]


def test_a_commit_reads_back_nothing_that_the_last_one_wrote(lake, tmp_path):
    table = lake.table("n.t")
    for number in range(5):
        add_rows(table, number)
        for path in (tmp_path / "n/t/metadata").iterdir():
            path.unlink()
    assert len(PendingCommit(table).data_files) == 3


def test_a_delete_manifest_says_so_in_its_header_and_in_the_manifest_list(lake):
    add_rows(table := lake.table("n.t"), 1)

    def read(url):
        with Path(url.removeprefix("file://")).open("rb") as file:
            reader = fastavro.reader(file)
            return reader.metadata, list(reader)

    _, listed = read(table.iceberg.current_snapshot().manifest_list)
    found = [(each["content"], read(each["manifest_path"])[0]["content"]) for each in listed]
    assert found == [(0, "data"), (1, "deletes")]


def test_a_commit_keeps_anothers_property_and_fails_on_anothers_snapshot(lake):
    ours, stale = lake.table("n.t"), lake.table("n.t")
    lake.table("n.t").iceberg.transaction().set_properties(theirs="yes").commit_transaction()
    add_rows(ours, 1)
    assert lake.table("n.t").properties["theirs"] == "yes"
    with pytest.raises(CommitFailedException):
        add_rows(stale, 2)
