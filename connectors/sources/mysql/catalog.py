"""The datasets, read again only when the server may have changed them."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from connectors.batch import Position
from connectors.sources.contract import Dataset, Memory
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.cascades import Cascades
from connectors.sources.mysql.connection import Server
from connectors.sources.mysql.datasets import describe, is_shadow
from connectors.sources.mysql.identities import Identity, after_ddl, first_identity
from connectors.sources.mysql.positions import Bookmark
from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import Table, is_one_database, read_tables

_LONGEST_AGE = 60.0
"""The counters move when a statement starts, so they can miss the end of a long one."""
_COUNTERS = """SHOW GLOBAL STATUS WHERE Variable_name RLIKE
'^Com_((alter|create|drop|rename)_(table|view|index|db)|grant|revoke)$'"""
_TRIES = 3


class Catalog:
    def __init__(self, server: Server, binlog: Binlog, recall: Callable[[], Memory]) -> None:
        self.read_to: Position = 0
        """The datasets reflect all DDL before this."""
        self._server = server
        self._binlog = binlog
        self._recall = recall
        self._known: dict[Name, Identity] = {}
        self._streamed: tuple[Collection[Name], Position] | None = None
        self._has_ddl = False
        self._datasets: list[Dataset] = []
        self._state: object = None
        self._expires_at = 0.0

    def datasets(self) -> Sequence[Dataset]:
        # A stream knows more than has been recorded.
        memory = Memory() if self._streamed else self._recall()
        state = self._server.ask(_COUNTERS), memory.datasets
        if state != self._state or time.monotonic() >= self._expires_at:
            self._expires_at, self._state = time.monotonic() + _LONGEST_AGE, None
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

    def _read(self, memory: Memory) -> list[Dataset]:
        recalled = {self.fold((each.namespace, each.table)): each for each in memory.datasets.values()}
        known = self._known | {name: Identity.of(each) for name, each in recalled.items() if "seen" in each.detail}
        bookmark = Bookmark.parse(memory.bookmark)
        recorded = bookmark.position if bookmark and bookmark.server == self._server.id else None
        followed, start = self._streamed or (recalled, recorded)
        tables, self._known = self._identify(known, [name for name in followed if name in known], start)
        self._has_ddl = False
        spelt = {name: table.name for name, table in tables.items()}
        links = (link for table in tables.values() for link in table.links or ())
        cascades = Cascades(link._replace(parent=spelt.get(self.fold(link.parent), link.parent)) for link in links)
        by_name = {table.name: table for table in tables.values()}
        own = self.fold((self._server.address.database, ""))[0] if is_one_database(self._server) else None
        return [
            describe(table, self._known[name], by_name, cascades)
            for name, table in sorted(tables.items())
            if own in (None, name[0]) and not is_shadow(name, tables)
        ]

    def _identify(
        self, known: Mapping[Name, Identity], followed: Sequence[Name], start: Position | None
    ) -> tuple[dict[Name, Table], dict[Name, Identity]]:
        server, carried = self._server.id, {}
        tracked = {name: known[name] for name in followed if known[name].server == server}
        for _ in range(_TRIES):
            before = self._binlog.end_if_readable()
            tables = {self.fold(name): table for name, table in read_tables(self._server).items()}
            live = {name: [column.name for column in table.columns] for name, table in tables.items()}
            end = self._binlog.end_if_readable()
            if start is None or not (self._has_ddl or any(not tracked[n].fits(live.get(n, ())) for n in tracked)):
                break
            statements = self._binlog.ddl_between(start, end, self.fold)
            carried, self.read_to = after_ddl(tracked, statements, live), before
            # What came while the catalog was being read may or may not be in it.
            if not any(position >= before and ddl.table in tracked for position, ddl in statements):
                break

        def identity(name: Name) -> Identity:
            if name not in known or not known[name].fits(live[name]):
                return first_identity(tables[name].name, live[name], server, end)
            return known[name] if known[name].server == server else replace(known[name], server=server, since=end)

        return tables, {name: carried.get(name) or identity(name) for name in tables}
