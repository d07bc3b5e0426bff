"""Reading a table in chunks, each in a short transaction of its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from connectors.sources.capabilities.chunks import ChunkReader, OpenChunk, Range, ReadStart
from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import SchemaVersion, SourceContext
from connectors.sources.postgres import heaps, wal
from connectors.sources.postgres.chunks import Sessions, copied_rows, lock, require_signatures, table_name
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.keys import rows_with_keys
from connectors.sources.postgres.ranges import Pages, pages_in
from connectors.sources.postgres.row_server import RowServer
from connectors.sources.postgres.writers import Writers
from connectors.sources.problems import altered
from connectors.types.batch import Position, Rows

_LATEST = "ISOLATION LEVEL READ COMMITTED READ ONLY"
_OIDS = "SELECT name, to_regclass(name)::oid FROM unnest(%s::text[]) name"


class _Chunks(Sessions):
    """The reads themselves, which need nothing but a server."""

    def __init__(self, rows: RowServer) -> None:
        super().__init__(rows.server)
        self._rows = rows

    @contextmanager
    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> Iterator[OpenChunk]:
        described_at, _, listed = part.scope.partition("/")
        pages = pages_in(listed)
        if any(str(each.oid) not in version.dataset.detail["signatures"] for each in pages):
            raise altered(version.dataset.name)
        with self._snapshot(version, max(start.position, int(described_at))) as (connection, position, time):
            scope = heaps.rows_in(connection, version, pages) if pages else None
            if scope:
                # Statistics that are far out could make the planner scan the whole heap for each range.
                connection.execute("SET LOCAL enable_seqscan = off")
                connection.take_bytes_as_stored()
                lock(connection, version, scope)
                self._require_unaltered(version, [str(each.oid) for each in pages], pages)
            yield _open(connection, version, scope, heaps.names_of(version, pages), position, time)

    @contextmanager
    def read_keys(self, version: SchemaVersion, start: ReadStart, keys: Sequence[pa.Array]) -> Iterator[OpenChunk]:
        dataset, name = version.dataset, table_name(version)
        table = f"ONLY {name}" if dataset.kind == "table" else name
        described_at = self._rows.position_describing(dataset)
        with self._snapshot(version, max(start.position, described_at)) as (connection, position, time):
            scope = rows_with_keys(connection, version, table, keys)
            connection.take_bytes_as_stored()
            lock(connection, version, table)
            self._require_unaltered(version, list(dataset.detail["signatures"]))
            yield _open(connection, version, scope, {name: dataset.detail["oid"]}, position, time)

    @contextmanager
    def _snapshot(self, version: SchemaVersion, since: Position) -> Iterator[tuple[PostgresConnection, Position, int]]:
        """A transaction that sees every commit before `since`, with its high watermark and time."""
        waiting = self._rows.while_it_replays(self._require_not_cancelled)
        with self.session(version, first=partial(self._rows.await_replayed, since, waiting)) as connection:
            position, time = wal.watermark(connection)
            self._rows.check()
            yield connection, max(position, since), time

    def _require_unaltered(self, version: SchemaVersion, oids: Sequence[str], pages: Sequence[Pages] = ()) -> None:
        """Under the chunk's locks, but in a later snapshot: the chunk's own misses DDL that it waited for."""
        with self._server.transaction("read its catalog") as connection:
            require_signatures(connection, version, oids)
            if pages:
                heaps.require_in_place(connection, version, pages)


class PostgresChunkReader(_Chunks, ChunkReader):
    """Chunks are ranges of pages, which read as fast as a whole table does."""

    is_portable = True

    def __init__(self, rows: RowServer, writers: Writers) -> None:
        super().__init__(rows)
        self._writers = writers
        self._source = Sessions(rows.source) if rows.is_replica else self

    def __reduce__(self) -> tuple[type["_Visit"], tuple[SourceContext]]:
        return _Visit, (self._rows.context,)

    def cancel(self) -> None:
        super().cancel()
        if self._source is not self:
            self._source.cancel()

    def close(self) -> None:
        super().close()
        if self._source is not self:
            self._source.close()

    def begin(self, version: SchemaVersion, waiting: Waiting) -> ReadStart:
        def tell(reason: str) -> None:
            self._require_not_cancelled()
            waiting(reason)

        dataset = version.dataset
        self._writers.await_published(dataset.detail["oid"], dataset.name, tell)
        position, time = wal.durable_watermark(self._rows.source)
        # A commit is in the log before it is visible: for as long as a synchronous standby takes to confirm it.
        self._writers.await_open(dataset.detail["oid"], dataset.name, tell)
        with self._source.session(version, _LATEST) as connection:
            # The ranges would miss a partition that the schema version lacks.
            require_signatures(connection, version, list(dataset.detail["signatures"]))
        self._rows.check()
        self._rows.await_replayed(self._rows.position_describing(dataset, position) or position, tell)
        return ReadStart(position, time)

    def next_range(
        self, version: SchemaVersion, parts: Sequence[str] | None, resume_token: str | None, size: int
    ) -> Range:
        # Never on a replica, whose heap may not have grown to what it was at the read's start.
        with self._source.session(version, _LATEST) as connection:
            part = heaps.next_range(connection, version, parts, resume_token, size)
        return replace(part, scope=f"{self._rows.position_describing(version.dataset)}/{part.scope}")


@dataclass(frozen=True)
class _Visit:
    """What a reader is in another process, where nothing would close an idle connection."""

    context: SourceContext

    @contextmanager
    def read_range(self, version: SchemaVersion, start: ReadStart, part: Range) -> Iterator[OpenChunk]:
        with self._chunks() as chunks, chunks.read_range(version, start, part) as chunk:
            yield chunk

    @contextmanager
    def read_keys(self, version: SchemaVersion, start: ReadStart, keys: Sequence[pa.Array]) -> Iterator[OpenChunk]:
        with self._chunks() as chunks, chunks.read_keys(version, start, keys) as chunk:
            yield chunk

    @contextmanager
    def _chunks(self) -> Iterator[_Chunks]:
        with closing(RowServer(self.context)) as rows, closing(_Chunks(rows)) as chunks:
            yield chunks


def _open(
    connection: PostgresConnection,
    version: SchemaVersion,
    scope: str | None,
    names: Mapping[str, int],
    position: Position,
    time: int,
) -> OpenChunk:
    """`scope` is what follows FROM, or None if there is nothing to read. It has `names`, which must keep their OIDs."""
    sizes: list[int] = []

    def rows() -> Iterator[Rows]:
        with connection.closed_on_error(f"read {version.dataset.name}"):
            if scope:
                yield from copied_rows(connection, version, scope, sizes.append)
                connection.take_text_as_utf8()
                # A schema can be renamed, and its name given to another, with no lock on its tables.
                if dict(connection.execute(_OIDS, [list(names)]).fetchall()) != names:
                    raise altered(version.dataset.name)
            wal.make_durable(connection, position)

    return OpenChunk(rows(), position, time, lambda: sum(sizes))
