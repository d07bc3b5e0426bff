"""Whether the server's binlog can serve us, and the statements that make it so."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from connectors.sources.contract import Dataset
from connectors.sources.mysql import providers
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import DENIED, LOCKED, MysqlServer, ServerError, TransientServerError, ignoring
from connectors.sources.mysql.consistent_snapshot import lock, locks_innodb
from connectors.sources.mysql.providers import Provider
from connectors.sources.problems import cannot_stream

_INSTEAD = "Or set update_method: reload_and_compare."
_NEEDED = {
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_row_value_options": "",
}
_REFUSED_DUMP = 1045


def checks(server: MysqlServer, binlog: Binlog, datasets: Sequence[Dataset]) -> list[Callable[[], None]]:
    if server.variables("log_bin")["log_bin"] != "ON":
        return [partial(require_settings, server)]
    return [
        partial(require_settings, server),
        partial(_require_retention, server),
        partial(_require_replication, server, binlog, {each.namespace for each in datasets}),
        partial(_require_locks, binlog, datasets),
    ]


def require_settings(server: MysqlServer) -> None:
    found = server.variables("log_bin", *_NEEDED)
    wrong = {name: value for name, value in _NEEDED.items() if found.get(name, value) != value}
    if found["log_bin"] != "ON":
        how = providers.how_to_start_binlog(_provider(server), wrong)
        raise cannot_stream(server.name, "its binlog is off.", f"{how} {_INSTEAD}")
    if wrong:
        said = ", ".join(f"{name} is {found[name]}" for name in wrong)
        how = providers.how_to_set(_provider(server), wrong, is_mariadb=server.is_mariadb)
        raise cannot_stream(server.name, f"{said}.", f"{how} Have applications connect again. {_INSTEAD}")


def _require_retention(server: MysqlServer) -> None:
    provider, configured = _provider(server), _rds_configuration(server)
    remedy = providers.how_to_keep_binlog(provider, is_mariadb=server.is_mariadb)
    if provider in (Provider.RDS, Provider.AURORA) and configured is None:
        cause = f"the user may not see binlog retention hours, and by default {provider.value} keeps no binlog."
        grant = f"GRANT SELECT ON mysql.rds_configuration TO {server.account()};"
        raise cannot_stream(server.name, cause, f"Run {grant} as the master user. {remedy}")
    found = server.variables("binlog_expire_logs_seconds", "binlog_expire_logs_auto_purge")
    if fault := providers.short_retention(provider, found, (configured or {}).get("binlog retention hours")):
        raise cannot_stream(server.name, f"{fault}. A short stop would mean reloading every table.", remedy)


def _provider(server: MysqlServer) -> Provider:
    variables, is_rds = server.variables(*providers.VARIABLES), _rds_configuration(server) is not None
    return providers.provider_of(variables, server.address.host, has_rds_configuration=is_rds)


def _rds_configuration(server: MysqlServer) -> dict[str, str | None] | None:
    """None if the server has none, or does not show it."""
    for query in ("SELECT name, value FROM mysql.rds_configuration", "CALL mysql.rds_show_configuration"):
        try:
            return {name: value for name, value, *_ in server.ask(query)}
        except TransientServerError:
            raise
        except ServerError:
            continue
    return None


def _require_replication(server: MysqlServer, binlog: Binlog, schemas: set[str]) -> None:
    try:
        binlog.first_events(binlog.end(), 1)
    except ServerError as error:
        if error.code not in (*DENIED, _REFUSED_DUMP):
            raise
        grant = f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {server.account()};"
        raise cannot_stream(server.name, "the user may not read its binlog.", f"Run {grant}") from None
    require_unfiltered(server, binlog, schemas)
    settings = server.variables("log_slave_updates", "log_replica_updates", "wsrep_on")
    if "OFF" in (settings.get("log_slave_updates"), settings.get("log_replica_updates")):
        if server.is_mariadb:
            running: dict[str, str] = dict(server.ask("SHOW GLOBAL STATUS LIKE 'Slave%_running'"))
            is_replica = running.get("Slaves_running", "0") != "0" or settings.get("wsrep_on") == "ON"
        else:
            is_replica = bool(server.ask(f"SHOW {'REPLICA' if server.version >= (8, 0, 22) else 'SLAVE'} STATUS"))
        if is_replica:
            remedy = f"{_on_restart(server, 'Put log_slave_updates', '')} Connecting to the primary avoids this."
            raise cannot_stream(server.name, "it is a replica that does not log what it applies.", remedy.strip())


def require_unfiltered(server: MysqlServer, binlog: Binlog, schemas: set[str]) -> None:
    only, ignored = binlog.filters()
    if left_out := sorted(name for name in schemas if (name not in only if only else name in ignored)):
        if_managed = "Connect to an instance that logs them."
        how = _on_restart(server, "Change binlog-do-db or binlog-ignore-db", if_managed)
        remedy = f"{how} Then reload any dataset that was loaded before. {_INSTEAD}"
        raise cannot_stream(server.name, f"its binlog leaves out {', '.join(left_out)}.", remedy)


def _require_locks(binlog: Binlog, datasets: Sequence[Dataset]) -> None:
    """The privilege is a schema's, so one table of each is tried. A read lock that waits holds up nobody."""
    locks_all = locks_innodb(binlog)
    locked = [each for each in datasets if locks_all or each.detail["engine"] != "InnoDB"]
    for dataset in {each.namespace: each for each in locked}.values():
        with ignoring(*LOCKED), closing(binlog.server.connect()) as connection:
            lock(binlog.server, dataset, connection, "READ", 1, doing="lock a table")


def _on_restart(server: MysqlServer, change: str, if_managed: str) -> str:
    """A managed server has no option file."""
    return f"{change} in its option file and restart it." if _provider(server) is Provider.NONE else if_managed
