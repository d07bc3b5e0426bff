"""Where batches end. All datasets' batches end at the same few records, so that their snapshots make points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tasks.landing_zone.points import Hold, TableVersion
from tasks.landing_zone.records import START, ApplyPosition
from tasks.runtime.executors.lanes import Lane
from tasks.storage.apply.worker import Heads


@dataclass(eq=False)
class Cut:
    """A record at which batches may end, and the point that forms there."""

    number: int
    """Its place among the cuts. Two may have one record."""
    record: int
    time: int
    heads: Sequence[Mapping[str, ApplyPosition]]
    """For each method's log, the datasets' latest steps by then. Empty for a point that an earlier run left."""
    unsure: dict[str, Hold] = field(default_factory=dict)
    """The datasets that will be unlike the source even with all those steps, since they wait for a read or an edit."""
    tables: dict[str, TableVersion] = field(default_factory=dict)
    superseded_at: float | None = None
    read_to: int = 0
    """As `time`, but only as far as landing has proved it, where that may be a guess."""
    busy: int = 0
    """How many tables it commits to, as the budget counted them."""
    above: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each dataset that a cascade can reach through others: those others."""
    cascaded: Mapping[str, ApplyPosition] = field(default_factory=dict)
    """Their latest steps that may lead to a relay."""
    asked: set[str] = field(default_factory=set)
    """The datasets with a request that no record had answered by then."""
    unlocated: set[str] = field(default_factory=set)
    """Those of them with one that `is_unlocated`."""
    waiting: dict[str, TableVersion] = field(default_factory=dict)
    """Those that have all their steps, but are not in the point while a relay may still come."""

    def heads_of(self, dataset: str) -> Heads:
        return tuple(each.get(dataset, START) for each in self.heads)


class Rounds:
    """The cut that each lane is working toward. It moves on once all of the lane's datasets have had their turn.

    A dataset also stops at any earlier cut that others are working toward. Two slow ones could otherwise leapfrog for
    ever, and have no point in common. Those cuts are few, so no dataset falls further and further behind.
    """

    def __init__(self, first: Cut) -> None:
        self._by_lane = dict.fromkeys(Lane, first)
        self._targets: dict[str, Cut] = {}
        self._passed: dict[str, Heads] = {}

    @property
    def awaited(self) -> set[Cut]:
        return {*self._by_lane.values(), *self._targets.values()}

    def move_on(self, newest: Cut, queued: Callable[[Lane], Iterable[str]]) -> bool:
        """Begin a round in each lane where no dataset is queued for its turn in the last one. True if any began."""

        def is_owed(lane: Lane) -> bool:
            # One that has all its steps may still be queued again and again, to compare a reload.
            return any(self.heads_for(name, lane) != self._passed.get(name) for name in queued(lane))

        moving = [lane for lane, cut in self._by_lane.items() if cut is not newest and not is_owed(lane)]
        self._by_lane.update(dict.fromkeys(moving, newest))
        return bool(moving)

    def heads_for(self, dataset: str, lane: Lane) -> Heads:
        """The steps that its next batch may take. They never go back, even if it changes lane."""
        return max(self._next_cut(dataset, lane).heads_of(dataset), self._passed.get(dataset, ()))

    def begin(self, dataset: str, lane: Lane) -> Cut:
        """It keeps this cut until `end`, over as many batches as that takes."""
        self._targets[dataset] = cut = self._next_cut(dataset, lane)
        return cut

    def end(self, dataset: str) -> None:
        if cut := self._targets.pop(dataset, None):
            self._passed[dataset] = max(cut.heads_of(dataset), self._passed.get(dataset, ()))

    def _next_cut(self, dataset: str, lane: Lane) -> Cut:
        if dataset in self._targets:
            return self._targets[dataset]
        last, passed = self._by_lane[lane], self._passed.get(dataset)
        if passed is None:
            # Its tables may be past any earlier one already.
            return last
        earlier = (each for each in self.awaited if each.number < last.number and each.heads_of(dataset) > passed)
        return min(earlier, key=lambda each: each.number, default=last)
