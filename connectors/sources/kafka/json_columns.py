"""Columns of JSON text. The work for each value is done inside msgspec and Arrow."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from connectors.sources.kafka.messages import NULL, Row
from connectors.types.arrays import Vector, binary_from_parts, mask, null_where, patch, text_parts


def column(rows: Iterable[Row], name: str) -> pa.Array:
    """With NULL for null, and where a row lacks the field."""
    return _array(list(map(methodcaller("get", name, NULL), rows)))


def unquoted(tokens: pa.Array) -> pa.Array:
    """The text of strings. Any other value stays as it is spelt."""
    is_string = pc.starts_with(tokens, '"')
    if not pc.any(is_string).as_py():
        return tokens
    text = pc.if_else(is_string, pc.binary_slice(tokens.view(pa.binary()), 1, -1).view(pa.string()), tokens)
    is_escaped = mask(is_string) & mask(pc.match_substring(tokens, "\\"))
    if not is_escaped.any():
        return text
    return patch(text, is_escaped, pa.array(decoded(tokens.filter(is_escaped), str), pa.string()))


def elements(tokens: pa.Array) -> tuple[Vector, pa.Array]:
    """Of arrays, with none for NULL: where each begins among the elements, and those."""
    lists = decoded(tokens.fill_null("[]"), list[Raw])
    return _offsets(lists), _array(list(chain.from_iterable(lists)))


def decoded(tokens: pa.Array, type_: Any) -> list[Any]:
    """There must be no NULL."""
    joined = text_parts(pc.binary_join_element_wise(tokens, "", ","))[1]
    values: list[Any] = msgspec.json.decode(b"".join((b"[", joined[:-1].data, b"]")), type=list[type_])
    return values


def _array(values: Sequence[Raw]) -> pa.Array:
    tokens = binary_from_parts(_offsets(values), b"".join(values)).view(pa.string())
    return null_where(tokens, mask(pc.equal(tokens, "null")))


def _offsets(values: Sequence[Any]) -> Vector:
    return np.concatenate([[0], np.fromiter(map(len, values), np.int64, len(values)).cumsum()])
