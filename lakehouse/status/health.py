"""The one verdict on health. The command line, the API, the dashboard, metrics and alerts all show this list.

Nothing here does any I/O.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

from connectors.errors import Problem
from lakehouse.config.settings import AlertSettings
from lakehouse.status import model

_OVERDUE = timedelta(minutes=1)
_WARNINGS: set[model.ProblemKind] = {
    *("project_file", "status_store", "daemon_stopped", "unprepared", "task_stopped", "waiting", "lag"),
    *("suspended", "dropped", "left_cdc", "upkeep", "rule", "unverified", "mirror_lag", "idle_slot"),
}


@dataclass(frozen=True)
class Limits:
    """The thresholds past which lag and retained log are problems."""

    alerts: AlertSettings
    is_open: Callable[[model.ProblemStatus], bool] = lambda _: False
    """Whether a problem has been announced, and its end has not."""

    def is_passed(self, problem: model.ProblemStatus, value: float, limit: float) -> bool:
        # An announced problem ends well below its limit, so that a value that hovers there is announced once.
        return value > limit * (0.5 if self.is_open(problem) else 1)


def judge(status: model.Status, limits: Limits) -> model.Status:
    """The status, with its problems and its verdict."""
    problems = problems_in(status, limits)
    return status.model_copy(update={"problems": problems, "health": verdict(status, problems)})


def problems_in(status: model.Status, limits: Limits) -> list[model.ProblemStatus]:
    """Errors first, and otherwise causes before their effects."""
    problems = [*_of_the_project(status), *map(_of_a_removed_onboarding, status.removed)]
    for slot in status.idle_slots:
        problems += _of_an_idle_slot(slot, limits)
    for task in status.tasks:
        problems += _of_a_task(task, status, limits)
    for dataset in status.datasets:
        problems += _of_a_dataset(dataset)
    for name in dict.fromkeys(task.onboarding for task in status.tasks):
        problems += _delays(name, status, limits)
    for mirror in status.mirrors:
        problems += _of_a_mirror(mirror, status, limits)
    for pipe in status.pipes:
        problems += _of_a_pipe(pipe, limits)
    return sorted(problems, key=lambda each: each.severity != "error")


def verdict(status: model.Status, problems: Sequence[model.ProblemStatus]) -> model.Health:
    if problems:
        return "error" if any(each.severity == "error" for each in problems) else "warning"
    if status.is_starting:
        return "starting"
    return "loading" if any(map(_is_to_be_loaded, status.datasets)) else "ok"


def _is_to_be_loaded(dataset: model.DatasetStatus) -> bool:
    """A first load counts until it has been stored."""
    return dataset.state in ("waiting", "loading") or (dataset.state == "storing" and dataset.updated_to is None)


def _problem(kind: model.ProblemKind, topic: str, subject: str, problem: Problem, **more: Any) -> model.ProblemStatus:
    more.setdefault("recovery", f"{subject} is working again.")
    more["severity"] = "warning" if kind in _WARNINGS else "error"
    return model.ProblemStatus(kind=kind, topic=topic, subject=subject, **problem.model_dump(), **more)


def _of_the_project(status: model.Status) -> Iterator[model.ProblemStatus]:
    for subject, problem in status.lake_errors.items():
        yield _problem("lake", subject, subject, problem)
    for name, problem in status.faults.items():
        yield _problem("onboarding", "onboarding", name, problem, onboarding=name)
    if status.project_error:
        subject, recovery = "The edited project file is not in use", "The project file is in use again."
        yield _problem("project_file", "project file", subject, status.project_error, recovery=recovery)
    if status.status_store_error:
        problem = Problem(cause=f"It cannot be used: {status.status_store_error}", remedy="No data depends on it.")
        yield _problem("status_store", "status store", "The status store", problem)
    # Only tasks say that a daemon on another machine is there, but a schedule that is not kept says that none is.
    overdue = (
        each.next_run and each.state != "running" and each.next_run < status.time - _OVERDUE for each in status.pipes
    )
    if status.daemon == "stopped" and (not all(each.runs_once for each in status.tasks) or any(overdue)):
        problem = Problem(
            cause="The daemon is not running.", remedy="Until lakehouse run, the tables stay as they are."
        )
        yield _problem("daemon_stopped", "daemon", "The daemon", problem, is_alerted=False)
    for name in status.unprepared if not status.is_starting else ():
        if name not in status.faults:
            problem = Problem(cause=f"{name} has not been prepared.", remedy="lakehouse run starts it.")
            yield _problem("unprepared", "unprepared", name, problem, onboarding=name, recovery=f"{name} is prepared.")


def _of_a_removed_onboarding(removed: model.RemovedOnboarding) -> model.ProblemStatus:
    name, slot = removed.name, f"its replication slot {removed.slot}"
    what = "has moved to another database" if removed.is_replaced else "is no longer in the project file"
    argument = removed.slot if removed.is_replaced else name
    if removed.retained_log_bytes is not None:
        fact = f"{slot} keeps {decimal(removed.retained_log_bytes)} of log on {removed.connection}, and that will grow"
        advice = "" if removed.is_replaced else ", or put the onboarding back"
    else:
        fact = f"{slot} may still be on the {removed.source}. How much log it keeps is unknown"
        fact += f". {removed.error.cause.removesuffix('.')}" if removed.error else ""
        advice = ", with --url if the file has no connection to that database, or --forget if it is gone"
    problem = Problem(cause=f"{name} {what}, but {fact}.", remedy=f"Run lakehouse teardown {argument}{advice}.")
    recovery = f"{name} no longer leaves an unused replication slot."
    return _problem("removed_onboarding", f"removed {argument}", name, problem, onboarding=name, recovery=recovery)


def _of_an_idle_slot(slot: model.IdleSlot, limits: Limits) -> Iterator[model.ProblemStatus]:
    """It may be a healthy project's that cron runs, so only its size can be a problem, and no drop is advised."""
    remedy = "Have its own project run it. If no project has it any more, see An unused replication slot, in the docs."
    recovery = f"The source of {slot.name} retains little log again."
    said = Problem(cause=str(slot), remedy=remedy)
    problem = _problem("idle_slot", f"idle {slot.name}", slot.name, said, recovery=recovery)
    if limits.is_passed(problem, slot.retained_log_bytes, limits.alerts.retained_log):
        yield problem


def _of_any_task(
    task: model.TaskStatus | model.MirrorStatus, topic: str, status: model.Status
) -> Iterator[model.ProblemStatus]:
    about = {"onboarding": task.onboarding, "task": task.name}
    is_explained = status.daemon == "stopped" or status.is_starting or task.onboarding in status.faults
    if task.error:
        yield _problem("task", topic, task.name, task.error, **about)
    elif task.state == "stopped" and not (is_explained or task.runs_once):
        remedy = f"Start it in the dashboard, or with lakehouse run {task.name}."
        problem, recovery = Problem(cause=f"{task.name} is stopped.", remedy=remedy), f"{task.name} is running again."
        yield _problem("task_stopped", f"stopped {topic}", task.name, problem, recovery=recovery, **about)


def _of_a_task(task: model.TaskStatus, status: model.Status, limits: Limits) -> Iterator[model.ProblemStatus]:
    yield from _of_any_task(task, f"task {task.kind}", status)
    if task.kind != "landing":
        return
    subject, size, limit = f"The source of {task.onboarding}", task.retained_log_bytes, limits.alerts.retained_log
    cause = f"{subject} retains {'an unknown amount' if size is None else decimal(size)} of log for us."
    said = Problem(cause=cause, remedy=f"Start {task.name}, or mend what holds it up.")
    recovery = f"{subject} retains little log again."
    problem = _problem("retained_log", "retained log", subject, said, onboarding=task.onboarding, recovery=recovery)
    # Not knowing, as when the source is down, is no recovery.
    if limits.is_passed(problem, limit if size is None else size, limit):
        yield problem


def _of_a_dataset(dataset: model.DatasetStatus) -> Iterator[model.ProblemStatus]:
    def about(kind: model.ProblemKind, topic: str, problem: Problem, recovery: str) -> model.ProblemStatus:
        subject = f"{dataset.name} of {dataset.onboarding}"
        where = {"onboarding": dataset.onboarding, "dataset": dataset.name, "table": dataset.table}
        return _problem(kind, f"{topic} {dataset.name}", subject, problem, recovery=f"{subject} {recovery}.", **where)

    if dataset.error:
        kind: model.ProblemKind = "suspended" if dataset.state == "suspended" else "dataset"
        yield about(kind, "error", dataset.error, "is working again")
    if dataset.upkeep_error:
        problem = Problem(cause=f"Its upkeep failed: {dataset.upkeep_error.cause}", remedy=dataset.upkeep_error.remedy)
        yield about("upkeep", "upkeep", problem, "has its upkeep again")
    if dataset.state == "dropped":
        if not dataset.is_dismissed:
            cause = "The source no longer has it: it was dropped or renamed. Its tables stay as they were."
            problem = Problem(cause=cause, remedy=f"If that was meant, run lakehouse dismiss {dataset.table}.")
            yield about("dropped", "dropped", problem, "is no longer missed")
        return
    if dataset.has_left_cdc:
        problem = Problem(
            cause=f"It has left CDC, since {dataset.reason}. It is now only reloaded, "
            f"on the schedule {dataset.reload_schedule}, and its history misses what happens in between.",
            remedy="Undo that at the source, or accept it in the project file: set update_method: reload_and_compare "
            f"for {dataset.name} under onboardings.{dataset.onboarding}.datasets.",
        )
        yield about("left_cdc", "left CDC", problem, "is updated as the project file says again")
    if dataset.rejected and not dataset.is_dismissed:
        problem = Problem(
            cause=f"{dataset.rejected:,} messages could not be decoded. They are in {dataset.table}.",
            remedy=f"When you have looked at them, run lakehouse dismiss {dataset.table}.",
        )
        yield about("rejected", "rejected", problem, "has no new messages")
    for count in (each for each in dataset.validation if each.failed is None):
        cause = f"Nothing is checked by {count.rule} ({count.test}): it does not fit the columns."
        problem = Problem(cause=cause, remedy="Correct or remove it, under validate in the project file.")
        yield about("rule", f"rule {count.test}", problem, "no longer has a rule that does not fit")
    verified = dataset.last_verification
    if verified and verified.has_failed:
        cause = "It differed from the source when it was last verified."
        problem = Problem(cause=cause, remedy="Run lakehouse verify --repair, which reloads what differs.")
        yield about("different", "verify", problem, "equals the source again")
    if verified and verified.problem:
        remedy = f"{verified.problem.remedy} Then verify it again.".strip()
        problem = Problem(cause=f"It could not be verified: {verified.problem.cause}", remedy=remedy)
        yield about("unverified", "unverified", problem, "has been verified")


def _delays(name: str, status: model.Status, limits: Limits) -> Iterator[model.ProblemStatus]:
    """What an onboarding waits for, and its lag. Both are listed early, and alerted only past the limit."""
    tasks = [each for each in status.tasks if each.onboarding == name]
    datasets = [each for each in status.datasets if each.onboarding == name]
    # A topic with no messages waits too, but for nothing that a person could end.
    held = [each for each in datasets if each.waiting_for and each.load_rows is not None]
    runs_once = any(task.runs_once for task in tasks)
    # Of a run that must end, the tasks that have finished are left out.
    needed = [task for task in tasks if not (task.runs_once and task.state == "stopped")]
    is_working = bool(needed) and all(task.state == "running" and not task.waiting_for for task in needed)
    behind = _problem("lag", "lag", name, Problem(cause=""), onboarding=name, recovery=f"{name} has caught up.")
    if not limits.is_open(behind):
        # One in error is a problem of its own, and a first load takes as long as it takes.
        datasets = [d for d in datasets if not d.error and (d.updated_to or d.waiting_for or not is_working)]
    slowest = max(datasets, key=lambda each: each.lag_seconds or 0, default=None)
    pace = max(task.commit_interval_seconds or 0 for task in tasks)
    excess = max(((each.lag_seconds or 0) - (pace if each.method == "cdc" else 0) for each in datasets), default=0)
    is_alerted = limits.is_passed(behind, excess, limits.alerts.lag)

    waits = [f"{task.name} is waiting for {task.waiting_for}." for task in tasks if task.waiting_for]
    if held:
        more = f" and {len(held) - 1:,} more" if len(held) > 1 else ""
        waits.append(f"The load of {held[0].name}{more} is waiting for {held[0].waiting_for}.")
    if waits:
        problem = Problem(cause="\n".join(waits), remedy="It goes on by itself when that is over.")
        recovery = f"{name} is no longer waiting."
        yield _problem("waiting", "waiting", name, problem, onboarding=name, recovery=recovery, is_alerted=is_alerted)

    late = [each for each in datasets if each.is_late and each.load_rows is None and not status.is_starting]
    if slowest and (is_alerted or (late and not runs_once)):
        worst = slowest if is_alerted else max(late, key=lambda each: each.lag_seconds or 0)
        cause = f"{name} is {duration(worst.lag_seconds)} behind its source, at {worst.name}"
        if worst.method != "cdc" and worst.age_seconds is not None:
            cause += f", whose rows are {duration(worst.age_seconds)} old"
        remedy = "Mend its other problems, if it has any. Otherwise, see whether its files waiting are going down."
        if runs_once:
            remedy = "Run lakehouse run --once again. If a timer does that, set alerts.lag above its period."
        yield behind.model_copy(update={"cause": f"{cause}.", "remedy": remedy, "is_alerted": is_alerted})


def _of_a_mirror(mirror: model.MirrorStatus, status: model.Status, limits: Limits) -> Iterator[model.ProblemStatus]:
    name, topic = mirror.onboarding, f"mirror {mirror.name}"
    yield from _of_any_task(mirror, topic, status)
    for dataset, fault in mirror.dataset_errors.items():
        subject = f"{dataset} in {mirror.name}"
        yield _problem("mirror_dataset", f"{topic} {dataset}", subject, fault, onboarding=name, dataset=dataset)
    cause = f"{mirror.name} is {duration(mirror.lag_seconds)} behind its source."
    said = Problem(cause=cause, remedy="Check that it runs, and that Snowflake answers.")
    recovery = f"{mirror.name} has caught up."
    problem = _problem("mirror_lag", f"lag of {topic}", mirror.name, said, onboarding=name, recovery=recovery)
    # What the lake itself is behind is a problem of its own.
    stored = max((each.lag_seconds or 0 for each in status.datasets if each.onboarding == name), default=0)
    excused = mirror.interval_seconds + (0 if limits.is_open(problem) else stored)
    if limits.is_passed(problem, (mirror.lag_seconds or 0) - excused, limits.alerts.lag):
        yield problem


def _of_a_pipe(pipe: model.PipeStatus, limits: Limits) -> Iterator[model.ProblemStatus]:
    cut_off = Problem(cause="Its last run was cut off.", remedy="Run it again.")
    error = pipe.last_run.error if pipe.last_run else None
    problem = _problem("pipe", "run", pipe.name, error or cut_off, pipe=pipe.name)
    # Another try is no recovery until it has worked.
    if pipe.state in ("failed", "interrupted") or (pipe.state != "done" and limits.is_open(problem)):
        yield problem
    if pipe.read_in_clear:
        exposed = Problem(
            cause=f"What it wrote may have {', '.join(pipe.read_in_clear)} in clear, from before the privacy rule.",
            remedy=f"Once the lake has caught up, run lakehouse pipe run {pipe.name}.",
        )
        yield _problem("pipe", "privacy", pipe.name, exposed, pipe=pipe.name)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
