"""What every executor provides. Work and its results can be pickled, and any work may be run twice or cut short."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

Result = TypeVar("Result")
Resident_co = TypeVar("Resident_co", covariant=True)
Resident = TypeVar("Resident")

Check = Callable[[], None]
"""Called now and then during a wait. It raises to give up."""


class Residents(Protocol[Resident_co]):
    """A long-lived object in each worker, such as an apply worker, which keeps what is costly to open."""

    def call(self, key: str, work: Callable[[Resident_co], Result]) -> Result:
        """A key stays with one worker, for as long as that lives."""

    def close(self) -> None: ...


class Executor(Protocol):
    """Where chunks of loads are read and batches are applied: in this process, or on a cluster."""

    is_remote: bool

    def width(self) -> int:
        """How many calls the residents can work on at once."""

    def run(self, work: Callable[[], Result], check: Check) -> Result:
        """On any worker."""

    def residents(self, make: Callable[[Path | None], Resident], name: str, check: Check) -> Residents[Resident]:
        """`make` is given a local folder that no other resident has, or None for the task's own."""
