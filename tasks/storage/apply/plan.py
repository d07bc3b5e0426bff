"""Deciding what a dataset's next batch does. Nothing here reads or writes a file."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from connectors.sources.dataset_facts import OnwardCascade
from tasks.landing_zone.backlog import EntrySlice, RecordedStep, actions
from tasks.landing_zone.records import (
    START,
    ApplyPosition,
    Cascaded,
    Changed,
    Entry,
    Loaded,
    ReadEnded,
    SchemaChanged,
    ends_a_load,
)
from tasks.selection.selection import SelectedDataset
from tasks.storage.schema.holds import SuspendedError, hold_for
from tasks.storage.schema.retyping import conversions
from tasks.tables.layout import Retypes, TableLayout, advance, reprotected

_BATCH_FILE_BYTES = 256 << 20
_BATCH_STEPS = 200
"""A backlog is committed in parts, so that a crash loses little work and readers see it advance."""
_BATCH_LOADS = 4
"""Each is compared with all the files that those before it left, and nothing is compacted until the commit."""

IsApproved = Callable[[ApplyPosition], bool]
"""Whether a person has let a step through. That takes a read, so it is asked only of a step that would be held."""


@dataclass(frozen=True)
class TableState:
    """What planning needs to know of a dataset's tables."""

    layout: TableLayout | None
    is_loaded: bool
    has_gap: bool


@dataclass(frozen=True)
class Operation:
    """Consecutive actions of one kind and one schema, which are written together."""

    actions: tuple[EntrySlice, ...]
    layout: TableLayout | None
    """The tables' layout from here on. None if the actions are left out, and only their privacy rules count."""
    conversions: Retypes
    """The columns whose stored values are first converted to their new type."""
    through: ApplyPosition
    """If one of its files is missing, the steps up to this one become a gap."""


@dataclass(frozen=True)
class BatchTotals:
    """How much a batch takes from the landing zone, and how many rows it stored."""

    files: int = 0
    size: int = 0
    read_to: int = 0
    """The time up to which it has the source's changes."""
    rows: int | None = None
    """None if nothing was committed."""

    def with_steps(self, steps: Sequence[RecordedStep]) -> "BatchTotals":
        files, last = [file for each in steps for file in each.step.files], steps[-1]
        ends = (each for each in last.step.entries if isinstance(each, Loaded | ReadEnded) and ends_a_load(each))
        loads = (each.read_at if isinstance(each, Loaded) else each.time for each in ends)
        is_behind = last.step.outdated and not last.step.load
        read_to = self.read_to if is_behind else last.read_to or next(loads, self.read_to)
        return BatchTotals(self.files + len(files), self.size + sum(file.size for file in files), read_to)


@dataclass
class BatchPlan:
    """One batch: what to write, and where the dataset stands once that is committed."""

    tables: TableState
    """As the batch leaves them."""
    operations: list[Operation] = field(default_factory=list)
    through: ApplyPosition = START
    """The last step that it takes, or START if it takes none."""
    totals: BatchTotals = field(default_factory=BatchTotals)
    skipped_through: ApplyPosition = START
    """The steps up to this one are dropped, since they follow a gap."""
    cascade_checks: list[Cascaded] = field(default_factory=list)
    """Those that no whole load follows."""
    cascades_to: set[OnwardCascade] = field(default_factory=set)
    cascade_records: list[int] = field(default_factory=list)
    """Those with a step that `may_cascade`."""
    is_steady: bool = True
    """Whether all its steps are."""
    lineages: set[str | None] = field(default_factory=set)
    """Of its records. Positions can be compared only within one."""
    hold: SuspendedError | None = None
    """Why the next step must wait for a person."""

    def add(self, planned: Sequence[EntrySlice], through: ApplyPosition) -> None:
        for entry in (each.entry for each in planned):
            if isinstance(entry, Cascaded):
                self.cascade_checks.append(entry)
            elif _is_whole_load(entry):
                self.cascade_checks.clear()
        written = (each for each in planned if not isinstance(each.entry, Cascaded))
        for _, alike in itertools.groupby(written, lambda each: _kind(each.entry)):
            self._add_alike(tuple(alike), through)

    def _add_alike(self, alike: tuple[EntrySlice, ...], through: ApplyPosition) -> None:
        entry = alike[0].entry
        layout, is_loaded = self.tables.layout, self.tables.is_loaded
        old = reprotected(layout, entry.columns) if layout else None
        new = advance(old, entry.columns)
        converted = conversions(old, new) if old and is_loaded and is_irreplaceable(entry) else {}
        # Changes mean nothing before a first load, or under a key that the rows don't have yet.
        has_same_key = is_loaded and old is not None and old.identity == new.identity
        is_written = isinstance(entry, Loaded) or _is_whole_load(entry) or has_same_key or bool(converted)
        self.operations.append(Operation(alike, new if is_written else None, converted, through))
        self.tables = replace(self.tables, layout=new if is_written else old, is_loaded=is_loaded or is_written)


def plan_batch(
    groups: Iterable[Sequence[RecordedStep]], tables: TableState, selected: SelectedDataset, is_approved: IsApproved
) -> BatchPlan:
    """Take groups from the backlog until the batch is full, or a schema change that is not approved holds it up."""
    plan, gathered = BatchPlan(tables), list[EntrySlice]()
    count = loads = 0
    for group in groups:
        position, planned = group[-1].place, actions(group)
        if plan.tables.has_gap:
            # Across a gap, only a whole load and what follows it can be applied.
            planned = list(itertools.dropwhile(lambda each: not _is_whole_load(each.entry), planned))
            if not planned:
                plan.skipped_through = position
                continue
            if isinstance(load := planned[0].entry, ReadEnded):
                planned[0] = EntrySlice(load.model_copy(update={"first": True}))
        # Steps are written together, so that a backlog makes few files, unless the schema moves.
        if all(plan.tables.layout and each.entry.columns == plan.tables.layout.columns for each in planned):
            gathered += planned
        else:
            plan.add(gathered, plan.through)
            hold = hold_for(selected, plan.tables.layout, planned) if plan.tables.is_loaded else None
            if hold and not is_approved(position):
                return replace(plan, hold=hold)
            plan.add(planned, position)
            gathered = []
        plan.cascades_to.update(onward for each in group for onward in each.step.cascades_to)
        plan.cascade_records += (each.number for each in group if each.step.may_cascade)
        plan.is_steady &= all(each.step.steady for each in group) and not plan.tables.has_gap
        plan.lineages.update(each.lineage for each in group)
        plan.through, plan.totals = position, plan.totals.with_steps(group)
        plan.tables = replace(plan.tables, has_gap=False)
        count += 1
        loads += any(map(ends_a_load, group[-1].step.entries))
        if count >= _BATCH_STEPS or plan.totals.size >= _BATCH_FILE_BYTES or loads >= _BATCH_LOADS:
            break
    plan.add(gathered, plan.through)
    return plan


def is_irreplaceable(entry: Entry) -> bool:
    """Whether its source has only a log, so that no reload could make up for a value that we leave out."""
    if isinstance(entry, Loaded):
        return entry.replays
    return isinstance(entry, Changed | SchemaChanged) and entry.irreplaceable


def _is_whole_load(entry: Entry) -> bool:
    return (isinstance(entry, Loaded) and not entry.partial) or (isinstance(entry, ReadEnded) and entry.is_whole)


def _kind(entry: Entry) -> object:
    """Equal for the entries that can be written together."""
    if isinstance(entry, ReadEnded):
        return entry.read_id
    return type(entry), entry.columns, isinstance(entry, Changed) and entry.doubted
