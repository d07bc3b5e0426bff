"""Getting UTF-8 from a database in any encoding.

The server converts for us, but fails a whole stream on one byte that it cannot convert. So where an
encoding has such bytes and is simple enough, we take them as they are stored.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from connectors.arrays import Vector, binary_from_parts, mask, null_where, text_parts
from connectors.sources.postgres.connection import Connection

_CODECS = {
    "SQL_ASCII": "utf-8",
    "WIN874": "cp874",
    "LATIN3": "iso8859-3",
    **{f"WIN{page}": f"cp{page}" for page in range(1250, 1259)},
    **{f"ISO_8859_{part}": f"iso8859-{part}" for part in (6, 7, 8)},
}


def take_bytes_as_stored(connection: Connection) -> None:
    encoding = (connection.pgconn.parameter_status(b"server_encoding") or b"").decode()
    if encoding in _CODECS:
        connection.execute(f"SET client_encoding = '{encoding}'".encode())
        connection.codec = _CODECS[encoding]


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
