"""What every executor provides, and the default one, which needs nothing installed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from tasks.runtime.executors.lanes import Lane

Result = TypeVar("Result")
Resident_co = TypeVar("Resident_co", covariant=True)
Resident = TypeVar("Resident")

Check = Callable[[], None]
"""Called now and then during a wait. It raises to give up."""


class Residents(Protocol[Resident_co]):
    """A long-lived object in each worker, such as an apply worker, which keeps what is costly to open."""

    def call(self, key: str, work: Callable[[Resident_co], Result], lane: Lane) -> Result:
        """A key stays with one worker, for as long as that lives. It waits for room in that worker's lane."""

    def close(self) -> None: ...


class Executor(Protocol):
    """Where loads are read and batches applied. Work and results can be pickled; work may run twice or be cut short."""

    is_remote: bool

    def width(self) -> int:
        """How many calls the residents can work on at once, in one lane."""

    def run(self, work: Callable[[], Result], check: Check) -> Result:
        """On any worker."""

    def residents(self, make: Callable[[Path | None], Resident], name: str, check: Check) -> Residents[Resident]:
        """`make` is given a local folder that no other resident has, or None for the task's own."""


class LocalExecutor:
    """The executor in the caller's thread. Arrow and NumPy release the interpreter, so threads fill the cores."""

    is_remote = False

    def width(self) -> int:
        return 2

    def run(self, work: Callable[[], Result], check: Check) -> Result:
        return work()

    def residents(self, make: Callable[[Path | None], Resident], name: str, check: Check) -> Residents[Resident]:
        return _LocalResident(make(None))


@dataclass(frozen=True)
class _LocalResident(Generic[Resident]):
    resident: Resident

    def call(self, key: str, work: Callable[[Resident], Result], lane: Lane) -> Result:
        # There is only one, so the caller's own count of each lane is this worker's.
        return work(self.resident)

    def close(self) -> None:
        """Nothing runs but the callers."""
