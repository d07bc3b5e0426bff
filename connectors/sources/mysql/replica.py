"""The replica that `read_from` names: whether it has this source's rows, and waiting until it has applied them."""

import re
import time
from collections.abc import Mapping, Sequence

from connectors.errors import LakehouseError, TransientError
from connectors.sources.capabilities.read import Waiting
from connectors.sources.contract import Dataset
from connectors.sources.mysql.connection import DENIED, MysqlConnection, MysqlServer, ignoring
from connectors.sources.mysql.positions import MariaGtids
from connectors.sources.mysql.table_map import Name

LONGEST_WAIT = 60
"""Seconds that a read waits for it, where nobody is told of the wait."""
_INSTEAD = "Or take read_from out."
_LISTS = ("do_db", "ignore_db", "do_table", "ignore_table", "wild_do_table", "wild_ignore_table")

Filters = Mapping[str, str]
"""A channel's settings, by names in lower case such as replicate_do_db."""


class Replica:
    """A replica of the source, directly or through others. GTIDs tell how far it has come."""

    def __init__(self, server: MysqlServer, primary: MysqlServer) -> None:
        self.server = server
        self._primary = primary

    def check(self) -> None:
        name, source = self.server.name, self._primary.name
        if self.server.is_mariadb != self._primary.is_mariadb:
            fault: str | None = "one is MariaDB and the other MySQL, whose GTIDs differ"
        elif self.server.id == self._primary.id:
            fault = "it has the same server id, so it is the source itself or is unrelated"
        else:
            fault = self._mariadb_fault() if self.server.is_mariadb else self._mysql_fault()
        if fault:
            remedy = f"Have read_from name a replica of {source} that has GTIDs. {_INSTEAD}"
            raise LakehouseError(f"{name} cannot be read as a replica of {source}: {fault}.", remedy)

    def check_filters(self, datasets: Sequence[Dataset]) -> None:
        """A replica counts a transaction as applied though its filters left out the rows."""
        name, channels = self.server.name, self._channels()
        for dataset in datasets:
            if channels and not any(replicates(each, (dataset.namespace, dataset.table)) for each in channels):
                remedy = f"Have read_from name a replica that has all the selected tables. {_INSTEAD}"
                raise LakehouseError(f"The replication filters of {name} leave out {dataset.name}.", remedy)

    def goal(self, dataset: Dataset) -> str:
        """What it must have applied, to have all that the source has of this dataset now."""
        self.check()
        self.check_filters([dataset])
        return self._executed(self._primary)

    def wait_for(self, goal: str, connection: MysqlConnection, waiting: Waiting, *, is_patient: bool = False) -> None:
        """On the connection that will read, since another may lead to another replica."""
        function = "MASTER_GTID_WAIT" if self.server.is_mariadb else "WAIT_FOR_EXECUTED_GTID_SET"
        name, source, deadline = self.server.name, self._primary.name, time.monotonic() + LONGEST_WAIT
        while connection.run(f"SELECT {function}(%s, 1)", [goal])[0][0] != 0:
            waiting(f"the replica {name} to catch up with {source}")
            if not is_patient and time.monotonic() > deadline:
                cause = f"The replica {name} has not caught up with {source} in {LONGEST_WAIT} seconds."
                raise TransientError(cause, f"See SHOW REPLICA STATUS there. {_INSTEAD}")

    def _mariadb_fault(self) -> str | None:
        # In this order, a true replica is never ahead.
        applied = MariaGtids(self.server.ask("SELECT @@gtid_slave_pos")[0][0]).last
        if not applied:
            [(_, running)] = self.server.ask("SHOW GLOBAL STATUS LIKE 'Slaves_running'")
            return "it replicates from no server" if running == "0" else None
        [(state,)] = self._primary.ask("SELECT @@gtid_binlog_state")
        logged = [tuple(map(int, each.split("-"))) for each in state.split(",") if each]
        # Unrelated servers often share an id, so the number must be one that the source has reached too.
        for domain, server, number in logged:
            if domain in applied and applied[domain][0] == server and applied[domain][1] <= number:
                return None
        return "what it has applied is not in the source's binlog"

    def _mysql_fault(self) -> str | None:
        for server in (self._primary, self.server):
            if server.ask("SELECT @@gtid_mode")[0][0] != "ON":
                return f"gtid_mode is not ON in {server.name}"
        ours, theirs = (set(re.findall(r"[-0-9a-f]{36}", self._executed(s))) for s in (self._primary, self.server))
        is_new = not theirs and bool(self._channels())
        return None if is_new or ours & theirs else "it has applied none of the source's transactions"

    def _executed(self, server: MysqlServer) -> str:
        return str(server.ask(f"SELECT @@global.{'gtid_binlog_pos' if server.is_mariadb else 'gtid_executed'}")[0][0])

    def _channels(self) -> list[Filters]:
        server = self.server
        own = "REPLICA" if server.version >= (8, 0, 22) else "SLAVE"
        with server.connect() as connection, connection.cursor() as cursor, ignoring(*DENIED * server.is_mariadb):
            with server.explained("show how it replicates, which needs REPLICATION CLIENT"):
                cursor.execute("SHOW ALL SLAVES STATUS" if server.is_mariadb else f"SHOW {own} STATUS")
            names = [each[0].lower() for each in cursor.description]
            return [dict(zip(names, map(str, row), strict=True)) for row in cursor.fetchall()]
        # MariaDB shows those of its default channel to anyone.
        return [server.variables(*(f"replicate_{each}" for each in (*_LISTS, "rewrite_db")))]


def replicates(filters: Filters, table: Name) -> bool:
    """Whether a channel applies the rows that are logged for a table, and to that table."""
    lists = {name: re.findall(r"[^,]+", filters.get(f"replicate_{name}", "")) for name in _LISTS}
    schema, name = table[0], ".".join(table)
    if schema in re.split(r"->|[(),\s]", filters.get("replicate_rewrite_db", "")):
        return False
    if schema not in lists["do_db"] if lists["do_db"] else schema in lists["ignore_db"]:
        return False
    for rules, applies in (("do_table", True), ("ignore_table", False)):
        if name in lists[rules]:
            return applies
    for rules, applies in (("wild_do_table", True), ("wild_ignore_table", False)):
        if any(_is_like(name, pattern) for pattern in lists[rules]):
            return applies
    return not lists["do_table"] and not lists["wild_do_table"]


def _is_like(name: str, pattern: str) -> bool:
    parts = ({"%": ".*", "_": "."}.get(each) or re.escape(each[-1]) for each in re.findall(r"\\.|.", pattern))
    return re.fullmatch("".join(parts), name, re.IGNORECASE) is not None
