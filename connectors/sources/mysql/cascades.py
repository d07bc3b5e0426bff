"""Which changes to one table change another's rows, with nothing in the binlog. Nothing here does any I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlForeignKey


class CascadePath(NamedTuple):
    """A foreign key, of a table or of one above it, whose cascade can change the table's rows."""

    parent: Name
    parent_columns: tuple[str, ...]
    child: Name
    columns: tuple[str, ...]
    to_deletes: bool
    to_updates: bool
    follows_child: bool
    """Whether a delete reaches the table only by deleting rows of the child."""

    @classmethod
    def parse(cls, stored: list[object]) -> "CascadePath":
        return cls._make(tuple(each) if isinstance(each, list) else each for each in stored)

    def stored(self) -> list[object]:
        return [list(each) if isinstance(each, tuple) else each for each in self]


class Cascades:
    """The graph of cascading foreign keys: for each table, the paths by which a cascade can reach it."""

    def __init__(self, links: Iterable[MysqlForeignKey]) -> None:
        self._below: dict[Name, list[MysqlForeignKey]] = defaultdict(list)
        for link in links:
            self._below[link.parent].append(link)
        self.paths: dict[Name, list[CascadePath]] = defaultdict(list)
        self.dependants: dict[Name, set[Name]] = defaultdict(set)
        """The tables that a cascade into each can go on to."""
        for link in [link for links in self._below.values() for link in links]:
            deletes = link.on_delete == "CASCADE"
            by_delete = self._reach(link.child, None if deletes else link.columns) if link.on_delete else set()
            by_update = self._reach(link.child, link.columns) if link.on_update else set()
            for table in sorted(by_delete | by_update):
                path = link.parent, link.parent_columns, link.child, link.columns
                self.paths[table].append(CascadePath(*path, table in by_delete, table in by_update, deletes))
            self.dependants[link.child] |= by_delete - {link.child} if deletes else set()

    def _reach(self, table: Name, columns: tuple[str, ...] | None) -> set[Name]:
        """The tables that can change when rows of one are deleted, or have these columns changed."""
        seen, due = set(), [(table, columns)]
        while due:
            if (change := due.pop()) not in seen:
                seen.add(change)
                due += self._next(*change)
        return {table for table, _ in seen}

    def _next(self, table: Name, columns: tuple[str, ...] | None) -> Iterator[tuple[Name, tuple[str, ...] | None]]:
        changed = {name.lower() for name in columns or ()}
        for link in self._below.get(table, ()):
            if columns is None and link.on_delete:
                yield link.child, None if link.on_delete == "CASCADE" else link.columns
            elif link.on_update and changed & {name.lower() for name in link.parent_columns}:
                yield link.child, link.columns
