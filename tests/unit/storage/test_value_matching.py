import struct

import pyarrow as pa
import pytest

from connectors.iceberg.parquet import IcebergField
from tasks.storage.apply.value_matching import ValueMatcher


def matches(value, row):
    return ValueMatcher(pa.table({"k": [value]})).matches(pa.table({"k": pa.array([row], pa.string())}))[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a", "A "),
        ("e", "É"),
        ("müller", "MUELLER"),
        ("müller", "myller"),
        ("straße", "strasse"),
        ("xå", "xaa"),
        ("mu\u0308", "my"),
        ("a\0b", "ab"),
        ("ｋ", "\u212a"),  # noqa: RUF001
        ("Ёж", "еж"),
        ("ЙОД", "иод"),
        ("ivlivs", "julius"),
    ],
)
def test_texts_that_some_collation_finds_equal_match(one, other):
    assert (matches(one, other), matches(other, one)) == (True, True)


@pytest.mark.parametrize(
    ("one", "other"), [("a", "ab"), ("北京", "上海"), ("дом", "лес"), ("andré", "bob"), ("é", None)]
)
def test_other_texts_do_not(one, other):
    assert not matches(one, other)


def test_a_row_must_match_one_combination_whole():
    matcher = ValueMatcher(pa.table({"a": [1, 2], "b": ["x", "z"]}))
    rows = pa.table({"a": [1, 1, 2, None, 1], "b": ["X", "z", "z", "x", "é"]})
    assert matcher.matches(rows).tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("least", "greatest", "may"), [(-9, -5, True), (-4, 99, False), (100, 100, True), (101, 200, False)]
)
def test_a_file_is_skipped_if_no_value_is_within_its_bounds(least, greatest, may):
    test = ValueMatcher(pa.table({"a": [100, -5]})).bounds_test([IcebergField(1, "a", "long")])
    assert (test({1: struct.pack("<q", least)}, {1: struct.pack("<q", greatest)}), test({}, {})) == (may, True)
