"""Which executor a project has."""

import shlex
import sys

from connectors.errors import LakehouseError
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
            f"executor needs the ray extra: {error.name} is not installed.",
            f"In lakehouse's clone, run {shlex.quote(sys.executable)} -m pip install '.[ray]'",
        ) from None
    return RayExecutor(settings)
