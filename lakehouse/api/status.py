"""Status and history. None of it holds a row's values or a secret."""

import time
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, Field, TypeAdapter

from connectors.errors import Problem
from connectors.sql.quoting import qualified_name
from lakehouse.api.access import REFUSALS, OneDataset, ThisDaemon, require_reader
from lakehouse.api.metrics import exposition
from lakehouse.status import model
from tasks.header_columns import lake_names
from tasks.onboarding.rates import Rates

router = APIRouter(dependencies=[Depends(require_reader)], responses=REFUSALS, tags=["status"])
_Limit = Annotated[int, Query(ge=1, le=1000)]
_DATASETS = TypeAdapter(list[model.DatasetStatus])
_POINTS = 120


class OnboardingOverview(BaseModel):
    """One onboarding, as the dashboard's first page lists it."""

    name: str
    description: str
    source: str
    source_kind: str
    is_prepared: bool
    later_matches: list[str]
    rows_per_second: float | None = Field(description="Stored in the last few seconds. Null if it is unknown.")
    rates: Rates | None = Field(description="What its tasks ask of the lake. Null while none is running.")
    error: Problem | None


class Overview(BaseModel):
    """The project and its onboardings, as the dashboard's first page shows them."""

    lake: str
    project_error: Problem | None = Field(description="Why the project file, as edited, is not in use.")
    status_store_error: str | None
    own_tasks: list[str] = Field(description="The tasks that this daemon can start and stop.")
    onboardings: list[OnboardingOverview]


class HealthSummary(BaseModel):
    """Whether all is well, and every problem."""

    health: model.Health = Field(description="ok only if there is no problem, and no load is due.")
    is_starting: bool = Field(description="Whether the tasks have yet to start, so that little is known.")
    problems: list[model.ProblemStatus]
    removed: list[model.RemovedOnboarding]


class TaskRun(BaseModel):
    """One start of a task, and how it ended."""

    task: str
    host: str
    pid: int
    time: datetime
    ended: datetime | None = Field(description="Null while it runs, or if it was killed.")
    error: str | None


class LagSample(BaseModel):
    """An onboarding's greatest lag and its throughput, at one time."""

    onboarding: str
    time: float
    lag: float
    rows_per_second: float


class ColumnDetail(BaseModel):
    """A column, with its type in the lake and at the source."""

    name: str
    type: str
    source_type: str
    is_key: bool


class DatasetDetail(model.DatasetStatus):
    """A dataset's status, with its columns, problems and recent events."""

    history: bool
    problems: list[model.ProblemStatus]
    key: list[str] = Field(description="The key's columns, in the key's own order. Empty if the dataset has none.")
    is_verifying: bool = Field(
        description="Whether this daemon is verifying it. last_verification is then the one before."
    )
    verify_share: float | None = Field(description="How much of it that verification has read, from 0 to 1, if known.")
    columns: list[ColumnDetail]
    events: list[model.EventStatus]


@router.get("/api/v1/overview")
def overview(daemon: ThisDaemon) -> Overview:
    status, project = daemon.monitor.status(), daemon.project
    return Overview(
        lake=project.lake.location,
        project_error=daemon.monitor.project_error,
        status_store_error=daemon.supervisor.store.fault,
        own_tasks=list(daemon.supervisor.runners),
        onboardings=[
            OnboardingOverview(
                name=each.name,
                description=each.settings.description,
                source=each.settings.source,
                source_kind=each.url.partition("://")[0],
                is_prepared=each.name not in status.unprepared,
                later_matches=status.later_matches.get(each.name, []),
                rows_per_second=daemon.monitor.rates.get(each.name),
                rates=status.rates.get(each.name),
                error=status.faults.get(each.name),
            )
            for each in project.onboardings
        ],
    )


@router.get("/api/v1/health")
def verdict(daemon: ThisDaemon) -> HealthSummary:
    """The same problems as in lakehouse status, the metrics and the alerts."""
    return HealthSummary.model_validate(daemon.monitor.status(), from_attributes=True)


@router.get("/api/v1/tasks")
def tasks(daemon: ThisDaemon) -> list[model.TaskStatus]:
    return daemon.monitor.status().tasks


@router.get("/api/v1/mirrors")
def mirrors(daemon: ThisDaemon) -> list[model.MirrorStatus]:
    return daemon.monitor.status().mirrors


@router.get("/api/v1/datasets", response_model=list[model.DatasetStatus])
def datasets(daemon: ThisDaemon) -> Response:
    return Response(_DATASETS.dump_json(daemon.monitor.status().datasets), media_type="application/json")


@router.get("/api/v1/datasets/{table}")
def dataset(daemon: ThisDaemon, found: OneDataset) -> DatasetDetail:
    onboarding, selected = found
    status = daemon.monitor.status()
    own = next((each for each in status.datasets if each.table == selected.target), None)
    if own is None:
        raise HTTPException(404, "No dataset has that table.")
    schema = daemon.monitor.schema(onboarding, selected)
    verifications = daemon.supervisor.verifications
    is_verifying, verified = verifications.progress(onboarding.name, selected.name, own.last_verification)
    names = dict(zip(schema.names, lake_names(schema), strict=True))
    recent = daemon.supervisor.store.events(50, onboarding.name, [qualified_name(*each) for each in selected.names])
    return DatasetDetail(
        **vars(own.model_copy(update={"last_verification": verified})),
        is_verifying=is_verifying,
        verify_share=verifications.share_read(onboarding.name, selected.name),
        key=[names[name] for name in schema.key],
        problems=[each for each in status.problems if each.table == selected.target],
        history=selected.config.history,
        columns=[
            ColumnDetail(name=name, type=each.type, source_type=each.source_type, is_key=each.name in schema.key)
            for name, each in zip(lake_names(schema), schema.columns, strict=True)
        ],
        events=list(map(model.EventStatus.model_validate, recent)),
    )


@router.get("/api/v1/events")
def events(daemon: ThisDaemon, limit: _Limit = 100) -> list[model.EventStatus]:
    """Loads, schema changes, gaps, verifications, faults and recoveries, newest first."""
    return list(map(model.EventStatus.model_validate, daemon.supervisor.store.events(limit)))


@router.get("/api/v1/runs")
def runs(daemon: ThisDaemon, limit: _Limit = 100) -> list[TaskRun]:
    """Each start of a task, newest first."""
    return list(map(TaskRun.model_validate, daemon.supervisor.store.runs(limit)))


@router.get("/api/v1/samples")
def samples(daemon: ThisDaemon, seconds: Annotated[int, Query(ge=60, le=172_800)] = 900) -> list[LagSample]:
    """Each onboarding's greatest lag and its throughput, over the last `seconds`."""
    store, now = daemon.supervisor.store, time.time()
    # A range that is longer than the samples go back keeps their detail. Whole seconds keep the steps still.
    span = now - (store.first_sample_time(now - seconds) or now)
    step = min(seconds / _POINTS, 1 + span // _POINTS)
    return list(map(LagSample.model_validate, store.samples(now - seconds, step)))


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(daemon: ThisDaemon) -> Response:
    text = exposition(daemon.monitor.status())
    return Response(text, media_type="text/plain; version=0.0.4")
