"""Deciding what a dataset's next batch does. Nothing here reads or writes a file."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tasks.landing_zone.backlog import Action, Pending, actions
from tasks.landing_zone.records import START, ApplyPosition, Cascaded, Changed, Entry, Loaded, SchemaChanged
from tasks.selection.selection import SelectedDataset
from tasks.storage.schema.holds import SuspendedError, hold_for
from tasks.storage.schema.retyping import Retypes, conversions
from tasks.tables.layout import TableLayout, advance, reprotected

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

    actions: tuple[Action, ...]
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

    def with_steps(self, steps: Sequence[Pending]) -> "BatchTotals":
        files, last = [file for each in steps for file in each.step.files], steps[-1]
        read_to = last.read_to or (last.step.load.time if last.step.load else self.read_to)
        return BatchTotals(self.files + len(files), self.size + sum(file.size for file in files), read_to)


@dataclass(frozen=True)
class BatchPlan:
    """One batch: what to write, and where the dataset stands once that is committed."""

    operations: tuple[Operation, ...]
    through: ApplyPosition
    """The last step that it takes, or START if it takes none."""
    totals: BatchTotals
    skipped_through: ApplyPosition
    """The steps up to this one are dropped, since they follow a gap."""
    has_gap: bool
    cascade_checks: tuple[Cascaded, ...]
    """Those that no whole load follows."""
    hold: SuspendedError | None
    """Why the next step must wait for a person."""


def plan_batch(
    groups: Iterable[Sequence[Pending]], tables: TableState, selected: SelectedDataset, is_approved: IsApproved
) -> BatchPlan:
    """Take groups from the backlog until the batch is full, or a schema change that is not approved holds it up."""
    builder, gathered, totals = _OperationBuilder(tables), list[Action](), BatchTotals()
    through, skipped, has_gap, hold = START, START, tables.has_gap, None
    count = loads = 0
    for group in groups:
        position, planned = group[-1].place, actions(group)
        # Across a gap, only a whole load and what follows it can be applied.
        if has_gap and not (planned := list(itertools.dropwhile(lambda each: not _is_whole_load(each.entry), planned))):
            skipped = position
            continue
        # Steps are written together, so that a backlog makes few files, unless the schema moves.
        if all(builder.layout and each.entry.columns == builder.layout.columns for each in planned):
            gathered += planned
        else:
            builder.add(gathered, through)
            gathered = []
            reason = hold_for(selected, builder.layout, planned) if builder.is_loaded else None
            if reason and not is_approved(position):
                hold = reason
                break
            builder.add(planned, position)
        through, has_gap, totals = position, False, totals.with_steps(group)
        count += 1
        loads += group[-1].step.load is not None
        if count >= _BATCH_STEPS or totals.size >= _BATCH_FILE_BYTES or loads >= _BATCH_LOADS:
            break
    builder.add(gathered, through)
    return BatchPlan(tuple(builder.operations), through, totals, skipped, has_gap, tuple(builder.cascade_checks), hold)


def is_irreplaceable(entry: Entry) -> bool:
    """Whether its source has only a log, so that no reload could make up for a value that we leave out."""
    if isinstance(entry, Loaded):
        return entry.replays
    return isinstance(entry, Changed | SchemaChanged) and entry.irreplaceable


class _OperationBuilder:
    """The operations so far, and the layout that the tables will have after them."""

    def __init__(self, tables: TableState) -> None:
        self.layout = tables.layout
        self.is_loaded = tables.is_loaded
        self.operations: list[Operation] = []
        self.cascade_checks: list[Cascaded] = []

    def add(self, planned: Sequence[Action], through: ApplyPosition) -> None:
        for entry in (each.entry for each in planned):
            if isinstance(entry, Cascaded):
                self.cascade_checks.append(entry)
            elif _is_whole_load(entry):
                self.cascade_checks.clear()
        written = (each for each in planned if not isinstance(each.entry, Cascaded))
        for _, alike in itertools.groupby(written, lambda each: (type(each.entry), each.entry.columns)):
            self._add_alike(tuple(alike), through)

    def _add_alike(self, alike: tuple[Action, ...], through: ApplyPosition) -> None:
        entry = alike[0].entry
        old = reprotected(self.layout, entry.columns) if self.layout else None
        new = advance(old, entry.columns)
        converted = conversions(old, new) if old and self.is_loaded and is_irreplaceable(entry) else {}
        # Changes mean nothing before a first load, or under a key that the rows don't have yet.
        has_same_key = self.is_loaded and old is not None and old.identity == new.identity
        is_written = isinstance(entry, Loaded) or has_same_key or bool(converted)
        self.operations.append(Operation(alike, new if is_written else None, converted, through))
        self.layout = new if is_written else old
        self.is_loaded |= is_written


def _is_whole_load(entry: Entry) -> bool:
    return isinstance(entry, Loaded) and not entry.partial
