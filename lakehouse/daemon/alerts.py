"""Telling people, once, that something is wrong, and once that it is right again."""

import hashlib
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass

from connectors.logs import logger
from connectors.targets.notifications import notify
from lakehouse.config.settings import AlertSettings
from lakehouse.status.health import Limits, problems_in
from lakehouse.status.model import ProblemStatus, Status
from lakehouse.status.store import StatusStore

SETTLE_SECONDS = 5.0
"""A fault, or its absence, must last this long. So a retry that works at once pages nobody."""
_LINES_PER_MESSAGE = 20
_UNSENT_KEPT = 100
_REMOVED = "removed onboardings"
"""The scope of what no daemon runs, and so is every daemon's to announce."""


@dataclass(frozen=True)
class News:
    """The text that announces the start or the end of an incident, and what it is about."""

    onboarding: str
    dataset: str | None
    text: str


@dataclass(frozen=True)
class Incident:
    """A problem that is alerted: once when it begins, and once when it ends."""

    key: str
    """The same for as long as it lasts, in every daemon."""
    scope: str
    """The daemons that run this may announce it, and its end."""
    text: str
    recovery: str
    dataset: str | None


def alert_name(pipe: str) -> str:
    """What a pipe has in the place of an onboarding."""
    return f"pipe {pipe}"


def incidents_in(
    status: Status,
    settings: AlertSettings,
    onboardings: Collection[str],
    open_keys: Collection[str],
    daemon: str = "daemon",
) -> Iterator[Incident]:
    """The problems that are alerted. `daemon` is the scope of those that only this daemon can see."""

    def incident(problem: ProblemStatus) -> Incident:
        scope = alert_name(problem.pipe) if problem.pipe else problem.onboarding or daemon
        scope = _REMOVED if problem.kind in ("removed_onboarding", "idle_slot") else scope
        # That the pipes' records cannot be read belongs to no onboarding.
        scope = daemon if problem.kind == "onboarding" and scope == "pipes" and scope not in onboardings else scope
        key = hashlib.sha256(f"{scope}/{problem.topic}".encode()).hexdigest()[:24]
        return Incident(key, scope, str(problem), problem.recovery, problem.dataset)

    limits = Limits(settings, lambda problem: incident(problem).key in open_keys)
    return (incident(each) for each in problems_in(status, limits) if each.is_alerted)


class Alerts:
    """One daemon's alerts. Through the status store, daemons agree on which of them announces each incident."""

    def __init__(self, store: StatusStore, daemon: str = "daemon") -> None:
        self._daemon = daemon
        self._store = store
        self._open: dict[str, News] = {}
        """What to say when each open incident ends. The store has them too, if it is there."""
        self._faults_seen = 0
        self._unannounced: set[str] = set()
        self._changed_at: dict[str, float] = {}
        self._unsent: list[tuple[str, bool, str]] = []

    def check(
        self, status: Status, settings: AlertSettings, onboardings: Collection[str], *, at_once: bool = False
    ) -> list[News]:
        """Announce what has begun or ended in these onboardings."""
        stored = {row["id"]: News(row["onboarding"], row["dataset"], row["text"]) for row in self._store.incidents()}
        if self._store.faults != self._faults_seen:
            self._faults_seen = self._store.faults
            for key in self._open.keys() - stored.keys():
                self._store.open_incident(key, asdict(self._open[key]))
            stored |= self._open
        scopes = {*onboardings, self._daemon, _REMOVED}
        self._open = {key: each for key, each in stored.items() if each.onboarding in scopes}
        incidents = incidents_in(status, settings, onboardings, self._open, self._daemon)
        found = {each.key: each for each in incidents if each.scope in scopes}
        now = time.monotonic()
        self._changed_at = {key: self._changed_at.get(key, now) for key in found.keys() ^ self._open.keys()}
        begun, ended = [], []
        for key in [key for key, since in self._changed_at.items() if at_once or now - since >= SETTLE_SECONDS]:
            if incident := found.get(key):
                self._open[key] = News(incident.scope, incident.dataset, incident.recovery)
                if self._store.open_incident(key, asdict(self._open[key])):
                    self._unannounced.add(key)
                    begun.append(News(incident.scope, incident.dataset, incident.text))
            elif _is_known(self._open[key].onboarding, status):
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
            logger.warning("An alert could not be sent, and will be tried again.", to=url.partition("://")[0])
        self._unsent = unsent
        if not unsent:
            self._unannounced.clear()

    def hand_over(self) -> None:
        """When the daemon ends: what it could not announce is left for the next one to find."""
        for key in self._unannounced:
            self._store.close_incident(key)


def _is_known(scope: str, status: Status) -> bool:
    """Whether a problem that is no longer listed has ended, and is not merely out of sight."""
    if scope == _REMOVED:
        return not (status.is_starting or status.faults or status.lake_errors)
    return not status.is_starting and scope not in status.faults


def _body(texts: list[str]) -> str:
    more = [f"And {len(texts) - _LINES_PER_MESSAGE} more."] if len(texts) > _LINES_PER_MESSAGE else []
    return "\n\n".join([*sorted(texts)[:_LINES_PER_MESSAGE], *more])
