"""What a pipe with `after` would find in the lake, were it run now."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lakehouse.config.project import Project
from tasks.landing_zone.points import Order, Points, read_points
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import DatasetReport, Report, read_report
from tasks.pipes.pipe import Pipe
from tasks.pipes.stored_marks import stored_mark
from tasks.selection.names import CHANGES, HISTORY

_REPORT_EVERY, _POINTS_AT_MOST_EVERY, _POINTS_AT_LEAST_EVERY = 5.0, 1.0, 60.0
"""Seconds. Storage publishes a point before its report speaks of it, so points are mostly read on that news."""


class Stored(NamedTuple):
    """How far the storage tasks that a pipe follows have come."""

    mark: str = ""
    """Empty while the pipe has nothing to run for."""
    reads_more: bool = True
    """Whether it has sources besides their tables."""


@dataclass
class _Seen:
    """What was last read of one storage task."""

    zone: LandingZone
    report: Report = field(default_factory=Report)
    report_at: float = -math.inf
    points: Points = field(default_factory=Points)
    points_at: float = -math.inf
    datasets: Mapping[str, DatasetReport] = field(default_factory=dict)
    """As the report had them before the points were read."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Its datasets, by their tables' names."""


class FollowedStorage:
    """The storage tasks that pipes follow, as their reports and points show them."""

    def __init__(self, live: Callable[[], Mapping[str, Report]]) -> None:
        self._live = live
        self._seen: dict[tuple[str, str], _Seen] = {}

    def stored_for(self, project: Project, pipe: Pipe) -> Stored:
        names = pipe.settings.schedule.after if pipe.settings.schedule else []
        own = (None if each.project else each.lake_table for each in pipe.settings.sources.values())
        read = {(each or "").removesuffix(HISTORY).removesuffix(CHANGES) for each in own}
        totals, tables = {}, dict[str, Order | int]()
        for task in (each for each in project.tasks(names) if each.role == "storage") if names else ():
            seen = self._look(task)
            totals[task.name] = sum(map(_changes_of, seen.datasets.values()))
            named = {table: seen.names[table] for table in read & seen.names.keys()}
            if (orders := orders_at_point(seen.points, [*named.values()])) is None:
                return Stored()
            tables |= {t: orders.get(name) or _changes_of(seen.datasets.get(name)) for t, name in named.items()}
        return Stored(stored_mark(totals, tables), reads_more=bool(read - tables.keys()))

    def expire(self) -> None:
        """A run may have read a later point than the last that was seen here."""
        for seen in self._seen.values():
            seen.points_at = -math.inf

    def _look(self, task: Task) -> _Seen:
        key, now = (task.onboarding.lake.landing_location, task.name), time.monotonic()
        seen = self._seen[key] = self._seen.get(key) or _Seen(task.onboarding.zone())
        if live := self._live().get(task.name):
            seen.report = live
        elif now > seen.report_at + _REPORT_EVERY:
            seen.report, seen.report_at = read_report(seen.zone, task), now
        datasets = seen.report.datasets
        wait = _REPORT_EVERY if seen.points.held else _POINTS_AT_LEAST_EVERY
        if now > seen.points_at + (wait if datasets == seen.datasets else _POINTS_AT_MOST_EVERY):
            selection = seen.zone.selection()
            served = selection.served_by(task.method) if selection else {}
            seen.names = {each.target: name for name, each in served.items()}
            seen.points = (read_points(seen.zone) if task.method == "cdc" else None) or Points()
            seen.datasets, seen.points_at = datasets, now
        return seen


def orders_at_point(points: Points, datasets: Sequence[str]) -> dict[str, Order] | None:
    """Of those that are at a point. None while their first in common is on its way.

    If it is not, the pipe runs, and its failure says why.
    """
    followed = [name for name in datasets if points.follows(name)]
    if point := next(points.shared_by(followed), None):
        return {name: point.tables[name].order for name in followed}
    return None if followed and not {"paused", "error"} & {points.held.get(name) for name in followed} else {}


def _changes_of(report: DatasetReport | None) -> int:
    counts = report.counts if report else None
    return counts.loaded + counts.inserts + counts.updates + counts.deletes if counts else 0
