"""Making sure that a poll has seen the DDL behind a batch of rows, where the rows themselves would not show it."""

import time
from collections.abc import Collection

from connectors.sources.postgres.connection import PostgresServer

_COMMIT_WAIT = 5.0
_ALTERING = """
SELECT DISTINCT t.relation::bigint FROM pg_locks x JOIN pg_locks t USING (virtualtransaction)
WHERE x.locktype = 'transactionid' AND x.granted AND x.transactionid::text = ANY(%s)
  AND t.mode = 'AccessExclusiveLock' AND t.locktype = 'relation' AND t.relation = ANY(%s::oid[])
"""


def await_alterations(server: PostgresServer, xids: Collection[int], oids: Collection[int]) -> set[int]:
    """The tables that these transactions have altered, and whose DDL is still not visible after a short wait.

    A commit is in the log before it is visible, for as long as a synchronous standby takes to answer.
    """
    deadline = time.monotonic() + _COMMIT_WAIT
    while (rows := server.ask(_ALTERING, [list(map(str, xids)), list(oids)])) and time.monotonic() < deadline:
        time.sleep(0.02)
    return {oid for (oid,) in rows}


def labels_version(server: PostgresServer) -> object:
    """Changes with any enum's labels. After a swap, no value shows that."""
    return server.ask("SELECT count(*), sum(hashtext(xmin::text)) FROM pg_enum")
