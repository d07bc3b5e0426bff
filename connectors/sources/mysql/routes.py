"""Matching the log's table maps to datasets' shapes, and to the foreign keys that cascade from them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from connectors.batch import Position
from connectors.sources.contract import Shape
from connectors.sources.mysql.cascades import Exposure
from connectors.sources.mysql.table_map import Name, TableMap
from connectors.sources.mysql.values import kinds_of


@dataclass(frozen=True)
class Route:
    """How to read a table map's rows as a dataset."""

    shape: Shape
    places: Mapping[str, int]
    """Of each column in the rows."""
    is_exact: bool
    """False if the rows have more columns: hidden ones, or ones that we have not seen yet."""


class Routes:
    def __init__(self, shapes: Mapping[str, Sequence[Shape]], fold: Callable[[Name], Name]) -> None:
        self._shapes = {name: each for name, each in shapes.items() if each}
        self.datasets: dict[Name, str] = {}
        self.exposed: dict[Name, set[tuple[str, Exposure]]] = defaultdict(set)
        """By parent: the datasets that its changes can cascade to."""
        for name, versions in self._shapes.items():
            self.datasets[fold((versions[-1].dataset.namespace, versions[-1].dataset.table))] = name
            for stored in (each for shape in versions for each in shape.dataset.detail["cascades"]):
                exposure = Exposure.parse(stored)
                self.exposed[fold(exposure.parent)].add((name, exposure._replace(child=fold(exposure.child))))
        self.watched = {*self.datasets, *self.exposed}

    def latest(self, dataset: str) -> Shape:
        return self._shapes[dataset][-1]

    def shapes_at(self, dataset: str, position: Position) -> list[Shape]:
        """Those that were in force by then, newest first. Then the later ones, which were the first that we saw."""

        def order(shape: Shape) -> tuple[bool, Position]:
            _, since = shape.dataset.detail["seen"]
            return (True, since) if since > position + 1 else (False, -since)

        newest_first = self._shapes[dataset][::-1]
        return sorted(newest_first, key=order)

    def find(self, dataset: str, table: TableMap, position: Position) -> Route | None:
        routes = filter(None, (_route(shape, table) for shape in self.shapes_at(dataset, position)))
        return max(routes, key=lambda route: len(route.places), default=None)


def _route(shape: Shape, table: TableMap) -> Route | None:
    kinds = kinds_of(shape)
    sent = {name: (place, slot.kind) for place, (name, slot) in enumerate(zip(table.names, table.slots, strict=True))}
    fitting = {name: place for name, (place, kind) in sent.items() if name in kinds and kinds[name].in_log == kind}
    is_usable = list(fitting) == list(kinds) and shape.wanted.key and {*shape.wanted.key} <= {*shape.wanted.names}
    return Route(shape, fitting, len(fitting) == len(sent)) if is_usable else None
