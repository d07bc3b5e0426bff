import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from connectors.errors import keep_secret
from connectors.targets.snowflake.statements import given_name

_EXAMPLE = "snowflake://USER@ORG-ACCOUNT/DATABASE?warehouse=NAME&role=NAME&private_key_file=key.p8"
_PARAMETERS = ("warehouse", "role", "private_key_file", "host", "port", "protocol")
_DOMAIN = ".snowflakecomputing.com"


@dataclass(frozen=True)
class Account:
    """The account, database and sign-in of a `snowflake://` URL, with names in the case that Snowflake stores."""

    identifier: str
    user: str
    database: str
    warehouse: str | None = None
    role: str | None = None
    private_key_file: str | None = None
    password: str | None = field(default=None, repr=False)
    """The key's passphrase, if there is a key."""
    host: str | None = None
    port: int | None = None
    protocol: str | None = None


def parse_account(url: str, folder: Path) -> Account:
    """A key's relative path starts from `folder`. No message quotes the URL."""
    if not url.lower().startswith("snowflake://"):
        raise ValueError(f"expected a Snowflake connection, such as {_EXAMPLE}")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError(f"expected a URL such as {_EXAMPLE}, with the password in a ${{VARIABLE}}") from None
    password = unquote(parts.password or "") or None
    keep_secret(password)
    identifier = parts.netloc.rpartition("@")[2].lower().removesuffix(_DOMAIN)
    database = parts.path.strip("/")
    if not (parts.username and re.fullmatch(r"[\w.-]+", identifier) and database) or parts.fragment:
        raise ValueError(f"expected a user, an account and a database, as in {_EXAMPLE}")
    if "/" in database:
        raise ValueError("expected a database and no schema: the schemas are named after the lake's namespaces")
    given = dict(parse_qsl(parts.query.replace("+", "%2B")))
    if given.keys() - set(_PARAMETERS):
        raise ValueError(f"expected only the parameters {', '.join(_PARAMETERS)}. A passphrase goes after USER:")
    key = given.get("private_key_file")
    if not (key or password):
        raise ValueError("expected private_key_file=PATH, or a password after USER:")
    if not re.fullmatch(r"[0-9]{1,5}", given.get("port", "443")):
        raise ValueError("expected a number for port")
    is_loopback = given.get("host") in ("127.0.0.1", "localhost")
    if given.get("protocol", "https") not in (("https", "http") if is_loopback else ("https",)):
        raise ValueError("expected protocol=https, unless the host is 127.0.0.1")
    return Account(
        identifier,
        unquote(parts.username),
        given_name(unquote(database)),
        warehouse=given_name(given["warehouse"]) if "warehouse" in given else None,
        role=given_name(given["role"]) if "role" in given else None,
        private_key_file=str(folder / Path(key).expanduser()) if key else None,
        password=password,
        host=given.get("host"),
        port=int(given["port"]) if "port" in given else None,
        protocol=given.get("protocol"),
    )
