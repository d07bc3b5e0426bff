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

    def __init__(self, keys: Iterable[MysqlForeignKey]) -> None:
        self._below: dict[Name, list[MysqlForeignKey]] = defaultdict(list)
        for key in keys:
            self._below[key.parent].append(key)
        self.paths: dict[Name, list[CascadePath]] = defaultdict(list)
        self.dependants: dict[Name, set[Name]] = defaultdict(set)
        """The tables that a cascade into each can go on to."""
        for key in [key for keys in self._below.values() for key in keys]:
            deletes = key.on_delete == "CASCADE"
            by_delete = self._reach(key.child, None if deletes else key.columns) if key.on_delete else set()
            by_update = self._reach(key.child, key.columns) if key.on_update else set()
            for table in sorted(by_delete | by_update):
                path = key.parent, key.parent_columns, key.child, key.columns
                self.paths[table].append(CascadePath(*path, table in by_delete, table in by_update, deletes))
            self.dependants[key.child] |= by_delete - {key.child} if deletes else set()

    def _reach(self, table: Name, columns: tuple[str, ...] | None) -> set[Name]:
        """The tables that can change when rows of one are deleted, or have these columns changed."""
        seen, pending = set(), [(table, columns)]
        while pending:
            if (change := pending.pop()) not in seen:
                seen.add(change)
                pending += self._next(*change)
        return {table for table, _ in seen}

    def _next(self, table: Name, columns: tuple[str, ...] | None) -> Iterator[tuple[Name, tuple[str, ...] | None]]:
        changed = {name.lower() for name in columns or ()}
        for key in self._below.get(table, ()):
            if columns is None and key.on_delete:
                yield key.child, None if key.on_delete == "CASCADE" else key.columns
            elif key.on_update and changed & {name.lower() for name in key.parent_columns}:
                yield key.child, key.columns
