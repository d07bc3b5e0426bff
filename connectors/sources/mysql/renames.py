"""An event has the name that its table had then. This gives it the name that the table's dataset has now."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from connectors.sources.contract import Dataset, SchemaVersion
from connectors.sources.mysql.effects import REPLACED, Ddl
from connectors.sources.mysql.identities import Identity
from connectors.sources.mysql.images import RowEvent
from connectors.sources.mysql.table_map import Name, table_of
from connectors.sources.mysql.transactions import Item, Unknown
from connectors.sources.mysql.wire import Cursor
from connectors.types.batch import Position

_NOWHERE: Name = ("", "gone")
"""For another table, which had a name before a followed one took it. No schema's name is empty."""
_FLAGS = 2
_Rename = tuple[Name, Position]
"""A name, and the position of the statement that took it from its table."""


class Renames:
    """The renames that datasets have followed, and that the stream may not have passed yet."""

    def __init__(self, followed: Mapping[str, Sequence[SchemaVersion]], fold: Callable[[Name], Name]) -> None:
        self.untraced: set[str] = set()
        """The datasets that have another name than they had, where we cannot say from which event on."""
        self._fold = fold
        self._formers: dict[Name, list[tuple[Position, Position, Name]]] = defaultdict(list)
        """By a former name: after which position a table had it, through which, and that table's name now."""
        self._taken_at: dict[Name, Position] = {}
        """By a renamed table's name now."""
        self._datasets: dict[str, Position] = {}
        for dataset, versions in followed.items():
            tables = [each.dataset for each in versions]
            steps = [self._renames_between(*pair) for pair in pairwise(tables)]
            if None in steps:
                self.untraced.add(dataset)
                # Until the DDL that we last saw, its name may have been another table's. A reload brings the rest.
                if seen := tables[-1].detail.get("seen"):
                    self._taken_at[self._name_of(tables[-1])] = seen[1] - 1
            elif renames := [rename for step in steps for rename in step or ()]:
                self._add(dataset, self._name_of(tables[-1]), renames)

    @property
    def former_names(self) -> set[Name]:
        return set(self._formers)

    def item(self, item: Item) -> Item:
        if self._taken_at and isinstance(item, RowEvent):
            cursor = Cursor(item.table_map, _FLAGS)
            name = self._fold(table_of(cursor))
            if (now := self._now(name, item.position)) != name:
                spelt = b"".join(bytes([len(part)]) + part + b"\0" for part in map(str.encode, now))
                return item._replace(table_map=item.table_map[:_FLAGS] + spelt + cursor.rest())
        if self._taken_at and isinstance(item, Unknown) and item.table:
            return item._replace(table=self._now(self._fold(item.table), item.position))
        return item

    def ddl(self, ddl: Ddl, position: Position) -> Ddl:
        """A rename that a dataset has followed leaves its table where it is."""
        for _, until, now in self._formers.get(ddl.table, ()):
            if ddl.new_name and until == position:
                reason = None if ddl.reason == REPLACED else ddl.reason
                return replace(ddl, table=now, reason=reason, is_gone=False, new_name=None)
        return replace(ddl, table=self._now(ddl.table, position)) if ddl.table[1] else ddl

    def renamed_after(self, position: Position) -> list[str]:
        """The datasets that a statement in place of rows may have written to, under a name that they no longer have."""
        return [dataset for dataset, renamed_at in self._datasets.items() if position < renamed_at]

    def _add(self, dataset: str, now: Name, renames: Sequence[_Rename]) -> None:
        since = -1
        for name, until in renames:
            self._formers[name].append((since, until, now))
            since = until
        self._taken_at[now] = self._datasets[dataset] = since

    def _now(self, name: Name, position: Position) -> Name:
        for since, until, now in self._formers.get(name, ()):
            if since < position <= until:
                return now
        return _NOWHERE if position <= self._taken_at.get(name, -1) else name

    def _renames_between(self, old: Dataset, new: Dataset) -> list[_Rename] | None:
        """None if the name changed, and the binlog that we read does not show how."""
        renames = list(_renames_since(old, new))
        # The log shows the writes to a MyISAM table through a MERGE table by its name alone.
        if renames and renames[0][0] == self._name_of(old) and old.detail["engine"] != "MyISAM":
            return renames
        return [] if self._name_of(old) == self._name_of(new) else None

    def _name_of(self, dataset: Dataset) -> Name:
        return self._fold((dataset.namespace, dataset.table))


def _renames_since(old: Dataset, new: Dataset) -> Iterator[_Rename]:
    if "seen" in old.detail and new.detail.get("former_names"):
        was, now = Identity.of(old), Identity.of(new)
        if (was.origin, was.server) == (now.origin, now.server):
            yield from ((name, until) for name, until in now.former_names if until >= was.since)
