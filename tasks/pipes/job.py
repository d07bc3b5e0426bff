"""One run under way, and what every kind of pipe does with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import explain
from connectors.logs import logger
from connectors.object_store.store import ObjectStore
from tasks.pipes.catalog import Resource, register
from tasks.pipes.pipe import Pipe
from tasks.pipes.runs import ActiveRun, DeclinedError, Run
from tasks.pipes.settings import TargetSettings
from tasks.pipes.source_rules import SourceRules, record_rules, recorded_rules
from tasks.pipes.targets.contract import Target, TargetContext

LONGEST_VALUE = 500
"""How many characters of a value are shown, in a pipe's preview and in the dashboard's rows."""


@dataclass(frozen=True)
class Sample:
    """Some rows as text, or some of the files or tables in a scope."""

    columns: list[str]
    rows: list[list[str | None]]
    note: str = ""


Confirm = Callable[[Sample], bool]
"""Shown what would be removed, it says whether to."""


@dataclass(frozen=True)
class Job:
    """One run of a pipe while it is under way: its record, its scratch folder, and the way to ask its user."""

    pipe: Pipe
    running: ActiveRun
    scratch: Path
    confirm: Confirm
    source_rules: SourceRules
    """The privacy rules of the lake tables that it reads, as they were before it read anything."""
    erases: bool = False
    """Whether its targets' older files must go, though no rule has changed."""

    @property
    def run(self) -> Run:
        return self.running.run

    @property
    def store(self) -> ObjectStore:
        return self.running.log.store

    def ask(self, plan: Sample) -> None:
        if not self.confirm(plan):
            raise DeclinedError("Nothing was removed.")

    def target_context(self, settings: TargetSettings, source_kind: str = "") -> TargetContext:
        last, privacy = self.running.last, self.pipe.privacy_digest()
        is_new = bool(privacy) and self.run.privacy not in (None, privacy)
        was_interrupted = last is not None and last.state == "interrupted"
        earlier = recorded_rules(self.store, self.pipe.name) if self.source_rules.rules else None
        is_new |= earlier is not None and self.source_rules.is_stricter_than(earlier)
        # With no record, nothing shows that the target is newer than its sources' rules.
        erases = self.erases or (earlier is None and any(self.source_rules.rules.values()))
        return TargetContext(self.pipe, settings, self.scratch, is_new, was_interrupted, source_kind, erases)

    def commit(self, *targets: Target) -> None:
        if self.run.privacy is None:
            # A first run that is killed after its commit must still show what rules its rows are under.
            self.run.privacy = self.pipe.privacy_digest()
        self.running.require_latest()
        for target in targets:
            self.register(target.commit())
        self.run.privacy = self.pipe.privacy_digest()
        if self.pipe.settings.scope == "rows":
            record_rules(self.store, self.pipe.name, self.source_rules)

    def register(self, resources: Sequence[Resource]) -> None:
        for resource in resources:
            known = resource.identified().model_copy(update={"made_from": self.run.sources})
            try:
                register(self.store, known, self.pipe.name, self.run.number, is_erased=self.erases)
            except Exception as error:
                # The rows are committed. A run that was called failed would be repeated, and append them again.
                logger.warning(explain(error).cause, doing="registering in the catalog", pipe=self.pipe.name)
            if known.kind != "source":
                self.run.outputs = list(dict.fromkeys([*self.run.outputs, f"{known.place} ({known.id})"]))

    def register_sources(self, columns_of: Callable[[str], dict[str, str]] = lambda _: {}) -> None:
        """Put the sources that have tags or a description in the catalog."""
        for name, each in self.pipe.settings.sources.items():
            if each.tags or each.description:
                folder = each.connection or (str(self.pipe.env.home) if each.file or each.files else "lake")
                label = f"{self.pipe.name}.{name}" if each.query else each.label
                source = Resource(kind="source", name=label, folder=folder, columns=columns_of(name))
                self.register([source.model_copy(update={"description": each.description, "tags": each.tags})])
