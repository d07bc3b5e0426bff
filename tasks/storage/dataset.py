"""Storing one dataset: deciding which of its steps to take next, and taking them."""

from collections.abc import Mapping

import structlog

from connectors.errors import LakehouseError
from connectors.lake.catalog import Lake
from tasks.landing_zone.backlog import Action, Pending, actions, groups, pending_steps
from tasks.landing_zone.log import Log
from tasks.landing_zone.records import START, Loaded, Passed, Place
from tasks.landing_zone.zone import Zone
from tasks.onboarding import Task
from tasks.selection.selection import Selected
from tasks.storage.batch import Batch
from tasks.storage.holds import SuspendedError, hold_for
from tasks.storage.tables import Tables

_BATCH_FILE_BYTES = 256 << 20
_BATCH_STEPS = 500
"""A backlog is committed in parts, so that a crash loses little work and readers see it advance."""
_logger = structlog.get_logger()


class StoredDataset:
    """After any error but SuspendedError, make a new one."""

    def __init__(self, lake: Lake, zone: Zone, task: Task, selected: Selected) -> None:
        self.selected = selected
        self.tables = Tables(lake, task, selected)
        self._zone = zone
        self._pending: list[Pending] = []
        self._asked_for_reload = False
        place, note = self.tables.progress.place, zone.passed(selected.name)
        self.passed: Place = max(place, self.tables.declared, note.through)
        """The last step that is done with."""
        self.has_gap = self.passed > place and note != Passed(through=self.passed, tables_at=place)
        """Whether the tables have lost what some of those steps did: they were rolled back or dropped."""

    def advance(self, heads: Mapping[Log, Place]) -> bool:
        """Apply one batch. True if there may be more to apply at once."""
        name = self.selected.name
        if self.passed[0] > self.selected.epoch:
            raise LakehouseError(
                f"The table {self.selected.target} has been taken over through another landing zone.",
                "Two projects write to one lake under the same names. Stop one, or rename its onboarding.",
            )
        known = self._pending[-1].place if self._pending else self.passed
        self._pending += pending_steps(heads, name, known)
        batch, through, size, count = Batch(self.tables, self._zone.store), START, 0, 0
        hold: SuspendedError | None = None
        for group in groups(self._pending):
            planned = self._bridge_gap(actions(group))
            if self.has_gap and not planned:
                continue
            hold = self._hold(batch, group[-1].place, planned)
            if hold or size >= _BATCH_FILE_BYTES or count >= _BATCH_STEPS:
                break
            batch.apply(planned)
            self.has_gap, through, count = False, group[-1].place, count + 1
            size += sum(file.size for pending in group for file in pending.step.files)
        if batch.lacks_values or (self.has_gap and not self._asked_for_reload):
            reason = "its tables were rolled back or dropped" if self.has_gap else "a value was never sent"
            self._zone.request(name, reason)
            self._asked_for_reload = True
        if through != START:
            self._finish(batch, through)
        if hold:
            raise hold
        return through != START and any(groups(self._pending))

    def _bridge_gap(self, planned: list[Action]) -> list[Action]:
        """Across a gap, only a whole load and what follows it can be applied."""
        if not self.has_gap:
            return planned
        loads = (at for at, each in enumerate(planned) if isinstance(each.entry, Loaded) and not each.entry.partial)
        return planned[next(loads, len(planned)) :]

    def _hold(self, batch: Batch, place: Place, planned: list[Action]) -> SuspendedError | None:
        hold = hold_for(self.selected, self.tables.layout, planned) if batch.is_loaded else None
        return hold if hold and self._zone.approval(self.selected.name).through < place else None

    def _finish(self, batch: Batch, through: Place) -> None:
        before = self.tables.progress
        if batch.commit(through):
            after = batch.progress
            stored = after.sequence - before.sequence + after.counts.loaded - before.counts.loaded
            _logger.info("Stored a batch.", dataset=self.selected.name, rows=stored)
        else:
            # An idle source must make no commits, so this progress is noted beside the steps.
            self._zone.note_passed(self.selected.name, Passed(through=through, tables_at=before.place))
        self.passed = through
        self._pending = [pending for pending in self._pending if pending.place > through]
