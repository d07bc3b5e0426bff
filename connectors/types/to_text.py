"""From typed values to text that `parse_text` reads, a column at a time. It is part of hdr__key."""

import binascii
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.types.arrays import Mask, binary_from_parts, mask, null_where, patch, text_parts
from connectors.types.calendar import DAY, FIRST_DAY, LAST_DAY, spell_instant
from connectors.types.schema import decimal_digits


def to_text(values: pa.Array, type_: str) -> pa.Array:
    """Of a primitive type."""
    if type_ == "binary":
        return pc.binary_join_element_wise("\\x", hex_digits(values), "")
    if type_ == "uuid":
        return uuid_text(values.cast(pa.binary()))
    if digits := decimal_digits(type_):
        return with_point(values.view(pa.decimal128(38, 0)).cast(pa.string()), digits[1])
    if type_ == "date":
        return instant_text(values.view(pa.int32()).cast(pa.int64()), None)
    if type_ in ("timestamp", "timestamptz"):
        return instant_text(values.view(pa.int64()), 6)
    return values.cast(pa.string())


def hex_digits(values: pa.Array) -> pa.Array:
    offsets, data = text_parts(values)
    text = binary_from_parts(offsets * 2, binascii.hexlify(data.data)).view(pa.string())
    return null_where(text, mask(values.is_null()))


def uuid_text(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(hex_digits(values), "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")


def with_point(integers: pa.Array, scale: int) -> pa.Array:
    """The text of integers, divided by 10 to the power of `scale`."""
    if scale <= 0:
        return pc.if_else(pc.equal(integers, "0"), integers, pc.binary_join_element_wise(integers, "0" * -scale, ""))
    sign = pc.if_else(pc.starts_with(integers, "-"), "-", "")
    digits = pc.ascii_lpad(pc.ascii_ltrim(integers, "-"), scale + 1, "0")
    before, after = pc.utf8_slice_codeunits(digits, 0, -scale), pc.utf8_slice_codeunits(digits, -scale)
    return pc.binary_join_element_wise(sign, before, ".", after, "")


def instant_text(numbers: pa.Array, digits: int | None) -> pa.Array:
    """Of days since 1970, or of seconds with so many digits of fraction: 3, 6 or 9."""
    if digits == 9:
        return numbers.view(pa.timestamp("ns")).cast(pa.string())
    per_day = 1 if digits is None else DAY // 10 ** (6 - digits)
    is_odd = mask(pc.less(numbers, FIRST_DAY * per_day)) | mask(pc.greater_equal(numbers, (LAST_DAY + 1) * per_day))
    ordinary = null_where(numbers, is_odd)
    if digits is None:
        text = ordinary.cast(pa.int32()).view(pa.date32()).cast(pa.string())
    else:
        text = pc.multiply(ordinary, DAY // per_day).view(pa.timestamp("us")).cast(pa.string())
    return respelt(text, is_odd, numbers, lambda n: spell_instant(n * (DAY // per_day), has_clock=digits is not None))


def respelt(text: pa.Array, where: Mask, values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    """The slow path, for rare values: one call for each distinct one."""
    if not where.any():
        return text
    distinct = values.filter(where).dictionary_encode()
    return patch(text, where, pa.array(map(spell, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices))
