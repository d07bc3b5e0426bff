"""The binlog as a change log. We create nothing on the server, and it keeps nothing for us."""

from collections.abc import Mapping, Sequence

from connectors.checks import require_all
from connectors.errors import LakehouseError
from connectors.sources.contract import Continuity, Dataset, Snapshot, Waiting
from connectors.sources.mysql import readiness
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import MysqlServer
from connectors.sources.mysql.continuity import gap_after
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken, offset_of, start_of_file
from connectors.sources.mysql.snapshot import MysqlSnapshot
from connectors.sources.mysql.stream import MysqlStream
from connectors.types.batch import Position


class MysqlLog:
    def __init__(
        self, server: MysqlServer, binlog: Binlog, catalog: MysqlCatalog, charsets: Charsets, readers: int
    ) -> None:
        self._server = server
        self._binlog = binlog
        self._catalog = catalog
        self._charsets = charsets
        self._readers = readers
        self._start: BinlogResumeToken | None = None
        self._stream: MysqlStream | None = None

    def check(self, datasets: Sequence[Dataset]) -> None:
        require_all(*readiness.checks(self._server, self._binlog, datasets))

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        if datasets:
            readiness.require_settings(self._server)
            readiness.require_unfiltered(self._server, self._binlog, {each.namespace for each in datasets})
        return {}

    def reserve(self, waiting: Waiting) -> bool:
        return False

    def release(self) -> list[str]:
        return []

    def lineage(self, earlier: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        server, start = self._server.id, BinlogResumeToken.parse(resume_token)
        self._start = None
        if position is None:
            return Continuity(server, None)
        if gap := gap_after(start, self._server, self._binlog) if start else "our place in the binlog is not on record":
            return Continuity(server, None, gap)
        assert start is not None
        if start.server != server:
            # It sends only the transactions that we lack, wherever they are in its own files.
            oldest = min(self._binlog.files()) + FIRST_OFFSET
            start = start.model_copy(update={"server": server, "position": oldest, "anchor": None})
        self._start = start
        return Continuity(server, start.position)

    def open(self, position: Position | None) -> MysqlStream:
        # In this order, no transaction from the position on is among the GTIDs.
        start = self._start or BinlogResumeToken(
            server=self._server.id, gtids=self._binlog.gtids(), position=self._binlog.end()
        )
        self._stream = MysqlStream(self._server, self._binlog, self._catalog, self._charsets, start)
        return self._stream

    def snapshot(self, waiting: Waiting) -> Snapshot:
        return MysqlSnapshot(self._server, self._catalog, self._charsets, self._readers, self._binlog)

    def position(self) -> Position:
        return self._binlog.end()

    def bytes_between(self, start: Position, end: Position) -> int:
        first, last = start_of_file(start), start_of_file(end)
        files = self._binlog.files() if first < last else {}
        return (
            sum(size for file, (_, size) in files.items() if first <= file < last) + offset_of(end) - offset_of(start)
        )

    def mark(self) -> Position:
        position = self._binlog.end()
        if self._stream:
            self._stream.mark(position)
        return position

    def retained_bytes(self) -> int | None:
        return None
