"""Which executor a project has, and the default one, which needs nothing installed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from connectors.errors import LakehouseError, how_to_install
from tasks.runtime.executors.contract import Check, Executor, Resident, Residents, Result
from tasks.runtime.executors.settings import ExecutorSettings


def open_executor(settings: ExecutorSettings) -> Executor:
    """Nothing connects until it is used."""
    if settings.type == "local":
        return LocalExecutor()
    try:
        from tasks.runtime.executors.ray_cluster import RayExecutor
    except ModuleNotFoundError as error:
        raise LakehouseError(
            f"executor needs the ray extra: {error.name} is not installed.", how_to_install("ray")
        ) from None
    return RayExecutor(settings)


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

    def call(self, key: str, work: Callable[[Resident], Result]) -> Result:
        return work(self.resident)

    def close(self) -> None:
        """Nothing runs but the callers."""
