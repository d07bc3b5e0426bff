"""Which rows a partition may hold, in terms that both the lake and the source's SQL can evaluate."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel


class Edge(NamedTuple):
    """A place in the order of a partition key: just before, or just after, all the rows that begin with some values."""

    values: tuple[str, ...]
    is_after: bool = False


MINVALUE, MAXVALUE = Edge(()), Edge((), is_after=True)


class Bounds(BaseModel, frozen=True):
    """What one level of partitioning asks of a row. Values are text, as the source prints them.

    A source gives them only for columns whose values it compares as the lake does: numbers by size, text by its bytes.
    """

    columns: tuple[str, ...] = ()
    """By id. With none, it cannot be evaluated, and any row may be within it."""
    ranges: tuple[tuple[Edge, Edge], ...] = ()
    values: tuple[tuple[str, ...], ...] = ()
    is_negated: bool = False
    """Whether it holds all other rows instead, as a default partition does."""


UNKNOWN = Bounds()

Region = tuple[Bounds, ...]
"""The rows that are within all of these, which go from the top level down."""


def outside(siblings: Iterable[Bounds]) -> Bounds:
    """The rows that none of these has. They are of one level, and none is a default."""
    siblings = list(siblings)
    if not siblings or UNKNOWN in siblings:
        return UNKNOWN
    ends = {start: end for sibling in siblings for start, end in sibling.ranges if start != end}
    # Ranges that meet are joined, so that a thousand daily partitions make one.
    joined = []
    for start in sorted(ends.keys() - ends.values()):
        end = ends[start]
        while end in ends:
            end = ends[end]
        joined.append((start, end))
    values = sorted(each for sibling in siblings for each in sibling.values)
    return Bounds(columns=siblings[0].columns, ranges=tuple(joined), values=tuple(values), is_negated=True)


def sql_condition(regions: Sequence[Region], column: Callable[[str], str], literal: Callable[[str, str], str]) -> str:
    """That a row is in any of the regions. Both functions are given a column's id, and `literal` a value too."""

    def compared(columns: Sequence[str], values: Sequence[str], operator: str) -> list[str]:
        operators = [*["="] * (len(values) - 1), operator]
        terms = zip(columns, operators, values, strict=False)
        return [f"{column(id_)} {each} {literal(id_, value)}" for id_, each, value in terms]

    def side(columns: Sequence[str], edge: Edge, operator: str) -> str:
        # Spelt out, since MySQL prunes no partition by a comparison of rows.
        is_inclusive = edge.is_after == (operator == "<")
        if not edge.values:
            return "TRUE" if is_inclusive else "FALSE"
        earlier = [compared(columns, edge.values[:count], operator) for count in range(1, len(edge.values))]
        return _any(map(_all, [*earlier, compared(columns, edge.values, operator + "=" * is_inclusive)]))

    def within(bounds: Bounds) -> str:
        ranges = (
            _all([side(bounds.columns, low, ">"), side(bounds.columns, high, "<")]) for low, high in bounds.ranges
        )
        listed = _any([*ranges, *(_all(compared(bounds.columns, each, "=")) for each in bounds.values)])
        return f"NOT {listed}" if bounds.is_negated else listed

    return _any(_all(within(each) for each in region if each.columns) for region in regions)


def _all(conditions: Iterable[str]) -> str:
    return f"({' AND '.join(conditions) or 'TRUE'})"


def _any(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 'FALSE'})"
