"""Which datasets have reached which cuts, and which of those points readers still need. Nothing here does any I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tasks.landing_zone.dataset_state import DatasetState
from tasks.landing_zone.points import Apart, Hold, Point, Points, TableVersion, renewed
from tasks.landing_zone.records import START, ApplyPosition, ReloadRequest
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
        elif state.has_unfit_version:
            found[name] = "error"
        elif (pending := state.alteration) and (pending.edits or pending.ambiguous_since):
            # Its new rows may show an edit, such as a renamed label, that a later step makes in the others.
            found[name] = "loading" if found.get(name) == "loading" else "behind"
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
        self._applied = {name: version.order[0] for each in stored.points for name, version in each.tables.items()}
        """The last step that each dataset has taken, and made all its requests for."""

    def add(self, cut: Cut, selected: Collection[str], apart: Mapping[str, Apart], now: float) -> None:
        """A dataset that has had no step since its last batch is in the new point at once."""
        self._apart, self._followed = apart, {*selected} - apart.keys()
        for earlier in self._cuts:
            earlier.superseded_at = earlier.superseded_at or now
            for versions in (earlier.tables, earlier.waiting):
                for name in versions.keys() - self._followed:
                    del versions[name]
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

    def await_reads(
        self, datasets: Collection[str], since: Cut, finder: str = "", unlocated: Collection[str] = ()
    ) -> None:
        """The finder's batch toward this cut has shown that the log alone leaves some rows of these datasets wrong."""
        # The batch may have skipped the cut that had the cascade.
        for cut in (each for each in self._cuts if each.number >= since.number or self.has_yet_to_relay(finder, each)):
            for name in datasets:
                self._await(name, cut, is_unlocated=name in unlocated)

    def await_relay(self, dataset: str, record: int) -> None:
        """A cascade in this record, or a later one, will reach it only through landing."""
        for cut in (each for each in self._cuts if each.record >= record):
            self._await(dataset, cut, is_unlocated=True)

    def is_short_of(self, dataset: str, record: int) -> bool:
        """Whether it has yet to take this record, and nothing keeps it from doing so."""
        is_moving = dataset in self._followed and dataset not in self._holds
        return is_moving and self._applied.get(dataset, START)[1] < record

    def awaits_relays(self, dataset: str, cut: Cut) -> bool:
        """Whether its batch toward this cut should come after another's, which may hand it a cascade."""
        above = cut.above.get(dataset, ())
        moving = (name for name in above if name in self._followed and name not in self._holds)
        return dataset not in above and any(self.has_yet_to_relay(name, cut) for name in moving)

    def has_all_relays(self, dataset: str, cut: Cut) -> bool:
        """Whether every cascade to it before this cut is in its steps, or has been handed over."""
        is_sure = dataset not in cut.unlocated and cut.unsure.get(dataset) != "loading"
        return is_sure and dataset not in cut.above.get(dataset, ()) and not self._relaying(dataset, cut)

    def has_yet_to_relay(self, dataset: str, cut: Cut) -> bool:
        return cut.cascaded.get(dataset, START) > self._applied.get(dataset, START)

    def note_applied(self, dataset: str, step: ApplyPosition, now: float) -> None:
        """After `await_reads`, since the datasets below it that were not named there may now enter."""
        self._applied[dataset] = step
        for cut in self._cuts:
            for name in [name for name in cut.waiting if dataset in cut.above[name]]:
                self._admit(name, cut.waiting.pop(name), cut, now)

    def follow_snapshots(self, dataset: str, available: Versions) -> None:
        """Compaction gives a state new snapshots, and erasure or another writer's expiry leaves it none."""
        if (level := self._level.pop(dataset, None)) and (version := renewed(level[1], available)):
            self._level[dataset] = level[0], version
        for versions in (each for cut in self._cuts for each in (cut.tables, cut.waiting) if dataset in each):
            was = versions.pop(dataset)
            version = renewed(was, available)
            versions.update({dataset: version} if version else {})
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
        is_stuck = (newest.asked | self._holds.keys()).intersection
        below: dict[str, Hold] = {name: "reading" for name in newest.waiting if is_stuck(self._relaying(name, newest))}
        holds, behind = below | newest.unsure | self._holds, (n for n in self._followed if n not in newest.tables)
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
        if dataset not in self._followed or cut.heads_of(dataset) != heads:
            return
        if was := cut.tables.get(dataset):
            # The same steps can lead to a later state, as when a large reload has been compared.
            cut.tables[dataset] = version._replace(is_inexact=was.is_inexact)
            self.is_changed |= cut.tables[dataset] != was
        else:
            self._admit(dataset, version, cut, now)

    def _await(self, dataset: str, cut: Cut, *, is_unlocated: bool) -> None:
        cut.unsure.setdefault(dataset, "reading")
        cut.asked.add(dataset)
        cut.unlocated.update([dataset] if is_unlocated else [])
        cut.tables.pop(dataset, None)
        self.is_changed = True

    def _relaying(self, dataset: str, cut: Cut) -> list[str]:
        """The datasets above it that may still relay a cascade from before this cut."""
        above = (name for name in cut.above.get(dataset, ()) if name in self._followed)
        return [name for name in above if name in cut.asked or self.has_yet_to_relay(name, cut)]

    def _admit(self, dataset: str, version: TableVersion, cut: Cut, now: float) -> None:
        hold = cut.unsure.get(dataset)
        if hold is None and self._relaying(dataset, cut):
            hold, cut.waiting[dataset] = "reading", version
            self.is_changed = True
        if hold is None:
            self._reading_since.pop(dataset, None)
        elif hold != "reading" or now - self._reading_since.setdefault(dataset, now) < READING_PATIENCE:
            return
        cut.tables[dataset] = version._replace(is_inexact=True) if hold else version
        self.is_changed = True
