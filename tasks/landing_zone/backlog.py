"""The steps that a dataset's tables have yet to take, found by following `previous` backwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from connectors.errors import TransientError
from tasks.landing_zone.log import RecordLog
from tasks.landing_zone.records import (
    Altered,
    ApplyPosition,
    Cascaded,
    Changed,
    ChunkRead,
    Entry,
    ReadEnded,
    SchemaChanged,
    Step,
    Truncated,
    ends_a_load,
)

_EPOCH, _NUMBER, _HELD, _LOG = range(4)


@dataclass(frozen=True)
class RecordedStep:
    """One dataset's step, with the number, `read_to` and `lineage` of the record that has it."""

    number: int
    step: Step
    read_to: int | None
    lineage: str | None = None

    @property
    def place(self) -> ApplyPosition:
        return self.step.epoch, self.number


@dataclass(frozen=True)
class EntrySlice:
    """An entry, or of its changes only those from position `start` and before `stop`."""

    entry: Entry
    start: int | None = None
    stop: int | None = None


class Backlog:
    """One dataset's steps that wait for storage. It keeps four numbers of each, and reads the rest when needed."""

    def __init__(self, dataset: str, logs: Sequence[RecordLog], after: ApplyPosition) -> None:
        self._dataset = dataset
        self._logs = logs
        self._known = after
        self._steps = np.zeros((0, 4), np.int64)

    @property
    def is_held(self) -> bool:
        """Whether landing has yet to write the load that its last step waits for."""
        return bool(self._steps[-1:, _HELD].any())

    @property
    def is_empty(self) -> bool:
        return len(self._steps) == 0

    def ends_at(self, place: ApplyPosition) -> bool:
        return not self.is_empty and (self._steps[-1, _EPOCH], self._steps[-1, _NUMBER]) == place

    @property
    def has_group(self) -> bool:
        return not self._steps[:, _HELD].all()

    def extend(self, heads: Mapping[RecordLog, ApplyPosition]) -> ApplyPosition | None:
        """Take in newer steps: a dataset that changed method has some in each log.

        If some are no longer there, gives a place that is past those and before the rest.
        """
        found, lost = [], None
        for index, log in enumerate(self._logs):
            epoch, number = heads[log]
            while number and (epoch, number) > self._known:
                link = log.link(number, self._dataset)
                if link is None:
                    lost = max(lost or self._known, (epoch, number))
                    break
                if (link.epoch, number) > self._known:
                    found.append((link.epoch, number, link.held, index))
                epoch, number = link.epoch, link.previous
        if found:
            found.sort()
            self._steps = np.concatenate([self._steps, np.array(found, np.int64)])
            self._known = found[-1][:2]
        if lost:
            self._known = max(self._known, lost)
            self.drop_through(lost)
        return lost

    def groups(self) -> Iterator[list[RecordedStep]]:
        """Runs of steps that are applied together: held ones, and the step that ends the hold."""
        start = 0
        for end in (np.flatnonzero(self._steps[:, _HELD] == 0) + 1).tolist():
            steps = self._steps[start:end].tolist()
            yield [read_step(self._logs[step[_LOG]], step[_NUMBER], self._dataset) for step in steps]
            start = end

    def drop_through(self, place: ApplyPosition) -> None:
        epochs, numbers = self._steps[:, _EPOCH], self._steps[:, _NUMBER]
        self._steps = self._steps[(epochs > place[0]) | ((epochs == place[0]) & (numbers > place[1]))]


def find_step(log: RecordLog, number: int, dataset: str) -> RecordedStep | None:
    """None if its record has been pruned."""
    found = log.steps.step(number, dataset)
    return RecordedStep(number, *found) if found else None


def read_step(log: RecordLog, number: int, dataset: str) -> RecordedStep:
    if (step := find_step(log, number, dataset)) is None:
        raise TransientError(f"The landing record {number} of {dataset} was pruned while it was in use.", "Try again.")
    return step


def actions(group: Sequence[RecordedStep]) -> list[EntrySlice]:
    """What came before a group's load, then the load, then what came after it."""
    last, epoch = group[-1].step, group[-1].step.epoch
    keyless = (each for each in last.entries if isinstance(each, ReadEnded) and not each.columns.key)
    load = last.load or next(keyless, None)
    if load is None:
        return _in_log_order(group)
    before: list[EntrySlice] = []
    after: list[EntrySlice] = []
    for pending in group:
        earlier = [] if load.first and pending.step.epoch == epoch else before
        # Positions from before the load began may be in another log, and so not comparable.
        cut = load.position if pending.step.epoch == epoch and pending.number >= load.since else None
        for entry in pending.step.entries:
            if entry is load or isinstance(entry, SchemaChanged | ChunkRead | ReadEnded):
                continue
            if isinstance(entry, Truncated | Cascaded | Altered):
                (earlier if cut is None or entry.position < cut else after).append(EntrySlice(entry))
            elif isinstance(entry, Changed):
                earlier += [EntrySlice(entry, stop=cut)] if cut is None or entry.first < cut else []
                after += [EntrySlice(entry, start=cut)] if cut is not None and entry.last >= cut else []
    # A read in chunks applies the later changes by itself, in the columns that it ended with.
    return [*before, EntrySlice(load), *(() if isinstance(load, ReadEnded) else after)]


def _in_log_order(group: Sequence[RecordedStep]) -> list[EntrySlice]:
    """A read in chunks takes effect where it ends, and finds its chunks by itself."""
    last = group[-1].step
    load = next((each for each in last.entries if isinstance(each, ReadEnded) and ends_a_load(each)), None)

    def counts(step: Step, entry: Entry) -> bool:
        if load is None or entry is load:
            return not isinstance(entry, ChunkRead)
        return not isinstance(entry, ChunkRead | SchemaChanged) and not (load.first and step.epoch == last.epoch)

    return [EntrySlice(entry) for each in group for entry in each.step.entries if counts(each.step, entry)]
