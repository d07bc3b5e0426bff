"""A batch that is read from a table is bounded by what it decodes to, however little its file holds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from connectors.iceberg import parquet
from connectors.iceberg.catalog import Lake
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.settings import LakeSettings

MOST = 2 * parquet.BATCH_BYTES + (1 << 20)
LARGE = "x" * (1 << 20)
COLUMNS = {
    "repeated": ("string", lambda: pa.repeat(LARGE, 120)),
    "skewed": ("string", lambda: pa.array(["a", None] * 20_000 + [LARGE] * 120 + ["b"] * 20_000)),
    "listed": ("list<string>", lambda: pa.array([[LARGE, None, "a"], None, [], ["b"]] * 120)),
    "null": ("decimal(38,0)", lambda: pa.nulls(5_000_000, pa.decimal128(38, 0))),
}


@pytest.fixture
def lake(tmp_path):
    return Lake(LakeSettings(location=str(tmp_path / "lake"), cache=str(tmp_path / "cache")))


def assert_read_in_bounded_batches(draft, values):
    [file] = draft.data_files
    scanned = (each.rows for each in draft.scan(draft.fields))
    for batches in (scanned, draft.take(file.file_path, np.arange(len(values)), draft.fields)):
        start = 0
        for rows in batches:
            assert rows.get_total_buffer_size() <= MOST
            assert rows["v"].combine_chunks().equals(values[start : start + len(rows)])
            start += len(rows)
        assert start == len(values)


@pytest.mark.parametrize("kind", COLUMNS)
def test_values_that_we_stored_in_little_room_are_read_in_bounded_batches(lake, kind):
    type_, make = COLUMNS[kind]
    draft, values = PendingCommit(lake.create("a.t", parquet.numbered([("v", type_)]), {})), make()
    draft.append([pa.table({"v": values})], ["v"])
    assert_read_in_bounded_batches(draft, values)


@pytest.mark.parametrize("kind", COLUMNS)
def test_another_writers_large_row_group_is_read_in_bounded_batches(lake, kind):
    type_, make = COLUMNS[kind]
    table, values = (
        lake.create("a.t", parquet.numbered([("v", type_)]), {"write.parquet.row-group-limit": "9999999"}),
        make(),
    )
    table.iceberg.append(pa.table({"v": values}))
    assert_read_in_bounded_batches(PendingCommit(lake.table("a.t")), values)


def test_columns_that_a_file_lacks_count_towards_a_batch(lake):
    fields = parquet.numbered([("id", "long"), *((f"c{n}", "long") for n in range(400))])
    draft = PendingCommit(lake.create("a.t", fields, {}))
    draft.append([pa.table({"id": np.arange(30_000)})], ["id"])
    sizes, sums = zip(
        *((each.rows.nbytes, pc.sum(each.rows["id"]).as_py()) for each in draft.scan(fields)), strict=True
    )
    assert max(sizes) <= MOST
    assert sum(sums) == sum(range(30_000))
