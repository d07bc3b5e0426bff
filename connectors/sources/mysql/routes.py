"""Matching the log's table maps to schema versions, and to the foreign keys that cascade from them."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from connectors.sources.contract import SchemaVersion
from connectors.sources.mysql.cascades import CascadePath
from connectors.sources.mysql.identities import Step
from connectors.sources.mysql.interim import Steps, fits_in
from connectors.sources.mysql.table_map import Name, TableMap
from connectors.sources.mysql.values import kinds_of
from connectors.types.batch import Position

_HIDDEN = re.compile(r"DB_ROW_HASH_\d+|!hidden!.*|[0-9a-f]{32}|my_row_id")
"""The columns that a server adds for a hashed or functional index, or as a key, and keeps out of its catalog."""


@dataclass(frozen=True)
class MysqlRoute:
    """How to read the rows of one table map as a dataset's."""

    version: SchemaVersion
    places: Mapping[str, int]
    """Of each column in the rows."""


class MysqlRoutes:
    """The followed datasets, looked up by the table that an event names."""

    def __init__(self, followed: Mapping[str, Sequence[SchemaVersion]], fold: Callable[[Name], Name]) -> None:
        self._versions = {name: each for name, each in followed.items() if each}
        self.steps = {name: Steps(each) for name, each in self._versions.items()}
        self.datasets: dict[Name, str] = {}
        self.cascades_from: dict[Name, set[tuple[str, CascadePath]]] = defaultdict(set)
        """By parent: the datasets that its changes can cascade to."""
        for name, versions in self._versions.items():
            self.datasets[fold((versions[-1].dataset.namespace, versions[-1].dataset.table))] = name
            for path in _cascade_paths(versions):
                self.cascades_from[fold(path.parent)].add((name, path._replace(relay=path.relay and fold(path.relay))))
        self.watched = {*self.datasets, *self.cascades_from}
        self.myisam = [table for table, name in self.datasets.items() if self._has_been_myisam(name)]
        """The tables that can be parts of a MERGE table."""
        self.rekeyed = {name for name, each in self._versions.items() if _ambiguous(each[0]) != _ambiguous(each[-1])}
        """The datasets whose key tells other values apart than it did."""

    def latest(self, dataset: str) -> SchemaVersion:
        return self._versions[dataset][-1]

    def versions_at(self, dataset: str, position: Position) -> list[SchemaVersion]:
        """Those that were in force by then, newest first. Then the later ones, which were the first that we saw."""

        def order(version: SchemaVersion) -> tuple[bool, Position]:
            _, since = version.dataset.detail["seen"]
            return (True, since) if since > position + 1 else (False, -since)

        newest_first = self._versions[dataset][::-1]
        return sorted(newest_first, key=order)

    def find(self, dataset: str, table: TableMap, position: Position) -> MysqlRoute | None:
        steps = self.steps[dataset]
        if interim := steps.interim(position):
            return _interim_route(*interim, table)
        versions = (each for each in self.versions_at(dataset, position) if steps.allows(each, position))
        return next(filter(None, (_route(version, table) for version in versions)), None)

    def version_at(self, dataset: str, position: Position) -> SchemaVersion:
        interim = self.steps[dataset].interim(position)
        return interim[0] if interim else self.versions_at(dataset, position)[0]

    def _has_been_myisam(self, dataset: str) -> bool:
        return any(version.dataset.detail["engine"] == "MyISAM" for version in self._versions[dataset])


def _cascade_paths(versions: Sequence[SchemaVersion]) -> list[CascadePath]:
    """One that format 1 stored gives way to the latest version's, which say more of the same foreign keys."""
    paths = [[path for each in v.dataset.detail["cascades"] for path in CascadePath.parse(each)] for v in versions]
    known = {(path.parent, path.child) for path in paths[-1] if path.effect != "unknown"}
    return [path for some in paths for path in some if path.effect != "unknown" or path[:2] not in known]


def _ambiguous(version: SchemaVersion) -> list[int]:
    return [kind.ambiguous for kind in kinds_of(version).values() if kind.ambiguous]


def _route(version: SchemaVersion, table: TableMap) -> MysqlRoute | None:
    """None unless the rows have just the schema version's columns and key.

    One more column may be a later one under an earlier name, or mean that the rows are a table's old versions.
    """
    kinds = kinds_of(version)
    places = {name: at for at, name in enumerate(table.names) if name in kinds or not _HIDDEN.fullmatch(name)}
    if [(name, table.encodings[at].kind) for name, at in places.items()] != [(n, k.in_log) for n, k in kinds.items()]:
        return None
    return _keyed_route(version, table, places)


def _interim_route(version: SchemaVersion, step: Step, table: TableMap) -> MysqlRoute | None:
    """None unless the rows have just the step's columns. One that came and went between two versions is left out."""
    logged = {name.lower(): at for at, name in enumerate(table.names)}
    if {name for name in table.names if name.lower() not in step.ids and not _HIDDEN.fullmatch(name)}:
        return None
    if not step.ids.keys() <= logged.keys():
        return None
    by_id, kinds = {id_: logged[name] for name, id_ in step.ids.items()}, kinds_of(version)
    places = {column.name: by_id[column.id] for column in version.dataset.layout.columns}
    found = {name: table.encodings[at].kind for name, at in places.items()}
    if not all(fits_in(found[name], kind) for name, kind in kinds.items()):
        return None
    stored = [list(kind if kind.in_log == found[name] else found[name]) for name, kind in kinds.items()]
    dataset = version.dataset.model_copy(update={"detail": {**version.dataset.detail, "kinds": stored}})
    return _keyed_route(version.model_copy(update={"dataset": dataset}), table, places)


def _keyed_route(version: SchemaVersion, table: TableMap, places: Mapping[str, int]) -> MysqlRoute | None:
    dataset = version.dataset
    if dataset.detail["index"] == "primary" and table.key != {places[name] for name in dataset.layout.key}:
        return None
    wanted = version.wanted
    return MysqlRoute(version, places) if {*wanted.key} <= {*wanted.names} else None
