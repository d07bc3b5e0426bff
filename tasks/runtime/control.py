"""What a task is asked to do, and the signals between tasks in one process."""

from dataclasses import dataclass, field
from enum import Enum, auto
from threading import Event


class Goal(Enum):
    """How long a task runs."""

    FOLLOW = auto()
    """Until stopped."""
    ONCE = auto()
    """Catch up with the source as of now, with one reload of each reload-and-compare dataset."""
    CATCH_UP = auto()
    """The same, but with only the reloads that are due."""


@dataclass
class Pair:
    """The signals between a landing and a storage task in one process. They only save waiting."""

    landed: Event = field(default_factory=Event)
    wake: Event = field(default_factory=Event)
    """What the storage task waits on."""
    is_landing: bool = False
    landed_to: float | None = None
    """The landing task's `Report.updated_to`."""

    def announce_record(self) -> None:
        self.landed.set()
        self.wake.set()


@dataclass(frozen=True)
class Control:
    """What a task is given by whoever runs it: its goal, its signals, and the event that stops it."""

    goal: Goal
    pair: Pair
    stop: Event = field(default_factory=Event)
