"""The project file: its model, and messages for the mistakes in it."""

import re
import typing
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from connectors.errors import LakehouseError
from connectors.lake.settings import LakeSettings
from connectors.settings import Name, Settings
from connectors.sources.registry import has_schemas
from connectors.targets.snowflake.account import parse_account
from lakehouse.settings import AlertSettings, ApiSettings, check_store_url
from lakehouse.yaml_tree import KeyPath, Mistake, Tree, read_tree
from tasks.executors.settings import ExecutorSettings
from tasks.mirror.settings import Mirror, MirrorSettings
from tasks.onboarding import Onboarding, Task
from tasks.privacy.keys import DEFAULT_KEY, Keyring, KeySettings
from tasks.selection.names import safe_name
from tasks.selection.rules import parse_pattern
from tasks.selection.selection import Selected
from tasks.selection.settings import OnboardingSettings

MAX_BYTES = 1 << 20
_EXPECTED = {
    "missing": "expected this key, which is missing",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "int_parsing": "expected a whole number",
    "string_type": "expected one value, not a list or a mapping",
    "list_type": "expected a list, such as [a, b]",
    "dict_type": "expected indented key: value lines",
    "model_type": "expected indented key: value lines",
}


def check_url(text: str) -> str:
    if not re.match(r"[A-Za-z][\w+]*://", text.strip()):
        raise ValueError("expected a URL, such as postgresql://user:${PASSWORD}@host/database")
    return text.strip()


class ProjectFile(Settings):
    lake: LakeSettings = Field(default={}, validate_default=True)
    connections: dict[Name, Annotated[str, AfterValidator(check_url)]] = Field(default_factory=dict, repr=False)
    keys: dict[Name, KeySettings] = Field(
        default_factory=dict,
        description="For tokenize and encrypt. The key default is LAKEHOUSE_KEY unless it is here.",
    )
    onboardings: dict[Name, OnboardingSettings] = Field(default_factory=dict)
    mirrors: dict[Name, MirrorSettings] = Field(
        default_factory=dict, description="Each keeps tables and views in Snowflake over one onboarding's tables."
    )
    executor: ExecutorSettings = Field(default={}, validate_default=True, description="Where the heavy work runs.")
    api: ApiSettings = Field(default={}, validate_default=True)
    alerts: AlertSettings = AlertSettings()
    status_store: Annotated[str, AfterValidator(check_store_url)] | None = Field(default=None, repr=False)


@dataclass(frozen=True)
class Project:
    lake: LakeSettings
    onboardings: list[Onboarding]
    connections: dict[str, str] = field(repr=False)
    api: ApiSettings
    alerts: AlertSettings
    status_store: str = field(repr=False)
    """A SQLAlchemy URL."""
    keyring: Keyring

    def tasks(self, names: list[str]) -> list[Task]:
        """The tasks with these names, or all. An onboarding's name stands for its tasks."""
        tasks = [task for onboarding in self.onboardings for task in onboarding.all_tasks]
        for name in names:
            if not any(name in (task.name, task.onboarding.name) for task in tasks):
                raise LakehouseError(f"There is no task {name}.", f"The tasks are {', '.join(t.name for t in tasks)}.")
        return [task for task in tasks if not names or task.name in names or task.onboarding.name in names]

    def datasets(self, names: list[str]) -> list[tuple[Onboarding, Selected]]:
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
            if not found:
                close = get_close_matches(name, [each.name for _, each in known], 1)
                hint = f"Did you mean {close[0]}?" if close else "lakehouse status lists them."
                raise LakehouseError(f"There is no dataset {name}.", hint)
            chosen += [each for each in found if each not in chosen]
        return chosen if names else known


def load_project(path: Path) -> Project:
    return parse_project(read_file(path), path)


def parse_project(content: bytes, path: Path) -> Project:
    """`path` is where the content is, or will be."""
    tree, folder = read_tree(content), path.absolute().parent
    mistakes = tree.mistakes
    if not mistakes:
        try:
            file = ProjectFile.model_validate(tree.value or {}, context={"folder": folder})
        except ValidationError as error:
            mistakes = _model_mistakes(error, tree)
        else:
            mistakes = [Mistake(tree.line_of(key), _named(key), text) for key, text in _crossed_references(file)]
    if mistakes:
        lines = [
            ": ".join(filter(None, [f"{path}, line {each.line}", ".".join(map(_shown_key, each.path)), each.text]))
            for each in sorted(mistakes, key=lambda each: each.line)[:20]
        ]
        raise LakehouseError("\n".join(lines))
    connections = {name: anchored(url, folder) for name, url in file.connections.items()}
    store = anchored(file.status_store or f"sqlite:///{quote(file.lake.cache)}/status.db", folder)
    keyring = Keyring(file.keys)
    onboardings = [
        replace(each, mirrors=_mirrors(file, each.name, folder), keyring=keyring) for each in _onboardings(file, folder)
    ]
    return Project(file.lake, onboardings, connections, file.api, file.alerts, store, keyring)


def _shown_key(key: str | int) -> str:
    """A URL that was taken for a key may hold a password."""
    return "(a URL)" if "://" in str(key) else str(key)


def _onboardings(file: ProjectFile, folder: Path) -> list[Onboarding]:
    return [
        Onboarding(
            name, settings, anchored(file.connections.get(settings.source, ""), folder), file.lake, file.executor
        )
        for name, settings in file.onboardings.items()
    ]


def _mirrors(file: ProjectFile, onboarding: str, folder: Path) -> tuple[Mirror, ...]:
    return tuple(
        Mirror(name, settings, parse_account(file.connections[settings.target], folder), settings.access(file.lake))
        for name, settings in file.mirrors.items()
        if settings.onboarding == onboarding
    )


def anchored(url: str, folder: Path) -> str:
    """A SQLite URL's relative path starts from a folder, like any other path."""
    return re.sub(r"^(sqlite[\w+]*:///)(?![/:]|file:)", lambda match: f"{match[1]}{quote(str(folder))}/", url)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LakehouseError(
            f"The project file {path} cannot be read: {error.strerror}.",
            "Write one with lakehouse init, or name yours with -p FILE.",
        ) from None
    if len(content) > MAX_BYTES:
        raise LakehouseError(f"{path} is over {MAX_BYTES >> 20} MB.", "Check that it is the project file.")
    return content


def _model_mistakes(error: ValidationError, tree: Tree) -> list[Mistake]:
    mistakes, suggested = [], set()
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] == "missing"):
        path = tuple(part for part in detail["loc"] if part != "[key]")
        text = _EXPECTED.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            keys = _keys_at(path[:-1])
            close = get_close_matches(str(path[-1]).lower(), keys, 1)
            suggested |= {(*path[:-1], key) for key in close}
            text = f"unknown key: did you mean {close[0]}?" if close else f"unknown key: expected {', '.join(keys)}"
        if not (detail["type"] == "missing" and path in suggested):
            mistakes.append(Mistake(tree.line_of(path), _named(path), text.replace("Input should be", "expected")))
    return mistakes


def _named(path: KeyPath) -> KeyPath:
    return tuple(part for part in path if isinstance(part, str))


def _keys_at(path: KeyPath) -> list[str]:
    fields = _fields_of(ProjectFile)
    for part in path:
        # Any other part is a name of the user's, or a place in a list.
        fields = _fields_of(fields[str(part)]) if part in fields else fields
    return sorted(fields)


def _fields_of(kind: Any) -> dict[str, Any]:
    """Those of the first model in a type."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return next(filter(None, map(_fields_of, typing.get_args(kind))), {})


def _crossed_references(file: ProjectFile) -> list[tuple[KeyPath, str]]:
    faults: list[tuple[KeyPath, str]] = []
    lake = file.lake
    is_shared = not lake.is_local and lake.landing_location.startswith("s3://")
    if file.executor.type == "ray" and not (is_shared and not lake.catalog.get("uri", "").startswith("sqlite")):
        faults.append((("executor",), "expected a lake and a landing zone on S3, and a catalog that Ray's nodes reach"))
    onboardings = _onboardings(file, Path())
    task_names = Counter(name for each in onboardings for name in (each.name, *(task.name for task in each.tasks)))
    prefixes = Counter(safe_name(each.name) for each in onboardings)
    for each in onboardings:
        path = ("onboardings", each.name)
        if each.settings.source not in file.connections:
            names = ", ".join(file.connections) or "none is given"
            faults.append(((*path, "source"), f"expected the name of a connection ({names})"))
        faults += [
            ((*path, *place), text) for place, text in each.settings.misspellings(has_schemas=has_schemas(each.url))
        ]
        faults += [
            ((*path, "privacy"), f"expected a key that is under keys, which {name} is not")
            for name in sorted(each.settings.key_names - {DEFAULT_KEY, *file.keys})
        ]
        if prefixes[safe_name(each.name)] > 1:
            faults.append((path, "expected a name that differs from the others by more than case, - or _"))
        faults += [
            ((*path, "tasks", task.kind), f"expected a name of its own, but {task.name} is used twice")
            for task in each.tasks
            if task_names[task.name] > 1
        ]
    return faults + list(dict.fromkeys(_mirror_faults(file, task_names)))


def _mirror_faults(file: ProjectFile, task_names: Counter[str]) -> Iterator[tuple[KeyPath, str]]:
    places: dict[tuple[str, str, str], str] = {}
    for name, settings in file.mirrors.items():
        path = ("mirrors", name)
        yield from (((*path, *key), text) for key, text in settings.misfits(file.lake))
        if name in task_names:
            yield path, f"expected a name of its own, but {name} is an onboarding or one of its tasks"
        if settings.onboarding not in file.onboardings:
            names = ", ".join(file.onboardings) or "none is given"
            yield (*path, "onboarding"), f"expected the name of an onboarding ({names})"
        if settings.target not in file.connections:
            names = ", ".join(file.connections) or "none is given"
            yield (*path, "target"), f"expected the name of a connection ({names})"
            continue
        try:
            account = parse_account(file.connections[settings.target], Path())
        except ValueError as error:
            yield ("connections", settings.target), str(error)
            continue
        first = places.setdefault((settings.onboarding, account.identifier, account.database), name)
        if first != name:
            yield (*path, "target"), f"expected another database than that of {first}, which has the same onboarding"
