"""Whether the server can stream changes to us, without harm to itself."""

import re
import time
from collections.abc import Callable
from functools import partial

from connectors.sources.postgres import replication
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.pooling import OR_RELOAD, through_pooler
from connectors.sources.problems import cannot_stream

_CAPACITY = """
SELECT current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int,
       (SELECT count(*) FROM pg_replication_slots WHERE NOT temporary)
"""
_BACKEND_AGE = """
SELECT extract(epoch FROM clock_timestamp() - backend_start) FROM pg_catalog.pg_stat_get_activity(pg_backend_pid())
"""


def require_no_pooler(server: PostgresServer) -> None:
    """A proxy that gives each client a new session, as some hosts have in front of every server, is no pooler."""
    if not server.is_proxied():
        return
    # In session mode, the second connection gets the session that the first gave back.
    for _ in range(2):
        began = time.monotonic()
        with server.explained("start a session"), server.connect() as connection:
            [(age,)] = connection.execute(_BACKEND_AGE)
            if age is not None and age > time.monotonic() - began:
                raise through_pooler(server.name)
    replication.connect(server).close()


def checks(server: PostgresServer, *, has_slot: bool) -> list[Callable[[], None]]:
    [(slots, senders, taken)] = server.ask(_CAPACITY)
    # One slot streams, and another ties each load to a position for a moment.
    needed = 1 if has_slot else 2
    # A standby's stream has a second connection, which watches its timeline.
    senders_needed = 3 if server.is_standby() else 2
    return [
        partial(_require_logical, server),
        partial(_require_slots, server, slots, taken, needed),
        partial(_require_senders, server, senders, senders_needed),
        partial(require_not_synchronous, server),
    ]


def require_not_synchronous(server: PostgresServer) -> None:
    """Any replication connection can be chosen, and we confirm a commit only once it has landed."""
    [(setting, own)] = server.ask(
        "SELECT current_setting('synchronous_standby_names'), current_setting('application_name')"
    )
    names = [quoted or bare for quoted, bare in re.findall(r'"((?:[^"]|"")*)"|([^\s,()"]+)', setting.lower())]
    # No commit waits for those who stream from a standby.
    if ("*" not in names and own.lower() not in names) or server.is_standby():
        return
    if "*" not in names:
        remedy = f"Give the URL of connections.{server.name} another application_name"
    elif server.hosting().is_managed:
        remedy = "Ask the service's support to list its standbys by name"
    else:
        remedy = "List the standbys by name in synchronous_standby_names"
    cause = f"synchronous_standby_names is '{setting}', so the application's commits could wait for us."
    raise cannot_stream(server.name, cause, f"{remedy}, {OR_RELOAD}")


def _require_logical(server: PostgresServer) -> None:
    [(level,)] = server.ask("SELECT current_setting('wal_level')")
    if level != "logical":
        where = "On both it and its primary: " if server.is_standby() else ""
        remedy = f"{where}{server.hosting().logical_decoding()}, {OR_RELOAD}"
        raise cannot_stream(server.name, f'wal_level is "{level}".', remedy)


def _require_slots(server: PostgresServer, slots: int, taken: int, needed: int) -> None:
    if slots - taken < needed:
        cause = f"it has {slots - taken} free replication slots, and we need {needed}."
        raise cannot_stream(server.name, cause, server.more_of("max_replication_slots"))


def _require_senders(server: PostgresServer, senders: int, needed: int) -> None:
    if senders < needed:
        cause = f"max_wal_senders is {senders}, and we need {needed}."
        raise cannot_stream(server.name, cause, server.more_of("max_wal_senders"))
    # Managed services grant replication in ways of their own, so trying is the only test.
    replication.connect(server).close()
