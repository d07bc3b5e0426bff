"""What a kafka:// URL says."""

import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote

from connectors.errors import LakehouseError, keep_secret
from connectors.sources.contract import SourceContext

_PARAMETERS = ("tls", "sasl", "ssl-ca", "ssl-cert", "ssl-key", "registry", "registry-ca", "api-version")
_MECHANISMS = ("plain", "scram-sha-256", "scram-sha-512")
_SERVER = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?"
_USER = r"(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/?]*))?@)?"
_URL = re.compile(rf"(?i)kafka://{_USER}(?P<servers>{_SERVER}(?:,{_SERVER})*)/?(?:\?(?P<query>.*))?")
_REGISTRY = re.compile(rf"(?P<scheme>https?://){_USER}(?P<place>{_SERVER}(?:/[^@?#]*)?)")


@dataclass(frozen=True)
class RegistryAddress:
    """Where a schema registry is, and how to sign in to it."""

    url: str
    credentials: tuple[str, str] | None = field(repr=False)
    authority: str | None
    """A file of certificates to trust."""


@dataclass(frozen=True)
class KafkaAddress:
    """Where a cluster's brokers are, and how to sign in to them."""

    servers: tuple[tuple[str, int], ...]
    user: str
    password: str = field(repr=False)
    mechanism: str
    tls: ssl.SSLContext | None
    api_version: tuple[int, ...] | None
    registry: RegistryAddress | None

    def __str__(self) -> str:
        return ",".join(f"{host}:{port}" for host, port in self.servers)


def parse_url(context: SourceContext) -> KafkaAddress:
    where, url = f"connections.{context.connection}", _URL.fullmatch(context.url)
    servers = tuple((host, int(port or 9092)) for host, port in re.findall(_SERVER, url["servers"])) if url else ()
    if not url or any(port > 65535 for _, port in servers):
        raise LakehouseError(
            f"{where} is not a URL that can be read.",
            "Write it as kafka://host:9092,other:9092, or kafka://user:${PASSWORD}@host:9092. Topics go under include. "
            "A password that comes from a ${VARIABLE} may hold any character; one in the URL must be percent-encoded.",
        )
    user, password = unquote(url["user"] or ""), unquote(url["password"] or "")
    keep_secret(password if user else None)
    pairs = (each.partition("=") for each in (url["query"] or "").split("&") if each)
    # Still quoted, since the registry's URL may hold a password of its own.
    options = {name.replace("_", "-").lower(): value for name, _, value in pairs}
    if options.keys() - {*_PARAMETERS}:
        raise LakehouseError(f"{where} has a parameter that is not known.", f"Use only {', '.join(_PARAMETERS)}.")
    if "sasl" in options and not user:
        raise LakehouseError(f"{where} has sasl, but no user.", "Write it as kafka://user:${PASSWORD}@host:9092.")
    # Unless told otherwise, a password never travels in the clear.
    implied = "true" if user or any(name.startswith("ssl-") for name in options) else "false"
    has_tls = _choice(where, "tls", options.get("tls", implied), ("true", "false")) == "true"
    mechanism = _choice(where, "sasl", options.get("sasl", "plain").replace("_", "-"), _MECHANISMS).upper()
    version = options.get("api-version")
    if version is not None and not re.fullmatch(r"\d\.\d{1,2}", version):
        raise LakehouseError(f"{where} has an api-version that cannot be read.", "Write it as api-version=2.8.")
    return KafkaAddress(
        servers,
        user,
        password,
        mechanism,
        _context(where, options) if has_tls else None,
        tuple(map(int, version.split("."))) if version else None,
        _registry(where, options) if "registry" in options else None,
    )


def _choice(where: str, name: str, value: str, choices: tuple[str, ...]) -> str:
    if value.lower() not in choices:
        raise LakehouseError(f"{where} has a value of {name} that is not known.", f"Use one of {', '.join(choices)}.")
    return value.lower()


def _context(where: str, options: dict[str, str]) -> ssl.SSLContext:
    paths = {name: unquote(value) for name, value in options.items()}
    try:
        context = ssl.create_default_context(cafile=paths.get("ssl-ca"))
        if "ssl-cert" in paths:
            context.load_cert_chain(paths["ssl-cert"], paths.get("ssl-key"))
    except OSError as error:
        raise LakehouseError(
            f"The certificates of {where} cannot be read: {error.strerror}.", "Check ssl-ca, ssl-cert and ssl-key."
        ) from None
    return context


def _registry(where: str, options: dict[str, str]) -> RegistryAddress:
    given = options["registry"]
    url = _REGISTRY.fullmatch(given if "://" in given else unquote(given))
    if not url:
        raise LakehouseError(
            f"{where} has a registry that cannot be read.", "Write it as registry=https://user:${PASSWORD}@host:8081."
        )
    credentials = (unquote(url["user"]), unquote(url["password"] or "")) if url["user"] else None
    keep_secret(credentials and credentials[1])
    authority = unquote(options.get("registry-ca", "")) or None
    return RegistryAddress(url["scheme"] + url["place"].rstrip("/"), credentials, authority)
