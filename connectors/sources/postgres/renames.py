"""A Relation message has the name that its table had then. Routes go by the name that its dataset has now."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from connectors.sources.contract import SchemaVersion
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.pgoutput import RelationMessage

_Name = tuple[str, str]
_PRESENT_NAME = """SELECT n.nspname::text, c.relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = %s::oid"""


def last_names(versions: Sequence[SchemaVersion]) -> dict[int, _Name]:
    """By OID, the last name of each table that a dataset has followed."""
    return {each.dataset.detail["oid"]: (each.dataset.namespace, each.dataset.table) for each in versions}


class TableNames:
    """The names that the followed tables have had, in the schema versions of each dataset."""

    def __init__(self, datasets: Iterable[Sequence[SchemaVersion]]) -> None:
        self._last: dict[int, dict[_Name, _Name]] = {}
        for versions in datasets:
            last = last_names(versions)
            for dataset in (each.dataset for each in versions):
                oid, name = dataset.detail["oid"], (dataset.namespace, dataset.table)
                # A table that was swapped out may be in two datasets, and each keeps the rows under its own name.
                if name == last[oid] or name not in self._last.get(oid, ()):
                    self._last.setdefault(oid, {})[name] = last[oid]

    def as_last_named(self, relation: RelationMessage) -> RelationMessage:
        return _named(relation, self._last.get(relation.oid, {}).get((relation.namespace, relation.name)))

    def as_followed(self, relation: RelationMessage, server: PostgresServer) -> RelationMessage:
        """Also for a name that came and went between two polls, if the table is followed under the one it has now.

        Otherwise it was swapped out or has left the selection, and its rows under that name must not land.
        """
        names = self._last.get(relation.oid)
        if names is None or (relation.namespace, relation.name) in names:
            return self.as_last_named(relation)
        present = [(namespace, table) for namespace, table in server.ask(_PRESENT_NAME, [relation.oid])]
        return _named(relation, next((each for each in present if each in names.values()), None))


def _named(relation: RelationMessage, name: _Name | None) -> RelationMessage:
    return replace(relation, namespace=name[0], name=name[1]) if name else relation
