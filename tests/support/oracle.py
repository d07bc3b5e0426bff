"""Comparing a lake table with its source, with none of our own decoding.

PyIceberg reads the lake. PostgreSQL converts its own values, and psycopg decodes those.
"""

import json
import math
import re
import uuid
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
from psycopg import sql
from pyiceberg import types

_SESSION = """SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601';
SET bytea_output = 'hex'; SET extra_float_digits = 3; SET lc_monetary = 'C'; SET search_path = pg_catalog, public"""
_DAY = 86_400_000_000
_FIRST_DAY, _LAST_DAY = -719162, 2932896
_TEXT = "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END"
_INFINITE = "CASE WHEN NOT isfinite({0}) THEN {0}::text::numeric ELSE "
_CONVERSIONS = {
    types.StringType: _TEXT,
    types.DateType: _INFINITE + "{0}::date - DATE '1970-01-01' END",
    types.TimeType: "extract(epoch FROM {0}) * 1000000",
    # In whole days and the rest, since extract(epoch) rounds timestamps in the far future.
    **dict.fromkeys(
        (types.TimestampType, types.TimestamptzType),
        _INFINITE + "({0}::date - DATE '1970-01-01') * 86400000000::numeric "
        "+ extract(epoch FROM {0}::timestamp::time) * 1000000 END",
    ),
    types.DecimalType: "{0}::numeric",
    **dict.fromkeys((types.FloatType, types.DoubleType), "{0}::float8"),
    **dict.fromkeys((types.IntegerType, types.LongType), "{0}::text::numeric"),
    types.BooleanType: "{0}::boolean",
    types.BinaryType: "{0}::bytea",
    types.UUIDType: "{0}::uuid",
}
_RANGES = {
    types.IntegerType: (-(2**31), 2**31 - 1),
    types.TimeType: (0, _DAY - 1),
    types.DateType: (-(2**31), 2**31 - 1),
    **dict.fromkeys((types.LongType, types.TimestampType, types.TimestamptzType), (-(2**63), 2**63 - 1)),
}
_ENDS = {
    types.DateType: (_FIRST_DAY, _LAST_DAY),
    **dict.fromkeys((types.TimestampType, types.TimestamptzType), (_FIRST_DAY * _DAY, (_LAST_DAY + 1) * _DAY - 1)),
}


def assert_equals_source(table, db, relation):
    """Each value follows the rule for values, and hdr__originals has the text of just those that don't fit."""
    fields = [field for field in table.schema().fields if not field.name.lower().startswith("hdr__")]
    with db.connect() as connection:
        connection.execute(_SESSION)
        names = [column.name for column in connection.execute(f"SELECT * FROM {relation} LIMIT 0").description]
        assert [_bare(field.name) for field in fields] == [_bare(name) for name in names]
        quoted = ["r." + sql.Identifier(name).as_string() for name in names]
        values = ", ".join(_converted(name, field.field_type) for name, field in zip(quoted, fields, strict=True))
        texts = ", ".join(map(_TEXT.format, quoted))
        source = connection.execute(f"SELECT ARRAY[{texts}], {values} FROM {relation} r").fetchall()
    rows = table.scan().to_arrow()
    columns = [_plain(rows[field.name]) for field in fields]
    originals = [json.loads(text or "{}") for text in rows["hdr__originals"].to_pylist()]
    lake = Counter(
        tuple((_hashable(value), kept.get(field.name)) for field, value in zip(fields, row, strict=True))
        for kept, *row in zip(originals, *columns, strict=True)
    )
    expected = Counter(
        tuple(_cell(field.field_type, value, text) for field, text, value in zip(fields, texts, row, strict=True))
        for texts, *row in source
    )
    assert (list(lake - expected)[:3], list(expected - lake)[:3]) == ([], []), f"{relation}: only in lake, source"
    assert len(set(rows["hdr__key"].to_pylist())) == len(rows)


def _bare(name):
    return re.sub("^(src__)+", "", name)


def _converted(value, type_):
    if isinstance(type_, types.ListType):
        # unnest in the select list, since in FROM it would spread a composite into columns.
        elements = f"SELECT {_converted('item', type_.element_type)} FROM (SELECT unnest({value}) AS item) items"
        is_list = f"cardinality({value}) = 0 OR (array_ndims({value}) = 1 AND array_lower({value}, 1) = 1)"
        return f"CASE WHEN {is_list} THEN ARRAY({elements}) END"
    return _CONVERSIONS[type(type_)].format(value)


def _cell(type_, value, text):
    """What the lake must have: a value, and its text in hdr__originals or None."""
    held = _hashable(_held(type_, value))
    return held, None if value is not None and held == _hashable(value) else text


def _held(type_, value):
    if isinstance(value, list):
        return [_held(type_.element_type, each) for each in value]
    if not isinstance(value, Decimal):
        return value
    if not value.is_finite():
        return _ENDS[type(type_)][value > 0] if type(type_) in _ENDS else None
    if isinstance(type_, types.DecimalType):
        units, most = Fraction(value) * 10**type_.scale, 10**type_.precision - 1
        least = -most
    else:
        units, (least, most) = Fraction(value), _RANGES[type(type_)]
    return value if units.denominator == 1 and least <= units <= most else None


def _plain(column):
    """Values with dates and times as numbers, since Python cannot hold them all."""
    is_list = pa.types.is_large_list(column.type) or pa.types.is_list(column.type)
    type_ = column.type.value_type if is_list else column.type
    if not pa.types.is_temporal(type_):
        return column.to_pylist()
    number = pa.int32() if pa.types.is_date(type_) else pa.int64()
    return column.cast(pa.large_list(number) if is_list else number).to_pylist()


def _hashable(value):
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else value.hex()
    return value.bytes if isinstance(value, uuid.UUID) else value
