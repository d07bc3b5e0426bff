"""Getting UTF-8 from a database in any encoding.

The server converts for us, but fails a whole stream on one byte that it cannot convert. So where an
encoding has such bytes and is simple enough, we take them as they are stored.
"""

from connectors.sources.postgres.connection import PostgresConnection

_CODECS = {
    "SQL_ASCII": "utf-8",
    "WIN874": "cp874",
    "LATIN3": "iso8859-3",
    **{f"WIN{page}": f"cp{page}" for page in range(1250, 1259)},
    **{f"ISO_8859_{part}": f"iso8859-{part}" for part in (6, 7, 8)},
}


def take_bytes_as_stored(connection: PostgresConnection, *, is_local: bool = True) -> None:
    """Until the transaction ends, or else for the session."""
    encoding = (connection.pgconn.parameter_status(b"server_encoding") or b"").decode()
    if encoding in _CODECS:
        connection.execute(f"SET {'LOCAL' if is_local else 'SESSION'} client_encoding = '{encoding}'".encode())
        connection.codec = _CODECS[encoding]
