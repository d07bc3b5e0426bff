"""The service's own sections of the project file."""

import ipaddress
import os
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, ByteSize, Field

from connectors.errors import keep_secret
from connectors.settings import Duration, Settings
from connectors.targets.notifications import Destinations

DEFAULT_ADDRESS = "127.0.0.1:8470"


class Address(NamedTuple):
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


def parse_address(text: str) -> Address | None:
    """None for `off`."""
    if text == "off":
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65_535:
        raise ValueError(f"expected HOST:PORT, such as {DEFAULT_ADDRESS}, or off")
    return Address(match[1] or match[2], int(match[3]))


def check_store_url(text: str) -> str:
    if not re.match(r"(sqlite|postgres(ql)?(\+\w+)?)://", text):
        raise ValueError("expected sqlite:///PATH or postgresql://...")
    if password := re.search(r"://[^/:]*:(.+)@", text):
        keep_secret(password[1])
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text)


def _address(text: str) -> str:
    parse_address(text)
    return text


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("expected a token of printable ASCII characters, without spaces")
    return text


class ApiSettings(Settings):
    listen: Annotated[str, AfterValidator(_address)] | None = Field(
        default_factory=lambda: os.environ.get("LAKEHOUSE_LISTEN") or None, validate_default=True
    )
    token: Annotated[str, AfterValidator(_token)] | None = Field(
        default_factory=lambda: os.environ.get("LAKEHOUSE_TOKEN") or None, validate_default=True, repr=False
    )


class AlertSettings(Settings):
    to: Destinations = Field(default_factory=list, repr=False)
    lag: Duration = 900.0
    retained_log: ByteSize = ByteSize(10 * 10**9)
