"""Carrying a cascade from one dataset's batch to the next one's at the same cut. Nothing here does any I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tasks.landing_zone.records import ReloadRequest
from tasks.storage.apply.read_requests import Asked
from tasks.storage.apply.relays import Handover, Relays
from tasks.storage.scheduler.cuts import Cut
from tasks.storage.scheduler.point_builder import PointBuilder

_MOST_BYTES = 32 << 20
"""Of the values that wait for one dataset."""


class Handovers:
    """Those that have yet to be stored. One that lapses leaves its dataset to wait for the requests behind it."""

    def __init__(self, points: PointBuilder) -> None:
        self._points = points
        self._waiting: dict[str, list[Handover]] = defaultdict(list)
        self._given: dict[str, list[Handover]] = {}
        self._lapsed: set[str] | None = None
        """The datasets with a lapse since the requests were last read. None stands for all, as after a restart."""
        self._needed: set[str] = set()
        """The keys of the requests that no handover stands in for after all."""

    def take(self, dataset: str, cut: Cut) -> Relays:
        """For its batch toward this cut."""
        waiting = self._waiting.pop(dataset, [])
        given = self._given[dataset] = [each for each in waiting if each.last <= cut.record]
        later = [each for each in waiting if each.last > cut.record]
        self._waiting.update({dataset: later} if later else {})
        is_complete = all(each.first > cut.record for each in later) and self._points.has_all_relays(dataset, cut)
        return Relays(tuple(given), is_complete, has_requests=dataset in cut.asked)

    def end_batch(self, dataset: str, asked: Asked | None, applied: int) -> set[str]:
        """It has taken the records through `applied`. Returns the datasets for which a handover has lapsed."""
        given, waiting = self._given.pop(dataset, []), self._waiting.pop(dataset, [])
        lapsed = [] if asked and asked.has_taken_relays else given
        for each in [*waiting, *(asked.handovers if asked else ())]:
            name = each.onward.dataset
            is_due = each.first > applied if name == dataset else self._points.is_short_of(name, each.first)
            has_room = sum(other.values.nbytes for other in self._waiting.get(name, ())) < _MOST_BYTES
            (self._waiting[name] if is_due and has_room else lapsed).append(each)
        for each in lapsed:
            self._points.await_relay(each.onward.dataset, each.first)
        self.note_lost(names := {each.onward.dataset for each in lapsed})
        return names

    def note_lost(self, datasets: Iterable[str]) -> None:
        """Some handover to each of these may never come."""
        if self._lapsed is not None:
            self._lapsed.update(datasets)

    def drop(self, dataset: str) -> None:
        self._waiting.pop(dataset, None)

    def still_needed(self, requests: Mapping[str, ReloadRequest]) -> dict[str, ReloadRequest]:
        """Of all that there are now, by their keys."""
        lapsed, self._lapsed = self._lapsed, set()
        self._needed = {
            k for k, each in requests.items() if k in self._needed or lapsed is None or each.dataset in lapsed
        }
        return {key: each for key, each in requests.items() if key in self._needed or each.handover is None}
