"""`lakehouse pipe render`: the project file, with a template's instances written out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from connectors.errors import LakehouseError, Problem
from lakehouse.config.mistakes import read_file
from lakehouse.config.project import Project
from lakehouse.config.templates.instances import Templated
from lakehouse.config.yaml_tree import Expanded, read_tree


def rendered(project: Project, path: Path, name: str, settings: Mapping[str, str]) -> tuple[str, dict[str, Problem]]:
    """With the faults of the instances that it lacks. What came from the environment is still read from there."""
    file: Any = read_tree(read_file(path)).value
    entry = project.pipes.get(name) or project.templated_onboardings.get(name)
    if entry is None:
        known = ", ".join([*project.pipes, *project.templated_onboardings]) or "none"
        raise LakehouseError(f"There is no pipe, or onboarding with a template, called {name}.", f"There are: {known}.")
    section, faults = "pipes" if name in project.pipes else "onboardings", {}
    if not isinstance(entry, Templated):
        own = file[section][name]
        definitions = {name: own | ({"variables": own.get("variables", {}) | dict(settings)} if settings else {})}
    else:
        tree, definitions = entry.template()[1], {}
        for instance, each in entry.definitions(section.removesuffix("s"), settings).items():
            checked = entry.pipe(instance, each, tree) if section == "pipes" and isinstance(each, dict) else each
            if isinstance(checked, Problem):
                faults[instance] = checked
            else:
                definitions[instance] = each
    file[section] = definitions | {other: each for other, each in file[section].items() if other != name}
    return yaml.safe_dump(_as_written(file), sort_keys=False, allow_unicode=True, width=120), faults


def _as_written(node: object) -> object:
    if isinstance(node, dict):
        return {str(key): _as_written(each) for key, each in node.items()}
    if isinstance(node, list):
        return list(map(_as_written, node))
    return node.written if isinstance(node, Expanded) else str(node).replace("${", "$${")
