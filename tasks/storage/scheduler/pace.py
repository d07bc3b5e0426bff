"""When the storage task cuts the log, and when it tells readers of the points that follow."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.notices import Watch
from tasks.landing_zone.points import Points, read_points, write_points
from tasks.landing_zone.records import START, ReloadRequest
from tasks.landing_zone.waiting import awaited_record
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.onboarding import Task
from tasks.runtime.control import Goal
from tasks.runtime.executors.lanes import Lane
from tasks.selection.selection import METHODS, Selection
from tasks.storage.apply.relays import NO_RELAYS, Relays
from tasks.storage.apply.worker import BatchResult, Heads, Versions
from tasks.storage.scheduler.budget import CommitBudget, interval_for
from tasks.storage.scheduler.chains import relaying_to
from tasks.storage.scheduler.cuts import Cut, Rounds
from tasks.storage.scheduler.handovers import Handovers
from tasks.storage.scheduler.point_builder import PointBuilder, apart_datasets, unsure_datasets

_PUBLISH_EVERY = 0.5
"""Seconds, while batches are under way. It grows with the document, by a second for each thousand datasets."""


class Pace:
    """One storage task's cuts. Only CDC has a budget, and only its cuts become points."""

    def __init__(self, task: Task, goal: Goal, zone: LandingZone, logs: Sequence[RecordLog]) -> None:
        settings, self._is_cdc = task.onboarding.settings, task.method == "cdc"
        self._zone, self._logs, self._own_log = zone, logs, logs[METHODS.index(task.method)]
        self._least_interval = settings.record_interval
        has_budget = self._is_cdc and goal == Goal.FOLLOW and settings.batch_interval is None
        self._budget = CommitBudget(time.monotonic()) if has_budget else None
        stored = read_points(zone) if self._is_cdc else None
        self._points = PointBuilder(stored or Points(), task.onboarding.lake.upkeep.keep_files)
        self._handovers = Handovers(self._points)
        self._newest = Cut(0, 0, 0, ())
        self._rounds = Rounds(self._newest)
        self._given: dict[str, tuple[Cut, Heads]] = {}
        self._loaded: set[str] = set()
        self._uncut: set[str] = set()
        """The datasets with news since the last cut."""
        self._stepped: set[str] = set()
        """Those of them with new steps. A checkpoint or a new selection is news for all, but costs no commit."""
        self._requests: Mapping[str, ReloadRequest] | None = None
        """Those that leave some rows in doubt. None if a batch has made more since they were read."""
        self._selection: Selection | None = None
        self._cut_selection: Selection | None = None
        self._published_at = -math.inf
        self.publications = 0
        self.reached: dict[str, float] = {}
        """By dataset, the time of the point that a batch has just brought it to, until the task has taken note."""
        self._watch, self._awaited_record = Watch(zone.notice), 0

    @property
    def interval(self) -> float:
        """How long a change may wait for its cut, at the pace of the moment."""
        if not self._budget:
            return self._least_interval
        busy = max(self._busy, self._newest.busy, *(each.busy for each in self._rounds.awaited))
        return max(self._least_interval, interval_for(busy))

    @property
    def awaits_requests(self) -> bool:
        """Whether a point waits for requests to be answered. No record says when their files go."""
        return self._is_cdc and self._requests != {}

    def read_requests(self) -> None:
        """Before the logs are read, since a request goes only once a record answers it."""
        if self.awaits_requests:
            known, found = self._requests or {}, self._zone.requests().items()
            followed = self._selection.served_by("cdc") if self._selection else None
            own = ((key, each) for key, each in found if followed is None or each.dataset in followed)
            self._requests = self._handovers.still_needed({key: each for key, each in own if not each.is_precaution})
            self._uncut.update(each.dataset for key, each in known.items() if key not in self._requests)

    def note_news(self, datasets: Collection[str], selection: Selection) -> None:
        self._uncut.update(selection.datasets if selection is not self._selection else datasets)
        self._selection = selection
        heads, cut = self._own_log.state.heads, self._newest.heads
        was = cut[self._logs.index(self._own_log)] if cut else {}
        self._stepped.update(name for name in datasets if heads.get(name) != was.get(name))

    def note_time(self, landed_to: float | None) -> None:
        """The logs have all that the source committed before this time."""
        if landed_to and not self._uncut:
            self._newest.time = max(self._newest.time, round(landed_to * 1e6))

    def cut_if_due(self, landed_to: float | None) -> None:
        is_first, now = not self._newest.heads, time.monotonic()
        if self._selection is None or not (self._uncut or is_first) or (self._is_cdc and self._requests is None):
            return
        if self._budget:
            if not self._budget.allows(self._busy, now) and not self._is_cut_awaited():
                return
            self._budget.spend(self._busy, now)
        state, datasets = self._own_log.state, self._selection.datasets
        read_to = max(state.read_to or 0, round((landed_to or 0) * 1e6))
        moment = max(read_to, self._newest.time) or state.time
        self._newest = cut = Cut(
            self._newest.number + 1, state.number, moment, [dict(e.state.heads) for e in self._logs], read_to=read_to
        )
        cut.busy, self._uncut, self._stepped = self._busy, set(), set()
        if self._is_cdc:
            requests = (self._requests or {}).values()
            cut.unsure, cut.asked = unsure_datasets(datasets, state.states, requests), {r.dataset for r in requests}
            cut.unlocated = {each.dataset for each in requests if each.is_unlocated}
            cut.above, cut.cascaded = relaying_to(state.states), dict(state.cascaded)
            self._points.add(cut, datasets, apart_datasets(datasets, state.states), time.time())
        if is_first:
            self._rounds = Rounds(cut)
        if self._selection is not self._cut_selection:
            self._cut_selection = self._selection
            # Before any commit, since readers take a dataset that the points don't name for one that is not followed.
            self.publish(is_idle=True)

    def begin_rounds(self, queued: Callable[[Lane], Iterable[str]]) -> bool:
        """`queued` gives a lane's datasets whose batches still wait for a worker. True if any lane has a new cut."""
        return self._rounds.move_on(self._newest, queued)

    def heads_for(self, dataset: str, lane: Lane) -> Heads:
        return self._rounds.heads_for(dataset, lane)

    def begin_batch(self, dataset: str, lane: Lane) -> None:
        self._given[dataset] = self._rounds.begin(dataset, lane), self._rounds.heads_for(dataset, lane)

    def awaits_relays(self, dataset: str) -> bool:
        """Once its batch has been given a cut."""
        return dataset in self._given and self._points.awaits_relays(dataset, self._given[dataset][0])

    def take_relays(self, dataset: str) -> Relays:
        return self._handovers.take(dataset, self._given[dataset][0]) if self._is_cdc else NO_RELAYS

    def end_batch(self, dataset: str, result: BatchResult | None) -> None:
        """With no result, its tables could not be opened."""
        cut, heads = self._given.pop(dataset)
        if result is None or result.error or result.has_all or not result.has_more:
            self._rounds.end(dataset)
        if not self._is_cdc:
            return
        self._note_requests(dataset, cut, result)
        if result is None or result.error:
            self._points.fall_short(dataset, "paused" if result and result.is_suspended else "error")
            return
        self.follow_snapshots(dataset, result.versions)
        version = result.versions.get(result.progress.order)
        self._loaded |= {dataset} if version else set()
        # Another storage task may have taken it further.
        if version and result.is_exact and (result.progress.ahead or result.passed) <= max(heads):
            self._points.reach(dataset, heads, version, time.time())
            if (entered := cut.tables.get(dataset)) and not entered.is_inexact:
                self.reached[dataset] = cut.read_to / 1e6
        else:
            self._points.fall_short(dataset, "loading" if result.is_waiting or not version else "behind")

    def follow_snapshots(self, dataset: str, available: Versions) -> None:
        self._points.follow_snapshots(dataset, available)

    def drop(self, dataset: str) -> None:
        """It is no longer this task's."""
        self._rounds.end(dataset)
        self._given.pop(dataset, None)
        self._handovers.drop(dataset)
        self._points.fall_short(dataset, "behind")

    def publish(self, *, is_idle: bool) -> bool:
        """False while readers have yet to be told of some batch."""
        if not (self._is_cdc and self._points.is_changed and self._newest.heads):
            return True
        if not is_idle and time.monotonic() < self._published_at + _PUBLISH_EVERY + len(self._loaded) / 1000:
            return False
        write_points(self._zone, self._points.build(self._rounds.awaited, self.interval, time.time()))
        self._published_at = time.monotonic()
        self.publications += 1
        return True

    def _note_requests(self, dataset: str, cut: Cut, result: BatchResult | None) -> None:
        asked, unlocated = (result.asked.datasets, result.asked.unlocated) if result else (set(), set())
        if (result is None or result.error) and self._points.has_yet_to_relay(dataset, cut):
            # It may have committed all the same, and we were not told of its requests or given its handovers.
            asked, unlocated = asked | {dataset}, unlocated | {dataset}
            self._handovers.note_lost(name for name, above in cut.above.items() if dataset in above)
        if asked:
            self._points.await_reads(asked, cut, dataset, unlocated)
        applied = max(result.progress.ahead or START, result.passed) if result else START
        if asked := asked | self._handovers.end_batch(dataset, result.asked if result else None, applied[1]):
            # Landing may dismiss a request before we have seen it, and then no record would lead to another cut.
            self._uncut.update(asked, (each.dataset for each in (self._requests or {}).values()))
            self._requests = None
        if result:
            self._points.note_applied(dataset, applied, time.time())

    def _is_cut_awaited(self) -> bool:
        """Whether a command waits for a record that has landed since the last cut."""
        if self._watch.has_news():
            self._awaited_record = awaited_record(self._zone)
        return self._newest.record < self._awaited_record <= self._own_log.state.number

    @property
    def _busy(self) -> int:
        """A first load is committed only once, so it does not count."""
        return len(self._stepped & self._loaded)
