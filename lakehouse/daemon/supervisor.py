import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from connectors.errors import LakehouseError, Problem, TransientError
from connectors.logs import logger
from connectors.retry import Failure, failed
from lakehouse.daemon.task_runner import TaskRunner
from lakehouse.status.store import StatusStore
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.onboarding.reports import Report, read_report
from tasks.prepare.prepare import is_due, log_waiting, plan, prepare
from tasks.runtime.control import Goal, Pair
from tasks.verify.scheduled import Verifications

_ROUNDS = 4
"""How often a run that must end starts its tasks again, for loads that were requested as it ended."""
_CASCADE_ROUNDS = 30
"""A cascade takes two more for each table of its chain, and InnoDB allows 15."""
LONGEST_START_WAIT = 10.0
"""Seconds between tries to start an onboarding. They are short, since a person is likely to be mending it."""
_TICK = 0.25

_OnProgress = Callable[[dict[str, Report]], None]


class TaskSupervisor:
    """The owner of this process's tasks: it prepares their onboardings, and has a `TaskRunner` for each.

    A `Daemon` has one, and so has each command that runs tasks in the foreground.
    """

    def __init__(self, tasks: Sequence[Task], goal: Goal, store: StatusStore) -> None:
        self.goal = goal
        self.store = store
        self.verifications = Verifications()
        self.runners: dict[str, TaskRunner] = {}
        """By task name. It is replaced whole, since other threads read it."""
        self.has_started = False
        self.onboardings = {task.onboarding.name for task in tasks}
        """Those that it is meant to run, even while their tasks are being replaced."""
        self.unfit: dict[str, Failure] = {}
        """Those that could not be started, and why. It is replaced whole."""
        self.waits: dict[str, str] = {}
        """By onboarding, what preparing it is waiting for. It is replaced whole."""
        self._first_tasks = tasks
        self._pairs: dict[tuple[str, str], Pair] = defaultdict(Pair)
        self._halted: set[str] = set()
        self._stop = threading.Event()

    @property
    def reports(self) -> dict[str, Report]:
        return {name: runner.report for name, runner in self.runners.items()}

    @property
    def is_stopped(self) -> bool:
        return self._stop.is_set()

    @property
    def has_halted(self) -> bool:
        """Whether every onboarding was stopped by a fault that must not be retried."""
        return bool(self._halted) and self.onboardings <= self._halted

    def run(self, on_progress: _OnProgress = lambda _: None) -> None:
        """Until the goal is met or `stop` is called. `on_progress` gets the landing tasks' reports every `_TICK`."""
        # The stream's reader is a tight loop. Others need the interpreter only between long calls.
        sys.setswitchinterval(0.0005)
        try:
            self.add(self._first_tasks)
            self._prepare()
            # A run that must end mirrors last, when storage has caught up.
            last = [name for name, each in self.runners.items() if each.task.mirror and self.goal != Goal.FOLLOW]
            first = [name for name in self.runners if name not in last]
            self._round(first, self.goal, on_progress)
            for _ in self._further_rounds() if self.goal != Goal.FOLLOW else ():
                self._round(first, Goal.CATCH_UP, on_progress)
            if last := [name for name in last if self.runners[name].task.onboarding.name not in self._halted]:
                self._round(last, self.goal, on_progress)
        finally:
            self.stop()
            for runner in self.runners.values():
                runner.close()

    def stop(self) -> None:
        self._stop.set()
        for runner in self.runners.values():
            runner.stop()

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            pair = self._pairs[task.onboarding.name, task.method]
            runner = TaskRunner(task, pair, self.store, self.verifications, self._halt)
            self.runners = self.runners | {task.name: runner}

    def remove(self, onboarding: str) -> None:
        leaving = [each for each in self.runners.values() if each.task.onboarding.name == onboarding]
        for runner in leaving:
            runner.stop()
        for runner in leaving:
            runner.close()
        self._halted.discard(onboarding)
        self.runners = {name: each for name, each in self.runners.items() if each not in leaving}

    def start(self, names: Iterable[str], goal: Goal = Goal.FOLLOW) -> None:
        # Landing first, so that a storage task that must end knows to wait for it.
        for runner in sorted((self.runners[name] for name in names), key=lambda each: each.task.role):
            self._halted.discard(runner.task.onboarding.name)
            if not self.is_stopped:
                runner.start(goal)

    def note_unfit(self, onboarding: str, error: Exception) -> None:
        earlier = self.unfit.get(onboarding)
        failure = failed(error, earlier, LONGEST_START_WAIT)
        if earlier is None or earlier.problem != failure.problem:
            logger.error(failure.problem.cause, onboarding=onboarding, remedy=failure.problem.remedy)
        self.remove(onboarding)
        self.unfit = self.unfit | {onboarding: failure}

    def task_problems(self) -> list[Problem]:
        return list(dict.fromkeys(report.problem for report in self.reports.values() if report.problem))

    def _prepare(self) -> None:
        """A daemon starts the onboardings that are fit, unless none is."""
        onboardings = list({task.onboarding.name: task.onboarding for task in self._first_tasks}.values())
        for together in [[each] for each in onboardings] if self.goal == Goal.FOLLOW else [onboardings]:
            try:
                plans = [plan(each, newcomers=False) for each in together if self._is_due(each)]
                prepare(plans, partial(self._wait, together))
            except LakehouseError as error:
                if self.is_stopped:
                    return
                if len(self.unfit) + len(together) == len(onboardings):
                    raise
                self.note_unfit(together[0].name, error)
            finally:
                self.waits = {}

    def _is_due(self, onboarding: Onboarding) -> bool:
        """A daemon waits out a lake that is down at its start, as at any other time."""
        failure: Failure | None = None
        while not self.is_stopped:
            try:
                return is_due(onboarding, self._first_tasks)
            except Exception as error:
                failure = failed(error, failure)
                if self.goal != Goal.FOLLOW or not failure.is_transient:
                    raise
                logger.error(failure.problem.cause, remedy=failure.problem.remedy)
                self._stop.wait(failure.seconds_left)
        return False

    def _wait(self, onboardings: Sequence[Onboarding], reason: str) -> None:
        self.waits = {each.name: reason for each in onboardings}
        if self.is_stopped:
            raise TransientError(f"Stopped while waiting for {reason}.")
        log_waiting(reason)

    def _further_rounds(self) -> Iterator[None]:
        seen: set[str] = set()
        for number in range(_ROUNDS + _CASCADE_ROUNDS):
            if self.is_stopped or not any(map(_needs_another_round, self.runners.values())):
                return
            zones = (each.task.onboarding.zone() for each in self.runners.values() if each.task.role == "landing")
            asked = {key for zone in zones for key, each in zone.requests().items() if each.keys or each.cascade}
            if number >= _ROUNDS and asked <= seen:
                return
            seen |= asked
            yield

    def _round(self, names: Iterable[str], goal: Goal, on_progress: _OnProgress) -> None:
        self.start(names, goal)
        self.has_started = True
        while not self.is_stopped and not self.has_halted:
            on_progress({name: each.report for name, each in self.runners.items() if each.task.role == "landing"})
            if goal == Goal.FOLLOW:
                self._stop.wait(_TICK)
            elif busy := [runner for runner in self.runners.values() if runner.is_running]:
                busy[-1].join(_TICK)
            else:
                return

    def _halt(self, task: Task) -> None:
        self._halted.add(task.onboarding.name)
        for runner in self.runners.values():
            if runner.task.onboarding.name == task.onboarding.name:
                runner.stop()


def _needs_another_round(runner: TaskRunner) -> bool:
    """Whether storage asked for a reload, or a dataset changed method, after landing had ended."""
    task = runner.task
    if task.role != "landing" or runner.report.problem:
        return False
    zone = task.onboarding.zone()
    selected = task.onboarding.prepared(zone).served_by(task.method)
    states = zone.log(task.method).refresh().states
    moved = any(name not in states or states[name].epoch != each.epoch for name, each in selected.items())
    storage = read_report(zone, Task(task.onboarding, task.method, "storage"))
    waited = any(
        state.load_request and not (state.is_blank or name in runner.report.datasets or storage.problem_of(name))
        for name, state in states.items()
    )
    if moved or waited or states.keys() - selected.keys():
        return True
    return any(request.dataset in selected for request in zone.requests().values())
