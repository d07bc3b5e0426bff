"""A point, as another engine needs it: by the names of tables and the ids of their snapshots."""

from collections.abc import Mapping
from datetime import UTC, datetime

from lakehouse.status.model import PointStatus
from tasks.landing_zone.points import APART, HOLDS, Points
from tasks.selection.names import CHANGES
from tasks.selection.selection import SelectedDataset


def point_status(onboarding: str, points: Points, datasets: Mapping[str, SelectedDataset]) -> PointStatus | None:
    """The newest point that has all of these datasets, or else as many as any has. None if no point has any."""
    point = max(reversed(points.points), key=lambda each: len(datasets.keys() & each.tables.keys()), default=None)
    if point is None or not (within := [name for name in datasets if name in point.tables]):
        return None
    snapshots = {}
    for name in within:
        target, version = datasets[name].target, point.tables[name]
        snapshots[target] = str(version.current)
        snapshots |= {} if version.changes is None else {target + CHANGES: str(version.changes)}

    def why(name: str) -> str:
        if name in points.apart:
            return APART[points.apart[name]]
        return HOLDS[points.held[name]] if name in points.held else "has no snapshot as old as the others'"

    return PointStatus(
        onboarding=onboarding,
        time=datetime.fromtimestamp(point.time / 1e6, UTC),
        record=point.record,
        snapshots=snapshots,
        held_back_by={datasets[name].target: why(name) for name in points.holding_back(point, within)},
        left_out={each.target: why(name) for name, each in datasets.items() if name not in point.tables},
        inexact=[datasets[name].target for name in within if point.tables[name].is_inexact],
    )
