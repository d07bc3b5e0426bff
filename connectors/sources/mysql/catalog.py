"""The server's datasets. Its catalog leaves out what was dropped and what we may not read, so we tell them apart."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from connectors.errors import LakehouseError, Problem
from connectors.sources.contract import Dataset, RecordedState, SchemaVersion, SourceContext
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.cascades import Cascades
from connectors.sources.mysql.connection import DENIED, LOCKED, MysqlServer, ServerError, TransientServerError, quoted
from connectors.sources.mysql.datasets import describe, is_shadow
from connectors.sources.mysql.generated import depends_on_session
from connectors.sources.mysql.identities import Identity, after_ddl, first_identity, unaltered
from connectors.sources.mysql.positions import BinlogResumeToken
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlTable, is_one_database, read_tables
from connectors.sql.quoting import qualified_name
from connectors.types.batch import Position
from connectors.types.schema import Schema

_LONGEST_AGE = 60.0
"""The counters move when a statement starts, so they can miss the end of a long one."""
_COUNTERS = """SHOW GLOBAL STATUS WHERE Variable_name RLIKE
'^Com_((alter|create|drop|rename)_(table|view|index|db)|(grant|revoke)(_.*)?|drop_role)$'"""
_TRIES = 3
_FINGERPRINT = "the user's right to read it"


class MysqlCatalog:
    """The server's tables and views as datasets, cached until DDL may have changed them."""

    def __init__(self, binlog: Binlog, context: SourceContext) -> None:
        self.binlog = binlog
        self.read_to: Position = 0
        """The datasets reflect all DDL before this."""
        self.volatile: dict[Name, list[str]] = {}
        """The virtual columns whose values depend on the session that computes them."""
        self._server = binlog.server
        self._context = context
        self._known: dict[Name, Identity] = {}
        self._traces: dict[Name, Identity] = {}
        self._streamed: tuple[Collection[Name], Position] | None = None
        self._has_ddl = False
        self._began_at: Position = 0
        """The binlog's end just before the catalog was last read. 0 if it was not readable."""
        self._datasets: list[Dataset] = []
        self._state: object = None
        self._expires_at = 0.0

    def datasets(self) -> Sequence[Dataset]:
        # A stream knows more than has been recorded.
        memory = RecordedState() if self._streamed else self._context.recall()
        # Only a revoked dataset has a fingerprint. What it may not read may since have been left out of the selection.
        has_revoked = any(each.fingerprints for each in self._datasets)
        state = self._server.ask(_COUNTERS), memory.datasets, has_revoked and self._context.recall_selected()
        if state != self._state or time.monotonic() >= self._expires_at:
            self._expires_at, self._state = time.monotonic() + _LONGEST_AGE, None
            # A session keeps the global privileges and roles that it began with.
            self._server.close()
            datasets = self._read(memory)
            self._datasets, self._state = self._datasets if datasets == self._datasets else datasets, state
        return self._datasets

    def expire(self, *, has_ddl: bool = False) -> None:
        self._expires_at = 0.0
        self._has_ddl |= has_ddl

    def note_stream(self, tables: Collection[Name], position: Position) -> None:
        self._streamed = tables, position

    def fold(self, name: Name) -> Name:
        """A table's name as the server compares it."""
        return (name[0].lower(), name[1].lower()) if self._ignores_case else name

    @cached_property
    def _ignores_case(self) -> bool:
        return bool(self._server.ask("SELECT @@lower_case_table_names")[0][0])

    def _read(self, memory: RecordedState) -> list[Dataset]:
        recalled = {self.fold((each.namespace, each.table)): each for each in memory.datasets.values()}
        known = self._known | {name: Identity.of(each) for name, each in recalled.items() if "seen" in each.detail}
        token = BinlogResumeToken.parse(memory.resume_token)
        recorded = token.position if token and token.server == self._server.id else None
        followed, start = self._streamed or (recalled, recorded)
        earlier, since, selected = self._known, self._began_at, self._context.recall_selected()
        tracked = [name for name in followed if name in known]
        tables, self._known = self._identify(known, tracked, start)
        reloaded = () if self._streamed else ({*map(self.fold, selected)} - {*followed}) & earlier.keys() & {*tables}
        altered = {name: earlier[name] for name in reloaded if not earlier[name].describes(tables[name])}
        if altered and since:
            # Reading the catalog may have waited for the very statement. A second reading surely begins after it.
            tables, self._known = self._identify(known, tracked, start)
        self._has_ddl = False
        datasets = self._described(tables, self._known)
        # The catalog may be read again before landing has seen a trace, so that stays until the table's next change.
        kept = {n: each for n, each in self._traces.items() if n in tables and self._known[n] == earlier.get(n)}
        self._traces = kept | self._traced(altered, tables, since)
        traced = self._described(tables, self._known | self._traces) if self._traces else {}
        for name in self._traces.keys() & traced.keys():
            datasets[name] = datasets[name].model_copy(update={"traced": traced[name]})
        for name, last in selected.items():
            folded = self.fold(name)
            if self._is_in_scope(folded) and (hidden := _revoked(self._server, name, last, tables.get(folded))):
                datasets[folded] = hidden
                self._known |= {folded: Identity.of(hidden)} if "seen" in hidden.detail else {}
        return [datasets[name] for name in sorted(datasets)]

    def _traced(
        self, altered: Mapping[Name, Identity], tables: Mapping[Name, MysqlTable], since: Position
    ) -> dict[Name, Identity]:
        """The identities of tables that no stream follows, if the binlog shows all their DDL since our last look."""
        altered, end = {name: was for name, was in altered.items() if was.server == self._server.id}, self._began_at
        statements = []
        # Reload and compare must work whatever keeps us from the binlog.
        with suppress(LakehouseError):
            statements = self.binlog.ddl_between(since, end, self.fold) if altered and 0 < since < end else []
        # What came while the catalog was being read may or may not be in it.
        unsure = {ddl.table for position, ddl in statements if position >= end}
        found = after_ddl(altered, statements, tables, since)
        sure = {name: found[name] for name in (found.keys() & altered.keys()) - unsure}
        return {name: each for name, each in sure.items() if all(step.is_followed for step in each.steps)}

    def _described(self, tables: Mapping[Name, MysqlTable], known: Mapping[Name, Identity]) -> dict[Name, Dataset]:
        spelt = {name: table.name for name, table in tables.items()}
        keys = (key for table in tables.values() for key in table.cascading_keys or ())
        cascades = Cascades(key._replace(parent=spelt.get(self.fold(key.parent), key.parent)) for key in keys)
        by_name = {table.name: table for table in tables.values()}
        merged = {self.fold(part): table.name for table in tables.values() for part in table.parts}
        is_mariadb = self._server.is_mariadb
        varying = {
            name: [each for each in table.columns if depends_on_session(each, table.columns, is_mariadb=is_mariadb)]
            for name, table in tables.items()
        }
        self.volatile = {name: [each.name for each in columns if each.is_virtual] for name, columns in varying.items()}
        return {
            name: describe(
                table,
                known[name],
                by_name,
                cascades,
                merged_in=merged.get(name),
                by_session=varying[name],
                is_mariadb=is_mariadb,
            )
            for name, table in tables.items()
            if self._is_in_scope(name) and not is_shadow(name, tables) and not is_shadow(name, self._former_names(name))
        }

    def _former_names(self, name: Name) -> list[Name]:
        """gh-ost can swap in two steps, between which only the working copies are there."""
        return [former for former, _ in self._known[name].former_names]

    def _is_in_scope(self, name: Name) -> bool:
        return not is_one_database(self._server) or name[0] == self.fold((self._server.address.database, ""))[0]

    def _identify(
        self, known: Mapping[Name, Identity], followed: Sequence[Name], start: Position | None
    ) -> tuple[dict[Name, MysqlTable], dict[Name, Identity]]:
        server, carried = self._server.id, {}
        tracked = {name: known[name] for name in followed if known[name].server == server}
        for _ in range(_TRIES):
            before = self._began_at = self.binlog.end_if_readable()
            tables = {self.fold(name): table for name, table in read_tables(self._server).items()}
            live = {name: [column.name for column in table.columns] for name, table in tables.items()}
            end = self.binlog.end_if_readable()
            if start is None or not (self._has_ddl or any(not tracked[n].describes(tables.get(n)) for n in tracked)):
                break
            statements = self.binlog.ddl_between(start, end, self.fold)
            carried, self.read_to = after_ddl(tracked, statements, tables, start), before
            # What came while the catalog was being read may or may not be in it.
            if not any(position >= before and ddl.table in tracked for position, ddl in statements):
                break

        taken = {each.origin for name, each in {**known, **carried}.items() if each.former_names and name in tables}

        def identity(name: Name) -> Identity:
            if name not in known or not known[name].fits(live[name]):
                return first_identity(tables[name], server, end, taken)
            was = unaltered(known[name], tables[name], end)
            return was if was.server == server else replace(was, server=server, since=end, former_names=(), steps=())

        return tables, {name: carried.get(name) or identity(name) for name in tables}


def may_read(server: MysqlServer, name: Name, column: str | None = None) -> bool:
    """True also for what is not there, if the server lets us know that."""
    try:
        server.ask(f"SELECT {quoted(column) if column else 1} FROM {quoted(*name)} LIMIT 0")
    except TransientServerError as error:
        if error.code not in LOCKED:
            raise
    except ServerError as error:
        # Any other fault is the dataset's alone, and its load will report it.
        return error.code not in DENIED
    return True


def _revoked(server: MysqlServer, name: Name, last: SchemaVersion | None, table: MysqlTable | None) -> Dataset | None:
    """A selected dataset as we last saw it, with its problem, if we may no longer read all that we did."""
    readable = {each.name.lower() for each in table.columns if "select" in each.privileges} if table else set()
    lacking = [each for each in last.wanted.names if each.lower() not in readable] if last else []
    if not readable and not may_read(server, name):
        what, instead = qualified_name(*name), "If it was dropped, or is not wanted, exclude it."
    elif column := next((each for each in lacking if readable and not may_read(server, name, each)), None):
        what = f"the column {column} of {qualified_name(*name)}"
        instead = "To do without it, list it in exclude_columns, run once, and take it out of that list again."
    else:
        return None
    problem = Problem(
        cause=f"{server.name} no longer lets {server.account()} read {what}.",
        remedy=f"Run GRANT SELECT ON {quoted(*name)} TO {server.account()}; {instead}",
    )
    if last is None:
        layout, no_cdc = Schema(columns=()), "we may not read it"
        return Dataset(namespace=name[0], table=name[1], kind="table", layout=layout, no_cdc=no_cdc, problem=problem)
    # The fingerprint is lost when we see it again. That reloads it, since it may have been altered meanwhile.
    return last.dataset.model_copy(
        update={"problem": problem, "fingerprints": {_FINGERPRINT: "revoked"}, "foreign_keys": None}
    )
