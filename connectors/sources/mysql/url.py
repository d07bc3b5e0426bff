import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from connectors.errors import LakehouseError, keep_secret
from connectors.sources.contract import SourceContext
from connectors.sources.problems import unreadable_url

_EXAMPLE = "mysql://user:${PASSWORD}@host:3306/database"
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_PARAMETERS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "unix-socket")


@dataclass(frozen=True)
class MysqlUrl:
    """The parts of a mysql:// URL."""

    host: str
    port: int
    socket: str | None
    user: str
    password: str = field(repr=False)
    database: str
    tls: ssl.SSLContext | None
    needs_tls: bool

    def __str__(self) -> str:
        return self.socket or f"{self.host}:{self.port}"


def parse_url(context: SourceContext) -> MysqlUrl:
    where = f"connections.{context.connection}"
    try:
        url = urlsplit(context.url)
        port = url.port or 3306
    except ValueError:
        raise unreadable_url(context.connection, _EXAMPLE) from None
    if "@" in url.path + url.fragment or (url.username is None and "@" in url.query):
        # What was taken for a database may be the tail of a password.
        raise unreadable_url(context.connection, _EXAMPLE)
    password = unquote(url.password or "")
    keep_secret(password)
    options = {key.replace("_", "-").lower(): value for key, value in parse_qsl(url.query, keep_blank_values=True)}
    if options.keys() - {*_PARAMETERS}:
        raise LakehouseError(f"{where} has a parameter that is not known.", f"Use only {', '.join(_PARAMETERS)}.")
    mode = options.get("ssl-mode", "verify_identity" if "ssl-ca" in options else "preferred").lower().replace("-", "_")
    if mode not in _MODES:
        raise LakehouseError(f"{where} has an ssl-mode that is not known.", f"Use one of {', '.join(_MODES)}.")
    try:
        tls = None if mode == "disabled" else _tls_context(mode, options)
    except OSError as error:
        raise LakehouseError(
            f"The certificates of {where} cannot be read: {error.strerror}.", "Check ssl-ca, ssl-cert and ssl-key."
        ) from None
    user, database = unquote(url.username or ""), unquote(url.path.strip("/"))
    host, socket = url.hostname or "localhost", options.get("unix-socket")
    return MysqlUrl(host, port, socket, user, password, database, tls, needs_tls=mode in _MODES[2:])


def _tls_context(mode: str, options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    if not mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    elif "ssl-ca" in options:
        context.load_verify_locations(options["ssl-ca"])
    else:
        context.load_default_certs()
    if "ssl-cert" in options:
        context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"))
    return context
