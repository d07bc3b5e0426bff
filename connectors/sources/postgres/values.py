"""PostgreSQL's text for values, which COPY and pgoutput share."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.types import MONEY_FORM
from connectors.types.arrays import Mask, Vector, binary_from_parts, mask, null_where, replace_all, text_parts
from connectors.types.batch import Rows
from connectors.types.from_text import Parsed, parse_text, to_rows
from connectors.types.schema import Column, element_of

# Bytes that UTF-8 never uses stand in for the two escapes while an array is split.
_BACKSLASH, _QUOTE = b"\xff", b"\xfe"
_ELEMENT = r'("([^"\\]|\\["\\])*"|[^"\\{},\s]+)'


def typed_rows(version: SchemaVersion, columns: Sequence[pa.Array], codec: str = "utf-8") -> Rows:
    """Type the text of each wanted column."""
    natural = {column.id: column.type for column in version.dataset.layout.columns}
    forms: dict[str, str] = version.dataset.detail["forms"]

    def parse(text: pa.Array, column: Column) -> Parsed:
        form = forms.get(column.id, "")
        trusted = column.type == natural[column.id]
        element = element_of(column.type)
        if element is None:
            return _scalars(text, column.type, form, trusted=trusted)
        is_flat = _is_flat if element_of(natural[column.id]) else _looks_flat
        return _arrays(text, is_flat(text), element, form, trusted=trusted)

    return to_rows(version.wanted, [_transcoded(text, codec) for text in columns], parse)


def _transcoded(text: pa.Array, codec: str) -> pa.Array:
    """From the server's encoding to UTF-8. A byte that means nothing stays as it is, and makes its value invalid."""
    if codec == "utf-8":
        return text
    offsets, data = text_parts(text)
    ends = np.concatenate([[0], np.cumsum(_utf8_lengths(codec)[data], dtype=np.int32)])
    return null_where(binary_from_parts(ends[offsets], _to_utf8(data.tobytes(), codec)), mask(text.is_null()))


def _to_utf8(data: bytes, codec: str) -> bytes:
    return data.decode(codec, "surrogateescape").encode("utf-8", "surrogateescape")


@cache
def _utf8_lengths(codec: str) -> Vector:
    return np.array([len(_to_utf8(bytes([byte]), codec)) for byte in range(256)], np.uint8)


def _scalars(text: pa.Array, type_: str, form: str, *, trusted: bool) -> Parsed:
    if form.startswith(MONEY_FORM):
        # It was printed in the C locale, with two decimal places whatever its currency has.
        units = replace_all(text, ("$", ""), (",", ""), (".", "")).cast(pa.decimal128(19, 0))
        text = units.view(pa.decimal128(19, int(form.removeprefix(MONEY_FORM)))).cast(pa.string())
    return parse_text(text, type_, trusted=trusted)


def _is_flat(arrays: pa.Array) -> Mask:
    """A list has one dimension and starts at 1. Other arrays begin with "{{" or with their bounds."""
    return mask(pc.starts_with(arrays, "{")) & ~mask(pc.starts_with(arrays, "{{"))


def _looks_flat(text: pa.Array) -> Mask:
    """Whether any text is spelt as PostgreSQL spells a list. One stray quote would misread the rows after it."""
    return mask(pc.match_substring_regex(text, rf"^\{{({_ELEMENT}(,{_ELEMENT})*)?\}}$"))


def _arrays(text: pa.Array, flat: Mask, element: str, form: str, *, trusted: bool) -> Parsed:
    inner = pc.binary_slice(null_where(text, ~flat).view(pa.binary()), 1, -1).fill_null(b"")
    offsets, items = _split(inner, form.encode() if len(form) == 1 else b",")
    values, inexact_items = _scalars(items, element, form, trusted=trusted)
    inexact = ~flat & mask(text.is_valid())
    if inexact_items is not None:
        inexact[np.searchsorted(offsets, np.flatnonzero(inexact_items), "right") - 1] = True
    lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=pa.array(~flat))
    return Parsed(lists, inexact)


def _split(inner: pa.Array, delimiter: bytes) -> tuple[np.ndarray, pa.Array]:
    """Each array's elements as text, and where each array starts among them."""
    unescaped = replace_all(inner, (b"\\\\", _BACKSLASH), (b'\\"', _QUOTE))
    filled = mask(pc.greater(pc.binary_length(unescaped), 0))
    starts, data = text_parts(pc.binary_join_element_wise(unescaped.filter(filled), b"", delimiter))
    quotes = np.logical_xor.accumulate(data == ord('"'))
    is_end = (data == delimiter[0]) & ~quotes
    is_end[starts[1:] - 1] = True
    ends = np.flatnonzero(is_end) + 1
    counts = np.zeros(len(inner), np.int64)
    counts[filled] = np.diff(np.searchsorted(ends, starts, "right"))
    items = pc.binary_slice(binary_from_parts(np.concatenate([[0], ends]), data), 0, -1)
    items = null_where(items, mask(pc.equal(items, b"NULL")))
    items = replace_all(items, (b'"', b""), (_QUOTE, b'"'), (_BACKSLASH, b"\\"))
    return np.concatenate([[0], np.cumsum(counts)]), items.view(pa.string())
