import re
from typing import Literal, Self

from pydantic import Field, model_validator

from connectors.errors import LakehouseError, how_to_install
from connectors.settings import Settings
from tasks.runtime.executors.executor import Executor, LocalExecutor


class ExecutorSettings(Settings):
    """The project file's `executor` section: where the tasks' heavy work runs: in this process, or on Ray."""

    type: Literal["local", "ray"] = Field(default="local", description="Whether work runs here or on a Ray cluster.")
    address: str | None = Field(default=None, description="ray://HOST:10001, or HOST:6379 from one of Ray's own nodes.")
    cache: str | None = Field(default=None, description="A folder on each node, for key indexes. By default in TMPDIR.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "local" and (self.address or self.cache):
            raise ValueError("expected type: ray, which address and cache are for")
        if self.type == "ray" and not re.fullmatch(r"(ray://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", self.address or ""):
            raise ValueError("expected an address, such as ray://head:10001")
        if self.cache and not self.cache.startswith("/"):
            raise ValueError("expected an absolute path for cache, since it is on other machines")
        return self

    def open(self) -> Executor:
        """Nothing connects until it is used."""
        if self.type == "local":
            return LocalExecutor()
        try:
            from tasks.runtime.executors.ray_cluster import RayExecutor
        except ModuleNotFoundError as error:
            raise LakehouseError(
                f"executor needs the ray extra: {error.name} is not installed.", how_to_install("ray")
            ) from None
        return RayExecutor(str(self.address), self.cache)
