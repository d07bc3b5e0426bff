import re
from typing import Literal, Self

from pydantic import Field, model_validator

from connectors.settings import Settings


class ExecutorSettings(Settings):
    """The project file's `executor` section: where the tasks' heavy work runs: in this process, or on Ray."""

    type: Literal["local", "ray"] = Field(default="local", description="Whether work runs here or on a Ray cluster.")
    address: str | None = Field(
        default=None, description="Ray's address: ray://HOST:10001, or HOST:6379 from one of its own nodes."
    )
    cache: str | None = Field(
        default=None, description="A folder on each of Ray's nodes, for key indexes. By default in its TMPDIR."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "local" and (self.address or self.cache):
            raise ValueError("expected type: ray, which address and cache are for")
        if self.type == "ray" and not re.fullmatch(r"(ray://)?(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", self.address or ""):
            raise ValueError("expected an address, such as ray://head:10001")
        if self.cache and not self.cache.startswith("/"):
            raise ValueError("expected an absolute path for cache, since it is on other machines")
        return self
