"""Comparing a lake table with its source, with none of our own decoding.

PyIceberg reads the lake. PostgreSQL converts its own values, and psycopg decodes those.
"""

import json
import math
import uuid
from collections import Counter

import pyarrow as pa
from psycopg import sql
from pyiceberg import types

_SESSION = """SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601';
SET bytea_output = 'hex'; SET extra_float_digits = 3; SET lc_monetary = 'C'; SET search_path = pg_catalog, public"""
_CONVERSIONS = {
    types.StringType: "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END",
    types.DateType: "CASE WHEN isfinite({0}) THEN {0}::date - DATE '1970-01-01' END",
    types.TimeType: "extract(epoch FROM {0}) * 1000000",
    # In whole days and the rest, since extract(epoch) rounds timestamps in the far future.
    **dict.fromkeys(
        (types.TimestampType, types.TimestamptzType),
        "CASE WHEN isfinite({0}) THEN ({0}::date - DATE '1970-01-01') * 86400000000::numeric "
        "+ extract(epoch FROM {0}::time) * 1000000 END",
    ),
    types.DecimalType: "{0}::numeric",
    types.FloatType: "{0}::float8",
    types.DoubleType: "{0}::float8",
    types.LongType: "{0}::int8",
}


def assert_equals_source(table, db, relation):
    """Where hdr__originals has a value's text, that is what must equal the source's."""
    fields = [field for field in table.schema().fields if not field.name.startswith("hdr__")]
    with db.connect() as connection:
        connection.execute(_SESSION)
        names = [column.name for column in connection.execute(f"SELECT * FROM {relation} LIMIT 0").description]
        assert [field.name.removeprefix("src__") for field in fields] == names
        quoted = ["r." + sql.Identifier(name).as_string() for name in names]
        values = ", ".join(_converted(name, field.field_type) for name, field in zip(quoted, fields, strict=True))
        texts = ", ".join(f"format('%s', {name})" for name in quoted)
        source = connection.execute(f"SELECT ARRAY[{texts}], {values} FROM {relation} r").fetchall()
    rows = table.scan().to_arrow()
    columns = [_plain(rows[field.name]) for field in fields]
    originals = [json.loads(text or "{}") for text in rows["hdr__originals"].to_pylist()]
    as_text = {(name, text) for each in originals for name, text in each.items()}
    lake = Counter(
        tuple(("text", kept[f.name]) if f.name in kept else _hashable(v) for f, v in zip(fields, row, strict=True))
        for kept, *row in zip(originals, *columns, strict=True)
    )
    expected = Counter(
        tuple(
            ("text", text) if (field.name, text) in as_text else _hashable(value)
            for field, text, value in zip(fields, texts, row, strict=True)
        )
        for texts, *row in source
    )
    assert (list(lake - expected)[:3], list(expected - lake)[:3]) == ([], []), f"{relation}: only in lake, source"
    assert len(set(rows["hdr__key"].to_pylist())) == len(rows)


def _converted(value, type_):
    if isinstance(type_, types.ListType):
        # unnest in the select list, since in FROM it would spread a composite into columns.
        elements = f"SELECT {_converted('item', type_.element_type)} FROM (SELECT unnest({value}) AS item) items"
        return f"CASE WHEN {value} IS NOT NULL THEN ARRAY({elements}) END"
    return _CONVERSIONS.get(type(type_), "{0}").format(value)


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
