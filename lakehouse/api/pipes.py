"""Pipes and the catalog."""

import re
import threading
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, Field

from connectors.errors import Problem
from lakehouse.api.access import REFUSALS, ThisDaemon, require_reader, require_token
from lakehouse.api.actions import Done
from lakehouse.pipes.catalog import search_catalog
from lakehouse.pipes.instances import made, pipes_named, recent_runs
from lakehouse.pipes.worker import preview_apart
from lakehouse.status.model import PipeStatus
from tasks.pipes.catalog import Resource
from tasks.pipes.job import Sample
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import Run
from tasks.pipes.settings import PipeSettings, StepSettings

router = APIRouter(prefix="/api/v1", dependencies=[Depends(require_reader)], responses=REFUSALS)
_SIGNED = [Depends(require_token)]
_previews = threading.BoundedSemaphore(2)


class Node(BaseModel):
    """A source, a step or a target of a pipe."""

    name: str
    kind: str
    label: str
    inputs: list[str]
    has_preview: bool


class Graph(BaseModel):
    """The way that rows take through a pipe."""

    action: str
    nodes: list[Node] = Field(description="Each comes after its inputs.")


def _known(daemon: ThisDaemon, name: str) -> str:
    if name not in daemon.project.pipes and all(each.name != name for each in daemon.monitor.status().pipes):
        raise HTTPException(404, "There is no such pipe.")
    return name


def _pipe(daemon: ThisDaemon, name: Annotated[str, Depends(_known)]) -> Pipe:
    """For a template's use, its first instance that can be made."""
    pipes = sorted(pipes_named(daemon.project, name, {}).values(), key=lambda each: isinstance(each, Problem))
    return made(next(iter(pipes), Problem(cause="for_each has no rows.")))


_Name = Annotated[str, Depends(_known)]
_Pipe = Annotated[Pipe, Depends(_pipe)]


@router.get("/pipes", tags=["status"])
def pipes(daemon: ThisDaemon) -> list[PipeStatus]:
    return daemon.monitor.status().pipes


@router.get("/pipes/{name}/graph", tags=["status"])
def graph(pipe: _Pipe) -> Graph:
    settings = pipe.settings
    nodes = [
        Node(name=name, kind=each.kind, label=each.label, inputs=[], has_preview=True)
        for name, each in settings.sources.items()
    ]
    for name, step in settings.named_steps.items():
        inputs = _inputs(settings, name, [each.name for each in nodes])
        nodes.append(Node(name=name, kind=step.kind, label=_label(step), inputs=inputs, has_preview=True))
    last = [nodes[-1].name] if settings.steps else list(settings.sources)
    checks = [each.name for each in nodes if each.kind == "validate"]
    for kind, target, inputs in (("target", settings.target, last), ("invalid", settings.invalid, checks)):
        if target:
            nodes.append(Node(name=f"({kind})", kind=kind, label=str(target), inputs=inputs, has_preview=False))
    return Graph(action=settings.action, nodes=nodes)


@router.get("/pipes/{name}/runs", tags=["status"])
def runs(daemon: ThisDaemon, name: _Name, limit: Annotated[int, Query(ge=1, le=100)] = 10) -> list[Run]:
    """Newest first. A template's use has those of its instances."""
    return recent_runs(daemon.project, name, limit)


@router.get("/pipes/{name}/preview", tags=["rows"], dependencies=_SIGNED)
def preview(pipe: _Pipe, step: str | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> Sample:
    """Some of a source's or step's rows. What a later privacy step protects is protected already, or withheld."""
    with _previews:
        return preview_apart(pipe, step, limit)


@router.post("/pipes/{name}/run", tags=["actions"], dependencies=_SIGNED, status_code=202)
def run(daemon: ThisDaemon, name: _Name) -> Done:
    """A template's use runs each of its instances. One that cannot be made has a failed run on record."""
    return Done(message=daemon.scheduler.ask(name))


@router.get("/catalog", tags=["status"], response_model_exclude={"__all__": {"target"}})
def catalog(daemon: ThisDaemon, search: str = "", tag: str | None = None) -> list[Resource]:
    """Tables, exports and tagged sources."""
    return search_catalog(daemon.project, search.split(), [tag] if tag else [])


def _inputs(settings: PipeSettings, name: str, earlier: list[str]) -> list[str]:
    step, before = settings.named_steps[name], settings.input_of(name)
    if not step.sql:
        return [before] if before else earlier
    words = set(re.findall(r"[\w-]+", step.sql.casefold()))
    return [each for each in earlier if each.casefold() in words or (each == before and "previous" in words)]


def _label(step: StepSettings) -> str:
    """Not its SQL, which may have a value from the environment in it."""
    if step.privacy:
        return ", ".join(f"{column}: {rule.method}" for column, rule in step.privacy.items())
    if step.checks:
        return f"{len(step.checks)} rule{'s' * (len(step.checks) > 1)}"
    return step.python or ", ".join(step.select or step.rename or ())
