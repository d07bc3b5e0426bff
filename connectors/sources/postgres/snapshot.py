"""Snapshots, and the ranges of pages in which their datasets are read."""

import itertools
from collections.abc import Sequence
from functools import partial

from connectors.sources.capabilities.read import Read, Snapshot
from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.chunks import READ_MODES, Range, RangeReader, table_name
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.cursors import from_floor
from connectors.sources.postgres.wal import NOW
from connectors.types.batch import Position

CHUNK_BYTES = 64 << 20
"""Of the heap. A chunk holds its table's lock, so this also bounds how long DDL waits for us."""


class PostgresSnapshot(RangeReader):
    """One snapshot of the whole database, which several connections share to read chunks side by side."""

    def __init__(self, server: PostgresServer, exported: str | None = None, position: Position | None = None) -> None:
        """Take a snapshot, or adopt one that was `exported`, whose exporter may then go."""
        self.position = position
        self._holder = server.connect()
        with self._holder.closed_on_error("take a snapshot"):
            self._holder.begin(READ_MODES, exported)
            [(name, self.time)] = self._holder.execute(f"SELECT pg_export_snapshot(), {NOW}")
        super().__init__(server, name)

    def read(self, version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        self.require_unaltered(version, list(version.dataset.detail["signatures"]))
        chunks = [partial(self.read_range, version, each) for each in _ranges(self._server, version, parts)]
        return Read(chunks, self.time, self.position, is_portable=True)

    def close(self) -> None:
        self._holder.close()
        super().close()


class PooledSnapshot(RangeReader):
    """A stand-in for a snapshot behind a pooler, which cannot share one: each dataset is one transaction."""

    def read(self, version: SchemaVersion, parts: Sequence[str] | None = None) -> Read:
        chunk = partial(self.read_alone, version, _ranges(self._server, version, parts))
        return Read([chunk], self._server.ask(f"SELECT {NOW}")[0][0], None)


def snapshot_of(server: PostgresServer) -> Snapshot:
    return PooledSnapshot(server) if server.is_proxied() else PostgresSnapshot(server)


def _ranges(server: PostgresServer, version: SchemaVersion, parts: Sequence[str] | None) -> list[Range]:
    dataset, table = version.dataset, table_name(version)
    if version.floor:
        # Not by pages, so that an index on the cursor can serve.
        only = "ONLY " if dataset.kind == "table" else ""
        return [Range(f"{only}{table} WHERE {from_floor(version.floor)}", list(dataset.detail["signatures"]))]
    heaps = {str(dataset.detail["oid"]): table}
    if dataset.kind == "partitioned table":
        wanted = list(dataset.parts if parts is None else parts)
        heaps = {oid: name for oid, name in dataset.detail["leaves"].items() if oid in wanted}
        if len(heaps) < len(wanted) or not wanted:
            # We may read some partition only through its parent.
            scope = f"{table} WHERE tableoid = ANY('{{{','.join(wanted)}}}'::oid[])"
            return [Range(scope, list(dataset.detail["signatures"]))]
    elif dataset.kind != "table":
        return [Range(table, list(heaps))]
    query = """SELECT oid::text, coalesce(pg_relation_size(oid), 0), current_setting('block_size')::int
               FROM unnest(%s::oid[]) oid"""
    return [
        Range(f"ONLY {heaps[oid]} WHERE {pages}", [oid])
        for oid, size, page_size in server.ask(query, [list(heaps)])
        for pages in _page_ranges(size // page_size, max(CHUNK_BYTES // page_size, 1))
    ]


def _page_ranges(pages: int, most: int) -> list[str]:
    """Conditions that split a heap evenly. The last has no end, so none of it can be missed."""
    count = -(-pages // most)
    if count <= 1:
        return ["true"]
    edges = [f"'({pages * index // count},0)'" for index in range(count)]
    bounded = [f"ctid >= {low} AND ctid < {high}" for low, high in itertools.pairwise(edges)]
    return [*bounded, f"ctid >= {edges[-1]}"]
