"""An onboarding with all that its tasks need, and the tasks that it expands into."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

from connectors.errors import FatalError, LakehouseError
from connectors.iceberg.settings import LakeSettings
from connectors.object_store.local import make_folder
from connectors.sources.contract import RecordedState, SchemaVersion, Source, SourceContext
from connectors.sources.registry import open_source
from tasks.landing_zone.notices import Watch
from tasks.landing_zone.zone import LandingZone
from tasks.onboarding.mirror_settings import Mirror
from tasks.privacy.keys import Keyring
from tasks.runtime.executors.settings import ExecutorSettings
from tasks.selection.names import safe_name
from tasks.selection.privacy.policies import bound_policies
from tasks.selection.selection import METHODS, ColumnPolicy, Method, Selection
from tasks.selection.settings import OnboardingSettings

Role = Literal["landing", "storage", "mirror"]


def own_name(onboarding: str, selection: Selection | None) -> str:
    """For what we create on the source."""
    return f"lakehouse_{safe_name(onboarding)[:36]}_{selection.id if selection else 'new'}"


def is_same_lake(lake: LakeSettings, selection: Selection) -> bool:
    """False if the lake was moved or copied since the selection was made in it."""
    return lake.location in (selection.lake, str(Path(selection.lake).resolve()))


@dataclass(frozen=True)
class Onboarding:
    """One source that the project file has the lake follow, with all the settings that its tasks need."""

    name: str
    settings: OnboardingSettings
    url: str = field(repr=False)
    lake: LakeSettings
    executor: ExecutorSettings = field(default_factory=ExecutorSettings)
    mirrors: tuple[Mirror, ...] = ()
    keyring: Keyring = field(default_factory=Keyring)
    project_file: str | None = field(default=None, compare=False)
    siblings: tuple[str, ...] = field(default=(), compare=False)
    """The names of all the onboardings in its project file."""
    replica_url: str = field(default="", repr=False)
    """That of the connection which `read_from` names."""

    @property
    def tasks(self) -> list["Task"]:
        """All four, since a change at the source can move a dataset from one pair to the other."""
        return [Task(self, method, role) for method in METHODS for role in ("landing", "storage")]

    @property
    def all_tasks(self) -> list["Task"]:
        return self.tasks + [Task(self, "cdc", "mirror", mirror) for mirror in self.mirrors]

    def policies(self) -> tuple[ColumnPolicy, ...]:
        """It reads the keys."""
        return bound_policies(self.settings.privacy, self.keyring)

    def zone(self) -> LandingZone:
        return LandingZone(self.lake.landing_store(), self.name)

    def own_name(self, selection: Selection | None) -> str:
        return own_name(self.name, selection)

    def source(self, selection: Selection | None) -> Source:
        zone = cache(self.zone)
        log, watch = cache(lambda method: zone().log(method)), cache(lambda: Watch(zone().notice))
        read_selection = cache(lambda: zone().selection())

        def recall() -> RecordedState:
            recorded = log("cdc").refresh()
            datasets = {
                name: state.schema_version.dataset
                for name, state in recorded.states.items()
                if state.schema_version and not (state.gone and state.is_loadable)
            }
            return RecordedState(datasets, recorded.resume_token)

        def recall_selected() -> dict[tuple[str, str], SchemaVersion | None]:
            if selection and watch().has_news():
                read_selection.cache_clear()
            latest = read_selection() if selection else None
            known: dict[tuple[str, str], SchemaVersion | None] = {}
            states = {method: log(method).refresh().states for method in METHODS} if latest else {}
            for name, each in latest.datasets.items() if latest else ():
                state = states[each.method].get(name)
                if state is None or not state.gone:
                    known[each.namespace, each.table] = state.schema_version if state else None
            return known

        settings, name = self.settings, self.own_name(selection)
        context = SourceContext(settings.source, self.url, name, settings.publication, recall, recall_selected)
        replica = replace(context, connection=settings.read_from, url=self.replica_url) if settings.read_from else None
        return open_source(replace(context, replica=replica))

    def prepared(self, zone: LandingZone) -> Selection:
        selection = self.selection_in(zone)
        if selection is None:
            raise LakehouseError(f"{self.name} has not been prepared.", "Run lakehouse prepare, or lakehouse run.")
        return selection

    def selection_in(self, zone: LandingZone) -> Selection | None:
        selection = zone.selection()
        # Iceberg's paths are absolute, so a copy of a lake would write to the original's files, and delete some.
        if selection and not is_same_lake(self.lake, selection):
            raise FatalError(
                f"The lake at {self.lake.location} was made at {selection.lake}, where its tables' paths still lead.",
                "Move it back, or leave a symbolic link there. To start afresh, name an empty lake.location.",
            )
        return selection

    def require_same_source(self, selection: Selection, source: Source) -> None:
        if not source.recognises(selection.source):
            raise FatalError(
                f"{self.settings.source} is now {source.identity()}, but the lake follows {selection.source}.",
                "Correct the connection. If this database is meant to replace that one, run "
                "lakehouse prepare --replace-source: the tables are then reloaded, and keep their history.",
            )


@dataclass(frozen=True)
class Task:
    """One of an onboarding's long-running jobs: landing or storage for one method, or a mirror."""

    onboarding: Onboarding
    method: Method
    role: Role
    mirror: Mirror | None = None
    """Set for a mirror task, which follows the datasets of both methods."""

    @property
    def kind(self) -> str:
        """Its key under `tasks` in the project file. What it stores goes by this, not by its name."""
        if self.mirror:
            return f"mirror_{self.mirror.name}"
        return self.role if self.method == "cdc" else f"reload_{self.role}"

    @property
    def name(self) -> str:
        if self.mirror:
            return self.mirror.name
        given: str | None = getattr(self.onboarding.settings.tasks, self.kind)
        return given or f"{self.onboarding.name}_{self.kind}"

    def cache(self, *parts: str) -> Path:
        """A local folder of this task's own."""
        folder = Path(self.onboarding.lake.cache, self.onboarding.name, self.kind, *parts)
        make_folder(folder)
        return folder
