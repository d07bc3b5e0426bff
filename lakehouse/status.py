"""Tasks and datasets, from the landing zone: it works with the source or the daemon down."""

import threading
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from connectors.errors import LakehouseError, Problem
from lakehouse.project import Project
from tasks.landing_zone.records import START, Checkpoint
from tasks.onboarding import Onboarding, Task
from tasks.reports import Counts, DatasetReport, Report, Verification, read_report, read_verifications
from tasks.selection.selection import METHODS, Method, Selected, Selection

_SOURCE_WAIT = 3.0

DatasetState = Literal["waiting", "loading", "storing", "current", "suspended", "error", "dropped"]


class TaskStatus(BaseModel):
    name: str
    onboarding: str
    kind: str
    state: Literal["running", "retrying", "stopped"]
    datasets: int
    last_record_at: datetime | None
    retained_log_bytes: int | None
    waiting_for: str | None
    error: Problem | None


class DatasetStatus(Counts):
    name: str
    onboarding: str
    table: str
    method: Method
    reason: str
    state: DatasetState
    load_reason: str | None
    load_rows: int | None
    load_estimate: int | None
    loaded_at: datetime | None
    waiting_for: str | None
    last_verification: Verification | None
    error: Problem | None
    upkeep_error: Problem | None


class EventStatus(BaseModel):
    time: datetime | None
    onboarding: str
    dataset: str | None
    text: str


class Status(BaseModel):
    tasks: list[TaskStatus] = []
    datasets: list[DatasetStatus] = []
    events: list[EventStatus] = []
    """The latest loads, schema changes and gaps."""
    later_matches: dict[str, list[str]] = {}
    """By onboarding: tables that match its rules, but came after it was prepared."""
    unprepared: list[str] = []


def read_status(project: Project) -> Status:
    status = Status()
    for onboarding in project.onboardings:
        _add(status, onboarding)
    return status


def _add(status: Status, onboarding: Onboarding) -> None:
    zone = onboarding.zone()
    selection = zone.selection()
    if selection is None:
        status.unprepared.append(onboarding.name)
        return
    verifications = read_verifications(zone)
    for method in METHODS:
        selected = selection.served_by(method)
        if not selected:
            continue
        log = zone.log(method).refresh()
        tasks = [task for task in onboarding.tasks if task.method == method]
        landing, storage = reports = [read_report(zone, task) for task in tasks]
        if method == "cdc" and not landing.is_running:
            landing.retained_bytes = _ask_retained_bytes(onboarding, selection)
        status.tasks += [_task(task, report, log, len(selected)) for task, report in zip(tasks, reports, strict=True)]
        status.datasets += [
            _dataset(onboarding, each, log, landing, storage, verifications.get(name))
            for name, each in selected.items()
        ]
        status.events += [
            EventStatus(time=_time(each.time), onboarding=onboarding.name, dataset=each.dataset, text=each.text)
            for each in log.events
        ]
        if later := [name for name in landing.later_matches if name not in selection.datasets]:
            status.later_matches.setdefault(onboarding.name, later)


def _ask_retained_bytes(onboarding: Onboarding, selection: Selection) -> int | None:
    """A stopped task is when the source's log grows, and only the source knows by how much."""
    answers: list[int | None] = []

    def ask() -> None:
        with suppress(LakehouseError), closing(onboarding.source(selection)) as source:
            answers.append(source.log.retained_bytes() if source.log else None)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_SOURCE_WAIT)
    return answers[0] if answers else None


def _task(task: Task, report: Report, log: Checkpoint, datasets: int) -> TaskStatus:
    return TaskStatus(
        name=task.name,
        onboarding=task.onboarding.name,
        kind=task.kind,
        state="stopped" if not report.is_running else "retrying" if report.problem else "running",
        datasets=datasets,
        last_record_at=_time(log.time) if task.role == "landing" else None,
        retained_log_bytes=report.retained_bytes,
        waiting_for=report.waiting_for if report.is_running else None,
        error=report.problem,
    )


def _dataset(
    onboarding: Onboarding,
    selected: Selected,
    log: Checkpoint,
    landing: Report,
    storage: Report,
    verification: Verification | None,
) -> DatasetStatus:
    name = selected.name
    landed, stored = (report.datasets.get(name, DatasetReport()) for report in (landing, storage))
    state = log.states.get(name)
    is_loading = landing.is_running and landed.loaded_rows is not None
    conditions: dict[DatasetState, object] = {
        "suspended": stored.suspended,
        "error": stored.problem or landed.problem,
        "dropped": state and state.gone,
        "loading": is_loading,
        "waiting": state is None or state.epoch != selected.epoch or state.due or stored.has_gap,
        "storing": log.heads.get(name, START) > stored.passed,
        "current": True,
    }
    return DatasetStatus(
        **(stored.counts or Counts()).model_dump(),
        name=name,
        onboarding=onboarding.name,
        table=selected.target,
        method=selected.method,
        reason=selected.reason,
        state=next(key for key, holds in conditions.items() if holds),
        load_reason=state.due.reason if state and state.due else None,
        load_rows=landed.loaded_rows if is_loading else None,
        load_estimate=landed.estimated_rows if is_loading else None,
        loaded_at=_time(state.loaded_at if state else None),
        waiting_for=landed.waiting_for if is_loading else None,
        last_verification=verification,
        error=stored.problem or landed.problem,
        upkeep_error=stored.upkeep_problem,
    )


def _time(microseconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(microseconds / 1e6, UTC) if microseconds else None
