"""Keeping the daemon's view of the status fresh, and what follows from it: history, samples and alerts."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict

import structlog

from connectors.errors import explain
from connectors.schema import Schema
from lakehouse.alerts import Alerts, alert_name
from lakehouse.daemon import Daemon
from lakehouse.pipes.status import PipeStatuses
from lakehouse.project import Project
from lakehouse.status import OnboardingStatus, status_of
from lakehouse.status_model import PipeStatus, Status
from lakehouse.status_store import Row
from tasks.control import Goal
from tasks.onboarding import Onboarding
from tasks.selection.selection import Selected, Selection

RECORD_EVERY = 5.0
_DATASETS_PER_SECOND = 100
"""Many datasets are recorded less often, so that an idle daemon stays idle."""
_FETCH_EVERY = 1.0
_WATCHED_FOR = 15.0
"""For this long after someone has asked, fetching is frequent."""
_ANSWER_LASTS = 0.5
_SAVE_EVERY = 20.0
_FORGET_EVERY = 3600.0
_logger = structlog.get_logger()


class Monitor:
    def __init__(
        self, project: Callable[[], Project], daemon: Daemon, scheduled: Callable[[], Iterable[str]] = list
    ) -> None:
        """`scheduled` gives the pipes that this daemon runs."""
        self.has_fetched = False
        self._project = project
        self._daemon = daemon
        self._store = daemon.store
        self._alerts = Alerts(daemon.store)
        self._onboardings: list[OnboardingStatus] = []
        self._pipe_statuses, self._pipes = PipeStatuses(), list[PipeStatus]()
        self._scheduled = scheduled
        self._lock = threading.Lock()
        self._answer: tuple[float, Status] | None = None
        self._asked_at = -_WATCHED_FOR
        self._recorded: set[tuple[object, ...]] = set()
        self._totals: tuple[float, dict[str, int]] | None = None
        self._next: dict[str, float] = {}

    def status(self) -> Status:
        """With no I/O, so it is quick whatever state the source and the lake are in."""
        self._asked_at = time.monotonic()
        with self._lock:
            if self._answer is None or time.monotonic() - self._answer[0] > _ANSWER_LASTS:
                self._answer = time.monotonic(), self._now()
            return self._answer[1]

    def selections(self) -> list[tuple[Onboarding, Selection]]:
        return [(each.onboarding, each.selection) for each in self._onboardings if each.selection]

    def schema(self, onboarding: Onboarding, selected: Selected) -> Schema:
        own = (each.schema(selected) for each in self._onboardings if each.onboarding == onboarding)
        return next(own, None) or Schema(columns=())

    def fetch(self) -> None:
        known, has_started = self._onboardings, self._daemon.has_started
        onboardings = [
            next((each for each in known if each.onboarding == onboarding), None) or OnboardingStatus(onboarding)
            for onboarding in self._project().onboardings
        ]
        for each in onboardings:
            each.fetch(self._daemon.reports)
        self._onboardings, self._answer, self.has_fetched = onboardings, None, has_started
        self._pipes, self._answer = self._pipe_statuses.fetch(self._project()), None

    def keep_fetching(self, stop: threading.Event) -> None:
        while True:
            is_watched = time.monotonic() - self._asked_at < _WATCHED_FOR
            if self._is_due("fetch", RECORD_EVERY) or is_watched or not self.has_fetched:
                _safely(self.fetch)
            if stop.wait(_FETCH_EVERY):
                return

    def keep_recording(self, stop: threading.Event) -> None:
        """Apart from fetching, so that a lake that hangs still raises the alarm."""
        while not stop.wait(max(RECORD_EVERY, min(self._dataset_count / _DATASETS_PER_SECOND, _SAVE_EVERY))):
            _safely(self._record_and_alert)

    def record_last(self) -> None:
        """When the tasks have ended."""
        _safely(self.fetch)
        status = self._now()
        status.daemon = "stopped"
        self._record_events(status)
        self._store.save_status(status.model_dump_json())
        if self._daemon.has_halted and self._daemon.goal == Goal.FOLLOW:
            self._alerts.check(status, self._project().alerts, self._intervals(), at_once=True)
            self._alerts.send()
        self._alerts.hand_over()

    @property
    def _dataset_count(self) -> int:
        return sum(len(selection.datasets) for _, selection in self.selections())

    def _intervals(self) -> dict[str, float]:
        own = (each for each in self._project().onboardings if each.name in self._daemon.onboardings)
        pipes = {alert_name(name): 0.0 for name in self._scheduled()}
        return pipes | {each.name: each.settings.batch_interval for each in own}

    def _now(self) -> Status:
        status = status_of(self._onboardings, self._daemon.reports)
        status.faults |= self._daemon.unfit
        status.pipes = self._pipes
        return status

    def _record_and_alert(self) -> None:
        if not self.has_fetched:
            return
        status = self._now()
        own = self._daemon.onboardings
        self._record_events(status)
        self._sample(status, own)
        now = time.time()
        news = self._alerts.check(status, self._project().alerts, self._intervals())
        self._store.add_events([{"time": now, **asdict(each)} for each in news])
        if self._is_due("save", _SAVE_EVERY) or news:
            self._store.save_status(status.model_dump_json())
        if self._is_due("forget", _FORGET_EVERY):
            self._store.forget_old()
        self._alerts.send()

    def _record_events(self, status: Status) -> None:
        events = {(each.time.timestamp(), each.onboarding, each.dataset, each.text) for each in status.events}
        for each in status.datasets:
            if each.loaded_at and each.method != "cdc":
                events.add((each.loaded_at.timestamp(), each.onboarding, each.name, "Read whole, to be compared."))
            if verified := each.last_verification:
                events.add((verified.time, each.onboarding, each.name, f"Verified: {verified.result}."))
        keys = ("time", "onboarding", "dataset", "text")
        if self._store.add_events([dict(zip(keys, event, strict=True)) for event in events - self._recorded]):
            self._recorded = set(events)

    def _sample(self, status: Status, own: set[str]) -> None:
        now = status.time.timestamp()
        totals = {each.table: each.loaded + each.inserts + each.updates + each.deletes for each in status.datasets}
        (then, before), self._totals = self._totals or (now - 1, totals), (now, totals)
        samples: list[Row] = []
        for name in own:
            datasets = [each for each in status.datasets if each.onboarding == name]
            stored = sum(max(0, totals[each.table] - before.get(each.table, 0)) for each in datasets)
            lag = max((each.lag_seconds or 0 for each in datasets), default=0)
            samples.append({"time": now, "onboarding": name, "lag": lag, "rows_per_second": stored / (now - then)})
        self._store.add_samples(samples)

    def _is_due(self, what: str, seconds: float) -> bool:
        if time.monotonic() < self._next.get(what, 0):
            return False
        self._next[what] = time.monotonic() + seconds
        return True


def _safely(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        _logger.warning(explain(error).cause, doing="status")
