"""Waiting for the transactions that are writing to one table, and for no others."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from connectors.sources.capabilities.read import Waiting
from connectors.sources.postgres import replication
from connectors.sources.postgres.connection import PostgresServer

# By transaction id, which a transaction keeps when it is prepared. One that has none has written nothing.
# TRUNCATE and rewrites take the second mode. VACUUM and ANALYZE work under a weaker one.
_WRITERS = """
WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT coalesce(pg_partition_root(w.relation)::oid, w.relation), x.transactionid::text
FROM held w JOIN held x USING (virtualtransaction)
WHERE w.locktype = 'relation' AND w.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
  AND w.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
"""
_NAMES = """
SELECT format('pid %%s (%%s, %%s, since %%s)', pid, usename,
              coalesce(nullif(application_name, ''), 'no application name'),
              coalesce(date_trunc('second', xact_start)::text, 'unknown'))
FROM pg_stat_activity WHERE backend_xid::text = ANY(%(ids)s)
UNION ALL
SELECT format('the prepared transaction %%L (%%s, since %%s)', gid, owner, date_trunc('second', prepared))
FROM pg_prepared_xacts WHERE transaction::text = ANY(%(ids)s)
"""
_PUBLICATIONS = """
SELECT count(*), sum(hashtext(xmin::text))
FROM (SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel {}) catalog_rows
"""
# A snapshot's xmax leaves out the newest of the open transactions. age() counts up to the next id.
_HORIZON = """
SELECT pg_snapshot_xmax(s)::text::bigint + age(pg_snapshot_xmax(s)::xid) FROM pg_current_snapshot() s
"""
_OLDEST_OPEN = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint, pg_is_in_recovery()"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25


class Writers:
    """The writers of one database's tables. `is_sound` says of a server's version whether its WAL sender notices a
    table that is published under an open write."""

    def __init__(self, server: PostgresServer, prefix: str, is_sound: Callable[[int], bool]) -> None:
        self._server = server
        self._prefix = prefix
        self._is_sound = is_sound
        self._lock = threading.Lock()
        self._publications: object = None
        self._is_renewed = False
        """Whether the stream has been asked to reconnect since the publications last changed."""
        self._early: dict[int, set[str]] = {}
        """By table: the writers that may predate its publication, and that outlived the last reconnect."""
        self._horizon: tuple[object, int] = None, 0
        """On a standby: the publications, and an id above those of all that were open when we first saw them so."""

    def note_publications(self) -> int:
        """On a standby. The sooner this sees a change, the fewer transactions count as possibly older than it."""
        publications = self._read_publications()
        with self._lock:
            if publications != self._horizon[0]:
                self._horizon = publications, self._server.ask(_HORIZON)[0][0]
            return self._horizon[1]

    def await_published(self, table: int, name: str, waiting: Waiting) -> None:
        """Return once the stream is sure to get every change to the table that commits from now on."""
        # What a transaction wrote before its table was published is never sent.
        if self._server.is_standby():
            self._await_primary(waiting)
        self.await_open(table, name, waiting)
        if self._is_sound(self._server.version()):
            return
        publications = self._read_publications()
        while not self._renew_sender(table, publications):
            self.await_open(table, name, waiting)

    def await_open(self, table: int, name: str, waiting: Waiting) -> None:
        """Wait for those that are open now. Later ones do not count, or a busy table would never be free of them."""
        awaited = self._open().get(table, set())
        for is_time_to_tell in pauses() if awaited else ():
            awaited &= self._open().get(table, set())
            if not awaited:
                return
            if is_time_to_tell:
                names = "; ".join(each for (each,) in self._server.ask(_NAMES, {"ids": list(awaited)}))
                waiting(f"open transactions on {self._server.name} that write to {name} to end: {names}")

    def _await_primary(self, waiting: Waiting) -> None:
        """A standby knows which of the primary's transactions are open, but not what they write to."""
        horizon = self.note_publications()
        for is_time_to_tell in itertools.chain([False], pauses()):
            [(oldest, is_standby)] = self._server.ask(_OLDEST_OPEN)
            if oldest >= horizon or not is_standby:
                return
            if is_time_to_tell:
                waiting(
                    f"transactions on the primary of {self._server.name} that may be older than the publication "
                    f"to end: the oldest has the id {oldest % 2**32}"
                )

    def _read_publications(self) -> object:
        """A value that changes whenever a table is published."""
        schemas = "UNION ALL SELECT xmin FROM pg_publication_namespace" if self._server.version() >= 150_000 else ""
        return self._server.ask(_PUBLICATIONS.format(schemas))

    def _renew_sender(self, table: int, publications: object) -> bool:
        """Have the stream connect again, which serves all tables whose early writers have ended. False if this
        table's have not."""
        with self._lock:
            if publications != self._publications:
                self._early, self._publications, self._is_renewed = self._open(), publications, False
            if self._is_renewed and table not in self._early:
                return True
            now = self._open()
            left = {oid: both for oid, ids in self._early.items() if (both := ids & now.get(oid, set()))}
            if table in left:
                return False
            replication.emit_watermark(self._server, self._prefix + replication.RECONNECT)
            self._early, self._is_renewed = left, True
            return True

    def _open(self) -> dict[int, set[str]]:
        """By table, with its partitions: the ids of the transactions that hold a write lock on it."""
        # A standby's locks are those of replay, which makes each commit visible at once.
        if self._server.is_standby():
            return {}
        writers = defaultdict(set)
        for table, transaction in self._server.ask(_WRITERS):
            writers[table].add(transaction)
        return dict(writers)


def pauses() -> Iterator[bool]:
    """Sleep before each look at something slow, longer each time. True soon, and then about once a second."""
    pause, tell_at = _FIRST_PAUSE, time.monotonic() + _LONGEST_PAUSE
    while True:
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        is_time_to_tell = time.monotonic() >= tell_at
        tell_at = time.monotonic() + 1 if is_time_to_tell else tell_at
        yield is_time_to_tell
