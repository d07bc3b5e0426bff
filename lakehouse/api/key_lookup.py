"""Finding a row's hdr__key from its key as a person types it."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import LakehouseError
from connectors.types.from_text import parse_text
from connectors.types.schema import Column, Schema, element_of
from tasks.header_columns import lake_names
from tasks.landing_zone.keys import decode_key

_PADDED = re.compile(r"bpchar|character\(")
"""PostgreSQL's `char(n)`, whose values end in spaces that nobody types."""
_NUMERIC = re.compile(r"numeric|decimal", re.IGNORECASE)
"""With no precision, or too great a one, a number is held as its text."""


class MistypedKeyError(LakehouseError):
    """A typed key has too few values, or one that its column's type cannot hold."""


def typed_filter(key: str, schema: Schema) -> pc.Expression | None:
    """A test for the rows whose key columns have these values, which are joined as in hdr__key.

    hdr__key has the source's spelling, such as `t` for true, so each value is read by its column's type. None if the
    table has no key that can be compared in that way.
    """
    columns = dict(zip(schema.names, zip(lake_names(schema), schema.columns, strict=True), strict=True))
    if not schema.key or any(element_of(columns[name][1].type) for name in schema.key):
        return None
    parts = [part[0].as_py() for part in decode_key(pa.array([key]), len(schema.key))]
    if None in parts:
        raise MistypedKeyError(f"The key is ({', '.join(schema.key)}).", "Give a value for each, joined by |.")
    first, *others = (_equals(*columns[name], part) for name, part in zip(schema.key, parts, strict=True))
    for other in others:
        first &= other
    return first


def _equals(lake_name: str, column: Column, text: str) -> pc.Expression:
    field = pc.field(lake_name)
    if column.type == "string":
        if _NUMERIC.match(column.source_type) and (number := re.fullmatch(r"\s*(-?\d+)(?:\.(\d*?)0*)?\s*", text)):
            fraction = rf"\.{number[2]}0*" if number[2] else r"(\.0*)?"
            return pc.match_substring_regex(field, f"^{number[1]}{fraction}$")
        return pc.utf8_rtrim(field, " ") == text.rstrip(" ") if _PADDED.match(column.source_type) else field == text
    text = text.strip()
    values, inexact = parse_text(pa.array([text.lower() if column.type == "boolean" else text]), column.type)
    if inexact is not None and inexact.any():
        raise MistypedKeyError(f"{column.name} is of the type {column.type}, which has no such value.")
    return field == values[0]
