"""What a task is asked to do, and the signals between tasks in one process."""

from dataclasses import dataclass, field
from enum import Enum, auto
from threading import Event


class Goal(Enum):
    FOLLOW = auto()
    """Until stopped."""
    ONCE = auto()
    """Catch up with the source as of now, with one reload of each reload-and-compare dataset."""
    CATCH_UP = auto()
    """The same, but with only the reloads that are due."""


@dataclass(frozen=True)
class Control:
    """Shared by the two tasks of a pair. It only saves waiting: they work as well apart."""

    goal: Goal
    stop: Event
    landed: Event = field(default_factory=Event)
    landing_ended: Event = field(default_factory=Event)
    wake: Event = field(default_factory=Event)
    """What the storage task waits on."""

    def announce_record(self) -> None:
        self.landed.set()
        self.wake.set()
