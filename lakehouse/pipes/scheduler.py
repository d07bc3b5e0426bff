"""The daemon's running of pipes: when they are due, and when someone asks."""

import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import structlog

from connectors.errors import LakehouseError, Problem, explain
from lakehouse.pipes.instances import Pipes, instances_of, note_instances, record_fault
from lakehouse.pipes.worker import start_run
from lakehouse.project import Project
from lakehouse.templates.instances import Templated
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import Run, RunLog
from tasks.reports import Report, read_report

_AT_ONCE = 2
_TICK, _LOOK_EVERY, _EXPAND_EVERY, _RETRY_AFTER = 0.25, 5.0, 60.0, 30.0
_logger = structlog.get_logger()


@dataclass
class _Watched:
    log: RunLog
    since: float = field(default_factory=time.time)
    last: Run | None = None
    looked_at: float = -_LOOK_EVERY
    waits_until: float = 0.0


class Scheduler:
    def __init__(
        self, project: Callable[[], Project], live: Callable[[], Mapping[str, Report]], own: Collection[str] | None
    ) -> None:
        """`live` gives the reports of this process's tasks. With no `own`, every pipe is this daemon's."""
        self.pipes: Pipes = {}
        """Those that have a schedule. It is replaced whole."""
        self._project = project
        self._live = live
        self._own = own
        self._expanded: tuple[Project, float] | None = None
        self._watched: dict[tuple[str, str], _Watched] = {}
        self._running: dict[str, tuple[Pipe, subprocess.Popen[bytes]]] = {}
        self._asked: dict[str, Pipe] = {}
        self._reports: dict[str, tuple[float, Report]] = {}
        self._fault: Problem | None = None

    def ask(self, pipe: Pipe) -> None:
        if pipe.name in self._running:
            raise LakehouseError(f"{pipe.name} is already running.", "Wait for that run.")
        if pipe.settings.action != "duplicate" and not pipe.settings.unattended:
            raise LakehouseError(
                f"{pipe.name} deletes at its source, and must show what first.", f"Run lakehouse pipe run {pipe.name}."
            )
        self._asked[pipe.name] = pipe

    def keep_running(self, stop: threading.Event) -> None:
        while not stop.wait(_TICK):
            try:
                self._tick()
                self._fault = None
            except Exception as error:
                if (problem := explain(error)) != self._fault:
                    _logger.warning(problem.cause, remedy=problem.remedy, doing="pipes")
                self._fault = problem
                stop.wait(_LOOK_EVERY)
        # A run can be cut off anywhere.
        for _, process in self._running.values():
            process.kill()
            process.wait()

    def _tick(self) -> None:
        self._collect()
        project = self._project()
        if self._expanded is None or self._expanded[0] is not project or time.monotonic() > self._expanded[1]:
            self.pipes = self._expand(project)
            self._expanded = project, time.monotonic() + _EXPAND_EVERY
        scheduled = [each for each in self.pipes.values() if isinstance(each, Pipe)]
        # The one that has waited longest goes first.
        scheduled.sort(key=lambda pipe: last.started if (last := self._watch(pipe).last) else 0)
        for pipe in [*self._asked.values(), *scheduled]:
            if len(self._running) >= _AT_ONCE or pipe.name in self._running:
                continue
            stored, is_asked = self._stored(project, pipe), self._asked.pop(pipe.name, None) is not None
            if is_asked or self._is_due(pipe, stored):
                trigger = "retry" if _was_cut_off(pipe, self._watch(pipe).last) else "schedule"
                self._running[pipe.name] = pipe, start_run(pipe, "dashboard" if is_asked else trigger, stored)

    def _collect(self) -> None:
        from tasks.pipes.run import announce

        for name, (pipe, process) in list(self._running.items()):
            if process.poll() is None:
                continue
            del self._running[name]
            watched = self._watch(pipe)
            watched.waits_until = time.monotonic() + (_RETRY_AFTER if process.returncode else 0)
            watched.looked_at, watched.last = time.monotonic(), watched.log.latest()
            if watched.last and watched.last.pid == process.pid and watched.last.state == "interrupted":
                _logger.error("The pipe's process was killed.", pipe=name, status=process.returncode)
                announce(pipe, watched.last)

    def _expand(self, project: Project) -> Pipes:
        found: Pipes = {}
        for name, entry in project.pipes.items():
            if self._own is not None and name not in self._own:
                continue
            try:
                if not _has_schedule(entry):
                    continue
                pipes = instances_of(project, entry, {})
            except LakehouseError as error:
                pipes = {name: explain(error)}
            if pipes.keys() - self.pipes.keys() or self._expanded is None or self._expanded[0] is not project:
                note_instances(entry, list(pipes))
            for instance, each in pipes.items():
                if isinstance(each, Problem) and each != self.pipes.get(instance):
                    _logger.error(each.cause, remedy=each.remedy, pipe=instance)
                    record_fault(entry.around.store(), instance, "schedule", each)
            found |= pipes
        return found

    def _is_due(self, pipe: Pipe, stored: str) -> bool:
        watched, schedule = self._watch(pipe), pipe.settings.schedule
        if schedule is None or time.monotonic() < watched.waits_until:
            return False

        def is_due() -> bool:
            last = watched.last
            if last and last.state == "running":
                return False
            if _was_cut_off(pipe, last):
                return True
            if schedule.after:
                return bool(stored) and (last is None or last.stored != stored or last.state == "interrupted")
            due = schedule.next_run(last.started if last else None, watched.since)
            return due is not None and due <= time.time()

        is_busy = watched.last is not None and watched.last.state == "running"
        # Another daemon, or a person, may have run it.
        if is_due() or (is_busy and time.monotonic() - watched.looked_at > _LOOK_EVERY):
            watched.looked_at, watched.last = time.monotonic(), watched.log.latest()
        return is_due()

    def _stored(self, project: Project, pipe: Pipe) -> str:
        """It changes with each commit of the storage tasks that the pipe follows, and is empty before the first."""
        names = pipe.settings.schedule.after if pipe.settings.schedule else []
        totals = {}
        for task in (each for each in project.tasks(names) if each.role == "storage") if names else ():
            if task.name not in self._live() and time.monotonic() > self._reports.get(task.name, (0,))[0]:
                self._reports[task.name] = time.monotonic() + _LOOK_EVERY, read_report(task.onboarding.zone(), task)
            report = self._live().get(task.name) or self._reports[task.name][1]
            counts = [each.counts for each in report.datasets.values() if each.counts]
            totals[task.name] = sum(each.loaded + each.inserts + each.updates + each.deletes for each in counts)
        return " ".join(f"{name}:{total}" for name, total in totals.items() if total)

    def _watch(self, pipe: Pipe) -> _Watched:
        key = pipe.around.lake.landing_location, pipe.name
        if key not in self._watched:
            log = RunLog(pipe.around.store(), pipe.name)
            self._watched[key] = _Watched(log, last=log.latest())
        return self._watched[key]


def _was_cut_off(pipe: Pipe, last: Run | None) -> bool:
    """Then it is tried once more, or a restart would cost a monthly pipe its month. An append may have committed."""
    targets = filter(None, (pipe.settings.target, pipe.settings.invalid))
    appends = any("append" in (each.mode, each.if_exists) for each in targets)
    return last is not None and (last.state, last.trigger) == ("interrupted", "schedule") and not appends


def _has_schedule(entry: Pipe | Templated) -> bool:
    if isinstance(entry, Pipe):
        return entry.settings.schedule is not None
    return "schedule" in entry.written or "schedule" in (entry.template()[0].pipe or {})
