"""A file or a row group is skipped by its bounds only if the filter can match none of its rows."""

import operator
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from connectors.iceberg import parquet
from connectors.iceberg.metrics import Placement, describe_file, group_bounds
from connectors.iceberg.scan import matcher
from connectors.types.arrays import arrow_type

V = pc.field("v")
ASCENDING = {
    "int": [-9, -1, 0, 300, 301],
    "long": [-(2**63), -(2**40), 0, 2**40, 2**63 - 1],
    "decimal(9,2)": list(map(Decimal, ["-1.29", "-1.28", "0.00", "1.28", "1.29"])),
    "decimal(38,2)": list(map(Decimal, ["-1e30", "-1e20", "0.00", "1e20", "1e30"])),
    "date": [date(year, 1, 1) for year in (1, 1960, 1970, 2030, 9999)],
    "time": [time(hour) for hour in range(5)],
    "timestamptz": [datetime(year, 1, 1, tzinfo=UTC) for year in (1900, 1960, 1970, 2030, 2100)],
    "string": ["", "a", "z", "é", "表"],
}


def may_match(type_, values, where):
    """Of a file that holds these values. Its manifest entry and its row group must agree."""
    fields, sink = parquet.numbered([("v", type_)]), pa.BufferOutputStream()
    with parquet.Writer(sink, parquet.file_schema(fields)) as writer:
        writer.write(pa.table({"v": pa.array(values, arrow_type(type_))}))
    entry = describe_file("f", 0, writer.footer, fields, Placement(0))
    bounds = group_bounds(parquet.GroupedFile(pa.BufferReader(sink.getvalue())), 0, fields)
    assert bounds == (entry.lower_bounds, entry.upper_bounds)
    return matcher(where, fields)(*bounds)


@pytest.mark.parametrize("type_", ASCENDING)
@pytest.mark.parametrize("compare", [operator.eq, operator.lt, operator.le, operator.gt, operator.ge])
def test_a_comparison_keeps_exactly_the_files_whose_range_it_meets(type_, compare):
    held = ASCENDING[type_][1:4]
    for value in ASCENDING[type_]:
        where = compare(V, pa.scalar(value, arrow_type(type_)))
        assert may_match(type_, held, where) == any(compare(each, value) for each in held)


def test_bounds_say_nothing_of_nulls():
    assert may_match("long", [1, None], V.is_null())
    assert may_match("long", [1, None], (V > 5) | V.is_null())


def test_text_that_is_longer_than_its_bound_is_still_found():
    long = "a" * 16 + "z"
    assert may_match("string", [long], V.isin([long]))
    assert may_match("string", [long], pc.equal(V, long))
    assert not may_match("string", [long], pc.equal(V, "b"))


def test_floats_are_never_skipped_since_their_bounds_would_leave_out_nan():
    assert may_match("double", [1.0, float("nan")], V > 5.0)
