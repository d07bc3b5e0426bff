import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from connectors.errors import Problem, explain, full_disk
from connectors.local_faults import LocalFolder
from lakehouse.config.project import Project
from lakehouse.pipes.instances import noted_instances
from lakehouse.status.daemon_socket import DaemonState, ask_daemons
from lakehouse.status.health import Limits, judge
from lakehouse.status.model import DatasetStatus, MirrorStatus, PipeStatus, Status, TaskStatus
from lakehouse.status.onboarding import OnboardingStatus
from lakehouse.status.removed import RemovedOnboardings
from tasks.landing_zone.notices import Watch
from tasks.onboarding.reports import Report
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import RunLog, runs_notice
from tasks.pipes.source_rules import recorded_rules
from tasks.selection.selection import Selection

_SAVED_WITHIN = 60.0
"""A daemon that is running has saved its status within this many seconds."""


class ProjectStatus:
    """A whole project's status. All I/O is in `fetch`, so that the lag shown still grows while a read is stuck."""

    def __init__(self) -> None:
        self.onboardings: list[OnboardingStatus] = []
        self._removed = RemovedOnboardings()
        self._run_logs: Mapping[tuple[str, str], RunLog] = {}
        """Each remembers how far it has been listed."""
        self._pipes: list[PipeStatus] = []
        self._pipes_problem: Problem | None = None
        self._pipes_watch: tuple[Project, Watch] | None = None
        self._full: list[LocalFolder] = []

    def fetch(self, project: Project, live: Mapping[str, Report]) -> None:
        self._full = [each for each in project.local_folders if each.is_full]
        onboardings = [
            next((each for each in self.onboardings if each.onboarding == onboarding), None)
            or OnboardingStatus(onboarding)
            for onboarding in project.onboardings
        ]
        for each in onboardings:
            each.fetch(live)
        self.onboardings = onboardings
        try:
            selections = [each.selection for each in onboardings if each.selection]
            if self._may_pipes_have_changed(project, selections):
                self._pipes, self._pipes_problem = self._fetch_pipes(project, selections), None
        except Exception as error:
            self._pipes_problem = explain(error)
        self._removed.fetch(project, [each.selection.source for each in onboardings if each.selection])

    def now(self, live: Mapping[str, Report], daemons: Sequence[DaemonState]) -> Status:
        """The facts, which have yet to be judged."""
        status = Status(
            time=datetime.now(UTC), pipes=self._pipes, removed=self._removed.found, idle_slots=self._removed.others
        )
        for onboarding in self.onboardings:
            onboarding.add_to(status, live)
        states = {each.state for each in status.tasks} | {each.state for each in status.mirrors}
        status.daemon = "running" if daemons or states - {"stopped"} else "stopped"
        status.faults |= {"pipes": self._pipes_problem} if self._pipes_problem else {}
        status.lake_errors = {each.role: full_disk(each) for each in self._full}
        if self._removed.problem and not status.faults:
            status.lake_errors["The search for removed onboardings"] = self._removed.problem
        for daemon in daemons:
            status.faults |= daemon.unfit
            status.is_starting |= daemon.is_starting
            status.project_error = status.project_error or daemon.project_error
            status.status_store_error = status.status_store_error or daemon.status_store_error
            for task in (each for each in status.tasks if each.kind == "landing"):
                task.waiting_for = task.waiting_for or daemon.waits.get(task.onboarding)
        return status

    def _may_pipes_have_changed(self, project: Project, selections: Sequence[Selection]) -> bool:
        if not project.pipes:
            return True
        if self._pipes_watch is None or self._pipes_watch[0] is not project:
            self._pipes_watch = project, Watch(runs_notice(project.store()))
        has_news = self._pipes_watch[1].has_news(*(each.number for each in selections))
        return has_news or self._pipes_problem is not None or any(each.state == "running" for each in self._pipes)

    def _fetch_pipes(self, project: Project, selections: Sequence[Selection]) -> list[PipeStatus]:
        """Each pipe's last run and its next."""
        protected = [each for some in selections for each in some.with_departed.values() if each.privacy.aliases]
        statuses, logs = [], {}
        for entry in project.pipes.values():
            store, own = entry.env.store(), entry.settings if isinstance(entry, Pipe) else entry.shared()
            schedule = own.schedule
            for name in noted_instances(store, entry):
                key = project.lake.landing_location, name
                logs[key] = self._run_logs.get(key) or RunLog(store, name)
                last = logs[key].latest()
                begun = logs[key].latest_begun() if last and not last.has_begun else last
                due = schedule.next_run(begun.started if begun else None, time.time()) if schedule else None
                rules = recorded_rules(store, name) if protected and last else None
                statuses.append(
                    PipeStatus(
                        name=name,
                        instance_of=entry.name if name != entry.name else None,
                        description=own.description,
                        state=last.state if last else "new",
                        schedule=str(schedule) if schedule else None,
                        next_run=datetime.fromtimestamp(due, UTC) if due else None,
                        summary=str(last) if last and last.state == "done" else "",
                        last_run=last,
                        read_in_clear=rules.read_in_clear(protected) if rules else [],
                    )
                )
        self._run_logs = logs
        return statuses


def read_status(project: Project) -> Status:
    return next(watch_status(project))


def watch_status(project: Project) -> Iterator[Status]:
    """The status at each moment that it is asked for, from any process."""
    known = ProjectStatus()
    while True:
        daemons = ask_daemons(project)
        unstored = {name: report for daemon in daemons for name, report in daemon.unstored.items()}
        known.fetch(project, unstored)
        status = known.now(unstored, daemons)
        if unknown := {each.onboarding.name for each in known.onboardings if each.problem and not each.selection}:
            _add_saved(status, project, unknown)
        yield judge(status, Limits(project.alerts))


def _add_saved(status: Status, project: Project, onboardings: set[str]) -> None:
    """With the landing zone out of reach, what a daemon last saw is all there is."""
    from lakehouse.status.store import StatusStore

    row = StatusStore(project.status_store).last_status()
    with suppress(ValueError):
        stored = Status.model_validate_json(row["content"] if row else "")
        age = (status.time - stored.time).total_seconds()
        is_live = stored.daemon == "running" and age < _SAVED_WITHIN
        status.daemon = "running" if is_live else status.daemon
        tasks = [each for each in stored.tasks if each.onboarding in onboardings]
        datasets = [each for each in stored.datasets if each.onboarding in onboardings]
        mirrors = [each for each in stored.mirrors if each.onboarding in onboardings]
        runners: list[TaskStatus | MirrorStatus] = [*tasks, *mirrors]
        aging: list[TaskStatus | MirrorStatus | DatasetStatus] = [*runners, *datasets]
        for runner in runners:
            runner.state = runner.state if is_live else "stopped"
        for each in aging:
            each.lag_seconds = None if each.lag_seconds is None else each.lag_seconds + age
            each.age_seconds = (status.time - each.updated_to).total_seconds() if each.updated_to else None
        for task in tasks if not is_live else ():
            task.retained_log_bytes = task.unread_bytes = None
        for dataset in datasets:
            dataset.state = "stale" if dataset.state == "current" else dataset.state
        status.tasks += tasks
        status.datasets += datasets
        status.mirrors += mirrors
