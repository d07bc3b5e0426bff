"""Which column is which. The catalog has only names, so ids are carried through the DDL in the binlog."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from connectors.sources.contract import Dataset
from connectors.sources.mysql.effects import Ddl
from connectors.sources.mysql.table_map import Name
from connectors.sql.quoting import qualified_name
from connectors.types.batch import Position


@dataclass(frozen=True)
class Identity:
    """Stable ids for a table and its columns, which follow them through renames."""

    origin: str
    ids: Mapping[str, str]
    """By the column's name in lower case."""
    server: str
    since: Position
    """It reflects all DDL before this position of that server."""
    former_names: tuple[tuple[Name, Position], ...] = ()
    """Each with the position of the statement that renamed the table, oldest first."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Identity":
        ids = {column.name.lower(): column.id for column in dataset.layout.columns}
        formers = tuple(((schema, table), at) for schema, table, at in dataset.detail.get("former_names", ()))
        server, since = dataset.detail["seen"]
        return cls(dataset.layout.origin, ids, server, since, formers)

    def fits(self, columns: Sequence[str]) -> bool:
        return self.ids.keys() == {name.lower() for name in columns}


def first_identity(
    table: Name, columns: Sequence[str], server: str, position: Position, taken: Container[str] = ()
) -> Identity:
    """Its origin differs for other columns, so a rename that we could not follow is never taken for a drop.

    `taken` are the origins of tables that have been renamed, one of which may have begun under this name.
    """
    names = [name.lower() for name in columns]
    digest = hashlib.sha256(repr(sorted(names)).encode()).hexdigest()[:12]
    origin = f"{qualified_name(*table)}/{digest}"
    while origin in taken:
        origin += "+"
    return Identity(origin, {name: f"/{name}" for name in names}, server, position)


def after_ddl(
    known: Mapping[Name, Identity], statements: Iterable[tuple[Position, Ddl]], live: Mapping[Name, Sequence[str]]
) -> dict[Name, Identity]:
    """The identities of those live tables that the statements account for."""
    tracked, altered = dict(known), set()
    for position, ddl in statements:
        schema, table = ddl.table
        for name in [ddl.table] if table else [name for name in tracked if name[0] == schema]:
            # One statement may rename a table twice.
            if name not in tracked or position < tracked[name].since - (name in altered):
                continue
            was = tracked.pop(name)
            ids = {ddl.renamed.get(column, column): id_ for column, id_ in was.ids.items() if column not in ddl.dropped}
            if now := ddl.new_name if ddl.is_gone else name:
                formers = (*was.former_names, (name, position)) if ddl.is_gone else was.former_names
                tracked[now] = replace(was, ids=ids, since=position + 1, former_names=formers)
                altered.add(now)
    found = {}
    for name in altered & tracked.keys() & live.keys():
        identity, columns = tracked[name], [column.lower() for column in live[name]]
        if identity.ids.keys() <= {*columns}:
            ids = {column: identity.ids.get(column, f"{identity.since}/{column}") for column in columns}
            found[name] = replace(identity, ids=ids)
    return found
