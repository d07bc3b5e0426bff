"""Text becomes a typed value exactly, or is marked as inexact. A value's own text always reads back as that value."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from connectors.errors import LakehouseError
from connectors.types.arrays import arrow_type
from connectors.types.exact_casts import fitted
from connectors.types.from_text import parse_text, to_rows
from connectors.types.schema import Column, Schema
from connectors.types.to_text import to_text

ID = "123e4567-e89b-12d3-a456-426614174000"


def parsed(text, type_):
    """The value, and whether it is what the text said. A NULL beside it must stay an exact NULL."""
    values, inexact = parse_text(pa.array([text, None]), type_)
    assert values.type == arrow_type(type_)
    assert not values[1].is_valid and (inexact is None or not inexact[1])
    return values[0].as_py(), inexact is None or not inexact[0]


@pytest.mark.parametrize(
    ("type_", "text", "value"),
    [
        ("boolean", "true", True),
        ("int", "-2147483648", -(2**31)),
        ("long", "9223372036854775807", 2**63 - 1),
        ("double", "0.1", 0.1),
        ("double", "-inf", float("-inf")),
        ("decimal(5,2)", "-0.05", Decimal("-0.05")),
        ("decimal(38,0)", "9" * 38, Decimal("9" * 38)),
        ("date", "0001-01-01", date.min),
        ("time", "23:59:59.999999", time.max),
        ("timestamptz", "1969-12-31 23:59:59.000001", datetime(1969, 12, 31, 23, 59, 59, 1, UTC)),
        ("uuid", ID, UUID(ID).bytes),
        ("binary", r"\x00ff", b"\x00\xff"),
        ("string", "", ""),
    ],
)
def test_a_value_has_one_text_which_reads_back_as_that_value(type_, text, value):
    assert to_text(pa.array([value, None], arrow_type(type_)), type_).to_pylist() == [text, None]
    assert parsed(text, type_) == (value, True)


@pytest.mark.parametrize(
    ("type_", "text", "value"),
    [
        ("boolean", "f", False),
        ("int", "+1.50e2", 150),
        ("decimal(3,1)", "012.500", Decimal("12.5")),
        ("double", "0.10000000000000001", 0.1),
        ("date", "2024-02-29 00:00", date(2024, 2, 29)),
        ("timestamptz", "2024-01-01T05:30:00.000000000+05:30", datetime(2024, 1, 1, tzinfo=UTC)),
        ("uuid", ID.replace("-", "").upper(), UUID(ID).bytes),
    ],
)
def test_another_spelling_of_the_same_value_is_exact(type_, text, value):
    assert parsed(text, type_) == (value, True)


@pytest.mark.parametrize(
    ("type_", "texts"),
    [
        ("boolean", ["maybe", ""]),
        ("int", ["2147483648", "0x10", "1.5"]),
        ("double", [str(2**53 + 1), "1e999", "1e-999"]),
        ("decimal(3,1)", ["100", "0.05", "NaN", "."]),
        ("date", ["2023-02-29", "0000-00-00", "2024-01-01 00:01"]),
        ("time", ["24:00:00", "00:00:00.0000001"]),
        ("uuid", [ID[:-1]]),
        ("binary", [r"\x0", "00"]),
    ],
)
def test_what_a_type_cannot_hold_is_null_and_inexact(type_, texts):
    assert [parsed(text, type_) for text in texts] == [(None, False)] * len(texts)


def test_infinite_dates_become_the_ends_of_the_calendar_and_are_inexact():
    assert [parsed(text, "date") for text in ("-infinity", "infinity")] == [(date.min, False), (date.max, False)]


@pytest.mark.parametrize(
    ("type_", "text"),
    [("date", "0044-03-15 BC"), ("date", "10000-01-01"), ("timestamp", "0001-02-29 12:00:00.000000 BC")],
)
def test_years_that_python_cannot_hold_keep_their_value(type_, text):
    values, inexact = parse_text(pa.array([text]), type_)
    assert (to_text(values, type_).to_pylist(), inexact.any()) == ([text], False)


def test_rows_keep_the_text_of_inexact_values_and_bytes_that_are_not_utf8_keep_their_identity():
    types = {"id": "string", "n": "int"}
    columns = tuple(Column(id=name, name=name, type=type_, source_type="") for name, type_ in types.items())
    texts = [pa.array([b"\xff", rb"\xff"]), pa.array([b"1", b"many"])]
    rows = to_rows(Schema(columns=columns, key=("id",)), texts, lambda text, column: parse_text(text, column.type))
    assert rows.values.to_pydict() == {"id": [None, r"\xff"], "n": [1, None]}
    assert {name: each.to_pylist() for name, each in rows.originals.items()} == {
        "id": [r"\xff", None],
        "n": [None, "many"],
    }
    assert len(rows.identity[0].unique()) == 2


def test_a_column_takes_another_type_only_if_no_value_changes():
    assert fitted(pa.array([[1.0, None], None]), "list<double>", "list<int>", "v").to_pylist() == [[1, None], None]
    with pytest.raises(LakehouseError, match="A value of v does not fit int"):
        fitted(pa.array([1.0, 1.5]), "double", "int", "v")
