"""Which datasets have reached which cuts, and which of those points readers still need. Nothing here does any I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tasks.landing_zone.dataset_state import DatasetState
from tasks.landing_zone.points import Apart, Hold, Point, Points, TableVersion, renewed
from tasks.landing_zone.records import ReloadRequest
from tasks.selection.selection import SelectedDataset
from tasks.storage.apply.worker import Heads, Versions
from tasks.storage.scheduler.cuts import Cut

READING_PATIENCE = 300.0
"""Seconds. A dataset whose rows need reading faster than they are read would otherwise never reach another point."""
_MOST_POINTS = 8
_LONG_HELD = 60.0
"""A point that readers were sent to for longer than this has snapshots too old for `keep_snapshots` to protect."""


def apart_datasets(datasets: Mapping[str, SelectedDataset], states: Mapping[str, DatasetState]) -> dict[str, Apart]:
    """Those that are not followed through one log. `states` are CDC's."""
    found: dict[str, Apart] = {}
    for name, selected in datasets.items():
        if selected.method != "cdc":
            found[name] = "reloaded"
        elif (state := states.get(name)) and (state.gone or not state.is_loadable):
            found[name] = "dropped" if state.is_loadable else "topic"
    return found


def unsure_datasets(
    datasets: Mapping[str, SelectedDataset], states: Mapping[str, DatasetState], requests: Iterable[ReloadRequest]
) -> dict[str, Hold]:
    """Those whose steps so far do not make them like the source. `requests` must have been read before `states`."""
    found: dict[str, Hold] = {}
    for request in (each for each in requests if not each.is_precaution):
        found[request.dataset] = found.get(request.dataset, "reading") if request.keys or request.cascade else "loading"
    for name, selected in datasets.items():
        state = states.get(name)
        waiting = state.load_request if state else None
        if state is None or state.epoch != selected.epoch or (waiting and not waiting.is_precaution):
            found[name] = "loading"
    return found


def needed_cuts(cuts: Sequence[Cut], awaited: Collection[Cut]) -> list[Cut]:
    """Of cuts in order: the newest, those that batches are working toward, and each that is the best for some read."""
    kept: list[Cut] = []
    for at, cut in enumerate(cuts):
        is_outdone = any(cut.tables.keys() <= later.tables.keys() for later in cuts[at + 1 :])
        if cut is cuts[-1] or cut in awaited or not is_outdone:
            kept.append(cut)
    # The oldest stays, so a dataset that loses its own best point falls back to that.
    spare = [each for each in kept[1:-1] if each not in awaited][: max(len(kept) - _MOST_POINTS, 0)]
    return [each for each in kept if each not in spare]


class PointBuilder:
    """The points of one onboarding, as its storage task comes to know them. Times are in seconds since 1970."""

    def __init__(self, stored: Points, keep_files: float) -> None:
        self.is_changed = False
        """Whether readers should be told."""
        self._keep_files = keep_files
        self._cuts: list[Cut] = []
        self._kept_until: dict[Cut, float] = {}
        for number, point in enumerate(stored.points, -len(stored.points)):
            self._cuts.append(cut := Cut(number, point.record, point.time, (), tables=dict(point.tables)))
            self._kept_until |= {cut: point.kept_until} if point.kept_until else {}
        self._apart: Mapping[str, Apart] = {}
        self._followed: Collection[str] = ()
        self._level: dict[str, tuple[Heads, TableVersion]] = {}
        """For each dataset that has all the steps that it was given: those, and its tables' state."""
        self._holds: dict[str, Hold] = {}
        self._reading_since: dict[str, float] = {}

    def add(self, cut: Cut, selected: Collection[str], apart: Mapping[str, Apart], now: float) -> None:
        """A dataset that has had no step since its last batch is in the new point at once."""
        self._apart, self._followed = apart, {*selected} - apart.keys()
        for earlier in self._cuts:
            earlier.superseded_at = earlier.superseded_at or now
            for name in earlier.tables.keys() - self._followed:
                del earlier.tables[name]
        self._cuts.append(cut)
        for name in self._level:
            self._enter(name, cut, now)
        self.is_changed = True

    def reach(self, dataset: str, heads: Heads, version: TableVersion, now: float) -> None:
        """Its tables have all the steps through these, and no others."""
        self._level[dataset] = heads, version
        self.is_changed |= self._holds.pop(dataset, None) is not None
        for cut in self._cuts:
            self._enter(dataset, cut, now)

    def fall_short(self, dataset: str, hold: Hold) -> None:
        """Its batch has ended without making it like the source at its cut."""
        self._level.pop(dataset, None)
        self.is_changed |= self._holds.pop(dataset, "behind") != hold
        self._holds |= {} if hold == "behind" else {dataset: hold}

    def await_reads(self, datasets: Collection[str], since: Cut) -> None:
        """A batch toward this cut has found that the log alone leaves some rows of these datasets wrong."""
        for cut in (each for each in self._cuts if each.number >= since.number):
            for name in datasets:
                cut.unsure.setdefault(name, "reading")
                cut.tables.pop(name, None)
                self.is_changed = True

    def follow_snapshots(self, dataset: str, available: Versions) -> None:
        """Compaction gives a state new snapshots, and erasure or another writer's expiry leaves it none."""
        if (level := self._level.pop(dataset, None)) and (version := renewed(level[1], available)):
            self._level[dataset] = level[0], version
        for cut in (each for each in self._cuts if dataset in each.tables):
            was = cut.tables.pop(dataset)
            version = renewed(was, available)
            cut.tables |= {dataset: version} if version else {}
            self.is_changed |= version != was

    def build(self, awaited: Collection[Cut], interval: float, now: float) -> Points:
        live = [each for each in self._cuts if each not in self._kept_until]
        needed = needed_cuts(live, awaited)
        for cut in (each for each in live if each not in needed):
            if (held := now - (cut.superseded_at or now)) > _LONG_HELD:
                self._kept_until[cut] = now + min(held, self._keep_files)
        self._kept_until = {cut: until for cut, until in self._kept_until.items() if until > now}
        self._cuts = [each for each in self._cuts if each in needed or each in self._kept_until]
        newest, self.is_changed = self._cuts[-1], False
        holds, behind = newest.unsure | self._holds, (name for name in self._followed if name not in newest.tables)
        return Points.model_construct(
            points=tuple(map(self._point, self._cuts)),
            held={name: holds.get(name, "behind") for name in sorted(behind)},
            apart=dict(self._apart),
            interval=interval,
        )

    def _point(self, cut: Cut) -> Point:
        kept_until = self._kept_until.get(cut)
        return Point.model_construct(record=cut.record, time=cut.time, tables=dict(cut.tables), kept_until=kept_until)

    def _enter(self, dataset: str, cut: Cut, now: float) -> None:
        heads, version = self._level[dataset]
        if dataset not in self._followed or dataset in cut.tables or cut.heads_of(dataset) != heads:
            return
        if (hold := cut.unsure.get(dataset)) is None:
            self._reading_since.pop(dataset, None)
        elif hold != "reading" or now - self._reading_since.setdefault(dataset, now) < READING_PATIENCE:
            return
        cut.tables[dataset] = version._replace(is_inexact=True) if hold else version
        self.is_changed = True
