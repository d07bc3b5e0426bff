import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from connectors.errors import LakehouseError, Problem
from connectors.logs import logger
from connectors.retry import Failure, failed
from lakehouse.config.project import Project
from lakehouse.config.templates.instances import Templated
from lakehouse.daemon.followed_storage import FollowedStorage, Stored
from lakehouse.pipes.instances import Pipes, listed_instances, pipes_to_run, record_fault
from lakehouse.pipes.worker import start_run
from tasks.onboarding.reports import Report
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import Run, RunLog, announce, runs_notice
from tasks.pipes.stored_marks import has_moved

_AT_ONCE = 2
_TICK, _LOOK_EVERY, _EXPAND_EVERY, _LONGEST_RETRY_WAIT = 0.25, 5.0, 60.0, 30.0


@dataclass
class _Watched:
    log: RunLog
    since: float = field(default_factory=time.time)
    last: Run | None = None
    looked_at: float = -_LOOK_EVERY
    failure: Failure | None = None


class PipeScheduler:
    """The part of the daemon that starts each pipe in a process of its own, when it is due or asked for."""

    def __init__(
        self, project: Callable[[], Project], live: Callable[[], Mapping[str, Report]], own: Collection[str] | None
    ) -> None:
        """`live` gives the reports of this process's tasks. With no `own`, every pipe is this daemon's."""
        self.pipes: Pipes = {}
        """Those that have a schedule. It is replaced whole."""
        self._project = project
        self._storage = FollowedStorage(live)
        self._own = own
        self._expanded: tuple[Project, float] | None = None
        self._watched: dict[tuple[str, str], _Watched] = {}
        self._running: dict[str, tuple[Pipe, subprocess.Popen[bytes]]] = {}
        self._asked: dict[str, Pipe] = {}

    def ask(self, name: str) -> str:
        """Run a pipe, or each instance of a template's use, as soon as there is room. Says what will happen."""
        pipes = pipes_to_run(self._project(), name, {}, "dashboard")
        made = [each for each in pipes.values() if isinstance(each, Pipe)]
        faults = [each for each in pipes.values() if isinstance(each, Problem)]
        if not made:
            fault = faults[0] if faults else Problem(cause=f"The for_each of {name} has no rows, so nothing runs.")
            raise LakehouseError(fault.cause, fault.remedy)
        if any(each.removes and not each.settings.unattended for each in made):
            raise LakehouseError(
                f"{name} deletes at its source, and must show what first.", f"Run lakehouse pipe run {name}."
            )
        if not (idle := {each.name: each for each in made if each.name not in self._running}):
            raise LakehouseError(f"{name} is already running.", "Wait for that run.")
        self._asked.update(idle)
        if list(pipes) == [name]:
            return f"{name} will run."
        others = {"could not be made": len(faults), "already running": len(made) - len(idle)}
        rest = "".join(f", {count} {text}" for text, count in others.items() if count)
        return f"Instances of {name}: {len(idle)} will run{rest}."

    def keep_running(self, stop: threading.Event) -> None:
        failure: Failure | None = None
        while not stop.wait(failure.seconds_left if failure else _TICK):
            try:
                self._tick()
                failure = None
            except Exception as error:
                earlier, failure = failure, failed(error, failure, _LOOK_EVERY)
                if earlier is None or earlier.problem != failure.problem:
                    logger.warning(failure.problem.cause, remedy=failure.problem.remedy, doing="pipes")
        # A run can be cut off anywhere.
        for _, process in self._running.values():
            process.kill()
            process.wait()

    def _tick(self) -> None:
        project = self._project()
        self._collect(project)
        if self._expanded is None or self._expanded[0] is not project or time.monotonic() > self._expanded[1]:
            self.pipes = self._expand(project)
            self._expanded = project, time.monotonic() + _EXPAND_EVERY
        scheduled = [each for each in self.pipes.values() if isinstance(each, Pipe)]
        # The one that has waited longest goes first.
        scheduled.sort(key=lambda pipe: last.started if (last := self._watch(pipe).last) else 0)
        for pipe in [*self._asked.values(), *scheduled]:
            if len(self._running) >= _AT_ONCE or pipe.name in self._running:
                continue
            stored, is_asked = self._storage.stored_for(project, pipe), self._asked.pop(pipe.name, None) is not None
            if is_asked or self._is_due(pipe, stored):
                trigger = "schedule" if _has_turn(pipe, self._watch(pipe), stored) else "retry"
                self._running[pipe.name] = pipe, start_run(pipe, "dashboard" if is_asked else trigger, stored.mark)

    def _collect(self, project: Project) -> None:
        for name, (pipe, process) in list(self._running.items()):
            has_ended, watched = process.poll() is not None, self._watch(pipe)
            # Status would hear of the run from its process, but only later.
            runs_notice(watched.log.store).post_here()
            if not has_ended:
                continue
            cause = f"Its process ended with status {process.returncode} before the run began."
            death = LakehouseError(cause, "See the daemon's log.")
            watched.failure = failed(death, watched.failure, _LONGEST_RETRY_WAIT) if process.returncode else None
            watched.looked_at, watched.last = time.monotonic(), watched.log.latest_begun()
            if watched.last and watched.last.pid == process.pid:
                if watched.last.state == "interrupted":
                    logger.error("The pipe's process was killed.", pipe=name, status=process.returncode)
                    announce(pipe.settings.notify, watched.last)
            elif watched.failure:
                record_fault(project, name, "schedule", watched.failure.problem)
            del self._running[name]
            self._storage.expire()

    def _expand(self, project: Project) -> Pipes:
        found: Pipes = {}
        for name, entry in project.pipes.items():
            if (not self._own or name in self._own) and _may_have_schedule(entry):
                found |= listed_instances(project, entry, {})
        for name, each in found.items():
            if isinstance(each, Problem):
                if each != self.pipes.get(name):
                    logger.error(each.cause, remedy=each.remedy, pipe=name)
                record_fault(project, name, "schedule", each)
        return found

    def _is_due(self, pipe: Pipe, stored: Stored) -> bool:
        watched, schedule = self._watch(pipe), pipe.settings.schedule
        if schedule is None or (watched.failure and not watched.failure.is_due):
            return False

        def is_due() -> bool:
            last = watched.last
            if last and last.state == "running":
                return False
            is_unfinished = bool(schedule.after and stored.mark) and last is not None and last.state == "interrupted"
            return is_unfinished or _was_cut_off(pipe, last) or _has_turn(pipe, watched, stored)

        is_busy = watched.last is not None and watched.last.state == "running"
        # Another daemon, or a person, may have run it.
        if is_due() or (is_busy and time.monotonic() - watched.looked_at > _LOOK_EVERY):
            watched.looked_at, watched.last = time.monotonic(), watched.log.latest_begun()
        return is_due()

    def _watch(self, pipe: Pipe) -> _Watched:
        key = pipe.env.lake.landing_location, pipe.name
        if key not in self._watched:
            log = RunLog(pipe.env.store(), pipe.name)
            self._watched[key] = _Watched(log, last=log.latest_begun())
        return self._watched[key]


def _has_turn(pipe: Pipe, watched: _Watched, stored: Stored) -> bool:
    """Whether its schedule has come round since its last run began."""
    schedule, last = pipe.settings.schedule, watched.last
    if schedule and schedule.after:
        return has_moved(last.stored if last else "", stored.mark, reads_more=stored.reads_more)
    due = schedule.next_run(last.started if last else None, watched.since) if schedule else None
    return due is not None and due <= time.time()


def _was_cut_off(pipe: Pipe, last: Run | None) -> bool:
    """Then it is tried once more, or a restart would cost a monthly pipe its month."""
    if last is None or (last.state, last.trigger) != ("interrupted", "schedule"):
        return False
    targets = filter(None, (pipe.settings.target, pipe.settings.invalid))
    return last.marks_commits or not any("append" in (each.mode, each.if_exists) for each in targets)


def _may_have_schedule(entry: Pipe | Templated) -> bool:
    if isinstance(entry, Pipe):
        return entry.settings.schedule is not None
    try:
        return "schedule" in entry.written or "schedule" in (entry.template()[0].pipe or {})
    except LakehouseError:
        return True
