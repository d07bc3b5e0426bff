"""From a field's JSON to the text that its value has, and from that to the column's type.

The work for each value is done inside msgspec and Arrow.
"""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from connectors.sources.kafka.fields import LARGEST_SCALE, FieldType
from connectors.sources.kafka.messages import NULL, Row
from connectors.types.arrays import Mask, Vector, binary_from_parts, grouped, mask, null_where, patch, text_parts
from connectors.types.calendar import DAY
from connectors.types.from_text import parse_text
from connectors.types.schema import decimal_digits, element_of
from connectors.types.to_text import instant_text, respelt, to_text, with_point

_BASE64 = r'^"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"$'
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_INSTANT = _DATE + r"[ T]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"
_ORDINARY = {"int": "-?[0-9]+", "long": "-?[0-9]+", "date": _DATE, "timestamp": _INSTANT, "timestamptz": _INSTANT + "Z"}
_WIDEST = 15
"""Bytes of an integer that surely has no more than 38 digits."""
# What Debezium makes of PostgreSQL's two infinities, by the digits of a second's fraction.
# A date's have overflowed, and differ between its snapshot and its stream.
_INFINITIES: dict[int | None, tuple[list[int], list[int]]] = {
    None: ([-622191234, -622191233, -2147472692, 2146033979], [-625821272, -2147472691]),
    3: ([9223372036825200000], [-9223372036832400]),
    **dict.fromkeys((6, 9), ([9223372036825200000, 2**63 - 1], [-9223372036832400000, -(2**63)])),
}
_PLACEHOLDER = "__debezium_unavailable_value"
_PLACEHOLDERS = (
    _PLACEHOLDER,
    _PLACEHOLDER.encode(),
    [_PLACEHOLDER],
    [_PLACEHOLDER.encode()],
    list(_PLACEHOLDER.encode()),
    ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
    {_PLACEHOLDER: _PLACEHOLDER},
    msgspec.json.encode({_PLACEHOLDER: _PLACEHOLDER}).decode(),
)
_UNAVAILABLE = pa.array([msgspec.json.encode(each).decode() for each in _PLACEHOLDERS])
_COLUMNS_AT_ONCE = 16
"""More would take much memory where rows lack most of a wide table's fields."""
_encode_lines = msgspec.json.Encoder().encode_lines


class Cells(NamedTuple):
    """One column's values, beside the text that they were read from."""

    values: pa.Array
    text: pa.Array
    inexact: Mask
    """Where the value is not what the text says."""


def tokens_of(rows: Iterable[Row], name: str) -> pa.Array:
    """The JSON text of one field in each row. NULL for null, and where a row lacks the field."""
    return _array(list(map(dict.get, rows, repeat(name), repeat(NULL))))


def token_columns(rows: Sequence[Row], names: Sequence[str]) -> Iterator[pa.Array]:
    """`tokens_of` each name. Rows are scattered in memory, so it pays to take several fields at each visit."""
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        some = names[start : start + _COLUMNS_AT_ONCE]
        if len(some) == 1:
            yield tokens_of(rows, some[0])
            continue
        pick, flat = itemgetter(*some), list[Raw]()
        for row in rows:
            try:
                flat += pick(row)
            except KeyError:
                flat += map(row.get, some, repeat(NULL))
        yield from _dealt(flat, len(some))


def unavailable(tokens: pa.Array) -> Mask:
    """Where Debezium says that the source did not send a value."""
    return mask(pc.is_in(tokens, _UNAVAILABLE))


def cells(tokens: pa.Array, field: FieldType | None, type_: str) -> Cells:
    """`field` is None where there is no schema."""
    field = field or FieldType("")
    element = element_of(type_)
    if element is None:
        return _scalars(tokens, FieldType("") if element_of(field.type) else field, type_)
    is_list = mask(pc.starts_with(tokens, "["))
    offsets, items = _elements(null_where(tokens, ~is_list))
    inner = _scalars(items, field, element)
    inexact = ~is_list & mask(tokens.is_valid())
    inexact[np.searchsorted(offsets, np.flatnonzero(inner.inexact), "right") - 1] = True
    lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), inner.values, mask=pa.array(~is_list))
    return Cells(lists, _unquoted(tokens), inexact)


def _scalars(tokens: pa.Array, field: FieldType, type_: str) -> Cells:
    # What is not spelt as its schema says keeps its own text.
    text = _unquoted(tokens)
    if field.spelling == "unknown":
        field, ambiguous = _presumed(tokens, type_)
    else:
        ambiguous = np.zeros(len(tokens), np.bool_)
    if field.spelling != "plain":
        text = pc.coalesce(_spelt(null_where(tokens, ambiguous), field, type_), text)
    is_float = type_ in ("float", "double") and type_ == (element_of(field.type) or field.type)
    values, inexact = parse_text(null_where(text, ambiguous), type_, trusted=is_float or _is_ordinary(text, type_))
    return Cells(values, text, ambiguous if inexact is None else ambiguous | inexact)


def _is_ordinary(text: pa.Array, type_: str) -> bool:
    """Whether all of it is in the usual form of its type. One check for that spares the many for other forms."""
    pattern = _ORDINARY.get(type_)
    if (digits := decimal_digits(type_)) and digits[0] > digits[1]:
        pattern = rf"-?[0-9]{{1,{digits[0] - digits[1]}}}" + (rf"(\.[0-9]{{1,{digits[1]}}})?" if digits[1] else "")
    return pattern is not None and bool(pc.all(pc.match_substring_regex(text, f"^{pattern}$")).as_py())


def _presumed(tokens: pa.Array, type_: str) -> tuple[FieldType, Mask]:
    """How Debezium spells the type that a user named, and where a value could be read in two ways."""
    digits = decimal_digits(type_)
    spelling = {
        "date": FieldType(type_, "days"),
        "binary": FieldType(type_, "base64"),
        "timestamptz": FieldType(type_, "iso"),
    }
    field = FieldType(type_, "decimal", digits[1]) if digits else spelling.get(type_, FieldType(""))
    # With decimal.handling.mode=string, "1234" is a number. Otherwise it is base64.
    is_both = mask(pc.match_substring_regex(tokens, r'^"([0-9]{4})+"$'))
    return field, is_both & (digits is not None and digits[1] == 0)


def _spelt(tokens: pa.Array, field: FieldType, type_: str) -> pa.Array:
    match field.spelling:
        case "base64":
            return to_text(_bytes(tokens), "binary")
        case "decimal":
            return with_point(_integers(_bytes(tokens)), field.digits)
        case "scaled":
            return _scaled(tokens)
        case "bits":
            return _bits(_bytes(tokens), field.digits)
        case "clock":
            return _clocks(_numbers(tokens), field.digits)
        case "iso":
            return pc.replace_substring_regex(_unquoted(tokens), r"^\+" if type_ == "timestamptz" else r"^\+|Z$", "")
    numbers, digits = _numbers(tokens), field.digits if field.spelling == "instant" else None
    greatest, least = (pc.is_in(numbers, pa.array(each)) for each in _INFINITIES[digits])
    return pc.if_else(greatest, "infinity", pc.if_else(least, "-infinity", instant_text(numbers, digits)))


def _numbers(tokens: pa.Array) -> pa.Array:
    return parse_text(tokens, "long").values


def _bytes(tokens: pa.Array) -> pa.Array:
    is_odd = ~mask(pc.match_substring_regex(tokens, _BASE64))
    return null_where(pa.array(_decoded(pc.if_else(is_odd, '""', tokens), bytes), pa.binary()), is_odd)


def _integers(values: pa.Array) -> pa.Array:
    """The text of big-endian integers in two's complement."""
    sizes = pc.binary_length(values).fill_null(0).to_numpy()
    is_wide, is_odd = sizes > _WIDEST, (sizes > _WIDEST) | (sizes == 0)
    offsets, data = text_parts(pc.if_else(is_odd, b"\0", values))
    starts, ends = offsets[:-1, None], offsets[1:, None]
    places = ends - 1 - np.arange(16)
    little = np.where(places >= starts, data[np.maximum(places, 0)], (data[starts] >> 7) * np.uint8(255))
    numbers = pa.Array.from_buffers(pa.decimal128(38, 0), len(values), [None, pa.py_buffer(little)])
    text = null_where(numbers.cast(pa.string()), is_odd)
    return respelt(text, is_wide, values, lambda each: f"{Decimal(int.from_bytes(each, signed=True)):f}")


def _scaled(tokens: pa.Array) -> pa.Array:
    """Records of a scale and an integer."""
    rows = _decoded(pc.if_else(mask(pc.starts_with(tokens, "{")), tokens, "{}"), dict[str, Raw])
    integers = _integers(_bytes(tokens_of(rows, "value")))
    scales = _numbers(tokens_of(rows, "scale")).fill_null(LARGEST_SCALE + 1).to_numpy()
    usable = np.flatnonzero((scales >= -LARGEST_SCALE) & (scales <= LARGEST_SCALE))
    text = pa.nulls(len(tokens), pa.string())
    for code, places in grouped(scales[usable] + LARGEST_SCALE, usable):
        where = np.zeros(len(tokens), np.bool_)
        where[places] = True
        text = patch(text, where, with_point(integers.take(places), code - LARGEST_SCALE))
    return text


def _bits(values: pa.Array, length: int) -> pa.Array:
    def spell(little: bytes) -> str:
        return f"{int.from_bytes(little, 'little'):0{length}b}" if little or length else ""

    return respelt(pa.nulls(len(values), pa.string()), mask(values.is_valid()), values, spell)


def _clocks(numbers: pa.Array, digits: int) -> pa.Array:
    """MySQL's times can be negative, or longer than a day."""
    second = 10**digits

    def spell(number: int) -> str:
        seconds, fraction = divmod(abs(number), second)
        clock = f"{'-' * (number < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}.{fraction:0{digits}}" if fraction else clock

    is_odd = mask(pc.less(numbers, 0)) | mask(pc.greater_equal(numbers, DAY // 10**6 * second))
    text = pc.utf8_slice_codeunits(instant_text(null_where(numbers, is_odd), digits), len("1970-01-01 "))
    return respelt(text, is_odd, numbers, spell)


def _unquoted(tokens: pa.Array) -> pa.Array:
    """The text of strings. Any other value stays as it is spelt."""
    is_string = pc.starts_with(tokens, '"')
    if not pc.any(is_string).as_py():
        return tokens
    text = pc.if_else(is_string, pc.binary_slice(tokens.view(pa.binary()), 1, -1).view(pa.string()), tokens)
    # One pass over all the bytes is far quicker than a search of each value.
    if ord("\\") not in text_parts(tokens)[1]:
        return text
    is_escaped = mask(is_string) & mask(pc.match_substring(tokens, "\\"))
    return patch(text, is_escaped, pa.array(_decoded(tokens.filter(is_escaped), str), pa.string()))


def _elements(tokens: pa.Array) -> tuple[Vector, pa.Array]:
    """Of arrays, with none for NULL: where each begins among the elements, and those."""
    lists = _decoded(tokens.fill_null("[]"), list[Raw])
    return _offsets(lists), _array(list(chain.from_iterable(lists)))


def _decoded(tokens: pa.Array, type_: Any) -> list[Any]:
    """There must be no NULL."""
    joined = text_parts(pc.binary_join_element_wise(tokens, "", ","))[1]
    values: list[Any] = msgspec.json.decode(b"".join((b"[", joined[:-1].data, b"]")), type=list[type_])
    return values


def _array(values: Sequence[Raw]) -> pa.Array:
    return next(_dealt(values, 1))


def _dealt(values: Sequence[Raw], columns: int) -> Iterator[pa.Array]:
    """The values, which are row after row, as columns."""
    lines = _encode_lines(values)
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
    if len(ends) != len(values):
        # An array or an object is spread over several lines.
        ends = _offsets(values)[1:] + np.arange(len(values))
    # Every second element is a line break.
    parts = binary_from_parts(np.append(0, np.column_stack([ends, ends + 1])), lines).view(pa.string())
    for column in range(columns):
        tokens = parts.take(np.arange(2 * column, len(parts), 2 * columns))
        yield null_where(tokens, mask(pc.equal(tokens, "null")))


def _offsets(values: Sequence[Any]) -> Vector:
    return np.concatenate([[0], np.fromiter(map(len, values), np.int64, len(values)).cumsum()])
