"""Telling whether rows were seen before, whatever their order or batches, without keeping them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from connectors.iceberg.digests import digest
from connectors.types.arrays import Mask, Vector, whole
from connectors.types.exact_casts import each_element
from tasks.privacy.ciphers import decrypted, tokens
from tasks.privacy.keys import Key
from tasks.privacy.rules import FULL_TOKEN

_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Checksum(BaseModel):
    """Sums of the digests of some rows, whole and by column, which do not depend on the rows' order."""

    rows: int = 0
    whole: int = 0
    columns: dict[str, int] = {}
    constants: dict[str, int] = {}
    """The digests of the columns that have one value in every row, as now() has."""

    def add(self, digests: Mapping[str, Vector]) -> None:
        """From `column_digests`."""
        for name, own in digests.items():
            self.columns[name] = (self.columns.get(name, 0) + int(own.sum())) % 2**64
            first = self.constants.pop(name, None) if self.rows else int(own[0])
            if first is not None and np.all(own == np.uint64(first)):
                self.constants[name] = first
        rows = together(digests)
        self.rows += len(rows)
        self.whole = (self.whole + int(_mixed(rows).sum())) % 2**64

    def unsteady_columns(self, again: "Checksum") -> set[str]:
        """The columns that differ between two evaluations of one pipe, as those from now() or uuid() do."""
        if self.rows != again.rows:
            return {name for name, value in self.constants.items() if again.constants.get(name, value) != value}
        return {name for name, value in self.columns.items() if again.columns.get(name) != value}

    def is_same_output(self, now: "Checksum", unsteady: Set[str]) -> bool:
        if not unsteady or self.rows != now.rows or self.columns.keys() != now.columns.keys():
            return self == now
        return all(self.columns[name] == value for name, value in now.columns.items() if name not in unsteady)


def column_digests(rows: pa.Table, keys: Sequence[Key]) -> dict[str, Vector]:
    """A digest of each value. A random ciphertext under one of the keys counts by its token, which never varies."""

    def steady(text: pa.Array) -> pa.Array:
        for key in keys if pa.types.is_string(text.type) else ():
            text = pc.coalesce(tokens(decrypted(text, {key.fingerprint: key}), key, FULL_TOKEN), text)
        return text

    columns = {name: each_element(whole(rows[name]), steady) if keys else rows[name] for name in rows.column_names}
    return {name: _mixed(digest([values], name.encode())[:, 0]) for name, values in columns.items()}


def together(digests: Mapping[str, Vector]) -> Vector:
    """A digest of each row."""
    return reduce(np.add, digests.values())


class DigestBag:
    """A multiset of digests: each can be taken as often as it was put in."""

    def __init__(self, digests: Vector, taken: Vector | None = None) -> None:
        """It sorts them in place."""
        digests.sort()
        self._digests = digests
        self._taken = np.zeros(len(digests) + 1, np.int64) if taken is None else taken

    @classmethod
    def on_disk(cls, batches: Iterable[Vector], path: Path) -> "DigestBag":
        with path.open("wb") as file:
            file.writelines(each.tobytes() for each in batches)
        if not path.stat().st_size:
            return cls(np.zeros(0, np.uint64))
        digests = np.memmap(path, np.uint64, "r+")
        return cls(digests, np.memmap(f"{path}.taken", np.uint32, "w+", shape=len(digests) + 1))

    def __len__(self) -> int:
        return len(self._digests)

    def take(self, wanted: Vector) -> Mask:
        """Which of them were still there."""
        order = np.argsort(wanted, kind="stable")
        ordered = wanted[order]
        first, end = (self._digests.searchsorted(ordered, side) for side in ("left", "right"))
        repeats = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        is_there = repeats + self._taken[first] < end - first
        np.add.at(self._taken, first[is_there], 1)
        found = np.zeros(len(wanted), bool)
        found[order] = is_there
        return found


def row_digests(rows: pa.Table) -> Vector:
    """Stored notes have these, so the seed stays as it is."""
    return digest(rows.columns, b"moving")[:, 0].copy() if len(rows) else np.zeros(0, np.uint64)


def digests_in(file: pa.NativeFile) -> Iterator[Vector]:
    while block := file.read(8 << 20):
        yield np.frombuffer(block, np.uint64)


def _mixed(digests: Vector) -> Vector:
    """A digest is nearly linear in its value, so without this 1 and 4 would sum as 2 and 3 do."""
    for _ in range(2):
        digests = (digests ^ (digests >> _HALF)) * _ODD
    return np.asarray(digests ^ (digests >> _HALF))
