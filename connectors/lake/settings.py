"""The `lake` section of the project file."""

import os
import re
from typing import Self

from pydantic import Field, model_validator

from connectors.errors import keep_secret
from connectors.settings import Duration, Folder, Location, Settings

_SECRET_KEY = re.compile("secret|token|password|credential|authorization", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:]*:(.+)@")


class UpkeepSettings(Settings):
    enabled: bool = True
    keep_snapshots: int = Field(default=20, ge=1)
    keep_files: Duration = 3600.0
    """How long a file stays after it was last needed, for those who are still reading it."""

    @model_validator(mode="before")
    @classmethod
    def _true_or_false(cls, value: object) -> object:
        return {"enabled": value} if isinstance(value, str) else value


class LakeSettings(Settings):
    location: Location = Field(default="./lake", validate_default=True)
    catalog: dict[str, str] = Field(default_factory=dict, repr=False)
    storage: dict[str, str] = Field(default_factory=dict, repr=False)
    landing: Location | None = None
    cache: Folder = Field(default="./.lakehouse", validate_default=True)
    upkeep: UpkeepSettings = UpkeepSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.is_local and not self.catalog:
            raise ValueError(
                "expected a catalog, since the lake is remote: for example "
                "catalog: {type: rest, uri: ...}, {type: glue} or {type: sql, uri: ...}"
            )
        for key, value in (*self.catalog.items(), *self.storage.items()):
            if _SECRET_KEY.search(key):
                keep_secret(value.rpartition(":")[2] if key == "credential" else value)
            elif password := _URL_PASSWORD.search(value):
                keep_secret(password[1])
        return self

    @property
    def is_local(self) -> bool:
        return not self.location.startswith("s3://")

    @property
    def landing_location(self) -> str:
        return self.landing or f"{self.location}/landing"

    def file_properties(self) -> dict[str, str]:
        """PyIceberg's FileIO properties, completed from AWS's own environment variables."""
        given = {**self.catalog, **self.storage}
        found = {
            "s3.endpoint": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            "s3.region": given.get("client.region")
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION"),
        }
        properties = {**{key: value for key, value in found.items() if value}, **given}
        if "s3.endpoint" in properties:
            # With no region, Arrow would ask AWS about the bucket, even for another store.
            properties.setdefault("s3.region", "us-east-1")
        return properties
