"""Rows as the tables hold them: numbered versions, and the markers that end them."""

import numpy as np
import pyarrow as pa

from connectors.types.arrays import arrow_type, mask, patch, whole
from tasks.header_columns import FROM, MOVED, OPERATION, ORIGINALS, SEQUENCE
from tasks.landing_zone.header_values import joined, members_of


def with_columns(rows: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def numbered(rows: pa.Table, after: int) -> pa.Table:
    return with_columns(rows, {SEQUENCE: pa.array(np.arange(after + 1, after + 1 + len(rows)))})


def markers(keys: pa.Table, operation: str, time: int) -> pa.Table:
    """Delete markers for rows, of which only the identifying columns are given."""
    stamp = pa.scalar(time, arrow_type("timestamptz"))
    return with_columns(keys, {OPERATION: pa.repeat(operation, len(keys)), FROM: pa.repeat(stamp, len(keys))})


def with_moves_marked(versions: pa.Table, moved: pa.ChunkedArray) -> pa.Table:
    """A changed key looks like a delete and an insert, so its delete marker says that it moved, in hdr__originals."""
    before = np.append(mask(moved)[1:], False)
    if not before.any():
        return versions
    originals, count = whole(versions[ORIGINALS]), int(before.sum())
    marked = joined(members_of(originals.filter(before)) | {MOVED: pa.repeat("true", count)}, count)
    return with_columns(versions, {ORIGINALS: patch(originals, before, marked)})
