"""From names on the command line, or in the project file, to the pipes that they stand for."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches

from pydantic import TypeAdapter, ValidationError

from connectors.errors import LakehouseError, Problem
from connectors.lake.store import Store
from lakehouse.project import Project
from lakehouse.templates.instances import Templated
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import RunLog
from tasks.selection.rules import parse_pattern

Pipes = dict[str, Pipe | Problem]
"""By name. An instance of a template may have a fault in the place of its pipe."""
_NAMES = TypeAdapter(list[str])


def pipes_named(project: Project, names: Sequence[str], settings: Mapping[str, str]) -> Pipes:
    """A name may be a pipe's, a template's use, one of its instances, or a pattern with %."""
    found: Pipes = {}
    for name in names:
        matches = parse_pattern(name).matches
        own = {
            each: entry for each, entry in project.pipes.items() if (matches("", each) if "%" in name else each == name)
        }
        chosen = {each: pipe for entry in own.values() for each, pipe in instances_of(project, entry, settings).items()}
        for use, entry in project.pipes.items() if not own else ():
            if isinstance(entry, Templated) and entry.use.for_each and name.startswith(use):
                chosen |= {
                    each: pipe for each, pipe in instances_of(project, entry, settings).items() if matches("", each)
                }
        if not chosen and not own:
            close = get_close_matches(name, project.pipes, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The pipes are: {', '.join(project.pipes) or 'none'}."
            raise LakehouseError(f"There is no pipe {name}.", hint)
        found |= chosen
    return found


def instances_of(project: Project, entry: Pipe | Templated, settings: Mapping[str, str]) -> Pipes:
    if isinstance(entry, Templated):
        taken = Problem(cause="Another pipe has this instance's name.", remedy="Rename one of them.")
        return {
            (f"{entry.name}-{name}"[:63] if is_taken else name): taken if is_taken else pipe
            for name, pipe in entry.pipes(settings).items()
            for is_taken in [name != entry.name and name in project.pipes]
        }
    own = entry.settings
    for name in settings.keys() - {*own.variables, *re.findall(r"\$(\w+)", own.model_dump_json())}:
        raise LakehouseError(f"{entry.name} has no variable {name}.", f"Its SQL would name it as ${name}.")
    return {entry.name: replace(entry, settings=own.model_copy(update={"variables": own.variables | dict(settings)}))}


def note_instances(entry: Pipe | Templated, names: Sequence[str]) -> None:
    """So that the status need not read for_each."""
    if isinstance(entry, Templated) and entry.use.for_each:
        entry.around.store().replace(_key(entry.name), json.dumps(list(names)).encode())


def noted_instances(store: Store, entry: Pipe | Templated) -> list[str]:
    with suppress(ValidationError):
        if isinstance(entry, Templated) and entry.use.for_each:
            return _NAMES.validate_json(store.read(_key(entry.name)) or b"") or [entry.name]
    return [entry.name]


def record_fault(store: Store, name: str, trigger: str, problem: Problem) -> None:
    """An instance that cannot be made has failed, like any other."""
    with RunLog(store, name).running("duplicate", trigger):
        raise LakehouseError(problem.cause, problem.remedy)


def _key(name: str) -> str:
    return f"_pipes/{name}/instances.json"
