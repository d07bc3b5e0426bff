"""The steps that a dataset's tables have yet to take, found by following `previous` backwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tasks.landing_zone.log import Log
from tasks.landing_zone.records import START, Changed, Entry, Place, Reshaped, Step, Truncated


@dataclass(frozen=True)
class Pending:
    number: int
    step: Step

    @property
    def place(self) -> Place:
        return self.step.epoch, self.number


@dataclass(frozen=True)
class Action:
    """An entry, or of its changes only those from position `start` and before `stop`."""

    entry: Entry
    start: int | None = None
    stop: int | None = None


def steps_back(log: Log, dataset: str, head: Place) -> Iterator[Pending | None]:
    """A dataset's steps, newest first. None ends them if a record has been pruned."""
    number = head[1]
    while number:
        record = log.find(number)
        if record is None:
            yield None
            return
        yield Pending(number, record.steps[dataset])
        number = record.steps[dataset].previous


def pending_steps(heads: Mapping[Log, Place], dataset: str, after: Place) -> list[Pending]:
    """The steps beyond a place, in order. A dataset that changed method has some in each log."""
    found = []
    for log, head in heads.items():
        for pending in steps_back(log, dataset, head if head > after else START):
            if pending is None or pending.place <= after:
                break
            found.append(pending)
    return sorted(found, key=lambda pending: pending.place)


def groups(steps: Sequence[Pending]) -> Iterator[list[Pending]]:
    """Runs of steps that are applied together: held ones, and the step that ends the hold."""
    group = []
    for pending in steps:
        group.append(pending)
        if not pending.step.held:
            yield group
            group = []


def actions(group: Sequence[Pending]) -> list[Action]:
    """What came before a group's load, then the load, then what came after it."""
    load, epoch = group[-1].step.load, group[-1].step.epoch
    if load is None:
        return [Action(entry) for pending in group for entry in pending.step.entries]
    before: list[Action] = []
    after: list[Action] = []
    for pending in group:
        # Positions from before the load began may be in another log, and so not comparable.
        cut = load.position if pending.step.epoch == epoch and pending.number >= load.since else None
        for entry in pending.step.entries:
            if entry is load or isinstance(entry, Reshaped):
                continue
            if isinstance(entry, Truncated):
                (before if cut is None or entry.position < cut else after).append(Action(entry))
            elif isinstance(entry, Changed):
                before += [Action(entry, stop=cut)] if cut is None or entry.first < cut else []
                after += [Action(entry, start=cut)] if cut is not None and entry.last >= cut else []
    return [*before, Action(load), *after]
