"""The project file: its sections, the checks between them, and the `Project` that it is loaded as."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote

from pydantic import AfterValidator, Field

from connectors.connection import Connection
from connectors.errors import LakehouseError, Problem, did_you_mean
from connectors.iceberg.settings import LakeSettings
from connectors.local_faults import LocalFolder, name_folder
from connectors.object_store.store import ObjectStore
from connectors.settings import Name, Settings
from connectors.sources.registry import kind_of
from connectors.targets.snowflake.account import parse_account
from lakehouse.config.mistakes import read_file, require_no_faults, validated
from lakehouse.config.settings import AlertSettings, ApiSettings, check_store_url
from lakehouse.config.templates.instances import Templated
from lakehouse.config.templates.settings import PipeUse, TemplateUse
from lakehouse.config.yaml_tree import Tree, read_tree
from tasks.onboarding.mirror_settings import Mirror, MirrorSettings
from tasks.onboarding.onboarding import Onboarding, Task
from tasks.pipes.pipe import Pipe, PipeEnvironment
from tasks.pipes.settings import Faults, PipeSettings
from tasks.pipes.settings_checks import settings_faults
from tasks.privacy.keys import DEFAULT_KEY, Keyring, KeySettings
from tasks.runtime.executors.settings import ExecutorSettings
from tasks.selection.names import safe_name
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import SelectedDataset
from tasks.selection.settings import OnboardingSettings


class ProjectFile(Settings):
    """The project file's sections as they are written, without its uses of templates."""

    lake: LakeSettings = Field(default={}, validate_default=True, description="Where the tables and landing zone are.")
    connections: dict[Name, Connection] = Field(
        default={}, repr=False, description="URLs by name, such as postgresql://user:${PASSWORD}@host/database."
    )
    keys: dict[Name, KeySettings] = Field(
        default={}, description="Keys for tokenize and encrypt. The key default is LAKEHOUSE_KEY unless it is here."
    )
    onboardings: dict[Name, OnboardingSettings] = Field(
        default={}, description="Each is a connection and a selection of its datasets. A renamed one is a new one."
    )
    mirrors: dict[Name, MirrorSettings] = Field(default={}, description="An onboarding's Snowflake tables and views.")
    pipes: dict[Name, PipeSettings] = Field(default={}, description="Batch tasks that copy, transform, move or purge.")
    executor: ExecutorSettings = Field(default={}, validate_default=True, description="Where the heavy work runs.")
    api: ApiSettings = Field(default={}, validate_default=True, description="The daemon's HTTP API and dashboard.")
    alerts: AlertSettings = Field(default=AlertSettings(), description="Who is told of problems, and of their end.")
    status_store: Annotated[str, AfterValidator(check_store_url)] | None = Field(
        default=None,
        repr=False,
        description="sqlite:///PATH, or postgresql://... for several machines. By default SQLite, in the cache.",
    )


class _Uses(Settings):
    onboardings: dict[Name, TemplateUse] = Field(default={})
    pipes: dict[Name, PipeUse] = Field(default={})


@dataclass(frozen=True)
class Project:
    """A project file once it is loaded: checked, with its paths made absolute and its onboardings built."""

    lake: LakeSettings
    onboardings: list[Onboarding]
    connections: dict[str, str] = field(repr=False)
    api: ApiSettings
    alerts: AlertSettings
    status_store: str = field(repr=False)
    """A SQLAlchemy URL."""
    keyring: Keyring
    pipes: dict[str, Pipe | Templated]
    templated_onboardings: dict[str, Templated]
    """Their instances are among the onboardings."""
    path: Path
    """The project file, as an absolute path."""

    @property
    def local_folders(self) -> list[LocalFolder]:
        """Those on this machine that the tasks write to."""
        lake = self.lake
        folders = [
            LocalFolder("The lake", lake.location, "lake.location"),
            *([LocalFolder("The landing zone", lake.landing, "lake.landing")] if lake.landing else []),
            LocalFolder("The cache", lake.cache, "lake.cache"),
        ]
        return [each for each in folders if not each.path.startswith("s3://")]

    def store(self) -> ObjectStore:
        """The landing zone."""
        return self.lake.landing_store()

    def tasks(self, names: list[str]) -> list[Task]:
        """The tasks with these names, or all. An onboarding's name stands for its tasks."""
        tasks = [task for onboarding in self.onboardings for task in onboarding.all_tasks]
        for name in names:
            if not any(name in (task.name, task.onboarding.name) for task in tasks):
                raise LakehouseError(f"There is no task {name}.", f"The tasks are {', '.join(t.name for t in tasks)}.")
        return [task for task in tasks if not names or task.name in names or task.onboarding.name in names]

    def datasets(self, names: list[str]) -> list[tuple[Onboarding, SelectedDataset]]:
        """The datasets with these names, or all. A name is `schema.table`, or that of its table in the lake."""
        known = [
            (onboarding, selected)
            for onboarding in self.onboardings
            for selected in onboarding.prepared(onboarding.zone()).datasets.values()
        ]
        chosen = []
        for name in names:
            picked = parse_pattern(name).pick((each.namespace, each.table) for _, each in known)
            found = [(o, each) for o, each in known if (each.namespace, each.table) in picked or each.target == name]
            # Logs, and scripts, may still call a renamed table as it was.
            found = found or [
                (o, each) for o, each in known if each.name == name or parse_pattern(name).pick(each.names)
            ]
            if not found:
                hint = did_you_mean(name, [each.source_name for _, each in known], "lakehouse status lists them.")
                raise LakehouseError(f"There is no dataset {name}.", hint)
            chosen += [each for each in found if each not in chosen]
        return chosen if names else known


def load_project(path: Path) -> Project:
    return parse_project(read_file(path), path)


def parse_project(content: bytes, path: Path) -> Project:
    """`path` is where the content is, or will be."""
    absolute = path.absolute()
    tree, folder = read_tree(content), absolute.parent
    plain, written = _split(tree.value)
    uses = validated(_Uses, written, tree, path, folder)
    file = validated(ProjectFile, plain, tree, path, folder)
    env = _pipe_environment(file, folder)
    templated = {
        name: Templated(name, use, written["onboardings"][name], env) for name, use in uses.onboardings.items()
    }
    if templated:
        plain["onboardings"] |= _instances(templated.values(), plain["onboardings"], tree, path)
        file = validated(ProjectFile, plain, tree, path, folder)
        env = _pipe_environment(file, folder)
    require_no_faults([*_crossed_references(file), *_pipe_faults(file, uses, env)], tree, path)
    pipes: dict[str, Pipe | Templated] = {name: Pipe(name, each, env) for name, each in file.pipes.items()}
    pipes |= {name: Templated(name, use, written["pipes"][name], env) for name, use in uses.pipes.items()}
    store = anchored(file.status_store or f"sqlite:///{quote(file.lake.cache)}/status.db", folder)
    onboardings = [
        replace(
            each,
            mirrors=_mirrors(file, each.name, folder),
            keyring=env.keyring,
            project_file=str(absolute),
            siblings=tuple(file.onboardings),
            replica_url=_url(file, each.settings.read_from or ""),
        )
        for each in _onboardings(file, folder)
    ]
    connections = {name: each.url for name, each in env.connections.items() if not each.is_folder}
    project = Project(
        file.lake, onboardings, connections, file.api, file.alerts, store, env.keyring, pipes, templated, absolute
    )
    for each in project.local_folders:
        name_folder(each)
    return project


def lake_of(path: Path) -> LakeSettings:
    """Of another project, whose other sections may name variables that we do not have."""
    tree = read_tree(read_file(path, remedy="Correct project in the pipe's source."))
    tree.mistakes = [each for each in tree.mistakes if each.path[:1] in ((), ("lake",))]
    section = tree.value.get("lake") if isinstance(tree.value, dict) else None
    return validated(LakeSettings, section, tree, path, path.parent, ("lake",))


def _split(value: Any) -> tuple[Any, dict[str, Any]]:
    """The file without its uses of templates, and those."""
    if not isinstance(value, dict):
        return value, {}
    uses = {
        section: {name: each for name, each in value[section].items() if isinstance(each, dict) and "template" in each}
        for section in _Uses.model_fields
        if isinstance(value.get(section), dict)
    }
    others = {section: {k: each for k, each in value[section].items() if k not in own} for section, own in uses.items()}
    return value | others, uses


def _instances(uses: Iterable[Templated], taken: Collection[str], tree: Tree, path: Path) -> dict[str, object]:
    found: dict[str, object] = {}
    for use in uses:
        place = "onboardings", use.name
        for name, each in use.definitions("onboarding", {}).items():
            if isinstance(each, Problem) or name in taken or name in found:
                fault = str(each) if isinstance(each, Problem) else "expected no other onboarding to have its name"
                require_no_faults([(place, f"{name}: {fault}")], tree, path)
            found[name], tree.lines["onboardings", name] = each, tree.line_of(place)
    return found


def _pipe_environment(file: ProjectFile, folder: Path) -> PipeEnvironment:
    connections = {
        name: each.model_copy(update={"url": anchored(each.url, folder)}) for name, each in file.connections.items()
    }
    storing = {
        name: each.name
        for each in _onboardings(file, folder)
        for name in (each.name, *(task.name for task in each.tasks if task.role == "storage"))
    }
    return PipeEnvironment(folder, file.lake, connections, Keyring(file.keys), storing, lake_of)


def _pipe_faults(file: ProjectFile, uses: _Uses, env: PipeEnvironment) -> Faults:
    for name, pipe in file.pipes.items():
        yield from ((("pipes", name, *place), text) for place, text in settings_faults(pipe, env))
    for name in {*file.pipes, *uses.pipes} & {*env.storing, *file.mirrors}:
        yield ("pipes", name), "expected a name that no onboarding, task or mirror has"


def _onboardings(file: ProjectFile, folder: Path) -> list[Onboarding]:
    return [
        Onboarding(name, settings, anchored(_url(file, settings.source), folder), file.lake, file.executor)
        for name, settings in file.onboardings.items()
    ]


def _url(file: ProjectFile, connection: str) -> str:
    return file.connections[connection].url if connection in file.connections else ""


def _mirrors(file: ProjectFile, onboarding: str, folder: Path) -> tuple[Mirror, ...]:
    return tuple(
        Mirror(name, settings, parse_account(_url(file, settings.target), folder), settings.access(file.lake))
        for name, settings in file.mirrors.items()
        if settings.onboarding == onboarding
    )


def anchored(url: str, folder: Path) -> str:
    """The relative path of a SQLite or file URL starts from a folder, like any other path."""
    if url.lower().startswith("file://"):
        return f"file://{os.path.normpath(folder / Path(unquote(url[7:])).expanduser())}"
    return re.sub(r"^(sqlite[\w+]*:///)(?![/:]|file:)", lambda match: f"{match[1]}{quote(str(folder))}/", url)


def _crossed_references(file: ProjectFile) -> Faults:
    """Mistakes that no section shows by itself, such as the name of a connection that is not there."""
    lake = file.lake
    is_shared = not lake.is_local and lake.landing_location.startswith("s3://")
    if file.executor.type == "ray" and not (is_shared and not lake.catalog.get("uri", "").startswith("sqlite")):
        yield ("executor",), "expected a lake and a landing zone on S3, and a catalog that Ray's nodes reach"
    onboardings = _onboardings(file, Path())
    task_names = Counter(name for each in onboardings for name in (each.name, *(task.name for task in each.tasks)))
    prefixes = Counter(safe_name(each.name) for each in onboardings)
    for each in onboardings:
        path = ("onboardings", each.name)
        if each.settings.source not in file.connections:
            yield (*path, "source"), _expected_name("a connection", file.connections)
        elif file.connections[each.settings.source].is_folder:
            yield (*path, "source"), "expected a database or Kafka: a folder's files are read by a pipe"
        elif fault := _replica_fault(file, each):
            yield (*path, "read_from"), fault
        for place, text in each.settings.misspellings(has_schemas=kind_of(each.url).has_schemas):
            yield (*path, *place), text
        for name in sorted(each.settings.key_names - {DEFAULT_KEY, *file.keys}):
            yield (*path, "privacy"), f"expected a key that is under keys, which {name} is not"
        if prefixes[safe_name(each.name)] > 1:
            yield path, "expected a name that differs from the others by more than case, - or _"
        for task in each.tasks:
            if task_names[task.name] > 1:
                yield (*path, "tasks", task.kind), f"expected a name of its own, but {task.name} is used twice"
    yield from dict.fromkeys(_mirror_faults(file, task_names))


def _replica_fault(file: ProjectFile, onboarding: Onboarding) -> str | None:
    source, replica, kind = onboarding.settings.source, onboarding.settings.read_from, kind_of(onboarding.url)
    if replica is None:
        return None
    if not kind.reads_replicas:
        return f"expected no read_from: only PostgreSQL and MySQL are read from a replica, and {source} is neither"
    if replica not in file.connections:
        return _expected_name("a connection", file.connections)
    if replica == source:
        return f"expected a replica of {source}: without read_from, {source} itself is read"
    if kind_of(_url(file, replica)) != kind:
        return f"expected a replica of {source}, but the URL of {replica} does not start with {kind.schemes[0]}://"
    return None


def _expected_name(kind: str, names: Iterable[str]) -> str:
    return f"expected the name of {kind} ({', '.join(names) or 'none is given'})"


def _mirror_faults(file: ProjectFile, task_names: Counter[str]) -> Faults:
    places: dict[tuple[str, str, str], str] = {}
    for name, settings in file.mirrors.items():
        path = ("mirrors", name)
        yield from (((*path, *key), text) for key, text in settings.faults(file.lake))
        if name in task_names:
            yield path, f"expected a name of its own, but {name} is an onboarding or one of its tasks"
        if settings.onboarding not in file.onboardings:
            yield (*path, "onboarding"), _expected_name("an onboarding", file.onboardings)
        if settings.target not in file.connections:
            yield (*path, "target"), _expected_name("a connection", file.connections)
            continue
        try:
            account = parse_account(_url(file, settings.target), Path())
        except ValueError as error:
            yield ("connections", settings.target), str(error)
            continue
        first = places.setdefault((settings.onboarding, account.identifier, account.database), name)
        if first != name:
            yield (*path, "target"), f"expected another database than that of {first}, which has the same onboarding"
