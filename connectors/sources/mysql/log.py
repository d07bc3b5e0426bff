"""The binlog as a change log. We create nothing on the server, and it keeps nothing for us."""

from collections.abc import Mapping, Sequence

from connectors.checks import require_all
from connectors.errors import LakehouseError
from connectors.sources.capabilities.log_options import CapturingLog
from connectors.sources.capabilities.read import Snapshot, SnapshotLog, Waiting
from connectors.sources.capabilities.stream import ChangeLog, Continuity
from connectors.sources.contract import Dataset
from connectors.sources.mysql import readiness
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.catalog import MysqlCatalog
from connectors.sources.mysql.charsets import Charsets
from connectors.sources.mysql.connection import MysqlServer
from connectors.sources.mysql.continuity import gap_after
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken
from connectors.sources.mysql.snapshot import MysqlSnapshot
from connectors.sources.mysql.stream import MysqlStream
from connectors.types.batch import Position


class MysqlLog(ChangeLog, SnapshotLog, CapturingLog):
    """The row-based binary log, read as a replica would read it."""

    def __init__(
        self, server: MysqlServer, binlog: Binlog, catalog: MysqlCatalog, charsets: Charsets, readers: int
    ) -> None:
        self._server = server
        self._binlog = binlog
        self._catalog = catalog
        self._charsets = charsets
        self._readers = readers

    def check_capturable(self, datasets: Sequence[Dataset]) -> None:
        require_all(*readiness.checks(self._server, self._binlog, datasets))

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        if datasets:
            readiness.require_settings(self._server)
            readiness.require_unfiltered(self._server, self._binlog, {each.namespace for each in datasets})
        return {}

    def check_continuity(self, lineage: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        server, start = self._server.id, BinlogResumeToken.parse(resume_token)
        if position is None:
            return Continuity(server, None)
        if gap := gap_after(start, self._server, self._binlog) if start else "our place in the binlog is not on record":
            return Continuity(server, None, gap=gap)
        assert start is not None
        if start.server != server:
            # It sends only the transactions that we lack, wherever they are in its own files.
            oldest = min(self._binlog.files()) + FIRST_OFFSET
            start = start.model_copy(update={"server": server, "position": oldest, "anchor": None})
        return Continuity(server, start.position, start.model_dump_json())

    def open(self, continuity: Continuity) -> MysqlStream:
        start = BinlogResumeToken.parse(continuity.resume_token)
        # In this order, no transaction from the position on is among the GTIDs.
        start = start or BinlogResumeToken(
            server=self._server.id, gtids=self._binlog.gtids(), position=self._binlog.end()
        )
        return MysqlStream(self._server, self._binlog, self._catalog, self._charsets, start)

    def consistent_snapshot(self, waiting: Waiting) -> Snapshot:
        return MysqlSnapshot(self._server, self._catalog, self._charsets, self._readers, self._binlog)
