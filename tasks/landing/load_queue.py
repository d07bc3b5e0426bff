"""The loads that have landed and that storage has yet to take. Each is a copy of its table, so they must be few."""

from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import START, ApplyPosition
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Report, read_report

_MOST_WAITING = 2
"""One is being compared, and the next is ready."""


class LoadQueue:
    """Each dataset's waiting loads. Storage's report, which shortens them, is read only if a load might wait."""

    def __init__(self, landing: Task) -> None:
        self._storage = Task(landing.onboarding, landing.method, "storage")
        self._zone = landing.onboarding.zone()
        self._report: Report | None = None
        self._waiting: dict[str, list[ApplyPosition]] = {}
        self._asked_for: set[str] = set()

    def expire(self) -> None:
        """Read storage's report again when it is next needed."""
        self._report = None

    def is_stored(self, dataset: str, step: ApplyPosition) -> bool:
        """Whether storage has taken the dataset's steps up to this one."""
        if step == START:
            return True
        stored = self._storage_report().datasets.get(dataset)
        return stored is not None and stored.passed >= step

    def is_backed_up(self, dataset: str, log: RecordLog) -> bool:
        """Whether earlier runs have left enough loads waiting for a storage task that is busy or failing.

        One that was stopped with no fault is left to whoever runs landing without it.
        """
        epoch, head = log.state.heads.get(dataset, START)
        if dataset in self._asked_for or self.is_stored(dataset, (epoch, head)):
            return False
        report = self._storage_report()
        if report.stopped and not report.problem_of(dataset):
            return False
        loads = 0
        # A held step has only chunks of a load.
        while head and not self.is_stored(dataset, (epoch, head)) and (step := log.link(head, dataset)):
            loads, head = loads + (not step.held), step.previous
            if loads == _MOST_WAITING:
                return True
        return False

    def add(self, dataset: str, load: ApplyPosition) -> None:
        self._waiting[dataset] = [*self._waiting.get(dataset, ()), load][-_MOST_WAITING:]

    def clear(self, dataset: str) -> None:
        """Let the next load start at once: whoever asked for it, a person or storage, may be waiting for it."""
        self._waiting.pop(dataset, None)
        self._asked_for.add(dataset)

    def is_full(self, dataset: str) -> bool:
        waiting = self._waiting.get(dataset, [])
        if len(waiting) == _MOST_WAITING and self.is_stored(dataset, waiting[0]):
            del waiting[0]
        return len(waiting) == _MOST_WAITING

    def _storage_report(self) -> Report:
        self._report = self._report or read_report(self._zone, self._storage)
        return self._report
