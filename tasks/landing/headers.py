"""Giving a source's rows their `hdr__` columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import arrow_type, whole
from connectors.types.batch import Changes, Rows
from connectors.types.schema import Schema
from tasks import header_columns as columns
from tasks.landing_zone.keys import encode_key, escaped
from tasks.landing_zone.originals import joined

_TIMESTAMP = arrow_type("timestamptz")


def loaded_rows(schema: Schema, rows: Rows, time: int) -> pa.Table:
    """Rows as a first load stores them, so that their file can be copied into the tables."""
    count = len(rows.values)
    return _with(
        schema,
        rows,
        {
            columns.OPERATION: pa.repeat(columns.LOADED, count),
            columns.SEQUENCE: pa.array(np.zeros(count, np.int64)),
            columns.FROM: pa.repeat(pa.scalar(time, _TIMESTAMP), count),
        },
    )


def changed_rows(changes: Changes) -> pa.Table:
    headers = {
        columns.OPERATION: changes.operations,
        columns.FROM: pa.array(changes.times, _TIMESTAMP),
        columns.POSITION: pa.array(changes.positions, pa.int64()),
        columns.MOVED: pa.array(np.zeros(len(changes.positions), bool) if changes.moved is None else changes.moved),
    }
    names = changes.schema.names
    headers |= {f"{columns.UNSENT}{names.index(name)}": pa.array(rows) for name, rows in changes.unsent.items()}
    return _with(changes.schema, changes.rows, headers)


def _with(schema: Schema, rows: Rows, headers: Mapping[str, pa.Array]) -> pa.Table:
    names = columns.lake_names(schema)
    renamed = dict(zip(schema.names, names, strict=True))
    originals = {renamed[name]: text for name, text in rows.originals.items()}
    return pa.table(
        {
            **dict(zip(names, rows.values.columns, strict=True)),
            columns.KEY: encode_key(rows.identity) if schema.key else _row_hash(rows.identity),
            columns.ORIGINALS: joined(originals, len(rows.values)),
            **headers,
        }
    )


def _row_hash(parts: Sequence[pa.Array]) -> pa.Array:
    """The first 128 bits of the SHA-256 of a row's text, in hexadecimal."""
    import duckdb

    text = pc.binary_join_element_wise(*(escaped(part).fill_null("\\N") for part in parts), "|")
    with duckdb.connect(config={"threads": 1}) as connection:
        hashed = connection.from_arrow(pa.table({"text": text})).select("left(sha256(text), 32)")
        return whole(hashed.to_arrow_table().column(0))
