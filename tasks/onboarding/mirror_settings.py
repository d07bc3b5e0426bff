"""A mirror's section of the project file, and what it comes to with the lake's."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field

from connectors.iceberg.settings import LakeSettings
from connectors.settings import Duration, Location, Settings
from connectors.targets.snowflake.account import Account
from connectors.targets.snowflake.statements import CatalogKind, LakeAccess, given_name

_OWN_KINDS: dict[str, CatalogKind] = {"glue": "glue", "rest": "rest"}


class MirrorSettings(Settings):
    """One entry under `mirrors`: an onboarding, and how Snowflake reaches its tables."""

    onboarding: str = Field(description="The onboarding whose datasets are mirrored.")
    target: str = Field(description="The name of a snowflake:// connection.")
    interval: Duration = Field(default=60.0, description="How often the tables that changed are refreshed.")
    auto_refresh: bool = Field(default=False, description="Whether Snowflake polls a Glue or REST catalog itself.")
    catalog: CatalogKind | None = Field(
        default=None, description="How Snowflake finds the tables. By default the lake's Glue or REST catalog, if any."
    )
    catalog_integration: str = Field(default="lakehouse_catalog", min_length=1, description="Its name in Snowflake.")
    external_volume: str = Field(default="lakehouse_volume", min_length=1, description="Its name in Snowflake.")
    volume_url: Location | None = Field(
        default=None, description="The external volume's base, as s3://bucket/prefix. By default the lake's location."
    )
    vended_credentials: bool = Field(
        default=False, description="Whether a REST catalog gives Snowflake access to the files, with no volume."
    )

    def access(self, lake: LakeSettings) -> LakeAccess:
        return LakeAccess(
            self.catalog or _OWN_KINDS.get(lake.catalog_type, "object_store"),
            given_name(self.catalog_integration),
            None if self.vended_credentials else given_name(self.external_volume),
            self.volume_url or lake.location,
        )

    def faults(self, lake: LakeSettings) -> Iterator[tuple[tuple[str, ...], str]]:
        """What Snowflake cannot do with this lake, each with the key that is at fault."""
        access = self.access(lake)
        if lake.is_local:
            yield (), "expected a lake on S3, since Snowflake cannot read a local folder"
        elif not access.volume_url.startswith("s3://"):
            yield ("volume_url",), "expected s3://bucket/prefix"
        elif access.volume and "." in access.volume_url.split("/")[2]:
            yield (), "expected a bucket without dots in its name, which an external volume cannot have"
        if access.catalog not in ("object_store", lake.catalog_type):
            yield ("catalog",), f"expected object_store, since the lake's catalog is not {access.catalog}"
        if self.auto_refresh and access.catalog == "object_store":
            yield ("auto_refresh",), "expected false, since Snowflake polls only Glue and REST catalogs"
        if self.vended_credentials and access.catalog != "rest":
            yield ("vended_credentials",), "expected false, since only a REST catalog gives credentials"


@dataclass(frozen=True)
class Mirror:
    """A mirror's settings, with the Snowflake account and the access to the lake that they stand for."""

    name: str
    settings: MirrorSettings
    account: Account
    access: LakeAccess
