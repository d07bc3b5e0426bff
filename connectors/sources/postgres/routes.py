"""Matching the log's Relation messages, which carry only names and types, to datasets' shapes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from connectors.sources.contract import Shape
from connectors.sources.postgres.pgoutput import Relation


@dataclass(frozen=True)
class Route:
    """How to read one relation's rows as a dataset."""

    dataset: str
    shape: Shape
    width: int
    columns: list[int]
    """For each wanted column, its place in the relation's tuples."""
    key: list[int]


class Routes:
    def __init__(self, shapes: Mapping[str, Sequence[Shape]]) -> None:
        self._candidates: dict[int, list[tuple[str, Shape]]] = defaultdict(list)
        self._found: dict[Relation, Route | None] = {}
        for name, versions in shapes.items():
            for shape in reversed(versions):
                for oid in shape.dataset.detail["signatures"]:
                    self._candidates[int(oid)].append((name, shape))

    def owners(self, oid: int) -> set[str]:
        """The datasets that this table or partition belongs to."""
        return {name for name, _ in self._candidates.get(oid, ())}

    def find(self, relation: Relation) -> Route | None:
        if relation not in self._found:
            candidates = self._candidates.get(relation.oid, [])
            whole = (_route(relation, name, shape) for name, shape in candidates)
            # Of several columns added between two polls, a row may have only the first few.
            early = (_route(relation, name, _first_columns(shape, relation)) for name, shape in candidates)
            self._found[relation] = next(filter(None, whole), None) or next(filter(None, early), None)
        return self._found[relation]


def _route(relation: Relation, name: str, shape: Shape) -> Route | None:
    dataset = shape.dataset
    expected = list(zip(dataset.layout.names, map(tuple, dataset.detail["wire"]), strict=False))
    sent = list(zip(relation.columns, relation.types, strict=True))
    if relation.oid != dataset.detail["oid"]:
        # A partition has its parent's columns, but maybe in another order.
        expected, sent = sorted(expected), sorted(sent)
    elif (relation.namespace, relation.name) != (dataset.namespace, dataset.table):
        return None
    key = set(shape.wanted.key)
    if sent != expected or not (relation.identity == "f" or relation.key == key):
        return None
    if not key <= set(shape.wanted.names):
        return None
    places = {column: place for place, column in enumerate(relation.columns)}
    return Route(
        name,
        shape,
        len(places),
        [places[column] for column in shape.wanted.names],
        [places[column] for column in shape.wanted.key],
    )


def _first_columns(shape: Shape, relation: Relation) -> Shape:
    layout = shape.dataset.layout
    first = layout.columns[: len(relation.columns)]
    ids = {column.id for column in first}
    wanted = tuple(column for column in shape.wanted.columns if column.id in ids)
    return Shape(
        dataset=shape.dataset.model_copy(update={"layout": layout.model_copy(update={"columns": first})}),
        wanted=shape.wanted.model_copy(update={"columns": wanted}),
    )
