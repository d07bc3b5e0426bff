"""The server that rows are read from: the replica that `read_from` names, or else the source itself."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from connectors.errors import LakehouseError, TransientError
from connectors.logs import logger
from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset, SourceContext
from connectors.sources.postgres import wal
from connectors.sources.postgres.connection import PostgresConnection, PostgresServer
from connectors.sources.postgres.replication import format_lsn, parse_lsn
from connectors.sources.postgres.timelines import fork_of, timeline_of
from connectors.sources.postgres.writers import pauses
from connectors.sql.quoting import quoted
from connectors.types.batch import Position

STALL_LIMIT = 15.0
"""Seconds for which a standby that we wait for may replay nothing, where we have no way to say that we wait."""
_DATABASE = "SELECT system_identifier, current_database() FROM pg_control_system()"
_REPLAYED = "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.pg_last_wal_replay_lsn()::text"
_WRITTEN = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8), pg_current_wal_insert_lsn()::text"
# The first needs pg_read_all_stats. The second lags, until the next restartpoint at most.
_TIMELINES = """
SELECT (SELECT received_tli FROM pg_stat_wal_receiver WHERE status = 'streaming'),
       greatest(timeline_id, min_recovery_end_timeline)
FROM pg_control_checkpoint(), pg_control_recovery()
"""


class RowServer:
    """A replica has the source's own pages and positions, so a read may plan on one and copy from the other."""

    def __init__(self, context: SourceContext) -> None:
        self.source = PostgresServer(context)
        self.server = PostgresServer(context.replica) if context.replica else self.source
        self.is_replica = context.replica is not None
        self.context = replace(self.source.context, replica=self.server.context if self.is_replica else None)
        """Enough to make another, in another process."""
        self._may_identify = True
        self._described_at: dict[int, tuple[Dataset, Position]] = {}

    def close(self) -> None:
        self.server.close()
        self.source.close()

    def check(self) -> None:
        """Raise unless the replica, if there is one, has replayed nothing but the source's own log."""
        if not self.is_replica:
            return
        name, source = self.server.name, self.source.name
        remedy = f"Point connections.{name} at a streaming standby of {source}, or remove read_from."
        [(system, database)] = self.server.ask(_DATABASE)
        if system != self._database[0]:
            raise LakehouseError(f"{name} is not a physical replica of {source}: it is another system.", remedy)
        if database != self._database[1]:
            raise LakehouseError(
                f"{name} leads to the database {quoted(database)}, but {source} to {quoted(self._database[1])}.",
                f"Name the same database in connections.{name}.",
            )
        [(is_standby, replayed)] = self.server.ask(_REPLAYED)
        if not is_standby:
            raise LakehouseError(f"{name} is not a standby: it is {source} itself, or has been promoted.", remedy)
        if replayed is None:
            raise LakehouseError(f"{name} does not say how much of the log of {source} it has replayed.", remedy)
        if how := self._divergence(parse_lsn(replayed)):
            raise LakehouseError(f"{name} has diverged from {source}: {how}.", remedy)

    def source_position(self) -> Position:
        """After all that is visible on the source now."""
        return wal.durable_watermark(self.source)[0]

    def position_describing(self, dataset: Dataset, known: Position | None = None) -> Position:
        """One from which the replica's catalog is no older than the dataset's description, which is the source's."""
        if not self.is_replica:
            return 0
        oid = dataset.detail["oid"]
        was, position = self._described_at.get(oid, (None, 0))
        if known or was is None or (was.detail, was.fingerprints) != (dataset.detail, dataset.fingerprints):
            position = known or self.source_position()
            self._described_at[oid] = dataset, position
        return position

    def await_replayed(self, position: Position, waiting: Waiting, on: PostgresConnection | None = None) -> None:
        """Return once a new snapshot has every commit before the position. `on` is in no transaction."""

        def behind() -> int:
            [(is_standby, replayed)] = on.execute(_REPLAYED) if on else self.server.ask(_REPLAYED)
            return max(position - parse_lsn(replayed), 0) if is_standby and replayed else 0

        if not (on.was_standby if on else self.server.is_standby()) or not behind():
            return
        for is_time_to_tell in pauses():
            if not (left := behind()):
                return
            if is_time_to_tell:
                # One that has diverged might never get there.
                self.check()
                waiting(f"{self.server.name} to replay the log up to {format_lsn(position)}: {left:,} bytes are left")

    def while_it_replays(self, require_wanted: Callable[[], None]) -> Waiting:
        """For a call that was given no `Waiting`. It logs the wait, and raises if that gets no shorter."""
        last, since = "", 0.0

        def waiting(reason: str) -> None:
            nonlocal last, since
            require_wanted()
            if not last:
                logger.info(f"Waiting for {reason}.")
            if reason != last:
                last, since = reason, time.monotonic()
            elif time.monotonic() - since > STALL_LIMIT:
                raise TransientError(
                    f"A read is waiting for {reason}.",
                    f"Check that {self.server.name} receives the log, and that its replay is not paused or delayed.",
                )

        return waiting

    @cached_property
    def _database(self) -> tuple[int, str]:
        [(system, database)] = self.source.ask(_DATABASE)
        return system, database

    def _divergence(self, replayed: Position) -> str | None:
        """The replica was asked first, so it cannot rightly be ahead of a primary."""
        own, is_exact = self._replica_timeline()
        if self.source.is_standby():
            timeline, end = timeline_of(self.source)[0], replayed
        else:
            [(digits, written)] = self.source.ask(_WRITTEN)
            timeline, end = int(digits, 16), parse_lsn(written)
        if own == timeline:
            return "it has replayed more log than the source has written" if replayed > end else None
        if own < timeline and (not is_exact or replayed <= (fork_of(self.source, timeline, own) or 0)):
            return None
        return f"it is on timeline {own}, and the source on {timeline}"

    def _replica_timeline(self) -> tuple[int, bool]:
        """And whether that is exact. If our role may not ask, the timeline may be a later one."""
        [(received, recorded)] = self.server.ask(_TIMELINES)
        if received:
            return received, True
        if self._may_identify:
            try:
                return timeline_of(self.server)[0], True
            except TransientError:
                raise
            except LakehouseError:
                self._may_identify = False
        return recorded, False
