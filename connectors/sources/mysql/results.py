"""A query's rows, typed in blocks, with no Python object for each value."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pymysql.constants import COMMAND

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import MysqlConnection, MysqlServer, quoted
from connectors.sources.mysql.kinds import Kind
from connectors.sources.mysql.packets import Packets, is_end
from connectors.sources.mysql.values import kinds_of, typed_rows
from connectors.sources.mysql.wire import Buffer, DamagedError
from connectors.types.batch import Rows
from connectors.types.schema import Column
from connectors.types.sizes import CELL_BYTES

BLOCK_BYTES = 12 << 20
_ROW_COST = 40
"""What Python needs to hold a row, beside its bytes."""


def select_from(version: SchemaVersion, rows: str) -> str:
    """The query for the wanted columns of `rows`, which is a table or a subquery."""
    kinds = kinds_of(version)
    columns = ", ".join(_selected(column, kinds[column.name]) for column in version.wanted.columns)
    return f"SELECT {columns} FROM {rows}"


def send(server: MysqlServer, connection: MysqlConnection, query: str) -> Packets:
    return Packets(connection, COMMAND.COM_QUERY, query.encode(), lambda: server.is_working(connection))


def _selected(column: Column, kind: Kind) -> str:
    """The expression that gives a column's stored form."""
    name = quoted(column.name)
    if kind.form in ("float", "double"):
        # A FLOAT prints only six digits, and one with a scale prints rounded.
        return f"{name} * 1e0"
    if column.source_type.startswith("year(2)"):
        return f"YEAR({name})"
    if kind.form == "bit":
        return f"UNHEX(LPAD(HEX({name}), {-(-kind.size // 8) * 2}, '0'))"
    if kind.form in ("enum", "set", "unknown"):
        text = name if kind.charset else f"CONVERT({name} USING utf8mb4)"
        return f"CONCAT(CAST({name} AS UNSIGNED), ':', {text})" if kind.ambiguous else text
    if kind.in_log != kind:
        return f"CAST({name} AS BINARY({kind.size}))"
    return f"{name} + 0" if kind.form == "decimal" and "zerofill" in column.source_type else name


def receive(packets: Packets, version: SchemaVersion, charsets: Charsets) -> Iterator[Rows]:
    """The answer to a query from `select_from`."""
    by_name = kinds_of(version)
    kinds = [by_name[name] for name in version.wanted.names]
    # The count of columns comes first, then their definitions and a marker.
    rows: list[bytes] = []
    heading, size, has_ended = len(kinds) + 2, 0, False
    while not has_ended:
        received = packets.receive(1)
        received, heading = received[heading:], max(0, heading - len(received))
        has_ended = bool(received) and is_end(received[-1])
        rows += received[:-1] if has_ended else received
        size += sum(map(len, received)) + (_ROW_COST + len(kinds) * CELL_BYTES) * len(received)
        if rows and (has_ended or size >= BLOCK_BYTES):
            buffer, rows, size = Buffer(rows), [], 0
            yield typed_rows(version.wanted, by_name, _columns(buffer, kinds), charsets)
    packets.finish()


def _columns(buffer: Buffer, kinds: Sequence[Kind]) -> list[pa.Array]:
    offsets, every, places = buffer.starts, np.arange(len(buffer.starts)), []
    for _ in kinds:
        starts, offsets, null = buffer.counted(offsets)
        places.append((starts, offsets, every, null))
    if not np.array_equal(offsets, buffer.ends):
        raise DamagedError("a row is not as long as its columns")
    return [_stored(buffer.slices(*place), kind) for place, kind in zip(places, kinds, strict=True)]


def _stored(values: pa.Array, kind: Kind) -> pa.Array:
    if kind.form in ("int", "year"):
        return values.cast(pa.uint64() if kind.unsigned else pa.int64())
    if kind.form in ("float", "double"):
        return values.cast(pa.float64()).cast(pa.float32() if kind.form == "float" else pa.float64())
    return values
