"""Giving a column another type, exactly or not at all."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.types.arrays import arrow_type, replace_all, whole
from connectors.types.from_text import parse_text
from connectors.types.schema import element_of
from connectors.types.to_text import to_text


def each_element(values: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert a column, or the elements of its lists."""
    if not pa.types.is_list(values.type):
        return convert(values)
    offsets = np.concatenate([[0], pc.list_value_length(values).fill_null(0).to_numpy().cumsum()])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), convert(values.flatten()), mask=values.is_null())


def as_json(lists: pa.Array, element: str) -> pa.Array:
    def spelt(items: pa.Array) -> pa.Array:
        text = to_text(items, element)
        if element in ("int", "long", "boolean"):
            return text.fill_null("null")
        controls = ((chr(code), f"\\u{code:04x}") for code in range(32))
        text = replace_all(text, ("\\", "\\\\"), ('"', '\\"'), *controls)
        return pc.binary_join_element_wise('"', text, '"', "").fill_null("null")

    return pc.binary_join_element_wise("[", pc.binary_join(each_element(lists, spelt), ", "), "]", "")


def fitted(column: pa.Array | pa.ChunkedArray, type_: str, wanted: str, subject: str) -> pa.Array:
    """Raises if any value would change. `subject` names the column, for that."""
    values, element, wanted_element = whole(column), element_of(type_), element_of(wanted)
    if type_ == wanted:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), arrow_type(wanted))
    if element and wanted_element:
        return each_element(values, lambda items: fitted(items, element, wanted_element, subject))
    if (type_, wanted) in (("int", "long"), ("string", "binary")):
        return values.cast(arrow_type(wanted))
    if not wanted_element:
        converted, inexact = parse_text(as_json(values, element) if element else to_text(values, type_), wanted)
        if inexact is None or not inexact.any():
            return converted
    raise misfit(subject, wanted)


def misfit(subject: str, limit: str) -> LakehouseError:
    return LakehouseError(
        f"A value of {subject} does not fit {limit}.",
        "Allow for it, or round or cut it in a step. A validate step finds the rows.",
    )
