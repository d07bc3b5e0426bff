import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from connectors.errors import keep_secret
from connectors.settings import Settings, as_list

FOLDER_SCHEMES = ("file", "s3", "az", "abfs", "abfss", "smb", "hdfs")
_SECRET_OPTION = re.compile("key|secret|token|password|credential|connection_string")


def check_url(text: str) -> str:
    if not re.match(r"[A-Za-z][\w+]*://", text.strip()):
        raise ValueError("expected a URL, such as postgresql://user:${PASSWORD}@host/database")
    return text.strip()


class Connection(Settings):
    """One entry under `connections`: a database, Kafka cluster or folder, and what pipes may do to it."""

    short = "url"

    url: Annotated[str, AfterValidator(check_url)] = Field(
        repr=False, description="The URL of a database, Kafka or a folder."
    )
    allow: Annotated[list[Literal["write", "delete"]], BeforeValidator(as_list)] = Field(
        default_factory=list, description="What pipes may do beside reading."
    )
    options: dict[str, str] = Field(
        default_factory=dict, repr=False, description="Options of a folder's store, such as s3.endpoint."
    )

    @field_validator("options")
    @classmethod
    def _keep_secrets(cls, options: dict[str, str]) -> dict[str, str]:
        for name, value in options.items():
            keep_secret(value if _SECRET_OPTION.search(name) else None)
        return options

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()

    @property
    def is_folder(self) -> bool:
        return self.scheme in FOLDER_SCHEMES
