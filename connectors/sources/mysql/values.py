"""From stored values to typed rows: the part that loads and the binlog share, so that they agree.

A stored column is numbers for integers and floats, bytes for strings and bits, and otherwise the server's text.
An ENUM or SET with ambiguous values has its number and a colon before that text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.kinds import Kind
from connectors.types.arrays import Vector, arrow_type, binary_from_parts, mask, null_where, text_parts
from connectors.types.batch import Rows
from connectors.types.from_text import Parsed, parse_text, to_rows
from connectors.types.schema import Column, Schema, element_of
from connectors.types.to_text import hex_digits, to_text, uuid_text

NUMBERS = ("int", "year", "float", "double")
_DURATION = r"^(?P<sign>-?)(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>\d\d)\.?(?P<fraction>\d*)$"


def kinds_of(version: SchemaVersion) -> dict[str, Kind]:
    """By column name."""
    kinds = version.dataset.detail["kinds"]
    return {name: Kind(*kind) for name, kind in zip(version.dataset.layout.names, kinds, strict=True)}


def typed_rows(schema: Schema, kinds: Mapping[str, Kind], stored: Sequence[pa.Array], charsets: Charsets) -> Rows:
    ready, texts, numbers = {}, [], {}
    for column, values in zip(schema.columns, stored, strict=True):
        kind = kinds[column.name]
        if kind.ambiguous:
            parts = pc.split_pattern(values, ":", max_splits=1)
            numbers[column.name], values = pc.list_element(parts, 0), pc.list_element(parts, 1)  # noqa: PLW2901
        if kind.form in ("float", "double"):
            # MariaDB prints -0 as 0, so a load cannot tell them apart.
            values = pc.add(values, pa.scalar(0, values.type))  # noqa: PLW2901
        if column.type == kind.type and kind.form in (*NUMBERS, "binary", "bytes"):
            ready[column.name] = values.cast(arrow_type(column.type))
        is_needed = column.name not in ready or column.name in (schema.key or schema.names)
        text = _text(values, kind, charsets, is_key=column.name in schema.key) if is_needed else None
        texts.append(pa.nulls(len(values), pa.binary()) if text is None else text.cast(pa.binary()))

    def parse(text: pa.Array, column: Column) -> Parsed:
        return Parsed(ready[column.name]) if column.name in ready else _parsed(text, kinds[column.name], column.type)

    rows = to_rows(schema, texts, parse)
    if not numbers:
        return rows
    named = zip(schema.key or schema.names, rows.identity, strict=True)
    identity = [_told_apart(text, numbers[name], kinds[name]) if name in numbers else text for name, text in named]
    return replace(rows, identity=identity)


def _told_apart(text: pa.Array, numbers: pa.Array, kind: Kind) -> pa.Array:
    """An ambiguous value's identity ends in a NUL and its number. Any other value's is its text alone."""
    spelt = numbers.view(pa.string())
    values = spelt.cast(pa.uint64())
    if kind.form == "enum":
        ambiguous = [at for at in range(kind.ambiguous.bit_length()) if kind.ambiguous >> at & 1]
        is_ambiguous = pc.is_in(values, pa.array(ambiguous, pa.uint64()))
    else:
        is_ambiguous = pc.bit_wise_and(values, pa.scalar(kind.ambiguous, pa.uint64())).cast(pa.bool_())
    return pc.if_else(is_ambiguous, pc.binary_join_element_wise(text, spelt, "\0"), text)


def fixed_bytes(values: pa.Array, size: int) -> Vector:
    """A row of bytes for each value, which all have this size or are NULL."""
    return text_parts(values.fill_null(bytes(size)))[1].reshape(-1, size)


def as_text(matrix: Vector) -> pa.Array:
    count, width = matrix.shape
    return binary_from_parts(np.arange(count + 1) * width, np.ascontiguousarray(matrix).ravel()).view(pa.string())


def _parsed(text: pa.Array, kind: Kind, type_: str) -> Parsed:
    if element_of(type_):
        return Parsed(pa.nulls(len(text), arrow_type(type_)), mask(text.is_valid()))
    if type_ != kind.type:
        return parse_text(text, type_)
    if kind.form == "time":
        return Parsed(_microseconds(text))
    if kind.form == "timestamp":
        values, inexact = parse_text(text, "timestamp", trusted=True)
        return Parsed(values.view(arrow_type(type_)), inexact)
    return parse_text(text, type_, trusted=True)


def _text(values: pa.Array, kind: Kind, charsets: Charsets, *, is_key: bool) -> pa.Array:
    if kind.form in NUMBERS:
        return values.cast(pa.string())
    if kind.form in ("binary", "bytes"):
        return to_text(values, "binary")
    if kind.form in _SPELLINGS:
        return _SPELLINGS[kind.form](values)
    if kind.form == "bit":
        bits = np.unpackbits(fixed_bytes(values, -(-kind.size // 8)), axis=1)[:, -kind.size :]
        return null_where(as_text(bits + ord("0")), mask(values.is_null()))
    text = charsets.to_utf8(values, kind.charset, distinct=is_key)
    return pc.ascii_rtrim(text.view(pa.string()), " ") if kind.form == "char" else text


def _inet4(values: pa.Array) -> pa.Array:
    parts = [pa.array(each).cast(pa.string()) for each in fixed_bytes(values, 4).T]
    return null_where(pc.binary_join_element_wise(*parts, "."), mask(values.is_null()))


def _inet6(values: pa.Array) -> pa.Array:
    """As RFC 5952 spells it."""
    text = pc.utf8_slice_codeunits(pc.replace_substring_regex(hex_digits(values), "(....)", r":\1"), 1)
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, "^0{1,3}", ""), ":0{1,3}", ":")
    for zeros in range(8, 1, -1):
        shortened = pc.replace_substring_regex(text, f"^(?:|(.*?):)0(?::0){{{zeros - 1}}}(?::(.*)|)$", r"\1::\2")
        text = pc.if_else(pc.match_substring(text, "::"), text, shortened)
    is_mapped = pc.starts_with(values, bytes(10) + b"\xff\xff")
    mapped = pc.binary_join_element_wise("::ffff", _inet4(pc.binary_slice(values, 12, 16)), ":")
    return pc.if_else(is_mapped, mapped, text)


_SPELLINGS = {"uuid": uuid_text, "inet4": _inet4, "inet6": _inet6}


def _microseconds(text: pa.Array) -> pa.Array:
    parts = pc.extract_regex(text.fill_null("0:00:00"), _DURATION)
    hours, minutes, seconds = (
        parts.field(name).cast(pa.int64()).to_numpy() for name in ("hours", "minutes", "seconds")
    )
    fraction = pc.ascii_rpad(parts.field("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    total = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + fraction
    return pa.array(np.where(mask(pc.equal(parts.field("sign"), "-")), -total, total), mask=mask(text.is_null()))
