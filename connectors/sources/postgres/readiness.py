"""Whether the server can stream changes to us, without harm to itself."""

import re
from collections.abc import Callable
from functools import partial

from connectors.errors import LakehouseError
from connectors.sources.postgres import replication
from connectors.sources.postgres.connection import Server

_INSTEAD = "or set update_method: reload_and_compare."
_CAPACITY = """
SELECT current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int,
       (SELECT count(*) FROM pg_replication_slots WHERE NOT temporary)
"""


def checks(server: Server, *, has_slot: bool) -> list[Callable[[], None]]:
    [(slots, senders, taken)] = server.ask(_CAPACITY)
    # One slot streams, and another ties each load to a position for a moment.
    needed = 1 if has_slot else 2
    return [
        partial(_require_logical, server),
        partial(_require_slots, server, slots, taken, needed),
        partial(_require_senders, server, senders),
        partial(require_not_synchronous, server),
    ]


def require_not_synchronous(server: Server) -> None:
    """Any replication connection can be chosen, and we confirm a commit only once it has landed."""
    [(setting, own)] = server.ask(
        "SELECT current_setting('synchronous_standby_names'), current_setting('application_name')"
    )
    names = [quoted or bare for quoted, bare in re.findall(r'"((?:[^"]|"")*)"|([^\s,()"]+)', setting.lower())]
    if "*" in names or own.lower() in names:
        raise _cannot(
            server,
            f"synchronous_standby_names is '{setting}', so the application's commits could wait for us.",
            f"List the standbys by name in synchronous_standby_names, {_INSTEAD}",
        )


def _require_logical(server: Server) -> None:
    [(level, is_standby)] = server.ask("SELECT current_setting('wal_level'), pg_is_in_recovery()")
    if is_standby:
        raise _cannot(server, "it is a standby.", f"Connect to the primary, {_INSTEAD}")
    if level != "logical":
        remedy = f"Run ALTER SYSTEM SET wal_level = logical and restart PostgreSQL, {_INSTEAD}"
        raise _cannot(server, f'wal_level is "{level}".', remedy)


def _require_slots(server: Server, slots: int, taken: int, needed: int) -> None:
    if slots - taken < needed:
        raise _cannot(
            server,
            f"it has {slots - taken} free replication slots, and we need {needed}.",
            f"Run ALTER SYSTEM SET max_replication_slots = {taken + needed + 2} and restart "
            "PostgreSQL, or drop a slot that nobody uses with pg_drop_replication_slot().",
        )


def _require_senders(server: Server, senders: int) -> None:
    if senders < 2:
        remedy = "Run ALTER SYSTEM SET max_wal_senders = 10 and restart PostgreSQL."
        raise _cannot(server, f"max_wal_senders is {senders}, and we need 2.", remedy)
    # Managed services grant replication in ways of their own, so trying is the only test.
    replication.connect(server).close()


def _cannot(server: Server, cause: str, remedy: str) -> LakehouseError:
    return LakehouseError(f"{server.name} cannot stream changes: {cause}", remedy)
