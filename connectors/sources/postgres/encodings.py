"""From a server's own encoding to UTF-8, a column at a time."""

from functools import cache

import numpy as np
import pyarrow as pa

from connectors.types.arrays import Vector, binary_from_parts, mask, null_where, text_parts


def transcoded(text: pa.Array, codec: str) -> pa.Array:
    """In UTF-8. A byte that means nothing stays as it is, which makes its value invalid there too."""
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
