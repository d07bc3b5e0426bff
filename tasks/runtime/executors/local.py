"""Work runs in the caller's thread. Arrow and NumPy release the interpreter, so threads fill the cores."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from tasks.runtime.executors.contract import Check, Resident, Residents, Result


class LocalExecutor:
    """The executor that has this process as its one worker."""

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

    def call(self, key: str, work: Callable[[Resident], Result]) -> Result:
        return work(self.resident)

    def close(self) -> None:
        """Nothing runs but the callers."""
