"""Which changes to one table change another's rows, with nothing in the binlog. Nothing here does any I/O.

Down a chain of foreign keys, the parent's values identify the rows for as long as each key refers to the columns of the
one before. An update never goes further than that. A delete does, and is then relayed: the lake finds which rows of the
middle table went, and treats those like deletes in the log.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from connectors.sources.mysql.table_map import Name
from connectors.sources.mysql.tables import MysqlForeignKey
from connectors.types.batch import CascadeEffect

Names = tuple[str, ...]
Effect = Literal["delete", "null", "update", "unknown"]
_EFFECTS: dict[str, Effect] = {"CASCADE": "update", "SET": "null"}


class CascadePath(NamedTuple):
    """One way in which the deletes, or the updates, of a parent change a table's rows. Columns are in lower case."""

    parent: Name
    child: Name
    """The table that has the path's first foreign key."""
    watched: Names | None
    """The parent's columns whose update cascades. None if it is a delete that does."""
    effect: Effect
    parent_columns: Names = ()
    columns: Names = ()
    """Those in which the rows that it reaches had the parent's old values. There may be none."""
    changed: Names = ()
    """The columns that it sets."""
    relay: Name | None = None
    """The middle table whose lost rows must say which rows it reached."""
    relayed_by: Names | None = None
    """If the table is itself a relay: the columns that others refer to."""

    @classmethod
    def parse(cls, stored: list[Any]) -> list["CascadePath"]:
        fields: list[Any] = [tuple(each) if isinstance(each, list) else each for each in stored]
        if len(fields) == len(cls._fields):
            return [cls._make(fields)]
        # Format 1 kept only where a path begins.
        parent, columns, child, _, to_deletes, to_updates, _ = fields
        events = [watched for watched, reaches in ((None, to_deletes), (_lower(columns), to_updates)) if reaches]
        return [cls(parent, child, watched, "unknown") for watched in events]

    def certain_effect(self, table: Name, *, has_generated_columns: bool) -> CascadeEffect | None:
        """What a delete does to every row of the path's table that has the parent's values, if nothing else decides.

        Further down a chain it depends on the rows in between, which may be missing.
        """
        if self.watched is not None or self.relay or self.child != table:
            return None
        if self.effect == "null" and self.changed == self.columns and not has_generated_columns:
            return "null"
        return "delete" if self.effect == "delete" else None

    def stored(self) -> list[object]:
        return [list(each) if isinstance(each, tuple) else each for each in self]


class _Reach(NamedTuple):
    """The rows of one table that a cascade has come to."""

    table: Name
    effect: Effect
    origins: tuple[tuple[str, str], ...]
    """Columns that identify them, each with the parent's column whose old value it had."""
    changed: Names


class Cascades:
    """The graph of cascading foreign keys: for each table, the paths by which a cascade can reach it."""

    def __init__(self, keys: Iterable[MysqlForeignKey]) -> None:
        lowered = [key._replace(columns=_lower(key.columns), parent_columns=_lower(key.parent_columns)) for key in keys]
        self._below: dict[Name, list[MysqlForeignKey]] = defaultdict(list)
        for key in lowered:
            self._below[key.parent].append(key)
        self.dependants: dict[Name, set[Name]] = defaultdict(set)
        """The tables that a cascade into each can go on to."""
        self.onward: dict[Name, list[tuple[Name, CascadePath]]] = defaultdict(list)
        """For each table whose rows a cascade can delete: where those deletes lead, with no further relay."""
        found = [each for key in lowered for each in (*self._by_delete(key), *self._by_update(key))]
        middles = {key.child for key in lowered if key.on_delete == "CASCADE"}
        referred: dict[Name, set[str]] = defaultdict(set)
        relays = {path.relay for _, path in found}
        for table, path in found:
            if path.watched is None and path.parent in middles:
                self.dependants[path.parent] |= {table} - {path.parent}
                self.onward[path.parent] += [] if path.relay else [(table, path)]
        for key in (each for each in lowered if each.on_delete and each.parent in relays):
            referred[key.parent].update(key.parent_columns)
        self.paths: dict[Name, list[CascadePath]] = defaultdict(list)
        for table, path in dict.fromkeys(found):
            self.paths[table].append(path._replace(relayed_by=(*sorted(referred[table]),) if table in relays else None))

    def _by_delete(self, key: MysqlForeignKey) -> Iterator[tuple[Name, CascadePath]]:
        if not key.on_delete:
            return
        direct, pending = self._from_delete(key)
        for each in direct:
            yield each.table, _path(key, None, each)
        seen = set()
        while pending:
            if (onward := pending.pop()) not in seen:
                seen.add(onward)
                reached, further = self._from_delete(onward)
                pending += further
                for each in reached:
                    yield each.table, CascadePath(key.parent, key.child, None, each.effect, relay=onward.parent)

    def _by_update(self, key: MysqlForeignKey) -> Iterator[tuple[Name, CascadePath]]:
        if not key.on_update:
            return
        for each in self._from_update(_first(key, _EFFECTS[key.on_update])):
            carried = tuple(origin for _, origin in each.origins)
            yield each.table, _path(key, carried if each.effect == "update" else key.parent_columns, each)

    def _from_delete(self, key: MysqlForeignKey) -> tuple[list[_Reach], list[MysqlForeignKey]]:
        """What the parent's values identify, and the foreign keys beyond that."""
        reached: list[_Reach] = []
        beyond = []
        pending = [_first(key, "delete" if key.on_delete == "CASCADE" else "null")]
        while pending:
            if (at := pending.pop()) in reached:
                continue
            if at.effect != "delete":
                reached += self._from_update(at)
                continue
            reached.append(at)
            for below in (each for each in self._below.get(at.table, ()) if each.on_delete):
                if dict(at.origins).keys() <= {*below.parent_columns}:
                    pending.append(_next(at, below, "delete" if below.on_delete == "CASCADE" else "null"))
                else:
                    beyond.append(below)
        return reached, beyond

    def _from_update(self, start: _Reach) -> list[_Reach]:
        reached, pending = [], [start]
        while pending:
            if (at := pending.pop()) not in reached:
                reached.append(at)
                for below in self._below.get(at.table, ()):
                    if below.on_update and {*at.changed} & {*below.parent_columns}:
                        effect = _EFFECTS[below.on_update] if at.effect == "update" else "null"
                        pending.append(_next(at, below, effect))
        return reached


def _first(key: MysqlForeignKey, effect: Effect) -> _Reach:
    origins = tuple(zip(key.columns, key.parent_columns, strict=True))
    return _Reach(key.child, effect, origins, () if effect == "delete" else key.columns)


def _next(at: _Reach, key: MysqlForeignKey, effect: Effect) -> _Reach:
    known: Mapping[str, str] = dict(at.origins)
    pairs = zip(key.columns, key.parent_columns, strict=True)
    origins = tuple((column, known[referred]) for column, referred in pairs if referred in known)
    changed = {"delete": (), "update": tuple(column for column, _ in origins)}.get(effect, key.columns)
    return _Reach(key.child, effect, origins, changed)


def _path(key: MysqlForeignKey, watched: Names | None, reach: _Reach) -> CascadePath:
    columns, origins = (tuple(each[side] for each in reach.origins) for side in (0, 1))
    return CascadePath(key.parent, key.child, watched, reach.effect, origins, columns, reach.changed)


def _lower(names: Names) -> Names:
    return tuple(name.lower() for name in names)
