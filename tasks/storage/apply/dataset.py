"""Storing one dataset: deciding which of its steps to take next, and taking them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from connectors.errors import LakehouseError, TransientError
from connectors.iceberg.catalog import Lake
from connectors.object_store.store import MissingObjectError
from tasks.documents import read_document
from tasks.landing_zone.backlog import Action, Backlog, Pending, actions
from tasks.landing_zone.log import RecordLog, folder_name
from tasks.landing_zone.records import START, ApplyPosition, ForgetRequest, Loaded, ProgressNote
from tasks.landing_zone.zone import LandingZone
from tasks.maintenance.forget_rewrite import erase
from tasks.maintenance.policy import ROUTINE
from tasks.maintenance.pruning import prune_files
from tasks.maintenance.table_maintenance import TableMaintenance
from tasks.onboarding.mirror_pins import pins_of
from tasks.onboarding.onboarding import Task
from tasks.selection.selection import METHODS, SelectedDataset
from tasks.storage.schema.holds import SuspendedError, hold_for
from tasks.storage.target.pair import TablePair
from tasks.storage.target.writer import Batch

_BATCH_FILE_BYTES = 256 << 20
_BATCH_STEPS = 200
"""A backlog is committed in parts, so that a crash loses little work and readers see it advance."""
_BATCH_LOADS = 4
"""Each is compared with all the files that those before it left, and nothing is compacted until the commit."""


@dataclass(frozen=True)
class Applied:
    files: int = 0
    size: int = 0
    read_to: int = 0
    rows: int | None = None
    """None if nothing was committed."""

    def with_steps(self, steps: Sequence[Pending]) -> "Applied":
        files, last = [file for each in steps for file in each.step.files], steps[-1]
        read_to = last.read_to or (last.step.load.time if last.step.load else self.read_to)
        return Applied(self.files + len(files), self.size + sum(file.size for file in files), read_to)


def open_tables(lake: Lake, task: Task, selected: SelectedDataset) -> TablePair:
    return TablePair(lake, task, selected)


class DatasetApplier:
    """After any error but SuspendedError, make a new one."""

    def __init__(
        self, lake: Lake, zone: LandingZone, logs: Sequence[RecordLog], task: Task, selected: SelectedDataset
    ) -> None:
        self.selected = selected
        self.tables = open_tables(lake, task, selected)
        self._zone = zone
        self._logs = dict(zip(METHODS, logs, strict=True))
        self._verify_cache = task.cache().with_name("verify")
        place, note = self.tables.progress.place, zone.passed(selected.name)
        self.passed: ApplyPosition = max(place, self.tables.declared, note.through)
        """The last step that is done with."""
        self.has_gap = self.passed > place and (note.through, note.tables_at) != (self.passed, place)
        """Whether the tables lack what some steps did: they were rolled back or dropped, or files were lost."""
        self._backlog = Backlog(selected.name, logs, self.passed)
        self._has_asked = False
        self.last_batch = Applied()
        stamp = task.cache("upkeep") / folder_name(selected.name)
        pins = partial(pins_of, task.onboarding, zone, selected.name)
        self._keepers = [
            TableMaintenance(task.onboarding.lake.upkeep, ROUTINE, retention, stamp, pins)
            for retention in (None, selected.config.history_retention)
        ]
        if self.tables.was_damaged:
            self._ask_for_reload("one of its tables was rolled back or dropped")

    @property
    def is_waiting(self) -> bool:
        """Whether it has all that it can take, and yet lacks some of what has landed."""
        return self.has_gap or self._backlog.is_held

    def advance(self, heads: Mapping[RecordLog, ApplyPosition]) -> bool:
        """Apply one batch. True if there may be more to apply at once."""
        if self.passed[0] > self.selected.epoch:
            raise LakehouseError(
                f"The table {self.selected.target} has been taken over through another landing zone.",
                "Two projects write to one lake under the same names. Stop one, or rename its onboarding.",
            )
        self.has_gap |= self._backlog.extend(heads) is not None
        self.last_batch = Applied()
        batch = Batch(self.tables, self._zone.store)
        through, hold = self._fill(batch)
        if batch.lacks_values:
            self._ask_for_reload("an unchanged value was not in the lake")
            self.tables.note_stale()
        elif batch.has_stale_rows():
            self._ask_for_reload("a foreign key cascaded to its rows")
            self.tables.note_stale()
        elif self.has_gap and not (self._has_asked or hold or self._backlog.is_held):
            self._ask_for_reload("its tables or landing files were rolled back or lost")
        if through != START:
            self._finish(batch, through)
        self._erase()
        if hold:
            raise hold
        return through != START and self._backlog.has_group

    def forget(self, requests: Sequence[str]) -> None:
        """Those that have been answered are gone."""
        asked = {key: each for key in requests if (each := read_document(self._zone.store, key, ForgetRequest))}
        # A commit would hide a rollback that is still to be repaired.
        if asked and not any(table.is_rolled_back for table in self.tables.both):
            if keys := [key for request in asked.values() for key in request.keys]:
                self.tables.forget(keys)
            spans, tables = [span for request in asked.values() for span in request.spans], self.tables
            if erase(spans, tables.current, tables.changes or tables.dormant, self.selected.config):
                # The source had no such table when this was asked for. Landing ignores the request if that is still so.
                self._zone.request(self.selected.name, "a row was forgotten")
            self._erase()
            self._zone.store.delete(list(asked))

    def keep_up(self) -> bool:
        """Do one chore of upkeep. False if none was due."""
        tables = self.tables
        for keeper, table, index in zip(
            self._keepers, (tables.current, tables.changes), (tables.index, None), strict=True
        ):
            if table and not self.has_gap and (chore := keeper.next_chore(table, index)):
                chore.do()
                return True
        return False

    def _erase(self) -> None:
        """Delete all else that has what a privacy rule or `forget` has taken out of the tables."""
        if not (tables := self.tables.owing_erasure):
            return
        done = ProgressNote(through=self.passed, tables_at=None if self.has_gap else self.tables.progress.place)
        prune_files(self._zone, self._logs, self.selected.name, done, 0, dry_run=False, unfinished_age=0)
        self.tables.index.discard()
        shutil.rmtree(self._verify_cache, ignore_errors=True)
        for table in tables:
            table.erase_past()

    def _fill(self, batch: Batch) -> tuple[ApplyPosition, SuspendedError | None]:
        """The last step that went into the batch, and why the next must wait."""
        through, count, loads, hold = START, 0, 0, None
        gathered: list[Action] = []
        for group in self._backlog.groups():
            place, planned = group[-1].place, self._bridge_gap(actions(group))
            if self.has_gap and not planned:
                self._backlog.drop_through(place)
                continue
            # Steps are applied together, so that a backlog makes few files, unless the schema moves.
            if any(self.tables.layout is None or each.entry.columns != self.tables.layout.columns for each in planned):
                self._apply(batch, gathered, through)
                if hold := self._hold(batch, place, planned):
                    break
                self._apply(batch, planned, place)
            gathered += planned
            self.has_gap, self._has_asked, through, count = False, False, place, count + 1
            self.last_batch = self.last_batch.with_steps(group)
            loads += group[-1].step.load is not None
            if self.last_batch.size >= _BATCH_FILE_BYTES or count >= _BATCH_STEPS or loads >= _BATCH_LOADS:
                break
        self._apply(batch, gathered, through)
        return through, hold

    def _apply(self, batch: Batch, planned: list[Action], through: ApplyPosition) -> None:
        """Move the actions from the list into the batch."""
        try:
            batch.apply(planned)
        except MissingObjectError:
            # From now on these steps are a gap, which the next attempt mends with a reload.
            self._note(ProgressNote(through=through, tables_at=None))
            raise
        planned.clear()

    def _bridge_gap(self, planned: list[Action]) -> list[Action]:
        """Across a gap, only a whole load and what follows it can be applied."""
        if not self.has_gap:
            return planned
        loads = (at for at, each in enumerate(planned) if isinstance(each.entry, Loaded) and not each.entry.partial)
        return planned[next(loads, len(planned)) :]

    def _hold(self, batch: Batch, place: ApplyPosition, planned: list[Action]) -> SuspendedError | None:
        hold = hold_for(self.selected, self.tables.layout, planned) if batch.is_loaded else None
        return hold if hold and self._zone.approval(self.selected.name).through < place else None

    def _ask_for_reload(self, reason: str) -> None:
        self._require_not_overtaken()
        self._zone.request(self.selected.name, reason)
        self._has_asked = True

    def _note(self, passed: ProgressNote) -> None:
        self._require_not_overtaken()
        self._zone.note_passed(self.selected.name, passed)

    def _require_not_overtaken(self) -> None:
        """A commit asserts what we read, but a note cannot. What looks lost may have been stored and pruned."""
        if self.tables.have_moved() or self._zone.passed(self.selected.name).through > self.passed:
            raise TransientError(
                f"Another storage task has stored {self.selected.name} meanwhile.",
                "Its tables are read again, and nothing is stored twice. Only one lakehouse should run each task.",
            )

    def _finish(self, batch: Batch, through: ApplyPosition) -> None:
        before = self.tables.progress
        if batch.commit(through):
            after = batch.progress
            stored = after.sequence - before.sequence + after.counts.loaded - before.counts.loaded
            self.last_batch = replace(self.last_batch, rows=stored)
        else:
            # An idle source must make no commits, so this progress is noted beside the steps.
            self._note(ProgressNote(through=through, tables_at=before.place))
        self.passed = through
        self._backlog.drop_through(through)
