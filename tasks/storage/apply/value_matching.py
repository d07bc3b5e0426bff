"""Which rows may have some values, as a source whose collation we don't know compares them. It errs toward too many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.metrics import Bounds, BoundsTest
from connectors.iceberg.parquet import IcebergField
from connectors.types.arrays import Mask, mask, replace_all, whole

_PLAIN = r" -~а-я\x{4e00}-\x{9fa5}"  # noqa: RUF001
"""The characters that no collation takes for one another, but for their case and `_ALIKE`."""
_ALIKE = (("j", "i"), ("y", "i"), ("v", "u"), ("w", "u"), ("й", "и"), ("ъ", "ь"))
"""As in the collations for Latin, Lithuanian and Russian."""
_INTEGERS = {"int": pa.int32(), "date": pa.int32(), **dict.fromkeys(("long", "timestamp", "timestamptz"), pa.int64())}
_ROW = "hdr__row"


class _Folded(NamedTuple):
    """A column, in a form that is the same for values that may be equal."""

    values: pa.Array
    is_cut: Mask
    """The texts of which only the start is kept, since the rest may equal anything: ü may be u, ue or y."""


class ValueMatcher:
    """A test of rows against combinations of values, none of which is NULL."""

    def __init__(self, values: pa.Table) -> None:
        self._names = values.column_names
        self._wanted = [_folded(whole(column)) for column in values.columns]

    def matches(self, rows: pa.Table) -> Mask:
        found = [_folded(whole(rows[name])) for name in self._names]
        hits = np.logical_and.reduce([_is_among(*each) for each in zip(found, self._wanted, strict=True)])
        if len(found) > 1 and hits.any() and not any(each.is_cut.any() for each in self._wanted):
            # So far each column has matched by itself.
            exact = np.flatnonzero(hits & ~np.logical_or.reduce([each.is_cut for each in found]))
            ours = pa.table([*(each.values.take(exact) for each in found), exact], names=[*self._names, _ROW])
            theirs = pa.table([each.values for each in self._wanted], names=self._names)
            hits[ours.join(theirs, self._names, join_type="left anti")[_ROW].to_numpy()] = False
        return np.asarray(hits)

    def bounds_test(self, fields: Sequence[IcebergField]) -> BoundsTest:
        """Whether a file or a row group may hold a match. `fields` are those of the values' columns."""
        pairs = zip(fields, self._wanted, strict=True)
        ordered = {f.id: np.sort(w.values.view(_INTEGERS[f.type]).to_numpy()) for f, w in pairs if f.type in _INTEGERS}

        def may_match(lower: Bounds, upper: Bounds) -> bool:
            for id_ in ordered.keys() & lower.keys() & upper.keys():
                least, greatest = (int.from_bytes(each[id_], "little", signed=True) for each in (lower, upper))
                if np.searchsorted(ordered[id_], least) == np.searchsorted(ordered[id_], greatest, side="right"):
                    return False
            return True

        return may_match


def _folded(column: pa.Array) -> _Folded:
    if not pa.types.is_string(column.type):
        return _Folded(column, np.zeros(len(column), np.bool_))
    # Arrow would lower İ to a plain i, and the Kelvin sign to k.
    is_cut = mask(pc.match_substring_regex(column, f"[^{_PLAIN}А-Я]"))  # noqa: RUF001
    if is_cut.any():
        # The character before goes too, since an accent may combine with it.
        column = pc.replace_substring_regex(column, f"(?s)[{_PLAIN}А-Я]?[^{_PLAIN}А-Я].*", "")  # noqa: RUF001
    return _Folded(pc.ascii_rtrim(replace_all(pc.utf8_lower(column), *_ALIKE), " "), is_cut)


def _is_among(found: _Folded, wanted: _Folded) -> Mask:
    hits = mask(pc.is_in(found.values, wanted.values.cast(found.values.type)))
    if not (found.is_cut.any() or wanted.is_cut.any()):
        return hits
    starts = wanted.values.filter(wanted.is_cut)
    for length in pc.utf8_length(starts).unique().to_pylist():
        hits = hits | mask(pc.is_in(pc.utf8_slice_codeunits(found.values, 0, length), starts))
    for length in pc.utf8_length(found.values.filter(found.is_cut)).unique().to_pylist():
        hits = hits | (found.is_cut & mask(pc.is_in(found.values, pc.utf8_slice_codeunits(wanted.values, 0, length))))
    return hits
