"""From a source's text to typed values, a column at a time, under one rule for values.

Infinite dates and timestamps become the greatest or least value in the years 0001 to 9999. Any
other value that its type cannot hold becomes NULL. Either way its text is kept beside it.
"""

import binascii
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.arrays import (
    Mask,
    arrow_type,
    binary_from_parts,
    mask,
    null_where,
    patch,
    text_parts,
)
from connectors.batch import Rows
from connectors.schema import Column, Schema, decimal_digits
from connectors.sources.calendar import parse_instant

_INTEGER = r"^-?[0-9]+$"
_UUID = r"^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$"
_FLOAT = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
_ORDINARY_INSTANT = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:.]+([-+][0-9:]+|Z)?)?$"
_TRUE = pa.array(["t", "true", "True", "1"])
_BOOLEANS = pa.concat_arrays([_TRUE, pa.array(["f", "false", "False", "0"])])


class Parsed(NamedTuple):
    values: pa.Array
    inexact: Mask | None = None
    """Where the value is not what the text said. None if that is nowhere."""


def to_rows(schema: Schema, columns: Sequence[pa.Array], parse: Callable[[pa.Array, Column], Parsed]) -> Rows:
    """Type one binary array of text for each column of the schema."""
    values, texts, originals = [], {}, {}
    for column, raw in zip(schema.columns, columns, strict=True):
        text, garbled = _as_utf8(raw)
        typed, inexact = parse(text if garbled is None else null_where(text, garbled), column)
        if garbled is not None:
            inexact = garbled if inexact is None else inexact | garbled
        if inexact is not None and inexact.any():
            originals[column.name] = null_where(text, ~inexact)
        values.append(typed)
        texts[column.name] = text
    identity = [texts[name] for name in schema.key or schema.names]
    return Rows(pa.table(values, names=schema.names), identity, originals)


def parse_text(text: pa.Array, type_: str, *, trusted: bool = False) -> Parsed:
    """Read text as a primitive type.

    `trusted` text was printed by the source for a column of this very type, so its form need not
    be checked. Arrow's casts alone accept too much: hexadecimal integers, decimals that overflow.
    """
    if type_ == "string":
        return Parsed(text)
    if type_ in ("date", "timestamp", "timestamptz"):
        return _instants(text, type_)
    if digits := decimal_digits(type_):
        values = _decimals(text, *digits, trusted=trusted)
    elif type_ == "boolean":
        values = null_where(pc.is_in(text, _TRUE), ~mask(pc.is_in(text, _BOOLEANS)))
    elif type_ == "time":
        values = _times(text)
    elif type_ == "uuid":
        digits_only = pc.replace_substring(text if trusted else _only(text, _UUID), "-", "")
        values = _unhex(digits_only).cast(pa.binary(16))
    elif type_ == "binary":
        hexadecimal = text if trusted else _only(text, r"^\\x([0-9a-fA-F]{2})*$")
        values = _unhex(pc.binary_slice(hexadecimal.view(pa.binary()), 2, 2**31))
    elif trusted:
        values = _cast(text, arrow_type(type_))
    elif type_ in ("int", "long"):
        whole_numbers = pc.replace_substring_regex(text, r"\.0*$", "")
        values = _cast(_only(whole_numbers, _INTEGER), arrow_type(type_))
    else:
        values = _cast(_only(text, _FLOAT), arrow_type(type_))
        overflowed = mask(pc.is_inf(values)) & ~mask(pc.match_substring(text, "inf", ignore_case=True))
        values = null_where(values, overflowed)
    return Parsed(values, _lost(text, values))


def _as_utf8(raw: pa.Array) -> tuple[pa.Array, Mask | None]:
    """Text, and where it is not UTF-8. Such bytes are spelt as escapes."""
    try:
        return raw.cast(pa.string()), None
    except pa.ArrowInvalid:
        spelt = pa.array(
            [None if v is None else v.decode(errors="backslashreplace") for v in raw.to_pylist()],
            pa.string(),
        )
        return spelt, mask(pc.not_equal(spelt.view(pa.binary()), raw))


def _lost(text: pa.Array, values: pa.Array) -> Mask | None:
    if values.null_count == text.null_count:
        return None
    return mask(values.is_null()) & mask(text.is_valid())


def _only(text: pa.Array, pattern: str) -> pa.Array:
    return null_where(text, ~mask(pc.match_substring_regex(text, pattern)))


def _cast(text: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast, with NULL for what doesn't fit. A failed cast doesn't say where, so halve until found."""
    try:
        return text.cast(type_)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, type_)
        half = len(text) // 2
        return pa.concat_arrays([_cast(text[:half], type_), _cast(text[half:], type_)])


def _decimals(text: pa.Array, precision: int, scale: int, *, trusted: bool) -> pa.Array:
    type_ = pa.decimal128(precision, scale)
    if trusted:
        return _cast(null_where(text, mask(pc.equal(text, "NaN"))), type_)
    fits = rf"^-?0*[0-9]{{0,{precision - scale}}}(\.[0-9]{{0,{scale}}}0*)?$"
    fitting = _only(_only(text, fits), "[0-9]")
    return _cast(pc.replace_substring_regex(fitting, r"(\.[0-9]+?)0+$", r"\1"), type_)


def _times(text: pa.Array) -> pa.Array:
    clock = _only(text, r"^([01][0-9]|2[0-3]):[0-9:.]+$")
    stamps = _cast(pc.binary_join_element_wise("1970-01-01", clock, " "), pa.timestamp("us"))
    return stamps.view(pa.time64("us"))


def _unhex(text: pa.Array) -> pa.Array:
    offsets, digits = text_parts(text.fill_null(""))
    values = binary_from_parts(offsets // 2, binascii.unhexlify(digits.data))
    return null_where(values, mask(text.is_null()))


def _instants(text: pa.Array, type_: str) -> Parsed:
    arrow = arrow_type(type_)
    try:
        return Parsed(text.cast(arrow))
    except pa.ArrowInvalid:
        pass
    try:
        values = _only(text, _ORDINARY_INSTANT).cast(arrow)
    except pa.ArrowInvalid:
        values = pa.nulls(len(text), arrow)
    odd = mask(values.is_null()) & mask(text.is_valid())
    # The slow path costs one call for each distinct text: a column full of 'infinity' is common.
    distinct = text.filter(odd).dictionary_encode()
    parsed = [parse_instant(value, type_) for value in distinct.dictionary.to_pylist()]
    storage = pa.int32() if type_ == "date" else pa.int64()
    numbers = pa.array([number for number, _ in parsed], storage).view(arrow)
    inexact = np.zeros(len(text), np.bool_)
    inexact[odd] = np.array([not exact for _, exact in parsed])[distinct.indices.to_numpy()]
    return Parsed(patch(values, odd, numbers.take(distinct.indices)), inexact)
