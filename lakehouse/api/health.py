"""The problems, and settling those that no task can."""

from fastapi import APIRouter, Depends
from pydantic import BaseModel, Field

from lakehouse.api.access import require_reader, require_token
from lakehouse.api.actions import Done
from lakehouse.api.common import REFUSALS, OneDataset, ThisDaemon
from lakehouse.status.model import Health, ProblemStatus, RemovedOnboarding
from tasks.onboarding import dismissals

router = APIRouter(prefix="/api/v1", responses=REFUSALS)


class Verdict(BaseModel):
    health: Health = Field(description="ok only if there is no problem, and no load is due.")
    is_starting: bool = Field(description="Whether the tasks have yet to start, so that little is known.")
    problems: list[ProblemStatus]
    removed: list[RemovedOnboarding]


@router.get("/health", dependencies=[Depends(require_reader)], tags=["status"])
def verdict(daemon: ThisDaemon) -> Verdict:
    """The same problems as in lakehouse status, the metrics and the alerts."""
    return Verdict.model_validate(daemon.monitor.status(), from_attributes=True)


@router.post("/datasets/{table}/dismiss", dependencies=[Depends(require_token)], tags=["actions"])
def dismiss(daemon: ThisDaemon, found: OneDataset) -> Done:
    """Say that its drop, or its undecodable messages so far, have been seen."""
    onboarding, selected = found
    rejected = sum(each.rejected for each in daemon.monitor.status().datasets if each.table == selected.target)
    if not dismissals.dismiss(onboarding.zone(), selected, rejected):
        return Done(message=f"{selected.name} has nothing to dismiss.")
    return Done(message=f"{selected.name} is dismissed.")
