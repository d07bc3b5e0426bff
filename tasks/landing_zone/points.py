"""Points: for some records, the snapshots in which CDC's tables have exactly the source's transactions up to there."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.records import ApplyPosition
from tasks.landing_zone.zone import LandingZone

Order = tuple[ApplyPosition, int]
"""A table's apply position and last sequence number. Snapshots that share it have the same rows."""
Hold = Literal["behind", "loading", "reading", "paused", "error"]
"""Why a dataset is not in the newest point. `behind` is only catching up, and `reading` awaits some rows by key."""
Apart = Literal["reloaded", "topic", "dropped"]
"""Why a dataset is in no point."""
HOLDS: Mapping[Hold, str] = {
    "behind": "is catching up",
    "loading": "is being loaded",
    "reading": "has rows that are being read again",
    "paused": "is paused",
    "error": "has an error",
}
APART: Mapping[Apart | None, str] = {
    "reloaded": "is reloaded and compared",
    "topic": "comes from a Kafka topic",
    "dropped": "was dropped at the source",
    None: "is no longer selected",
}
"""Each follows a table's name in a sentence."""
_LATE_AFTER = 10.0


class TableVersion(NamedTuple):
    """One state of a dataset's tables."""

    order: Order
    current: int
    """The id of the current table's latest snapshot in that state."""
    changes: int | None
    """That of the changes table. None without history."""
    is_inexact: bool = False
    """Whether some of its rows were still to be read by key, as they had been for too long to wait."""


class Point(BaseModel, frozen=True):
    """A state that the source really had, in the datasets that have reached it."""

    record: int
    time: int
    """It has all that the source committed before this, in microseconds since 1970."""
    tables: dict[str, TableVersion]
    kept_until: float | None = None
    """Set once a newer point has all its datasets. Until then it stays for those who are still reading it."""


class Points(Document, frozen=True):
    """What the CDC storage task last published for readers. If it is lost, that task's next run writes another."""

    points: tuple[Point, ...] = ()
    """Oldest first."""
    held: dict[str, Hold] = Field(default_factory=dict)
    """Every dataset that is followed through the log, and is not in the newest point."""
    apart: dict[str, Apart] = Field(default_factory=dict)
    interval: float = 0.0
    """The seconds between two points, at the pace of the moment."""

    def follows(self, dataset: str) -> bool:
        return dataset in self.held or any(dataset in each.tables for each in self.points[-1:])

    def shared_by(self, datasets: Collection[str]) -> Iterator[Point]:
        """The points that have all of these, newest first."""
        return (each for each in reversed(self.points) if all(name in each.tables for name in datasets))

    def is_late(self, point: Point) -> bool:
        """Whether it is older than a round of batches can account for."""
        return (self.points[-1].time - point.time) / 1e6 > 2 * self.interval + _LATE_AFTER

    def holding_back(self, point: Point | None, datasets: Collection[str]) -> list[str]:
        """Those that keep a read of these at this point. One that is catching up counts only if no other, and late."""
        held = sorted(self.held.keys() & datasets)
        return [name for name in held if self.held[name] != "behind"] or (held if point and self.is_late(point) else [])

    def orders_of(self, dataset: str, now: float) -> set[Order]:
        """The states of a dataset's tables that maintenance must keep."""
        kept = (each for each in self.points if each.kept_until is None or now < each.kept_until)
        return {each.tables[dataset].order for each in kept if dataset in each.tables}


def renewed(version: TableVersion, available: Mapping[Order, TableVersion]) -> TableVersion | None:
    """With the snapshots that now have its rows, as after compaction. None if the tables have none."""
    found = available.get(version.order)
    return found._replace(is_inexact=version.is_inexact) if found else None


def read_points(zone: LandingZone) -> Points | None:
    """None until storage has run."""
    return read_document(zone.store, _key(zone), Points)


def write_points(zone: LandingZone, points: Points) -> None:
    write_document(zone.store, _key(zone), points)


def _key(zone: LandingZone) -> str:
    return f"{zone.folder}/points.json"
