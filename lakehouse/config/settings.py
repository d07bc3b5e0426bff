"""The service's own sections of the project file."""

import ipaddress
import os
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, ByteSize, Field

from connectors.errors import keep_secret
from connectors.settings import Duration, Settings, parsed_by
from connectors.targets.notifications import Destinations

DEFAULT_ADDRESS = "127.0.0.1:8470"


class ListenAddress(NamedTuple):
    """A host and port that the daemon listens on."""

    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> ListenAddress | None:
    """None for `off`."""
    if text == "off":
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65_535:
        raise ValueError(f"expected HOST:PORT, such as {DEFAULT_ADDRESS}, or off")
    return ListenAddress(match[1] or match[2], int(match[3]))


def check_store_url(text: str) -> str:
    if not re.match(r"(sqlite|postgres(ql)?(\+\w+)?)://", text):
        raise ValueError("expected sqlite:///PATH or postgresql://...")
    if password := re.search(r"://[^/:]*:(.+)@", text):
        keep_secret(password[1])
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text)


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("expected a token of printable ASCII characters, without spaces")
    return text


class ApiSettings(Settings):
    """The `api` section: where the daemon listens, and who may act through it."""

    listen: Annotated[str, parsed_by(parse_address)] | None = Field(
        default_factory=lambda: os.environ.get("LAKEHOUSE_LISTEN") or None,
        validate_default=True,
        description=f"HOST:PORT to listen on, or off. By default LAKEHOUSE_LISTEN, or else {DEFAULT_ADDRESS}.",
    )
    token: Annotated[str, AfterValidator(_token)] | None = Field(
        default_factory=lambda: os.environ.get("LAKEHOUSE_TOKEN") or None,
        validate_default=True,
        repr=False,
        description="The bearer token, which listening beyond loopback requires. By default LAKEHOUSE_TOKEN.",
    )


class AlertSettings(Settings):
    """The `alerts` section: where alerts go, and the limits that raise them."""

    to: Destinations = Field(default=[], repr=False, description="Apprise URLs, such as mailtos://... or slack://...")
    lag: Duration = Field(default=900.0, description="The lag at which an alert is sent, such as 15m.")
    retained_log: ByteSize = Field(
        default=ByteSize(10 * 10**9), description="How much log a source may keep for us before an alert is sent."
    )
