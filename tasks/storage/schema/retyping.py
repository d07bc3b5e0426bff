"""Giving a column another type in rows that cannot be read from their source again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, arrow_type, mask, null_where, whole
from connectors.types.exact_casts import as_json, each_element
from connectors.types.from_text import parse_text
from connectors.types.schema import element_of
from connectors.types.to_text import to_text
from tasks.header_columns import OPERATION, ORIGINALS
from tasks.landing_zone.header_values import joined, members_of
from tasks.tables.layout import Retypes, TableLayout, retyped_columns
from tasks.tables.versions import with_columns


def conversions(old: TableLayout, new: TableLayout) -> Retypes:
    """The columns that can be converted in the lake: none, unless the rows keep their keys."""
    return retyped_columns(old, new) if old.columns.key_ids == new.columns.key_ids and not old.has_stale_keys else {}


def retyped(rows: pa.Table, changes: Retypes) -> pa.Table:
    """New versions of rows. A value is read again from its text, which hdr__originals has if it did not fit."""
    members, columns = members_of(whole(rows[ORIGINALS])), {OPERATION: pa.repeat("u", len(rows))}
    for name, (was, now) in changes.items():
        values, element = whole(rows[name]), element_of(was.type)
        text = as_json(values, element) if element else to_text(values, was.type)
        text = pc.coalesce(members.get(name, text), text)
        columns[name], inexact = _values(values, text, was.type, now.type)
        members[name] = null_where(text, ~inexact)
    return with_columns(rows, columns | {ORIGINALS: joined(members, len(rows))})


def _values(values: pa.Array, text: pa.Array, old: str, new: str) -> tuple[pa.Array, Mask]:
    was, element = element_of(old), element_of(new)
    if element is None:
        typed, inexact = parse_text(text, new)
        return typed, np.zeros(len(text), np.bool_) if inexact is None else inexact
    typed = pa.nulls(len(text), arrow_type(new))
    if was is None:
        return typed, mask(text.is_valid())
    items, odd = parse_text(to_text(values.flatten(), was), element)
    inexact = mask(values.is_null()) & mask(text.is_valid())
    inexact[pc.list_parent_indices(values).to_numpy()[[] if odd is None else odd]] = True
    return each_element(values, lambda _: items), inexact
