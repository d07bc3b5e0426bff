"""The tables that an onboarding has ever made, and which of the source's tables each has followed."""

from dataclasses import dataclass, field
from functools import cached_property

from connectors.iceberg.catalog import Lake
from tasks.landing_zone.dataset_state import DatasetState
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import START, ApplyPosition
from tasks.landing_zone.zone import LandingZone
from tasks.selection.names import CHANGES
from tasks.selection.selection import METHODS, Method, Privacy, SelectedDataset
from tasks.tables.target_table import OWNER, TargetTable, owner_of


@dataclass
class Era:
    """A time in which a dataset followed one table."""

    starts: int
    """In microseconds since 1970."""
    origin: str


@dataclass(eq=False)
class Copy:
    """One dataset's current and changes tables."""

    lake: Lake
    zone: LandingZone
    logs: dict[Method, RecordLog]
    selected: SelectedDataset
    """As it last was."""
    is_stored: bool = False
    """Whether a storage task looks after its tables."""
    source: str = ""
    targets: list[str] = field(default_factory=list)
    """The names that its current table has had, the latest last."""
    eras: list[Era] = field(default_factory=list)
    privacies: list[Privacy] = field(default_factory=list)
    """The rules that it has had, in order."""

    @property
    def owner(self) -> str:
        return owner_of(self.zone.folder, self.selected.name)

    @property
    def name(self) -> str:
        return self.current.table.name if self.current else self.selected.target

    @property
    def state(self) -> DatasetState | None:
        return self.logs[self.selected.method].state.states.get(self.selected.name)

    @property
    def is_followed(self) -> bool:
        """Whether its tables still follow a table of the source."""
        return self.is_stored and not (self.state and self.state.gone)

    @property
    def passed(self) -> ApplyPosition:
        """The last step that storage is done with."""
        noted = self.zone.progress_note(self.selected.name).through
        return max(noted, self.current.progress.place if self.current else START)

    @cached_property
    def current(self) -> TargetTable | None:
        return self._find("")

    @cached_property
    def changes(self) -> TargetTable | None:
        return self._find(CHANGES)

    @property
    def tables(self) -> list[TargetTable]:
        return [each for each in (self.current, self.changes) if each]

    def reopen(self) -> None:
        for name in ("current", "changes"):
            vars(self).pop(name, None)

    def _find(self, suffix: str) -> TargetTable | None:
        for name in dict.fromkeys([self.selected.target, *self.selected.former_targets, *reversed(self.targets)]):
            if (table := self.lake.table(name + suffix)) and table.properties.get(OWNER) == self.owner:
                return TargetTable(table)
        return None


def logs_of(zone: LandingZone) -> dict[Method, RecordLog]:
    logs = {method: zone.log(method) for method in METHODS}
    for log in logs.values():
        log.refresh()
    return logs


def copies_in(lake: Lake, zone: LandingZone, *, is_in_project: bool) -> list[Copy]:
    """From all of its selections, since the latest does not say what a dataset's table was before."""
    logs, copies, latest = logs_of(zone), dict[str, Copy](), None
    for stored_at, latest in zone.selections():
        time = round(stored_at * 1e6)
        new = {each.origin for name, each in latest.datasets.items() if name not in copies and each.origin}
        # Its table has been renamed. Whatever has that name later is read afresh.
        for each in [each for each in copies.values() if each.eras[-1].origin in new]:
            each.eras.append(Era(time, each.eras[-1].origin))
        for name, selected in latest.datasets.items():
            copy = copies.setdefault(name, Copy(lake, zone, logs, selected))
            copy.selected = selected
            copy.targets += [] if selected.target in copy.targets[-1:] else [selected.target]
            if not copy.eras or selected.origin not in ("", copy.eras[-1].origin):
                copy.eras.append(Era(time, selected.origin))
        for name, selected in (latest.departed | latest.datasets).items():
            if name in copies and selected.privacy not in copies[name].privacies[-1:]:
                copies[name].privacies.append(selected.privacy)
    for name, copy in copies.items():
        assert latest
        copy.source, copy.is_stored = latest.source, is_in_project and name in latest.datasets
    return list(copies.values())
