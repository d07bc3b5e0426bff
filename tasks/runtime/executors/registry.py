"""Which executor a project has."""

from connectors.errors import LakehouseError, how_to_install
from tasks.runtime.executors.contract import Executor
from tasks.runtime.executors.local import LocalExecutor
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
