"""The `lake` section of the project file."""

import os
import re
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from pydantic import Field, ValidationInfo, field_validator, model_validator

from connectors.errors import keep_secret, redact
from connectors.object_store.properties import file_properties, is_amazon
from connectors.object_store.registry import open_store
from connectors.object_store.store import ObjectStore
from connectors.settings import Duration, Folder, Location, Settings

_SECRET_KEY = re.compile("(secret|token|password|credential|authorization|key|key-id)$", re.IGNORECASE)
_URL_PASSWORDS = re.compile(r"://[^/:]*:(.+)@"), re.compile(r"[?&]\w*password=([^&]+)")
_SECRET_VARIABLES = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"


class UpkeepSettings(Settings):
    """The automatic maintenance of tables: compaction, snapshot expiry and file cleanup."""

    short = "enabled"

    enabled: bool = Field(default=True, description="Whether tables are compacted and their snapshots expired.")
    keep_snapshots: int = Field(default=20, ge=1, description="How many of each table's latest snapshots are kept.")
    keep_files: Duration = Field(
        default=3600.0, description="How long a file stays after it was last needed, for those still reading it."
    )


class LakeSettings(Settings):
    """Where the tables and the landing zone are, and how to reach them."""

    location: Location = Field(
        default="./lake", validate_default=True, description="The tables' folder or s3://bucket/prefix, fixed for good."
    )
    catalog: dict[str, str] = Field(
        default_factory=dict, repr=False, description="PyIceberg's catalog properties, which a lake on S3 must give."
    )
    storage: dict[str, str] = Field(
        default_factory=dict, repr=False, description="PyIceberg's s3.* properties, for tables and the landing zone."
    )
    landing: Location | None = Field(default=None, description="Where the landing zone is, if not <location>/landing.")
    cache: Folder = Field(
        default="./.lakehouse", validate_default=True, description="A local folder for key indexes and sorting space."
    )
    upkeep: UpkeepSettings = Field(default=UpkeepSettings(), description="Compaction and snapshot expiry, or false.")

    @field_validator("catalog", "storage")
    @classmethod
    def _check_properties(cls, properties: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        for key, value in properties.items():
            _keep_secrets(key, value)
            if key in ("s3.endpoint", "glue.endpoint") and not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", value):
                raise ValueError(f"expected a URL for {key}, such as https://host:9000")
            if key.endswith(("-timeout", ".max-retries")) and not re.fullmatch(r"\d+(\.\d+)?", value):
                raise ValueError(f"expected a plain number for {key}")
        # Otherwise each working directory would have a catalog of its own.
        if relative := re.fullmatch(r"(sqlite[\w+]*:///)(?![/:]|file:)(.+)", properties.get("uri", "")):
            folder: Path = (info.context or {}).get("folder", Path.cwd())
            return properties | {"uri": f"{relative[1]}{quote(str(folder.resolve()))}/{relative[2]}"}
        return properties

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.is_local and not self.catalog:
            raise ValueError(
                "expected a catalog, since the lake is remote: for example "
                "catalog: {type: rest, uri: ...}, {type: glue} or {type: sql, uri: ...}"
            )
        if re.match(r"s3://[^/]+--x-s3(/|$)", self.landing_location):
            raise ValueError("expected a landing zone outside a directory bucket, which lists its keys in no order")
        properties = self.file_properties()
        is_elsewhere = "s3.endpoint" in properties and not is_amazon(properties["s3.endpoint"])
        if self.catalog_type == "glue" and is_elsewhere and "glue.endpoint" not in properties:
            raise ValueError(
                "expected glue.endpoint in the catalog, since s3.endpoint is not Amazon's. "
                "For Amazon's own Glue it is https://glue.REGION.amazonaws.com"
            )
        keep_secret(*map(os.environ.get, _SECRET_VARIABLES))
        return self

    @property
    def catalog_type(self) -> str:
        """Empty if it is for PyIceberg to work out."""
        uri = self.catalog.get("uri", "")
        if "type" in self.catalog or "py-catalog-impl" in self.catalog:
            return self.catalog.get("type", "").lower()
        if not self.catalog or uri.startswith(("sqlite", "postgres")):
            return "sql"
        return "rest" if uri.startswith("http") else ""

    @property
    def catalog_label(self) -> str:
        """How messages name the catalog: its address, without a user, a password or options."""
        if not self.catalog:
            return f"{self.location}/catalog.db"
        if self.catalog_type == "glue":
            return "Glue"
        return re.sub(r"://.*@", "://", redact(self.catalog.get("uri", self.catalog_type))).partition("?")[0]

    @property
    def is_local(self) -> bool:
        return not self.location.startswith("s3://")

    @property
    def landing_location(self) -> str:
        return self.landing or f"{self.location}/landing"

    def landing_store(self) -> ObjectStore:
        return open_store(self.landing_location, self.file_properties())

    def file_properties(self) -> dict[str, str]:
        return file_properties({**self.catalog, **self.storage})


def _keep_secrets(key: str, value: str) -> None:
    if _SECRET_KEY.search(key):
        keep_secret(value.split(":", 1)[-1] if key == "credential" else value)
    for password in filter(None, (pattern.search(value) for pattern in _URL_PASSWORDS)):
        keep_secret(password[1], unquote(password[1]))
