import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from cachetools import TTLCache, cached

from connectors.errors import Problem, explain
from connectors.logs import logger
from connectors.types.schema import Schema
from lakehouse.config.project import Project
from lakehouse.daemon.alerts import Alerts, alert_name
from lakehouse.daemon.supervisor import TaskSupervisor
from lakehouse.status.collect import ProjectStatus
from lakehouse.status.daemon_socket import DaemonState
from lakehouse.status.health import Limits, judge
from lakehouse.status.model import Status
from lakehouse.status.store import Row
from tasks.onboarding.onboarding import Onboarding
from tasks.onboarding.reports import Report
from tasks.runtime.control import Goal
from tasks.selection.selection import SelectedDataset, Selection

RECORD_EVERY = 5.0
_DATASETS_PER_SECOND = 100
"""Many datasets are recorded less often, so that an idle daemon stays idle."""
_FETCH_EVERY = 1.0
_WATCHED_FOR = 15.0
"""For this long after someone has asked, fetching is frequent."""
_ANSWER_LASTS = 0.5
_SAVE_EVERY = 20.0
_FORGET_EVERY = 3600.0


class StatusMonitor:
    """The project's status in memory. It fetches it from the landing zone, records it, and sends its alerts."""

    def __init__(self, project: Callable[[], Project], supervisor: TaskSupervisor, names: Sequence[str] = ()) -> None:
        """`names` are the tasks and pipes that the daemon was started with, and tell it from this machine's others."""
        self.project_error: Problem | None = None
        """Why the project file, as it is now, is not the one in use."""
        self.has_fetched = False
        self.rates: Mapping[str, float] = {}
        """By onboarding, the rows stored a second since the sample before. One that is not known is absent."""
        self._project = project
        self._supervisor = supervisor
        self._store = supervisor.store
        self._alerts = Alerts(supervisor.store, " ".join(["daemon", socket.gethostname(), *sorted(names)]))
        self._known = ProjectStatus()
        self._names = names
        # With the condition, requests that come together share one answer.
        self._answer = cached(TTLCache(maxsize=1, ttl=_ANSWER_LASTS), condition=threading.Condition())(self._now)
        self._asked_at = -_WATCHED_FOR
        self._recorded: set[tuple[object, ...]] = set()
        self._totals: tuple[float, dict[str, int | None]] | None = None
        self._next: dict[str, float] = {}

    def status(self) -> Status:
        """With no I/O, so it is quick whatever state the source and the lake are in."""
        self._asked_at = time.monotonic()
        return self._answer()

    def daemon_state(self) -> DaemonState:
        supervisor, is_remote = self._supervisor, self._project().lake.landing_location.startswith("s3://")
        return DaemonState(
            project_file=str(self._project().path),
            is_starting=not self.has_fetched,
            waits=supervisor.waits,
            unfit={name: failure.problem for name, failure in supervisor.unfit.items()},
            project_error=self.project_error,
            status_store_error=self._store.fault,
            unstored={name: report for name, report in self._live.items() if report.unstored or is_remote},
        )

    def selections(self) -> list[tuple[Onboarding, Selection]]:
        return [(each.onboarding, each.selection) for each in self._known.onboardings if each.selection]

    def schema(self, onboarding: Onboarding, selected: SelectedDataset) -> Schema:
        own = (each.schema(selected) for each in self._known.onboardings if each.onboarding == onboarding)
        return next(own, None) or Schema(columns=())

    def fetch(self) -> None:
        has_started = self._supervisor.has_started
        self._known.fetch(self._project(), self._live)
        self._answer.cache_clear()
        self.has_fetched = has_started
        if has_started and self._totals is None:
            self._totals = time.time(), _totals(self._now())

    def keep_fetching(self, stop: threading.Event) -> None:
        while not stop.is_set():
            is_watched = time.monotonic() - self._asked_at < _WATCHED_FOR
            if self._is_due("fetch", RECORD_EVERY) or is_watched or not self.has_fetched:
                _safely(self.fetch)
            stop.wait(_FETCH_EVERY)

    def keep_recording(self, stop: threading.Event) -> None:
        """Apart from fetching, so that a lake that hangs still raises the alarm."""
        while not stop.wait(self._record_interval()):
            _safely(self._record_and_alert)

    def record_last(self) -> None:
        """When the tasks have ended."""
        _safely(self.fetch)
        status = self._now()
        status.daemon = "stopped"
        self._record_events(status)
        self._store.save_status(status.model_dump_json())
        if self._supervisor.has_halted and self._supervisor.goal == Goal.FOLLOW:
            self._alerts.check(status, self._project().alerts, self._scopes(status), at_once=True)
            self._alerts.send()
        self._alerts.hand_over()

    @property
    def _live(self) -> dict[str, Report]:
        """Until a task has been started, its stored report stands."""
        return {name: report for name, report in self._supervisor.reports.items() if report.time}

    def _record_interval(self) -> float:
        datasets = sum(len(selection.datasets) for _, selection in self.selections())
        return max(RECORD_EVERY, min(datasets / _DATASETS_PER_SECOND, _SAVE_EVERY))

    def _scopes(self, status: Status) -> set[str]:
        """The onboardings and pipes whose alerts are this daemon's."""
        own = (each.name for each in self._project().onboardings if each.name in self._supervisor.onboardings)
        pipes = [each for each in status.pipes if not self._names or (each.instance_of or each.name) in self._names]
        return {*own, *(alert_name(each.name) for each in pipes)}

    def _now(self) -> Status:
        return judge(self._known.now(self._live, [self.daemon_state()]), Limits(self._project().alerts))

    def _record_and_alert(self) -> None:
        # Tasks that stop because the daemon does are no news.
        if self._supervisor.is_stopped:
            return
        status = self._now()
        self._record_events(status)
        self._sample(status)
        now = time.time()
        news = self._alerts.check(status, self._project().alerts, self._scopes(status))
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
                whole_at = (each.compared_to or each.loaded_at).timestamp()
                events.add((whole_at, each.onboarding, each.name, "Read whole, to be compared."))
            if verified := each.last_verification:
                events.add((verified.time, each.onboarding, each.name, f"Verified: {verified.result}."))
        keys = ("time", "onboarding", "dataset", "text")
        selected = ((owner.name, each) for owner, one in self.selections() for each in one.datasets.values())
        first_names = {(name, each.source_name): each.name for name, each in selected if each.known_as}
        new = [dict(zip(keys, event, strict=True)) for event in events - self._recorded]
        if self._store.add_events(new, first_names):
            self._recorded = set(events)

    def _sample(self, status: Status) -> None:
        if self._totals is None:
            return
        now, totals = status.time.timestamp(), _totals(status)
        then, before = self._totals
        # While a count is unknown, the last that was known stands. What a first one adds was not stored just now.
        totals = {table: before.get(table, 0) if total is None else total for table, total in totals.items()}
        self._totals = now, totals
        added = {
            table: max(0, total - earlier)
            for table, total in totals.items()
            if total is not None and (earlier := before.get(table, 0)) is not None
        }
        rates: dict[str, float] = {}
        samples: list[Row] = []
        # An onboarding that cannot be read has no figures, which is not to say zeros.
        for name in {each.onboarding for each in status.datasets} - status.faults.keys():
            datasets = [each for each in status.datasets if each.onboarding == name]
            stored = sum(added.get(each.table, 0) for each in datasets)
            rates[name] = stored / max(now - then, _FETCH_EVERY)
            lag = max(each.lag_seconds or 0 for each in datasets)
            if name in self._supervisor.onboardings:
                samples.append({"time": now, "onboarding": name, "lag": lag, "rows_per_second": rates[name]})
        self.rates = rates
        self._store.add_samples(samples)

    def _is_due(self, what: str, seconds: float) -> bool:
        if time.monotonic() < self._next.get(what, 0):
            return False
        self._next[what] = time.monotonic() + seconds
        return True


def _totals(status: Status) -> dict[str, int | None]:
    counts = {each.table: (each.loaded, each.inserts, each.updates, each.deletes) for each in status.datasets}
    return {table: None if None in own else sum(filter(None, own)) for table, own in counts.items()}


def _safely(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        logger.warning(explain(error).cause, doing="status")
