"""Acting on tasks and datasets."""

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel

from connectors.errors import LakehouseError
from lakehouse.api.access import REFUSALS, OneDataset, ThisDaemon, require_token
from lakehouse.daemon.daemon import Daemon
from lakehouse.daemon.task_runner import TaskRunner
from tasks.onboarding import answers

router = APIRouter(prefix="/api/v1", dependencies=[Depends(require_token)], responses=REFUSALS, tags=["actions"])


class Done(BaseModel):
    """The answer to an action, in words for a person."""

    message: str


@router.get("/token")
async def check_token() -> Done:
    """Does nothing, so that a token can be tried."""
    return Done(message="The token is right.")


@router.post("/onboardings/{name}/prepare")
def prepare(daemon: ThisDaemon, name: str) -> Done:
    """Check the source and the lake, and take in the tables that match the rules now."""
    onboarding = next((each for each in daemon.project.onboardings if each.name == name), None)
    if onboarding is None:
        raise HTTPException(404, "There is no such onboarding.")
    daemon.prepare_again(onboarding)
    return Done(message=f"{name} is prepared.")


@router.post("/tasks/{name}/start")
def start(daemon: ThisDaemon, name: str) -> Done:
    with daemon.lock:
        daemon.supervisor.start([_runner(daemon, name).task.name])
    return Done(message=f"{name} has started.")


@router.post("/tasks/{name}/stop", status_code=202)
def stop(daemon: ThisDaemon, name: str) -> Done:
    """It stays stopped until it is started, its onboarding is edited, or the daemon starts again."""
    _runner(daemon, name).stop()
    return Done(message=f"{name} is stopping.")


@router.post("/datasets/{table}/resume")
def resume_dataset(daemon: ThisDaemon, found: OneDataset) -> Done:
    was_waiting = answers.resume(*found, daemon.supervisor.reports)
    return Done(
        message=f"{found[1].source_name} will go on." if was_waiting else f"{found[1].source_name} was not waiting."
    )


@router.post("/datasets/{table}/reload", status_code=202)
def reload(found: OneDataset) -> Done:
    onboarding, selected = found
    zone = onboarding.zone()
    if not any(each.dataset == selected.name and each.is_whole for each in zone.requests().values()):
        zone.request(selected.name, "a person asked for it", is_precaution=True)
    return Done(message=f"{selected.source_name} will be reloaded and compared.")


@router.post("/datasets/{table}/verify", status_code=202)
def verify(daemon: ThisDaemon, found: OneDataset) -> Done:
    """The dataset's is_verifying is true until the result appears as its last_verification."""
    daemon.supervisor.verifications.ask(found[0], found[1].name)
    return Done(message=f"{found[1].source_name} is being verified.")


@router.post("/datasets/{table}/dismiss")
def dismiss(daemon: ThisDaemon, found: OneDataset) -> Done:
    """Say that its drop, or its undecodable messages so far, have been seen."""
    onboarding, selected = found
    rejected = sum(each.rejected for each in daemon.monitor.status().datasets if each.table == selected.target)
    if not answers.dismiss(onboarding.zone(), selected, rejected):
        return Done(message=f"{selected.source_name} has nothing to dismiss.")
    return Done(message=f"{selected.source_name} is dismissed.")


def _runner(daemon: Daemon, name: str) -> TaskRunner:
    if not daemon.supervisor.has_started:
        raise LakehouseError("The daemon is still starting.", "Try again.")
    if runner := daemon.supervisor.runners.get(name):
        return runner
    raise HTTPException(404, "This daemon runs no such task.")
