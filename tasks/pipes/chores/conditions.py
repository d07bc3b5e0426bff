"""Conditions that read tables. Deleting rows changes what those hold for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from connectors.arrays import Vector
from connectors.dialect import Reference, parents_first
from connectors.errors import LakehouseError
from connectors.lake.digests import digest
from tasks.pipes.databases import Part


def has_subquery(part: Part) -> bool:
    return bool(re.search(r"\bselect\b", part.where, re.IGNORECASE))


def reads(part: Part, other: Part) -> bool:
    """Whether its condition names the other's table. What a view or a function reads is not seen."""
    schema, table = (rf"""["`\[]?{re.escape(each)}["`\]]?""" for each in other.name)
    named = rf"(\b(from|join|only)\s|,)[\s(]*({schema}\.)?{table}(?![\w.\"`\]])"
    return has_subquery(part) and bool(re.search(named, part.where, re.IGNORECASE))


def in_removal_order(parts: Sequence[Part], references: Sequence[Reference]) -> list[Part]:
    """Each before those that it refers to, and those that its condition reads."""
    by_name = {each.name: each for each in parts}
    reading = [Reference(a.name, b.name, (), ()) for a in parts for b in parts if a is not b and reads(a, b)]
    needs = [each for each in (*reading, *references) if each.child in by_name and each.parent in by_name]
    order = parents_first(list(by_name), needs)[::-1]
    if reading and any(order.index(each.parent) < order.index(each.child) for each in needs):
        raise LakehouseError(
            f"The condition of {by_name[reading[0].child]} reads {by_name[reading[0].parent]}, "
            "and no order of the tables would leave those rows there until it is done.",
            "Write the condition without that table, or give each table a pipe of its own.",
        )
    return [by_name[name] for name in order]


class ShownKeys:
    """The keys that a condition held for before anything was deleted. Their digests are kept on disk."""

    def __init__(self, batches: Iterable[pa.Table], path: Path) -> None:
        with path.open("wb") as file:
            for keys in filter(len, batches):
                file.write(_digests(keys).tobytes())
        self._digests = np.memmap(path, np.uint64, "r+") if path.stat().st_size else np.zeros(0, np.uint64)
        self._digests.sort()

    def has(self, keys: pa.Table) -> Vector:
        wanted = _digests(keys)
        return np.asarray(self._digests.searchsorted(wanted, "right") > self._digests.searchsorted(wanted))


def _digests(keys: pa.Table) -> Vector:
    return digest(keys.columns, b"shown")[:, 0]
