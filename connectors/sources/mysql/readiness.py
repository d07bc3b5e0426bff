"""Whether the server's binlog can serve us, and the statements that make it so."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from connectors.errors import LakehouseError
from connectors.sources.contract import Dataset
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import DENIED, LOCKED, Server, ServerError, quoted, run

_INSTEAD = "or set update_method: reload_and_compare."
_DAY = 86_400
_NEEDED = {
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_row_value_options": "",
}
_REFUSED_DUMP = 1045


def checks(server: Server, binlog: Binlog, datasets: Sequence[Dataset]) -> list[Callable[[], None]]:
    if server.variables("log_bin")["log_bin"] != "ON":
        return [partial(require_settings, server)]
    return [
        partial(require_settings, server),
        partial(_require_retention, server),
        partial(_require_replication, server, binlog, {each.namespace for each in datasets}),
        partial(_require_locks, server, datasets),
    ]


def require_settings(server: Server) -> None:
    found = server.variables("log_bin", *_NEEDED)
    wrong = {name: value for name, value in _NEEDED.items() if found.get(name, value) != value}
    if found["log_bin"] != "ON":
        lines = ", ".join(["log_bin", "server_id = 1", *(f"{name} = {value}" for name, value in wrong.items())])
        raise _cannot(server, "its binlog is off.", f"Put {lines} in its option file and restart it, {_INSTEAD}")
    if wrong:
        said = ", ".join(f"{name} is {found[name]}" for name in wrong)
        raise _cannot(server, f"{said}.", f"{_set(server, wrong)} Have applications connect again, {_INSTEAD}")


def _require_retention(server: Server) -> None:
    found = server.variables("binlog_expire_logs_seconds", "binlog_expire_logs_auto_purge")
    seconds = int(found["binlog_expire_logs_seconds"])
    if 0 < seconds < _DAY and found.get("binlog_expire_logs_auto_purge") != "OFF":
        cause = f"it keeps its binlog for only {seconds} seconds, so a short stop would mean reloading every table."
        raise _cannot(server, cause, _set(server, {"binlog_expire_logs_seconds": 7 * _DAY}))


def _require_replication(server: Server, binlog: Binlog, schemas: set[str]) -> None:
    try:
        binlog.first_events(binlog.end(), 1)
    except ServerError as error:
        if error.code not in (*DENIED, _REFUSED_DUMP):
            raise
        grant = f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {server.account()};"
        raise _cannot(server, "the user may not read its binlog.", f"Run {grant}") from None
    only, ignored = binlog.filters()
    if left_out := sorted(name for name in schemas if (name not in only if only else name in ignored)):
        remedy = f"Change binlog-do-db or binlog-ignore-db in its option file and restart it, {_INSTEAD}"
        raise _cannot(server, f"its binlog leaves out {', '.join(left_out)}.", remedy)
    settings = server.variables("log_slave_updates", "log_replica_updates", "wsrep_on")
    if "OFF" in (settings.get("log_slave_updates"), settings.get("log_replica_updates")):
        if server.is_mariadb:
            running: dict[str, str] = dict(server.ask("SHOW GLOBAL STATUS LIKE 'Slave%_running'"))
            is_replica = running.get("Slaves_running", "0") != "0" or settings.get("wsrep_on") == "ON"
        else:
            is_replica = bool(server.ask(f"SHOW {'REPLICA' if server.version >= (8, 0, 22) else 'SLAVE'} STATUS"))
        if is_replica:
            remedy = "Put log_slave_updates in its option file and restart it, or connect to the primary."
            raise _cannot(server, "it is a replica that does not log what it applies.", remedy)


def _require_locks(server: Server, datasets: Sequence[Dataset]) -> None:
    """The privilege is a schema's, so one table of each is tried. A read lock that waits holds up nobody."""
    locked = [each for each in datasets if not server.is_mariadb or each.detail["engine"] != "InnoDB"]
    for schema, table in {each.namespace: each.table for each in locked}.items():
        try:
            with closing(server.connect()) as connection, server.explained("lock a table"):
                run(connection, "SET lock_wait_timeout = 1")
                run(connection, f"LOCK TABLES {quoted(schema, table)} READ")
        except ServerError as error:
            if error.code in DENIED:
                raise may_not_lock(server, schema) from None
            if error.code not in LOCKED:
                raise


def may_not_lock(server: Server, schema: str) -> LakehouseError:
    return LakehouseError(
        f"{server.name} does not let the user lock a table of {schema}, which ties its load to the binlog.",
        f"Run GRANT SELECT, LOCK TABLES ON {quoted(schema)}.* TO {server.account()};",
    )


def _set(server: Server, values: dict[str, str] | dict[str, int]) -> str:
    statements = (f"SET {'GLOBAL' if server.is_mariadb else 'PERSIST'} {k} = {v!r};" for k, v in values.items())
    return f"Run {' '.join(statements)}" + (" Put the same in its option file." if server.is_mariadb else "")


def _cannot(server: Server, cause: str, remedy: str) -> LakehouseError:
    return LakehouseError(f"{server.name} cannot stream changes: {cause}", remedy)
