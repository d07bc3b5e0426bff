"""Comparing partitions' bounds with each other, by the values that the lake would hold."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from connectors.sources.bounds import MAXVALUE, MINVALUE, UNKNOWN, Bounds, Edge, Region, outside
from connectors.sources.contract import SchemaVersion
from connectors.types.from_text import parse_text
from tasks.selection.partitions import plain_columns

_Place = tuple[tuple[Any, ...], ...]
"""An `Edge`, in a form that sorts."""
_INSTANTS = ("date", "timestamp", "timestamptz")
_LEAST, _GREATEST = "0001-01-01", "9999-12-31"


class BoundValues:
    """The values that some regions name, and a dataset's own partitions, in the types of its columns."""

    def __init__(self, version: SchemaVersion, regions: Iterable[Region]) -> None:
        self._partitions = version.dataset.bounds
        self._types = plain_columns(version.dataset, version.wanted)
        texts: dict[str, set[str]] = defaultdict(set)
        for bounds in {each for region in (*regions, *self._partitions.values()) for each in region}:
            for id_, text in _literals(bounds):
                texts[id_].add(text)
        self._values = {id_: _parsed(list(texts[id_]), type_) for id_, type_ in self._types.items() if id_ in texts}
        self._places: dict[Bounds, list[_Place]] = {}

    def evaluable(self, region: Region) -> Region:
        """Without the levels that the lake cannot evaluate exactly, so that it may have more rows."""
        return tuple(filter(self._is_evaluable, region))

    def overlapping(self, regions: Iterable[Region]) -> list[str]:
        """The partitions that may hold a row of any of these."""
        wanted = list(map(self.evaluable, regions))
        own = {name: self.evaluable(region) for name, region in self._partitions.items()}
        return [name for name, region in own.items() if any(self._may_meet(region, each) for each in wanted)]

    def _is_evaluable(self, bounds: Bounds) -> bool:
        if not bounds.columns or not self._types.keys() >= {*bounds.columns}:
            return False
        # The lake holds infinity as the last instant of 9999, and -infinity as the first of the year 1.
        # Only "at least the last" is true of both.
        clamps = (_LEAST,) if bounds.ranges and len(bounds.columns) == 1 else (_LEAST, _GREATEST)
        return all(
            text in self._values[id_] and not (self._types[id_] in _INSTANTS and text.startswith(clamps))
            for id_, text in _literals(bounds)
        )

    def _may_meet(self, one: Region, other: Region) -> bool:
        pairs = ((mine, theirs) for mine in one for theirs in other if mine.columns == theirs.columns)
        return all(_meet(*sorted(map(self._places_of, pair), key=len)) for pair in pairs)

    def _places_of(self, bounds: Bounds) -> list[_Place]:
        """Where its ranges start and end by turns, in order."""

        def place(edge: Edge) -> _Place:
            values = ((1, self._values[id_][text]) for id_, text in zip(bounds.columns, edge.values, strict=False))
            return (*values, (2 * edge.is_after,))

        if bounds not in self._places:
            points = ((Edge(each), Edge(each, is_after=True)) for each in bounds.values)
            ends = [(MINVALUE, MAXVALUE)] * bounds.is_negated
            self._places[bounds] = sorted(place(edge) for pair in (*bounds.ranges, *points, *ends) for edge in pair)
        return self._places[bounds]


def uncovered(partitions: Mapping[str, Region]) -> list[Region]:
    """Where there is room for another partition, if any default gave way to it."""
    children: dict[Region, dict[Bounds, None]] = {(): {}}
    for region in partitions.values():
        for depth, bounds in enumerate(region or (UNKNOWN,)):
            children.setdefault(region[:depth], {})[bounds] = None
    return [(*above, outside(each for each in own if not each.is_negated)) for above, own in children.items()]


def _meet(few: Sequence[_Place], many: Sequence[_Place]) -> bool:
    for start, end in zip(few[::2], few[1::2], strict=True):
        first, last = bisect.bisect_right(many, start), bisect.bisect_left(many, end)
        places = [start, *many[first:last], end]
        if any(places[at] < places[at + 1] for at in range(1 - first % 2, len(places) - 1, 2)):
            return True
    return False


def _literals(bounds: Bounds) -> Iterable[tuple[str, str]]:
    rows = (*bounds.values, *(edge.values for pair in bounds.ranges for edge in pair))
    return (each for row in rows for each in zip(bounds.columns, row, strict=False))


def _parsed(texts: Sequence[str], type_: str) -> dict[str, Any]:
    """Those that the type holds exactly."""
    if type_ in _INSTANTS:
        # Infinity is held as a time in 9999, which is not beyond a later year.
        texts = [text for text in texts if re.match("[0-9]{4}-", text) and not text.endswith("BC")]
    values, inexact = parse_text(pa.array(texts, pa.string()), type_)
    return {text: values[at].as_py() for at, text in enumerate(texts) if inexact is None or not inexact[at]}
