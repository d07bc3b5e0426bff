"""Reading several tables at one point: a state that their source really had."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from connectors.errors import LakehouseError, explain
from connectors.iceberg.catalog import Lake
from connectors.iceberg.settings import LakeSettings
from connectors.iceberg.table import LakeTable
from tasks.landing_zone.points import APART, HOLDS, Order, Point, Points
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.reports import points_for_readers, stored_report
from tasks.selection.names import CHANGES, HISTORY
from tasks.tables.history import open_history
from tasks.tables.snapshots import snapshots_by_order
from tasks.tables.target_table import OWNER

_PATIENCE, _POLL = 60.0, 0.2
"""Seconds for which a read waits, beyond the commit interval, while running storage has no point with all it names."""
_PUBLISHING = 3.0
"""Seconds for which it waits for a load, whose commit comes a moment before its point."""


class NoCommonPointError(LakehouseError):
    """Some tables of one onboarding cannot be read in any state that their source had."""


@dataclass
class ConsistentRead:
    """Some of the lake's tables, each as it should be read. It is only for reading."""

    tables: dict[str, LakeTable] = field(default_factory=dict)
    """By the name that was asked for, if the lake has it. A history view's is its changes table."""
    points: dict[str, Point] = field(default_factory=dict)
    """By onboarding."""
    orders: dict[str, Order] = field(default_factory=dict)
    """How far each dataset that is at a point had come, by the name of its current table."""
    notes: list[str] = field(default_factory=list)
    """What the reader must be told: which dataset holds the read back, and which are not at the point."""

    @property
    def time(self) -> float | None:
        """Of its earliest point, in seconds since 1970."""
        return min((each.time / 1e6 for each in self.points.values()), default=None)


@dataclass(frozen=True)
class NamedTable:
    """What choosing a point needs to know of a table that a read names."""

    name: str
    dataset: str
    snapshots: Mapping[Order, int]

    @property
    def target(self) -> str:
        return self.name.removesuffix(HISTORY).removesuffix(CHANGES)


def read_latest(lake: Lake, names: Iterable[str]) -> ConsistentRead:
    """Each table's current snapshot, whatever the others have."""
    opened = ((name, _open(lake, name)) for name in names)
    return ConsistentRead({name: table for name, table in opened if table})


def read_consistently(lake: Lake, settings: LakeSettings, names: Iterable[str]) -> ConsistentRead:
    """The tables of each onboarding are at the newest point that they have all reached. Others are as they are."""
    read = read_latest(lake, names)
    by_onboarding = defaultdict(list)
    for name, table in read.tables.items():
        if OWNER in table.properties:
            by_onboarding[table.properties[OWNER].partition("/")[0]].append(name)
    for onboarding, own in by_onboarding.items():
        _move_to_point(read, own, lake, LandingZone(settings.landing_store(), onboarding))
    if len(by_onboarding) > 1:
        read.notes.append(f"{_listed(by_onboarding)} are different onboardings, so they have no point in common.")
    return read


def followed(points: Points, tables: Sequence[NamedTable]) -> list[NamedTable]:
    """Those that can be at a point."""

    def is_followed(table: NamedTable) -> bool:
        if not table.snapshots or (last := next(points.shared_by([table.dataset]), None)) is None:
            return True
        version, ((epoch, _), _) = last.tables[table.dataset], max(table.snapshots)
        is_dormant = table.name != table.target and version.changes is None
        # The other storage task may have taken it over while CDC's was stopped.
        return not is_dormant and (epoch <= version.order[0][0] or table.dataset in points.held)

    return [each for each in tables if points.follows(each.dataset) and is_followed(each)]


def common_point(points: Points, tables: Sequence[NamedTable]) -> Point | None:
    """The newest that all have reached, and still have the snapshots of."""
    shared = points.shared_by([each.dataset for each in tables])
    return next((p for p in shared if all(p.tables[each.dataset].order in each.snapshots for each in tables)), None)


def notes_on(points: Points, point: Point | None, tables: Sequence[NamedTable]) -> list[str]:
    """For a read of these tables, of which those that are followed are at this point."""
    targets, own_tables = {each.dataset: each.target for each in tables}, followed(points, tables)
    own = {each.dataset for each in own_tables}
    notes = [
        f"{name} {why}, so it has no point in common with other tables."
        for name, why in sorted({_why_apart(points, each) for each in tables if each not in own_tables})
        if len(targets) > 1
    ]
    held = points.holding_back(point, own)
    if point is None:
        return notes + [f"{targets[name]} {HOLDS[points.held[name]]}, and may be unlike its source." for name in held]
    if held:
        causes = _listed([f"{targets[name]} {HOLDS[points.held[name]]}" for name in held])
        moment = datetime.fromtimestamp(point.time // 1_000_000, UTC)
        notes.append(f"{causes}, so this is the source as it was at {moment:%Y-%m-%d %H:%M:%S} UTC.")
    inexact = (targets[name] for name in sorted(own) if point.tables[name].is_inexact)
    return notes + [
        f"{name} has rows that changed outside the log, and are still to be read again." for name in inexact
    ]


def _why_apart(points: Points, table: NamedTable) -> tuple[str, str]:
    if not points.follows(table.dataset):
        return table.target, APART[points.apart.get(table.dataset)]
    return table.name, APART["reloaded"] if table.name == table.target else "is no longer written to"


def _move_to_point(read: ConsistentRead, names: Sequence[str], lake: Lake, zone: LandingZone) -> None:
    began = time.monotonic()
    tables = {name: _named(name, read.tables[name]) for name in names}
    while True:
        if isinstance(points := _points_in(zone), str):
            is_alone = len({each.dataset for each in tables.values()}) == 1
            read.notes += [] if is_alone else [f"{_listed(names)} are each as they are now: {points}"]
            return
        # Tables that are opened after the points were read have those snapshots, however fast storage commits.
        for name, table in read_latest(lake, _lacking(points, [*tables.values()])).tables.items():
            read.tables[name], tables[name] = table, _named(name, table)
        own = followed(points, [*tables.values()])
        if (point := common_point(points, own)) or len({each.dataset for each in own}) <= 1:
            break
        _wait(points, own, zone, began)
    read.notes += notes_on(points, point, [*tables.values()])
    if point and own:
        read.points[zone.folder] = point
        for each in own:
            read.orders[each.target] = order = point.tables[each.dataset].order
            read.tables[each.name] = read.tables[each.name].at(each.snapshots[order])


def _lacking(points: Points, tables: Sequence[NamedTable]) -> list[str]:
    """Those that lack the snapshot of their best point."""
    own = followed(points, tables)
    best = next(points.shared_by([each.dataset for each in own]), None)
    return [each.name for each in own if best and best.tables[each.dataset].order not in each.snapshots]


def _points_in(zone: LandingZone) -> Points | str:
    """Or why there are none. A reader may have the right to the tables alone."""
    try:
        return points_for_readers(zone) or "lakehouse run has yet to publish a point."
    except Exception as error:
        return f"their points could not be read. {explain(error).cause}"


def _wait(points: Points, tables: Sequence[NamedTable], zone: LandingZone, began: float) -> None:
    """A table that has just been loaded, or erased from, may be a moment ahead of the others."""
    held = {each.target: hold for each in tables if (hold := points.held.get(each.dataset))}
    patience = _PUBLISHING if "loading" in held.values() else _PATIENCE + points.interval
    is_coming = not {*held.values()} & {"paused", "error"} and stored_report(zone, "storage").is_running
    if is_coming and time.monotonic() < began + patience:
        time.sleep(_POLL)
        return
    causes = _listed([f"{name} {HOLDS[hold]}" for name, hold in held.items()]) or "older snapshots are gone"
    raise NoCommonPointError(
        f"{_listed(dict.fromkeys(each.target for each in tables))} have no point in common yet, since {causes}.",
        "See lakehouse status, and have lakehouse run. Until then, lakehouse query --latest reads each as it is.",
    )


def _open(lake: Lake, name: str) -> LakeTable | None:
    return open_history(lake, name.removesuffix(HISTORY)) if name.endswith(HISTORY) else lake.table(name)


def _named(name: str, table: LakeTable) -> NamedTable:
    return NamedTable(name, table.properties[OWNER].partition("/")[2], snapshots_by_order(table))


def _listed(items: Collection[str]) -> str:
    *most, last = [*items] or [""]
    return f"{', '.join(most)} and {last}" if most else last
