"""Giving a column another type in rows that cannot be read from their source again."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.arrays import Mask, arrow_type, mask, patch, whole
from connectors.fitting import as_json, each_element
from connectors.printing import to_text
from connectors.schema import element_of
from connectors.text import parse_text
from tasks.landing_zone.columns import OPERATION, ORIGINALS
from tasks.storage.layout import Layout
from tasks.storage.versions import with_columns

Retypes = dict[str, tuple[str, str]]
"""By column, its old type and its new one."""


def retypes(old: Layout, new: Layout) -> Retypes:
    """The columns that stay, and that their fields can no longer hold."""
    columns = zip(new.names, new.lineages, new.columns.columns, new.columns.counterparts(old.columns), strict=True)
    return {name: (was.type, each.type) for name, lineage, each, was in columns if was and lineage not in old.lineages}


def retyped(rows: pa.Table, changes: Retypes) -> pa.Table:
    """New versions of rows. A value is read again from its text, which hdr__originals has if it did not fit."""
    originals, columns = whole(rows[ORIGINALS]), {OPERATION: pa.repeat("u", len(rows))}
    for name, (old, new) in changes.items():
        text = _text(whole(rows[name]), old)
        has_own = mask(pc.match_substring(originals, json.dumps(name, ensure_ascii=False) + ":"))
        own = [json.loads(each).get(name) for each in originals.filter(has_own).to_pylist()]
        text = pc.coalesce(patch(text, has_own, pa.array(own, pa.string())), text)
        columns[name], inexact = _values(whole(rows[name]), text, old, new)
        originals = _noted(originals, name, text, has_own | inexact, inexact)
    return with_columns(rows, columns | {ORIGINALS: originals})


def _text(values: pa.Array, type_: str) -> pa.Array:
    return as_json(values, element) if (element := element_of(type_)) else to_text(values, type_)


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


def _noted(originals: pa.Array, name: str, text: pa.Array, touched: Mask, inexact: Mask) -> pa.Array:
    noted = []
    for row in np.flatnonzero(touched):
        members = {key: value for key, value in json.loads(originals[row].as_py() or "{}").items() if key != name}
        members |= {name: text[row].as_py()} if inexact[row] else {}
        noted.append(
            json.dumps(members, ensure_ascii=False, separators=(",", ":"), sort_keys=True) if members else None
        )
    return patch(originals, touched, pa.array(noted, pa.string()))
