"""Telling people, once, that something is wrong, and once that it is right again."""

import hashlib
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace

import structlog
from rich.filesize import decimal

from connectors.targets.notifications import notify
from lakehouse.display import duration
from lakehouse.settings import AlertSettings
from lakehouse.status_model import Status
from lakehouse.status_store import StatusStore

SETTLE_SECONDS = 5.0
"""A fault, or its absence, must last this long. So a retry that works at once pages nobody."""
_LINES_PER_MESSAGE = 20
_UNSENT_KEPT = 100
_logger = structlog.get_logger()


@dataclass(frozen=True)
class News:
    onboarding: str
    dataset: str | None
    text: str


@dataclass(frozen=True)
class Incident:
    subject: str
    onboarding: str
    text: str
    recovery: str
    dataset: str | None = None

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.onboarding}/{self.subject}".encode()).hexdigest()[:24]


def alert_name(pipe: str) -> str:
    """What a pipe has in the place of an onboarding."""
    return f"pipe {pipe}"


def incidents_in(
    status: Status, settings: AlertSettings, intervals: Mapping[str, float], open_keys: Collection[str]
) -> Iterator[Incident]:
    def over(incident: Incident, value: float, limit: float) -> Iterator[Incident]:
        # It ends well below its limit, so that a value that hovers there is one incident.
        if value > limit * (0.5 if incident.key in open_keys else 1):
            yield incident

    for name, problem in status.faults.items():
        yield Incident("onboarding", name, f"{name}: {problem}", f"{name} is working again.")
    for task in status.tasks:
        name = task.onboarding
        if task.error:
            yield Incident(f"task {task.kind}", name, f"{task.name}: {task.error}", f"{task.name} is working again.")
        if task.kind == "landing":
            subject, size = f"The source of {name} retains", task.retained_log_bytes
            text = f"{subject} {decimal(size or 0)} of log for us.\nStart {task.name}, or mend what holds it up."
            incident = Incident("retained log", name, text, f"{subject} little log again.")
            # Not knowing, as when the source is down, is no recovery.
            yield from over(incident, settings.retained_log if size is None else size, settings.retained_log)
    for each in status.datasets:
        name, subject = each.onboarding, f"{each.name} of {each.onboarding}"
        if each.error:
            yield Incident(
                f"error {each.name}", name, f"{subject}: {each.error}", f"{subject} is working again.", each.name
            )
        if each.last_verification and each.last_verification.has_failed:
            text = f"{subject} differs from the source.\nRun lakehouse verify --repair."
            yield Incident(f"verify {each.name}", name, text, f"{subject} equals the source again.", each.name)
    for mirror in status.mirrors:
        name, subject = mirror.onboarding, f"mirror {mirror.name}"
        if mirror.error:
            yield Incident(subject, name, f"{mirror.name}: {mirror.error}", f"{mirror.name} is working again.")
        for dataset, problem in mirror.dataset_errors.items():
            about = f"{dataset} in {mirror.name}"
            yield Incident(f"{subject} {dataset}", name, f"{about}: {problem}", f"{about} is working again.", dataset)
        # What the lake itself is behind has an incident of its own.
        stored = max((each.lag_seconds or 0 for each in status.datasets if each.onboarding == name), default=0)
        text = f"{mirror.name} is {duration(mirror.lag_seconds)} behind its source.\nSee lakehouse status."
        incident = Incident(f"lag of {subject}", name, text, f"{mirror.name} has caught up.")
        excused = mirror.interval_seconds + (0 if incident.key in open_keys else stored)
        yield from over(incident, (mirror.lag_seconds or 0) - excused, settings.lag)
    for pipe in status.pipes:
        cause = pipe.last_run.error if pipe.last_run and pipe.last_run.error else "Its last run was cut off."
        incident = Incident("run", alert_name(pipe.name), f"{pipe.name}: {cause}", f"{pipe.name} is working again.")
        # Another try is no recovery until it has worked.
        if pipe.state in ("failed", "interrupted") or (pipe.state != "done" and incident.key in open_keys):
            yield incident
    for name, interval in intervals.items():
        incident = Incident("lag", name, "", f"{name} has caught up.")
        datasets = [each for each in status.datasets if each.onboarding == name]
        if incident.key not in open_keys:
            is_working = all(task.state == "running" for task in status.tasks if task.onboarding == name)
            # One in error has an incident of its own, and a first load takes as long as it takes.
            datasets = [d for d in datasets if not d.error and (d.updated_to or d.waiting_for or not is_working)]
        lag, slowest = max(((each.lag_seconds or 0, each.name) for each in datasets), default=(0, ""))
        text = f"{name} is {duration(lag)} behind its source, at {slowest}.\nSee lakehouse status."
        yield from over(replace(incident, text=text), lag - interval, settings.lag)


class Alerts:
    def __init__(self, store: StatusStore) -> None:
        self._store = store
        self._open: dict[str, News] = {}
        """What to say when each open incident ends. The store has them too, if it is there."""
        self._faults_seen = 0
        self._unannounced: set[str] = set()
        self._changed_at: dict[str, float] = {}
        self._unsent: list[tuple[str, bool, str]] = []

    def check(
        self, status: Status, settings: AlertSettings, onboardings: Mapping[str, float], *, at_once: bool = False
    ) -> list[News]:
        """Announce what has begun or ended in these onboardings, each given with its batch interval."""
        stored = {row["id"]: News(row["onboarding"], row["dataset"], row["text"]) for row in self._store.incidents()}
        if self._store.faults != self._faults_seen:
            self._faults_seen = self._store.faults
            for key in self._open.keys() - stored.keys():
                self._store.open_incident(key, asdict(self._open[key]))
            stored |= self._open
        self._open = {key: each for key, each in stored.items() if each.onboarding in onboardings}
        found = {
            each.key: each
            for each in incidents_in(status, settings, onboardings, self._open)
            if each.onboarding in onboardings
        }
        now = time.monotonic()
        self._changed_at = {key: self._changed_at.get(key, now) for key in found.keys() ^ self._open.keys()}
        begun, ended = [], []
        for key in [key for key, since in self._changed_at.items() if at_once or now - since >= SETTLE_SECONDS]:
            if incident := found.get(key):
                self._open[key] = News(incident.onboarding, incident.dataset, incident.recovery)
                if self._store.open_incident(key, asdict(self._open[key])):
                    self._unannounced.add(key)
                    begun.append(News(incident.onboarding, incident.dataset, incident.text))
            elif self._open[key].onboarding not in status.faults:
                closed = self._open.pop(key)
                ended += [closed] if self._store.close_incident(key) else []
        for is_fault, news in ((True, begun), (False, ended)):
            self._unsent += [(url, is_fault, _body([each.text for each in news])) for url in settings.to if news]
        return begun + ended

    def send(self) -> None:
        """What a destination refuses is tried again, in order, at the next call."""
        refusing, unsent = set(), []
        for url, is_fault, body in self._unsent[-_UNSENT_KEPT:]:
            title = "lakehouse needs attention" if is_fault else "lakehouse has recovered"
            if url in refusing or not notify(url, title, body, is_fault=is_fault):
                refusing.add(url)
                unsent.append((url, is_fault, body))
        for url in refusing:
            _logger.warning("An alert could not be sent, and will be tried again.", to=url.partition("://")[0])
        self._unsent = unsent
        if not unsent:
            self._unannounced.clear()

    def hand_over(self) -> None:
        """When the daemon ends: what it could not announce is left for the next one to find."""
        for key in self._unannounced:
            self._store.close_incident(key)


def _body(texts: list[str]) -> str:
    more = [f"And {len(texts) - _LINES_PER_MESSAGE} more."] if len(texts) > _LINES_PER_MESSAGE else []
    return "\n\n".join([*sorted(texts)[:_LINES_PER_MESSAGE], *more])
