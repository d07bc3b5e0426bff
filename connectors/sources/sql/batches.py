"""Fetching a result in batches of bounded size, knowing nothing of its rows' sizes in advance."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import length_hint
from typing import Any

BATCH_BYTES = 12 << 20
MAX_FETCH_ROWS = 128
"""Drivers hold all the rows of a fetch, and large rows may follow small ones without warning."""
_OBJECT_BYTES = 48

Row = Sequence[Any]


def batches(fetch: Callable[[int], Sequence[Row]]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    held, count = 0, 1
    while rows := fetch(count):
        size = _size(rows)
        count = max(1, min(count * 2, MAX_FETCH_ROWS, BATCH_BYTES * len(rows) // size))
        # Conversion makes several copies, so a fetch that was too large is handed on in parts.
        parts = [([row], _size([row])) for row in rows] if size > BATCH_BYTES else [(list(rows), size)]
        for part, part_size in parts:
            batch += part
            held += part_size
            if held >= BATCH_BYTES:
                yield batch
                batch, held = [], 0
    if batch:
        yield batch


def _size(rows: Sequence[Row]) -> int:
    values = list(chain.from_iterable(rows))
    size = len(values) * _OBJECT_BYTES + sum(map(length_hint, values))
    if {list, dict}.isdisjoint(map(type, values)):
        return size
    return size + sum(len(str(value)) for value in values if isinstance(value, list | dict))
