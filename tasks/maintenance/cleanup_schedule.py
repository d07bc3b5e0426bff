import itertools
import time
from collections.abc import Iterator
from threading import Event

from connectors.errors import Problem, explain
from connectors.iceberg.catalog import Lake
from connectors.logs import logger
from tasks.landing_zone.records import ApplyPosition
from tasks.maintenance.expiry import mend_holes
from tasks.maintenance.file_cleanup import FileCleanup, Outcome
from tasks.onboarding.onboarding import Task
from tasks.onboarding.reports import Report
from tasks.selection.names import CHANGES
from tasks.selection.selection import Selection

_ROUNDS_PER_WINDOW = 4
_QUIET_VISIT = 86_400
"""How often a dataset that doesn't change is looked at, for other writers' orphans."""
_QUIET_VISITS_APART = 1800
"""Among many datasets it is less often, since a visit is some twenty requests."""


class CleanupSchedule:
    """A storage task's rounds of file cleanup. A round skips the datasets that have long been idle."""

    def __init__(self, task: Task, report: Report, stop: Event) -> None:
        self.problems: dict[str, Problem] = {}
        self._task = task
        self._report = report
        self._stop = stop
        self._settings = task.onboarding.lake.upkeep
        # On disk, so that a task that is run with --once, however often, keeps the same pace.
        self._stamp = task.cache() / "last-round"
        self._changed: dict[str, tuple[ApplyPosition, float]] = {}
        self._visited: dict[str, float] = {}
        self._mended: set[str] = set()
        self._cleanup: FileCleanup | None = None

    def is_due(self) -> bool:
        if not self._stamp.exists():
            self._stamp_now()
        return time.time() - self._stamp.stat().st_mtime >= self._settings.keep_files / _ROUNDS_PER_WINDOW

    def make(self, lake: Lake) -> None:
        onboarding, method = self._task.onboarding, self._task.method
        self._stamp_now()
        try:
            if self._cleanup:
                self._cleanup.refresh()
            else:
                self._cleanup = FileCleanup(onboarding, lake, self._settings, landing_delay=self._settings.keep_files)
            selection = onboarding.prepared(onboarding.zone())
            for name, selected in selection.served_by(method).items():
                if self._needs_visit(name) and not self._stop.is_set():
                    self._visit(name, self._cleanup.tidy_dataset(selected))
            idle = set(_idle_tables(selection)) - self._mended
            self._mended |= idle
            mending = mend_holes(lake, idle, self._settings, [onboarding], dry_run=False)
            for subject, outcome in itertools.chain(mending, self._cleanup.tidy_log(method)):
                logger.debug(f"Upkeep: {outcome}.", of=subject)
                self._mended -= {subject} if isinstance(outcome, Problem) else set()
        except Exception as error:
            logger.warning(explain(error).cause, doing="upkeep")

    def _visit(self, name: str, outcomes: Iterator[Outcome]) -> None:
        try:
            problem = next(iter([outcome for _, outcome in outcomes if isinstance(outcome, Problem)]), None)
            self._visited[name] = time.time()
        except Exception as error:
            problem = explain(error)
        if problem and problem != self.problems.get(name):
            logger.warning(problem.cause, dataset=name, doing="upkeep")
        others = {each: found for each, found in self.problems.items() if each != name}
        self.problems = others | ({name: problem} if problem else {})

    def _needs_visit(self, name: str) -> bool:
        """Files become needless for about a window after a dataset's last change."""
        report = self._report.datasets.get(name)
        if report is None:
            return False
        if name not in self._changed or self._changed[name][0] != report.passed:
            self._changed[name] = report.passed, time.time()
        visited = self._visited.get(name, 0)
        quiet = max(_QUIET_VISIT, _QUIET_VISITS_APART * len(self._report.datasets))
        return visited < self._changed[name][1] + self._settings.keep_files or visited < time.time() - quiet

    def _stamp_now(self) -> None:
        (self._task.cache() / self._stamp.name).touch()


def _idle_tables(selection: Selection) -> list[str]:
    """Those that no storage task writes to: deselected datasets', and changes tables while history is off."""
    retired = [target + suffix for target in selection.retired.values() for suffix in ("", CHANGES)]
    return [*retired, *(each.target + CHANGES for each in selection.datasets.values() if not each.config.history)]
