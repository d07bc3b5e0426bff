"""MySQL or MariaDB as a source. We create nothing on the server, and it keeps nothing for us."""

import re
from collections.abc import Mapping, Sequence

from connectors.errors import LakehouseError, require_all
from connectors.sources.capabilities.chunks import ChunkedLog, RangeReadable
from connectors.sources.capabilities.log_options import CapturingLog
from connectors.sources.capabilities.query import Queryable, Session
from connectors.sources.capabilities.read import Readable, ReplicaReading, SnapshotLog, Waiting
from connectors.sources.capabilities.stream import ChangeLog, Continuity, Streamable
from connectors.sources.capabilities.value_ranges import RangedLog, TableSurvey
from connectors.sources.contract import Dataset, SchemaVersion, Source, SourceContext
from connectors.sources.mysql import readiness
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.catalog import MysqlCatalog, may_read
from connectors.sources.mysql.chunks import MysqlChunkReader
from connectors.sources.mysql.connection import MysqlServer, quoted
from connectors.sources.mysql.datasets import LOGGED_ENGINES
from connectors.sources.mysql.key_range_reader import MysqlKeyRangeReader
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken
from connectors.sources.mysql.replica import Replica
from connectors.sources.mysql.snapshot import MysqlSnapshot
from connectors.sources.mysql.stream import MysqlStream
from connectors.sources.mysql.value_ranges import MysqlRanges, survey
from connectors.sources.problems import first_and_more
from connectors.types.batch import Position


class MysqlSource(
    Source,
    Readable,
    RangeReadable,
    ReplicaReading,
    Queryable,
    Streamable,
    ChangeLog,
    SnapshotLog,
    ChunkedLog,
    RangedLog,
    CapturingLog,
):
    """One MySQL or MariaDB server, each of whose databases is a namespace. Its change log is the binlog."""

    shares_snapshots = False

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._server = MysqlServer(context)
        self._binlog = Binlog(self._server)
        self._catalog = MysqlCatalog(self._binlog, context)
        self._replica = Replica(MysqlServer(context.replica), self._server) if context.replica else None
        self.log = self
        self._recognised: set[str] = set()

    def identity(self) -> str:
        return f"MySQL server {self._server.id} at {self._server.address}"

    def recognises(self, identity: str) -> bool:
        if identity == self.identity() or identity in self._recognised or self._has_taken_over_from(identity):
            self._recognised.add(identity)
        return identity in self._recognised

    def discover(self) -> Sequence[Dataset]:
        return self._catalog.datasets()

    def check_readable(self, datasets: Sequence[Dataset]) -> None:
        _require_readable(self._server, datasets)
        if self._replica:
            self._replica.check_filters(datasets)
            _require_readable(self._replica.server, datasets)

    def check_replica(self) -> None:
        if self._replica:
            self._replica.check()

    def snapshot(self) -> MysqlSnapshot:
        return MysqlSnapshot(self._catalog, has_position=False, replica=self._replica)

    def range_reader(self) -> MysqlKeyRangeReader:
        return MysqlKeyRangeReader(self._catalog, self._replica)

    def session(self, *, writes: bool) -> Session:
        from connectors.sources.mysql.session import MysqlSession

        return MysqlSession(self._server, self._binlog.charsets, writes=writes)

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
        if gap := self._binlog.gap_after(start) if start else "our place in the binlog is not on record":
            return Continuity(server, None, gap=gap)
        assert start is not None
        if start.server != server:
            # It sends only the transactions that we lack, wherever they are in its own files.
            oldest = min(self._binlog.files()) + FIRST_OFFSET
            start = start.model_copy(update={"server": server, "position": oldest, "anchor": None})
        return Continuity(server, start.position, start.model_dump_json())

    def open(self, continuity: Continuity) -> MysqlStream:
        start = BinlogResumeToken.parse(continuity.resume_token)
        if start is None:
            # In this order, no transaction from the position on is among the GTIDs.
            start = BinlogResumeToken(server=self._server.id, gtids=self._binlog.gtids(), position=self._binlog.end())
        return MysqlStream(self._catalog, start)

    def consistent_snapshot(self, waiting: Waiting) -> MysqlSnapshot:
        return MysqlSnapshot(self._catalog, has_position=True)

    def survey(self, version: SchemaVersion) -> TableSurvey | None:
        return survey(self._server, version)

    def exact_snapshot(self, version: SchemaVersion, waiting: Waiting) -> MysqlRanges:
        return MysqlRanges(self._catalog, version)

    def reads_in_chunks(self, dataset: Dataset) -> bool:
        return bool(dataset.layout.key) and dataset.detail.get("engine") in LOGGED_ENGINES

    def chunk_reader(self) -> MysqlChunkReader:
        return MysqlChunkReader(self._catalog, self._replica)

    def close(self) -> None:
        self._server.close()
        if self._replica:
            self._replica.server.close()

    def _has_taken_over_from(self, identity: str) -> bool:
        if not (match := re.match(r"MySQL server (\S+) at ", identity)):
            return False
        server, token = self._server, BinlogResumeToken.parse(self._context.recall().resume_token)
        if server.id not in (match[1], token.server if token else None):
            return self._binlog.shares_history(match[1], token)
        # MariaDB has only a number that its owner chose, so at another address its log must prove it.
        is_same_place = identity.endswith(f" at {server.address}")
        return not server.is_mariadb or is_same_place or bool(token and self._binlog.has_anchor(token))


def _require_readable(server: MysqlServer, datasets: Sequence[Dataset]) -> None:
    closed = [each for each in datasets if not may_read(server, (each.namespace, each.table))]
    if closed:
        account, schemas = server.account(), sorted({each.namespace for each in closed})
        grants = " ".join(f"GRANT SELECT ON {quoted(schema)}.* TO {account};" for schema in schemas)
        names = first_and_more([each.name for each in closed])
        cause = f"{server.name} does not let {account} read {names}."
        raise LakehouseError(cause, f"Run {grants} or exclude them.")
