"""From names on the command line, or in the project file, to the pipes that they stand for."""

import json
import re
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from operator import attrgetter, itemgetter

from pydantic import TypeAdapter, ValidationError

from connectors.errors import LakehouseError, Problem, did_you_mean, explain
from connectors.object_store.store import ObjectStore
from lakehouse.config.project import Project
from lakehouse.config.templates.instances import Templated
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import BusyError, Run, RunLog, announce, folder_of
from tasks.pipes.settings import NotifySettings
from tasks.selection.rules import parse_pattern

Pipes = dict[str, Pipe | Problem]
"""By name. An instance of a template may have a fault in the place of its pipe."""
_NAMES = TypeAdapter(list[str])


def made(pipe: Pipe | Problem) -> Pipe:
    """Raises the fault of an instance that could not be made."""
    if isinstance(pipe, Problem):
        raise LakehouseError(pipe.cause, pipe.remedy)
    return pipe


def pipes_named(project: Project, name: str, settings: Mapping[str, str]) -> Pipes:
    """The name may be a pipe's, a template's use, one of its instances, or a pattern with %."""
    return _chosen(project, name, lambda entry: instances_of(project, entry, settings))


def pipes_to_run(project: Project, name: str, settings: Mapping[str, str], trigger: str) -> Pipes:
    """Like `pipes_named`, for a run: the status lists the instances, and any that cannot be made has failed."""
    pipes = _chosen(project, name, lambda entry: listed_instances(project, entry, settings))
    for instance, each in pipes.items():
        if isinstance(each, Problem):
            record_fault(project, instance, trigger, each)
    return pipes


def listed_instances(project: Project, entry: Pipe | Templated, settings: Mapping[str, str]) -> Pipes:
    """Makes them, and notes their names so that the status need not read for_each.

    If the template or for_each cannot be read, that is a fault of the use itself, and the earlier instances stay.
    """
    if isinstance(entry, Pipe):
        return instances_of(project, entry, settings)
    store = entry.env.store()
    noted = noted_instances(store, entry)
    try:
        pipes = instances_of(project, entry, settings)
        names = list(pipes)
    except Exception as error:
        pipes, names = {entry.name: explain(error)}, list(dict.fromkeys([entry.name, *noted]))
    if entry.use.for_each and names != noted:
        store.replace(_key(entry.name), json.dumps(names).encode())
    return pipes


def instances_of(project: Project, entry: Pipe | Templated, settings: Mapping[str, str]) -> Pipes:
    if isinstance(entry, Templated):
        fault = Problem(cause="Another pipe has this instance's name.", remedy="Rename one of them.")
        pipes = entry.pipes(settings)
        taken = _taken(project, entry, pipes.keys())
        return {
            (f"{entry.name}-{name}"[:63] if name in taken else name): fault if name in taken else pipe
            for name, pipe in pipes.items()
        }
    own = entry.settings
    for name in settings.keys() - {*own.variables, *re.findall(r"\$(\w+)", own.model_dump_json())}:
        raise LakehouseError(f"{entry.name} has no variable {name}.", f"Its SQL would name it as ${name}.")
    return {entry.name: replace(entry, settings=own.model_copy(update={"variables": own.variables | dict(settings)}))}


def noted_instances(store: ObjectStore, entry: Pipe | Templated) -> list[str]:
    with suppress(ValidationError):
        if isinstance(entry, Templated) and entry.use.for_each:
            return _NAMES.validate_json(store.read(_key(entry.name)) or b"") or [entry.name]
    return [entry.name]


def recent_runs(project: Project, name: str, count: int) -> list[Run]:
    """Newest first. A template's use has those of its instances."""
    store = project.store()
    names = {name, *(noted_instances(store, project.pipes[name]) if name in project.pipes else ())}
    logs = [(last.started, log) for log in (RunLog(store, each) for each in names) if (last := log.latest())]
    runs = (run for _, log in nlargest(count, logs, itemgetter(0)) for run in log.recent(count))
    return list(runs) if len(logs) == 1 else nlargest(count, runs, attrgetter("started"))


def record_fault(project: Project, name: str, trigger: str, problem: Problem) -> None:
    """A pipe that cannot begin has failed, like any other. A schedule's repeated tries count once."""
    log = RunLog(project.store(), name)
    if trigger == "schedule" and (last := log.latest()) and not last.has_begun and last.error == problem:
        return
    # An earlier run may still be under way, with the settings that it began with.
    with suppress(BusyError):
        with log.running("duplicate", trigger) as running:
            running.run.has_begun = False
            raise LakehouseError(problem.cause, problem.remedy)
        announce(_notify_of(project, name), running.run)


def _notify_of(project: Project, name: str) -> NotifySettings | None:
    for entry in project.pipes.values():
        if name in noted_instances(project.store(), entry):
            return entry.settings.notify if isinstance(entry, Pipe) else entry.shared().notify
    return None


def _chosen(project: Project, name: str, make: Callable[[Pipe | Templated], Pipes]) -> Pipes:
    matches = parse_pattern(name).matches
    own = [entry for each, entry in project.pipes.items() if (matches("", each) if "%" in name else each == name)]
    chosen = {each: pipe for entry in own for each, pipe in make(entry).items()}
    for use, entry in project.pipes.items() if not own else ():
        if isinstance(entry, Templated) and entry.use.for_each and name.startswith((f"{use}_", f"{use[:50]}-")):
            chosen |= {each: pipe for each, pipe in make(entry).items() if each == use or matches("", each)}
    if not chosen and not own:
        hint = did_you_mean(name, project.pipes, f"The pipes are: {', '.join(project.pipes) or 'none'}.")
        raise LakehouseError(f"There is no pipe {name}.", hint)
    return chosen


def _taken(project: Project, entry: Templated, names: Set[str]) -> set[str]:
    """The row eu_a of prices, and the row a of prices_eu, would share their runs. The longer use has the name."""
    taken = set(project.pipes) - {entry.name}
    for use, other in project.pipes.items():
        is_longer = isinstance(other, Templated) and len(use) > len(entry.name)
        if is_longer and any(name.startswith(f"{use}_") for name in names):
            with suppress(LakehouseError):
                taken |= instances_of(project, other, {}).keys()
    return taken


def _key(name: str) -> str:
    return f"{folder_of(name)}/instances.json"
