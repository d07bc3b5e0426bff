"""From a source's text to typed values, a column at a time, under one rule for values.

Infinite dates and timestamps become the greatest or least value in the years 0001 to 9999. Any
other value that its type cannot hold becomes NULL. Either way its text is kept beside it.
"""

import binascii
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import (
    Mask,
    arrow_type,
    binary_from_parts,
    mask,
    null_where,
    patch,
    text_parts,
)
from connectors.types.batch import Rows
from connectors.types.calendar import DAY, parse_instant
from connectors.types.schema import Column, Schema, decimal_digits

_INTEGER = r"^-?[0-9]+$"
_UUID = r"^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$"
_FLOAT = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
_SCIENTIFIC = r"(?i)^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)e[-+]?[0-9]{1,3}$"
_DATE = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?"
_ZONE = r"(Z|[-+]([01][0-9]|2[0-3])(:?[0-5][0-9])?)"
_TRUE = ["t", "true", "True", "1"]
_BOOLEANS = pa.array([*_TRUE, "f", "false", "False", "0"])


class Parsed(NamedTuple):
    """A column of typed values that were read from text."""

    values: pa.Array
    inexact: Mask | None = None
    """Where the value is not what the text said. None if that is nowhere."""


def to_rows(
    schema: Schema, columns: Sequence[pa.Array], parse: Callable[[pa.Array, Column], Parsed] | None = None
) -> Rows:
    """Type one binary array of text for each column of the schema, with `parse_text` unless `parse` is given."""
    values, texts, originals = [], {}, {}
    for column, raw in zip(schema.columns, columns, strict=True):
        text, garbled = _as_utf8(raw)
        readable = text if garbled is None else null_where(text, garbled)
        typed, inexact = parse(readable, column) if parse else parse_text(readable, column.type)
        texts[column.name] = text
        if garbled is not None:
            inexact = garbled if inexact is None else inexact | garbled
            # Another row may hold the very escapes as its text. A NUL keeps their identities apart.
            texts[column.name] = pc.if_else(garbled, pc.binary_join_element_wise("\0", text, ""), text)
        if inexact is not None and inexact.any():
            originals[column.name] = null_where(text, ~inexact)
        values.append(typed)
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
        return _instants(text, type_, trusted=trusted)
    if digits := decimal_digits(type_):
        values = _decimals(text, *digits, trusted=trusted)
    elif type_ == "boolean":
        values = pc.less(pc.index_in(text, _BOOLEANS), len(_TRUE))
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
        whole_numbers = pc.replace_substring_regex(_positional(text), r"^([^.]*)\.0*$", r"\1")
        values = _cast(_only(whole_numbers, _INTEGER), arrow_type(type_))
    else:
        values = _floats(text, arrow_type(type_))
    return Parsed(values, _lost(text, values))


def _as_utf8(raw: pa.Array) -> tuple[pa.Array, Mask | None]:
    """Text, and where it is not UTF-8. There, odd bytes and backslashes are spelt as escapes."""
    # Arrow validates each value by itself, which takes many times as long as one pass over their bytes.
    if raw.type == pa.binary() and text_parts(raw)[1].max(initial=0) < 0x80:
        return raw.view(pa.string()), None
    try:
        return raw.cast(pa.string()), None
    except pa.ArrowInvalid:
        suspect = mask(pc.invert(pc.string_is_ascii(raw.view(pa.string()))))
        spelt = pa.array(map(_spelt, raw.filter(suspect).to_pylist()), pa.binary())
        text = patch(raw.view(pa.binary()), suspect, spelt)
        return text.view(pa.string()), mask(pc.not_equal(text, raw))


def _spelt(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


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
    fitting = _only(_only(_positional(text), fits), "[0-9]")
    # Arrow counts zeros at the end of a fraction against its limit of 38 digits.
    return _cast(pc.replace_substring_regex(fitting, r"(\.[0-9]*[1-9])0+$|([0-9])\.0*$", r"\1\2"), type_)


def _positional(text: pa.Array) -> pa.Array:
    """Numbers with no exponent or plus sign."""
    scientific = mask(pc.match_substring_regex(text, _SCIENTIFIC))
    if scientific.any():
        spelt = [f"{Decimal(each):f}" for each in text.filter(scientific).to_pylist()]
        text = patch(text, scientific, pa.array(spelt, pa.string()))
    return pc.replace_substring_regex(text, r"^\+([0-9.])", r"\1")


def _floats(text: pa.Array, type_: pa.DataType) -> pa.Array:
    """A float holds a number if it prints as that number again: 0.1, but not 2**53 + 1."""
    values = _cast(_only(text, _FLOAT), type_)
    printed = values.cast(pa.string())
    suspect = mask(pc.not_equal(text, printed))
    if not suspect.any():
        return values
    digits = significant_digits(text.filter(suspect))
    differs = mask(pc.not_equal(digits, significant_digits(printed.filter(suspect))))
    suspect[suspect] = differs
    # Arrow prints the fewest digits that identify a float, and a source may print more.
    rounded = np.zeros(len(text), np.bool_)
    rounded[suspect] = [
        not wanted or f"{abs(value):.{len(wanted) - 1}e}".partition("e")[0].replace(".", "") != wanted
        for wanted, value in zip(digits.filter(differs).to_pylist(), values.filter(suspect).to_pylist(), strict=True)
    ]
    return null_where(values, rounded)


def significant_digits(numbers: pa.Array) -> pa.Array:
    """Empty for zero, infinity and NaN."""
    return pc.ascii_trim(pc.replace_substring_regex(numbers, r"[eE].*|[^0-9]", ""), "0")


def _times(text: pa.Array) -> pa.Array:
    clock = _only(_to_microseconds(text), f"^{_CLOCK}$")
    stamps = pc.binary_join_element_wise("1970-01-01", clock, " ").cast(pa.timestamp("us"))
    return stamps.view(pa.time64("us"))


def _to_microseconds(text: pa.Array) -> pa.Array:
    """Without zeros after the sixth digit of a fraction, which Arrow refuses."""
    return pc.replace_substring_regex(text, r"(\.[0-9]{6})0+($|[-+Z])", r"\1\2")


def _unhex(text: pa.Array) -> pa.Array:
    offsets, digits = text_parts(text.fill_null(""))
    values = binary_from_parts(offsets // 2, binascii.unhexlify(digits.data))
    return null_where(values, mask(text.is_null()))


def _instants(text: pa.Array, type_: str, *, trusted: bool) -> Parsed:
    arrow = arrow_type(type_)
    if trusted:
        with suppress(pa.ArrowInvalid):
            return Parsed(text.cast(arrow))
    values = _ordinary_instants(text if trusted else _to_microseconds(text), type_)
    odd = mask(values.is_null()) & mask(text.is_valid())
    if not odd.any():
        return Parsed(values)
    # The slow path costs one call for each distinct text: a column full of 'infinity' is common.
    distinct = text.filter(odd).dictionary_encode()
    parsed = [parse_instant(value, type_) for value in distinct.dictionary.to_pylist()]
    storage = pa.int32() if type_ == "date" else pa.int64()
    numbers = pa.array([number for number, _ in parsed], storage).view(arrow)
    inexact = np.zeros(len(text), np.bool_)
    inexact[odd] = np.array([not exact for _, exact in parsed])[distinct.indices.to_numpy()]
    return Parsed(patch(values, odd, numbers.take(distinct.indices)), inexact)


def _ordinary_instants(text: pa.Array, type_: str) -> pa.Array:
    """Those with a year of four digits, and NULL for the rest. With no zone, a time is in UTC."""
    local = _cast(_only(text, f"^{_DATE}([ T]{_CLOCK})?$"), arrow_type("timestamp"))
    zoned = _cast(_only(text, f"^{_DATE}[ T]{_CLOCK}{_ZONE}$"), arrow_type("timestamptz"))
    microseconds = pc.coalesce(local.view(pa.int64()), zoned.view(pa.int64()))
    if type_ != "date":
        return microseconds.view(arrow_type(type_))
    days = pc.divide(microseconds, DAY)
    has_time = mask(pc.not_equal(pc.multiply(days, DAY), microseconds))
    return null_where(days.cast(pa.int32()), has_time).view(pa.date32())
