"""Rows as the tables hold them."""

import numpy as np
import pyarrow as pa

from connectors.types.arrays import arrow_type
from tasks.header_columns import FROM, OPERATION, SEQUENCE


def with_columns(rows: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def numbered(rows: pa.Table, after: int) -> pa.Table:
    return with_columns(rows, {SEQUENCE: pa.array(np.arange(after + 1, after + 1 + len(rows)))})


def markers(keys: pa.Table, operation: str, time: int) -> pa.Table:
    """Delete markers for rows, of which only the identifying columns are given."""
    stamp = pa.scalar(time, arrow_type("timestamptz"))
    return with_columns(keys, {OPERATION: pa.repeat(operation, len(keys)), FROM: pa.repeat(stamp, len(keys))})
