"""Taking rows to a later schema, with the same result as reading them from the source again."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.iceberg.parquet import BATCH_BYTES
from connectors.types.arrays import arrow_type, mask, null_where, whole
from connectors.types.exact_casts import each_element
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, Schema, element_of
from connectors.types.to_text import respelt, to_text
from tasks.header_columns import DELETES, LACKING, OPERATION, ORIGINALS, UNCOMPUTED, UNSENT, lake_names
from tasks.landing_zone.edits import Converted, Edit, Filled, Relabeled
from tasks.landing_zone.header_values import joined, members_of
from tasks.landing_zone.records import Altered, Entry
from tasks.tables.layout import field_holds

_Cells = tuple[pa.Array, pa.Array]
"""A column's values, and the text that hdr__originals has for each."""
_ARRAY_ITEM = re.compile(r'(?<=[{,])(?:"(?:[^"\\]|\\.)*"|[^{},"]+)', re.DOTALL)


def brought_forward(rows: pa.Table, columns: Schema, later: Sequence[Entry], to: Schema) -> pa.Table:
    """Rows of a load, or changes, that were landed with `columns`, as they are after the `later` entries.

    They may have only some of their columns, and gain every column that is new. A converted value is exact only if
    they have hdr__originals. A column that changed type with no edit to say how becomes NULL.
    """
    for entry in later:
        if isinstance(entry, Altered):
            rows, columns = _altered(rows, columns, entry.columns, entry.edits), entry.columns
    return _altered(rows, columns, to, ())


def sliced_for_defaults(batches: Iterable[pa.Table], later: Sequence[Entry]) -> Iterator[pa.Table]:
    """Narrow rows can gain a large default, so they are brought forward only so many at a time."""
    edits = (edit for entry in later if isinstance(entry, Altered) for edit in entry.edits)
    most = max(1, BATCH_BYTES // (1 + sum(len(edit.text.encode()) for edit in edits if isinstance(edit, Filled))))
    return (rows[start : start + most] for rows in batches for start in range(0, len(rows), most))


def _altered(rows: pa.Table, old: Schema, new: Schema, edits: Sequence[Edit]) -> pa.Table:
    if old == new and not edits:
        return rows
    count, present = len(rows), set(rows.column_names)
    old_names = dict(zip(old.columns, lake_names(old), strict=True))
    members = members_of(whole(rows[ORIGINALS])) if ORIGINALS in present else {}
    is_delete = mask(pc.is_in(rows[OPERATION], pa.array(DELETES))) if OPERATION in present else np.zeros(count, bool)
    values, originals, unsent = {}, {}, {}
    for place, (name, column, was) in enumerate(zip(lake_names(new), new.columns, new.counterparts(old), strict=True)):
        own = [edit for edit in edits if isinstance(edit, Filled | Converted | Relabeled) and edit.column == column.id]
        if was is None:
            typed, text = (null_where(each, is_delete) for each in _new_cells(column, own, count))
        else:
            stored = whole(rows[old_names[was]]) if old_names[was] in present else pa.nulls(count, arrow_type(was.type))
            typed, text = _kept_cells((stored, members.get(old_names[was], _no_text(count))), was, column, own)
            if (flag := f"{UNSENT}{old.columns.index(was)}") in present:
                unsent[f"{UNSENT}{place}"] = rows[flag]
            prefix = f"{UNCOMPUTED}{old.columns.index(was)}:"
            for flag in (each for each in present if each.startswith(prefix)):
                unsent[f"{UNCOMPUTED}{place}:{flag.removeprefix(prefix)}"] = rows[flag]
        for edit in own:
            if isinstance(edit, Relabeled) and not column.protection:
                typed, text = _relabeled((typed, text), edit.labels)
        if was is None or old_names[was] in present:
            values[name] = typed
        if text.null_count < count:
            originals[name] = text
    own_names = set(old_names.values())
    headers = {name: rows[name] for name in rows.column_names if name not in own_names and not name.startswith(LACKING)}
    if ORIGINALS in present:
        headers[ORIGINALS] = joined(originals, count)
    return pa.table(values | headers | unsent)


def _new_cells(column: Column, edits: Sequence[Edit], count: int) -> _Cells:
    # A rule that came after the edit was made has also asked for a reload, which brings the protected value.
    fill = None if column.protection else next((edit for edit in edits if isinstance(edit, Filled)), None)
    if fill is None:
        return pa.nulls(count, arrow_type(column.type)), _no_text(count)
    element = element_of(column.type)
    value, inexact = parse_text(
        pa.array(fill.items or () if element else [fill.text], pa.string()), element or column.type
    )
    if element:
        value = pa.ListArray.from_arrays([0, len(value)], value)
    is_exact = inexact is None or not inexact.any()
    return value.take(np.zeros(count, np.int32)), _no_text(count) if is_exact else pa.repeat(fill.text, count)


def _kept_cells(cells: _Cells, was: Column, column: Column, edits: Sequence[Edit]) -> _Cells:
    values, originals = cells
    if field_holds(was.type, column.type):
        return values.cast(arrow_type(column.type)), originals
    if column.protection or not any(isinstance(edit, Converted) for edit in edits):
        return pa.nulls(len(values), arrow_type(column.type)), _no_text(len(values))
    if {was.type, column.type} == {"timestamp", "timestamptz"}:
        clock = r"\1+00" if column.type == "timestamptz" else r"\1"
        return values.view(arrow_type(column.type)), pc.replace_substring_regex(
            originals, r"(:\d\d:[\d.]+)(\+00)?", clock
        )
    text = pc.coalesce(originals, to_text(values, was.type))
    typed, inexact = parse_text(text, column.type)
    return typed, _no_text(len(text)) if inexact is None else null_where(text, ~inexact)


def _relabeled(cells: _Cells, labels: Mapping[str, str]) -> _Cells:
    def renamed(text: pa.Array) -> pa.Array:
        return pc.coalesce(pa.array(labels.values()).take(pc.index_in(text, pa.array(labels.keys()))), text)

    values, originals = cells
    if arrow_type("string") not in (values.type, getattr(values.type, "value_type", None)):
        return cells
    # An array that no list can hold, such as one of two dimensions, is in hdr__originals as a literal.
    items = {_array_item(old): _array_item(new) for old, new in labels.items()}
    respell = partial(_ARRAY_ITEM.sub, lambda found: items.get(found[0], found[0]))
    return each_element(values, renamed), respelt(originals, mask(originals.is_valid()), originals, respell)


def _array_item(text: str) -> str:
    if text and text.upper() != "NULL" and not re.search(r'[{},"\\\s]', text, re.ASCII):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _no_text(count: int) -> pa.Array:
    return pa.nulls(count, pa.string())
