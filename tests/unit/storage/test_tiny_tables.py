"""A tiny current table is written whole, with the rows that delete files would have left."""

import random

import pyarrow as pa
import pytest

from connectors.iceberg.catalog import Lake
from connectors.iceberg.key_index import KeyIndex
from connectors.iceberg.parquet import numbered
from connectors.iceberg.pending_commit import PendingCommit
from connectors.iceberg.settings import LakeSettings
from tasks.header_columns import KEY, OPERATION
from tasks.storage.target.current import apply_versions, is_worth_rewriting, rewrite_with_versions


@pytest.fixture
def table(tmp_path):
    fields = numbered([(KEY, "string"), (OPERATION, "string"), ("n", "long")])
    return Lake(LakeSettings(location=str(tmp_path))).create("n.t", fields, {})


def versions(changes):
    return pa.table(list(map(list, zip(*changes, strict=True))), names=[KEY, OPERATION, "n"])


def test_rewrites_and_delete_files_can_follow_each_other_in_any_order(table, tmp_path):
    chance, index, expected = random.Random(1), KeyIndex(tmp_path / "index", KEY), {}
    for _ in range(25):
        pending = PendingCommit(table)
        for _ in range(chance.randint(1, 2)):
            changes = [(chance.choice("abcd"), chance.choice("IUD"), chance.randrange(999)) for _ in range(4)]
            before = len(expected)
            for key, operation, n in changes:
                expected.pop(key, None)
                expected |= {} if operation == "D" else {key: n}
            if chance.random() < 0.5:
                assert apply_versions(pending, index, versions(changes)) == len(expected) - before
            else:
                assert rewrite_with_versions(pending, versions(changes)) == len(expected) - before
                assert (len(pending.data_files), pending.delete_files) == (bool(expected), [])
        pending.commit({}, {})
        index.save()
        rows = table.iceberg.scan().to_arrow().to_pylist()
        assert sorted((row[KEY], row["n"]) for row in rows) == sorted(expected.items())


@pytest.mark.parametrize(("rows", "operation", "expected"), [(9, "U", True), (9, "I", False), (10_000, "U", False)])
def test_only_a_tiny_table_is_rewritten_and_never_for_inserts_alone(table, rows, operation, expected):
    pending = PendingCommit(table)
    pending.place(versions((str(n), "L", 0) for n in range(rows)))
    assert is_worth_rewriting(pending, versions([("1", operation, 1)])) == expected
