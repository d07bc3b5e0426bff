"""Fetching a driver's objects, and typing them: whole where they are of the column's type, else by their text."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain
from operator import length_hint
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.sources.contract import SchemaVersion
from connectors.sources.sql.spelling import BYTES, NoTextError, spell, spell_column
from connectors.types.arrays import Mask, arrow_type, mask, null_where
from connectors.types.batch import Rows
from connectors.types.from_text import Parsed, parse_text, to_rows
from connectors.types.schema import Column, element_of

BATCH_BYTES = 12 << 20
MAX_FETCH_ROWS = 128
"""Drivers hold all the rows of a fetch, and large rows may follow small ones without warning."""
_OBJECT_BYTES = 48
# Arrow converts these exactly, or raises. Given other classes it may round or truncate.
_EXACT = {"boolean": bool, "int": int, "long": int, "double": float, "binary": bytes, "date": date}
_OFFSET = r":[0-9.]+[-+](0[1-9]|[1-9][0-9]|00:?(0[1-9]|[1-9]))[0-9:]*$"

Row = Sequence[Any]


def batches(fetch: Callable[[int], Sequence[Row]]) -> Iterator[list[Row]]:
    """A result in batches of bounded size, knowing nothing of its rows' sizes in advance."""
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


def typed_rows(schema_version: SchemaVersion, columns: Sequence[Sequence[Any]]) -> Rows:
    """Type the driver's objects for each wanted column."""
    wanted, forms = schema_version.wanted, schema_version.dataset.detail["forms"]
    identifying = set(wanted.key or wanted.names)
    exact: dict[str, pa.Array | None] = {}
    misfits: dict[str, Mask | None] = {}
    texts = []
    for column, values in zip(wanted.columns, columns, strict=True):
        kinds = set(map(type, values)) - {NoneType}
        exact[column.name] = whole = _converted(values, kinds, column.type)
        misfits[column.name] = _misfits(values, kinds, column.type, forms.get(column.id, ""))
        needs_text = whole is None or column.name in identifying
        texts.append(_text(schema_version, column, values, kinds) if needs_text else pa.nulls(len(values), pa.binary()))

    def parse(text: pa.Array, column: Column) -> Parsed:
        if (whole := exact[column.name]) is not None:
            return Parsed(whole)
        if element := element_of(column.type):
            return _lists(text, element)
        return _scalars(text, column.type, misfits[column.name])

    return to_rows(wanted, texts, parse)


def _converted(values: Sequence[Any], kinds: set[type], type_: str) -> pa.Array | None:
    if kinds == {_EXACT.get(type_)}:
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(values, arrow_type(type_))
    return None


def _text(schema_version: SchemaVersion, column: Column, values: Sequence[Any], kinds: set[type]) -> pa.Array:
    try:
        return spell_column(values, kinds)
    except NoTextError as error:
        raise LakehouseError(
            f"The driver gives {column.name} of {schema_version.dataset.name} as {error}, which has no text.",
            "Leave it out with exclude_columns, or select a view that casts it to text.",
        ) from None


def _misfits(values: Sequence[Any], kinds: set[type], type_: str, form: str) -> Mask | None:
    """Bytes among text, and text among bytes. By their spelling alone, one could pass for the other."""
    if type_ == "binary" and not kinds <= set(BYTES):
        return np.array([not isinstance(value, BYTES) for value in values])
    if type_ == "string" and form == "text" and kinds & set(BYTES):
        return np.array([isinstance(value, BYTES) for value in values])
    return None


def _scalars(text: pa.Array, type_: str, misfits: Mask | None = None) -> Parsed:
    fitting = text if misfits is None else null_where(text, misfits)
    if type_ == "uuid":
        # It may be stored as 16 bytes.
        fitting = pc.replace_substring_regex(fitting, r"^\\x", "")
    if type_ in ("date", "timestamp"):
        # Neither type has a place for an offset, and shifting the value would hide that it had one.
        fitting = null_where(fitting, mask(pc.match_substring_regex(fitting, _OFFSET)))
    values, inexact = parse_text(fitting, type_)
    lost = mask(values.is_null()) & mask(text.is_valid())
    return Parsed(values, lost if inexact is None else lost | inexact)


def _lists(text: pa.Array, element: str) -> Parsed:
    """A list's text is a JSON array, whether the driver gave a list or the source stores JSON."""
    lists = pa.array([_items(each) for each in text.to_pylist()], pa.list_(pa.string()))
    values, inexact_items = _scalars(lists.flatten(), element)
    inexact = mask(lists.is_null()) & mask(text.is_valid())
    if inexact_items is not None:
        inexact[lists.value_parent_indices().to_numpy()[inexact_items]] = True
    return Parsed(pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null()), inexact)


def _items(text: str | None) -> list[bytes | None] | None:
    """The text of each element. None unless it is an array of one dimension."""
    with suppress(ValueError, RecursionError):
        items = json.loads(text or "", parse_int=str, parse_float=str, parse_constant=str)
        if isinstance(items, list) and not any(isinstance(item, list | dict) for item in items):
            return [None if item is None else spell(item).encode() for item in items]
    return None
