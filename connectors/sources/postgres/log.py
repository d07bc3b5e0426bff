"""The write-ahead log as a change log: readiness, the slot, continuity and positions."""

import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from connectors.errors import LakehouseError, TransientError, require_all
from connectors.failpoints import Failpoint
from connectors.sources.capabilities.chunks import ChunkedLog, ChunkReader
from connectors.sources.capabilities.log_options import CapturingLog, RetainingLog
from connectors.sources.capabilities.read import SnapshotLog, Waiting
from connectors.sources.capabilities.stream import ChangeLog, Continuity, Stream
from connectors.sources.capabilities.value_ranges import ExactSnapshot, RangedLog, TableSurvey
from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.postgres import readiness, replication, standby_source
from connectors.sources.postgres.catalog import PostgresCatalog
from connectors.sources.postgres.connection import PostgresConnection
from connectors.sources.postgres.publication import GivenPublication, OwnPublication, drop_publication
from connectors.sources.postgres.row_server import RowServer
from connectors.sources.postgres.timelines import fork_of, timeline_of
from connectors.sources.postgres.writers import Writers
from connectors.sql.quoting import literal, quoted
from connectors.types.batch import Position

if TYPE_CHECKING:
    from connectors.sources.postgres.snapshot import PostgresSnapshot
    from connectors.sources.postgres.table_snapshots import TableSnapshots

_RELEASE_WAIT = 5.0
"""Seconds to allow for the server to notice that a slot's last reader has gone."""
_FIRST_SOUND_VERSIONS = {14: 140019, 15: 150014, 16: 160010, 17: 170006}
"""Before these, a WAL sender that decodes a transaction which wrote to a table while that was being published
may go on believing that the table is not published, and leave out its changes."""
# Through JSON, it is no error that older versions lack a column.
_SLOT = """
SELECT confirmed_flush_lsn::text, active_pid, wal_status = 'lost',
       (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
        - restart_lsn)::bigint,
       coalesce(to_jsonb(s) ->> 'conflicting', 'false')::bool,
       coalesce(to_jsonb(s) ->> 'synced', 'false')::bool AND pg_is_in_recovery()
FROM pg_replication_slots s WHERE slot_name = %s AND database = current_database()
"""
_IS_AFTER_PUBLICATION = """
SELECT 1 FROM pg_replication_slots s, pg_publication p
WHERE s.slot_name = %s AND p.pubname = %s AND age(p.xmin) > age(s.catalog_xmin)
"""


@dataclass(frozen=True)
class _Slot:
    confirmed: str | None
    reader: int | None
    lost: bool
    retained_bytes: int | None
    conflicts: bool
    is_copy: bool
    """Whether it is a standby's copy of the primary's failover slot."""


class PostgresLog(ChangeLog, SnapshotLog, ChunkedLog, RangedLog, CapturingLog, RetainingLog):
    """Logical decoding of the WAL, through one publication and one replication slot."""

    shares_snapshots = True

    def __init__(
        self, catalog: PostgresCatalog, rows: RowServer, slot: str, publication: OwnPublication | GivenPublication
    ) -> None:
        self._server = catalog.server
        self._rows = rows
        self._timeline = 0
        """As of the last check of continuity."""
        self._catalog = catalog
        self._slot_name = slot
        self._publication = publication
        self._streamed_publication: int | None = None
        self._one_temporary_slot = threading.Lock()
        self._writers = Writers(self._server, slot, _is_sound)
        # Only until it has passed once: an error is not cached.
        self._require_no_pooler = cache(partial(readiness.require_no_pooler, self._server))

    def check_capturable(self, datasets: Sequence[Dataset]) -> None:
        self._require_no_pooler()
        checks = readiness.checks(self._server, has_slot=self._slot() is not None)
        if self._is_fit_standby():
            checks.append(partial(standby_source.require_feedback, self._server, self._slot_name))
        require_all(*checks, lambda: self._publication.check(datasets))

    def capture(self, datasets: Sequence[Dataset]) -> Mapping[str, LakehouseError]:
        if datasets:
            self._require_no_pooler()
        if datasets and self._is_fit_standby():
            self._writers.note_publications()
        # Each time, since the setting can change while we stream.
        readiness.require_not_synchronous(self._server)
        self._remove_former_publication()
        failures = self._publication.capture(datasets)
        Failpoint.TABLES_PUBLISHED.reach()
        if self._streamed_publication not in (None, self._publication_oid()):
            raise TransientError(f"The publication on {self._server.name} was replaced.", "The stream starts again.")
        return failures

    def reserve(self, waiting: Waiting) -> None:
        if self._slot():
            return
        with replication.connect(self._server) as connection:
            # A failover slot is copied to standbys that are set up for it. A standby cannot have one.
            modern = connection.info.server_version >= 170_000 and not connection.was_standby
            options = "(SNAPSHOT 'nothing', FAILOVER true)" if modern else "NOEXPORT_SNAPSHOT"
            clause = f"{quoted(self._slot_name)} LOGICAL pgoutput {options}"
            replication.create_slot(connection, clause, waiting)
        Failpoint.SLOT_CREATED.reach()

    def release(self) -> list[str]:
        self._streamed_publication = None
        return [*self._drop_slot(), *self._publication.remove(), *self._remove_former_publication()]

    def check_continuity(self, lineage: str | None, position: Position | None, resume_token: str | None) -> Continuity:
        is_standby = self._is_fit_standby()
        self._streamed_publication = self._publication_oid()
        timeline, end = timeline_of(self._server)
        self._timeline = timeline
        token = f"{self._streamed_publication}:{timeline}"
        slot = self._unused_slot()
        was_publication, _, was_timeline = (lineage or token).partition(":")
        earlier = int(was_timeline)
        if position is None and is_standby and slot and not slot.lost and self._is_slot_after_publication():
            # A new one would have to wait for the primary, which may be idle.
            return Continuity(token, None)
        if position is None:
            # Nothing depends on the slot yet, and it might be older than the publication.
            gap = None
        elif slot is None:
            gap = "the replication slot was gone"
        elif slot.conflicts:
            gap = "the standby had invalidated the replication slot, since its primary removed what that needed"
        elif slot.lost:
            gap = "the server had removed log that the replication slot needed"
        elif not token.startswith(f"{was_publication}:"):
            # Changes from before a publication existed cannot be decoded, and would block the slot.
            gap = "the publication was replaced"
        elif is_standby and (timeline < earlier or (timeline == earlier and end < position)):
            # After a restart it opens before it has replayed all that it had.
            raise TransientError(
                f"The standby {self._server.name} has not yet replayed the log up to our last record.",
                "Check that it receives its primary's log.",
            )
        elif (shared := end if earlier == timeline else fork_of(self._server, timeline, earlier)) is None:
            gap = "the server had failed over or been restored, and would not say from which position"
        elif position > shared or not self._leads_to(slot, position, resume_token):
            gap = "the server was restored or failed over to an earlier state"
        else:
            return Continuity(token, position)
        self._drop_slot()
        return Continuity(token, None, gap=gap)

    def open(self, continuity: Continuity) -> Stream:
        from connectors.sources.postgres.stream import PostgresStream

        slot = self._unused_slot()
        if slot is None or slot.confirmed is None:
            raise TransientError(f"The replication slot {self._slot_name} is gone from {self._server.name}.")
        # Asked for an earlier position than the slot's, the server starts at the slot's in silence.
        start = max(continuity.position or 0, replication.parse_lsn(slot.confirmed))
        return PostgresStream(self._receiver, start, self._slot_name)

    def consistent_snapshot(self, waiting: Waiting) -> "TableSnapshots":
        from connectors.sources.postgres.standby_snapshots import exact_snapshot
        from connectors.sources.postgres.table_snapshots import TableSnapshots

        on_standby = partial(exact_snapshot, self._rows, self._writers)
        return TableSnapshots(self._server, self._writers, on_standby, self._snapshot_by_slot, self.mark, waiting)

    def survey(self, version: SchemaVersion) -> TableSurvey:
        from connectors.sources.postgres.value_ranges import survey

        return survey(self._server, version)

    def exact_snapshot(self, version: SchemaVersion, waiting: Waiting) -> ExactSnapshot:
        from connectors.sources.postgres.value_ranges import PostgresRanges

        return PostgresRanges(self.consistent_snapshot(waiting).take_own(version), version)

    def mark(self) -> Position:
        return replication.emit_watermark(self._server, self._slot_name)

    def reads_in_chunks(self, dataset: Dataset) -> bool:
        return bool(dataset.layout.key) and dataset.no_cdc is None

    def chunk_reader(self) -> ChunkReader:
        from connectors.sources.postgres.chunk_reader import PostgresChunkReader

        return PostgresChunkReader(self._rows, self._writers)

    def retained_bytes(self) -> int | None:
        slot = self._slot()
        return slot.retained_bytes if slot else None

    def _snapshot_by_slot(self, waiting: Waiting) -> "PostgresSnapshot":
        from connectors.sources.postgres.snapshot import PostgresSnapshot

        name = f"lakehouse_load_{uuid.uuid4().hex}"
        with self._one_temporary_slot, replication.connect(self._server) as connection:
            if not _is_sound(connection.info.server_version):
                self._renew_sender(connection, name, waiting)
            clause = f"{name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
            position, exported = replication.create_slot(connection, clause, waiting)
            snapshot = PostgresSnapshot(self._server, exported, position)
        self.mark()
        return snapshot

    def _renew_sender(self, connection: PostgresConnection, slot: str, waiting: Waiting) -> None:
        """Have the stream connect again, after every transaction that is open now and before the load's position."""
        # Making a slot waits for those transactions.
        replication.create_slot(connection, f"{slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT", waiting)
        with self._server.explained("drop a temporary replication slot"):
            connection.command(f"DROP_REPLICATION_SLOT {slot}")
        replication.emit_watermark(self._server, self._slot_name + replication.RECONNECT)

    def _remove_former_publication(self) -> list[str]:
        """Our own, from before the onboarding named a DBA's. Left untended, it could make updates fail."""
        if self._slot_name == self._publication.name or self._server.is_standby():
            return []
        return drop_publication(self._server, self._slot_name)

    def _is_fit_standby(self) -> bool:
        """False for a primary. It raises for a standby that cannot serve us."""
        if not self._server.is_standby():
            return False
        version, slot = self._server.version(), self._slot()
        standby_source.require_decoding(
            self._server,
            _FIRST_SOUND_VERSIONS.get(version // 10_000, 0),
            has_publication=isinstance(self._publication, GivenPublication),
            has_copied_slot=slot is not None and slot.is_copy,
        )
        return True

    def _receiver(self, start: Position) -> replication.Receiver:
        self._unused_slot()
        names = self._slot_name, self._publication.name
        return replication.Receiver(self._server, *names, start, self._timeline, self._drop_slot)

    def _leads_to(self, slot: _Slot, position: Position, resume_token: str | None) -> bool:
        from connectors.sources.postgres.replay import replays_to

        start = replication.parse_lsn(slot.confirmed or "0/0")
        if start >= position:
            return True
        with closing(self._receiver(start)) as receiver:
            return replays_to(receiver, start, position, resume_token)

    def _is_slot_after_publication(self) -> bool:
        return bool(self._server.ask(_IS_AFTER_PUBLICATION, [self._slot_name, self._publication.name]))

    def _publication_oid(self) -> int:
        publication = self._catalog.contents().publication
        return publication.oid if publication else 0

    def _slot(self) -> _Slot | None:
        rows = self._server.ask(_SLOT, [self._slot_name])
        return _Slot(*rows[0]) if rows else None

    def _unused_slot(self) -> _Slot | None:
        deadline = time.monotonic() + _RELEASE_WAIT
        while (slot := self._slot()) and slot.reader:
            if time.monotonic() > deadline:
                raise TransientError(
                    f"The replication slot {self._slot_name} on {self._server.name} is in use "
                    f"by the backend with pid {slot.reader}.",
                    "Stop the other lakehouse that runs this project.",
                )
            time.sleep(0.05)
        return slot

    def _drop_slot(self) -> list[str]:
        if self._unused_slot() is None:
            return []
        self._server.run(f"SELECT pg_drop_replication_slot({literal(self._slot_name)})", "drop the replication slot")
        Failpoint.SLOT_DROPPED.reach()
        return [f"replication slot {self._slot_name}"]


def _is_sound(version: int) -> bool:
    return version >= _FIRST_SOUND_VERSIONS.get(version // 10_000, 0)
