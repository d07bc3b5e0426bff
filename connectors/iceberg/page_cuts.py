"""Where row groups and pages end, so that one value can be read without many bytes of others. Nothing here does I/O.

Arrow looks at a page's size, and its dictionary's, only after every 1,024 values and at the end of each array that it
is given. So a column with long values is handed over as many short arrays, which copies nothing.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Vector
from connectors.types.sizes import is_list, value_sizes

PAGE_BYTES = 256 << 10
_PIECE_BYTES = 64 << 10
_SHORT_VALUE_BYTES = 256
"""1,024 of these fill a page, so Arrow's own checks are enough."""
_HUGE_VALUE_BYTES = 768 << 10
"""No value may share a page or a dictionary with a later one that is larger than this."""


def _long_value_sizes(rows: pa.Table) -> dict[str, Vector]:
    """The size of each value, in the columns that may overfill a page."""
    columns = zip(rows.column_names, rows.columns, strict=True)
    return {name: value_sizes(column) for name, column in columns if _may_overfill(column)}


def row_groups(rows: pa.Table) -> Iterator[pa.Table]:
    """The rows as one row group, or as several if some have huge values, with their columns cut for Arrow."""
    sizes = _long_value_sizes(rows)
    for start, stop in itertools.pairwise([0, *group_starts(sizes), len(rows)]):
        group = rows[start:stop]
        for name, each in sizes.items():
            at = group.column_names.index(name)
            group = group.set_column(at, group.field(at), _in_pieces(group[name], each[start:stop]))
        yield group


def group_starts(sizes: Mapping[str, Vector]) -> list[int]:
    """The rows with a huge value that follows a smaller one. Only a new row group makes Arrow end a page early."""
    huge = (each > _HUGE_VALUE_BYTES for each in sizes.values())
    return sorted({int(at) + 1 for each in huge for at in np.flatnonzero(each[1:] & ~each[:-1])})


def _in_pieces(column: pa.ChunkedArray, sizes: Vector) -> pa.ChunkedArray:
    ends = np.flatnonzero(np.diff(np.cumsum(sizes) // _PIECE_BYTES, prepend=0)) + 1
    if is_list(column.type):
        # In a column of lists, Arrow looks before an array's last row, not after it.
        ends = np.union1d(ends, ends + 1)
    edges = [0, *ends[ends < len(column)].tolist(), len(column)]
    pieces = (column[start:stop] for start, stop in itertools.pairwise(edges))
    return pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], column.type)


def _may_overfill(column: pa.ChunkedArray) -> bool:
    if column.get_total_buffer_size() <= _PIECE_BYTES:
        return False
    if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
        return bool((pc.max(pc.binary_length(column)).as_py() or 0) > _SHORT_VALUE_BYTES)
    return is_list(column.type) and bool(value_sizes(column).max(initial=0) > _SHORT_VALUE_BYTES)
