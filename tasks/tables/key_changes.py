"""Telling a changed key from a delete and an insert, which look alike in the changes table."""

import numpy as np
import pyarrow as pa

from connectors.types.arrays import mask, patch, whole
from tasks.header_columns import MOVED, ORIGINALS
from tasks.landing_zone.originals import joined, members_of
from tasks.tables.versions import with_columns


def with_moves_marked(versions: pa.Table, moved: pa.ChunkedArray) -> pa.Table:
    """The delete marker just before each row that has `moved` says so, in its hdr__originals."""
    before = np.append(mask(moved)[1:], False)
    if not before.any():
        return versions
    originals, count = whole(versions[ORIGINALS]), int(before.sum())
    marked = joined(members_of(originals.filter(before)) | {MOVED: pa.repeat("true", count)}, count)
    return with_columns(versions, {ORIGINALS: patch(originals, before, marked)})


def is_marked(originals: str | None) -> bool:
    return MOVED in members_of(pa.array([originals], pa.string()))
